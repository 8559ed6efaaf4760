//! The collectives that deal out or collect *blocks*: one for each rank, or for each neighbour.
//!
//! Blocks are equal and follow each other, unless `with_counts` says otherwise. In place, a rank's
//! own block stays where it lies among the others.

use super::exchange::Exchange;
use super::{Call, collectives, constructors};
use crate::engine::{Data, Operation, Place};
use crate::kernel::Typed;
use crate::op::{Keep, Operator};
use crate::signature::Signature;
use crate::{Buffer, BufferMut, Buffers, Counts, Error, Graph};
use raben_algorithms::Collective;

collectives! {
    /// The root gets every rank's input, as the blocks of its output. In place, the other ranks'
    /// buffers have only their own block.
    Gather<B>(Exchange<B, Typed<B::Element, Keep>>);
    /// Each rank gets its block of the root's input. In place, the other ranks' buffers have only
    /// their own block.
    Scatter<B>(Exchange<B, Typed<B::Element, Keep>>);
    /// Every rank gets every rank's input, as the blocks of its output.
    Allgather<B>(Exchange<B, Typed<B::Element, Keep>>);
    /// Block `j` of the input of rank `i` becomes block `i` of the output of rank `j`.
    Alltoall<B>(Exchange<B, Typed<B::Element, Keep>>);
    /// Each rank gets its block of what an allreduce would give, with the same bits. In place, the
    /// other blocks stay as they were.
    ReduceScatter<B, O>(Exchange<B, Typed<B::Element, O>>);
    /// Each rank gets the input of each of its sources, as the blocks of its output.
    NeighborAllgather<B>(Exchange<B, Typed<B::Element, Keep>>);
    /// Each rank sends one block of its input to each of its destinations, and gets one block of
    /// its output from each of its sources.
    NeighborAlltoall<B>(Exchange<B, Typed<B::Element, Keep>>);
}

constructors! {
    Gather(values, root: usize) { Exchange::new(Collective::Gather, root, values, Typed::new(Keep)) }
    Scatter(values, root: usize) { Exchange::new(Collective::Scatter, root, values, Typed::new(Keep)) }
    Allgather(values) { Exchange::new(Collective::Allgather, 0, values, Typed::new(Keep)) }
    Alltoall(values) { Exchange::new(Collective::Alltoall, 0, values, Typed::new(Keep)) }
    ReduceScatter<O>(values, operator: O) { Exchange::new(Collective::ReduceScatterBlock, 0, values, Typed::new(operator)) }
}

impl<I: Buffer, R: BufferMut<Element = I::Element>> NeighborAllgather<(I, R)> {
    /// From `input` to `output`, along the edges of `graph`.
    pub fn new(input: I, output: R, graph: &Graph) -> Self {
        Self(
            Exchange::new(Collective::NeighborAllgather, 0, (input, output), Typed::new(Keep))
                .on(graph),
        )
    }
}

impl<I: Buffer, R: BufferMut<Element = I::Element>> NeighborAlltoall<(I, R)> {
    /// From `input` to `output`, along the edges of `graph`.
    pub fn new(input: I, output: R, graph: &Graph) -> Self {
        Self(
            Exchange::new(Collective::NeighborAlltoall, 0, (input, output), Typed::new(Keep))
                .on(graph),
        )
    }
}

impl<B: Buffers> Gather<B> {
    /// With these blocks in the root's output. Elsewhere they are ignored.
    #[inline]
    #[must_use]
    pub fn with_counts(self, counts: impl Into<Counts>) -> Self {
        Self(self.0.counted(Collective::Gatherv, [None, Some(counts.into())]))
    }
}

impl<B: Buffers> Scatter<B> {
    /// With these blocks in the root's input. Elsewhere they are ignored.
    #[inline]
    #[must_use]
    pub fn with_counts(self, counts: impl Into<Counts>) -> Self {
        Self(self.0.counted(Collective::Scatterv, [Some(counts.into()), None]))
    }
}

impl<B: Buffers> Allgather<B> {
    /// With these blocks in the output. Ranks need the same counts, but not the same displacements.
    #[inline]
    #[must_use]
    pub fn with_counts(self, counts: impl Into<Counts>) -> Self {
        Self(self.0.counted(Collective::Allgatherv, [None, Some(counts.into())]))
    }
}

impl<B: Buffers> Alltoall<B> {
    /// With these blocks in the input and in the output. In place, the two must be the same.
    #[inline]
    #[must_use]
    pub fn with_counts(self, input: impl Into<Counts>, output: impl Into<Counts>) -> Self {
        Self(self.0.counted(Collective::Alltoallv, [Some(input.into()), Some(output.into())]))
    }
}

impl<B: Buffers, O: Operator<B::Element>> ReduceScatter<B, O> {
    /// With these blocks in the input. Ranks need the same counts, but not the same displacements.
    #[inline]
    #[must_use]
    pub fn with_counts(self, counts: impl Into<Counts>) -> Self {
        Self(self.0.counted(Collective::ReduceScatter, [Some(counts.into()), None]))
    }
}

impl<B: Buffers> NeighborAllgather<B> {
    /// With these blocks in the output.
    #[inline]
    #[must_use]
    pub fn with_counts(self, counts: impl Into<Counts>) -> Self {
        Self(self.0.counted(Collective::NeighborAllgather, [None, Some(counts.into())]))
    }
}

impl<B: Buffers> NeighborAlltoall<B> {
    /// With these blocks in the input and in the output.
    #[inline]
    #[must_use]
    pub fn with_counts(self, input: impl Into<Counts>, output: impl Into<Counts>) -> Self {
        Self(
            self.0.counted(Collective::NeighborAlltoall, [Some(input.into()), Some(output.into())]),
        )
    }
}
