//! Two phases: each rank reduces one block from everyone, then sends it to whoever needs it.
//!
//! Cost: two hops, in 2(p-1) messages; each rank sends up to 2n(p-1)/p and reduces n(p-1)/p.

use super::direct;
use crate::builder::Builder;
use crate::group::{Group, Vector};
use crate::schedule::Span;

pub(crate) fn allreduce(schedule: &mut Builder, group: Group, vector: Vector) {
    reduce_scatter(schedule, group, vector, group.size);
    allgather(schedule, group, vector.target, group.size);
}

pub(crate) fn reduce(schedule: &mut Builder, group: Group, vector: Vector, root: usize) {
    reduce_scatter(schedule, group, vector, group.size);
    if let Some(me) = group.me.filter(|&me| me != root) {
        schedule.send(vector.target.block(me, group.size), group.rank(root));
    }
    schedule.next_round();
    for other in group.others().filter(|_| group.me == Some(root)) {
        schedule.receive(vector.target.block(other, group.size), group.rank(other));
    }
}

/// Leaves each of the first `blocks` members with one.
pub(crate) fn reduce_scatter(schedule: &mut Builder, group: Group, vector: Vector, blocks: usize) {
    for other in group.others().filter(|&other| other < blocks) {
        schedule.send(vector.source.block(other, blocks), group.rank(other));
    }
    schedule.next_round();
    if let Some(me) = group.me.filter(|&me| me < blocks) {
        direct::combine_all(schedule, group, vector.map(|span| span.block(me, blocks)));
    }
}

/// Brings every block to every member, where the first `blocks` members hold one each.
pub(super) fn allgather(schedule: &mut Builder, group: Group, target: Span, blocks: usize) {
    if let Some(me) = group.me.filter(|&me| me < blocks) {
        for other in group.others() {
            schedule.send(target.block(me, blocks), group.rank(other));
        }
    }
    schedule.next_round();
    for other in group.others().filter(|&other| other < blocks) {
        schedule.receive(target.block(other, blocks), group.rank(other));
    }
}
