//! The rendezvous of ranks that are threads of one process.

use super::Rendezvous;
use crate::Error;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

/// One thread's place at an in-process rendezvous. Dropping it fails those who still wait for it.
pub struct Seat {
    rank: usize,
    table: Arc<Table>,
}

struct Table {
    size: usize,
    guests: Mutex<Vec<Guest>>,
    changed: Condvar,
}

#[derive(Clone, Default)]
struct Guest {
    /// One for each round so far.
    offers: Vec<Vec<u8>>,
    left: bool,
}

impl Seat {
    /// The seats of `size` ranks, in rank order.
    pub fn table(size: usize) -> Vec<Self> {
        let guests = Mutex::new(vec![Guest::default(); size]);
        let table = Arc::new(Table { size, guests, changed: Condvar::new() });
        (0..size).map(|rank| Self { rank, table: Arc::clone(&table) }).collect()
    }

    fn guests(&self) -> MutexGuard<'_, Vec<Guest>> {
        crate::lock(&self.table.guests)
    }
}

impl Rendezvous for Seat {
    fn rank(&self) -> usize {
        self.rank
    }

    fn size(&self) -> usize {
        self.table.size
    }

    fn allgather(&mut self, own: &[u8]) -> Result<Vec<Vec<u8>>, Error> {
        let mut guests = self.guests();
        let round = guests[self.rank].offers.len();
        guests[self.rank].offers.push(own.into());
        let expected =
            |guests: &mut Vec<Guest>| guests.iter().any(|g| !g.left && g.offers.len() <= round);
        if !expected(&mut guests) {
            self.table.changed.notify_all();
        }
        let guests = self.table.changed.wait_while(guests, expected);
        let offer = |(rank, guest): (usize, &Guest)| {
            guest.offers.get(round).cloned().ok_or(Error::Lost { rank })
        };
        guests.unwrap_or_else(PoisonError::into_inner).iter().enumerate().map(offer).collect()
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.guests()[self.rank].left = true;
        self.table.changed.notify_all();
    }
}
