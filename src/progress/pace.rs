//! How a thread passes the time: spin, then yield, then sleep.

use raben_transport::Company;
use std::time::{Duration, Instant};

/// About what it costs to give the core away and get it back.
const SWITCH: Duration = Duration::from_micros(3);
/// After this long, another job's rank may be what holds up the peer, and may need this core.
const COURTESY: Duration = Duration::from_micros(50);
/// Waking an idle core takes tens of microseconds, which is small beside a wait this long.
const PATIENCE: Duration = Duration::from_millis(1);
/// Sleeps that end for nothing, after which the messages are taken to be another thread's.
const FUTILE: u32 = 16;
const CHECK_EVERY: Duration = Duration::from_millis(10);

const SHORTEST_NAP: Duration = Duration::from_micros(50);
/// A nap ends by taking a core from a rank for a few microseconds.
const LONGEST_NAP: Duration = Duration::from_millis(2);
/// The naps with no call started after which the background thread parks.
const BORED: u32 = 25;

/// One wait, from one sign of progress to the next.
#[derive(Default)]
pub(crate) struct Wait {
    since: Option<Instant>,
    waited: Duration,
    sleeps: u32,
    has_yielded: bool,
    /// These two outlast the signs.
    signs: u32,
    checks: Checks,
}

/// Other work may keep a thread from ever sleeping, which is when it would hear of bad news.
#[derive(Default)]
pub(super) struct Checks(Option<Instant>);

impl Checks {
    pub fn is_due(&mut self) -> bool {
        let now = Instant::now();
        self.0.get_or_insert(now);
        self.0.take_if(|last| now - *last > CHECK_EVERY).is_some()
    }
}

impl Wait {
    /// Begins again at a sign of progress. Returns whether it is time to check for bad news.
    #[inline]
    pub fn restart(&mut self) -> bool {
        let (signs, checks) = (self.signs.wrapping_add(1), std::mem::take(&mut self.checks));
        *self = Self { signs, checks, ..Self::default() };
        signs.is_multiple_of(8) && self.checks.is_due()
    }

    /// Gives the core away if that may help. Returns `false` if it is time to sleep.
    pub fn pause(&mut self, company: Company) -> bool {
        // After a context switch the clock's pages are cold, and one yield is usually enough.
        if company == Company::Awaited && !std::mem::replace(&mut self.has_yielded, true) {
            std::thread::yield_now();
            return true;
        }
        let spin = match company {
            Company::Alone => COURTESY,
            Company::Bystanders => SWITCH,
            Company::Awaited => Duration::ZERO,
        };
        if (spin..PATIENCE).contains(&self.tick()) {
            std::thread::yield_now();
        }
        self.waited < PATIENCE
    }

    /// Like `pause`, on a core that the caller's own computation may want. A thread that yielded
    /// to that would be gone for a whole time slice, where one that sleeps is woken at once.
    pub fn pause_in_background(&mut self, company: Company) -> bool {
        self.tick() < if company == Company::Alone { COURTESY } else { SWITCH }
    }

    /// Whether it has lasted long enough for a look at other work to cost nothing.
    pub fn has_time_to_spare(&self) -> bool {
        self.waited > SWITCH
    }

    /// A sleeper makes every message to its rank cost a wake-up, so it must not be too keen.
    pub fn before_sleep(&mut self, limit: Option<Duration>) {
        self.sleeps = self.sleeps.saturating_add(1);
        if self.sleeps > FUTILE {
            std::thread::sleep(limit.unwrap_or(PATIENCE).min(PATIENCE / 4));
        }
    }

    fn tick(&mut self) -> Duration {
        let now = Instant::now();
        self.waited = now - *self.since.get_or_insert(now);
        self.waited
    }
}

/// The background thread's naps, which lengthen while it is not needed.
#[derive(Default)]
pub(super) struct Naps {
    unneeded: u32,
    quiet: u32,
}

impl Naps {
    pub fn next(&self) -> Duration {
        LONGEST_NAP.min(SHORTEST_NAP * (1 << self.unneeded.min(8)))
    }

    /// Returns whether it is time to park.
    pub fn record(&mut self, needed: bool, calls_started: bool) -> bool {
        self.unneeded = if needed { 0 } else { self.unneeded.saturating_add(1) };
        self.quiet = if calls_started { 0 } else { self.quiet.saturating_add(1) };
        self.quiet >= BORED
    }
}

/// A spell of the background thread's work, after which it checks again which callers are away.
pub(super) struct Shift(Instant);

impl Shift {
    pub fn begin() -> Self {
        Self(Instant::now())
    }

    pub fn is_over(&self) -> bool {
        self.0.elapsed() > LONGEST_NAP
    }
}
