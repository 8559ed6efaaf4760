//! The ranks that one phase of an algorithm runs over.

use crate::schedule::{Operand, Span};

/// An ordered set of ranks, numbered from zero as *members*, seen from the rank being built.
#[derive(Clone, Copy)]
pub(crate) struct Group<'a> {
    pub size: usize,
    /// This rank's number in the group. A rank outside it only counts the rounds that pass.
    pub me: Option<usize>,
    pub rank_of: &'a dyn Fn(usize) -> usize,
}

impl Group<'_> {
    pub fn rank(self, member: usize) -> usize {
        (self.rank_of)(member)
    }

    /// The value of `member`: `own` if that is this rank, and otherwise its message.
    pub fn operand(self, member: usize, own: Span) -> Operand {
        if self.me == Some(member) { Operand::Local(own) } else { Operand::Peer(self.rank(member)) }
    }

    /// The other members, starting after this one so that ranks do not all turn to the same peer.
    pub fn others(self) -> impl Iterator<Item = usize> {
        self.me.into_iter().flat_map(move |me| (me + 1..self.size).chain(0..me))
    }
}

/// A vector on its way through an algorithm.
#[derive(Clone, Copy)]
pub(crate) struct Vector {
    /// Where this rank's operand is now.
    pub source: Span,
    /// Where partial and final results go. It may be the source.
    pub target: Span,
}

impl Vector {
    /// The vector once a step has left this rank's value in the target.
    pub fn advanced(self) -> Self {
        Self { source: self.target, ..self }
    }

    pub fn map(self, part: impl Fn(Span) -> Span) -> Self {
        Self { source: part(self.source), target: part(self.target) }
    }
}
