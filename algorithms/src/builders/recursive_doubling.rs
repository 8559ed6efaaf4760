//! Recursive doubling: partners at distance 1, 2, 4 and so on swap whole vectors, and both reduce.
//!
//! Cost for p = 2^k: k hops; each rank sends kn and reduces kn.

use super::fold;
use crate::builder::Builder;
use crate::group::{Group, Vector};

pub(crate) fn allreduce(schedule: &mut Builder, group: Group, vector: Vector) {
    fold::around(schedule, group, vector, |schedule, core, mut vector| {
        for distance in (0..core.size.ilog2()).map(|level| 1 << level) {
            if let Some(me) = core.me {
                schedule.send(vector.source, core.rank(me ^ distance));
            }
            schedule.next_round();
            if let Some(me) = core.me {
                let pair = [me & !distance, me | distance];
                schedule.combine(vector.target, pair.map(|one| core.operand(one, vector.source)));
                vector = vector.advanced();
            }
        }
    });
}
