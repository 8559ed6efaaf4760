//! What the bench can time, and the call that each name stands for.

use super::Row;
use anyhow::Result;
use raben::algorithms::{self, ALGORITHMS};
use raben::call::*;
use raben::op::Sum;
use raben::{Counts, Grid};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Collective {
    Allreduce,
    Reduce,
    Barrier,
    Broadcast,
    Gather,
    Gatherv,
    Scatter,
    Scatterv,
    Allgather,
    Allgatherv,
    Alltoall,
    Alltoallv,
    ReduceScatter,
    ReduceScatterBlock,
    Scan,
    Exscan,
    NeighborAllgather,
    NeighborAlltoall,
    Sendrecv,
}

impl Collective {
    /// The collective of this name in the registry of algorithms.
    pub fn registered(self) -> Option<algorithms::Collective> {
        let name = super::name_of(&self);
        ALGORITHMS.iter().map(|algorithm| algorithm.collective).find(|one| one.to_string() == name)
    }

    /// The most blocks in one rank's input and output together.
    pub fn blocks(self, ranks: usize) -> usize {
        match self.registered() {
            Some(one) if one.has_neighbours() => 4,
            Some(algorithms::Collective::Alltoall | algorithms::Collective::Alltoallv) => 2 * ranks,
            Some(one) if one.unit() != algorithms::Unit::Element => ranks + 1,
            _ => 2,
        }
    }

    pub fn time(self, row: Row) -> Result<Vec<String>> {
        let (rank, ranks) = (row.world.rank(), row.world.size());
        let (next, previous) = ((rank + 1) % ranks, (rank + ranks - 1) % ranks);
        let (counts, none) = (&Counts::new(&row.workload.counts), Vec::<f32>::new);
        let ring = &row.world.cartesian(&Grid::new(&[(ranks, true)]))?;
        match self {
            Self::Allreduce => row.cells(&|_| Allreduce::new(none(), none(), Sum)),
            Self::Reduce => row.cells(&|root| Reduce::new(none(), none(), Sum, root)),
            Self::Barrier => row.cells(&|_| Barrier::new()),
            Self::Broadcast => row.cells(&|root| Broadcast::in_place(none(), root)),
            Self::Gather => row.cells(&|root| Gather::new(none(), none(), root)),
            Self::Gatherv => {
                row.cells(&|root| Gather::new(none(), none(), root).with_counts(counts))
            }
            Self::Scatter => row.cells(&|root| Scatter::new(none(), none(), root)),
            Self::Scatterv => {
                row.cells(&|root| Scatter::new(none(), none(), root).with_counts(counts))
            }
            Self::Allgather => row.cells(&|_| Allgather::new(none(), none())),
            Self::Allgatherv => row.cells(&|_| Allgather::new(none(), none()).with_counts(counts)),
            Self::Alltoall => row.cells(&|_| Alltoall::new(none(), none())),
            Self::Alltoallv => {
                row.cells(&|_| Alltoall::new(none(), none()).with_counts(counts, counts))
            }
            Self::ReduceScatter => {
                row.cells(&|_| ReduceScatter::new(none(), none(), Sum).with_counts(counts))
            }
            Self::ReduceScatterBlock => row.cells(&|_| ReduceScatter::new(none(), none(), Sum)),
            Self::Scan => row.cells(&|_| Scan::new(none(), none(), Sum)),
            Self::Exscan => row.cells(&|_| Exscan::new(none(), none(), Sum)),
            Self::NeighborAllgather => row.cells(&|_| NeighborAllgather::new(none(), none(), ring)),
            Self::NeighborAlltoall => row.cells(&|_| NeighborAlltoall::new(none(), none(), ring)),
            Self::Sendrecv => row.cells(&|_| SendReceive::new(none(), next, none(), previous, 0)),
        }
    }
}
