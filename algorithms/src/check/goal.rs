//! What each collective must compute, stated apart from any algorithm.

use crate::collective::Collective::{self, *};
use crate::neighbours::Neighbours;
use crate::placement::Placement;
use crate::registry::Order;
use std::ops::Range;

/// What a collective must compute. Where spans count blocks, each block is one symbol.
#[derive(Clone, Copy, Debug)]
pub struct Goal<'a> {
    /// The kind of call.
    pub collective: Collective,
    /// The ranks, and which of them share a host.
    pub placement: &'a Placement,
    /// The number of elements in the vector.
    pub len: usize,
    /// The root, for the collectives that have one.
    pub root: usize,
    /// The order in which operands must combine.
    pub order: Order,
    /// Every rank's edges, for the collectives on a graph.
    pub graph: &'a [Neighbours],
}

/// The inputs that an output is made of.
pub(super) enum Wanted {
    All,
    /// Those of so many ranks, from the first.
    First(usize),
    Only(usize),
}

impl Goal<'_> {
    /// A rank's input and output, by where they lie when they share a buffer.
    pub(super) fn buffers(&self, rank: usize) -> [Range<usize>; 2] {
        let (vector, own, all) = (0..self.len, rank..rank + 1, 0..self.placement.ranks());
        let (none, at_root) = (0..0, rank == self.root);
        match self.collective {
            Reduce if !at_root => [vector, none],
            Broadcast if !at_root => [none, vector],
            Exscan if rank == 0 => [vector, none],
            Allreduce | Reduce | Barrier | Broadcast | Scan | Exscan => [vector.clone(), vector],
            Gather | Gatherv if !at_root => [own, none],
            Scatter | Scatterv if !at_root => [none, own],
            Gather | Gatherv | Allgather | Allgatherv => [own, all],
            Scatter | Scatterv | ReduceScatter | ReduceScatterBlock => [all, own],
            Alltoall | Alltoallv => [all.clone(), all],
            NeighborAllgather => [0..1, 0..self.graph[rank].sources.len()],
            NeighborAlltoall => {
                [0..self.graph[rank].destinations.len(), 0..self.graph[rank].sources.len()]
            }
        }
    }

    /// Whose inputs an output has and at which index, or `None` if it must be left alone.
    pub(super) fn wanted(&self, rank: usize, index: usize) -> Option<(Wanted, usize)> {
        Some(match self.collective {
            Allreduce | Reduce | Barrier => (Wanted::All, index),
            Broadcast => (Wanted::Only(self.root), index),
            Scan => (Wanted::First(rank + 1), index),
            Exscan => (Wanted::First(rank), index),
            Gather | Gatherv | Allgather | Allgatherv => (Wanted::Only(index), 0),
            Scatter | Scatterv => (Wanted::Only(self.root), rank),
            Alltoall | Alltoallv => (Wanted::Only(index), rank),
            ReduceScatter | ReduceScatterBlock => (Wanted::All, rank),
            NeighborAllgather => (Wanted::Only(self.graph[rank].sources[index]?), 0),
            NeighborAlltoall => {
                let (own, source) = (&self.graph[rank].sources, self.graph[rank].sources[index]?);
                let earlier = own[..index].iter().filter(|&&other| other == Some(source)).count();
                let (place, _) =
                    self.graph[source].outgoing().filter(|edge| edge.1 == rank).nth(earlier)?;
                (Wanted::Only(source), place)
            }
        })
    }

    /// The ranks whose calls must have begun before that of `rank` ends, even if it is empty.
    pub(super) fn awaited(&self, rank: usize) -> Range<usize> {
        match self.collective {
            Reduce | Gather | Gatherv if rank != self.root => 0..0,
            NeighborAllgather | NeighborAlltoall => 0..0,
            Broadcast | Scatter | Scatterv => self.root..self.root + 1,
            Scan | Exscan => 0..rank,
            _ => 0..self.placement.ranks(),
        }
    }

    /// The block whose length a value has, where blocks may differ.
    pub(super) fn block_of(&self, expression: u32, index: usize) -> Option<usize> {
        match self.collective {
            Allgatherv => Some(expression as usize),
            ReduceScatter => Some(index),
            _ => None,
        }
    }
}
