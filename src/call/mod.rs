//! Calls as values, so that each can be [run](crate::Communicator::run),
//! [started](crate::Communicator::start), started in a [scope](crate::Communicator::scope) or
//! [planned](crate::Communicator::plan).
//!
//! `new` takes an input and an output, and the call gives both back as a pair. `in_place` takes one
//! buffer, and the call gives it back. A buffer that a rank has no use for may be empty.

mod blocks;
mod dynamic;
mod exchange;
mod transfers;
mod vectors;
mod vote;

pub use blocks::{Allgather, Alltoall, Gather, ReduceScatter, Scatter};
pub use blocks::{NeighborAllgather, NeighborAlltoall};
pub use dynamic::Dynamic;
pub use transfers::{Receive, Received, Send, SendReceive};
pub use vectors::{Allreduce, Barrier, Broadcast, Exscan, Reduce, Scan};
pub(crate) use vote::Vote;

use crate::engine::{Blocks, Data, Operation, Place};
use crate::kernel::Combines;
use crate::signature::Signature;
use crate::{Buffers, Error};
use raben_algorithms::Collective;

/// One call, with its buffers.
pub trait Call: Operation {
    /// What the call holds while it runs, and gives back.
    type Buffers;

    /// A constant, so that a blocking collective compiles nothing that only a transfer needs.
    #[doc(hidden)]
    const IS_TRANSFER: bool = false;

    /// The buffers.
    fn buffers(&mut self) -> &mut Self::Buffers;

    /// Gives up the buffers.
    fn into_buffers(self) -> Self::Buffers;
}

/// What every collective has.
struct Parts<B: Buffers, K> {
    collective: Collective,
    root: usize,
    buffers: B,
    kernel: K,
}

impl<B: Buffers, K: Combines> Parts<B, K> {
    #[inline(always)]
    fn new(collective: Collective, root: usize, buffers: B, kernel: K) -> Self {
        Self { collective, root, buffers, kernel }
    }

    #[inline(always)]
    fn check_root(&self, place: Place) -> Result<(), Error> {
        if self.root >= place.size {
            return Err(Error::InvalidRoot { root: self.root, size: place.size });
        }
        Ok(())
    }

    #[inline(always)]
    fn signature(&self, len: usize, place: Place) -> Signature {
        let (&Self { collective, root, .. }, Place { purpose, algorithm, .. }) = (self, place);
        let (reduction, width) = self.kernel.id();
        Signature { collective, purpose, len, root, reduction, width, algorithm }
    }

    #[inline(always)]
    fn data<'a>(
        &'a mut self,
        [reads, writes]: [bool; 2],
        blocks: Option<[Blocks<'a>; 2]>,
    ) -> Data<'a> {
        let (input, output) = self.buffers.open(reads, writes);
        Data { input, output, kernel: self.kernel.kernel(), blocks }
    }
}

/// Declares collectives, each a wrapper of a type that has `parts` and is an [`Operation`].
macro_rules! collectives {
    ($($(#[$doc:meta])* $name:ident<B $(, $operator:ident)?>($inner:ty);)*) => {$(
        $(#[$doc])*
        pub struct $name<B: Buffers $(, $operator)?>($inner);

        impl<B: Buffers $(, $operator: Operator<B::Element>)?> Operation for $name<B $(, $operator)?> {
            #[inline(always)]
            fn signature(&self, place: Place) -> Result<Signature, Error> {
                self.0.signature(place)
            }

            #[inline(always)]
            fn bytes(&self) -> usize {
                self.0.parts.buffers.bytes()
            }

            #[inline(always)]
            fn data(&mut self, place: Place) -> Data<'_> {
                self.0.data(place)
            }
        }

        impl<B: Buffers $(, $operator: Operator<B::Element>)?> Call for $name<B $(, $operator)?> {
            type Buffers = B;

            fn buffers(&mut self) -> &mut B {
                &mut self.0.parts.buffers
            }

            #[inline(always)]
            fn into_buffers(self) -> B {
                self.0.into_buffers()
            }
        }
    )*};
}
use collectives;

/// Gives collectives their `new` and `in_place`, from the way to make one of any buffers.
macro_rules! constructors {
    ($($name:ident$(<$operator:ident>)?($buffers:ident $(, $argument:ident: $type:ty)*) $make:block)*) => {$(
        impl<I: Buffer, R: BufferMut<Element = I::Element> $(, $operator: Operator<I::Element>)?> $name<(I, R) $(, $operator)?> {
            /// From `input` to `output`.
            #[inline(always)]
            pub fn new(input: I, output: R $(, $argument: $type)*) -> Self {
                let $buffers = (input, output);
                Self($make)
            }
        }

        impl<B: BufferMut $(, $operator: Operator<B::Element>)?> $name<B $(, $operator)?> {
            /// With one buffer for both.
            #[inline(always)]
            pub fn in_place($buffers: B $(, $argument: $type)*) -> Self {
                Self($make)
            }
        }
    )*};
}
use constructors;
