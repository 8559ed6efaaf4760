//! Lets any number of threads sleep on a rank's one bell.
//!
//! The first *leads*: it sleeps on the bell, and when it wakes it wakes the rest. Only a leader
//! disarms, so a thread that armed the bell earlier always looks again.

use super::sync::{AtomicBool, AtomicUsize, Condvar, Mutex, fence, lock, wait_if};
use super::work::Bell;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

pub(super) struct Sleepers {
    bell: Arc<dyn Bell>,
    /// The threads that hold a ticket, and the event loops.
    count: AtomicUsize,
    event_loops: AtomicUsize,
    /// Whether an event loop may be asleep on the bell's descriptor.
    listening: AtomicBool,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    /// Counts the reasons that there have been to look again.
    epoch: u64,
    led: bool,
}

/// Taken before a thread's last look. What happens after that ends its sleep.
pub(super) struct Ticket<'a> {
    sleepers: &'a Sleepers,
    epoch: u64,
}

impl Sleepers {
    pub fn new(bell: Arc<dyn Bell>) -> Self {
        Self {
            bell,
            count: AtomicUsize::new(0),
            event_loops: AtomicUsize::new(0),
            listening: AtomicBool::new(false),
            state: Mutex::new(State::default()),
            changed: Condvar::new(),
        }
    }

    pub fn ticket(&self) -> Ticket<'_> {
        self.count.fetch_add(1, Relaxed);
        let epoch = lock(&self.state).epoch;
        // SeqCst: pairs with the fence before `any`. Either this thread sees the other's work, or
        // the other sees this thread.
        fence(SeqCst);
        self.bell.arm();
        Ticket { sleepers: self, epoch }
    }

    #[inline]
    pub fn any(&self) -> bool {
        self.count.load(Relaxed) > 0
    }

    #[cold]
    pub fn wake_all(&self) {
        let mut state = lock(&self.state);
        state.epoch += 1;
        if self.listening.swap(false, Relaxed) || state.led {
            self.bell.wake();
        }
        if state.led {
            self.changed.notify_all();
        }
    }

    #[inline]
    pub fn have_event_loop(&self) -> bool {
        self.event_loops.load(Relaxed) > 0
    }

    pub fn count_event_loop(&self, arriving: bool) {
        for count in [&self.count, &self.event_loops] {
            if arriving {
                count.fetch_add(1, SeqCst)
            } else {
                count.fetch_sub(1, SeqCst)
            };
        }
    }

    /// Clears the bell, and arms it for an event loop that will sleep on it by itself.
    pub fn listen(&self) {
        self.ticket().sleep(Some(Duration::ZERO));
        self.listening.store(true, Relaxed);
        fence(SeqCst);
        self.bell.arm();
    }

    /// A thread that has slept has disarmed the bell under the event loop, which must arm it again.
    pub fn rouse_event_loop(&self) {
        if self.have_event_loop() {
            self.bell.wake();
        }
    }
}

impl Ticket<'_> {
    pub fn sleep(self, timeout: Option<Duration>) {
        let Sleepers { bell, state, changed, .. } = self.sleepers;
        let mut leads = false;
        wait_if(state, changed, timeout, |state| {
            leads = state.epoch == self.epoch && !state.led;
            state.led |= leads;
            state.epoch == self.epoch && !leads
        });
        if leads {
            bell.sleep(timeout);
            let mut state = lock(state);
            *state = State { epoch: state.epoch + 1, led: false };
            changed.notify_all();
        }
    }
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        self.sleepers.count.fetch_sub(1, Relaxed);
    }
}
