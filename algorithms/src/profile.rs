//! What selection expects of an algorithm, from the schedules of a few ranks.

use crate::collective::Unit;
use crate::cost::{Machine, Time, Work};
use crate::load::{Load, TYPICAL};
use crate::placement::Placement;
use crate::plan::MAX_DEPTH;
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
/// A link may be up to so many times as fast as the machine says.
const FASTER_LINK: f64 = 8.0;
/// Between hosts, scans overlap. Timing so many in a row gives weight to how long each keeps a link
/// busy. More would favour the chain, which leaves a lone call slow.
const IN_A_ROW: f64 = 2.0;
/// About so many ranks stand for all, or so many hosts.
const SAMPLES: usize = 8;

/// An algorithm's cost on one communicator, for any length.
#[derive(Debug)]
pub(crate) struct Profile {
    pub algorithm: &'static Algorithm,
    pub load: Load,
    /// One segment's time from the first send to the last result, but for its bytes' time on links.
    critical_path: Time,
    links_on_path: f64,
    /// One segment's time on the busiest core.
    bottleneck: Time,
    /// A byte's time on the busiest link.
    link: f64,
    /// The share of that whole time which passes between one segment and the next, at least.
    spacing: f64,
    /// The calls in a row that are timed together.
    calls: f64,
    /// The share of the busiest core's work that goes on while its link is busy, at most.
    overlap: f64,
}

impl Profile {
    pub fn new(algorithm: &'static Algorithm, placement: &Placement, machine: &Machine) -> Self {
        let counts_elements = algorithm.collective.unit() == Unit::Element;
        let shape = Shape::new(placement, if counts_elements { TYPICAL } else { 1 });
        let shape = Shape { root: algorithm.hardest_root(placement), ..shape };
        let samples = Sample::all(algorithm, &shape);
        let rounds = samples[0].schedule.rounds.len();
        let (mut bottleneck, link) = busiest(&samples, 0..rounds, shape.len, machine);

        // A round in which no sample does something is taken to be like the one before.
        let (mut critical_path, mut hops, mut work, mut hop) =
            (Time::default(), 0.0, (Time::default(), 0.0), 0.0);
        let (mut links_on_path, mut crossings) = (0.0, 0);
        for round in 0..rounds {
            let steps =
                || samples.iter().map(|sample| (&sample.run, &sample.schedule.rounds[round]));
            if steps().any(|(_, steps)| !steps.is_empty()) {
                work = busiest(&samples, round..round + 1, shape.len, machine);
            }
            let takers: Vec<_> = steps()
                .filter(|(_, steps)| steps.iter().any(|step| step.senders().next().is_some()))
                .collect();
            let all_take = takers.len() == samples.len();
            // In a ring some rank waits for another host in every round, but no one chain of waits does.
            let far = samples.iter().filter(|sample| sample.traffic(&(round..round + 1))[1] > 0);
            let may_cross = crossings < 2 * placement.runs() || 2 * far.count() > samples.len();
            let everywhere = 0..placement.ranks();
            let waits = takers.iter().map(|&(run, steps)| {
                machine.hop(if may_cross { run } else { &everywhere }, steps, all_take)
            });
            // The rank that a sample has sent to may be no sample.
            let sent_far = |sample: &Sample| sample.traffic(&(round - 1..round))[0] > 0;
            let has_crossed = may_cross && round > 0 && samples.iter().any(sent_far);
            let waits = waits.chain(has_crossed.then_some(machine.link.latency));
            hop = waits.reduce(f64::max).unwrap_or(hop);
            (critical_path, hops) = ([critical_path, work.0].into_iter().sum(), hops + hop);
            (links_on_path, crossings) =
                (links_on_path + work.1, crossings + usize::from(work.1 > 0.0));
        }
        critical_path.fixed += hops;
        let flows = algorithm.collective.is_scan()
            && machine.crowding > 1
            && samples.iter().all(Sample::takes_from_below);
        if placement.runs() == 1 && flows {
            bottleneck.per_byte *= BYTE_IN_FLOW;
            critical_path = critical_path
                .join(bottleneck, |path, pace| pace + UNHIDDEN_IN_FLOW * (path - pace));
            bottleneck.fixed += UNHIDDEN_IN_FLOW * hops;
        } else if placement.runs() == 1 {
            bottleneck.fixed += UNHIDDEN * hops;
        }
        // Between hosts, the kernel holds enough segments of a flow to hide the whole wait.
        let is_paced_by_waits = placement.runs() > 1 && !algorithm.collective.is_one_way();
        let spacing = f64::from(is_paced_by_waits) / rounds.min(MAX_DEPTH) as f64;
        let calls =
            if placement.runs() > 1 && algorithm.collective.is_scan() { IN_A_ROW } else { 1.0 };
        // The root of one hop works on each block while the next is on its link.
        let is_star = rounds == 2 && algorithm.collective.is_rooted() && !counts_elements;
        let far_ranks = placement.ranks() - samples[0].run.len();
        let overlap = if is_star { 1.0 - 1.0 / far_ranks.max(1) as f64 } else { 0.0 };

        // Where hosts shape the schedules, the samples may miss a fork.
        let least_fan = if placement.runs() > 1 && algorithm.follows_hosts() { 2 } else { 1 };
        let schedules = Vec::from_iter(samples.iter().map(|sample| &sample.schedule));
        let load = Load::new(&schedules, least_fan, counts_elements);
        Self {
            algorithm,
            load,
            critical_path,
            links_on_path,
            bottleneck,
            link,
            spacing,
            calls,
            overlap,
        }
    }

    /// Nanoseconds for `bytes` in `segments` equal segments.
    ///
    /// On a slow link, algorithms that send the same bytes all take the same time. So this is the
    /// geometric mean with a fast one, where the rest of their work shows.
    pub fn time(&self, bytes: f64, segments: usize) -> f64 {
        let segment = bytes / segments as f64;
        let time = |speed: f64| {
            let (core, link) = (self.bottleneck.at(segment), self.link / speed * segment);
            let path = self.critical_path.at(segment) + self.links_on_path / speed * segment
                - self.overlap * core.min(link);
            let pace = core.max(link).max(self.spacing * path);
            (path - pace) / self.calls + segments as f64 * pace
        };
        (time(1.0) * time(FASTER_LINK)).sqrt()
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
        // The last rank of a scan's largest subtrees may send to all of the next.
        let half = placement.ranks().next_power_of_two() / 2;
        let hubs = [half, half / 2].into_iter().filter(|_| algorithm.collective.is_scan());
        let hubs = hubs.filter_map(|size| size.checked_sub(1));
        let runs: BTreeSet<_> = some(placement.runs(), wanted)
            .chain(hubs.clone().map(|hub| placement.run_of(hub)))
            .chain(placement.run_lengths().iter().filter_map(of_length))
            .collect();
        for run in runs.into_iter().map(|run| placement.run(run)) {
            // Those who talk to other hosts are the first few, or the last.
            let doubling =
                (0..).map(|power| (1 << power) / 2).take_while(|&offset| offset < run.len() - 1);
            let mut offsets: Vec<_> = match placement.runs() {
                1 => some(run.len(), SAMPLES).chain([run.len()]).collect(),
                _ => doubling.chain([run.len() - 1, run.len()]).collect(),
            };
            let hubs = hubs.clone().filter(|hub| run.contains(hub));
            offsets.extend(hubs.flat_map(|hub| [hub - run.start, hub - run.start + 1]));
            offsets.sort_unstable();
            offsets.dedup();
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
