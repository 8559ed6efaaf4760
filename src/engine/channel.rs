//! A communicator's way into the engine, which its requests share.

use super::driver::Driver;
use super::worker::{Parting, Task};
use super::{Data, Job, Operation, Place, Prepared, Submission, Worker, World};
use crate::Error;
use crate::progress::{Desk, Hub, Look, Status, Work};
use crate::signature::Signature;
use raben_transport::LaneId;
use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;

/// A start waits while its communicator has more unfinished calls than this.
const BACKLOG: usize = 1 << 16;

pub(crate) struct Channel {
    pub hub: Arc<Hub<Worker>>,
    pub desk: Arc<Desk<Worker>>,
    pub world: Arc<World>,
    pub name: Arc<str>,
    /// Each rank's number in the world.
    pub members: Arc<[usize]>,
    pub rank: usize,
}

impl Channel {
    pub fn open(
        hub: &Arc<Hub<Worker>>,
        world: &Arc<World>,
        lane: LaneId,
        name: Arc<str>,
        members: Arc<[usize]>,
    ) -> Result<Self, Error> {
        let rank = members.iter().position(|&member| member == world.rank).unwrap_or(0);
        let driver = Driver::new(world, lane, &name, &members, rank)?;
        let desk = hub.add(Worker::new(driver));
        Ok(Self { hub: Arc::clone(hub), desk, world: Arc::clone(world), name, members, rank })
    }

    /// Makes a call on this thread, after those that were started before it.
    #[inline]
    pub fn call(&self, call: &mut impl Operation, place: Place) -> Result<(), Error> {
        match call.signature(place) {
            Ok(signature) => self.run(&signature, &mut call.data(place.rank)),
            Err(refusal) => Err(self.refuse(refusal)),
        }
    }

    fn run(&self, signature: &Signature, data: &mut Data) -> Result<(), Error> {
        let mut run = None;
        self.hub.occupy(&self.desk, |worker, look| {
            let run = match &mut run {
                Some(run) => run,
                None if worker.has_calls() => return Continue(worker.advance(look)),
                None => match worker.driver.begin(signature, None) {
                    Ok(begun) => run.insert(begun),
                    Err(error) => return Break(Err(error)),
                },
            };
            worker.driver.drive(run, data, look, usize::MAX)
        })
    }

    /// Counts a call that this rank will not make, so that peers that do make it find out.
    #[cold]
    fn refuse(&self, refusal: Error) -> Error {
        self.hub.occupy(&self.desk, |worker, look| match worker.has_calls() {
            true => Continue(worker.advance(look)),
            false => Break(worker.driver.refuse(refusal.clone())),
        })
    }

    #[inline]
    pub fn submit(&self, submission: Submission) {
        self.hub.submit(&self.desk, Task::Call(submission));
        if self.desk.backlog() > BACKLOG {
            self.wait_until(|| self.desk.backlog() <= BACKLOG);
        }
    }

    /// Advances this communicator's calls, and any others, until `done`.
    #[inline]
    pub fn wait_until(&self, mut done: impl FnMut() -> bool) {
        self.hub.wait(|look| {
            self.desk.visit();
            self.attempt(look, &mut done)
        });
        self.hub.hand_over(&self.desk, false);
    }

    /// Breaks if `done`, before or after one look.
    #[inline]
    pub fn attempt(&self, look: Look, done: &mut impl FnMut() -> bool) -> ControlFlow<(), Status> {
        if done() {
            return Break(());
        }
        let status = self.hub.look(&self.desk, look);
        if status.moved && done() { Break(()) } else { Continue(status) }
    }

    /// Waits until the engine holds nothing of a scope's, but for the failed calls that it returns.
    pub fn drain_scope(&self) -> Vec<Arc<dyn Job>> {
        self.hub.occupy(&self.desk, |worker, look| match worker.end_scope() {
            Some(failed) => Break(failed),
            None => Continue(worker.advance(look)),
        })
    }

    pub fn prepare(&self, signature: &Signature) -> Result<Arc<Prepared>, Error> {
        self.with_driver(|driver| driver.plans.find(signature))
    }

    /// Makes the next call fail if a message from an earlier one lies unread.
    pub fn look_for_strays(&self) {
        self.with_driver(Driver::look_for_strays);
    }

    /// Takes in what control has sent, so that goodbyes do not pile up at their senders.
    pub fn listen(&self) {
        self.with_driver(|driver| driver.control.read());
    }

    /// Takes no more calls. Those under way run on, if anything will run them.
    pub fn leave(&self, together: bool) {
        let parting = match std::thread::panicking() {
            true => Parting::Panic,
            false if together => Parting::Agreed,
            false if self.hub.has_background_thread() => Parting::WhenDone,
            false => Parting::Now,
        };
        self.hub.submit(&self.desk, Task::Leave(parting));
        self.hub.join_if_over();
    }

    fn with_driver<T>(&self, mut action: impl FnMut(&mut Driver) -> T) -> T {
        self.hub.occupy(&self.desk, |worker, _| Break(action(&mut worker.driver)))
    }
}
