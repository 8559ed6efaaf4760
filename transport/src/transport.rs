//! What a rank's lanes have in common: opening them, sleeping, and knowing who is still there.

use crate::error::cannot;
use crate::logbook::{Page, Record};
use crate::{Error, Lane};
use rustix::event::{PollFd, PollFlags, poll};
use std::collections::VecDeque;
use std::net::IpAddr;
use std::os::fd::{BorrowedFd, RawFd};
use std::time::{Duration, Instant};

/// Names a lane. A job uses each name once, and should keep the numbers small.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct LaneId(pub u64);

impl LaneId {
    /// It must stay open until its rank leaves, since its end can be how that is noticed.
    pub const CONTROL: Self = Self(0);
}

/// One rank's connection to its job. Peers see it as gone once it and its lanes are dropped.
pub trait Transport: Send + Sync {
    /// Opens this rank's end of a lane between `members`, which are ranks of the job and include
    /// this one. Each of them does so once, with the same list, and may try again after an error.
    /// Peers may already have sent on it.
    fn open(&self, lane: LaneId, members: &[usize]) -> Result<Box<dyn Lane>, Error>;

    /// The descriptor to sleep on. It is always the same one.
    fn descriptor(&self) -> BorrowedFd<'_>;

    /// Makes the descriptor turn readable if a peer goes, or if a message or room for one comes
    /// on a lane that is polled in vain after this. It may also turn readable for nothing.
    fn arm(&self);

    /// Ends a sleep: clears the descriptor, and takes note of peers that have gone.
    fn disarm(&self);

    /// Makes the descriptor readable, armed or not.
    fn wake(&self);

    /// Lets peers see this rank as gone, as dropping the transport would.
    fn leave(&self);

    /// Whether a peer has left, or its process has ended.
    fn is_gone(&self, rank: usize) -> bool;

    /// The clock that time limits are read on.
    fn now(&self) -> Instant {
        Instant::now()
    }

    /// Tells a peer that something has been sent to it which it must not overlook for long.
    fn knock(&self, rank: usize) {
        let _ = rank;
    }

    /// A number that changes within a few milliseconds of a peer's knock, and may change for
    /// nothing. It is quicker to read than a lane is to poll.
    fn knocks(&self) -> u64;

    /// A page in which to record this rank's calls on a lane, if there is one to be had.
    fn open_page(&self, lane: LaneId, name: &str) -> Option<Page> {
        let _ = (lane, name);
        None
    }

    /// What a peer has recorded, if that can be read from here. It is final once the peer is gone.
    fn read_page(&self, rank: usize, lane: LaneId) -> Option<Record> {
        let _ = (rank, lane);
        None
    }

    /// The descriptor of the file that has this rank's pages, and their offset in it.
    fn logbook_place(&self) -> Option<(RawFd, u64)> {
        None
    }

    /// The address at which it reaches a rank's host, if it uses IP.
    fn address_of(&self, rank: usize) -> Option<IpAddr> {
        let _ = rank;
        None
    }

    /// How long messages may still trickle in from a peer that is gone.
    fn delivery_lag(&self) -> Duration {
        Duration::ZERO
    }

    /// How long a message can be on its way from a peer that is not taken for gone, if that is known.
    fn longest_transit(&self) -> Option<Duration> {
        None
    }

    /// Who else needs the calling thread's core, while it waits for the `awaited` ranks.
    fn company(&self, awaited: &mut dyn Iterator<Item = usize>) -> Company {
        let _ = awaited;
        Company::Alone
    }
}

/// The ranks of the job that share a core with a waiting one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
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

pub(crate) fn coarse_time() -> u64 {
    let now = rustix::time::clock_gettime(crate::system::COARSE_CLOCK);
    (now.tv_sec as u64) << 32 | now.tv_nsec as u64
}

/// The place of `rank` among a lane's members.
pub(crate) fn place(rank: usize, members: &[usize]) -> Result<usize, Error> {
    let place = members.iter().position(|&member| member == rank);
    place.ok_or_else(|| cannot("open a lane")("this rank is not one of its members"))
}

/// The lanes that were closed last. What a mistaken peer still sends on them is not kept.
#[derive(Default)]
pub(crate) struct Closed(VecDeque<LaneId>);

impl Closed {
    pub fn insert(&mut self, lane: LaneId) {
        self.0.truncate(1023);
        self.0.push_front(lane);
    }

    pub fn contains(&self, lane: LaneId) -> bool {
        self.0.contains(&lane)
    }
}
