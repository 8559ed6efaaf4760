//! Keeps a job's ranks spread over the cores that they may use, without binding them.
//!
//! A bound rank could not run threads of its own, and two bound jobs could pile onto the same
//! cores. So a waiting rank that finds itself badly placed only steps over to a better core, and
//! leaves its affinity as it was. It does so at once, since the kernel scatters ranks whenever
//! they sleep, and a few long calls may be all that come before the next time.

use super::board::Board;
use crate::system::{allowed_cores, current_core, scheduled_times, step_to};
use crate::transport::Company;
use std::cell::Cell;
use std::sync::Mutex;
use std::time::{Duration, Instant};

/// The time between two attempts to move, each of which takes system calls.
const PATIENCE: Duration = Duration::from_micros(200);
/// The same, for a rank that has been starved.
const RESPITE: Duration = Duration::from_secs(1);
/// A rank is starved if it has waited for a core so many times as long as it has run, in all of this.
const STARVED: (u32, Duration) = (50, Duration::from_millis(10));

pub(super) struct Spreader {
    rank: usize,
    /// Where this rank belongs, if there are more ranks than cores.
    home: Option<usize>,
    next_attempt: Mutex<Instant>,
}

impl Spreader {
    pub fn new(board: &Board, rank: usize, home: Option<usize>) -> Self {
        let spreader = Self { rank, home, next_attempt: Mutex::new(Instant::now()) };
        spreader.company(board, &mut std::iter::empty());
        spreader
    }

    pub fn company(&self, board: &Board, mut awaited: &mut dyn Iterator<Item = usize>) -> Company {
        let mut core = current_core();
        let misplaced = self.home.map_or_else(|| self.has_mates(board, core), |home| home != core);
        if misplaced && self.may_move() {
            self.relocate(board, core);
            core = current_core();
        }
        if board.core(self.rank) != Some(core) {
            board.set_core(self.rank, Some(core));
        }
        if (&mut awaited).any(|peer| board.core(peer) == Some(core)) {
            Company::Awaited
        } else if self.has_mates(board, core) {
            Company::Bystanders
        } else {
            Company::Alone
        }
    }

    fn may_move(&self) -> bool {
        let now = Instant::now();
        let next = self.next_attempt.try_lock().ok().filter(|next| now >= **next);
        let Some(mut next) = next else { return false };
        let is_starved = is_starved();
        *next = now + if is_starved { RESPITE } else { PATIENCE };
        !is_starved
    }

    fn has_mates(&self, board: &Board, core: usize) -> bool {
        board.cores().enumerate().any(|(rank, theirs)| rank != self.rank && theirs == Some(core))
    }

    fn relocate(&self, board: &Board, core: usize) {
        // Of the empty cores, the next one up: it is likely to share a cache with this one.
        let empty = || {
            let empty = allowed_cores().filter(|&other| !self.has_mates(board, other));
            empty.min_by_key(|other| other.wrapping_sub(core))
        };
        let home = |home| allowed_cores().find(|&allowed| allowed == home);
        if let Some(better) = self.home.map_or_else(empty, home) {
            // Posted first, so that the rank which takes over this core does not follow.
            board.set_core(self.rank, Some(better));
            step_to(better);
        }
    }
}

/// Another program may be busy on the core that the thread keeps going back to, and then each yield
/// there costs a whole time slice. The kernel has a better place for it.
fn is_starved() -> bool {
    thread_local!(static BEFORE: Cell<[Duration; 2]> = const { Cell::new([Duration::ZERO; 2]) });
    let (Some(now), (ratio, spell)) = (scheduled_times(), STARVED) else { return false };
    let [ran, waited] = [0, 1].map(|which| now[which].saturating_sub(BEFORE.get()[which]));
    if ran + waited >= spell {
        BEFORE.set(now);
    }
    waited >= spell.max(ran * ratio)
}
