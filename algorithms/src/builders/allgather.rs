//! Allgathers. In each, a rank takes p-1 blocks.
//!
//! Cost: `direct` has one hop of p-1 messages. `bruck` has ceil(log2 p) hops of one message, and
//! copies every block once more. `ring` has p-1 hops, and a block crosses a host's link once.

use super::{Ranks, broadcast, hosts, input, output};
use crate::builder::Builder;
use crate::group::Vector;
use crate::tree;

pub(crate) fn direct(schedule: &mut Builder, ranks: Ranks) {
    ranks.others().for_each(|other| schedule.send(input(0), other));
    schedule.copy(input(0), output(ranks.me));
    schedule.next_round();
    ranks.others().for_each(|other| schedule.receive(output(other), other));
}

/// A holder has the blocks from its own on, and doubles them at each hop.
///
/// Across hosts only the first rank of each run is one, so that a block crosses a link once. It
/// gathers its run's blocks before, and broadcasts all of them after, by binomial trees.
pub(crate) fn bruck(schedule: &mut Builder, ranks: Ranks) {
    let (placement, size) = (ranks.placement, ranks.size);
    let (holders, holder, longest) = match placement.runs() {
        1 => (size, ranks.me, 1),
        runs => (runs, placement.run_of(ranks.me), placement.longest_run()),
    };
    let run_of = |holder: usize| match holder % holders {
        holder if placement.runs() > 1 => placement.run(holder),
        holder => holder..holder + 1,
    };
    let run = run_of(holder);
    let (place, block) = (ranks.me - run.start, |at: usize| (run.start + at) % size);
    let cells = schedule.cells((0..size).map(block));
    schedule.copy(input(0), cells.part(place..place + 1));

    for distance in tree::distances(longest) {
        let subtree = |first: usize| cells.part(first..run.len().min(first + distance));
        if place % (2 * distance) == distance {
            schedule.send(subtree(place), ranks.me - distance);
        }
        schedule.next_round();
        if place % (2 * distance) == 0 && place + distance < run.len() {
            schedule.receive(subtree(place + distance), ranks.me + distance);
        }
    }
    // The cells of the first so many holders.
    let edge = |count: usize| {
        if count == holders {
            size
        } else {
            (run_of(holder + count).start + size - run.start) % size
        }
    };
    for held in tree::distances(holders) {
        let more = usize::min(held, holders - held);
        if place == 0 {
            schedule.send(cells.part(0..edge(more)), run_of(holder + holders - held).start);
        }
        schedule.next_round();
        if place == 0 {
            schedule
                .receive(cells.part(edge(held)..edge(held + more)), run_of(holder + held).start);
        }
    }
    if placement.runs() > 1 {
        let all = Vector { source: cells, target: cells };
        hosts::within_runs(schedule, placement, ranks.me, all, |schedule, group, all| {
            broadcast::binomial(schedule, group, all, 0);
        });
    }
    (0..size).for_each(|at| schedule.copy(cells.part(at..at + 1), output(block(at))));
}

pub(crate) fn ring(schedule: &mut Builder, ranks: Ranks) {
    if ranks.size > 1 {
        schedule.send(input(0), ranks.ahead(1));
    }
    schedule.copy(input(0), output(ranks.me));
    for hop in 1..ranks.size {
        schedule.next_round();
        schedule.receive(output(ranks.behind(hop)), ranks.behind(1));
        if hop + 1 < ranks.size {
            schedule.send(output(ranks.behind(hop)), ranks.ahead(1));
        }
    }
}
