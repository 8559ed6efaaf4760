//! One phase: every rank sends its vector straight to whoever needs the result.
//!
//! Cost: one hop; a rank that gets the result receives and reduces n(p-1).

use crate::builder::Builder;
use crate::group::{Group, Vector};

pub(crate) fn allreduce(schedule: &mut Builder, group: Group, vector: Vector) {
    for other in group.others() {
        schedule.send(vector.source, group.rank(other));
    }
    schedule.next_round();
    if group.me.is_some() {
        combine_all(schedule, group, vector);
    }
}

pub(crate) fn reduce(schedule: &mut Builder, group: Group, vector: Vector, root: usize) {
    if group.me.is_some_and(|me| me != root) {
        schedule.send(vector.source, group.rank(root));
    }
    schedule.next_round();
    if group.me == Some(root) {
        combine_all(schedule, group, vector);
    }
}

pub(super) fn combine_all(schedule: &mut Builder, group: Group, vector: Vector) {
    schedule.combine(vector.target, (0..group.size).map(|one| group.operand(one, vector.source)));
}
