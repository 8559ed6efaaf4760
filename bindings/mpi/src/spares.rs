//! The twins of communicators that have been freed lately.
//!
//! Forming one takes forty times as long as duplicating a communicator, and libraries do that for a
//! single operation. So the next communicator of the same ranks takes one over, if all still have it.

use crate::communicator::Twin;
use std::sync::{Mutex, MutexGuard, PoisonError};

pub const MOST: usize = 4;

/// The oldest first.
static SPARES: Mutex<Vec<Twin>> = Mutex::new(Vec::new());

/// Takes out those that may serve, so that no other thread offers them meanwhile.
pub fn take(rank: usize, size: usize) -> Vec<Twin> {
    spares().extract_if(.., |twin| (twin.world.rank(), twin.world.size()) == (rank, size)).collect()
}

pub fn keep(twins: impl IntoIterator<Item = Twin>) {
    keep_at_most(MOST, twins);
}

pub fn free_all() {
    keep_at_most(0, []);
}

fn keep_at_most(most: usize, twins: impl IntoIterator<Item = Twin>) {
    let mut spares = spares();
    spares.extend(twins);
    let excess = spares.len().saturating_sub(most);
    let oldest = Vec::from_iter(spares.drain(..excess));
    // The library may hold its own lock while it calls in here, so this one is not held meanwhile.
    drop(spares);
    oldest.into_iter().for_each(Twin::free);
}

fn spares() -> MutexGuard<'static, Vec<Twin>> {
    SPARES.lock().unwrap_or_else(PoisonError::into_inner)
}
