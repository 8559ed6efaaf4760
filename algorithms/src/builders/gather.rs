//! Gather and scatter, which mirror each other.
//!
//! Cost, for blocks of n: `direct` has one hop, and the root handles p-1 messages. `binomial` has
//! ceil(log2 p) hops and as many messages at the root, and a block is passed on at each.
//! `by-host` is that within each run, and then has one hop in which the root handles a message a run.

use super::{Ranks, input, output};
use crate::builder::Builder;
use crate::placement::Placement;
use crate::schedule::Span;
use crate::tree;
use std::ops::Range;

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
    gather_by_host(schedule, Ranks { placement: &Placement::one_host(ranks.size), ..ranks });
}

pub(crate) fn scatter_binomial(schedule: &mut Builder, ranks: Ranks) {
    scatter_by_host(schedule, Ranks { placement: &Placement::one_host(ranks.size), ..ranks });
}

pub(crate) fn gather_by_host(schedule: &mut Builder, ranks: Ranks) {
    let subtree = Subtree::new(schedule, ranks);
    schedule.copy(input(0), subtree.cells.part(0..1));
    for hop in 0..subtree.hops() {
        subtree.parent(hop).into_iter().for_each(|parent| schedule.send(subtree.cells, parent));
        schedule.next_round();
        subtree.children(hop).into_iter().for_each(|(cells, child)| schedule.receive(cells, child));
    }
    for at in (0..ranks.size).filter(|_| ranks.is_root()) {
        schedule.copy(subtree.cells.part(at..at + 1), output(subtree.owner(at)));
    }
}

pub(crate) fn scatter_by_host(schedule: &mut Builder, ranks: Ranks) {
    let subtree = Subtree::new(schedule, ranks);
    for at in (0..ranks.size).filter(|_| ranks.is_root()) {
        schedule.copy(input(subtree.owner(at)), subtree.cells.part(at..at + 1));
    }
    for hop in (0..subtree.hops()).rev() {
        subtree.children(hop).into_iter().for_each(|(cells, child)| schedule.send(cells, child));
        schedule.next_round();
        subtree.parent(hop).into_iter().for_each(|parent| schedule.receive(subtree.cells, parent));
    }
    schedule.copy(subtree.cells.part(0..1), output(0));
}

/// A rank and those that follow it in its run, whose blocks pass through it. Each run is a binomial
/// tree under its leader, and the other runs' leaders hang from the root.
struct Subtree<'a> {
    ranks: Ranks<'a>,
    run: Range<usize>,
    /// How far this rank is after its leader, going round the run.
    distance: usize,
    cells: Span,
}

impl<'a> Subtree<'a> {
    fn new(schedule: &mut Builder, ranks: Ranks<'a>) -> Self {
        let run = ranks.placement.run(ranks.placement.run_of(ranks.me));
        let leader = if run.contains(&ranks.root) { ranks.root } else { run.start };
        let distance = (ranks.me + run.len() - leader) % run.len();
        let reach = 1_usize.checked_shl(distance.trailing_zeros()).unwrap_or(usize::MAX);
        let blocks = if ranks.is_root() { ranks.size } else { reach.min(run.len() - distance) };
        Self { ranks, run, distance, cells: schedule.cells(std::iter::repeat_n(0, blocks)) }
    }

    fn hops_within(&self) -> usize {
        tree::height(self.ranks.placement.longest_run())
    }

    fn hops(&self) -> usize {
        self.hops_within() + usize::from(self.ranks.placement.runs() > 1)
    }

    /// The rank whose block is in a cell. The root has its own run's first.
    fn owner(&self, cell: usize) -> usize {
        let (start, len) = (self.run.start, self.run.len());
        if cell < len {
            start + (self.ranks.me - start + cell) % len
        } else {
            (start + cell) % self.ranks.size
        }
    }

    fn parent(&self, hop: usize) -> Option<usize> {
        if hop == self.hops_within() {
            return (self.distance == 0 && !self.ranks.is_root()).then_some(self.ranks.root);
        }
        let is_due = self.distance.trailing_zeros() as usize == hop;
        is_due.then(|| self.owner(self.run.len() - (1 << hop)))
    }

    /// Each with its cells.
    fn children(&self, hop: usize) -> Vec<(Span, usize)> {
        let Ranks { placement, size, .. } = self.ranks;
        let child = |cells: Range<usize>| (self.cells.part(cells.clone()), self.owner(cells.start));
        if hop < self.hops_within() {
            let cells = 1 << hop..self.cells.len.min(self.run.len()).min(2 << hop);
            return Vec::from_iter((!cells.is_empty()).then(|| child(cells)));
        }
        let runs = (0..placement.runs()).filter(|_| self.ranks.is_root());
        let others = runs.map(|run| placement.run(run)).filter(|run| *run != self.run);
        let place = |rank: usize| (rank + size - self.run.start) % size;
        others.map(|run| child(place(run.start)..place(run.start) + run.len())).collect()
    }
}
