//! Rabenseifner's algorithms: reduce-scatter by recursive halving, then an allgather or a gather.
//!
//! Source: Rabenseifner, "Optimization of collective reduction operations", ICCS 2004.
//! Cost for p = 2^k: 2k hops; each rank sends up to 2n(p-1)/p and reduces n(p-1)/p.
//!
//! Blocks may be empty and operands keep their order, so any length and any operator will do.

use super::{fold, halving};
use crate::builder::Builder;
use crate::group::{Group, Vector};

pub(crate) fn allreduce(schedule: &mut Builder, group: Group, vector: Vector) {
    fold::around(schedule, group, vector, |schedule, core, vector| {
        halving::reduce_scatter(schedule, core, vector);
        halving::allgather(schedule, core, vector.target);
    });
}

pub(crate) fn reduce(schedule: &mut Builder, group: Group, vector: Vector, root: usize) {
    fold::before(schedule, group, vector, root, |schedule, core, vector, root| {
        halving::reduce_scatter(schedule, core, vector);
        halving::gather(schedule, core, vector.target, root);
    });
}
