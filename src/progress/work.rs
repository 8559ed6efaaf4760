//! What the hub needs of the work that it schedules, and of the transport that it sleeps on.

use raben_transport::Company;
use std::time::{Duration, Instant};

pub(crate) trait Work: Send + 'static {
    type Job: Send;

    fn accept(&mut self, job: Self::Job);

    /// Does a bounded amount, and never blocks.
    fn advance(&mut self, look: Look) -> Status;

    fn load(&self) -> Load;

    /// The job that tells those who are parked on the work that nobody else attends to it any more.
    fn recall() -> Option<Self::Job> {
        None
    }
}

pub(crate) trait Bell: Send + Sync {
    /// Makes anything that comes from now on end the next sleep.
    fn arm(&self);

    /// Sleeps, and then disarms.
    fn sleep(&self, timeout: Option<Duration>);

    /// Ends the current sleep, or else the next.
    fn wake(&self);
}

/// How hard to try.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Look {
    /// Only set things going: the caller has other things to do.
    Glance,
    /// Spin a little for what is missing.
    Quick,
    /// The last before a sleep, which also attends to bad news.
    Thorough,
}

/// What came of a look. It fits in a register, since it passes through every layer of a call.
#[derive(Clone, Copy)]
pub(crate) struct Status {
    pub moved: bool,
    pub company: Company,
    /// The microseconds within which to look again if nothing comes.
    due: u32,
}

#[derive(Clone, Copy)]
pub(crate) struct Load {
    pub jobs: usize,
    /// Whether they will take much longer than waking a thread does.
    pub heavy: bool,
    /// Whether there will never be more to do.
    pub over: bool,
}

impl Status {
    pub const STILL: Self = Self::still(Company::Alone);
    pub const MOVED: Self = Self { moved: true, ..Self::STILL };

    #[inline]
    pub const fn still(company: Company) -> Self {
        Self { moved: false, company, due: u32::MAX }
    }

    pub fn due_in(time: Option<Duration>) -> Self {
        let micros = |time: Duration| time.as_nanos().div_ceil(1000).min(1 << 31) as u32;
        Self { due: time.map_or(u32::MAX, micros), ..Self::STILL }
    }

    pub fn due_at(time: Option<Instant>, now: Instant) -> Self {
        Self::due_in(time.map(|time| time.saturating_duration_since(now)))
    }

    pub fn due(self) -> Option<Duration> {
        (self.due != u32::MAX).then(|| Duration::from_micros(self.due.into()))
    }

    #[inline]
    pub fn and(self, other: Self) -> Self {
        Self {
            moved: self.moved | other.moved,
            company: self.company.max(other.company),
            due: self.due.min(other.due),
        }
    }
}
