//! The thread that works for callers who are away.
//!
//! Waking a thread costs more than a short call does. So while calls are being started it naps,
//! and after each nap takes up the desks that no caller has visited. Only heavy work wakes it
//! early. When calls stop it parks, and uses no CPU.

use super::desk::Desk;
use super::hub::Hub;
use super::pace::{Checks, Naps, Shift, Wait};
use super::sync::{
    AtomicBool, Builder, Condvar, JoinHandle, Mutex, fence, lock, wait_if, yield_now,
};
use super::work::{Look, Status, Work};
use raben_transport::{Thread, without_signals};
use std::ops::ControlFlow::{Break, Continue};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

/// As much as a main thread has, since operators hold elements on the stack.
pub(crate) const STACK: usize = 8 << 20;

pub(super) struct Background {
    enabled: AtomicBool,
    /// Also set until the thread has started.
    parked: AtomicBool,
    alerted: AtomicBool,
    rousing: AtomicBool,
    state: Mutex<State>,
    changed: Condvar,
    identity: OnceLock<Thread>,
}

#[derive(Default)]
struct State {
    urgent: bool,
    dismissed: bool,
    thread: Option<JoinHandle<()>>,
}

impl Background {
    pub fn new(enabled: bool) -> Self {
        Self {
            enabled: AtomicBool::new(enabled),
            parked: AtomicBool::new(true),
            alerted: AtomicBool::new(false),
            rousing: AtomicBool::new(false),
            state: Mutex::new(State::default()),
            changed: Condvar::new(),
            identity: OnceLock::new(),
        }
    }

    #[inline]
    pub fn is_enabled(&self) -> bool {
        self.enabled.load(Relaxed)
    }

    pub fn dismiss(&self) {
        lock(&self.state).dismissed = true;
        self.changed.notify_one();
    }
}

impl<W: Work> Hub<W> {
    /// Waits for the thread to end, if the last desk has gone.
    pub fn join_if_over(&self) {
        let mut state = lock(&self.background.state);
        let dismissed = state.dismissed;
        let thread = state.thread.take_if(|_| dismissed);
        drop(state);
        let _ = thread.map(JoinHandle::join);
    }

    /// As [`Thread::others_at_rest`]. The background thread does only what shows on a desk.
    pub fn rest_of_threads(&self) -> Option<u64> {
        Thread::current().others_at_rest(self.background.identity.get().copied())
    }

    /// The caller has left work on a desk, and passed a fence since.
    #[inline]
    pub(super) fn alert(self: &Arc<Self>, urgent: bool) {
        let background = &self.background;
        if !background.alerted.load(Relaxed) {
            background.alerted.store(true, Relaxed);
        }
        if (urgent || background.parked.load(Relaxed)) && background.is_enabled() {
            self.rouse(urgent);
        }
    }

    #[cold]
    fn rouse(self: &Arc<Self>, urgent: bool) {
        let (background, mut state) = (&self.background, lock(&self.background.state));
        background.rousing.store(true, Relaxed);
        background.parked.store(false, Relaxed);
        state.urgent |= urgent;
        if state.thread.is_none() && !state.dismissed {
            let hub = Arc::clone(self);
            let builder = Builder::new().name("raben progress".into()).stack_size(STACK);
            state.thread = without_signals(|| builder.spawn(move || hub.run())).ok();
            // With no thread to be had, waits and futures do the work.
            background.enabled.store(state.thread.is_some(), Relaxed);
        }
        drop(state);
        background.changed.notify_one();
        background.rousing.store(false, Relaxed);
    }

    fn run(&self) {
        let Background { parked, alerted, rousing, state, changed, .. } = &self.background;
        self.background.identity.get_or_init(Thread::current);
        let (mut naps, mut checks, mut has_more) = (Naps::default(), Checks::default(), false);
        loop {
            let nap = Some(naps.next());
            wait_if(state, changed, nap, |state| !(has_more || state.urgent || state.dismissed));
            // With no core idle, this thread has just taken that of the caller who woke it.
            while rousing.load(Relaxed) {
                yield_now();
            }
            {
                let mut state = lock(state);
                if state.dismissed {
                    return;
                }
                state.urgent = false;
            }

            let needed;
            (needed, has_more) = self.serve();
            if checks.is_due() && !self.is_idle() && !self.sleepers.any() {
                self.check();
            }
            self.desks().iter().for_each(|desk| desk.forget_visits());
            if naps.record(needed, alerted.swap(false, Relaxed)) {
                parked.store(true, Relaxed);
                // SeqCst: pairs with the fence before `alert`. Either this thread sees the work,
                // or the caller sees that it has parked.
                fence(SeqCst);
                if self.is_idle() {
                    wait_if(state, changed, None, |state| parked.load(Relaxed) && !state.dismissed);
                }
                parked.store(false, Relaxed);
            }
        }
    }

    fn is_idle(&self) -> bool {
        self.desks().iter().all(|desk| desk.backlog() == 0)
    }

    /// Returns whether it finished what callers had left, and whether it has more to do at once.
    fn serve(&self) -> (bool, bool) {
        let (mut wait, shift, mut moved) = (Wait::default(), Shift::begin(), false);
        while !self.sleepers.have_event_loop() {
            let mut callers = false;
            let away = |desk: &Desk<W>| {
                callers |= desk.is_visited();
                !desk.is_visited()
            };
            let Some(status) = self.sweep(Look::Quick, away) else {
                return (moved && !callers, false);
            };
            if status.moved {
                if wait.restart() {
                    self.check();
                }
                moved = true;
                if callers && shift.is_over() {
                    return (false, true);
                }
            } else if !wait.pause_in_background(status.company) {
                // While callers are about, sleeping on the bell would make their peers ring it.
                let limit = callers.then_some(Duration::ZERO);
                let _ = self.sleep(&mut wait, limit, &mut |_| {
                    if self.is_idle() { Break(()) } else { Continue(Status::STILL) }
                });
                self.sleepers.rouse_event_loop();
                if callers {
                    break;
                }
            }
        }
        (false, false)
    }
}
