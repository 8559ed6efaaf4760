//! Scans. The result over the first m ranks is the perfect binary tree with absent leaves removed.
//!
//! Cost: `direct` has one hop, and the last rank takes n(p-1). `doubling` has ceil(log2 p) hops, and
//! a rank takes n at each. `binomial` has as many, and half of the messages, but one rank sends up
//! to p/2 of them. `scatter` has two hops, and a rank takes 2n. `chain` has p-1 hops, and
//! a rank takes n for each bit that is set in its number, which is all that its host's link carries.

use crate::builder::Builder;
use crate::group::Vector;
use crate::schedule::Operand::{self, Local, Peer};
use crate::schedule::{Buffer, Schedule, Span};
use crate::tree;

/// One rank's part in a scan.
#[derive(Clone, Copy)]
pub(crate) struct Scan {
    pub rank: usize,
    pub ranks: usize,
    pub vector: Vector,
    /// Whether a rank's result takes in its own operand.
    pub inclusive: bool,
}

impl Scan {
    /// How many ranks' operands are in the result of `rank`.
    fn reach(self, rank: usize) -> usize {
        rank + usize::from(self.inclusive)
    }

    fn operand(self, rank: usize, own: Span) -> Operand {
        if rank == self.rank { Local(own) } else { Peer(rank) }
    }
}

pub(crate) fn direct(schedule: &mut Builder, scan: Scan) {
    let Vector { source, target } = scan.vector;
    (scan.rank + 1..scan.ranks).for_each(|above| schedule.send(source, above));
    schedule.next_round();

    // The tree is a row of perfect ones, a bit of the reach for each, joined from the right.
    let (mut end, mut right) = (scan.reach(scan.rank), None);
    while end > 0 {
        let start = end & (end - 1);
        let mut operands: Vec<_> = (start..end).map(|rank| scan.operand(rank, source)).collect();
        if start > 0 && right.is_none() && operands.len() == 1 {
            right = operands.pop();
        } else {
            if let Some(right) = right {
                let left = scratch(0, target);
                schedule.combine(left, operands);
                operands = vec![Local(left), right];
            }
            schedule.combine(target, operands);
            right = Some(Local(target));
        }
        end = start;
    }
}

/// At each level a rank knows the total of its subtree, and adds that of the one to its left.
pub(crate) fn doubling(schedule: &mut Builder, scan: Scan) {
    let Scan { rank, ranks, vector: Vector { source, target }, .. } = scan;
    let [kept, theirs] = [0, 1].map(|index| scratch(index, target));
    let (mut total, mut prefix) = (source, scan.inclusive.then_some(source));
    for distance in tree::distances(ranks) {
        let (partner, is_upper) = (rank ^ distance, rank & distance != 0);
        let total_is_needed = (rank | (2 * distance - 1)) + 1 < ranks;
        if partner < ranks && (!is_upper || total_is_needed) {
            schedule.send(total, partner);
        }
        schedule.next_round();

        let mut other = Peer(partner);
        if total_is_needed && is_upper {
            schedule.receive(theirs, partner);
            other = Local(theirs);
        }
        if total_is_needed {
            schedule.combine(
                kept,
                if is_upper { [other, Local(total)] } else { [Local(total), other] },
            );
            total = kept;
        }
        if is_upper {
            schedule.combine(target, [other].into_iter().chain(prefix.map(Local)));
            prefix = Some(target);
        }
    }
    prefix.into_iter().for_each(|prefix| schedule.copy(prefix, target));
}

/// At each level the last rank of a subtree sends its total to all of the subtree to its right.
pub(crate) fn binomial(schedule: &mut Builder, scan: Scan) {
    let Scan { rank, ranks, vector: Vector { source, target }, inclusive } = scan;
    let [kept, theirs] = [0, 1].map(|index| scratch(index, target));
    let (mut total, mut prefix) = (source, inclusive.then_some(source));
    let pass_on = |schedule: &mut Builder, total, distance: usize| {
        let is_last = rank & (2 * distance - 1) == distance - 1;
        for above in (rank + 1..ranks).take(distance).filter(|_| is_last) {
            schedule.send(total, above);
        }
    };
    pass_on(schedule, total, 1);
    for distance in tree::distances(ranks) {
        schedule.next_round();
        let sender = (rank & !(2 * distance - 1)) + distance - 1;
        if rank > sender {
            let mut left = Peer(sender);
            if rank == sender + distance && rank + 1 < ranks && !inclusive {
                schedule.receive(theirs, sender);
                left = Local(theirs);
                schedule.combine(kept, [left, Local(total)]);
                total = kept;
                pass_on(schedule, total, 2 * distance);
            }
            schedule.combine(target, [left].into_iter().chain(prefix.map(Local)));
            prefix = Some(target);
            if inclusive {
                total = target;
                pass_on(schedule, total, 2 * distance);
            }
        }
    }
    prefix.into_iter().for_each(|prefix| schedule.copy(prefix, target));
}

/// A rank is handed the totals of the complete subtrees below it, and hands on those below the next.
pub(crate) fn chain(schedule: &mut Builder, scan: Scan) {
    let Scan { rank, ranks, vector: Vector { source, target }, inclusive } = scan;
    let total = |index: usize| scratch(index, target);
    let totals = |count: usize| Span::whole(Buffer::Scratch, count * Schedule::WHOLE);
    let join = |schedule: &mut Builder, count: usize, result: Span| {
        let mut right = total(count - 1);
        for left in (0..count - 1).rev() {
            schedule.combine(result, [Local(total(left)), Local(right)]);
            right = result;
        }
        schedule.copy(right, result);
    };
    let [below, handed_on] = [rank, rank + 1].map(|rank| rank.count_ones() as usize);
    // In place, the output cannot be written before this rank's operand has been used.
    let (is_last, early_result) = (rank + 1 == ranks, total(below + 1));

    (0..rank).for_each(|_| schedule.next_round());
    if rank > 0 {
        schedule.receive(totals(below), rank - 1);
    }
    if rank > 0 && !inclusive {
        join(schedule, below, if is_last { target } else { early_result });
    }
    if inclusive || !is_last {
        let mut right = source;
        for left in (handed_on - 1..below).rev() {
            schedule.combine(total(left), [Local(total(left)), Local(right)]);
            right = total(left);
        }
        schedule.copy(right, total(handed_on - 1));
    }
    if !is_last {
        schedule.send(totals(handed_on), rank + 1);
    }
    if inclusive {
        join(schedule, handed_on, target);
    } else if rank > 0 && !is_last {
        schedule.copy(early_result, target);
    }
    (rank + 1..ranks).for_each(|_| schedule.next_round());
}

/// Each rank works out one block of every rank's result.
pub(crate) fn scatter(schedule: &mut Builder, scan: Scan) {
    let Scan { rank, ranks, vector, .. } = scan;
    let (others, operands) = ((rank + 1..ranks).chain(0..rank), scan.reach(ranks - 1));
    for other in others.clone().filter(|_| rank < operands) {
        schedule.send(vector.source.block(other, ranks), other);
    }
    schedule.next_round();

    let own = vector.map(|span| span.block(rank, ranks));
    // The totals of the complete subtrees so far, from the left, and then one result.
    let (mut subtrees, room) = (0, |index: usize| scratch(1 + index, own.source));
    // In place, the output cannot be written before this rank's operand has been used.
    let own_result = scratch(0, own.source);
    for last in 0..operands {
        let mut value = scan.operand(last, own.source);
        for _ in 0..last.trailing_ones() {
            subtrees -= 1;
            schedule.combine(room(subtrees), [Local(room(subtrees)), value]);
            value = Local(room(subtrees));
        }
        schedule.combine(room(subtrees), [value]);
        let mut result = room(subtrees);
        subtrees += 1;
        for left in (0..subtrees - 1).rev() {
            schedule.combine(room(subtrees), [Local(room(left)), Local(result)]);
            result = room(subtrees);
        }
        match last + 1 - scan.reach(0) {
            owner if owner == rank => schedule.combine(own_result, [Local(result)]),
            owner => schedule.send(result, owner),
        }
    }
    schedule.next_round();

    if scan.reach(rank) > 0 {
        schedule.combine(own.target, [Local(own_result)]);
        others.for_each(|other| schedule.receive(vector.target.block(other, ranks), other));
    }
}

/// The `index`th place for the elements of `span`.
fn scratch(index: usize, span: Span) -> Span {
    Span { buffer: Buffer::Scratch, start: index * Schedule::WHOLE + span.start, ..span }
}
