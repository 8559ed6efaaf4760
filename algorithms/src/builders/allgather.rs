//! Allgathers. In each, a rank takes p-1 blocks.
//!
//! Cost: `direct` has one hop of p-1 messages. `bruck` has ceil(log2 p) hops of one message, and
//! copies every block once more. `ring` has p-1 hops, and a block crosses a host's link once.

use super::{Ranks, input, output};
use crate::builder::Builder;
use crate::tree;

pub(crate) fn direct(schedule: &mut Builder, ranks: Ranks) {
    ranks.others().for_each(|other| schedule.send(input(0), other));
    schedule.copy(input(0), output(ranks.me));
    schedule.next_round();
    ranks.others().for_each(|other| schedule.receive(output(other), other));
}

/// A rank holds the blocks from its own on, and doubles them at each hop.
pub(crate) fn bruck(schedule: &mut Builder, ranks: Ranks) {
    let cells = schedule.cells((0..ranks.size).map(|at| ranks.ahead(at)));
    schedule.copy(input(0), cells.part(0..1));
    for held in (0..tree::height(ranks.size)).map(|level| 1 << level) {
        let more = usize::min(held, ranks.size - held);
        schedule.send(cells.part(0..more), ranks.behind(held));
        schedule.next_round();
        schedule.receive(cells.part(held..held + more), ranks.ahead(held));
    }
    (0..ranks.size).for_each(|at| schedule.copy(cells.part(at..at + 1), output(ranks.ahead(at))));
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
