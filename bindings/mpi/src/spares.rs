//! The twins of communicators that have been freed lately.
//!
//! Forming one takes forty times as long as duplicating a communicator, and libraries do that for a
//! single operation. So the next communicator of the same ranks takes one over, if all still have it.
//! Between hosts it keeps its own communicator of the MPI library's meanwhile.

use crate::lock;
use crate::twin::Twin;
use raben::Engine;
use std::sync::Mutex;

pub const MOST: usize = 4;

/// The oldest first.
static SPARES: Mutex<Vec<Twin>> = Mutex::new(Vec::new());

/// Takes out those that may serve, so that no other thread offers them meanwhile.
pub fn take(rank: usize, size: usize) -> Vec<Twin> {
    lock(&SPARES)
        .extract_if(.., |twin| (twin.world.rank(), twin.world.size()) == (rank, size))
        .collect()
}

pub fn spokesmen() -> Vec<Engine> {
    lock(&SPARES).iter().filter_map(Twin::spokesman).collect()
}

pub fn keep(twins: impl IntoIterator<Item = Twin>) {
    let mut spares = lock(&SPARES);
    spares.extend(twins);
    let excess = spares.len().saturating_sub(MOST);
    let oldest = Vec::from_iter(spares.drain(..excess));
    // The library may hold its own lock while it calls in here, so this one is not held meanwhile.
    drop(spares);
    oldest.into_iter().for_each(Twin::end);
}
