//! Recursive vector halving with distance doubling, and its two inverses. For powers of two.
//!
//! Pairing neighbours first is what keeps the reduction tree. It leaves the blocks in bit-reversed
//! order, which the inverses undo by retracing the same pairs.

use crate::builder::Builder;
use crate::group::{Group, Vector};
use crate::schedule::Span;

/// Cuts one of so many parts from a span.
type Cut<'a> = &'a dyn Fn(Span, usize, usize) -> Span;

/// The part that a member ends with, and the member that a part ends at.
pub(super) fn reversed(member: usize, members: usize) -> usize {
    member.reverse_bits().unbounded_shr(usize::BITS - members.ilog2())
}

/// Leaves each member with one finished block of the target.
pub(super) fn reduce_scatter(schedule: &mut Builder, group: Group, vector: Vector) {
    reduce_scatter_by(schedule, group, vector, &Span::block);
}

/// Like `reduce_scatter`, where the blocks are not equal.
pub(super) fn reduce_scatter_by(
    schedule: &mut Builder,
    group: Group,
    mut vector: Vector,
    cut: Cut,
) {
    for level in 0..group.size.ilog2() {
        let split = Split::at(group, level, cut);
        if let Some(split) = split {
            schedule.send(split.theirs(vector.source), group.rank(split.partner));
        }
        schedule.next_round();
        if let Some(split) = split {
            let pair = [split.me.min(split.partner), split.me.max(split.partner)];
            let operands = pair.map(|member| group.operand(member, split.mine(vector.source)));
            schedule.combine(split.mine(vector.target), operands);
            vector = vector.advanced();
        }
    }
}

/// Recursive doubling: brings every block to every member.
pub(super) fn allgather(schedule: &mut Builder, group: Group, target: Span) {
    retrace(schedule, group, target, |_, _| true);
}

/// A binomial gather: brings every block to `root`.
pub(super) fn gather(schedule: &mut Builder, group: Group, target: Span, root: usize) {
    retrace(schedule, group, target, |member, level| member >> level == root >> level);
}

/// Joins the halves again, at each level on the members that `collects` picks.
fn retrace(
    schedule: &mut Builder,
    group: Group,
    target: Span,
    collects: impl Fn(usize, u32) -> bool,
) {
    for level in (0..group.size.ilog2()).rev() {
        let split = Split::at(group, level, &Span::block);
        if let Some(split) = split.filter(|split| collects(split.partner, level)) {
            schedule.send(split.mine(target), group.rank(split.partner));
        }
        schedule.next_round();
        if let Some(split) = split.filter(|split| collects(split.me, level)) {
            schedule.receive(split.theirs(target), group.rank(split.partner));
        }
    }
}

/// How two partners share out, at one level, the part of the vector that both hold.
#[derive(Clone, Copy)]
struct Split<'a> {
    cut: Cut<'a>,
    me: usize,
    partner: usize,
    level: u32,
}

impl<'a> Split<'a> {
    fn at(group: Group, level: u32, cut: Cut<'a>) -> Option<Self> {
        group.me.map(|me| Self { cut, me, partner: me ^ (1 << level), level })
    }

    fn mine(self, vector: Span) -> Span {
        self.share(self.me, vector)
    }

    fn theirs(self, vector: Span) -> Span {
        self.share(self.partner, vector)
    }

    fn share(self, member: usize, vector: Span) -> Span {
        let parts = 2 << self.level;
        (self.cut)(vector, reversed(member, parts), parts)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::schedule::Buffer;

    #[test]
    fn blocks_end_in_bit_reversed_order() {
        let last_split = |me| Split { cut: &Span::block, me, partner: me ^ 4, level: 2 };
        let blocks = (0..8).map(|me| last_split(me).mine(Span::whole(Buffer::Output, 8)).start);
        assert_eq!(blocks.collect::<Vec<_>>(), [0, 4, 2, 6, 1, 5, 3, 7]);
    }
}
