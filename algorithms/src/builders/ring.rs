//! The ring: each block goes round once to be reduced, and once more to be shared.
//!
//! Cost: 2(p-1) hops; each rank sends 2n(p-1)/p and reduces n(p-1)/p.
//!
//! Each block starts at a different rank, so the ring cannot follow the reduction tree.

use crate::builder::Builder;
use crate::group::{Group, Vector};
use crate::schedule::Operand::{Local, Peer};

pub(crate) fn allreduce(schedule: &mut Builder, group: Group, vector: Vector) {
    let size = group.size;
    for hop in 0..2 * (size - 1) {
        let Some(me) = group.me else {
            schedule.next_round();
            continue;
        };
        let behind = |places: usize| (me + 2 * size - places) % size;
        let (previous, next) = (group.rank(behind(1)), group.rank((me + 1) % size));
        let outgoing = if hop == 0 { vector.source } else { vector.target };
        let incoming = vector.map(|span| span.block(behind(hop + 1), size));

        schedule.send(outgoing.block(behind(hop), size), next);
        schedule.next_round();
        if hop < size - 1 {
            schedule.combine(incoming.target, [Peer(previous), Local(incoming.source)]);
        } else {
            schedule.receive(incoming.target, previous);
        }
    }
}
