//! Runs all ranks' real schedules on a virtual clock.
//!
//! Selection prices a few ranks' schedules, since it must be quick. This follows every message, so
//! it sees waiting, shared cores and queues at a host's link, and can be held against selection.

use crate::collective::Unit;
use crate::cost::{Machine, Time, Work};
use crate::neighbours::Neighbours;
use crate::placement::Placement;
use crate::plan::Plan;
use crate::registry::{Algorithm, Shape};
use crate::schedule::{Buffer, Step};

/// An algorithm's steps on all ranks, in the form that is quickest to run again at any length.
#[derive(Debug)]
pub struct Rehearsal {
    placement: Placement,
    /// Each round's steps, by rank.
    rounds: Vec<Vec<Task>>,
    /// The senders and then the receivers of each step.
    peers: Vec<u32>,
    /// The units of spans in one segment.
    len: usize,
}

#[derive(Debug)]
struct Task {
    rank: u32,
    peers_at: u32,
    senders: u32,
    receivers: u32,
    /// Its operands and its store, and those of them that are in the caller's buffers.
    passes: u32,
    passes_over_buffers: u32,
    len: u32,
}

/// The time at which something is next free, and how long it has been busy.
#[derive(Clone, Copy, Default)]
struct Resource {
    free_at: f64,
    busy: f64,
}

impl Resource {
    /// Returns when the work ends.
    fn work(&mut self, ready: f64, time: f64) -> f64 {
        (self.free_at, self.busy) = (self.free_at.max(ready) + time, self.busy + time);
        self.free_at
    }
}

impl Rehearsal {
    /// With root 0. `edges` gives each rank's, for the collectives on a graph.
    pub fn new(
        algorithm: &Algorithm,
        placement: &Placement,
        edges: impl Fn(usize) -> Option<Neighbours>,
    ) -> Self {
        // Long enough for blocks to be even, so that the schedules scale to any length.
        let counts_elements = algorithm.collective.unit() == Unit::Element;
        let shape =
            Shape::new(placement, if counts_elements { placement.ranks() << 10 } else { 1 });
        let (rounds, peers) = (Vec::new(), Vec::new());
        let mut all = Self { placement: placement.clone(), rounds, peers, len: shape.len };
        for rank in 0..placement.ranks() {
            let schedule =
                algorithm.schedule(&Shape { neighbours: edges(rank).as_ref(), ..shape }, rank);
            all.rounds.resize_with(schedule.rounds.len(), Vec::new);
            for (round, steps) in schedule.rounds.iter().enumerate() {
                steps.iter().for_each(|step| all.add(round, rank, step));
            }
        }
        all
    }

    /// The nanoseconds until the last rank has finished, if all start together. Any rank's `plan`
    /// says how the call is cut into segments.
    pub fn time(&self, machine: &Machine, plan: &Plan, element_size: usize) -> f64 {
        let unit = (plan.cut.segment_len * element_size) as f64 / self.len as f64;
        let (ranks, hosts) = (self.placement.ranks(), self.placement.runs());
        let mut clocks = vec![0.0_f64; ranks];
        let mut cores = vec![(Resource::default(), usize::MAX); ranks];
        let [mut uplinks, mut downlinks] = [(); 2].map(|()| vec![Resource::default(); hosts]);
        // By receiver: each message's sender and time, which is NaN once it has been taken.
        let [mut arrived, mut sent] = [(); 2].map(|()| vec![Vec::<(u32, f64)>::new(); ranks]);

        for round in &self.rounds {
            let mut travelling = Vec::new();
            for task in round {
                let (rank, bytes) = (task.rank as usize, unit * f64::from(task.len));
                let peers = &self.peers[task.peers_at as usize..]
                    [..(task.senders + task.receivers) as usize];
                let (senders, receivers) = peers.split_at(task.senders as usize);
                let ready = senders
                    .iter()
                    .map(|&from| take(&mut arrived[rank], from))
                    .fold(clocks[rank], f64::max);

                let host = self.placement.run_of(rank);
                let run = self.placement.run(host);
                let passes = task.passes as usize;
                let cost = Time::of(Work { senders, receivers, passes }, &run, machine);
                let is_cached = bytes * plan.cut.segments as f64 <= machine.cache as f64;
                let misses = if is_cached {
                    0.0
                } else {
                    f64::from(task.passes_over_buffers) * machine.core.per_byte_uncached
                };
                let (core, holder) = &mut cores
                    [run.start + (rank - run.start) % run.len().div_ceil(machine.crowding.max(1))];
                let is_switch = machine.crowding > 1 && std::mem::replace(holder, rank) != rank;
                let switch = if is_switch { machine.core.switch } else { 0.0 };
                clocks[rank] =
                    core.work(ready, switch + cost.fixed + (cost.per_byte + misses) * bytes);

                for to in receivers.iter().map(|&to| to as usize) {
                    if !run.contains(&to) {
                        travelling.push((clocks[rank], rank, to, sent[to].len(), bytes));
                    }
                    sent[to].push((task.rank, clocks[rank] + machine.network.latency));
                }
            }
            // A message holds its sender's link and its receiver's, each for its length.
            travelling.sort_by(|a, b| a.0.total_cmp(&b.0));
            for (left, from, to, place, bytes) in travelling {
                let time = bytes * (machine.link.per_byte_sent + machine.link.per_byte_taken);
                let start = uplinks[self.placement.run_of(from)].work(left, time) - time;
                sent[to][place].1 =
                    downlinks[self.placement.run_of(to)].work(start, time) + machine.link.latency;
            }
            arrived.iter_mut().for_each(Vec::clear);
            std::mem::swap(&mut arrived, &mut sent);
        }

        // Later segments follow at the pace of whatever is busiest, and only a few are under way at once.
        let path = clocks.into_iter().fold(0.0, f64::max);
        let waits =
            if plan.algorithm.collective.is_one_way() { 0.0 } else { path / plan.depth as f64 };
        let resources = cores.iter().map(|core| &core.0).chain(&uplinks).chain(&downlinks);
        let pace = resources.map(|resource| resource.busy).fold(waits, f64::max);
        path + (plan.cut.segments - 1) as f64 * pace
    }

    fn add(&mut self, round: usize, rank: usize, step: &Step) {
        let work = Work::of(step);
        let (peers_at, spans) = (self.peers.len(), step.reads().chain(step.store));
        self.peers.extend(work.senders.iter().chain(&work.receivers));
        self.rounds[round].push(Task {
            rank: rank as u32,
            peers_at: peers_at as u32,
            senders: work.senders.len() as u32,
            receivers: work.receivers.len() as u32,
            passes: work.passes as u32,
            passes_over_buffers: spans.filter(|span| span.buffer != Buffer::Scratch).count() as u32,
            len: step.len as u32,
        });
    }
}

/// When the oldest message from a sender came. They are sorted by sender.
fn take(inbox: &mut [(u32, f64)], from: u32) -> f64 {
    let first = inbox.partition_point(|&(sender, _)| sender < from);
    let message = inbox[first..].iter_mut().find(|(_, time)| !time.is_nan());
    message.map_or(0.0, |(_, time)| std::mem::replace(time, f64::NAN))
}
