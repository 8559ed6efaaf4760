//! The collectives whose input and output are vectors of one length.

use super::{Call, Parts, collectives, constructors};
use crate::engine::{Data, Operation, Place};
use crate::kernel::{Combines, Typed};
use crate::op::{Keep, Operator};
use crate::signature::Signature;
use crate::{Buffer, BufferMut, Buffers, Error};
use raben_algorithms::Collective;

collectives! {
    /// Every rank gets the element-wise reduction of all ranks' inputs.
    Allreduce<B, O>(Vectors<B, Typed<B::Element, O>>);
    /// The root gets the element-wise reduction of all ranks' inputs. Elsewhere nothing is written.
    Reduce<B, O>(Vectors<B, Typed<B::Element, O>>);
    /// Every rank gets the root's input.
    Broadcast<B>(Vectors<B, Typed<B::Element, Keep>>);
    /// Each rank gets the reduction of the inputs of the ranks up to it, and its own.
    Scan<B, O>(Vectors<B, Typed<B::Element, O>>);
    /// Each rank gets what [`Scan`] gives the rank before it. On rank 0 nothing is written.
    Exscan<B, O>(Vectors<B, Typed<B::Element, O>>);
}

constructors! {
    Allreduce<O>(values, operator: O) { Vectors::new(Collective::Allreduce, 0, values, Typed::new(operator)) }
    Reduce<O>(values, operator: O, root: usize) { Vectors::new(Collective::Reduce, root, values, Typed::new(operator)) }
    Broadcast(values, root: usize) { Vectors::new(Collective::Broadcast, root, values, Typed::new(Keep)) }
    Scan<O>(values, operator: O) { Vectors::new(Collective::Scan, 0, values, Typed::new(operator)) }
    Exscan<O>(values, operator: O) { Vectors::new(Collective::Exscan, 0, values, Typed::new(operator)) }
}

/// Ends once every rank has begun it.
#[derive(Default)]
pub struct Barrier(());

struct Vectors<B: Buffers, K> {
    parts: Parts<B, K>,
}

impl<B: Buffers, K: Combines> Vectors<B, K> {
    #[inline(always)]
    fn new(collective: Collective, root: usize, buffers: B, kernel: K) -> Self {
        Self { parts: Parts::new(collective, root, buffers, kernel) }
    }

    #[inline(always)]
    fn into_buffers(self) -> B {
        self.parts.buffers
    }

    #[inline(always)]
    fn signature(&self, place: Place) -> Result<Signature, Error> {
        self.parts.signature_of_vectors(place)
    }

    #[inline(always)]
    fn data(&mut self, place: Place) -> Data<'_> {
        self.parts.data(self.parts.role(place), None)
    }
}

impl<B: Buffers, K: Combines> Parts<B, K> {
    /// Whether this rank reads its input vector, and whether it writes its output.
    #[inline(always)]
    pub(super) fn role(&self, place: Place) -> [bool; 2] {
        let is_root = place.rank == self.root;
        match self.collective {
            Collective::Reduce => [true, is_root],
            Collective::Broadcast => [is_root, !(is_root && B::IN_PLACE)],
            Collective::Exscan => [true, place.rank > 0],
            _ => [true, true],
        }
    }

    #[inline(always)]
    pub(super) fn signature_of_vectors(&self, place: Place) -> Result<Signature, Error> {
        self.check_root(place)?;
        let len = match (self.buffers.lengths()?, self.role(place)) {
            ([input, output], [true, true]) if input != output => {
                return Err(Error::LengthMismatch { input, output });
            }
            ([input, _], [true, _]) => input,
            ([_, output], _) => output,
        };
        Ok(self.signature(len, place))
    }
}

impl Barrier {
    /// A barrier.
    pub fn new() -> Self {
        Self(())
    }
}

impl Operation for Barrier {
    #[inline]
    fn signature(&self, place: Place) -> Result<Signature, Error> {
        Ok(Signature { algorithm: place.algorithm, ..Signature::bare(place.purpose) })
    }

    fn bytes(&self) -> usize {
        0
    }

    #[inline]
    fn data(&mut self, _: Place) -> Data<'_> {
        Data::none()
    }
}

impl Call for Barrier {
    type Buffers = ();

    fn buffers(&mut self) -> &mut () {
        &mut self.0
    }

    fn into_buffers(self) {}
}
