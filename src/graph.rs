//! Who is whose neighbour.

use crate::call::{Allreduce, Alltoall};
use crate::engine::Place;
use crate::op::Max;
use crate::signature::Purpose;
use crate::{Communicator, Error};
use raben_algorithms::Neighbours;
use std::sync::Arc;

/// One rank's edges in a graph over a communicator's ranks, for the neighbourhood collectives.
#[derive(Clone, Debug)]
pub struct Graph(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    edges: Arc<Neighbours>,
    number: usize,
    communicator: Arc<str>,
}

/// Ranks laid out in a box, with the last dimension running fastest.
///
/// ```
/// use raben::Grid;
///
/// let grid = Grid::balanced(6, &[true, false]);
/// assert_eq!((grid.lengths(), grid.coordinates(3)), (vec![3, 2], vec![1, 1]));
///
/// raben::threads(6, |mut world| {
///     let graph = world.cartesian(&grid)?;
///     let mut around = [9; 4];
///     world.neighbor_allgather_into(&[world.rank()], &mut around, &graph)?;
///     assert!(world.rank() != 0 || around == [4, 2, 9, 1]);
///     Ok(())
/// })?;
/// # Ok::<(), raben::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Grid(Vec<(usize, bool)>);

impl Graph {
    /// The rank that each block of an output comes from. A block with none is left alone.
    pub fn sources(&self) -> &[Option<usize>] {
        &self.0.edges.sources
    }

    /// The rank that each block of an alltoall's input goes to.
    pub fn destinations(&self) -> &[Option<usize>] {
        &self.0.edges.destinations
    }

    pub(crate) fn number(&self) -> usize {
        self.0.number
    }

    pub(crate) fn edges(&self, place: Place) -> Result<&Neighbours, Error> {
        let is_ours = self.0.communicator.as_ptr().addr() == place.identity;
        is_ours
            .then_some(&*self.0.edges)
            .ok_or_else(|| Error::argument("the graph belongs to another communicator"))
    }
}

impl Grid {
    /// With a length for each dimension, and whether it wraps round.
    pub fn new(dimensions: &[(usize, bool)]) -> Self {
        Self(dimensions.into())
    }

    /// Of `ranks` ranks, with lengths that are near each other and do not grow.
    pub fn balanced(ranks: usize, wraps: &[bool]) -> Self {
        let (mut lengths, mut left) = (Vec::new(), ranks);
        for dimensions in (1..=wraps.len() as u32).rev() {
            let is_enough =
                |&len: &usize| len.saturating_pow(dimensions) >= left && left.is_multiple_of(len);
            lengths.push((1..left).find(is_enough).unwrap_or(left));
            left /= lengths[lengths.len() - 1].max(1);
        }
        lengths.sort_unstable_by(|a, b| b.cmp(a));
        Self(lengths.into_iter().zip(wraps.iter().copied()).collect())
    }

    /// The length of each dimension.
    pub fn lengths(&self) -> Vec<usize> {
        self.0.iter().map(|&(len, _)| len).collect()
    }

    /// Where a rank lies.
    pub fn coordinates(&self, rank: usize) -> Vec<usize> {
        let at = |axis: usize| rank / self.stride(axis).max(1) % self.0[axis].0.max(1);
        (0..self.0.len()).map(at).collect()
    }

    /// The rank so many places from `rank` along an axis, unless that is over the edge.
    pub fn shift(&self, rank: usize, axis: usize, places: isize) -> Option<usize> {
        let &(len, wraps) = self.0.get(axis).filter(|&&(len, _)| len > 0)?;
        let (from, stride) = (self.coordinates(rank)[axis], self.stride(axis));
        let to = from as i128 + places as i128;
        let to = usize::try_from(if wraps { to.rem_euclid(len as i128) } else { to })
            .ok()
            .filter(|&to| to < len)?;
        rank.checked_sub(from * stride)?.checked_add(to.checked_mul(stride)?)
    }

    fn stride(&self, axis: usize) -> usize {
        self.0[axis + 1..].iter().fold(1, |stride, &(len, _)| len.saturating_mul(stride))
    }
}

/// Graphs. Making one is collective.
impl Communicator {
    /// A graph in which this rank takes blocks from `sources` and gives them to `destinations`.
    /// Both ends must list each edge. Up to four may join two ranks, and they pair off in order.
    pub fn graph(&mut self, sources: &[usize], destinations: &[usize]) -> Result<Graph, Error> {
        let [sources, destinations] =
            [sources, destinations].map(|ranks| ranks.iter().copied().map(Some).collect());
        self.agree_on(Neighbours { sources, destinations, mirrored: false, degree: 0 })
    }

    /// The graph of a grid. For each dimension, a rank's neighbours are the one below and the one
    /// above, in that order.
    pub fn cartesian(&mut self, grid: &Grid) -> Result<Graph, Error> {
        let (rank, size, lengths) = (self.rank(), self.size(), grid.lengths());
        if lengths.iter().try_fold(1_usize, |ranks, &len| ranks.checked_mul(len)) != Some(size) {
            return Err(self.channel.refuse(Error::argument(format!(
                "a grid of {lengths:?} does not have {size} ranks"
            ))));
        }
        let around = (0..lengths.len())
            .flat_map(|axis| [-1, 1].map(|places| grid.shift(rank, axis, places)));
        let sources: Vec<_> = around.collect();
        self.agree_on(Neighbours {
            destinations: sources.clone(),
            sources,
            mirrored: true,
            degree: 0,
        })
    }

    fn agree_on(&mut self, mut edges: Neighbours) -> Result<Graph, Error> {
        let [given, taken] = [&edges.destinations, &edges.sources].map(|ranks| self.tally(ranks));
        let (given, taken) = given
            .and_then(|given| Ok((given, taken?)))
            .map_err(|refusal| self.channel.refuse(refusal))?;
        let offered = self.run_for(Purpose::Graph, Alltoall::in_place(given))?;
        // The greatest is a pair of ranks that differ, if there is one.
        let differs = (0..self.size()).rfind(|&peer| offered[peer] != taken[peer]);
        let own = [
            edges.destinations.len(),
            differs.map_or(0, |peer| 1 + peer * self.size() + self.rank()),
        ];
        let [degree, pair] = self.run_for(Purpose::Graph, Allreduce::in_place(own, Max))?;
        if let Some(pair) = pair.checked_sub(1) {
            let (from, to) = (pair / self.size(), pair % self.size());
            return Err(Error::argument(format!(
                "rank {from} and rank {to} list different numbers of edges from the one to the other"
            )));
        }

        (edges.degree, self.graphs) = (degree, self.graphs + 1);
        let (edges, communicator) = (Arc::new(edges), Arc::clone(&self.channel.name));
        self.channel.add_graph(self.graphs, &edges);
        Ok(Graph(Arc::new(Inner { edges, number: self.graphs, communicator })))
    }

    /// How often each rank appears.
    fn tally(&self, ranks: &[Option<usize>]) -> Result<Vec<usize>, Error> {
        let (mut tally, last) = (vec![0; self.size()], self.size() - 1);
        for &rank in ranks.iter().flatten() {
            let out_of_range = || {
                Error::argument(format!(
                    "neighbour {rank} is out of range: the ranks are 0 to {last}"
                ))
            };
            *tally.get_mut(rank).ok_or_else(out_of_range)? += 1;
            if tally[rank] > Neighbours::MAX_PARALLEL && rank != self.rank() {
                return Err(Error::argument(format!(
                    "more than 4 edges join this rank and rank {rank}"
                )));
            }
        }
        Ok(tally)
    }
}
