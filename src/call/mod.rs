//! Collectives as values, so that each can be [run](crate::Communicator::run),
//! [started](crate::Communicator::start), started in a [scope](crate::Communicator::scope) or
//! [planned](crate::Communicator::plan).
//!
//! `new` takes an input and an output, and the call gives both back as a pair. `in_place` takes one
//! buffer, and the call gives it back.

mod reductions;

pub use reductions::{Allreduce, Barrier, Reduce};

use crate::engine::{Data, Operation, Place};
use crate::kernel::Typed;
use crate::op::Operator;
use crate::signature::{Kind, ReductionId, Signature};
use crate::{Buffers, Error};

/// One call of a collective, with its buffers.
pub trait Call: Operation {
    /// What the call holds while it runs, and gives back.
    type Buffers;

    /// The buffers.
    fn buffers(&mut self) -> &mut Self::Buffers;

    /// Gives up the buffers.
    fn into_buffers(self) -> Self::Buffers;
}

/// What every call has.
struct Parts<B: Buffers, O> {
    buffers: B,
    kernel: Typed<B::Element, O>,
}

impl<B: Buffers, O: Operator<B::Element>> Parts<B, O> {
    #[inline]
    fn new(buffers: B, operator: O) -> Self {
        Self { buffers, kernel: Typed::new(operator) }
    }

    #[inline]
    fn signature(
        &self,
        kind: Kind,
        len: usize,
        root: usize,
        place: Place,
    ) -> Result<Signature, Error> {
        if root >= place.size {
            return Err(Error::InvalidRoot { root, size: place.size });
        }
        let reduction = ReductionId::of::<B::Element, O>();
        Ok(Signature { kind, len, root, reduction, algorithm: place.algorithm })
    }

    /// The input's length, which the output must have too if it is written.
    #[inline]
    fn len(&self, writes: bool) -> Result<usize, Error> {
        match self.buffers.lengths() {
            (Some(input), output) if writes && input != output => {
                Err(Error::LengthMismatch { input, output })
            }
            (input, output) => Ok(input.unwrap_or(output)),
        }
    }

    #[inline]
    fn data(&mut self, writes: bool) -> Data<'_> {
        let (input, output) = self.buffers.open(writes);
        Data { input, output, kernel: &self.kernel }
    }
}

/// Makes a call of a type that has `parts`.
macro_rules! call {
    ($name:ident<B $(, $operator:ident)?>) => {
        impl<B: Buffers $(, $operator: Operator<B::Element>)?> $crate::call::Call
            for $name<B $(, $operator)?>
        {
            type Buffers = B;

            fn buffers(&mut self) -> &mut B {
                &mut self.parts.buffers
            }

            fn into_buffers(self) -> B {
                self.parts.buffers
            }
        }
    };
}
use call;
