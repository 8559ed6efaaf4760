//! How a rank passes the time: spin, then yield, then sleep.

use raben_transport::Company;
use std::time::{Duration, Instant};

/// Polls between two looks at the clock. Most waits on a core of one's own end sooner.
const POLLS_PER_LOOK: u32 = 64;
/// About what it costs to give the core away and get it back.
const SWITCH: Duration = Duration::from_micros(3);
/// After this long, another job's rank may be what holds up the peer, and may need this core.
const COURTESY: Duration = Duration::from_micros(50);
/// Waking an idle core takes tens of microseconds, which is small beside a wait this long.
const PATIENCE: Duration = Duration::from_millis(1);

/// One wait, from one sign of progress to the next.
pub(super) struct Wait {
    crowded: bool,
    polls: u32,
    since: Option<Instant>,
    tired: bool,
}

impl Wait {
    #[inline]
    pub fn new(crowded: bool) -> Self {
        Self { crowded, polls: 0, since: None, tired: false }
    }

    /// Pauses briefly, or returns `false` if it is time to sleep.
    #[inline]
    pub fn pause(&mut self, company: impl FnOnce() -> Company) -> bool {
        self.polls = self.polls.wrapping_add(1);
        if !self.tired && (self.crowded || self.polls.is_multiple_of(POLLS_PER_LOOK)) {
            self.look(company());
        }
        !self.tired
    }

    fn look(&mut self, company: Company) {
        let now = Instant::now();
        let waited = now - *self.since.get_or_insert(now);
        let spin = match company {
            Company::Alone => COURTESY,
            Company::Bystanders => SWITCH,
            Company::Awaited => Duration::ZERO,
        };
        self.tired = waited >= PATIENCE;
        if !self.tired && waited >= spin {
            std::thread::yield_now();
        }
    }
}
