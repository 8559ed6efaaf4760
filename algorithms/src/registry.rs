//! The one list of algorithms, which drives selection, the tests and the command line.

use crate::builder::Builder;
use crate::builders::scan::{self, Scan};
use crate::builders::{
    self, Ranks, allgather, alltoall, broadcast, direct, direct_scatter, gather,
};
use crate::builders::{hosts, neighbours, rabenseifner, recursive_doubling, reduce_scatter};
use crate::builders::{ring, trees};
use crate::check::Goal;
use crate::collective::Collective::{self, *};
use crate::collective::Unit;
use crate::group::Vector;
use crate::neighbours::Neighbours;
use crate::placement::Placement;
use crate::schedule::{Buffer, Schedule, Span};
use Build::{Blocks, FromRoot, InTiers, OnGraph, Prefixes, ToAll, ToRoot, WholeRuns};

/// Every algorithm. Where two cost the same, selection takes the earlier.
pub static ALGORITHMS: &[Algorithm] = &[
    line(Allreduce, "direct", ToAll(direct::allreduce)),
    line(
        Allreduce,
        "direct-scatter",
        InTiers(direct_scatter::reduce_scatter, direct_scatter::allreduce),
    ),
    line(Allreduce, "recursive-doubling", ToAll(recursive_doubling::allreduce)),
    line(Allreduce, "rabenseifner", InTiers(rabenseifner::reduce_scatter, rabenseifner::allreduce)),
    line(Allreduce, "by-host", BY_HOST),
    Algorithm { order: Order::Any, ..line(Allreduce, "ring", ToAll(ring::allreduce)) },
    line(Reduce, "direct", ToRoot(direct::reduce)),
    line(Reduce, "direct-scatter", ToRoot(direct_scatter::reduce)),
    line(Reduce, "binomial", ToRoot(trees::binomial)),
    line(Reduce, "pipelined-tree", ToRoot(trees::pipelined)),
    line(Reduce, "rabenseifner", ToRoot(rabenseifner::reduce)),
    line(Barrier, "direct", ToAll(direct::allreduce)),
    line(Barrier, "recursive-doubling", ToAll(recursive_doubling::allreduce)),
    line(Barrier, "by-host", BY_HOST),
    line(Broadcast, "direct", FromRoot(broadcast::direct)),
    line(Broadcast, "direct-scatter", FromRoot(broadcast::scatter)),
    line(Broadcast, "binomial", FromRoot(broadcast::binomial)),
    line(Broadcast, "pipelined-tree", FromRoot(broadcast::pipelined)),
    line(Broadcast, "chain", FromRoot(broadcast::chain)),
    line(Collective::Scan, "direct", Prefixes(scan::direct)),
    line(Collective::Scan, "direct-scatter", Prefixes(scan::scatter)),
    line(Collective::Scan, "binomial", Prefixes(scan::binomial)),
    line(Collective::Scan, "recursive-doubling", Prefixes(scan::doubling)),
    line(Collective::Scan, "chain", Prefixes(scan::chain)),
    line(Exscan, "direct", Prefixes(scan::direct)),
    line(Exscan, "direct-scatter", Prefixes(scan::scatter)),
    line(Exscan, "binomial", Prefixes(scan::binomial)),
    line(Exscan, "recursive-doubling", Prefixes(scan::doubling)),
    line(Exscan, "chain", Prefixes(scan::chain)),
    line(Gather, "direct", Blocks(gather::gather_direct)),
    line(Gather, "binomial", Blocks(gather::gather_binomial)),
    line(Gather, "by-host", WholeRuns(gather::gather_by_host)),
    line(Gatherv, "direct", Blocks(gather::gather_direct)),
    line(Scatter, "direct", Blocks(gather::scatter_direct)),
    line(Scatter, "binomial", Blocks(gather::scatter_binomial)),
    line(Scatter, "by-host", WholeRuns(gather::scatter_by_host)),
    line(Scatterv, "direct", Blocks(gather::scatter_direct)),
    line(Allgather, "direct", Blocks(allgather::direct)),
    line(Allgather, "bruck", Blocks(allgather::bruck)),
    line(Allgather, "ring", Blocks(allgather::ring)),
    line(Allgatherv, "direct", Blocks(allgather::direct)),
    line(Allgatherv, "bruck", Blocks(allgather::bruck)),
    line(Allgatherv, "ring", Blocks(allgather::ring)),
    line(Alltoall, "direct", Blocks(alltoall::direct)),
    line(Alltoall, "bruck", Blocks(alltoall::bruck)),
    line(Alltoall, "pairwise", Blocks(alltoall::pairwise)),
    line(Alltoallv, "direct", Blocks(alltoall::direct)),
    line(Alltoallv, "pairwise", Blocks(alltoall::pairwise)),
    line(ReduceScatterBlock, "direct", Blocks(reduce_scatter::direct)),
    line(ReduceScatterBlock, "recursive-halving", Blocks(reduce_scatter::halving)),
    line(ReduceScatter, "direct", Blocks(reduce_scatter::direct)),
    line(ReduceScatter, "recursive-halving", Blocks(reduce_scatter::halving)),
    line(NeighborAllgather, "direct", OnGraph(neighbours::allgather)),
    line(NeighborAlltoall, "direct", OnGraph(neighbours::alltoall)),
];

/// Within a host a hop costs less than a few messages, and between hosts more.
const BY_HOST: Build = InTiers(
    |schedule, group, vector, _| recursive_doubling::allreduce(schedule, group, vector),
    direct::allreduce,
);

/// One way to carry out one collective.
#[derive(Debug)]
pub struct Algorithm {
    /// Its name, in kebab case. Algorithms of different collectives may share one.
    pub name: &'static str,
    /// The collective that it carries out.
    pub collective: Collective,
    /// The order in which it combines operands.
    pub order: Order,
    build: Build,
}

/// The order in which operands combine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// By the [reduction tree](crate::tree), or a scan's.
    Tree,
    /// Each once, in an order that depends on the element's position.
    Any,
}

/// All that a schedule depends on, besides the algorithm and the rank.
#[derive(Clone, Copy, Debug)]
pub struct Shape<'a> {
    /// The ranks, and which of them share a host.
    pub placement: &'a Placement,
    /// The number of elements in the vector. Schedules whose spans count blocks ignore it.
    pub len: usize,
    /// The root, for the collectives that have one.
    pub root: usize,
    /// The rank's edges, for the collectives on a graph.
    pub neighbours: Option<&'a Neighbours>,
}

#[derive(Debug)]
enum Build {
    ToAll(builders::Allreduce),
    /// The same, but for the first phase where there are several runs.
    InTiers(builders::Partial, builders::Allreduce),
    ToRoot(builders::Rooted),
    FromRoot(builders::Rooted),
    Prefixes(fn(&mut Builder, Scan)),
    Blocks(fn(&mut Builder, Ranks)),
    /// The same, where one message has the blocks of a whole run, unless that is the root's.
    WholeRuns(fn(&mut Builder, Ranks)),
    OnGraph(fn(&mut Builder, usize, &Neighbours)),
}

const fn line(collective: Collective, name: &'static str, build: Build) -> Algorithm {
    Algorithm { name, collective, order: Order::Tree, build }
}

impl<'a> Shape<'a> {
    /// With root 0 and no graph.
    pub fn new(placement: &'a Placement, len: usize) -> Self {
        Self { placement, len, root: 0, neighbours: None }
    }
}

impl Algorithm {
    /// The algorithms of one collective.
    pub fn of(collective: Collective) -> impl Iterator<Item = &'static Self> {
        ALGORITHMS.iter().filter(move |algorithm| algorithm.collective == collective)
    }

    /// The algorithm of `collective` that has this name.
    pub fn find(collective: Collective, name: &str) -> Option<&'static Self> {
        Self::of(collective).find(|algorithm| algorithm.name == name)
    }

    /// Every distinct name, sorted.
    pub fn names() -> Vec<&'static str> {
        let mut names: Vec<_> = ALGORITHMS.iter().map(|algorithm| algorithm.name).collect();
        names.sort_unstable();
        names.dedup();
        names
    }

    /// What `rank` does.
    ///
    /// # Panics
    /// If `rank` or the root is not one of the placement's ranks.
    pub fn schedule(&self, shape: &Shape, rank: usize) -> Schedule {
        self.fit(self.outline(shape, rank), shape.len)
    }

    pub(crate) fn fit(&self, outline: Schedule, len: usize) -> Schedule {
        if self.collective.unit() == Unit::Element { outline.scaled(len) } else { outline }
    }

    /// What `rank` does, in a form that is right at any length.
    pub(crate) fn outline(&self, shape: &Shape, rank: usize) -> Schedule {
        let Shape { placement, len, root, neighbours } = *shape;
        let (ranks, gets_result) = (placement.ranks(), self.collective != Reduce || root == rank);
        let whole = |buffer| Span::whole(buffer, Schedule::WHOLE);
        let vector = Vector {
            source: whole(Buffer::Input),
            target: whole(if gets_result { Buffer::Output } else { Buffer::Scratch }),
        };
        let leaders = |algorithm| hosts::Leaders { placement, rank, root, algorithm };
        let spokesmen = if len > 1 { hosts::SPOKESMEN } else { 1 };
        let mut builder = Builder::default();
        let schedule = &mut builder;
        match self.build {
            ToAll(build) => {
                hosts::allreduce(schedule, placement, rank, vector, (None, build), spokesmen)
            }
            InTiers(first, build) => {
                hosts::allreduce(schedule, placement, rank, vector, (Some(first), build), spokesmen)
            }
            ToRoot(build) => leaders(build).reduce(schedule, vector),
            FromRoot(build) => leaders(build).broadcast(schedule, vector),
            Prefixes(build) => {
                build(schedule, Scan { rank, ranks, vector, inclusive: self.collective != Exscan })
            }
            Blocks(build) | WholeRuns(build) => {
                build(schedule, Ranks { placement, size: ranks, me: rank, root })
            }
            OnGraph(build) => neighbours.into_iter().for_each(|graph| build(schedule, rank, graph)),
        }
        builder.finish()
    }

    /// A root that gives messages as long as any does.
    pub(crate) fn hardest_root(&self, placement: &Placement) -> usize {
        let runs = (0..placement.runs()).map(|run| placement.run(run));
        let shortest =
            runs.min_by_key(ExactSizeIterator::len).filter(|_| matches!(self.build, WholeRuns(_)));
        shortest.map_or(0, |run| run.start)
    }

    /// Whether the hosts decide which ranks send more than one message in a round.
    pub(crate) fn follows_hosts(&self) -> bool {
        matches!(self.build, ToAll(_) | InTiers(..) | ToRoot(_) | FromRoot(_))
            || matches!(self.collective, ReduceScatter | ReduceScatterBlock)
    }

    /// What the ranks' schedules must achieve together, for the [checker](crate::check()).
    pub fn goal<'a>(&self, shape: &Shape<'a>) -> Goal<'a> {
        let Shape { placement, len, root, .. } = *shape;
        Goal { collective: self.collective, placement, len, root, order: self.order, graph: &[] }
    }
}
