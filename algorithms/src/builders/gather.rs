//! Gather and scatter, which mirror each other.
//!
//! Cost, for blocks of n: `direct` has one hop, and the root handles p-1 messages. `binomial` has
//! ceil(log2 p) hops and as many messages at the root, and a block is passed on at each.

use super::{Ranks, input, output};
use crate::builder::Builder;
use crate::schedule::Span;
use crate::tree;

pub(crate) fn gather_direct(schedule: &mut Builder, ranks: Ranks) {
    if ranks.is_root() {
        schedule.copy(input(0), output(ranks.me));
    } else {
        schedule.send(input(0), ranks.root);
    }
    schedule.next_round();
    for other in ranks.others().filter(|_| ranks.is_root()) {
        schedule.receive(output(other), other);
    }
}

pub(crate) fn scatter_direct(schedule: &mut Builder, ranks: Ranks) {
    if ranks.is_root() {
        ranks.others().for_each(|other| schedule.send(input(other), other));
        schedule.copy(input(ranks.me), output(0));
    }
    schedule.next_round();
    if !ranks.is_root() {
        schedule.receive(output(0), ranks.root);
    }
}

pub(crate) fn gather_binomial(schedule: &mut Builder, ranks: Ranks) {
    let subtree = Subtree::new(schedule, ranks);
    schedule.copy(input(0), subtree.cells.part(0..1));
    for level in 0..tree::height(ranks.size) {
        subtree.parent(level).into_iter().for_each(|parent| schedule.send(subtree.cells, parent));
        schedule.next_round();
        subtree.child(level).into_iter().for_each(|(cells, child)| schedule.receive(cells, child));
    }
    for at in (0..ranks.size).filter(|_| ranks.is_root()) {
        schedule.copy(subtree.cells.part(at..at + 1), output(ranks.ahead(at)));
    }
}

pub(crate) fn scatter_binomial(schedule: &mut Builder, ranks: Ranks) {
    let subtree = Subtree::new(schedule, ranks);
    for at in (0..ranks.size).filter(|_| ranks.is_root()) {
        schedule.copy(input(ranks.ahead(at)), subtree.cells.part(at..at + 1));
    }
    for level in (0..tree::height(ranks.size)).rev() {
        subtree.child(level).into_iter().for_each(|(cells, child)| schedule.send(cells, child));
        schedule.next_round();
        subtree
            .parent(level)
            .into_iter()
            .for_each(|parent| schedule.receive(subtree.cells, parent));
    }
    schedule.copy(subtree.cells.part(0..1), output(0));
}

/// A rank and those that follow it, whose blocks pass through it.
struct Subtree<'a> {
    ranks: Ranks<'a>,
    /// How far this rank is after the root.
    distance: usize,
    cells: Span,
}

impl<'a> Subtree<'a> {
    fn new(schedule: &mut Builder, ranks: Ranks<'a>) -> Self {
        let distance = (ranks.me + ranks.size - ranks.root) % ranks.size;
        let reach = 1_usize.checked_shl(distance.trailing_zeros()).unwrap_or(usize::MAX);
        let cells = schedule.cells(std::iter::repeat_n(0, reach.min(ranks.size - distance)));
        Self { ranks, distance, cells }
    }

    fn parent(&self, level: usize) -> Option<usize> {
        (self.distance.trailing_zeros() as usize == level).then(|| self.ranks.behind(1 << level))
    }

    fn child(&self, level: usize) -> Option<(Span, usize)> {
        let (first, end) = (1 << level, self.cells.len.min(2 << level));
        (first < end).then(|| (self.cells.part(first..end), self.ranks.ahead(first)))
    }
}
