//! Going on after a failure.

use super::Communicator;
use crate::call::Vote;
use crate::control::{Ballot, Outcome};
use crate::engine::Channel;
use crate::{Departure, Error, Request};
use raben_transport::LaneId;
use std::fmt;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

/// Aborts a communicator from anywhere, even while another thread is in one of its calls.
#[derive(Clone)]
pub struct AbortHandle(Arc<Channel>);

/// A shrink in progress. Each vote names a group, and the next says if all of it have opened that.
pub(super) struct Shrinking {
    voting: Voting,
    opened: Option<(Outcome, Result<Communicator, Error>)>,
}

struct Voting {
    own: Ballot,
    request: Request<Vote>,
}

/// Failures, and the way on from them. [`agree`](Self::agree) and [`shrink`](Self::shrink) work on
/// a communicator that has failed, whichever ranks are lost before or during them. They wait for
/// every rank that is alive and has not dropped it. If that passes a timeout, they fail for good.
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
        at_once(self.agree_by(flag, true))
    }

    /// Like [`agree`](Self::agree), as a future. Once polled it runs on, as a request does.
    pub async fn agree_async(&mut self, flag: bool) -> Result<bool, Error> {
        self.agree_by(flag, false).await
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
        at_once(self.shrink_by(true))
    }

    /// Like [`shrink`](Self::shrink), as a future. If that is dropped, the next goes on with it.
    /// An `agree` that comes first finishes it, and discards the result.
    pub async fn shrink_async(&mut self) -> Result<Self, Error> {
        self.shrink_by(false).await
    }

    async fn agree_by(&mut self, flag: bool, blocks: bool) -> Result<bool, Error> {
        // Ranks may have left it at different votes.
        if self.shrinking.is_some() {
            let _ = self.shrink_by(blocks).await;
        }
        let outcome = self.vote(Ballot::Agree(flag)).outcome(&self.channel, blocks).await?;
        Ok(!outcome.ballots.contains(&Ballot::Agree(false)))
    }

    async fn shrink_by(&mut self, blocks: bool) -> Result<Self, Error> {
        let begin =
            |world: &mut Self| Shrinking { voting: world.vote(Ballot::Shrink(true)), opened: None };
        let mut next = self.shrinking.take().unwrap_or_else(|| Box::new(begin(self)));
        loop {
            let voting = &mut self.shrinking.insert(next).voting;
            let outcome = voting.outcome(&self.channel, blocks).await;
            let (opened, group) = (self.shrinking.take().and_then(|it| it.opened), outcome?);
            if let Some((before, child)) = opened {
                match group.ballots.iter().position(|&ballot| ballot == Ballot::Shrink(false)) {
                    Some(rank) => return child.and(Err(super::derive::could_not_open(rank))),
                    None if group.ballots == before.ballots => return child,
                    None => {}
                }
            }
            let present =
                self.members().iter().zip(&group.ballots).filter(|one| *one.1 != Ballot::Absent);
            let members = present.map(|(&member, _)| member).collect();
            let child = self.open(LaneId(group.lane), None, (*self.channel.name).into(), members);
            let voting = self.vote(Ballot::Shrink(child.is_ok()));
            next = Box::new(Shrinking { voting, opened: Some((group, child)) });
        }
    }

    fn vote(&mut self, own: Ballot) -> Voting {
        let mut ballots = vec![Ballot::Absent; self.size()];
        ballots[self.rank()] = own;
        let lane = if own == Ballot::Shrink(true) { self.channel.world.name_a_lane().0 } else { 0 };
        Voting { own, request: self.start(Vote(Outcome { ballots, lane })) }
    }
}

impl Voting {
    async fn outcome(&mut self, channel: &Channel, blocks: bool) -> Result<Outcome, Error> {
        if blocks {
            self.request.wait_timeout(Duration::MAX);
        }
        let (outcome, rank) = ((&mut self.request).await?, channel.place.rank);
        let name = |ballot: &Ballot| match ballot {
            Ballot::Absent => None,
            Ballot::Agree(_) => Some("agree()"),
            Ballot::Shrink(_) => Some("shrink()"),
        };
        if outcome.ballots[rank] == Ballot::Absent {
            let how = Departure::Failed { cause: "the other ranks took it for lost".into() };
            Err(Error::RankLost { rank, how })
        } else if outcome
            .ballots
            .iter()
            .filter_map(name)
            .any(|other| Some(other) != name(&self.own))
        {
            let calls = outcome.ballots.iter().map(|one| name(one).map(String::from)).collect();
            let (communicator, sequence) = (channel.name.to_string(), channel.calls());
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

/// Runs a future that does its waiting by blocking.
fn at_once<T>(future: impl Future<Output = T>) -> T {
    let mut future = std::pin::pin!(future);
    loop {
        if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            return output;
        }
    }
}
