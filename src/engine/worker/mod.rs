//! A communicator's started calls. Collectives run one at a time, in the order that they came.

mod leaving;
mod transfers;

pub(super) use leaving::Parting;

use super::driver::{Driver, Ended};
use super::mail::{Mail, Transfer};
use super::{Data, Form, Job, Queued, Submission};
use crate::progress::{Load, Look, Status, Work};
use crate::{Departure, Error};
use leaving::Life;
use std::collections::VecDeque;
use std::ops::ControlFlow::{self, Break, Continue};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// The calls, and the passes of one call, after which a look gives way to whatever else is due.
const BATCH: usize = 8;

pub(crate) struct Worker {
    /// First, so that its loans are revoked before the calls' buffers are dropped.
    pub(super) driver: Driver,
    mail: Mail,
    queue: VecDeque<Queued>,
    first_has_begun: bool,
    queued_bytes: usize,
    heavy_bytes: usize,
    pub(super) scope: Scoped,
    life: Life,
}

/// The calls that borrow from the current scope.
#[derive(Default)]
pub(super) struct Scoped {
    unfinished: usize,
    pub failed: Vec<Arc<dyn Job>>,
}

pub(crate) enum Order {
    Collective(Queued),
    /// With whether the lane already has its message.
    Transfer(Transfer, bool),
    /// A transfer whose arguments are wrong.
    Refuse(Submission, Box<Error>),
    Abort(Box<Error>),
    /// The receive whose job has this address.
    Cancel(usize),
    /// Has the futures that are parked on its calls polled again.
    Recall,
    Leave(Parting),
    /// Leaves at once, and fails the communicator.
    Abandon(Box<Departure>),
}

impl Worker {
    pub(super) fn new(driver: Driver, mail: Mail, heavy_bytes: usize) -> Self {
        driver.control.world.open_one();
        let (queue, scope) = (VecDeque::new(), Scoped::default());
        Self {
            driver,
            mail,
            queue,
            first_has_begun: false,
            queued_bytes: 0,
            heavy_bytes,
            scope,
            life: Life::Open,
        }
    }

    /// Advances a blocking collective, and the transfers beside it.
    pub(super) fn drive(&mut self, data: &mut Data, look: Look) -> ControlFlow<Ended, Status> {
        let transfers = self.advance_transfers(look, 0);
        Continue(self.driver.drive(data, look, usize::MAX)?.and(transfers))
    }

    #[inline]
    pub(super) fn has_calls(&self) -> bool {
        !self.queue.is_empty()
    }

    #[inline]
    pub(super) fn is_busy(&self) -> bool {
        self.has_calls() || self.mail.len() > 0
    }

    #[inline]
    pub(super) fn has_scoped_calls(&self) -> bool {
        self.scope.unfinished > 0
    }

    #[inline]
    fn advance_first(&mut self, look: Look) -> ControlFlow<Ended, Status> {
        let Self { driver, queue, first_has_begun, .. } = self;
        let Some(first) = queue.front() else { return Continue(Status::STILL) };
        if matches!(&first.signature, Ok(signature) if signature.is_vote()) {
            return self.advance_vote(look);
        }
        if !std::mem::replace(first_has_begun, true) {
            match &first.signature {
                Ok(signature) if driver.begin(signature, first.prepared.as_ref()) => {}
                Err(refusal) => return Break(driver.refuse(Error::clone(refusal))),
                _ => return Break(Ended::Badly),
            }
        }
        let (passes, mut outcome) = (if look == Look::Glance { 1 } else { BATCH }, None);
        // Reaching the data may run a user's code.
        let _ = catch_unwind(AssertUnwindSafe(|| {
            first.call.job.with(&mut |call| {
                outcome = Some(driver.drive(&mut call.data(driver.place), look, passes))
            });
        }));
        outcome.unwrap_or_else(|| Break(driver.panicked()))
    }

    #[cold]
    fn advance_vote(&mut self, look: Look) -> ControlFlow<Ended, Status> {
        let (first, mut step) = (&self.queue[0], Break(Err(Error::Closed)));
        let is_new = !std::mem::replace(&mut self.first_has_begun, true);
        let beginning = first.signature.as_ref().ok().filter(|_| is_new);
        first.call.job.with(&mut |call| {
            if let Some(own) = call.outcome() {
                step = self.driver.vote(beginning, own, look);
            }
        });
        match step {
            Break(Err(failure)) => {
                self.finish_first(Some(Box::new(failure)));
                Continue(Status::MOVED)
            }
            step => step.map_break(|_| Ended::Well),
        }
    }

    #[inline]
    fn finish_first(&mut self, failure: Option<Box<Error>>) {
        self.first_has_begun = false;
        if let Some(first) = self.queue.pop_front() {
            self.queued_bytes = self.queued_bytes.wrapping_sub(first.call.bytes);
            self.scope.finish(first.call, failure);
        }
    }

    #[inline]
    fn is_open(&self) -> bool {
        self.life == Life::Open && !self.mail.is_closing()
    }

    /// What has become of the communicator comes before the call's own `problem`.
    #[cold]
    fn turn_away(&mut self, call: Submission, problem: Error) {
        let failure = self.driver.control.state.failure();
        let reason = if self.is_open() { failure.unwrap_or(problem) } else { Error::Closed };
        self.scope.finish(call, Some(Box::new(reason)));
    }

    /// It polls so many more times for a message, if that is all that it waits for.
    pub(super) fn advance_calls(&mut self, mut look: Look, spins: u32) -> Status {
        let is_thorough = look == Look::Thorough;
        let mut status = self.advance_transfers(look, if self.has_calls() { 0 } else { spins });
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
        // A peer may be stuck in a call that has ended well here.
        if is_thorough && !self.is_busy() && self.driver.owes_a_hearing() {
            status = status.and(self.mail.take_news(&mut self.driver.control));
        }
        if !self.is_busy() && self.load().jobs > 0 {
            status = status.and(self.wind_down());
        }
        status
    }

    /// It changes with all that is sent or taken, and with each call that ends.
    pub(super) fn position(&self) -> impl Iterator<Item = u64> {
        let calls = [self.queue.len(), self.mail.len()].map(|len| len as u64);
        self.driver.position().into_iter().chain(self.mail.tally()).chain(calls)
    }

    /// The calls that are under way, in words.
    pub(super) fn waits(&self, is_driving: bool) -> impl Iterator<Item = String> {
        let control = &self.driver.control;
        let collective = (is_driving || self.has_calls()).then(|| control.state.latest_call());
        collective.into_iter().chain(self.mail.waits(control))
    }

    /// Fails the communicator if it has a call in the deadlock.
    pub(super) fn break_off(&mut self, deadlock: &Error, is_driving: bool) {
        if is_driving || self.is_busy() {
            self.driver.break_off(deadlock.clone());
            self.mail.take_news(&mut self.driver.control);
        }
    }

    /// One that can pass: it is about a peer, and has an end.
    pub(super) fn has_timeout(&self) -> bool {
        let timeout = self.driver.control.state.timeout.filter(|_| self.driver.place.size > 1);
        timeout.is_some_and(|timeout| Instant::now().checked_add(timeout).is_some())
    }

    pub(super) fn set_timeout(&mut self, timeout: Option<Duration>) {
        self.driver.control.state.timeout = timeout;
        self.mail.restart_clocks();
    }

    #[inline(never)]
    fn load_if_busy(&self) -> Load {
        let has_chores =
            matches!(self.life, Life::Leaving(_)) || self.driver.control.has_more_to_say();
        Load {
            jobs: self.queue.len() + self.mail.len() + usize::from(has_chores),
            heavy: self.queued_bytes >= self.heavy_bytes,
            over: self.life == Life::Left && !has_chores,
        }
    }
}

impl Scoped {
    #[inline]
    fn count(&mut self, call: &Submission) {
        self.unfinished += usize::from(call.form == Form::Scoped);
    }

    #[inline]
    fn finish(&mut self, call: Submission, failure: Option<Box<Error>>) {
        self.unfinished -= usize::from(call.form == Form::Scoped);
        if call.form == Form::Scoped && failure.as_deref().is_some_and(|it| *it != Error::Cancelled)
        {
            self.failed.push(Arc::clone(&call.job));
        }
        // The waker, and the call's destructor if nobody wants it, are a user's code.
        let job = call.job;
        let _ = catch_unwind(AssertUnwindSafe(move || job.finish(failure)));
    }
}

impl Work for Worker {
    type Job = Order;

    #[inline]
    fn accept(&mut self, order: Order) {
        match order {
            Order::Collective(queued) => {
                self.scope.count(&queued.call);
                if !self.is_open() {
                    return self.turn_away(queued.call, Error::Closed);
                }
                self.queued_bytes = self.queued_bytes.wrapping_add(queued.call.bytes);
                self.queue.push_back(queued);
            }
            Order::Transfer(transfer, is_sent) => self.post(transfer, is_sent),
            Order::Refuse(call, problem) => {
                self.scope.count(&call);
                self.turn_away(call, *problem);
            }
            Order::Abort(error) if self.life != Life::Left => {
                self.driver.control.read();
                self.driver.control.state.abort(*error);
                self.driver.control.write();
            }
            Order::Abort(_) => {}
            Order::Cancel(job) => self.cancel(job),
            Order::Recall => {
                let collectives = self.queue.iter().map(|queued| &queued.call);
                collectives.chain(self.mail.calls()).for_each(|call| call.job.wake());
            }
            Order::Leave(parting) => self.part(parting, None),
            Order::Abandon(how) => self.part(Parting::Now, Some(*how)),
        }
    }

    #[inline]
    fn advance(&mut self, look: Look) -> Status {
        self.advance_calls(look, self.driver.spins)
    }

    fn recall() -> Option<Order> {
        Some(Order::Recall)
    }

    #[inline]
    fn load(&self) -> Load {
        if self.life == Life::Open && !self.is_busy() && !self.driver.control.has_more_to_say() {
            return Load { jobs: 0, heavy: false, over: false };
        }
        self.load_if_busy()
    }
}
