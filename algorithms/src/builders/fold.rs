//! Lets an algorithm for a power of two serve any number of ranks, by the reduction tree's pairs.
//!
//! Cost: one hop before the algorithm and, for allreduce, one after. Each moves n.

use crate::builder::Builder;
use crate::group::{Group, Vector};
use crate::tree::Fold;

/// Runs `allreduce` on the core, and hands the result back to the members that folded away.
pub(super) fn around(
    schedule: &mut Builder,
    group: Group,
    vector: Vector,
    allreduce: impl FnOnce(&mut Builder, Group, Vector),
) {
    before(schedule, group, vector, 0, |schedule, core, vector, _| {
        allreduce(schedule, core, vector);
    });
    if group.size.is_power_of_two() {
        return;
    }
    let pair = pair(group);
    if let Some([first, second]) = pair
        && group.me == Some(first)
    {
        schedule.send(vector.target, group.rank(second));
    }
    schedule.next_round();
    if let Some([first, second]) = pair
        && group.me == Some(second)
    {
        schedule.receive(vector.target, group.rank(first));
    }
}

/// Runs `reduce` on the core. A pair's seat goes to the root if it is one of the two, and
/// otherwise to the first.
pub(super) fn before(
    schedule: &mut Builder,
    group: Group,
    mut vector: Vector,
    root: usize,
    reduce: impl FnOnce(&mut Builder, Group, Vector, usize),
) {
    let fold = Fold::of(group.size);
    let holder = |seat| if seat == fold.seat(root) { root } else { fold.members(seat).start };
    let seat = group.me.map(|me| fold.seat(me));
    let seated = seat.filter(|&seat| group.me == Some(holder(seat)));

    if fold.pairs > 0 {
        if let (Some(seat), None) = (seat, seated) {
            schedule.send(vector.source, group.rank(holder(seat)));
        }
        schedule.next_round();
        if let (Some(pair), Some(_)) = (pair(group), seated) {
            schedule.combine(vector.target, pair.map(|one| group.operand(one, vector.source)));
            vector = vector.advanced();
        }
    }
    let core = Group { size: fold.seats, me: seated, rank_of: &|seat| group.rank(holder(seat)) };
    reduce(schedule, core, vector, fold.seat(root));
}

/// The pair that this rank is in, if any.
fn pair(group: Group) -> Option<[usize; 2]> {
    let fold = Fold::of(group.size);
    let members = fold.members(fold.seat(group.me?));
    (members.len() == 2).then_some([members.start, members.start + 1])
}
