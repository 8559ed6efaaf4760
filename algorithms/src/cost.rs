//! The cost model. Costs are read off the schedules, so they cannot drift from the algorithms.

use crate::placement::Placement;
use crate::plan::{Capacity, MAX_DEPTH};
use crate::registry::{Algorithm, Shape};
use crate::schedule::Step;
use std::iter::Sum;

/// The facts that selection and segmenting depend on. All ranks must hold the same ones.
#[derive(Clone, Copy, Debug)]
pub struct Machine {
    /// What messages cost.
    pub network: Network,
    /// What the transport buffers.
    pub capacity: Capacity,
    /// The bytes of a core's own cache (L2), at its smallest on any host.
    pub cache: usize,
    /// The ranks that take turns on one core, at its worst on any host.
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
    /// Whether a value that goes to several peers is written only once.
    pub multicast: bool,
}

impl Network {
    /// Cores that share memory. The reader pays for moving the cache lines.
    pub const SHARED_MEMORY: Self = Self {
        latency: 200.0,
        per_message: 20.0,
        per_byte_sent: 0.01,
        per_byte_taken: 0.035,
        multicast: true,
    };

    /// TCP, where each message is a system call and a trip through the network stack.
    pub const TCP: Self = Self {
        latency: 1500.0,
        per_message: 1500.0,
        per_byte_sent: 0.1,
        per_byte_taken: 0.08,
        multicast: false,
    };
}

/// Nanoseconds to pass a core from one rank to the next.
const CONTEXT_SWITCH: f64 = 1000.0;
/// Nanoseconds to read or write one byte in this rank's own cache.
const PER_BYTE_LOCAL: f64 = 0.008;
/// Ranks whose schedules stand for all. The first is the root, which is the busiest.
const SAMPLED_RANKS: usize = 8;

/// An algorithm's cost on one communicator, for any length.
#[derive(Debug)]
pub(crate) struct Profile {
    pub algorithm: &'static Algorithm,
    /// The longest message that keeps within the transport's capacity, in bytes.
    pub message: usize,
    /// How many of the longest messages make one segment.
    pub blocks: usize,
    /// One segment's time from the first send to the last result.
    critical_path: Time,
    /// One segment's time on the busiest core.
    bottleneck: Time,
}

impl Profile {
    pub fn new(algorithm: &'static Algorithm, placement: &Placement, machine: &Machine) -> Self {
        let ranks = placement.ranks();
        let shape = Shape { placement, len: ranks << 10, root: 0 };
        // An odd stride meets both ranks of the reduction tree's pairs.
        let sampled = (0..ranks).step_by((ranks / SAMPLED_RANKS) | 1);
        let schedules: Vec<_> = sampled.map(|rank| algorithm.schedule(&shape, rank)).collect();
        let rounds = schedules[0].rounds.len();

        let time = |step: &Step| Time::of(step, shape.len, &machine.network);
        let on_busiest_core = |times: Vec<Time>| {
            let share = machine.crowding as f64 / times.len() as f64;
            let shared = times.iter().copied().sum::<Time>().scaled(share);
            times.into_iter().fold(shared, Time::max)
        };
        let hop = machine.network.latency + CONTEXT_SWITCH * (machine.crowding - 1) as f64;
        let hops = Time { fixed: hop * (rounds - 1) as f64, per_byte: 0.0 };
        let round_time = |round: usize| {
            on_busiest_core(
                schedules.iter().map(|s| s.rounds[round].iter().map(time).sum()).collect(),
            )
        };
        let critical_path = (0..rounds).map(round_time).chain([hops]).sum();
        let bottleneck =
            on_busiest_core(schedules.iter().map(|s| s.steps().map(time).sum()).collect());

        // Across hosts the samples may miss the widest fan or the longest message, so assume both.
        let (fan, blocks) = if placement.runs() > 1 {
            (placement.run_lengths().iter().copied().fold(placement.runs(), usize::max), 1)
        } else {
            let sends = |round: &Vec<Step>| round.iter().map(|step| step.send.len()).sum();
            let fan = schedules.iter().flat_map(|s| &s.rounds).map(sends).fold(1, usize::max);
            let longest = schedules[0].steps().map(|step| step.len).fold(1, usize::max);
            (fan, shape.len / longest)
        };
        // A message is taken one round after it is sent, so two rounds' worth may be waiting.
        let in_flight = 2 * fan * (rounds - 1).clamp(1, MAX_DEPTH);
        let Capacity { message, window, .. } = machine.capacity;
        let message = message.min(window / in_flight.next_power_of_two());
        Self { algorithm, message, blocks, critical_path, bottleneck }
    }

    /// Nanoseconds for `bytes` in `segments` equal segments.
    pub fn time(&self, bytes: usize, segments: usize) -> f64 {
        let segment = bytes as f64 / segments as f64;
        self.critical_path.at(segment) + (segments - 1) as f64 * self.bottleneck.at(segment)
    }
}

/// Nanoseconds, as a linear function of a segment's bytes.
#[derive(Clone, Copy, Debug, Default)]
struct Time {
    fixed: f64,
    per_byte: f64,
}

impl Time {
    fn of(step: &Step, segment_len: usize, network: &Network) -> Self {
        let (sent, taken) = (step.send.len() as f64, step.senders().count() as f64);
        let written = if network.multicast { sent.min(1.0) } else { sent };
        let local = step.operands.len() + usize::from(step.store.is_some());
        let per_byte = written * network.per_byte_sent
            + taken * network.per_byte_taken
            + local as f64 * PER_BYTE_LOCAL;
        let share = step.len as f64 / segment_len as f64;
        Self { fixed: (sent + taken) * network.per_message, per_byte: per_byte * share }
    }

    fn at(self, bytes: f64) -> f64 {
        self.fixed + self.per_byte * bytes
    }

    fn scaled(self, factor: f64) -> Self {
        Self { fixed: self.fixed * factor, per_byte: self.per_byte * factor }
    }

    fn max(self, other: Self) -> Self {
        Self { fixed: self.fixed.max(other.fixed), per_byte: self.per_byte.max(other.per_byte) }
    }
}

impl Sum for Time {
    fn sum<Times: Iterator<Item = Self>>(times: Times) -> Self {
        times.fold(Self::default(), |total, time| Self {
            fixed: total.fixed + time.fixed,
            per_byte: total.per_byte + time.per_byte,
        })
    }
}
