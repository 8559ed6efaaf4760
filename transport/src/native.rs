//! The built-in transport: shared memory, TCP or a caller's wire, chosen for each pair of ranks.

use crate::host::Host;
use crate::logbook::{Page, Record};
use crate::split::{FarLane, SplitLane};
use crate::tcp::{Switchboard, TcpLane};
use crate::transport::coarse_time;
use crate::wire::Wired;
use crate::{Company, Error, Lane, LaneId, Transport, shm};
use std::net::IpAddr;
use std::os::fd::{BorrowedFd, RawFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

/// A rank that waits for its neighbours polls its wire once in so many looks.
const POLL_EVERY: u32 = 64;
/// By then TCP has sent again what was lost in any outage that a job survives.
const LAST_RESEND: Duration = Duration::from_secs(30);

pub(crate) struct Native {
    pub host: Arc<Host>,
    /// Each rank's number on this host, if it is here.
    pub on_host: Vec<Option<usize>>,
    /// There is none if no rank needs it.
    pub tcp: Option<Arc<Switchboard>>,
    /// It takes the place of TCP.
    pub wire: Option<Wired>,
    pub looks: AtomicU32,
    pub shares_memory: bool,
    /// Ranks in other containers may need this one's core, and are not on its board.
    pub least_company: Company,
}

impl Transport for Native {
    fn open(&self, lane: LaneId, members: &[usize]) -> Result<Box<dyn Lane>, Error> {
        let here = |(place, &rank): (usize, &usize)| {
            Some((place, self.on_host[rank].filter(|_| self.shares_memory)?))
        };
        let (neighbours, numbers): (Vec<_>, Vec<_>) =
            members.iter().enumerate().filter_map(here).unzip();
        let are_all_here = neighbours.len() == members.len();
        let far = || -> Option<Box<dyn FarLane>> {
            match (&self.tcp, &self.wire) {
                _ if are_all_here => None,
                (Some(tcp), _) => Some(Box::new(TcpLane::new(Arc::clone(tcp), lane, members))),
                (_, wire) => wire.as_ref().map(|wire| wire.lane(lane, members)),
            }
        };
        if neighbours.len() <= 1
            && let Some(far) = far()
        {
            return Ok(far);
        }
        // It can fail, so it comes first: a far lane that is dropped cannot be opened again.
        let near = shm::open(&self.host, lane, &numbers)?;
        Ok(match far() {
            Some(far) => Box::new(SplitLane::new(near, far, members.len(), neighbours)),
            None => Box::new(near),
        })
    }

    fn descriptor(&self) -> BorrowedFd<'_> {
        self.host.descriptor()
    }

    fn arm(&self) {
        self.host.arm();
        self.wire.iter().for_each(Wired::arm);
    }

    fn disarm(&self) {
        self.wire.iter().for_each(Wired::disarm);
        self.host.disarm();
        self.tcp.iter().for_each(|tcp| tcp.lobby.tidy_now_and_then());
    }

    fn wake(&self) {
        self.host.wake();
    }

    fn leave(&self) {
        self.tcp.iter().for_each(|tcp| tcp.leave());
        self.wire.iter().for_each(Wired::leave);
        self.host.leave();
    }

    fn is_gone(&self, rank: usize) -> bool {
        match self.on_host[rank] {
            Some(number) => self.host.board.is_gone(number),
            None => {
                self.tcp.iter().any(|tcp| tcp.is_gone(rank))
                    || self.wire.iter().any(|wire| wire.is_gone(rank))
            }
        }
    }

    fn knock(&self, rank: usize) {
        self.on_host[rank].into_iter().for_each(|number| self.host.board.knock(number));
    }

    /// Nothing tells of a knock from afar, so time has to.
    fn knocks(&self) -> u64 {
        match self.shares_memory && self.host.size == self.on_host.len() {
            true => self.host.board.knocks(self.host.rank).into(),
            false => coarse_time(),
        }
    }

    fn open_page(&self, lane: LaneId, name: &str) -> Option<Page> {
        self.host.logbook.open(lane, name)
    }

    fn read_page(&self, rank: usize, lane: LaneId) -> Option<Record> {
        self.host.logbook.read(self.on_host[rank]?, lane)
    }

    fn logbook_place(&self) -> Option<(RawFd, u64)> {
        Some(self.host.logbook_place())
    }

    fn address_of(&self, rank: usize) -> Option<IpAddr> {
        self.tcp.as_ref().map(|tcp| tcp.address_of(rank).ip())
    }

    /// The kernel goes on sending for a process that has ended, and may have to resend. Usually
    /// the end of the connection gives the news much sooner.
    fn delivery_lag(&self) -> Duration {
        if self.tcp.is_some() { Duration::from_millis(500) } else { Duration::ZERO }
    }

    fn longest_transit(&self) -> Option<Duration> {
        let transit = if self.tcp.is_some() { LAST_RESEND } else { Duration::ZERO };
        self.wire.is_none().then_some(transit)
    }

    fn company(&self, awaited: &mut dyn Iterator<Item = usize>) -> Company {
        if let Some(wire) = &self.wire
            && self.looks.fetch_add(1, Relaxed).is_multiple_of(POLL_EVERY)
        {
            wire.poll();
        }
        self.host
            .company(&mut awaited.filter_map(|rank| self.on_host[rank]))
            .max(self.least_company)
    }
}
