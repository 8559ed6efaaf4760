//! Messages between two ranks. They never wait for a collective, nor a collective for them.
//!
//! A receive takes the earliest message from its peer that has its tag. The message must have the
//! buffer's element type, and may be shorter than the buffer.

use super::Call;
use crate::buffer::{Sink, Source};
use crate::engine::{Data, Operation, Place, Route};
use crate::kernel::Typed;
use crate::op::{Keep, Reduction};
use crate::{Buffer, BufferMut, Buffers, Element, Error};
use raben_transport::MAX_MESSAGE;

/// Sends a message. It ends once the buffer is free again, which for a long message may be only
/// when the peer receives it or waits for anything else.
pub struct Send<B: Buffer>(B, Addresses<B::Element>);

/// Receives a message.
pub struct Receive<B: BufferMut>(Received<B>, Addresses<B::Element>);

/// Sends one message and receives another, at the same time.
pub struct SendReceive<I: Buffer, R: BufferMut<Element = I::Element>>(
    Received<(I, R)>,
    Addresses<I::Element>,
);

/// A receive's buffers, and how much came.
#[derive(Clone, Debug, PartialEq)]
pub struct Received<B> {
    /// The buffer, or the input and the output.
    pub buffers: B,
    /// The elements that were written, from the start of the output.
    pub len: usize,
    /// The rank that sent them.
    pub from: usize,
}

struct Addresses<T> {
    to: Option<usize>,
    /// Within it, `None` stands for any rank.
    from: Option<Option<usize>>,
    tag: u32,
    /// The name and the size of the elements that the message counts.
    element: (&'static str, usize),
    kernel: Typed<T, Keep>,
}

impl<T: Element> Addresses<T> {
    #[inline(always)]
    fn new(to: Option<usize>, from: Option<Option<usize>>, tag: u32) -> Self {
        let element = (std::any::type_name::<T>(), size_of::<T>());
        Self { to, from, tag, element, kernel: Typed::new(Keep) }
    }

    #[inline(always)]
    fn route(&self, [input, output]: [usize; 2], place: Place) -> Result<Route, Error> {
        let ((_, element_size), last) = (self.element, place.size - 1);
        if let Some(peer) = self.to.into_iter().chain(self.from.flatten()).find(|&peer| peer > last)
        {
            return Err(Error::argument(format!(
                "peer {peer} is out of range: the ranks are 0 to {last}"
            )));
        }
        if !(1..=MAX_MESSAGE).contains(&element_size) {
            let reason = format!(
                "a message takes elements of 1 to {MAX_MESSAGE} bytes, and these have {element_size}"
            );
            return Err(Error::Unsupported { reason });
        }
        let [input, output] = [input, output].map(|len| len * size_of::<T>());
        if !input.is_multiple_of(element_size) || !output.is_multiple_of(element_size) {
            return Err(Error::argument("the buffer is not a whole number of elements"));
        }
        let (to, from) = (self.to.map(|peer| (peer, input)), self.from.map(|peer| (peer, output)));
        Ok(Route::new(to, from, self.tag, self.element))
    }

    #[inline(always)]
    fn data<'a>(&'a self, (input, output): (Source<'a>, Sink<'a>)) -> Data<'a> {
        Data { input, output, kernel: &self.kernel, blocks: None }
    }
}

impl<B: Buffer> Send<B> {
    /// `values` go to rank `to`, which may be this one.
    pub fn new(values: B, to: usize, tag: u32) -> Self {
        Self(values, Addresses::new(Some(to), None, tag))
    }
}

impl<B: Buffer<Element = u8>> Send<B> {
    /// The bytes are elements of a type that is known only at run time.
    #[must_use]
    pub fn of(self, element: &Reduction) -> Self {
        Self(self.0, Addresses { element: element.name_and_size(), ..self.1 })
    }
}

impl<B: Buffer> Operation for Send<B> {
    #[inline(always)]
    fn route(&self, place: Place) -> Result<Route, Error> {
        self.0.check().and_then(|()| self.1.route([self.0.element_count(), 0], place))
    }

    fn bytes(&self) -> usize {
        self.0.element_count().saturating_mul(size_of::<B::Element>())
    }

    #[inline(always)]
    fn data(&mut self, _: Place) -> Data<'_> {
        self.1.data((Source::of(&self.0), Sink::Plain(&mut [])))
    }
}

impl<B: Buffer> Call for Send<B> {
    type Buffers = B;

    const IS_TRANSFER: bool = true;

    fn buffers(&mut self) -> &mut B {
        &mut self.0
    }

    #[inline(always)]
    fn into_buffers(self) -> B {
        self.0
    }
}

impl<B: BufferMut> Receive<B> {
    /// A message from rank `from` goes to `values`.
    pub fn new(values: B, from: usize, tag: u32) -> Self {
        Self(
            Received { buffers: values, len: 0, from },
            Addresses::new(None, Some(Some(from)), tag),
        )
    }

    /// A message with this tag from whichever rank goes to `values`. Such receives fail once for
    /// each rank that is lost, and for good when no other is left.
    pub fn from_any(values: B, tag: u32) -> Self {
        Self(Received { buffers: values, len: 0, from: 0 }, Addresses::new(None, Some(None), tag))
    }
}

impl<B: BufferMut<Element = u8>> Receive<B> {
    /// Like [`Send::of`]. The length that is received counts those elements.
    #[must_use]
    pub fn of(self, element: &Reduction) -> Self {
        Self(self.0, Addresses { element: element.name_and_size(), ..self.1 })
    }
}

impl<I: Buffer, R: BufferMut<Element = I::Element>> SendReceive<I, R> {
    /// `input` goes to rank `to`, and a message from rank `from` goes to `output`.
    pub fn new(input: I, to: usize, output: R, from: usize, tag: u32) -> Self {
        Self(
            Received { buffers: (input, output), len: 0, from },
            Addresses::new(Some(to), Some(Some(from)), tag),
        )
    }
}

impl<I: Buffer<Element = u8>, R: BufferMut<Element = u8>> SendReceive<I, R> {
    /// Like [`Receive::of`], for both messages.
    #[must_use]
    pub fn of(self, element: &Reduction) -> Self {
        Self(self.0, Addresses { element: element.name_and_size(), ..self.1 })
    }
}

macro_rules! receivers {
    ($([$($generics:tt)*] $name:ty: $buffers:ty;)*) => {$(
        impl<$($generics)*> Operation for $name {
            #[inline(always)]
            fn route(&self, place: Place) -> Result<Route, Error> {
                self.1.route(self.0.buffers.lengths()?, place)
            }

            fn bytes(&self) -> usize {
                self.0.buffers.bytes()
            }

            #[inline(always)]
            fn data(&mut self, _: Place) -> Data<'_> {
                self.1.data(self.0.buffers.open(self.1.to.is_some(), true))
            }

            #[inline(always)]
            fn received(&mut self, len: usize, from: usize) {
                (self.0.len, self.0.from) = (len, from);
            }
        }

        impl<$($generics)*> Call for $name {
            type Buffers = Received<$buffers>;

            const IS_TRANSFER: bool = true;

            fn buffers(&mut self) -> &mut Self::Buffers {
                &mut self.0
            }

            #[inline(always)]
            fn into_buffers(self) -> Self::Buffers {
                self.0
            }
        }
    )*};
}

receivers! {
    [B: BufferMut] Receive<B>: B;
    [I: Buffer, R: BufferMut<Element = I::Element>] SendReceive<I, R>: (I, R);
}
