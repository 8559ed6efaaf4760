//! Runs an algorithm within each run of ranks that share a host, and then across the runs.

use super::{Allreduce, Partial, Rooted, direct_scatter};
use crate::builder::Builder;
use crate::group::{Group, Vector};
use crate::placement::Placement;
use crate::schedule::Span;
use crate::tree;

/// The most ranks of a run that talk to other hosts. More would only make the messages small.
pub(crate) const SPOKESMEN: usize = 16;
/// The longest run in which each spokesman sends to every rank.
const SMALL_RUN: usize = 4;

/// The first few ranks of each run, its `spokesmen`, take one block each across the hosts. So a
/// host's link carries what one rank's would. `first` brings them those, if it is not `algorithm`.
pub(crate) fn allreduce(
    schedule: &mut Builder,
    placement: &Placement,
    rank: usize,
    vector: Vector,
    (first, algorithm): (Option<Partial>, Allreduce),
    spokesmen: usize,
) {
    let run = placement.run_of(rank);
    let (block, blocks) =
        (rank - placement.run(run).start, placement.run_lengths()[0].min(spokesmen));
    let vector = within_runs(schedule, placement, rank, vector, |schedule, group, vector| {
        match first.filter(|_| placement.runs() > 1) {
            Some(first) => first(schedule, group, vector, blocks),
            None => algorithm(schedule, group, vector),
        }
    });
    if placement.runs() == 1 {
        return;
    }
    let across = Group {
        size: placement.runs(),
        me: (block < blocks).then_some(run),
        rank_of: &|run| placement.run(run).start + block,
    };
    algorithm(schedule, across, vector.map(|span| span.block(block % blocks, blocks)));
    within_runs(schedule, placement, rank, vector, |schedule, group, vector| {
        let allgather = if group.size <= SMALL_RUN { direct_scatter::allgather } else { spread };
        allgather(schedule, group, vector.target, blocks);
    });
}

/// Brings every block to every member, in few messages. The first `blocks` members hold one each,
/// double what they hold at each hop, and then double those who hold all.
fn spread(schedule: &mut Builder, group: Group, target: Span, blocks: usize) {
    // So many blocks from the first on, which may wrap round.
    let pieces = |first: usize, count: usize| {
        let ranges = [first..blocks.min(first + count), 0..(first + count).saturating_sub(blocks)];
        ranges
            .into_iter()
            .filter(|range| !range.is_empty())
            .map(|range| target.blocks(range, blocks))
    };
    for held in tree::distances(blocks) {
        let (holder, more) = (group.me.filter(|&me| me < blocks), usize::min(held, blocks - held));
        if let Some(me) = holder {
            pieces(me, more)
                .for_each(|span| schedule.send(span, group.rank((me + blocks - held) % blocks)));
        }
        schedule.next_round();
        if let Some(ahead) = holder.map(|me| (me + held) % blocks) {
            pieces(ahead, more).for_each(|span| schedule.receive(span, group.rank(ahead)));
        }
    }
    for served in (0..tree::height(group.size.div_ceil(blocks))).map(|level| blocks << level) {
        if let Some(me) = group.me.filter(|&me| me < served && me + served < group.size) {
            schedule.send(target, group.rank(me + served));
        }
        schedule.next_round();
        if let Some(me) = group.me.filter(|me| (served..2 * served).contains(me)) {
            schedule.receive(target, group.rank(me - served));
        }
    }
}

/// A rank's view of a call with a root. The root leads its own run, and the first rank any other.
#[derive(Clone, Copy)]
pub(crate) struct Leaders<'a> {
    pub placement: &'a Placement,
    pub rank: usize,
    pub root: usize,
    pub algorithm: Rooted,
}

impl Leaders<'_> {
    pub fn reduce(self, schedule: &mut Builder, vector: Vector) {
        let vector = self.within(schedule, vector);
        self.across(schedule, vector);
    }

    /// The root copies its own vector last, when nobody is waiting for it.
    pub fn broadcast(self, schedule: &mut Builder, vector: Vector) {
        self.across(schedule, vector);
        self.within(schedule, if self.rank == self.root { vector } else { vector.advanced() });
        if self.rank == self.root && self.placement.ranks() > 1 {
            schedule.copy(vector.source, vector.target);
        }
    }

    fn of(self, run: usize) -> usize {
        let ranks = self.placement.run(run);
        if ranks.contains(&self.root) { self.root } else { ranks.start }
    }

    fn within(self, schedule: &mut Builder, vector: Vector) -> Vector {
        let (placement, run) = (self.placement, self.placement.run_of(self.rank));
        within_runs(schedule, placement, self.rank, vector, |schedule, group, vector| {
            let leader = group.me.map_or(0, |_| self.of(run) - placement.run(run).start);
            (self.algorithm)(schedule, group, vector, leader);
        })
    }

    fn across(self, schedule: &mut Builder, vector: Vector) {
        let (placement, run) = (self.placement, self.placement.run_of(self.rank));
        let me = (self.rank == self.of(run)).then_some(run);
        let leaders = Group { size: placement.runs(), me, rank_of: &|run| self.of(run) };
        if leaders.size > 1 {
            (self.algorithm)(schedule, leaders, vector, placement.run_of(self.root));
        }
    }
}

/// Runs `phase` in every run of two or more, and returns the vector as that leaves it.
pub(super) fn within_runs(
    schedule: &mut Builder,
    placement: &Placement,
    rank: usize,
    vector: Vector,
    phase: impl Fn(&mut Builder, Group, Vector),
) -> Vector {
    let run = placement.run(placement.run_of(rank));
    let lengths = placement.run_lengths().iter().filter(|&&length| length > 1);
    schedule.side_by_side(lengths, |schedule, &size| {
        let me = (size == run.len()).then_some(rank - run.start);
        phase(schedule, Group { size, me, rank_of: &|member| run.start + member }, vector);
    });
    if placement.ranks() == 1 {
        schedule.copy(vector.source, vector.target);
    }
    if run.len() > 1 { vector.advanced() } else { vector }
}
