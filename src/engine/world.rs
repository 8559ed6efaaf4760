//! What all of a rank's communicators share.

use super::clock::Clock;
use super::spares::Spares;
use crate::control::Post;
use crate::progress::Bell;
use crate::{Error, Settings};
use raben_algorithms::{Machine, Placement, Planner};
use raben_transport::rendezvous::launcher::{Client, Wait};
use raben_transport::{LaneId, Process, Transport};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// How long a rank waits for its goodbyes, or its news of a failure, to go out.
pub(super) const LINGER: Duration = Duration::from_millis(100);

pub(crate) struct World {
    pub rank: usize,
    pub size: usize,
    pub machine: Machine,
    pub settings: Settings,
    /// For each rank, the first rank on its host.
    pub hosts: Vec<usize>,
    pub post: Post,
    pub transport: Box<dyn Transport>,
    pub launcher: OnceLock<Launcher>,
    pub spares: Spares,
    /// The communicators that have not been dropped, or have calls left.
    open: AtomicUsize,
    lanes_named: AtomicU64,
    process: Process,
    clock: Clock,
}

/// `raben run`, which is told of waits that last longer than `patience`.
pub(crate) struct Launcher {
    pub client: Client,
    pub patience: Duration,
}

impl Launcher {
    /// Tells it of a wait once, or says when that will be.
    pub fn report(
        &self,
        wait: Wait,
        since: Instant,
        now: Instant,
        is_reported: &mut bool,
    ) -> Option<Instant> {
        let due = since.checked_add(self.patience).filter(|_| !*is_reported)?;
        *is_reported = now >= due;
        if *is_reported {
            self.client.report(wait, self.patience);
        }
        (!*is_reported).then_some(due)
    }
}

impl World {
    pub const FIRST_LANE: LaneId = LaneId(1);

    pub fn new(
        transport: Box<dyn Transport>,
        rank: usize,
        hosts: Vec<usize>,
        machine: Machine,
        settings: Settings,
    ) -> Result<Self, Error> {
        let size = hosts.len();
        Ok(Self {
            rank,
            size,
            machine,
            settings,
            hosts,
            post: Post::new(transport.open(LaneId::CONTROL, &Vec::from_iter(0..size))?, size),
            transport,
            launcher: OnceLock::new(),
            spares: Spares::default(),
            open: AtomicUsize::new(0),
            lanes_named: AtomicU64::new(0),
            process: Process::current(),
            clock: Clock::default(),
        })
    }

    pub fn now(&self) -> Instant {
        self.clock.read(self.transport.now())
    }

    /// A name that no other thread or rank will come up with. The next is reserved with it.
    pub fn name_a_lane(&self) -> LaneId {
        let own = self.lanes_named.fetch_add(1, Relaxed) * self.size as u64 + self.rank as u64;
        LaneId(Self::FIRST_LANE.0 + 2 * (1 + own))
    }

    /// Whether a name that came from a peer is one that `name_a_lane` could give, and is free.
    pub fn can_open(&self, lane: LaneId) -> bool {
        lane.0 % 2 == 1 && lane.0 < 1 << 62 && !self.post.has_box(lane)
    }

    /// This rank's number among `members`.
    pub fn rank_among(&self, members: &[usize]) -> usize {
        members.iter().position(|&member| member == self.rank).unwrap_or(0)
    }

    pub fn placement(&self, members: &[usize]) -> Placement {
        Placement::of_hosts(&Vec::from_iter(members.iter().map(|&member| self.hosts[member])))
    }

    pub fn planner(&self, members: &[usize]) -> Planner {
        Planner::new(self.placement(members), self.machine).tuned(self.settings.tuning.rules())
    }

    /// The most bytes of buffers that stay in this rank's share of the caches. A cache keeps much of
    /// what is only a little too long for it.
    pub fn cached_bytes(&self) -> usize {
        let neighbours = self.hosts.iter().filter(|&&host| host == self.hosts[self.rank]);
        let share = raben_transport::cache_share(neighbours.count(), self.machine.crowding);
        share.saturating_add(share / 4)
    }

    pub fn is_forked(&self) -> bool {
        !self.process.is_current()
    }

    pub(super) fn open_one(&self) {
        self.open.fetch_add(1, Relaxed);
    }

    /// Returns whether that was the last communicator.
    pub(super) fn close_one(&self) -> bool {
        self.open.fetch_sub(1, Relaxed) == 1
    }

    pub fn is_closed(&self) -> bool {
        self.open.load(Relaxed) == 0
    }

    /// Leaves the job once `said_goodbye`, or soon anyway.
    pub(super) fn leave(&self, mut said_goodbye: impl FnMut() -> bool) {
        let deadline = Instant::now() + LINGER;
        while !said_goodbye() && Instant::now() < deadline {
            std::thread::sleep(LINGER / 1000);
        }
        self.post.close();
        self.spares.clear();
        self.transport.leave();
    }
}

impl Bell for World {
    fn arm(&self) {
        self.transport.arm();
    }

    fn sleep(&self, timeout: Option<Duration>) {
        let timeout = self.clock.begin_sleep(self.transport.now(), timeout);
        // A sleep that fails has only ended early.
        let _ = raben_transport::sleep(self.transport.descriptor(), timeout);
        self.clock.end_sleep(self.transport.now());
        self.transport.disarm();
    }

    fn wake(&self) {
        self.transport.wake();
    }
}
