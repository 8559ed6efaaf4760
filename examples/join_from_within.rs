//! Workers that are already running form worlds as they need them, through their own store.
//!
//! Here the workers are threads and the store is a directory. They could as well be processes that
//! share Redis, or that have an allgather to pass to `rendezvous::allgather`.

use raben::op::Sum;
use raben::transport::rendezvous::{self, Store};
use raben::{Error, Settings};
use std::path::Path;
use std::time::{Duration, Instant};
use std::{fs, io, thread};

const WORKERS: usize = 4;

struct Directory<'a>(&'a Path);

impl Store for Directory<'_> {
    type Error = io::Error;

    fn set(&mut self, key: &str, value: &[u8]) -> io::Result<()> {
        let file = self.0.join(key.replace('/', "-"));
        fs::write(file.with_extension("new"), value)?;
        fs::rename(file.with_extension("new"), file)
    }

    fn get(&mut self, key: &str) -> io::Result<Vec<u8>> {
        let (file, start) = (self.0.join(key.replace('/', "-")), Instant::now());
        while !file.exists() && start.elapsed() < Duration::from_secs(60) {
            thread::sleep(Duration::from_millis(1));
        }
        fs::read(file)
    }
}

/// Takes part in a job of all the workers, then of all but one, and so on.
fn worker(rank: usize, mut store: Directory) -> Result<Vec<usize>, Error> {
    let job = |size| {
        let name = format!("job-of-{size}");
        let mut world =
            Settings::default().join(&mut rendezvous::store(rank, size, &mut store, &name))?;
        let mut total = [rank + 1];
        world.allreduce(&mut total, Sum).map(|()| total[0])
    };
    (rank + 1..=WORKERS).rev().map(job).collect()
}

fn totals() -> Result<Vec<usize>, Box<dyn std::error::Error>> {
    use std::os::unix::fs::DirBuilderExt;
    // Whoever can write to the store can pose as a rank.
    let directory = &std::env::temp_dir().join(rendezvous::unique_name()?);
    fs::DirBuilder::new().mode(0o700).create(directory)?;
    let totals = thread::scope(|scope| {
        for rank in 1..WORKERS {
            scope.spawn(move || worker(rank, Directory(directory)));
        }
        worker(0, Directory(directory))
    });
    fs::remove_dir_all(directory)?;
    Ok(totals?)
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    totals().map(|totals| println!("{totals:?}"))
}

#[test]
fn each_world_has_its_own_total() {
    assert_eq!(totals().unwrap(), [10, 6, 3, 1]);
}
