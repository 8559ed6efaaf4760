//! The shared-memory transport.
//!
//! Each pair of ranks has a small ring of *cells* each way, which carry headers and short
//! payloads. Longer payloads go in *slots*, from a pool whose size does not grow with the job.

mod copier;
mod lane;
mod layout;
mod pair;
mod slots;

use crate::host::Host;
use crate::transport::place;
use crate::{Company, Error, Lane, LaneId, PER_PEER, Transport, WINDOW};
use lane::ShmLane;
use layout::Layout;
use std::os::fd::BorrowedFd;
use std::sync::Arc;

pub(crate) struct Shm(pub Arc<Host>);

impl Transport for Shm {
    fn open(&self, lane: LaneId, members: &[usize]) -> Result<Box<dyn Lane>, Error> {
        let [widest, layout] =
            [self.0.size, members.len()].map(|n| Layout::new(n, PER_PEER, WINDOW));
        let me = place(self.0.rank, members)?;
        let region = self.0.lease(lane.0, widest.len(), layout.len(), members.len())?;
        Ok(Box::new(ShmLane::new(Arc::clone(&self.0), region, layout, me, members)))
    }

    fn descriptor(&self) -> BorrowedFd<'_> {
        self.0.descriptor()
    }

    fn arm(&self) {
        self.0.arm();
    }

    fn disarm(&self) {
        self.0.disarm();
    }

    fn wake(&self) {
        self.0.wake();
    }

    fn leave(&self) {
        self.0.leave();
    }

    fn is_gone(&self, rank: usize) -> bool {
        self.0.board.is_gone(rank)
    }

    fn company(&self, awaited: &mut dyn Iterator<Item = usize>) -> Company {
        self.0.company(awaited)
    }
}

#[cfg(test)]
mod tests {
    use super::{Layout, pair::Pair};
    use crate::region::{Region, create_file};

    #[test]
    fn messages_keep_their_order_as_the_counts_wrap() {
        let layout = Layout::new(2, 8, 0);
        let region = &Region::map(create_file().unwrap(), 0, layout.len()).unwrap();
        let mut ends = [Pair::new(&layout, 0, 1), Pair::new(&layout, 1, 0)];
        ends.iter_mut().for_each(|end| end.start_counting_at(u32::MAX - 101));

        for burst in 0..1000_usize {
            let (from, to) = (burst % 2, 1 - burst % 2);
            let send = |number| {
                let cell =
                    ends[from].vacant(region, if (burst + number) % 3 == 0 { 100 } else { 8 })?;
                ends[from].publish(region, cell);
                Some(cell.at)
            };
            for sent in (0..burst % 13).map_while(send).collect::<Vec<_>>() {
                let cell = ends[to].arrived(region, 0).unwrap();
                assert_eq!(cell.at, sent);
                ends[to].release(region, cell);
            }
            assert!(ends[to].arrived(region, 0).is_none());
        }
    }
}
