//! What selection expects of an algorithm, from the schedules of a few ranks.

use crate::collective::{Collective, Unit};
use crate::cost::{Machine, Time, Work};
use crate::placement::Placement;
use crate::registry::{Algorithm, Shape};
use crate::schedule::{Schedule, Step};
use std::collections::BTreeSet;
use std::ops::Range;

/// The share of a hop's wait that is left when segments overlap.
const UNHIDDEN: f64 = 0.25;
/// The same on shared cores, if no rank waits for those above it and so calls overlap too.
const UNHIDDEN_IN_FLOW: f64 = 0.05;
/// What a byte then costs, beside one of ranks that wait for each other and leave cores idle.
const BYTE_IN_FLOW: f64 = 0.75;
/// About so many ranks stand for all, or so many hosts.
const SAMPLES: usize = 8;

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
    /// A byte's time on the busiest link.
    link: f64,
}

impl Profile {
    pub fn new(algorithm: &'static Algorithm, placement: &Placement, machine: &Machine) -> Self {
        let ranks = placement.ranks();
        let counts_elements = algorithm.collective.unit() == Unit::Element;
        let shape = Shape::typical(algorithm, placement);
        let samples = Sample::all(algorithm, &shape);
        let rounds = samples[0].schedule.rounds.len();
        let (mut bottleneck, link) = busiest(&samples, 0..rounds, shape.len, machine);

        // A round in which no sample does something is taken to be like the one before.
        let (mut critical_path, mut hops, mut work, mut hop) =
            (Time::default(), 0.0, Time::default(), 0.0);
        for round in 0..rounds {
            let steps =
                || samples.iter().map(|sample| (&sample.run, &sample.schedule.rounds[round]));
            if steps().any(|(_, steps)| !steps.is_empty()) {
                let (core, link) = busiest(&samples, round..round + 1, shape.len, machine);
                work = Time { per_byte: core.per_byte + link, ..core };
            }
            let takers: Vec<_> = steps()
                .filter(|(_, steps)| steps.iter().any(|step| step.senders().next().is_some()))
                .collect();
            let all_take = takers.len() == samples.len();
            let waits = takers.iter().map(|(run, steps)| machine.hop(run, steps, all_take));
            hop = waits.reduce(f64::max).unwrap_or(hop);
            (critical_path, hops) = ([critical_path, work].into_iter().sum(), hops + hop);
        }
        critical_path.fixed += hops;
        let is_scan = matches!(algorithm.collective, Collective::Scan | Collective::Exscan);
        let flows = is_scan && machine.crowding > 1 && samples.iter().all(Sample::takes_from_below);
        // Between hosts, the kernel holds enough segments to hide the whole wait.
        if placement.runs() == 1 && flows {
            bottleneck.per_byte *= BYTE_IN_FLOW;
            critical_path = critical_path
                .join(bottleneck, |path, pace| pace + UNHIDDEN_IN_FLOW * (path - pace));
            bottleneck.fixed += UNHIDDEN_IN_FLOW * hops;
        } else if placement.runs() == 1 {
            bottleneck.fixed += UNHIDDEN * hops;
        }

        let sends = |round: &Vec<Step>| round.iter().map(|step| step.send.len()).sum();
        let mut fan = samples
            .iter()
            .flat_map(|sample| &sample.schedule.rounds)
            .map(sends)
            .fold(1, usize::max);
        let messages = samples.iter().flat_map(|sample| sample.schedule.steps());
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
            link,
        }
    }

    /// Nanoseconds for `bytes` in `segments` equal segments.
    pub fn time(&self, bytes: f64, segments: usize) -> f64 {
        let segment = bytes / segments as f64;
        self.critical_path.at(segment)
            + (segments - 1) as f64 * self.bottleneck.at(segment).max(self.link * segment)
    }
}

/// A rank that stands for itself and those after it on its host, up to the next sample.
struct Sample {
    rank: usize,
    run: Range<usize>,
    weight: usize,
    schedule: Schedule,
}

impl Sample {
    fn all(algorithm: &Algorithm, shape: &Shape) -> Vec<Self> {
        // The first and the last are the busiest. An odd stride meets both of the tree's pairs.
        let some = |count: usize, wanted: usize| {
            (0..count - 1).step_by((count / wanted) | 1).chain([count - 1])
        };
        let (placement, mut samples) = (shape.placement, Vec::new());
        let of_length =
            |&len: &usize| (0..placement.runs()).find(|&run| placement.run(run).len() == len);
        let wanted = (SAMPLES / placement.run(0).len()).max(2);
        let runs: BTreeSet<_> = some(placement.runs(), wanted)
            .chain(placement.run_lengths().iter().filter_map(of_length))
            .collect();
        for run in runs.into_iter().map(|run| placement.run(run)) {
            // Those who talk to other hosts are the first few, or the last.
            let doubling =
                (0..).map(|power| (1 << power) / 2).take_while(|&offset| offset < run.len() - 1);
            let offsets: Vec<_> = match placement.runs() {
                1 => some(run.len(), SAMPLES).chain([run.len()]).collect(),
                _ => doubling.chain([run.len() - 1, run.len()]).collect(),
            };
            samples.extend(offsets.windows(2).map(|pair| {
                let (rank, weight) = (run.start + pair[0], pair[1] - pair[0]);
                let schedule = algorithm.schedule(shape, rank);
                Self { rank, run: run.clone(), weight, schedule }
            }));
        }
        samples
    }

    fn takes_from_below(&self) -> bool {
        self.schedule.steps().flat_map(Step::senders).all(|sender| sender < self.rank)
    }

    fn steps(&self, rounds: &Range<usize>) -> impl Iterator<Item = &Step> {
        self.schedule.rounds[rounds.clone()].iter().flatten()
    }

    /// The units of spans that it and those that it stands for send to other hosts, and take.
    fn traffic(&self, rounds: &Range<usize>) -> [usize; 2] {
        let is_far = |peer: &usize| !self.run.contains(peer);
        let far = |step: &Step| {
            [
                step.send.iter().copied().filter(is_far).count(),
                step.senders().filter(is_far).count(),
            ]
        };
        [0, 1].map(|way| {
            self.weight * self.steps(rounds).map(|step| step.len * far(step)[way]).sum::<usize>()
        })
    }
}

/// The time of these rounds on the busiest core, and for each byte on the busiest link.
fn busiest(samples: &[Sample], rounds: Range<usize>, len: usize, machine: &Machine) -> (Time, f64) {
    let time = |sample: &Sample| {
        let time = |step: &Step| {
            Time::of(Work::of(step), &sample.run, machine).times(1.0, step.len as f64 / len as f64)
        };
        sample.steps(&rounds).map(time).sum::<Time>()
    };
    let (crowding, mut core) = (machine.crowding.max(1), Time::default());
    for host in samples.chunk_by(|a, b| a.run == b.run) {
        // Where there are too few samples to fill a core, they stand for more.
        let cores = host.len().div_ceil(crowding);
        let share = crowding as f64 / host.len().div_ceil(cores) as f64;
        for first in 0..cores {
            let mates: Time = host[first..].iter().step_by(cores).map(time).sum();
            core = core.join(mates.times(share, share), f64::max);
        }
    }

    let load = |host: &[Sample]| {
        let traffic: Vec<_> = host.iter().map(|sample| sample.traffic(&rounds)).collect();
        [0, 1].map(|way| traffic.iter().map(|one| one[way]).sum::<usize>())
    };
    let link = samples.chunk_by(|a, b| a.run == b.run).flat_map(load).max().unwrap_or(0) as f64
        / len as f64;
    (core, link * (machine.link.per_byte_sent + machine.link.per_byte_taken))
}
