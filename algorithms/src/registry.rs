//! The one list of algorithms, which drives selection, the tests and the command line.

use crate::builder::Builder;
use crate::builders::{self, direct, direct_scatter, hosts, rabenseifner, recursive_doubling};
use crate::builders::{ring, trees};
use crate::check::Goal;
use crate::group::Vector;
use crate::placement::Placement;
use crate::schedule::{Buffer, Schedule, Span};
use std::fmt;

/// Every algorithm. Where two cost the same, selection takes the earlier.
pub static ALGORITHMS: &[Algorithm] = &[
    Algorithm::allreduce("direct", direct::allreduce),
    Algorithm::allreduce("direct-scatter", direct_scatter::allreduce),
    Algorithm::allreduce("recursive-doubling", recursive_doubling::allreduce),
    Algorithm::allreduce("rabenseifner", rabenseifner::allreduce),
    Algorithm { order: Order::Any, ..Algorithm::allreduce("ring", ring::allreduce) },
    Algorithm::reduce("direct", direct::reduce),
    Algorithm::reduce("direct-scatter", direct_scatter::reduce),
    Algorithm::reduce("binomial", trees::binomial),
    Algorithm::reduce("pipelined-tree", trees::pipelined),
    Algorithm::reduce("rabenseifner", rabenseifner::reduce),
    Algorithm::barrier("direct", direct::allreduce),
    Algorithm::barrier("recursive-doubling", recursive_doubling::allreduce),
];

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

/// The kinds of call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Collective {
    /// Every rank gets the reduction of all ranks' vectors.
    Allreduce,
    /// The root gets the reduction of all ranks' vectors.
    Reduce,
    /// No rank leaves before all have entered: an allreduce of nothing.
    Barrier,
}

/// The order in which operands combine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// By the [reduction tree](crate::tree).
    Tree,
    /// Each once, in an order that depends on the element's position.
    Any,
}

/// All that a schedule depends on, besides the algorithm and the rank.
#[derive(Clone, Copy, Debug)]
pub struct Shape<'a> {
    /// The ranks, and which of them share a host.
    pub placement: &'a Placement,
    /// The number of elements in the vector.
    pub len: usize,
    /// The rank that gets the result of a reduce. Other collectives ignore it.
    pub root: usize,
}

#[derive(Debug)]
enum Build {
    Allreduce(builders::Allreduce),
    Reduce(builders::Reduce),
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
        let Shape { placement, len, root } = *shape;
        let gets_result = self.goal(shape).root.is_none_or(|root| root == rank);
        let vector = Vector {
            source: Span::whole(Buffer::Input, len),
            target: Span::whole(if gets_result { Buffer::Output } else { Buffer::Scratch }, len),
        };
        let mut schedule = Builder::default();
        match self.build {
            Build::Allreduce(build) => {
                hosts::allreduce(&mut schedule, placement, rank, vector, build)
            }
            Build::Reduce(build) => {
                hosts::reduce(&mut schedule, placement, rank, vector, root, build)
            }
        }
        schedule.finish()
    }

    /// What the ranks' schedules must achieve together, for the [checker](crate::check()).
    pub fn goal<'a>(&self, shape: &Shape<'a>) -> Goal<'a> {
        let root = (self.collective == Collective::Reduce).then_some(shape.root);
        Goal { placement: shape.placement, len: shape.len, root, order: self.order }
    }

    const fn allreduce(name: &'static str, build: builders::Allreduce) -> Self {
        let build = Build::Allreduce(build);
        Self { name, collective: Collective::Allreduce, order: Order::Tree, build }
    }

    const fn reduce(name: &'static str, build: builders::Reduce) -> Self {
        Self {
            name,
            collective: Collective::Reduce,
            order: Order::Tree,
            build: Build::Reduce(build),
        }
    }

    const fn barrier(name: &'static str, build: builders::Allreduce) -> Self {
        Self { collective: Collective::Barrier, ..Self::allreduce(name, build) }
    }
}

impl fmt::Display for Collective {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Allreduce => "allreduce",
            Self::Reduce => "reduce",
            Self::Barrier => "barrier",
        })
    }
}
