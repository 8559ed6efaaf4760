//! The kinds of call, and how each divides its buffers.

use std::fmt;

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
    /// Every rank gets the root's vector.
    Broadcast,
    /// Each rank gets the reduction of its own vector and those of the ranks below it.
    Scan,
    /// Each rank but the first gets the reduction of the vectors of the ranks below it.
    Exscan,
    /// The root gets every rank's block.
    Gather,
    /// The same, with blocks of any lengths.
    Gatherv,
    /// Each rank gets its block of the root's.
    Scatter,
    /// The same, with blocks of any lengths.
    Scatterv,
    /// Every rank gets every rank's block.
    Allgather,
    /// The same, with blocks of any lengths.
    Allgatherv,
    /// Each rank gets its block of every rank's.
    Alltoall,
    /// The same, with blocks of any lengths.
    Alltoallv,
    /// Each rank gets its block of the reduction of all ranks' vectors.
    ReduceScatterBlock,
    /// The same, with blocks of any lengths.
    ReduceScatter,
    /// Each rank gets the block of each of its sources, of any length.
    NeighborAllgather,
    /// Each rank gets its block of each of its sources', of any length.
    NeighborAlltoall,
}

/// What a collective's spans count, and who knows how long that is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    /// Elements of one vector.
    Element,
    /// Blocks of one length.
    EqualBlock,
    /// Blocks whose lengths all ranks know.
    KnownBlock,
    /// Blocks whose lengths only their sender and receiver know. Steps take one block each, and
    /// after the first segment a step whose block has run out is skipped.
    PrivateBlock,
}

impl Unit {
    /// The length that selection goes by. Rounding lets one plan serve counts that keep changing.
    #[inline]
    pub fn rounded(self, longest: usize) -> usize {
        match self {
            Self::KnownBlock => longest.checked_next_power_of_two().unwrap_or(usize::MAX),
            _ => longest,
        }
    }
}

impl Collective {
    /// Every kind.
    pub fn all() -> impl Iterator<Item = Self> {
        crate::ALGORITHMS.chunk_by(|a, b| a.collective == b.collective).map(|own| own[0].collective)
    }

    /// The one that is displayed so.
    pub fn named(name: &str) -> Option<Self> {
        Self::all().find(|collective| collective.to_string() == name)
    }

    /// What its spans count.
    #[inline]
    pub fn unit(self) -> Unit {
        use Collective::*;
        match self {
            Allreduce | Reduce | Barrier | Broadcast | Scan | Exscan => Unit::Element,
            Gather | Scatter | Allgather | Alltoall | ReduceScatterBlock => Unit::EqualBlock,
            Allgatherv | ReduceScatter => Unit::KnownBlock,
            Gatherv | Scatterv | Alltoallv | NeighborAllgather | NeighborAlltoall => {
                Unit::PrivateBlock
            }
        }
    }

    /// The blocks in the input and in the output of `rank`, where a vector counts as one. Those of
    /// a collective on a graph depend on the graph.
    #[inline]
    pub fn blocks(self, rank: usize, ranks: usize, root: usize) -> [usize; 2] {
        use Collective::*;
        let at_root = usize::from(rank == root);
        match self {
            Barrier | NeighborAllgather | NeighborAlltoall => [0, 0],
            Allreduce | Scan => [1, 1],
            Exscan => [1, rank.min(1)],
            Reduce => [1, at_root],
            Broadcast => [at_root, 1],
            Gather | Gatherv => [1, at_root * ranks],
            Scatter | Scatterv => [at_root * ranks, 1],
            Allgather | Allgatherv => [1, ranks],
            Alltoall | Alltoallv => [ranks, ranks],
            ReduceScatterBlock | ReduceScatter => [ranks, 1],
        }
    }

    /// Whether it has a root.
    #[inline]
    pub fn is_rooted(self) -> bool {
        use Collective::*;
        matches!(self, Reduce | Broadcast | Gather | Gatherv | Scatter | Scatterv)
    }

    /// Whether a sender may hear nothing back, and so run ahead.
    pub(crate) fn is_one_way(self) -> bool {
        self.is_rooted() || self.is_scan()
    }

    pub(crate) fn is_scan(self) -> bool {
        matches!(self, Self::Scan | Self::Exscan)
    }

    /// Whether it has an operator.
    #[inline]
    pub fn reduces(self) -> bool {
        use Collective::*;
        matches!(self, Allreduce | Reduce | Scan | Exscan | ReduceScatterBlock | ReduceScatter)
    }

    /// Whether it runs on a graph.
    #[inline]
    pub fn has_neighbours(self) -> bool {
        matches!(self, Self::NeighborAllgather | Self::NeighborAlltoall)
    }
}

/// Its name, in kebab case.
impl fmt::Display for Collective {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        format!("{self:?}").char_indices().try_for_each(|(at, letter)| {
            let dash = if at > 0 && letter.is_uppercase() { "-" } else { "" };
            write!(f, "{dash}{}", letter.to_ascii_lowercase())
        })
    }
}
