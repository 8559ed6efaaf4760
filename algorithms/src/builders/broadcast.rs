//! Broadcasts. No operands combine, so ranks are numbered from the root.
//!
//! Cost: `direct` has one hop, in which the root sends n(p-1), or n once on shared memory.
//! `binomial` has ceil(log2 p) hops, and the root sends n at each. `pipelined` has about as many,
//! and no rank sends more than 2n. `scatter` has two hops, and no rank sends more than n.
//! `chain` has p-1 hops, and a rank sends n in one message.

use crate::builder::Builder;
use crate::group::{Group, Vector};
use crate::tree;

pub(crate) fn direct(schedule: &mut Builder, group: Group, vector: Vector, root: usize) {
    down(
        schedule,
        group,
        vector,
        root,
        1,
        |_| (0, 0),
        |me| if me == 0 { (1..group.size).collect() } else { vec![] },
    );
}

pub(crate) fn binomial(schedule: &mut Builder, group: Group, vector: Vector, root: usize) {
    let parent = |child: usize| (child - (1 << child.ilog2()), child.ilog2() as usize);
    let levels = tree::height(group.size);
    let children =
        |me| (0..levels).filter(|level| 1 << level > me).map(|level| me + (1 << level)).collect();
    down(schedule, group, vector, root, levels, parent, children);
}

pub(crate) fn pipelined(schedule: &mut Builder, group: Group, vector: Vector, root: usize) {
    let parent = |child: usize| ((child - 1) / 2, (child + 1).ilog2() as usize - 1);
    down(schedule, group, vector, root, group.size.ilog2() as usize, parent, |me| {
        vec![2 * me + 1, 2 * me + 2]
    });
}

pub(crate) fn chain(schedule: &mut Builder, group: Group, vector: Vector, root: usize) {
    down(
        schedule,
        group,
        vector,
        root,
        group.size - 1,
        |child| (child - 1, child - 1),
        |me| vec![me + 1],
    );
}

/// The root deals one block to each of the others, which share them among themselves.
pub(crate) fn scatter(schedule: &mut Builder, group: Group, vector: Vector, root: usize) {
    let others = Group {
        size: group.size - 1,
        me: group.me.and_then(|me| ((me + group.size - root) % group.size).checked_sub(1)),
        rank_of: &|other| group.rank((root + 1 + other) % group.size),
    };
    for other in 0..if group.me == Some(root) { others.size } else { 0 } {
        schedule.send(vector.source.block(other, others.size), others.rank(other));
    }
    schedule.next_round();
    if let Some(me) = others.me {
        schedule.receive(vector.target.block(me, others.size), group.rank(root));
    }
    super::direct_scatter::allgather(schedule, others, vector.target, others.size);
}

/// Passes the vector down a tree. `parent` gives each member's parent, and the hop between them.
fn down(
    schedule: &mut Builder,
    group: Group,
    vector: Vector,
    root: usize,
    hops: usize,
    parent: impl Fn(usize) -> (usize, usize),
    children: impl Fn(usize) -> Vec<usize>,
) {
    let me = group.me.map(|me| (me + group.size - root) % group.size);
    let rank = |member| group.rank((root + member) % group.size);
    let children: Vec<_> =
        me.into_iter().flat_map(children).filter(|&child| child < group.size).collect();
    for hop in 0..hops {
        for &child in children.iter().filter(|&&child| parent(child).1 == hop) {
            schedule.send(if me == Some(0) { vector.source } else { vector.target }, rank(child));
        }
        schedule.next_round();
        if let Some((parent, _)) = me.filter(|&me| me > 0).map(&parent).filter(|edge| edge.1 == hop)
        {
            schedule.receive(vector.target, rank(parent));
        }
    }
}
