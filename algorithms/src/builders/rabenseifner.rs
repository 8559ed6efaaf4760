//! Rabenseifner's algorithms: reduce-scatter by recursive halving, then an allgather or a gather.
//!
//! Source: Rabenseifner, "Optimization of collective reduction operations", ICCS 2004.
//! Cost for p = 2^k: 2k hops; each rank sends up to 2n(p-1)/p and reduces n(p-1)/p.
//!
//! Blocks may be empty and operands keep their order, so any length and any operator will do.

use super::{fold, halving};
use crate::builder::Builder;
use crate::group::{Group, Vector};
use crate::tree::Fold;

pub(crate) fn allreduce(schedule: &mut Builder, group: Group, vector: Vector) {
    fold::around(schedule, group, vector, |schedule, core, vector| {
        halving::reduce_scatter(schedule, core, vector);
        halving::allgather(schedule, core, vector.target);
    });
}

/// Leaves each of the first `blocks` members with one, for a hop in which the finished parts move.
pub(crate) fn reduce_scatter(schedule: &mut Builder, group: Group, vector: Vector, blocks: usize) {
    fold::before(schedule, group, vector, 0, |schedule, core, vector, _| {
        halving::reduce_scatter(schedule, core, vector);
    });
    let (fold, target) = (Fold::of(group.size), vector.target);
    let holder = |seat| fold.members(seat).start;
    let moving = |seat, block| {
        let part = target.block(halving::reversed(seat, fold.seats), fold.seats);
        part.shared_with(target.block(block, blocks)).filter(|_| holder(seat) != block)
    };
    let seat = group.me.map(|me| fold.seat(me)).filter(|&seat| group.me == Some(holder(seat)));
    for (span, block) in (0..blocks).filter_map(|block| Some((moving(seat?, block)?, block))) {
        schedule.send(span, group.rank(block));
    }
    schedule.next_round();
    let block = group.me.filter(|&me| me < blocks);
    for (span, seat) in (0..fold.seats).filter_map(|seat| Some((moving(seat, block?)?, seat))) {
        schedule.receive(span, group.rank(holder(seat)));
    }
}

pub(crate) fn reduce(schedule: &mut Builder, group: Group, vector: Vector, root: usize) {
    fold::before(schedule, group, vector, root, |schedule, core, vector, root| {
        halving::reduce_scatter(schedule, core, vector);
        halving::gather(schedule, core, vector.target, root);
    });
}
