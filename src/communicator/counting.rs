//! The v forms that find the counts themselves, by one small call before the real one.

use super::Communicator;
use crate::call::{Allgather, Alltoall, Gather, NeighborAllgather, NeighborAlltoall, Scatter};
use crate::signature::Purpose;
use crate::{Buffer, Counts, Element, Error, Graph};

/// The blocks that came, one after another, and the length of each.
type Gathered<T> = Result<(Vec<T>, Vec<usize>), Error>;

/// The v forms for ranks that know only what they send. Each counts as two calls. Those that
/// gather return the blocks one after another, and the length of each.
impl Communicator {
    /// Like [`gatherv_into`](Self::gatherv_into). Off the root, both results are empty.
    pub fn gatherv_vec<T: Element>(
        &mut self,
        input: &(impl Buffer<Element = T> + Sync + ?Sized),
        root: usize,
    ) -> Gathered<T> {
        let mut counts = vec![0; if self.rank() == root { self.size() } else { 0 }];
        self.run_for(Purpose::Counts, Gather::new([input.element_count()], &mut counts, root))?;
        let mut output = self.room_for(&counts)?;
        self.gatherv_into(input, &mut output, &counts, root).map(|()| (output, counts))
    }

    /// Like [`scatterv_into`](Self::scatterv_into).
    pub fn scatterv_vec<T: Element>(
        &mut self,
        input: &(impl Buffer<Element = T> + Sync + ?Sized),
        counts: impl Into<Counts>,
        root: usize,
    ) -> Result<Vec<T>, Error> {
        let (counts, mut own) = (counts.into(), [0]);
        let sent =
            if self.rank() == root { self.lengths(&counts, self.size(), input)? } else { vec![] };
        self.run_for(Purpose::Counts, Scatter::new(sent, &mut own, root))?;
        let mut output = self.room_for(&own)?;
        self.scatterv_into(input, &mut output, counts, root).map(|()| output)
    }

    /// Like [`allgatherv_into`](Self::allgatherv_into).
    pub fn allgatherv_vec<T: Element>(
        &mut self,
        input: &(impl Buffer<Element = T> + Sync + ?Sized),
    ) -> Gathered<T> {
        let mut counts = vec![0; self.size()];
        self.run_for(Purpose::Counts, Allgather::new([input.element_count()], &mut counts))?;
        let mut output = self.room_for(&counts)?;
        self.allgatherv_into(input, &mut output, &counts).map(|()| (output, counts))
    }

    /// Like [`alltoallv_into`](Self::alltoallv_into).
    pub fn alltoallv_vec<T: Element>(
        &mut self,
        input: &(impl Buffer<Element = T> + Sync + ?Sized),
        sent: impl Into<Counts>,
    ) -> Gathered<T> {
        let sent = sent.into();
        let lengths = self.lengths(&sent, self.size(), input)?;
        let counts = self.run_for(Purpose::Counts, Alltoall::in_place(lengths))?;
        let mut output = self.room_for(&counts)?;
        self.alltoallv_into(input, &mut output, sent, &counts).map(|()| (output, counts))
    }

    /// Like [`neighbor_allgatherv_into`](Self::neighbor_allgatherv_into).
    pub fn neighbor_allgatherv_vec<T: Element>(
        &mut self,
        input: &(impl Buffer<Element = T> + Sync + ?Sized),
        graph: &Graph,
    ) -> Gathered<T> {
        let mut counts = vec![0; graph.sources().len()];
        let own = [input.element_count()];
        self.run_for(Purpose::Counts, NeighborAllgather::new(own, &mut counts, graph))?;
        let mut output = self.room_for(&counts)?;
        self.neighbor_allgatherv_into(input, &mut output, &counts, graph).map(|()| (output, counts))
    }

    /// Like [`neighbor_alltoallv_into`](Self::neighbor_alltoallv_into).
    pub fn neighbor_alltoallv_vec<T: Element>(
        &mut self,
        input: &(impl Buffer<Element = T> + Sync + ?Sized),
        sent: impl Into<Counts>,
        graph: &Graph,
    ) -> Gathered<T> {
        let (sent, mut counts) = (sent.into(), vec![0; graph.sources().len()]);
        let lengths = self.lengths(&sent, graph.destinations().len(), input)?;
        self.run_for(Purpose::Counts, NeighborAlltoall::new(lengths, &mut counts, graph))?;
        let mut output = self.room_for(&counts)?;
        self.neighbor_alltoallv_into(input, &mut output, sent, &counts, graph)
            .map(|()| (output, counts))
    }

    fn lengths(
        &self,
        counts: &Counts,
        blocks: usize,
        input: &(impl Buffer + ?Sized),
    ) -> Result<Vec<usize>, Error> {
        let checked =
            input.check().and_then(|()| counts.0.check(blocks, input.element_count(), "input"));
        checked.map_err(|refusal| self.channel.refuse(refusal))?;
        Ok(counts.blocks().iter().map(ExactSizeIterator::len).collect())
    }

    fn room_for<T: Element>(&self, counts: &[usize]) -> Result<Vec<T>, Error> {
        let total = counts.iter().fold(0_usize, |total, &count| total.saturating_add(count));
        let refusal = || Error::argument(format!("there is no memory for {total} elements"));
        bytemuck::try_zeroed_vec(total).map_err(|()| self.channel.refuse(refusal()))
    }
}
