//! The real lane, and a rank that sleeps on it as the engine does.

#[path = "../../src/shm/copier.rs"]
mod copier;
#[path = "../../src/shm/lane.rs"]
mod lane;
#[path = "../../src/shm/layout.rs"]
mod layout;
#[path = "../../src/shm/pair.rs"]
mod pair;
#[path = "../../src/shm/slots.rs"]
mod slots;

use crate::host::{Host, board::Board, doorbell::Doorbells};
use crate::region::Region;
use crate::{Inbox, Lane};
use lane::ShmLane;
use layout::Layout;
use std::sync::Arc;

pub struct Rank {
    pub rank: usize,
    lane: ShmLane,
    host: Arc<Host>,
    doorbells: Doorbells,
}

impl Rank {
    /// The window holds two slots of 512 bytes, or one of 1024.
    pub fn all(size: usize, cells: usize) -> Vec<Self> {
        let layout = || Layout::new(size, cells, (1024, 0));
        let board = Region::new(0, (0..size).map(|rank| rank * 128));
        let region = Region::new(layout().len(), (0..layout().len()).step_by(128));
        let rank = |(rank, doorbells): (usize, Doorbells)| {
            let board = Board::new(board.clone(), size, doorbells.clone());
            let host = Arc::new(Host { rank, size, board });
            let lane = ShmLane::new(
                Arc::clone(&host),
                region.clone(),
                layout(),
                rank,
                &Vec::from_iter(0..size),
            );
            Self { rank, lane, host, doorbells }
        };
        Doorbells::all(size).into_iter().enumerate().map(rank).collect()
    }

    pub fn send(&mut self, to: &[usize], number: u8, len: usize) {
        let (header, payload) = ([number.into(), 0], vec![number; len]);
        self.until(|lane| lane.send(to, header, &payload).unwrap().then_some(()));
    }

    pub fn take(&mut self, from: usize, number: u8, len: usize) {
        assert_eq!(self.until(|lane| lane.receive(from, len).unwrap()), [number.into(), 0]);
        assert_eq!(self.lane.payload(from), vec![number; len]);
        self.lane.release(from);
        self.lane.flush().unwrap();
    }

    pub fn until<T>(&mut self, mut attempt: impl FnMut(&mut dyn Lane) -> Option<T>) -> T {
        let mut outcome = attempt(&mut self.lane);
        while outcome.is_none() {
            self.host.board.arm(self.rank);
            outcome = attempt(&mut self.lane);
            if outcome.is_none() {
                self.doorbells.sleep();
            }
            self.host.board.disarm(self.rank);
        }
        self.lane.flush().unwrap();
        outcome.unwrap()
    }
}
