//! Going on after a failure.

use super::Communicator;
use crate::call::Vote;
use crate::control::{Ballot, Outcome};
use crate::engine::Channel;
use crate::{Departure, Error, Request};
use raben_transport::LaneId;
use std::fmt;
use std::future::ready;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

/// Aborts a communicator from anywhere, even while another thread is in one of its calls.
#[derive(Clone)]
pub struct AbortHandle(Arc<Channel>);

/// Failures, and the way on from them. [`agree`](Self::agree) and [`shrink`](Self::shrink) work on
/// a communicator that has failed, whichever ranks are lost before or during them. They wait for
/// every rank that is alive and has not dropped it.
impl Communicator {
    /// Makes a call fail if it gets nowhere for so long. By default there is no limit. New
    /// communicators take that of the one that they are made from.
    pub fn set_timeout(&mut self, timeout: Option<Duration>) {
        self.timeout = timeout;
        self.channel.set_timeout(timeout);
    }

    /// Fails the communicator on all ranks, with the calls that are under way. It never waits.
    pub fn abort(&self, reason: &str) {
        self.channel.abort(reason);
    }

    /// A way to [`abort`](Self::abort) from another thread.
    pub fn abort_handle(&self) -> AbortHandle {
        AbortHandle(Arc::clone(&self.channel))
    }

    /// Whether `flag` is set on all the ranks that are left. They all get the same answer.
    pub fn agree(&mut self, flag: bool) -> Result<bool, Error> {
        at_once(self.agree_by(flag, |request| ready(request.wait())))
    }

    /// Like [`agree`](Self::agree), as a future. Once polled, it must be driven to its end.
    pub async fn agree_async(&mut self, flag: bool) -> Result<bool, Error> {
        self.agree_by(flag, |request| request).await
    }

    /// A working communicator of the ranks that are left, in their order. They all get the same.
    ///
    /// ```
    /// raben::threads(3, |mut world| {
    ///     if world.rank() == 0 {
    ///         return Ok(());
    ///     }
    ///     assert!(world.barrier().is_err());
    ///     let mut world = world.shrink()?;
    ///     assert_eq!(world.members(), [1, 2]);
    ///     world.barrier()
    /// })?;
    /// # Ok::<(), raben::Error>(())
    /// ```
    pub fn shrink(&mut self) -> Result<Self, Error> {
        at_once(self.shrink_by(|request| ready(request.wait())))
    }

    /// Like [`shrink`](Self::shrink), as a future. Once polled, it must be driven to its end.
    pub async fn shrink_async(&mut self) -> Result<Self, Error> {
        self.shrink_by(|request| request).await
    }

    async fn agree_by<F: Decided>(
        &mut self,
        flag: bool,
        wait: fn(Request<Vote>) -> F,
    ) -> Result<bool, Error> {
        let outcome = self.vote(Ballot::Agree(flag), wait).await?;
        Ok(!outcome.ballots.contains(&Ballot::Agree(false)))
    }

    /// Each vote names a group, and the next says whether all of it has opened the communicator.
    async fn shrink_by<F: Decided>(&mut self, wait: fn(Request<Vote>) -> F) -> Result<Self, Error> {
        let mut group = self.vote(Ballot::Shrink(true), wait).await?;
        loop {
            let present =
                self.members().iter().zip(&group.ballots).filter(|one| *one.1 != Ballot::Absent);
            let members = present.map(|(&member, _)| member).collect();
            let child = self.open(LaneId(group.lane), (*self.channel.name).into(), members);
            let next = self.vote(Ballot::Shrink(child.is_ok()), wait).await?;
            match next.ballots.iter().position(|&ballot| ballot == Ballot::Shrink(false)) {
                Some(rank) => return child.and(Err(super::derive::could_not_open(rank))),
                None if next.ballots == group.ballots => return child,
                None => group = next,
            }
        }
    }

    async fn vote<F: Decided>(
        &mut self,
        ballot: Ballot,
        wait: fn(Request<Vote>) -> F,
    ) -> Result<Outcome, Error> {
        let mut ballots = vec![Ballot::Absent; self.size()];
        ballots[self.rank()] = ballot;
        let lane =
            if ballot == Ballot::Shrink(true) { self.channel.world.name_a_lane().0 } else { 0 };
        let outcome = wait(self.start(Vote(Outcome { ballots, lane }))).await?;

        let name = |ballot: &Ballot| match ballot {
            Ballot::Absent => None,
            Ballot::Agree(_) => Some("agree()"),
            Ballot::Shrink(_) => Some("shrink()"),
        };
        if outcome.ballots[self.rank()] == Ballot::Absent {
            let how = Departure::Failed { cause: "the other ranks took it for lost".into() };
            Err(Error::RankLost { rank: self.rank(), how })
        } else if outcome.ballots.iter().filter_map(name).any(|other| Some(other) != name(&ballot))
        {
            let calls = outcome.ballots.iter().map(|one| name(one).map(String::from)).collect();
            let (communicator, sequence) = (self.channel.name.to_string(), self.channel.calls());
            Err(Error::Disagreement { communicator, sequence, calls })
        } else {
            Ok(outcome)
        }
    }
}

impl AbortHandle {
    /// Like [`Communicator::abort`].
    pub fn abort(&self, reason: &str) {
        self.0.abort(reason);
    }
}

impl fmt::Debug for AbortHandle {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("AbortHandle").field(&self.0.name).finish()
    }
}

trait Decided: Future<Output = Result<Outcome, Error>> {}

impl<F: Future<Output = Result<Outcome, Error>>> Decided for F {}

/// Runs a future that does its waiting by blocking.
fn at_once<T>(future: impl Future<Output = T>) -> T {
    let mut future = std::pin::pin!(future);
    loop {
        if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            return output;
        }
    }
}
