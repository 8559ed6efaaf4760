//! Meeting through something that the caller has already.

use super::Rendezvous;
use crate::error::{Error, cannot};
use std::fmt::Display;

/// A key-value store that all ranks can reach.
pub trait Store {
    /// Why the store failed.
    type Error: Display;

    /// Publishes a value. No key is set twice.
    fn set(&mut self, key: &str, value: &[u8]) -> Result<(), Self::Error>;

    /// Waits until some rank has set the key, for as long as the store thinks fit.
    fn get(&mut self, key: &str) -> Result<Vec<u8>, Self::Error>;
}

/// Meets through a function that takes this rank's bytes, and returns every rank's in rank order.
/// They differ in length. It is called a few times, equally often on all ranks.
pub fn allgather<Cause: Display>(
    rank: usize,
    size: usize,
    allgather: impl FnMut(&[u8]) -> Result<Vec<Vec<u8>>, Cause>,
) -> impl Rendezvous {
    Supplied { rank, size, allgather }
}

/// Meets through the keys that start with `name`, which no other world in the store may have had.
pub fn store(rank: usize, size: usize, store: &mut impl Store, name: &str) -> impl Rendezvous {
    let mut round = 0;
    allgather(rank, size, move |own| {
        round += 1;
        let key = |rank| format!("{name}/{round}/{rank}");
        store.set(&key(rank), own)?;
        (0..size).map(|rank| store.get(&key(rank))).collect()
    })
}

struct Supplied<F> {
    rank: usize,
    size: usize,
    allgather: F,
}

impl<Cause: Display, F: FnMut(&[u8]) -> Result<Vec<Vec<u8>>, Cause>> Rendezvous for Supplied<F> {
    fn rank(&self) -> usize {
        self.rank
    }

    fn size(&self) -> usize {
        self.size
    }

    fn allgather(&mut self, own: &[u8]) -> Result<Vec<Vec<u8>>, Error> {
        (self.allgather)(own).map_err(cannot("meet the other ranks"))
    }
}
