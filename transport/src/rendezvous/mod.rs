//! How ranks first find each other: an allgather that somebody else provides.

mod environment;
pub mod launcher;
mod pmi;
mod star;
mod supplied;
mod threads;

pub use environment::{Found, find, launcher_name, variable};
pub use supplied::{Store, allgather, equal_allgather, store};
pub use threads::Seat;

use crate::error::{Error, cannot};

/// A way for a job's ranks to swap a few bytes before they have a transport.
pub trait Rendezvous {
    /// This rank's number.
    fn rank(&self) -> usize;

    /// The number of ranks.
    fn size(&self) -> usize;

    /// Waits for all ranks to call it, and returns what each passed, in rank order.
    fn allgather(&mut self, own: &[u8]) -> Result<Vec<Vec<u8>>, Error>;
}

/// A name for an abstract Unix socket that no other job has.
pub fn unique_name() -> Result<String, Error> {
    Ok(format!("raben-{:016x}", getrandom::u64().map_err(cannot("draw a name"))?))
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
