//! The blocking collectives on blocks.

use super::Communicator;
use super::shorthand::blocking;
use crate::call::{Allgather, Alltoall, Gather, ReduceScatter, Scatter};
use crate::call::{NeighborAllgather, NeighborAlltoall};
use crate::op::Operator;
use crate::{Buffer, BufferMut, Counts, Element, Error, Graph};

/// Collectives on buffers that have a *block* for each rank, or for each neighbour. Blocks are
/// equal, unless the call takes [`Counts`]. In place, a rank's own block stays where it lies among
/// the others. A buffer or counts that a rank has no use for may be empty.
impl Communicator {
    blocking! {
        /// Fills the root's `values` with all ranks' blocks. Elsewhere `values` is the one block.
        gather(values; root: usize) = Gather::in_place(values, root);
        /// Writes every rank's `input` to its block of the root's `output`.
        gather_into(input, output; root: usize) = Gather::new(input, output, root);
        /// Like [`gather`](Self::gather), with these blocks at the root.
        gatherv(values; counts: impl Into<Counts>, root: usize) =
            Gather::in_place(values, root).with_counts(counts);
        /// Like [`gather_into`](Self::gather_into), with these blocks at the root.
        gatherv_into(input, output; counts: impl Into<Counts>, root: usize) =
            Gather::new(input, output, root).with_counts(counts);

        /// Deals out the blocks of the root's `values`. Elsewhere `values` is the one block.
        scatter(values; root: usize) = Scatter::in_place(values, root);
        /// Writes each block of the root's `input` to the `output` of its rank.
        scatter_into(input, output; root: usize) = Scatter::new(input, output, root);
        /// Like [`scatter`](Self::scatter), with these blocks at the root.
        scatterv(values; counts: impl Into<Counts>, root: usize) =
            Scatter::in_place(values, root).with_counts(counts);
        /// Like [`scatter_into`](Self::scatter_into), with these blocks at the root.
        scatterv_into(input, output; counts: impl Into<Counts>, root: usize) =
            Scatter::new(input, output, root).with_counts(counts);

        /// Fills every rank's `values` with all ranks' blocks.
        allgather(values) = Allgather::in_place(values);
        /// Writes every rank's `input` to its block of `output`, on every rank.
        allgather_into(input, output) = Allgather::new(input, output);
        /// Like [`allgather`](Self::allgather), with these blocks.
        allgatherv(values; counts: impl Into<Counts>) =
            Allgather::in_place(values).with_counts(counts);
        /// Like [`allgather_into`](Self::allgather_into), with these blocks in the output.
        allgatherv_into(input, output; counts: impl Into<Counts>) =
            Allgather::new(input, output).with_counts(counts);

        /// Swaps block `j` of rank `i` with block `i` of rank `j`.
        alltoall(values) = Alltoall::in_place(values);
        /// Writes block `j` of the `input` of rank `i` to block `i` of the `output` of rank `j`.
        alltoall_into(input, output) = Alltoall::new(input, output);
        /// Like [`alltoall`](Self::alltoall), with these blocks.
        alltoallv(values; counts: impl Into<Counts>) = {
            let counts = counts.into();
            Alltoall::in_place(values).with_counts(counts.clone(), counts)
        };
        /// Like [`alltoall_into`](Self::alltoall_into), with these blocks on each side.
        alltoallv_into(input, output; sent: impl Into<Counts>, received: impl Into<Counts>) =
            Alltoall::new(input, output).with_counts(sent, received);

        /// Replaces this rank's block of `values` by that block of an allreduce's result.
        reduce_scatter_block(values; operator: impl Operator<T>) =
            ReduceScatter::in_place(values, operator);
        /// Writes this rank's block of an allreduce's result to `output`.
        reduce_scatter_block_into(input, output; operator: impl Operator<T>) =
            ReduceScatter::new(input, output, operator);
        /// Like [`reduce_scatter_block`](Self::reduce_scatter_block), with these blocks.
        reduce_scatter(values; counts: impl Into<Counts>, operator: impl Operator<T>) =
            ReduceScatter::in_place(values, operator).with_counts(counts);
        /// Like [`reduce_scatter`](Self::reduce_scatter), from `input` to `output`.
        reduce_scatter_into(input, output; counts: impl Into<Counts>, operator: impl Operator<T>) =
            ReduceScatter::new(input, output, operator).with_counts(counts);

        /// Writes the `input` of each source to its block of `output`.
        neighbor_allgather_into(input, output; graph: &Graph) =
            NeighborAllgather::new(input, output, graph);
        /// The same, with these blocks in the output.
        neighbor_allgatherv_into(input, output; counts: impl Into<Counts>, graph: &Graph) =
            NeighborAllgather::new(input, output, graph).with_counts(counts);
        /// Sends a block of `input` to each destination, and takes a block of `output` from each
        /// source.
        neighbor_alltoall_into(input, output; graph: &Graph) =
            NeighborAlltoall::new(input, output, graph);
        /// The same, with these blocks on each side.
        neighbor_alltoallv_into(
            input, output; sent: impl Into<Counts>, received: impl Into<Counts>, graph: &Graph
        ) = NeighborAlltoall::new(input, output, graph).with_counts(sent, received);
    }
}
