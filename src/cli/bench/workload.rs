//! Inputs that differ from call to call, and the outputs that they must give.
//!
//! The root moves on with each call, so that small calls cannot run ahead of each other. Neighbours
//! are those on a ring. In the v forms, blocks shrink from the given size to about half of it.

use super::collective::Collective::{self, *};
use std::hint::black_box;
use std::ops::Range;

/// The input and the output.
pub type Vectors = (Vec<f32>, Vec<f32>);

pub struct Workload {
    pub vectors: Vectors,
    /// The lengths of this rank's blocks.
    pub counts: Vec<usize>,
    collective: Collective,
    rank: usize,
    ranks: usize,
    calls: u32,
    /// What the output holds, one after another.
    pieces: Vec<Piece>,
}

/// The sum of some ranks' inputs from an index on.
struct Piece {
    len: usize,
    /// `None` for the root.
    ranks: Option<Range<usize>>,
    index: usize,
}

impl Workload {
    pub fn new(collective: Collective, len: usize, rank: usize, ranks: usize) -> Self {
        let count = |of: usize, block: usize| match collective {
            Gatherv | Scatterv | Allgatherv | ReduceScatter => len - len * block / (2 * ranks),
            Alltoallv => len - len * (of + block) / (4 * ranks),
            _ => len,
        };
        let counts: Vec<_> = (0..ranks).map(|block| count(rank, block)).collect();
        let (own, all) = (counts[rank], counts.iter().sum());
        let start = |of: usize| (0..rank).map(|block| count(of, block)).sum();
        let (next, previous) = ((rank + 1) % ranks, (rank + ranks - 1) % ranks);

        let sum = |ranks, index| Piece { len: own, ranks: Some(ranks), index };
        let from =
            |peer: usize, index| Piece { len: counts[peer], ranks: Some(peer..peer + 1), index };
        let (input, pieces) = match collective {
            Barrier => (0, vec![]),
            Allreduce | Reduce => (len, vec![sum(0..ranks, 0)]),
            Broadcast => (0, vec![Piece { len, ranks: None, index: 0 }]),
            Scan => (len, vec![sum(0..rank + 1, 0)]),
            Exscan => (len, Vec::from_iter((rank > 0).then(|| sum(0..rank, 0)))),
            Gather | Gatherv | Allgather | Allgatherv => {
                (own, (0..ranks).map(|peer| from(peer, 0)).collect())
            }
            Scatter | Scatterv => (all, vec![Piece { len: own, ranks: None, index: start(rank) }]),
            Alltoall | Alltoallv => (all, (0..ranks).map(|peer| from(peer, start(peer))).collect()),
            ReduceScatter | ReduceScatterBlock => (all, vec![sum(0..ranks, start(rank))]),
            NeighborAllgather => (len, vec![from(previous, 0), from(next, 0)]),
            NeighborAlltoall => (2 * len, vec![from(previous, len), from(next, 0)]),
            Sendrecv => (len, vec![from(previous, 0)]),
        };
        let vectors = (vec![1.0; input], vec![1.0; pieces.iter().map(|piece| piece.len).sum()]);
        Self { vectors, counts, collective, rank, ranks, calls: 0, pieces }
    }

    /// Writes the next call's input, and returns its root.
    pub fn write_next(&mut self) -> usize {
        self.calls = self.calls.wrapping_add(1);
        let (call, rank, root) = (self.calls, self.rank as u32, self.root());
        let input = match self.collective {
            Broadcast | Scatter | Scatterv if root != self.rank => return root,
            Broadcast => &mut self.vectors.1,
            _ => &mut self.vectors.0,
        };
        for (index, element) in black_box(input).iter_mut().enumerate() {
            *element = (shared_part(call, index as u32) + rank) as i32 as f32;
        }
        root
    }

    pub fn output_is_right(&self) -> bool {
        let (root, mut output) = (self.root(), &black_box(&self.vectors.1)[..]);
        if matches!(self.collective, Reduce | Gather | Gatherv) && root != self.rank {
            return true;
        }
        self.pieces.iter().fold(true, |right, piece| {
            let ranks = piece.ranks.clone().unwrap_or(root..root + 1);
            let (count, total) =
                (ranks.len() as u32, ((ranks.start + ranks.end - 1) * ranks.len() / 2) as u32);
            let sum = |index: usize| {
                (shared_part(self.calls, (piece.index + index) as u32) * count + total) as i32
                    as f32
            };
            let outputs = output.split_off(..piece.len).unwrap_or_default().iter().enumerate();
            outputs.fold(right, |right, (index, &output)| right & (output == sum(index)))
        })
    }

    fn root(&self) -> usize {
        match self.collective {
            Reduce | Broadcast | Gather | Gatherv | Scatter | Scatterv => {
                self.calls as usize % self.ranks
            }
            _ => 0,
        }
    }
}

/// Small enough that sums are exact in any order, even at the most ranks.
fn shared_part(call: u32, index: u32) -> u32 {
    (call.wrapping_add(index).wrapping_add(index >> 10)) & 1023
}
