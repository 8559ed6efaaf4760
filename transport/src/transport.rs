//! What a rank's lanes have in common: opening them, sleeping, and knowing who is still there.

use crate::error::cannot;
use crate::{Error, Lane};
use rustix::event::{PollFd, PollFlags, poll};
use std::os::fd::BorrowedFd;
use std::time::Duration;

/// Names a lane. Ranks that open the same one can talk on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct LaneId(pub u32);

/// One rank's connection to its job. Peers see it as gone once it and its lanes are dropped.
pub trait Transport: Send + Sync {
    /// Opens this rank's end of a lane, once. Peers may already have sent on it.
    fn open(&self, lane: LaneId) -> Result<Box<dyn Lane>, Error>;

    /// The descriptor to sleep on. It is always the same one.
    fn descriptor(&self) -> BorrowedFd<'_>;

    /// Makes the descriptor turn readable if a peer goes, or if a message or room for one comes
    /// on a lane that is polled in vain after this. It may also turn readable for nothing.
    fn arm(&self);

    /// Ends a sleep: clears the descriptor, and takes note of peers that have gone.
    fn disarm(&self);

    /// Whether a peer has dropped its transport, or its process has ended.
    fn is_gone(&self, rank: usize) -> bool;

    /// How long messages may still trickle in from a peer that is gone.
    fn delivery_lag(&self) -> Duration {
        Duration::ZERO
    }

    /// Who else needs the calling thread's core, while it waits for the `awaited` ranks.
    fn company(&self, awaited: &mut dyn Iterator<Item = usize>) -> Company {
        let _ = awaited;
        Company::Alone
    }
}

/// The ranks of the job that share a core with a waiting one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Company {
    /// None, so spinning costs the job nothing.
    Alone,
    /// Some, but not those that it waits for.
    Bystanders,
    /// One that it waits for, so spinning is futile.
    Awaited,
}

/// Sleeps until an [armed](Transport::arm) descriptor is readable, or for `timeout`, or less.
pub fn sleep(descriptor: BorrowedFd, timeout: Option<Duration>) -> Result<(), Error> {
    let timeout = timeout.and_then(|timeout| timeout.try_into().ok());
    match poll(&mut [PollFd::new(&descriptor, PollFlags::IN)], timeout.as_ref()) {
        Ok(_) | Err(rustix::io::Errno::INTR) => Ok(()),
        Err(cause) => Err(cannot("sleep")(cause)),
    }
}
