//! The one seam through which the engine reaches a caller's buffers.

#[cfg(feature = "ndarray")]
mod arrays;
mod layout;
mod strided;

pub(crate) use layout::Layout;
pub use strided::Strided;

use crate::Error;
#[cfg(feature = "cuda")]
use crate::device::Site;
use crate::element::{Element, normalised};
use crate::kernel;
use std::sync::Arc;

/// Elements that a call can read: a slice, an array, a `Vec`, a `Box`, an `Arc`, a [`Strided`]
/// view, a [`Device`](crate::device::Device) buffer or, with the `ndarray` feature, an array of that
/// crate; or a reference to one. A type of your own can be one too.
pub trait Buffer: Send {
    /// What it holds.
    type Element: Element;

    /// The number of elements.
    fn element_count(&self) -> usize;

    /// The elements, if they lie side by side.
    fn contiguous(&self) -> Option<&[Self::Element]>;

    /// Refuses the call, if the buffer cannot be used.
    #[inline]
    fn check(&self) -> Result<(), Error> {
        Ok(())
    }

    /// Copies out the elements from `first` on, as many as fill `bytes`. A buffer that is not
    /// always contiguous must provide it. An error fails the call on every rank.
    fn pack(&self, first: usize, bytes: &mut [u8]) -> Result<(), Error> {
        let elements = &self.contiguous().unwrap_or_default()[first..];
        bytes.copy_from_slice(&bytemuck::cast_slice(elements)[..bytes.len()]);
        Ok(())
    }

    /// Whether copies may have to wait for a device. Then a start leaves them for later.
    fn may_wait(&self) -> bool {
        false
    }

    /// Ends the copies that are under way. For a buffer that is not contiguous, it comes before a
    /// call's first copy, and after the last that writes.
    fn settle(&self) -> Result<(), Error> {
        Ok(())
    }

    /// That of the [`Device`](crate::device::Device) that a buffer wraps, so that reductions can
    /// stay on its GPU.
    #[cfg(feature = "cuda")]
    fn site(&self) -> Option<Site<'_>> {
        None
    }
}

/// Elements that a call can write.
pub trait BufferMut: Buffer {
    /// The elements, if they lie side by side.
    fn contiguous_mut(&mut self) -> Option<&mut [Self::Element]>;

    /// Copies `bytes` into the elements from `first` on. A buffer that is not always contiguous
    /// must provide it.
    fn unpack(&mut self, first: usize, bytes: &[u8]) -> Result<(), Error> {
        let len = bytes.len() / size_of::<Self::Element>().max(1);
        fill(&mut self.contiguous_mut().unwrap_or_default()[first..][..len], bytes);
        Ok(())
    }
}

/// Copies in bytes that may not all be valid elements.
#[inline]
fn fill<T: Element>(elements: &mut [T], bytes: &[u8]) {
    if let Some(room) = kernel::writable_bytes(elements) {
        return room.copy_from_slice(bytes);
    }
    for (element, bits) in elements.iter_mut().zip(bytes.chunks_exact(size_of::<T>().max(1))) {
        *element = normalised(bits);
    }
}

/// A call's buffers: one that is used in place, or an `(input, output)` pair.
pub trait Buffers: Send {
    /// What they hold.
    type Element: Element;

    #[doc(hidden)]
    const IN_PLACE: bool;

    /// Those of the input and of the output.
    #[doc(hidden)]
    fn lengths(&self) -> Result<[usize; 2], Error>;

    /// The size of the longer.
    #[doc(hidden)]
    #[inline]
    fn bytes(&self) -> usize {
        self.lengths().map_or(0, |[input, output]| {
            input.max(output).saturating_mul(size_of::<Self::Element>())
        })
    }

    /// Leaves out what is not used.
    #[doc(hidden)]
    fn open(&mut self, reads: bool, writes: bool) -> (Source<'_>, Sink<'_>);
}

pub enum Source<'a> {
    Plain(&'a [u8]),
    Packed(&'a dyn Pack),
    /// The output holds the input.
    InPlace,
}

pub enum Sink<'a> {
    Plain(&'a mut [u8]),
    Packed(&'a mut dyn Unpack),
}

/// A [`Buffer`] of any type, which the engine stages a segment at a time. Offsets are in bytes.
pub trait Pack {
    fn copy_out(&self, offset: usize, bytes: &mut [u8]) -> Result<(), Error>;

    fn waits(&self) -> bool;

    fn end_copies(&self) -> Result<(), Error>;

    #[cfg(feature = "cuda")]
    fn on_gpu(&self) -> Option<Site<'_>>;
}

pub trait Unpack: Pack {
    fn copy_in(&mut self, offset: usize, bytes: &[u8]) -> Result<(), Error>;
}

impl<'a> Source<'a> {
    #[inline]
    pub(crate) fn of(buffer: &'a impl Buffer) -> Self {
        buffer
            .contiguous()
            .map_or(Self::Packed(buffer), |plain| Self::Plain(bytemuck::cast_slice(plain)))
    }
}

impl<'a> Sink<'a> {
    /// Plain if any bytes make a valid element, and otherwise checked on the way in.
    #[inline]
    fn of(buffer: &'a mut impl BufferMut) -> Self {
        if buffer.contiguous_mut().and_then(kernel::writable_bytes).is_none() {
            return Self::Packed(buffer);
        }
        Self::Plain(buffer.contiguous_mut().and_then(kernel::writable_bytes).unwrap_or_default())
    }
}

impl<B: Buffer> Pack for B {
    fn copy_out(&self, offset: usize, bytes: &mut [u8]) -> Result<(), Error> {
        self.pack(offset / size_of::<B::Element>().max(1), bytes)
    }

    fn waits(&self) -> bool {
        self.may_wait()
    }

    fn end_copies(&self) -> Result<(), Error> {
        self.settle()
    }

    #[cfg(feature = "cuda")]
    fn on_gpu(&self) -> Option<Site<'_>> {
        self.site()
    }
}

impl<B: BufferMut> Unpack for B {
    fn copy_in(&mut self, offset: usize, bytes: &[u8]) -> Result<(), Error> {
        self.unpack(offset / size_of::<B::Element>().max(1), bytes)
    }
}

impl<B: BufferMut> Buffers for B {
    type Element = B::Element;

    const IN_PLACE: bool = true;

    #[inline]
    fn lengths(&self) -> Result<[usize; 2], Error> {
        self.check().map(|()| [self.element_count(); 2])
    }

    #[inline]
    fn open(&mut self, reads: bool, writes: bool) -> (Source<'_>, Sink<'_>) {
        match (reads, writes) {
            (true, true) => (Source::InPlace, Sink::of(self)),
            (false, true) => (Source::Plain(&[]), Sink::of(self)),
            (_, false) => (Source::of(self), Sink::Plain(&mut [])),
        }
    }
}

impl<I: Buffer, O: BufferMut<Element = I::Element>> Buffers for (I, O) {
    type Element = I::Element;

    const IN_PLACE: bool = false;

    #[inline]
    fn lengths(&self) -> Result<[usize; 2], Error> {
        self.0.check()?;
        self.1.check().map(|()| [self.0.element_count(), self.1.element_count()])
    }

    #[inline]
    fn open(&mut self, reads: bool, writes: bool) -> (Source<'_>, Sink<'_>) {
        let source = if reads { Source::of(&self.0) } else { Source::Plain(&[]) };
        (source, if writes { Sink::of(&mut self.1) } else { Sink::Plain(&mut []) })
    }
}

macro_rules! slices {
    ($([$($generics:tt)*] $slice:ty $(, $writable:ident)?;)*) => {$(
        impl<T: Element, $($generics)*> Buffer for $slice {
            type Element = T;

            #[inline]
            fn element_count(&self) -> usize {
                self.len()
            }

            #[inline]
            fn contiguous(&self) -> Option<&[T]> {
                Some(self)
            }
        }

        slices!($($writable)? [$($generics)*] $slice);
    )*};
    (writable [$($generics:tt)*] $slice:ty) => {
        impl<T: Element, $($generics)*> BufferMut for $slice {
            #[inline]
            fn contiguous_mut(&mut self) -> Option<&mut [T]> {
                Some(self)
            }
        }
    };
    ([] $slice:ty) => {};
}

slices! {
    [] [T], writable;
    [const N: usize] [T; N], writable;
    [] Vec<T>, writable;
    [] Arc<[T]>;
}

macro_rules! references {
    (writable $($reference:ty),*) => {$(
        impl<B: BufferMut + ?Sized> BufferMut for $reference {
            #[inline]
            fn contiguous_mut(&mut self) -> Option<&mut [B::Element]> {
                B::contiguous_mut(self)
            }

            fn unpack(&mut self, first: usize, bytes: &[u8]) -> Result<(), Error> {
                B::unpack(self, first, bytes)
            }
        }
    )*};
    ($($reference:ty: $bound:ident),*) => {$(
        impl<B: Buffer + $bound + ?Sized> Buffer for $reference {
            type Element = B::Element;

            #[inline]
            fn element_count(&self) -> usize {
                B::element_count(self)
            }

            #[inline]
            fn contiguous(&self) -> Option<&[B::Element]> {
                B::contiguous(self)
            }

            #[inline]
            fn check(&self) -> Result<(), Error> {
                B::check(self)
            }

            fn pack(&self, first: usize, bytes: &mut [u8]) -> Result<(), Error> {
                B::pack(self, first, bytes)
            }

            fn may_wait(&self) -> bool {
                B::may_wait(self)
            }

            fn settle(&self) -> Result<(), Error> {
                B::settle(self)
            }

            #[cfg(feature = "cuda")]
            fn site(&self) -> Option<Site<'_>> {
                B::site(self)
            }
        }
    )*};
}

references!(&B: Sync, &mut B: Send, Box<B>: Send);
references!(writable &mut B, Box<B>);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stray_byte_never_reaches_a_bool() {
        let mut flags = [true; 4];
        let Sink::Packed(sink) = Sink::of(&mut flags) else { panic!("bool is checked") };
        sink.copy_in(1, &[0, 1, 200]).unwrap();
        assert_eq!(flags.map(u8::from), [1, 0, 1, 0]);
    }
}
