//! Meeting through something that the caller has already.

use super::Rendezvous;
use super::launcher::MAX_REQUEST;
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

/// Like [`allgather`], for a function whose parts all have one length, as MPI's do. It is given this
/// rank's part, and room for all.
pub fn equal_allgather<Cause: Display>(
    rank: usize,
    size: usize,
    mut exchange: impl FnMut(&[u8], &mut [u8]) -> Result<(), Cause>,
) -> impl Rendezvous {
    allgather(rank, size, move |own| {
        let mut lengths = vec![0_u32; size];
        exchange(&(own.len() as u32).to_ne_bytes(), bytemuck::cast_slice_mut(&mut lengths))?;
        let room = lengths
            .iter()
            .fold(own.len().max(1), |most, &len| most.max((len as usize).min(MAX_REQUEST)));
        let (mut padded, mut all) = (own.to_vec(), vec![0; room * size]);
        padded.resize(room, 0);
        exchange(&padded, &mut all)?;
        Ok::<_, Cause>(
            all.chunks(room)
                .zip(lengths)
                .map(|(part, len)| part[..room.min(len as usize)].into())
                .collect(),
        )
    })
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
