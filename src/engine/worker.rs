//! A communicator's started calls, which run one at a time in the order that they were started.

use super::driver::{Driver, Ended};
use super::{Job, Submission};
use crate::progress::{Load, Look, Status, Work};
use crate::{Departure, Error};
use std::collections::VecDeque;
use std::ops::ControlFlow::{self, Break, Continue};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

/// The calls, and the passes of one call, after which a look gives way to whatever else is due.
const BATCH: usize = 8;
/// The nanoseconds of work that make a thread worth waking.
const HEAVY: f64 = 100_000.0;

pub(crate) struct Worker {
    pub(super) driver: Driver,
    queue: VecDeque<Submission>,
    first_has_begun: bool,
    queued_bytes: usize,
    heavy_bytes: usize,
    scoped: usize,
    pub(super) failed_in_scope: Vec<Arc<dyn Job>>,
    life: Life,
}

pub(crate) enum Task {
    Call(Submission),
    Leave(Parting),
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Parting {
    /// All ranks are leaving, and know it.
    Agreed,
    WhenDone,
    Now,
    Panic,
}

#[derive(Clone, Copy, PartialEq)]
enum Life {
    Open,
    Leaving(Parting),
    Left,
}

impl Worker {
    pub(super) fn new(driver: Driver) -> Self {
        driver.control.world.open_one();
        Self {
            heavy_bytes: (HEAVY / driver.control.world.machine.network.per_byte_taken) as usize,
            driver,
            queue: VecDeque::new(),
            first_has_begun: false,
            queued_bytes: 0,
            scoped: 0,
            failed_in_scope: Vec::new(),
            life: Life::Open,
        }
    }

    #[inline]
    pub(super) fn has_calls(&self) -> bool {
        !self.queue.is_empty()
    }

    #[inline]
    pub(super) fn has_scoped_calls(&self) -> bool {
        self.scoped > 0
    }

    #[inline]
    fn advance_first(&mut self, look: Look) -> ControlFlow<Ended, Status> {
        let Self { driver, queue, first_has_begun, .. } = self;
        let Some(first) = queue.front() else { return Continue(Status::STILL) };
        if !std::mem::replace(first_has_begun, true) {
            match &first.signature {
                Ok(signature) if driver.begin(signature, first.prepared.as_ref()) => {}
                Ok(_) => return Break(Ended::Badly),
                Err(refusal) => return Break(driver.refuse(Error::clone(refusal))),
            }
        }
        let (passes, mut outcome) = (if look == Look::Glance { 1 } else { BATCH }, None);
        // Reaching the data may run a user's code.
        let _ = catch_unwind(AssertUnwindSafe(|| {
            first.job.with(&mut |call| {
                outcome = Some(driver.drive(&mut call.data(driver.rank), look, passes))
            });
        }));
        outcome.unwrap_or_else(|| Break(driver.panicked()))
    }

    #[inline]
    fn finish_first(&mut self, failure: Option<Box<Error>>) {
        self.first_has_begun = false;
        if let Some(first) = self.queue.pop_front() {
            self.queued_bytes = self.queued_bytes.wrapping_sub(first.bytes);
            self.finish(first, failure);
        }
    }

    #[inline]
    fn finish(&mut self, call: Submission, failure: Option<Box<Error>>) {
        self.scoped -= usize::from(call.scoped);
        if call.scoped && failure.is_some() {
            self.failed_in_scope.push(Arc::clone(&call.job));
        }
        // The waker, and the call's destructor if nobody wants it, are a user's code.
        let job = call.job;
        let _ = catch_unwind(AssertUnwindSafe(move || job.finish(failure)));
    }

    #[cold]
    fn part(&mut self, parting: Parting) {
        self.life = Life::Leaving(parting);
        if parting == Parting::Panic || parting == Parting::Now && self.has_calls() {
            let calls = self.driver.control.state.sequence() - u64::from(self.first_has_begun);
            let how = if parting == Parting::Panic {
                Departure::Panicked
            } else {
                Departure::Left { calls }
            };
            self.driver.control.state.give_up_after(calls, how);
            while self.has_calls() {
                self.finish_first(Some(Box::new(Error::Closed)));
            }
        }
    }

    /// What is left to do when there are no calls.
    #[cold]
    fn wind_down(&mut self) -> Status {
        let (before, control) = (self.load().jobs, &mut self.driver.control);
        if let Life::Leaving(parting) = self.life {
            self.life = Life::Left;
            let (world, partners) = (Arc::clone(&control.world), &self.driver.plans.partners);
            // A rank that leaves the job is seen to be gone. Its goodbye only says when.
            let is_last = world.close_one();
            let told = |&rank: &usize| parting != Parting::Agreed && (!is_last || partners[rank]);
            control.leave((0..partners.len()).filter(told));
            if is_last {
                world.leave(|| control.write());
            }
        }
        control.write();
        if self.load().jobs == before { Status::STILL } else { Status::MOVED }
    }
}

impl Work for Worker {
    type Job = Task;

    #[inline]
    fn accept(&mut self, task: Task) {
        match task {
            Task::Call(call) => {
                self.scoped += usize::from(call.scoped);
                if self.life != Life::Open {
                    return self.finish(call, Some(Box::new(Error::Closed)));
                }
                self.queued_bytes = self.queued_bytes.wrapping_add(call.bytes);
                self.queue.push_back(call);
            }
            Task::Leave(parting) => self.part(parting),
        }
    }

    fn advance(&mut self, mut look: Look) -> Status {
        let mut status = Status::STILL;
        for _ in 0..BATCH {
            match self.advance_first(look) {
                Break(Ended::Well) => self.finish_first(None),
                Break(Ended::Badly) => {
                    let failure = self.driver.failure();
                    self.finish_first(Some(Box::new(failure)));
                }
                Continue(last) => {
                    status = status.and(last);
                    break;
                }
            }
            // Whoever waits for the call that just ended should not be kept for the next.
            (status, look) = (Status::MOVED, Look::Glance);
        }
        if !self.has_calls() && self.load().jobs > 0 {
            status = status.and(self.wind_down());
        }
        status
    }

    #[inline]
    fn load(&self) -> Load {
        let has_chores =
            matches!(self.life, Life::Leaving(_)) || self.driver.control.has_more_to_say();
        Load {
            jobs: self.queue.len() + usize::from(has_chores),
            heavy: self.queued_bytes >= self.heavy_bytes,
            over: self.life == Life::Left && !has_chores,
        }
    }
}
