//! Who is whose neighbour.

use crate::call::{Allreduce, Alltoall};
use crate::engine::Place;
use crate::op::Max;
use crate::signature::Purpose;
use crate::{Communicator, Error, Grid};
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

/// Graphs. Making one is collective.
impl Communicator {
    /// A graph in which this rank takes blocks from `sources` and gives them to `destinations`.
    /// Both ends must list each edge. Several may join two ranks, and they pair off in order.
    pub fn graph(&mut self, sources: &[usize], destinations: &[usize]) -> Result<Graph, Error> {
        let [sources, destinations] =
            [sources, destinations].map(|ranks| ranks.iter().copied().map(Some).collect());
        self.agree_on(sources, destinations, None)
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
        self.agree_on(sources.clone(), sources, Some(grid))
    }

    fn agree_on(
        &mut self,
        sources: Vec<Option<usize>>,
        destinations: Vec<Option<usize>>,
        grid: Option<&Grid>,
    ) -> Result<Graph, Error> {
        let [given, taken] = [&destinations, &sources].map(|ranks| self.tally(ranks));
        let (given, taken) = given
            .and_then(|given| Ok((given, taken?)))
            .map_err(|refusal| self.channel.refuse(refusal))?;
        let others = (0..self.size()).filter(|&peer| peer != self.rank());
        let parallel = others.map(|peer| given[peer]).max().unwrap_or(0);
        let offered = self.run_for(Purpose::Graph, Alltoall::in_place(given))?;
        // The greatest is a pair of ranks that differ, if there is one.
        let differs = (0..self.size()).rfind(|&peer| offered[peer] != taken[peer]);
        // Grids of different shapes can have the same edges, on other axes.
        let shape = grid.map_or(0, Grid::digest) as usize;
        let own = [
            destinations.len(),
            parallel,
            differs.map_or(0, |peer| 1 + peer * self.size() + self.rank()),
            shape,
            !shape,
        ];
        let [degree, parallel, pair, most, least] =
            self.run_for(Purpose::Graph, Allreduce::in_place(own, Max))?;
        if most != !least {
            return Err(Error::argument(
                "the ranks' grids differ in their lengths, or in which wrap round",
            ));
        }
        if let Some(pair) = pair.checked_sub(1) {
            let (from, to) = (pair / self.size(), pair % self.size());
            return Err(Error::argument(format!(
                "rank {from} and rank {to} list different numbers of edges from the one to the other"
            )));
        }

        self.graphs += 1;
        let edges =
            Neighbours { sources, destinations, mirrored: grid.is_some(), degree, parallel };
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
        }
        Ok(tally)
    }
}
