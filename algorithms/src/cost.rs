//! The cost model. Costs are read off the schedules, so they cannot drift from the algorithms.

use crate::collective::Unit;
use crate::placement::Placement;
use crate::plan::{Capacity, MAX_DEPTH};
use crate::registry::{Algorithm, Shape};
use crate::schedule::Step;
use std::collections::BTreeSet;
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
    /// The ranks that take turns on one core, at its worst on any host. Neighbours share.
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
    /// Whether a value for several peers is written once, and is in a core-mate's cache already.
    pub shares_memory: bool,
}

impl Network {
    /// Cores that share memory. The reader pays for moving the cache lines.
    pub const SHARED_MEMORY: Self = Self {
        latency: 200.0,
        per_message: 20.0,
        per_byte_sent: 0.004,
        per_byte_taken: 0.03,
        shares_memory: true,
    };

    /// TCP, where each message is a system call and a trip through the network stack.
    pub const TCP: Self = Self {
        latency: 1500.0,
        per_message: 1500.0,
        per_byte_sent: 0.1,
        per_byte_taken: 0.08,
        shares_memory: false,
    };

    /// TCP on a link of 10 Gbit/s.
    pub const ETHERNET: Self =
        Self { latency: 25_000.0, per_byte_sent: 0.4, per_byte_taken: 0.4, ..Self::TCP };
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
    pub const USUAL: Self = Self { per_byte: 0.004, per_byte_uncached: 0.02, switch: 1500.0 };
}

/// Nanoseconds to interpret a step that has no message.
const PER_LOCAL_STEP: f64 = 10.0;
/// Ranks whose schedules stand for all. The root and the last, which are the busiest, are two.
const SAMPLED_RANKS: usize = 8;

impl Machine {
    /// The most bytes that a message may have, and those that it should, where each of so many
    /// rounds sends `fan` of them.
    pub fn message_sizes(
        &self,
        placement: &Placement,
        fan: usize,
        rounds: usize,
    ) -> (usize, usize) {
        // A message is taken one round after it is sent, so two rounds' worth may be waiting.
        let in_flight = 2 * fan * rounds.saturating_sub(1).clamp(1, MAX_DEPTH);
        let Capacity { message, window, .. } = self.capacity;
        let longest = message.min(window / in_flight.next_power_of_two());
        let best = match (self.network.shares_memory && placement.runs() == 1, self.crowding) {
            // System calls and context switches are dear, and worth spreading over more bytes.
            (false, _) => self.cache / 2,
            (true, 2..) => self.cache / 4,
            // A few rounds' messages should stay in the cache, beside the caller's data.
            (true, _) => self.cache / 8 / fan.min(8),
        };
        (longest, best.min(longest))
    }

    /// Nanoseconds until the messages that `rank` takes in `round` have all come.
    fn hop(&self, rank: usize, run: &Range<usize>, round: &[Step]) -> f64 {
        let senders = || round.iter().flat_map(Step::senders);
        // Crowded ranks run in rotation, and the last of k senders comes k/(k+1) of the way round.
        // A rank that waits only for other cores need not give up its turn as often.
        let rotation = match self.crowding {
            1 => 0.0,
            ranks if senders().any(|peer| self.share_a_core(rank, peer)) => ranks as f64,
            ranks => ranks as f64 / 2.0,
        };
        let k = senders().count() as f64;
        let network =
            if senders().all(|peer| run.contains(&peer)) { self.network } else { self.link };
        network.latency + self.core.switch * rotation * k / (k + 1.0)
    }

    fn share_a_core(&self, rank: usize, peer: usize) -> bool {
        rank / self.crowding == peer / self.crowding
    }
}

/// An algorithm's cost on one communicator, for any length.
#[derive(Debug)]
pub(crate) struct Profile {
    pub algorithm: &'static Algorithm,
    pub rounds: usize,
    /// The most messages that a rank sends in one round.
    pub fan: usize,
    /// How many of the longest messages make one segment of a vector.
    pub messages_in_segment: usize,
    /// How many blocks the longest message has.
    pub blocks_in_message: usize,
    /// One segment's time from the first send to the last result.
    critical_path: Time,
    /// One segment's time on the busiest core.
    bottleneck: Time,
}

impl Profile {
    pub fn new(algorithm: &'static Algorithm, placement: &Placement, machine: &Machine) -> Self {
        let ranks = placement.ranks();
        let counts_elements = algorithm.collective.unit() == Unit::Element;
        let shape = Shape::new(placement, if counts_elements { ranks << 10 } else { 1 });
        // An odd stride meets both ranks of the reduction tree's pairs.
        let sampled = (0..ranks - 1).step_by((ranks / SAMPLED_RANKS) | 1).chain([ranks - 1]);
        // The first rank of a run is its busiest.
        let runs = (0..placement.runs()).map(|run| placement.run(run));
        let of_length = |&len: &usize| runs.clone().find(|run| run.len() == len);
        let leaders = placement.run_lengths().iter().filter_map(of_length).map(|run| run.start);
        let sampled: BTreeSet<_> = sampled.chain(leaders).collect();
        let run_of = |rank: usize| placement.run(placement.run_of(rank));
        let samples: Vec<_> =
            sampled.into_iter().map(|rank| (rank, algorithm.schedule(&shape, rank))).collect();
        let rounds = samples[0].1.rounds.len();

        let on_busiest_core = |rounds: Range<usize>| {
            let times = samples.iter().map(|(rank, schedule)| {
                let steps = schedule.rounds[rounds.clone()].iter().flatten();
                steps
                    .map(|step| Time::of(step, *rank, &run_of(*rank), shape.len, machine))
                    .sum::<Time>()
            });
            let share = machine.crowding as f64 / samples.len() as f64;
            times
                .clone()
                .fold(times.sum::<Time>().on_cores(share), |most, time| most.join(time, f64::max))
        };
        let hop = |round: usize| {
            let hops = samples.iter().map(|(rank, schedule)| {
                machine.hop(*rank, &run_of(*rank), &schedule.rounds[round])
            });
            hops.fold(0.0, f64::max)
        };
        let hops = Time { fixed: (1..rounds).map(hop).sum(), ..Time::default() };
        let critical_path = (0..rounds).map(|r| on_busiest_core(r..r + 1)).chain([hops]).sum();
        let bottleneck = on_busiest_core(0..rounds);

        let sends = |round: &Vec<Step>| round.iter().map(|step| step.send.len()).sum();
        let mut fan = samples.iter().flat_map(|(_, s)| &s.rounds).map(sends).fold(1, usize::max);
        let messages = samples.iter().flat_map(|(_, schedule)| schedule.steps());
        let messages =
            messages.filter(|step| !step.send.is_empty() || step.senders().next().is_some());
        let mut longest = messages.map(|step| step.len).max().unwrap_or(shape.len).max(1);
        // Where hosts shape the schedules, the samples may miss a fork or the longest message.
        if placement.runs() > 1 && algorithm.follows_hosts() {
            (fan, longest) = (fan.max(2), if counts_elements { shape.len } else { ranks });
        }
        let (messages_in_segment, blocks_in_message) =
            if counts_elements { (shape.len / longest, 1) } else { (1, longest) };
        Self {
            algorithm,
            rounds,
            fan,
            messages_in_segment,
            blocks_in_message,
            critical_path,
            bottleneck,
        }
    }

    /// Nanoseconds for `bytes` in `segments` equal segments.
    pub fn time(&self, bytes: f64, segments: usize) -> f64 {
        let segment = bytes / segments as f64;
        self.critical_path.at(segment) + (segments - 1) as f64 * self.bottleneck.at(segment)
    }
}

/// Nanoseconds, as a linear function of a segment's bytes.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Time {
    pub fixed: f64,
    pub per_byte: f64,
    /// On the host's link, which crowded cores do not slow.
    per_byte_far: f64,
}

impl Time {
    fn of(
        step: &Step,
        rank: usize,
        run: &Range<usize>,
        segment_len: usize,
        machine: &Machine,
    ) -> Self {
        let passes = step.operands.len() + usize::from(step.store.is_some());
        let senders: Vec<_> = step.senders().collect();
        let time = Self::of_work(
            senders.into_iter(),
            step.send.iter().copied(),
            passes,
            rank,
            run,
            machine,
        );
        // The other ranks of the run are taken to use the link as much as this one.
        let share = step.len as f64 / segment_len as f64;
        Self {
            per_byte: time.per_byte * share,
            per_byte_far: time.per_byte_far * share * run.len() as f64,
            ..time
        }
    }

    /// For each byte of a step that makes so many passes over its length.
    pub fn of_work(
        senders: impl Iterator<Item = usize> + Clone,
        receivers: impl Iterator<Item = usize> + Clone,
        passes: usize,
        rank: usize,
        run: &Range<usize>,
        machine: &Machine,
    ) -> Self {
        let (Machine { network, link, .. }, is_near) = (machine, |peer: &usize| run.contains(peer));
        let (sent, taken) =
            (receivers.clone().filter(is_near).count(), senders.clone().filter(is_near).count());
        let [sent_far, taken_far] =
            [receivers.count() - sent, senders.clone().count() - taken].map(|n| n as f64);

        let in_cache = |&peer: &usize| network.shares_memory && machine.share_a_core(rank, peer);
        let fetched = senders.filter(|peer| is_near(peer) && !in_cache(peer)).count() as f64;
        let sending = match sent {
            // Written once, but in a slot whose lines must first be won back from its readers.
            2.. if network.shares_memory => network.per_byte_sent + network.per_byte_taken,
            _ => sent as f64 * network.per_byte_sent,
        };
        let messages =
            (sent + taken) as f64 * network.per_message + (sent_far + taken_far) * link.per_message;
        Self {
            fixed: messages.max(PER_LOCAL_STEP),
            per_byte: sending
                + fetched * network.per_byte_taken
                + passes as f64 * machine.core.per_byte,
            per_byte_far: sent_far * link.per_byte_sent + taken_far * link.per_byte_taken,
        }
    }

    fn at(self, bytes: f64) -> f64 {
        self.fixed + (self.per_byte + self.per_byte_far) * bytes
    }

    fn on_cores(self, factor: f64) -> Self {
        Self { fixed: self.fixed * factor, per_byte: self.per_byte * factor, per_byte_far: 0.0 }
    }

    fn join(self, other: Self, by: fn(f64, f64) -> f64) -> Self {
        Self {
            fixed: by(self.fixed, other.fixed),
            per_byte: by(self.per_byte, other.per_byte),
            per_byte_far: by(self.per_byte_far, other.per_byte_far),
        }
    }
}

impl Sum for Time {
    fn sum<Times: Iterator<Item = Self>>(times: Times) -> Self {
        times.fold(Self::default(), |total, time| total.join(time, |a, b| a + b))
    }
}
