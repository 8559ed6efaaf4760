//! A group of ranks, and the ways to make a call on it.

mod blocks;
mod closing;
mod counting;
mod derive;
mod recovery;
mod shorthand;
mod transfers;
mod vectors;

pub use recovery::AbortHandle;

use crate::call::Call;
use crate::engine::{Channel, Ending, Form, Place};
use crate::signature::{AlgorithmId, Purpose};
use crate::{Engine, Error, Plan, Request, Scope, Settings, request, settings};
use recovery::Shrinking;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

/// One rank's handle on a group of ranks.
///
/// Every rank must make the same collective calls, in the same order, with the same element type,
/// length, operator and root. The form may differ: one rank can start a call that another makes
/// blocking. Where ranks differ, the call returns [`Error::Disagreement`]. A rank that only sends
/// in that call may learn of it in a later one, or from [`close`](Self::close).
///
/// A call that fails after it has begun may leave any values in its output, which in place is its
/// input too. Nothing else is ever written, and nothing at all once it has returned.
pub struct Communicator {
    pub(crate) channel: Arc<Channel>,
    place: Place,
    /// The communicators that have been made from this one.
    children: u64,
    pub(crate) graphs: usize,
    timeout: Option<Duration>,
    /// A shrink whose future has been dropped.
    shrinking: Option<Box<Shrinking>>,
    ending: Ending,
}

impl Communicator {
    /// Joins the job that a launcher started: `raben run`, `mpirun`, `srun` or `torchrun`, or any
    /// that sets the variables in the manual. A process that runs alone is a world of one.
    pub fn from_env() -> Result<Self, Error> {
        Settings::from_env()?.world()
    }

    /// This rank's number, from 0.
    pub fn rank(&self) -> usize {
        self.place.rank
    }

    /// The number of ranks.
    pub fn size(&self) -> usize {
        self.place.size
    }

    /// For each rank, its rank in the world that this communicator comes from.
    pub fn members(&self) -> &[usize] {
        &self.channel.members
    }

    /// The address at which other hosts reach that of `rank`, for a program's own connections.
    /// There is none where raben uses no TCP, as on one host.
    pub fn address_of(&self, rank: usize) -> Option<std::net::IpAddr> {
        self.channel.world.transport.address_of(*self.members().get(rank)?)
    }

    /// Makes a call, and gives back its buffers once it is done.
    #[inline(always)]
    pub fn run<C: Call>(&mut self, call: C) -> Result<C::Buffers, Error> {
        request::run(&self.channel, self.place, call, Form::Blocking)
    }

    /// Starts a call that owns its buffers. It goes on while the caller does other things.
    ///
    /// A communicator's collectives finish in the order that they were made. If more than 65,536 are
    /// unfinished, this waits for the oldest.
    ///
    /// ```
    /// use raben::{call::Allreduce, op::Sum};
    ///
    /// raben::threads(2, |mut world| {
    ///     let request = world.start(Allreduce::in_place(vec![1, 2], Sum));
    ///     assert_eq!(request.wait()?, [2, 4]);
    ///     Ok(())
    /// })?;
    /// # Ok::<(), raben::Error>(())
    /// ```
    ///
    /// A request can be forgotten, so only a [scope](Self::scope) may lend it a buffer:
    ///
    /// ```compile_fail,E0597
    /// # let mut world = raben::Communicator::from_env().unwrap();
    /// let mut values = [1, 2];
    /// std::mem::forget(world.start(raben::call::Allreduce::in_place(&mut values, raben::op::Sum)));
    /// ```
    #[inline]
    pub fn start<C: Call + 'static>(&mut self, call: C) -> Request<C> {
        Request::start(&self.channel, self.place, call)
    }

    /// Runs `body` with a [`Scope`], whose calls may borrow their buffers. All of them are done
    /// when this returns or unwinds. It fails if `body` does, or a call did and nobody was told.
    #[inline]
    pub fn scope<'env, R>(
        &mut self,
        body: impl FnOnce(&Scope<'_, 'env>) -> Result<R, Error>,
    ) -> Result<R, Error> {
        Scope::enter(&self.channel, self.place, body)
    }

    /// Counts a collective that this rank will not make, for a problem that the caller has found in
    /// its arguments. Ranks that do make it get an error, and do not wait.
    pub fn refuse(&mut self, problem: impl fmt::Display) -> Error {
        self.channel.refuse(Error::argument(problem))
    }

    /// Counts a collective that has no elements, in place of making it, and sends nothing. A rank
    /// that does make it gets an error.
    #[inline]
    pub fn skip(&mut self) {
        self.channel.skip();
    }

    /// Marks the end of a run of collectives, and sends nothing. All ranks must do so at the same
    /// point, and one that makes another call first gets an error. More calls may follow.
    pub fn adjourn(&mut self) {
        self.channel.adjourn();
    }

    /// Prepares a call that will be made many times. It does not involve the other ranks.
    pub fn plan<C: Call + 'static>(&mut self, call: C) -> Result<Plan<C>, Error> {
        Plan::new(&self.channel, self.place, call)
    }

    /// Lets an event loop advance this communicator, and all others of its world.
    pub fn engine(&self) -> Engine {
        Engine::new(&self.channel)
    }

    /// What selects this communicator's algorithms, to ask what it would do.
    pub fn planner(&self) -> raben_algorithms::Planner {
        self.channel.world.planner(self.members())
    }

    /// Forces an algorithm on later calls of the collectives that have one of this name, or none
    /// with `auto`. All ranks must do the same.
    pub fn force_algorithm(&mut self, name: &str) -> Result<(), Error> {
        self.place.algorithm = settings::algorithm(name)?;
        Ok(())
    }

    pub(crate) fn new(
        channel: Channel,
        algorithm: Option<AlgorithmId>,
        timeout: Option<Duration>,
    ) -> Self {
        channel.set_timeout(timeout);
        let place = Place { algorithm, ..channel.place };
        Self {
            channel: Arc::new(channel),
            place,
            children: 0,
            graphs: 0,
            timeout,
            shrinking: None,
            ending: Ending::Dropped,
        }
    }

    /// Makes a call that errors show as part of another.
    pub(crate) fn run_for<C: Call>(
        &mut self,
        purpose: Purpose,
        call: C,
    ) -> Result<C::Buffers, Error> {
        request::run(&self.channel, Place { purpose, ..self.place }, call, Form::Blocking)
    }
}

impl Drop for Communicator {
    fn drop(&mut self) {
        if self.channel.world.is_forked() {
            return std::mem::forget(Arc::clone(&self.channel));
        }
        self.channel.leave(std::mem::take(&mut self.ending));
    }
}

impl fmt::Debug for Communicator {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Communicator")
            .field("name", &self.channel.name)
            .field("rank", &self.rank())
            .field("size", &self.size())
            .finish()
    }
}
