//! The cost model. Costs are read off the schedules, so they cannot drift from the algorithms.

use crate::placement::Placement;
use crate::plan::Capacity;
use crate::schedule::Step;
use std::iter::Sum;
use std::ops::Range;

/// The facts that selection and segmenting depend on. All ranks must hold the same ones.
#[derive(Clone, Copy, Debug)]
pub struct Machine {
    /// What messages cost within a host.
    pub network: Network,
    /// What they cost between hosts, where the price of a byte is that of a host's whole link.
    pub link: Network,
    /// What a rank's own work costs.
    pub core: Core,
    /// What the transport buffers.
    pub capacity: Capacity,
    /// The bytes of a core's own cache (L2), at its smallest on any host.
    pub cache: usize,
    /// The ranks that take turns on one core, at its worst on any host. They are dealt out
    /// to the cores in turn.
    pub crowding: usize,
}

/// What messages cost, in nanoseconds.
#[derive(Clone, Copy, Debug)]
pub struct Network {
    /// From a send to the moment that the receiver sees it.
    pub latency: f64,
    /// To send or to take one message.
    pub per_message: f64,
    /// To send one byte.
    pub per_byte_sent: f64,
    /// To take one byte.
    pub per_byte_taken: f64,
    /// Whether a value for several peers is written once.
    pub shares_memory: bool,
}

impl Network {
    /// Cores that share memory. The reader pays for moving the cache lines.
    pub const SHARED_MEMORY: Self = Self {
        latency: 250.0,
        per_message: 90.0,
        per_byte_sent: 0.02,
        per_byte_taken: 0.035,
        shares_memory: true,
    };

    /// TCP, where each message is a system call and a trip through the network stack.
    pub const TCP: Self = Self {
        latency: 3000.0,
        per_message: 2600.0,
        per_byte_sent: 0.025,
        per_byte_taken: 0.15,
        shares_memory: false,
    };

    /// TCP on a link of 10 Gbit/s.
    pub const ETHERNET: Self =
        Self { latency: 25_000.0, per_byte_sent: 0.4, per_byte_taken: 0.4, ..Self::TCP };

    /// A link of 100 Gbit/s that bypasses the kernel, such as InfiniBand.
    pub const FABRIC: Self = Self {
        latency: 1500.0,
        per_message: 300.0,
        per_byte_sent: 0.04,
        per_byte_taken: 0.04,
        shares_memory: false,
    };

    /// TCP on a link of so many Mbit/s. Above [`ETHERNET`](Self::ETHERNET), selection allows for any.
    pub fn ethernet(speed: u32) -> Self {
        let per_byte = Self::ETHERNET.per_byte_sent * (10_000.0 / f64::from(speed.max(1))).max(1.0);
        Self { per_byte_sent: per_byte, per_byte_taken: per_byte, ..Self::ETHERNET }
    }
}

/// What a rank's own work costs, in nanoseconds.
#[derive(Clone, Copy, Debug)]
pub struct Core {
    /// To read or write one byte in its own cache.
    pub per_byte: f64,
    /// What a byte of a vector that outgrows the cache costs on top. All algorithms pay about the
    /// same, so selection leaves it out.
    pub per_byte_uncached: f64,
    /// To pass the core from one rank to the next.
    pub switch: f64,
}

impl Core {
    /// That of a recent server.
    pub const USUAL: Self = Self { per_byte: 0.008, per_byte_uncached: 0.02, switch: 1500.0 };
}

/// Nanoseconds to interpret a step that has no message.
const PER_LOCAL_STEP: f64 = 10.0;
/// Beside so many bytes, what a round costs on shared memory no longer shows.
const LONG_ENOUGH: usize = 256 << 10;

impl Machine {
    /// The most bytes that a message should have, where a round sends `fan` of them.
    pub fn best_message(&self, placement: &Placement, fan: usize, is_one_way: bool) -> usize {
        let best = match (self.network.shares_memory && placement.runs() == 1, self.crowding) {
            // System calls are dear, and worth spreading over more bytes.
            (false, ..2) => self.cache,
            (false, _) => self.cache / 2,
            // So are context switches.
            (true, 2..) => LONG_ENOUGH.min(self.cache / 4),
            // What is in flight should stay in the cache, and a sender that hears nothing runs ahead.
            (true, _) => {
                let ahead = if is_one_way { self.capacity.per_peer.max(1) } else { 2 };
                LONG_ENOUGH.min(self.cache / ahead) / fan.min(8)
            }
        };
        best.min(self.capacity.message)
    }

    /// Nanoseconds until the messages that a rank of `run` takes in `round` have all come.
    pub(crate) fn hop(&self, run: &Range<usize>, round: &[Step], all_take: bool) -> f64 {
        let senders = || round.iter().flat_map(Step::senders);
        // Crowded ranks run in rotation, and the last of k senders comes k/(k+1) of the way round.
        // If every rank waits, some rank's sender comes last of all.
        let rotation = if self.crowding > 1 { self.crowding as f64 } else { 0.0 };
        let k = senders().count() as f64;
        let network =
            if senders().all(|peer| run.contains(&peer)) { self.network } else { self.link };
        network.latency + self.core.switch * rotation * if all_take { 1.0 } else { k / (k + 1.0) }
    }
}

/// Nanoseconds, as a linear function of a segment's bytes.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Time {
    pub fixed: f64,
    pub per_byte: f64,
}

/// What one step's cost depends on, besides its length.
pub(crate) struct Work<Peers> {
    pub senders: Peers,
    pub receivers: Peers,
    /// Its operands, and its store.
    pub passes: usize,
}

impl Work<Vec<u32>> {
    pub fn of(step: &Step) -> Self {
        Self {
            senders: step.senders().map(|peer| peer as u32).collect(),
            receivers: step.send.iter().map(|&peer| peer as u32).collect(),
            passes: step.operands.len() + usize::from(step.store.is_some()),
        }
    }
}

impl Time {
    /// For each byte of the step.
    pub fn of(work: Work<impl AsRef<[u32]>>, run: &Range<usize>, machine: &Machine) -> Self {
        let Machine { network, link, core, .. } = machine;
        // The peers on other hosts, and those on this one.
        let count = |peers: &[u32]| {
            let near = peers.iter().filter(|&&peer| run.contains(&(peer as usize))).count();
            [(peers.len() - near) as f64, near as f64]
        };
        let ([taken_far, taken], [sent_far, sent]) =
            (count(work.senders.as_ref()), count(work.receivers.as_ref()));
        let copies = if network.shares_memory { sent.min(1.0) } else { sent };
        let messages =
            (sent + taken) * network.per_message + (sent_far + taken_far) * link.per_message;
        Self {
            fixed: messages.max(PER_LOCAL_STEP),
            per_byte: copies * network.per_byte_sent
                + taken * network.per_byte_taken
                + work.passes as f64 * core.per_byte,
        }
    }

    pub fn at(self, bytes: f64) -> f64 {
        self.fixed + self.per_byte * bytes
    }

    pub fn times(self, fixed: f64, per_byte: f64) -> Self {
        Self { fixed: self.fixed * fixed, per_byte: self.per_byte * per_byte }
    }

    pub fn join(self, other: Self, by: fn(f64, f64) -> f64) -> Self {
        Self { fixed: by(self.fixed, other.fixed), per_byte: by(self.per_byte, other.per_byte) }
    }
}

impl Sum for Time {
    fn sum<Times: Iterator<Item = Self>>(times: Times) -> Self {
        times.fold(Self::default(), |total, time| total.join(time, |a, b| a + b))
    }
}
