//! Proves that pipelined plans run to their end when a transport buffers no more than it must.

use super::Flaw;
use crate::collective::Unit;
use crate::plan::{Capacity, Plan};
use crate::schedule::{Schedule, Step};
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
    let longest = |plan: &Plan| {
        let counts_elements = plan.algorithm.collective.unit() == Unit::Element;
        let unit = if counts_elements { 1 } else { plan.cut.segment_len };
        let schedules = [0, plan.cut.segments - 1].map(|segment| plan.schedule(segment));
        let sends = schedules.iter().flat_map(Schedule::steps).filter(|step| !step.send.is_empty());
        sends.map(|step| step.len * unit * element_size).max()
    };
    let longest = plans.iter().filter_map(longest).max().unwrap_or(0);
    if longest > capacity.message {
        return Err(Flaw {
            rank: 0,
            problem: format!("is in a call with {longest}-byte messages"),
        });
    }
    let most_in_flight = capacity.window / longest.next_power_of_two();

    let mut queues: HashMap<(usize, usize), VecDeque<Position>> = HashMap::new();
    let mut in_flight = vec![0; plans.len()];
    let mut moved = true;
    while std::mem::take(&mut moved) {
        for (rank, steps) in ranks.iter_mut().enumerate() {
            while let Some(&(position, step)) = steps.peek() {
                let queued = |pair| queues.get(&pair).map_or(0, VecDeque::len);
                if step.senders().any(|peer| queued((peer, rank)) == 0)
                    || step.send.iter().any(|&peer| queued((rank, peer)) == capacity.per_peer)
                    || in_flight[rank] + step.send.len() > most_in_flight
                {
                    break;
                }
                for peer in step.senders() {
                    in_flight[peer] -= 1;
                    if queues.entry((peer, rank)).or_default().pop_front() != Some(position) {
                        let problem = format!("takes the wrong message from rank {peer}");
                        return Err(Flaw { rank, problem });
                    }
                }
                for &peer in &step.send {
                    let taken_at = Position { round: position.round + 1, ..position };
                    queues.entry((rank, peer)).or_default().push_back(taken_at);
                }
                in_flight[rank] += step.send.len();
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

fn in_order(plan: &Plan) -> impl Iterator<Item = (Position, &Step)> {
    let pass = move |pass| {
        plan.stages.iter().filter_map(move |stage| {
            Some(Position { segment: plan.segment(pass, stage.lag)?, round: stage.round })
        })
    };
    (0..plan.passes())
        .flat_map(pass)
        .flat_map(|at| plan.outline.rounds[at.round].iter().map(move |step| (at, step)))
}
