//! The clock of time limits. It stands still while the process does, since its peers may have too.

use crate::progress::sync::{Mutex, lock};
use std::time::{Duration, Instant};

/// The longest sleep that has a time to end. One that overruns by as much has been suspended.
const DOZE: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(super) struct Clock(Mutex<State>);

#[derive(Default)]
struct State {
    suspended: Duration,
    sleep_ends: Option<Instant>,
}

impl Clock {
    /// Any thread may be the first to read it after a suspension.
    pub fn read(&self, real: Instant) -> Instant {
        let state = &mut *lock(&self.0);
        if let Some(end) = state.sleep_ends.take_if(|end| real > *end + DOZE) {
            state.suspended += real - end;
        }
        real - state.suspended
    }

    /// Returns how long the sleep may be.
    pub fn begin_sleep(&self, real: Instant, timeout: Option<Duration>) -> Option<Duration> {
        let timeout = timeout.map(|timeout| timeout.min(DOZE));
        lock(&self.0).sleep_ends = timeout.map(|timeout| real + timeout);
        timeout
    }

    pub fn end_sleep(&self, real: Instant) {
        self.read(real);
        lock(&self.0).sleep_ends = None;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_suspension_is_left_out_once_and_time_outside_a_sleep_is_not() {
        let (clock, start) = (Clock::default(), Instant::now());
        let at = |seconds| start + Duration::from_secs(seconds);
        assert_eq!(clock.begin_sleep(start, Some(Duration::MAX)), Some(DOZE));
        assert_eq!(clock.read(at(60)), start + DOZE);
        clock.end_sleep(at(61));
        assert_eq!(clock.read(at(70)), at(10) + DOZE);
    }
}
