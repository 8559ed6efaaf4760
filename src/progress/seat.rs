//! A blocking caller's hold on its desk.

use super::desk::Desk;
use super::hub::Hub;
use super::sync::MutexGuard;
use super::work::{Look, Status, Work};
use std::ops::ControlFlow::{self, Continue};
use std::sync::Arc;

pub(crate) struct Seat<'a, W: Work> {
    /// `None` once it has been left.
    work: Option<MutexGuard<'a, W>>,
    hub: &'a Arc<Hub<W>>,
    desk: &'a Desk<W>,
    /// Whether there is work here that other threads may be waiting for.
    has_jobs: bool,
}

impl<W: Work> Hub<W> {
    /// Keeps a desk for as long as the caller needs, to work on what only the caller can reach.
    #[inline(always)]
    pub fn occupy<'a>(self: &'a Arc<Self>, desk: &'a Desk<W>) -> Seat<'a, W> {
        desk.visit();
        self.seat(desk, desk.take())
    }

    /// Like `occupy`, unless another thread is at the desk.
    #[inline(always)]
    pub fn try_occupy<'a>(self: &'a Arc<Self>, desk: &'a Desk<W>) -> Option<Seat<'a, W>> {
        Some(self.seat(desk, desk.try_take()?))
    }

    #[inline(always)]
    fn seat<'a>(
        self: &'a Arc<Self>,
        desk: &'a Desk<W>,
        mut work: MutexGuard<'a, W>,
    ) -> Seat<'a, W> {
        let has_jobs = desk.empty_tray(&mut work) || desk.backlog() > 0;
        Seat { work: Some(work), hub: self, desk, has_jobs }
    }
}

impl<W: Work> Seat<'_, W> {
    #[inline]
    pub fn work(&mut self) -> &mut W {
        self.work.as_mut().expect("the seat is held")
    }

    /// Sets a job going, and leaves.
    #[inline(always)]
    pub fn submit(mut self, job: W::Job) {
        self.work().accept(job);
        self.work().advance(Look::Glance);
        self.has_jobs = true;
        self.leave();
        std::mem::forget(self);
    }

    /// Like [`Hub::wait`].
    #[inline(never)]
    pub fn wait<T>(
        &mut self,
        mut attempt: impl FnMut(&mut W, Look) -> ControlFlow<T, Status>,
    ) -> T {
        let (hub, desk) = (self.hub, self.desk);
        hub.wait(|look| {
            let took_in = desk.empty_tray(self.work());
            self.has_jobs |= took_in;
            let outcome = attempt(self.work(), look);
            if took_in || self.has_jobs && matches!(outcome, Continue(Status { moved: true, .. })) {
                hub.sleepers.wake_all();
            }
            outcome
        })
    }

    /// Does what dropping it would, which the compiler will not do inline.
    #[inline(always)]
    pub fn leave(&mut self) {
        if let Some(work) = self.work.take() {
            self.hub.leave(self.desk, work, self.has_jobs);
            self.hub.hand_over(self.desk, false);
        }
    }
}

impl<W: Work> Drop for Seat<'_, W> {
    fn drop(&mut self) {
        self.leave();
    }
}
