//! Inputs that differ from call to call, and the outputs that they must give.
//!
//! The root moves on with each call, so that small calls cannot run ahead of each other. Neighbours
//! are those on a ring. In the v forms, blocks shrink from the given size to about half of it.

use super::memory::Vector;
use super::subject::Subject;
use super::values::Pattern;
use anyhow::Result;
use raben::algorithms::Collective::*;
use raben::op::{BuiltIn, Type};
use std::hint::black_box;

/// Where elements only move, each rank's input is this much further on in the one pattern.
const APART: usize = 37;

#[derive(Clone, Copy)]
pub struct Shape {
    pub subject: Subject,
    pub element: Type,
    pub operator: Option<BuiltIn>,
    pub element_size: usize,
    pub len: usize,
}

pub struct Workload<V> {
    /// The input and the output.
    pub vectors: (V, V),
    /// Their copies on the host, where they are elsewhere.
    copies: [Vec<u8>; 2],
    /// The lengths of this rank's blocks.
    pub counts: Vec<usize>,
    /// Moves on by one with each call.
    next_root: usize,
    root: usize,
    shape: Shape,
    rank: usize,
    calls: usize,
    input: Pattern,
    output: Pattern,
    /// What the output holds, one after another.
    pieces: Vec<Piece>,
}

/// One rank's input from an index on, or the reduction of all.
struct Piece {
    len: usize,
    /// `None` for the root.
    rank: Option<usize>,
    index: usize,
}

impl<V: Vector> Workload<V> {
    pub fn new(shape: Shape, rank: usize, ranks: usize) -> Result<Self> {
        let Shape { subject, element, operator, element_size: size, len } = shape;
        let count = |of: usize, block: usize| match subject.collective() {
            Some(Gatherv | Scatterv | Allgatherv | ReduceScatter) => {
                len - len * block / (2 * ranks)
            }
            Some(Alltoallv) => len - len * (of + block) / (4 * ranks),
            _ => len,
        };
        let counts: Vec<_> = (0..ranks).map(|block| count(rank, block)).collect();
        let (own, all) = (counts[rank], counts.iter().sum());
        let start = |of: usize| (0..rank).map(|block| count(of, block)).sum();
        let (next, previous) = ((rank + 1) % ranks, (rank + ranks - 1) % ranks);

        let total = |index| vec![Piece { len: own, rank: Some(0), index }];
        let from = |peer: usize, index| Piece { len: counts[peer], rank: Some(peer), index };
        let (input, pieces) = match subject.collective() {
            Some(Barrier) => (0, vec![]),
            Some(Exscan) if rank == 0 => (len, vec![]),
            Some(Allreduce | Reduce | Scan | Exscan) => (len, total(0)),
            Some(Broadcast) => (0, vec![Piece { len, rank: None, index: 0 }]),
            Some(Gather | Gatherv | Allgather | Allgatherv) => {
                (own, (0..ranks).map(|peer| from(peer, 0)).collect())
            }
            Some(Scatter | Scatterv) => {
                (all, vec![Piece { len: own, rank: None, index: start(rank) }])
            }
            Some(Alltoall | Alltoallv) => {
                (all, (0..ranks).map(|peer| from(peer, start(peer))).collect())
            }
            Some(ReduceScatter | ReduceScatterBlock) => (all, total(start(rank))),
            Some(NeighborAllgather) => (len, vec![from(previous, 0), from(next, 0)]),
            Some(_) => (2 * len, vec![from(previous, len), from(next, 0)]),
            None => (len, vec![from(previous, 0)]),
        };
        let operands = match subject.collective() {
            Some(Scan) => rank + 1,
            Some(Exscan) => rank.max(1),
            _ => ranks,
        };
        let pattern = |some, finished| match operator {
            Some(operator) => Pattern::reduced(element, operator, some, ranks, finished),
            None => Pattern::noise(size),
        };
        let output = pieces.iter().map(|piece| piece.len * size).sum();
        Ok(Self {
            vectors: (V::of(input * size, rank)?, V::of(output, rank)?),
            input: pattern(rank..rank + 1, false),
            output: pattern(0..operands, true),
            copies: Default::default(),
            counts,
            next_root: 0,
            root: 0,
            shape,
            rank,
            calls: 0,
            pieces,
        })
    }

    /// Writes the next call's input, and returns its root.
    pub fn write_next(&mut self) -> Result<usize> {
        (self.calls, self.root) = (self.calls + 1, self.next_root);
        self.next_root = if self.root + 1 == self.counts.len() { 0 } else { self.root + 1 };
        let input = match self.shape.subject.collective() {
            Some(Broadcast | Scatter | Scatterv) if self.root != self.rank => return Ok(self.root),
            Some(Broadcast) => &mut self.vectors.1,
            _ => &mut self.vectors.0,
        };
        let apart = if self.shape.operator.is_some() { 0 } else { APART * self.rank };
        input.write(&mut self.copies[0], |bytes| {
            self.input.write(self.calls + apart, black_box(bytes))
        })?;
        Ok(self.root)
    }

    pub fn output_is_right(&mut self) -> Result<bool> {
        if matches!(self.shape.subject.collective(), Some(Reduce | Gather | Gatherv))
            && self.root != self.rank
        {
            return Ok(true);
        }
        let mut output = black_box(self.vectors.1.read(&mut self.copies[1])?);
        Ok(self.pieces.iter().fold(true, |right, piece| {
            let start = self.calls + piece.index + APART * piece.rank.unwrap_or(self.root);
            right
                & self.output.matches(
                    start,
                    output.split_off(..piece.len * self.shape.element_size).unwrap_or_default(),
                )
        }))
    }

    /// Gives each variant of a round the same roots.
    pub fn rewind(&mut self, round: usize) {
        self.next_root = round % self.counts.len();
    }
}
