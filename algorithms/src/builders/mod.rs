//! The algorithms, and the phases that they share.
//!
//! In the costs, p is the number of ranks, k is log2(p) rounded down, and n is the vector's length.

pub(crate) mod allgather;
pub(crate) mod alltoall;
pub(crate) mod broadcast;
pub(crate) mod direct;
pub(crate) mod direct_scatter;
mod fold;
pub(crate) mod gather;
mod halving;
pub(crate) mod hosts;
pub(crate) mod neighbours;
pub(crate) mod rabenseifner;
pub(crate) mod recursive_doubling;
pub(crate) mod reduce_scatter;
pub(crate) mod ring;
pub(crate) mod scan;
pub(crate) mod trees;

use crate::builder::Builder;
use crate::group::{Group, Vector};
use crate::placement::Placement;
use crate::schedule::{Buffer, Operand, Span};

/// Leaves the reduction of a group of two or more in every member's target.
pub(crate) type Allreduce = fn(&mut Builder, Group, Vector);

/// Leaves one block of that reduction, or more, with each of so many members from the first.
pub(crate) type Partial = fn(&mut Builder, Group, Vector, usize);

/// A reduce to the given member of a group of two or more, or a broadcast from it.
pub(crate) type Rooted = fn(&mut Builder, Group, Vector, usize);

/// The ranks of a collective whose spans count blocks, as a ring seen from the one being built.
#[derive(Clone, Copy)]
pub(crate) struct Ranks<'a> {
    pub placement: &'a Placement,
    pub size: usize,
    pub me: usize,
    pub root: usize,
}

impl Ranks<'_> {
    fn is_root(self) -> bool {
        self.me == self.root
    }

    fn ahead(self, distance: usize) -> usize {
        (self.me + distance) % self.size
    }

    fn behind(self, distance: usize) -> usize {
        self.ahead(self.size - distance)
    }

    /// Starting after this one, so that ranks do not all turn to the same peer.
    fn others(self) -> impl DoubleEndedIterator<Item = usize> {
        (1..self.size).map(move |distance| self.ahead(distance))
    }

    fn operand(self, rank: usize, own: Span) -> Operand {
        if rank == self.me { Operand::Local(own) } else { Operand::Peer(rank) }
    }
}

fn input(block: usize) -> Span {
    Span { buffer: Buffer::Input, start: block, len: 1 }
}

fn output(block: usize) -> Span {
    Span { buffer: Buffer::Output, start: block, len: 1 }
}
