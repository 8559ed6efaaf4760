//! The shared-memory transport.
//!
//! Each pair of ranks has a small ring of *cells* each way, which carry headers and short
//! payloads. Longer payloads go in *slots*, from a pool whose size does not grow with the job.

mod lane;
mod layout;
mod pair;
mod slots;

use crate::host::Host;
use crate::{Company, Error, Lane, LaneId, PER_PEER, Transport, WINDOW};
use lane::ShmLane;
use layout::Layout;
use std::os::fd::BorrowedFd;
use std::sync::Arc;

pub(crate) struct Shm(pub Arc<Host>);

impl Transport for Shm {
    fn open(&self, lane: LaneId) -> Result<Box<dyn Lane>, Error> {
        let layout = Layout::new(self.0.size, PER_PEER, WINDOW);
        let region = self.0.map(lane.0, layout.len())?;
        Ok(Box::new(ShmLane::new(Arc::clone(&self.0), region, layout)))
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

    fn is_gone(&self, rank: usize) -> bool {
        self.0.board.is_gone(rank)
    }

    fn company(&self, awaited: &mut dyn Iterator<Item = usize>) -> Company {
        self.0.company(awaited)
    }
}
