//! Keeps a job's ranks spread over the cores that they may use, without binding them.
//!
//! A bound rank could not run threads of its own, and two bound jobs could pile onto the same
//! cores. So a rank that finds its core crowded only steps over to an emptier one, and leaves its
//! affinity as it was.

use super::board::Board;
use super::hardware::cores_of;
use crate::transport::Company;
use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// Crowded waits between two looks for an emptier core, each of which is a system call.
const PATIENCE: u32 = 64;

#[derive(Default)]
pub(super) struct Spreader {
    crowded_waits: AtomicU32,
}

impl Spreader {
    pub fn company(
        &self,
        board: &Board,
        rank: usize,
        mut awaited: &mut dyn Iterator<Item = usize>,
    ) -> Company {
        let core = sched_getcpu();
        let moved = board.core(rank) != Some(core);
        if moved {
            board.set_core(rank, Some(core));
        }
        if ranks_on(board, core) <= 1 {
            return Company::Alone;
        }
        if moved || self.crowded_waits.fetch_add(1, Relaxed).is_multiple_of(PATIENCE) {
            step_aside(board, rank, core);
        }
        if (&mut awaited).any(|peer| board.core(peer) == board.core(rank)) {
            Company::Awaited
        } else {
            Company::Bystanders
        }
    }
}

fn ranks_on(board: &Board, core: usize) -> usize {
    board.cores().filter(|&other| other == Some(core)).count()
}

fn step_aside(board: &Board, rank: usize, core: usize) {
    let Ok(allowed) = sched_getaffinity(None) else { return };
    let mut ranks_on = [0_u16; CpuSet::MAX_CPU];
    for other in board.cores().flatten().filter(|&other| other < CpuSet::MAX_CPU) {
        ranks_on[other] += 1;
    }
    // Of equally empty cores, the next one up: it is likely to share a cache with this one.
    let emptiest =
        cores_of(&allowed).min_by_key(|&other| (ranks_on[other], other.wrapping_sub(core)));
    let here = ranks_on.get(core).copied().unwrap_or(0);
    if let Some(emptiest) = emptiest.filter(|&emptiest| ranks_on[emptiest] + 1 < here) {
        board.set_core(rank, Some(emptiest));
        let mut only = CpuSet::new();
        only.set(emptiest);
        if sched_setaffinity(None, &only).is_ok() {
            let _ = sched_setaffinity(None, &allowed);
        }
    }
}
