//! Reduce-scatters, which are the first halves of two allreduces and give the same bits.
//!
//! Cost, for a vector of n: a rank takes and reduces n(p-1)/p. `direct` has one hop of p-1
//! messages. `halving` has k hops of one, and two more where p is not a power of two.

use super::{Ranks, fold, halving, hosts, input, output, rabenseifner};
use crate::builder::Builder;
use crate::group::{Group, Vector};
use crate::schedule::Span;
use crate::tree::Fold;
use std::ops::Range;

pub(crate) fn direct(schedule: &mut Builder, ranks: Ranks) {
    if ranks.placement.runs() > 1 {
        return direct_across_hosts(schedule, ranks);
    }
    ranks.others().for_each(|other| schedule.send(input(other), other));
    schedule.next_round();
    schedule.combine(output(0), (0..ranks.size).map(|rank| ranks.operand(rank, input(ranks.me))));
}

pub(crate) fn halving(schedule: &mut Builder, ranks: Ranks) {
    if ranks.placement.runs() > 1 {
        let all = line_up(schedule, 0..ranks.size);
        let vector = Vector { source: all, target: all };
        hosts::allreduce(
            schedule,
            ranks.placement,
            ranks.me,
            vector,
            (Some(rabenseifner::reduce_scatter), rabenseifner::allreduce),
            hosts::SPOKESMEN,
        );
        return schedule.copy(all.part(ranks.me..ranks.me + 1), output(0));
    }

    // Halving leaves the seats' parts in bit-reversed order, so the blocks are lined up that way.
    let fold = Fold::of(ranks.size);
    let members = |part| fold.members(halving::reversed(part, fold.seats));
    let all = line_up(schedule, (0..fold.seats).flat_map(members));
    let mut edges = vec![0];
    (0..fold.seats).for_each(|part| edges.push(edges[part] + members(part).len()));
    let cut = |span: Span, part: usize, parts: usize| {
        span.part(edges[part * fold.seats / parts]..edges[(part + 1) * fold.seats / parts])
    };
    let group = Group { size: ranks.size, me: Some(ranks.me), rank_of: &|rank| rank };
    fold::before(
        schedule,
        group,
        Vector { source: all, target: all },
        0,
        |schedule, core, vector, _| {
            halving::reduce_scatter_by(schedule, core, vector, &cut);
        },
    );

    let seat = fold.seat(ranks.me);
    let (pair, own) =
        (fold.members(seat), cut(all, halving::reversed(seat, fold.seats), fold.seats));
    if ranks.me == pair.start {
        pair.clone().skip(1).for_each(|second| schedule.send(own.part(1..2), second));
        schedule.copy(own.part(0..1), output(0));
    }
    if fold.pairs > 0 {
        schedule.next_round();
    }
    if ranks.me != pair.start {
        schedule.receive(output(0), pair.start);
    }
}

/// The ranks of a run share out the blocks, reduce them, and send each to its owner.
fn direct_across_hosts(schedule: &mut Builder, ranks: Ranks) {
    let placement = ranks.placement;
    let run = &placement.run(placement.run_of(ranks.me));
    let handler = |block: usize, run: &Range<usize>| {
        run.start + (block - placement.run(placement.run_of(block)).start) % run.len()
    };
    let share = |rank| (0..ranks.size).filter(move |&block| handler(block, run) == rank);

    for mate in run.clone().filter(|&mate| mate != ranks.me) {
        let theirs = line_up(schedule, share(mate));
        schedule.send(theirs, mate);
    }
    let own = line_up(schedule, share(ranks.me));
    schedule.next_round();
    schedule.combine(own, run.clone().map(|mate| ranks.operand(mate, own)));

    let mut local = own;
    for (at, owner) in share(ranks.me).enumerate() {
        if owner == ranks.me {
            local = own.part(at..at + 1);
        } else {
            schedule.send(own.part(at..at + 1), owner);
        }
    }
    schedule.next_round();
    let handlers = (0..placement.runs()).map(|run| handler(ranks.me, &placement.run(run)));
    schedule.combine(output(0), handlers.map(|rank| ranks.operand(rank, local)));
}

/// Copies blocks of the input side by side, so that they can go in one message.
fn line_up(schedule: &mut Builder, blocks: impl Iterator<Item = usize> + Clone) -> Span {
    let cells = schedule.cells(blocks.clone());
    blocks.enumerate().for_each(|(at, block)| schedule.copy(input(block), cells.part(at..at + 1)));
    cells
}
