//! Meeting through something that the caller has already.

use super::Rendezvous;
use super::launcher::MAX_REQUEST;
use crate::error::{Error, cannot};
use std::fmt::Display;

/// A large job has at least so many groups in a store, and fewer than twice as many.
const GROUPS: usize = 16;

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
        through(store, &format!("{name}/{round}"), (rank, size), own)
    })
}

/// In a large job the first rank of each group bundles its parts, or the store would have to answer
/// a request for each pair of ranks.
fn through(
    store: &mut impl Store,
    name: &str,
    (rank, size): (usize, usize),
    own: &[u8],
) -> Result<Vec<Vec<u8>>, String> {
    let (each, key) = ((size / GROUPS).max(1), |kind, rank| format!("{name}/{kind}/{rank}"));
    if rank.is_multiple_of(each) {
        let mut parts = vec![own.to_vec()];
        for member in rank + 1..size.min(rank + each) {
            parts.push(store.get(&key("part", member)).map_err(text)?);
        }
        store.set(&key("from", rank), &postcard::to_vec(&parts).map_err(text)?)
    } else {
        store.set(&key("part", rank), own)
    }
    .map_err(text)?;
    let mut all = Vec::new();
    for first in (0..size).step_by(each) {
        let bundle = store.get(&key("from", first)).map_err(text)?;
        all.extend(postcard::from_bytes::<Vec<Vec<u8>>>(&bundle).map_err(text)?);
    }
    Ok(all)
}

fn text(cause: impl Display) -> String {
    cause.to_string()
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

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::HashMap;
    use std::convert::Infallible;
    use std::sync::{Condvar, Mutex};

    /// Its values, and a count of the reads.
    #[derive(Default)]
    struct Table(Mutex<(HashMap<String, Vec<u8>>, usize)>, Condvar);

    impl Store for &Table {
        type Error = Infallible;

        fn set(&mut self, key: &str, value: &[u8]) -> Result<(), Infallible> {
            assert!(self.0.lock().unwrap().0.insert(key.into(), value.into()).is_none());
            self.1.notify_all();
            Ok(())
        }

        fn get(&mut self, key: &str) -> Result<Vec<u8>, Infallible> {
            let is_missing = |table: &mut (HashMap<_, _>, _)| !table.0.contains_key(key);
            let mut table = self.1.wait_while(self.0.lock().unwrap(), is_missing).unwrap();
            table.1 += 1;
            Ok(table.0[key].clone())
        }
    }

    #[test]
    fn a_store_is_read_a_few_times_for_each_rank() {
        for size in [1, 31, 33, 101] {
            let (table, all) = (Table::default(), Vec::from_iter((0..size).map(|n| vec![7; n])));
            let meet = |rank| store(rank, size, &mut &table, "job").allgather(&all[rank]).unwrap();
            std::thread::scope(|scope| {
                for rank in 0..size {
                    let (meet, all) = (&meet, &all);
                    scope.spawn(move || assert_eq!(meet(rank), *all));
                }
            });
            assert!(table.0.into_inner().unwrap().1 <= 2 * GROUPS * size);
        }
    }
}
