//! A rank's desks, and the loop in which a thread waits while it advances them.

use super::background::Background;
use super::desk::Desk;
use super::pace::Wait;
use super::sleepers::Sleepers;
use super::sync::{Mutex, MutexGuard, lock, yield_now};
use super::work::{Bell, Look, Status, Work};
use raben_transport::Company;
use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;
use std::time::Duration;

pub(crate) struct Hub<W: Work> {
    /// Replaced and never changed, so that a sweep holds no lock.
    desks: Mutex<Arc<[Arc<Desk<W>>]>>,
    pub(super) sleepers: Sleepers,
    pub(super) background: Background,
}

/// What came of one turn of a wait.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Turn {
    Moved,
    Paused,
    /// It is time to sleep.
    Tired,
}

impl<W: Work> Hub<W> {
    pub fn new(bell: Arc<dyn Bell>, background_thread: bool) -> Arc<Self> {
        let (sleepers, background) = (Sleepers::new(bell), Background::new(background_thread));
        Arc::new(Self { desks: Mutex::new(Arc::new([])), sleepers, background })
    }

    pub fn add(&self, work: W) -> Arc<Desk<W>> {
        let (desk, mut desks) = (Arc::new(Desk::new(work)), lock(&self.desks));
        *desks = desks.iter().cloned().chain([Arc::clone(&desk)]).collect();
        desk
    }

    /// Sets a job going, and never waits for the desk.
    #[inline]
    pub fn submit(self: &Arc<Self>, desk: &Desk<W>, job: W::Job) {
        if let Some(seat) = self.try_occupy(desk) {
            return seat.submit(job);
        }
        desk.put_in_tray(job);
        if self.sleepers.any() {
            self.sleepers.wake_all();
        }
        self.hand_over(desk, false);
    }

    /// Advances a desk, unless another thread is at it.
    #[inline]
    pub fn look(&self, desk: &Desk<W>, look: Look) -> Status {
        self.try_look(desk, look).unwrap_or(Status::still(Company::Awaited))
    }

    #[inline]
    pub fn try_look(&self, desk: &Desk<W>, look: Look) -> Option<Status> {
        let mut work = if look == Look::Thorough { desk.take_or_book() } else { desk.try_take() }?;
        let took_in = desk.empty_tray(&mut work);
        let mut status = work.advance(look);
        status.moved |= took_in;
        self.leave(desk, work, status.moved);
        Some(status)
    }

    /// Repeats `attempt` until it breaks. It is tried again within the time that it says is due.
    #[inline]
    pub fn wait<T>(&self, attempt: impl FnMut(Look) -> ControlFlow<T, Status>) -> T {
        self.resume(&mut Wait::default(), attempt)
    }

    /// Like `wait`, for one that has already been going on.
    #[inline]
    pub fn resume<T>(
        &self,
        wait: &mut Wait,
        mut attempt: impl FnMut(Look) -> ControlFlow<T, Status>,
    ) -> T {
        let mut slept = false;
        let outcome = loop {
            match self.turn(wait, &mut attempt) {
                Break(outcome) => break outcome,
                Continue(Turn::Moved | Turn::Paused) => {}
                Continue(Turn::Tired) => {
                    slept = true;
                    if let Break(outcome) = self.sleep(wait, None, &mut attempt) {
                        break outcome;
                    }
                }
            }
        };
        if slept {
            self.sleepers.rouse_event_loop();
        }
        outcome
    }

    /// One attempt, and a pause if it comes to nothing. Never sleeps.
    #[inline]
    pub fn turn<T>(
        &self,
        wait: &mut Wait,
        attempt: &mut impl FnMut(Look) -> ControlFlow<T, Status>,
    ) -> ControlFlow<T, Turn> {
        let mut status = attempt(Look::Quick)?;
        if !status.moved && wait.has_time_to_spare() {
            status.moved = self.sweep(Look::Quick, |_| true).is_some_and(|others| others.moved);
        }
        Continue(match status.moved {
            true => {
                if wait.restart() {
                    self.check_with(attempt)?;
                }
                Turn::Moved
            }
            false if wait.pause(status.company) => Turn::Paused,
            false => Turn::Tired,
        })
    }

    /// Takes a thorough look at everything, and sleeps for up to `limit` if nothing moves.
    #[cold]
    pub fn sleep<T>(
        &self,
        wait: &mut Wait,
        limit: Option<Duration>,
        attempt: &mut dyn FnMut(Look) -> ControlFlow<T, Status>,
    ) -> ControlFlow<T> {
        wait.before_sleep(limit);
        let ticket = self.sleepers.ticket();
        let own = attempt(Look::Thorough)?;
        let status = own.and(self.sweep(Look::Thorough, |_| true).unwrap_or(Status::STILL));
        if !status.moved {
            ticket.sleep(status.due().into_iter().chain(limit).min());
        } else if wait.restart() {
            ticket.sleep(Some(Duration::ZERO));
        }
        Continue(())
    }

    /// Attends to bad news, for a caller that never waits long enough to sleep.
    pub fn check(&self) {
        let _ = self.check_with::<()>(&mut |_| Continue(Status::STILL));
    }

    #[cold]
    fn check_with<T>(
        &self,
        attempt: &mut dyn FnMut(Look) -> ControlFlow<T, Status>,
    ) -> ControlFlow<T> {
        // Only a sleep finds out who has died.
        self.sleepers.ticket().sleep(Some(Duration::ZERO));
        self.sleepers.rouse_event_loop();
        attempt(Look::Thorough)?;
        self.sweep(Look::Thorough, |_| true);
        Continue(())
    }

    /// Whether work goes on while no caller waits for it.
    pub fn is_attended(&self) -> bool {
        self.background.is_enabled() || self.sleepers.have_event_loop()
    }

    pub fn has_background_thread(&self) -> bool {
        self.background.is_enabled()
    }

    /// Makes sure that what the caller leaves on a desk gets done.
    #[inline]
    pub fn hand_over(self: &Arc<Self>, desk: &Desk<W>, urgent: bool) {
        if desk.backlog() == 0 {
            return;
        }
        if self.sleepers.have_event_loop() {
            return self.sleepers.wake_all();
        }
        let urgent = urgent || desk.is_heavy();
        if urgent {
            desk.forget_visits();
        }
        self.alert(urgent);
    }

    pub fn attach_event_loop(&self) {
        self.sleepers.count_event_loop(true);
    }

    pub fn detach_event_loop(self: &Arc<Self>) {
        self.sleepers.count_event_loop(false);
        for desk in self.desks().iter() {
            if let Some(recall) = W::recall().filter(|_| !self.is_attended()) {
                self.submit(desk, recall);
                // A caller that is blocked at the desk empties its tray, and one that is leaving may not.
                while desk.has_tray() && self.try_look(desk, Look::Glance).is_none() {
                    yield_now();
                }
            }
            self.hand_over(desk, true);
        }
    }

    /// An event loop's turn. Returns how long it may sleep on the bell.
    pub fn poll(&self) -> Option<Duration> {
        self.sleepers.listen();
        let status = self.sweep(Look::Thorough, |_| true)?;
        if status.moved { Some(Duration::ZERO) } else { status.due() }
    }

    pub fn desks(&self) -> Arc<[Arc<Desk<W>>]> {
        Arc::clone(&lock(&self.desks))
    }

    /// Looks at the chosen desks that have work, if any do. A thorough look takes in the idle ones
    /// too, where a peer may be stuck with something to hand over.
    pub(super) fn sweep(
        &self,
        look: Look,
        mut chosen: impl FnMut(&Desk<W>) -> bool,
    ) -> Option<Status> {
        let desks = self.desks();
        let due = desks
            .iter()
            .filter(|desk| chosen(desk) && (look == Look::Thorough || desk.backlog() > 0));
        due.map(|desk| self.look(desk, look)).reduce(Status::and)
    }

    #[inline(always)]
    pub(super) fn leave(&self, desk: &Desk<W>, work: MutexGuard<W>, moved: bool) {
        let load = desk.leave(work);
        if self.sleepers.any() && (desk.settle_debt() || moved) {
            self.sleepers.wake_all();
        }
        if load.over {
            self.remove(desk);
        }
    }

    #[cold]
    fn remove(&self, desk: &Desk<W>) {
        let mut desks = lock(&self.desks);
        let others = desks.iter().filter(|other| !std::ptr::eq(&***other, desk)).cloned().collect();
        let (_before, is_last) = (std::mem::replace(&mut *desks, others), desks.is_empty());
        drop(desks);
        if is_last {
            self.background.dismiss();
        }
    }
}
