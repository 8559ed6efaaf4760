//! One rank's edges in a graph.

/// The ranks that one rank takes blocks from and gives blocks to, in the order of its buffers.
/// `None` holds a block's place, as at the edge of a grid.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Neighbours {
    /// One for each block of the output.
    pub sources: Vec<Option<usize>>,
    /// One for each block of an alltoall's input.
    pub destinations: Vec<Option<usize>>,
    /// Several edges between two ranks pair off in order or, if this is set, with each two
    /// destinations swapped. In a grid that wraps, what goes down an axis must arrive as from above.
    pub mirrored: bool,
    /// The most destinations that any rank of the graph has.
    pub degree: usize,
    /// The most edges that lead from any one rank of the graph to another.
    pub parallel: usize,
}

impl Neighbours {
    /// Each outgoing edge's place and rank, in the order that they pair off.
    pub(crate) fn outgoing(&self) -> impl Iterator<Item = (usize, usize)> {
        let count = self.destinations.len();
        let places =
            (0..count).map(move |at| if self.mirrored { (at ^ 1).min(count - 1) } else { at });
        places.filter_map(|place| Some((place, self.destinations[place]?)))
    }

    /// Each incoming edge's place and rank.
    pub(crate) fn incoming(&self) -> impl Iterator<Item = (usize, usize)> {
        self.sources.iter().enumerate().filter_map(|(place, source)| Some((place, (*source)?)))
    }

    /// The edges from `rank` to itself, as their outgoing and incoming places.
    pub fn loops(&self, rank: usize) -> impl Iterator<Item = (usize, usize)> {
        let own = move |(place, peer)| (peer == rank).then_some(place);
        self.outgoing().filter_map(own).zip(self.incoming().filter_map(own))
    }
}
