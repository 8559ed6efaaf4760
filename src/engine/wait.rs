//! How a rank passes the time: spin, then yield, then sleep.

use raben_transport::Company;
use std::time::{Duration, Instant};

/// About what it costs to give the core away and get it back.
const SWITCH: Duration = Duration::from_micros(3);
/// After this long, another job's rank may be what holds up the peer, and may need this core.
const COURTESY: Duration = Duration::from_micros(50);
/// Waking an idle core takes tens of microseconds, which is small beside a wait this long.
const PATIENCE: Duration = Duration::from_millis(1);

/// One wait, from one sign of progress to the next.
pub(super) struct Wait {
    since: Option<Instant>,
}

impl Wait {
    pub fn new() -> Self {
        Self { since: None }
    }

    /// Gives the core away if that may help. Returns `false` if it is time to sleep.
    pub fn pause(&mut self, company: Company) -> bool {
        let now = Instant::now();
        let waited = now - *self.since.get_or_insert(now);
        let spin = match company {
            Company::Alone => COURTESY,
            Company::Bystanders => SWITCH,
            Company::Awaited => Duration::ZERO,
        };
        if (spin..PATIENCE).contains(&waited) {
            std::thread::yield_now();
        }
        waited < PATIENCE
    }
}
