//! Proves that pipelined plans run to their end when a transport buffers no more than it must.

use super::Flaw;
use crate::collective::Unit;
use crate::plan::{Capacity, Plan};
use crate::schedule::Step;
use std::collections::{HashMap, VecDeque};
use std::iter::Peekable;

/// Runs `plans`, one for each rank, over queues that hold exactly `capacity`, and proves that
/// every rank finishes and takes each message in the segment and round that it was meant for.
///
/// Ranks advance in a fixed order, as far as each can. Taking a message never hinders a rank and
/// each sends in its own order, so whether they all finish does not depend on that order.
pub fn check_buffering(
    plans: &[Plan],
    element_size: usize,
    capacity: Capacity,
) -> Result<(), Flaw> {
    let steps = |plan| in_order(plan).peekable();
    let mut ranks: Vec<Peekable<_>> = plans.iter().map(steps).collect();
    let mut queues: HashMap<(usize, usize), VecDeque<(Position, usize)>> = HashMap::new();
    let mut in_flight = vec![InFlight::default(); plans.len()];
    let mut moved = true;
    while std::mem::take(&mut moved) {
        for (rank, steps) in ranks.iter_mut().enumerate() {
            while let Some(&(position, step)) = steps.peek() {
                let bytes = elements(&plans[rank], position, step) * element_size;
                if !step.send.is_empty() && bytes > capacity.message {
                    let problem = format!("is in a call with {bytes}-byte messages");
                    return Err(Flaw { rank, problem });
                }
                let queued = |pair| queues.get(&pair).map_or(0, VecDeque::len);
                if step.senders().any(|peer| queued((peer, rank)) == 0)
                    || step.send.iter().any(|&peer| queued((rank, peer)) == capacity.per_peer)
                    || !in_flight[rank].admit(step.send.len(), bytes, capacity)
                {
                    break;
                }
                for peer in step.senders() {
                    match queues.entry((peer, rank)).or_default().pop_front() {
                        Some((due, bytes)) if due == position => in_flight[peer].remove(bytes),
                        _ => {
                            let problem = format!("takes the wrong message from rank {peer}");
                            return Err(Flaw { rank, problem });
                        }
                    }
                }
                for &peer in &step.send {
                    let taken_at = Position { round: position.round + 1, ..position };
                    queues.entry((rank, peer)).or_default().push_back((taken_at, bytes));
                }
                moved = steps.next().is_some();
            }
        }
    }
    let stuck = ranks.iter_mut().enumerate().find_map(|(rank, steps)| Some((rank, steps.next()?)));
    stuck.map_or(Ok(()), |(rank, (Position { segment, round }, _))| {
        Err(Flaw { rank, problem: format!("waits forever in round {round} of segment {segment}") })
    })
}

#[derive(Clone, Copy, PartialEq)]
struct Position {
    segment: usize,
    round: usize,
}

/// What one rank has sent, and its peers have yet to take.
#[derive(Clone, Default)]
struct InFlight {
    /// The messages of each size.
    counts: HashMap<usize, usize>,
    bytes: usize,
}

impl InFlight {
    /// Adds so many messages, if they fit.
    fn admit(&mut self, messages: usize, bytes: usize, capacity: Capacity) -> bool {
        let size = bytes.next_power_of_two();
        let count = self.counts.entry(size).or_default();
        let fits = *count + messages <= capacity.at_once.max(capacity.window / size)
            && self.bytes + messages * bytes <= 2 * capacity.at_once * capacity.message;
        if fits {
            (*count, self.bytes) = (*count + messages, self.bytes + messages * bytes);
        }
        fits
    }

    fn remove(&mut self, bytes: usize) {
        *self.counts.entry(bytes.next_power_of_two()).or_default() -= 1;
        self.bytes -= bytes;
    }
}

fn elements(plan: &Plan, position: Position, step: &Step) -> usize {
    let len = plan.cut.segment(position.segment).len();
    match plan.algorithm.collective.unit() {
        Unit::Element => step.measure().scaled(len).len,
        _ => step.len * len,
    }
}

fn in_order(plan: &Plan) -> impl Iterator<Item = (Position, &Step)> {
    let pass = move |pass| {
        plan.stages.iter().filter_map(move |stage| {
            Some(Position { segment: plan.cut.segment_in(pass, stage.lag)?, round: stage.round })
        })
    };
    (0..plan.cut.passes(plan.depth))
        .flat_map(pass)
        .flat_map(|at| plan.outline.rounds[at.round].iter().map(move |step| (at, step)))
}
