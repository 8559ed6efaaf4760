//! Ordered messages between ranks, over shared memory or TCP. Knows nothing of collectives.
//!
//! Ranks meet through a [`Rendezvous`](rendezvous::Rendezvous) and [`join`] gives each a
//! [`Transport`], on which they open [`Lane`]s. Nothing on a lane blocks: the caller polls, and
//! sleeps on the transport's descriptor when it has had enough of that.
//!
//! To bring a transport of your own, implement [`wire::Wire`].

pub mod conformance;
mod copy;
mod error;
mod host;
mod join;
mod keys;
mod lane;
mod native;
mod options;
mod process;
mod region;
pub mod rendezvous;
mod shm;
mod split;
mod system;
mod tcp;
mod ticket;
mod transport;
pub mod wire;

pub use copy::{copy, interleave, stream};
pub use error::{Error, name_ranks};
pub use host::hardware::cache_share;
pub use host::logbook;
pub use join::{Joined, MAX_RANKS, confirm, join, join_over};
pub use lane::{AT_ONCE, Delivery, Fill, Header, Inbox, Lane, MAX_MESSAGE, PER_PEER, WINDOW};
pub use options::{Options, TransportChoice, UnknownTransport};
pub use process::{Process, Thread, without_signals};
pub use shm::ShmLane;
pub use tcp::reach::interfaces;
pub use ticket::{Lender, Ticket};
pub use transport::{Company, LaneId, Transport, sleep};

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Nothing here is left half changed by a panic.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
