//! Elements as bytes.
//!
//! In place, a result overwrites one of its operands. Slices cannot say that, so results go to
//! cells and operands are [`Bytes`].

use crate::element::Element;
use std::any::TypeId;
use std::cell::Cell;
use std::marker::PhantomData;
use std::ops::Range;
use std::slice;

/// Bytes that can be read, and that cells on this thread may also write.
#[derive(Clone, Copy)]
pub(crate) struct Bytes<'a> {
    pub(super) start: *const u8,
    pub(super) len: usize,
    borrow: PhantomData<&'a [Cell<u8>]>,
}

impl<'a> From<&'a [u8]> for Bytes<'a> {
    #[inline]
    fn from(bytes: &'a [u8]) -> Self {
        Self { start: bytes.as_ptr(), len: bytes.len(), borrow: PhantomData }
    }
}

impl<'a> From<&'a [Cell<u8>]> for Bytes<'a> {
    #[inline]
    fn from(cells: &'a [Cell<u8>]) -> Self {
        Self { start: cells.as_ptr().cast(), len: cells.len(), borrow: PhantomData }
    }
}

impl Bytes<'_> {
    /// # Safety
    /// For its lifetime the bytes are valid, and only cells on this thread write them.
    #[inline]
    pub unsafe fn from_raw(start: *const u8, len: usize) -> Self {
        Self { start, len, borrow: PhantomData }
    }

    #[inline]
    pub fn slice(self, range: Range<usize>) -> Self {
        assert!(range.start <= range.end && range.end <= self.len);
        Self { start: self.start.wrapping_add(range.start), len: range.len(), ..self }
    }

    #[inline]
    pub fn address(self) -> usize {
        self.start.addr()
    }

    #[inline]
    pub fn copy_to(self, cells: &[Cell<u8>]) {
        self.onto(cells, raben_transport::copy);
    }

    /// Has `write` set the cells from these bytes, unless they are the same memory.
    #[inline]
    pub fn onto(self, cells: &[Cell<u8>], write: impl FnOnce(&mut [u8], &[u8])) {
        assert!(cells.len() == self.len);
        let (from, to, len) = (self.start, cells.as_ptr().cast_mut().cast::<u8>(), self.len);
        if from != to {
            assert!(from.addr().abs_diff(to.addr()) >= len);
            // SAFETY: both have `len` bytes and are apart, and cells may be written.
            let (to, from) =
                unsafe { (slice::from_raw_parts_mut(to, len), slice::from_raw_parts(from, len)) };
            write(to, from);
        }
    }
}

/// The bytes of `elements`, if whatever is written there leaves them valid.
#[inline]
pub(crate) fn writable_bytes<T: Element>(elements: &mut [T]) -> Option<&mut [u8]> {
    // SAFETY: `T` has no padding, and is its own `Bits`, which any bytes are valid for.
    (TypeId::of::<T>() == TypeId::of::<T::Bits>()).then(|| unsafe {
        slice::from_raw_parts_mut(elements.as_mut_ptr().cast(), size_of_val(elements))
    })
}
