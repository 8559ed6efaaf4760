//! A rank's side of the rendezvous that `raben run` serves, and the messages of both sides.
//!
//! Each message is a big-endian `u32` length, then that many bytes of postcard.

use super::Rendezvous;
use crate::error::{Error, cannot};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use socket2::{Domain, Socket, Type};
use std::io::{self, Read};
use std::os::unix::net::UnixStream;
use std::time::Duration;

/// The variable that holds the launcher's abstract socket name.
pub const ADDRESS_VARIABLE: &str = "RABEN_LAUNCHER";
/// The variable that holds a process's rank.
pub const RANK_VARIABLE: &str = "RABEN_RANK";
/// The variable that holds the number of ranks.
pub const SIZE_VARIABLE: &str = "RABEN_SIZE";

/// The most bytes in a [`Request`].
pub const MAX_REQUEST: usize = 16 << 10;

/// From a rank to the launcher.
#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// The rank's part of an allgather. The launcher answers with a [`Reply`].
    Offer {
        /// The sender.
        rank: usize,
        /// Its part.
        bytes: Vec<u8>,
    },
    /// If the rank now fails, it is because of another. This keeps the first cause first.
    Blame {
        /// The sender.
        rank: usize,
        /// The rank that let it down.
        culprit: usize,
    },
    /// Where the rank's [logbook](crate::logbook) can be read.
    Logbook {
        /// The sender.
        rank: usize,
        /// Its descriptor for the file.
        descriptor: i32,
        /// Where its pages start.
        offset: u64,
    },
    /// The rank has waited for long.
    Stalled {
        /// The sender.
        rank: usize,
        /// What for.
        wait: Wait,
        /// How long.
        time: Duration,
    },
}

/// What a rank is waiting for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Wait {
    /// The end of a call, by the numbers in its logbook.
    Call {
        /// The lane.
        lane: u64,
        /// The call.
        number: u64,
    },
    /// A message to or from this rank.
    Peer(usize),
}

/// The result of an allgather.
pub type Reply = Result<Vec<Vec<u8>>, Error>;

/// A message with its length in front.
pub fn encode(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let body = postcard::to_vec(message).map_err(io::Error::other)?;
    Ok([&(body.len() as u32).to_be_bytes()[..], &body].concat())
}

/// Reads a message of up to `limit` bytes.
pub(super) fn decode<T: DeserializeOwned>(mut stream: impl Read, limit: usize) -> io::Result<T> {
    let (mut len, mut body) = ([0; 4], Vec::new());
    stream.read_exact(&mut len)?;
    stream.take(u64::from(u32::from_be_bytes(len)).min(limit as u64)).read_to_end(&mut body)?;
    postcard::from_bytes(&body).map_err(io::Error::other)
}

/// A rank's connection to its launcher.
#[derive(Debug)]
pub struct Client {
    stream: UnixStream,
    rank: usize,
    size: usize,
}

impl Client {
    /// Connects to the launcher that listens on `name`.
    pub fn connect(name: &str, rank: usize, size: usize) -> Result<Self, Error> {
        let stream = Socket::new(Domain::UNIX, Type::STREAM, None).and_then(|socket| {
            rustix::net::connect(&socket, &crate::system::abstract_address(name)?)?;
            Ok(UnixStream::from(socket))
        });
        Ok(Self { stream: stream.map_err(cannot("reach the launcher"))?, rank, size })
    }

    /// Tells the launcher, if it is still there, which rank let this one down.
    pub fn blame(&self, culprit: usize) {
        let _ = self.send(&Request::Blame { rank: self.rank, culprit });
    }

    /// Tells the launcher where this rank's logbook is.
    pub fn show_logbook(&self, (descriptor, offset): (i32, u64)) {
        let _ = self.send(&Request::Logbook { rank: self.rank, descriptor, offset });
    }

    /// Tells the launcher of a wait that has lasted so long.
    pub fn report(&self, wait: Wait, time: Duration) {
        let _ = self.send(&Request::Stalled { rank: self.rank, wait, time });
    }

    fn send(&self, request: &Request) -> io::Result<()> {
        // A blocking send to a Unix socket takes so short a message whole.
        rustix::net::send(&self.stream, &encode(request)?, crate::system::NO_SIGNAL)?;
        Ok(())
    }

    fn exchange(&mut self, bytes: Vec<u8>) -> io::Result<Reply> {
        self.send(&Request::Offer { rank: self.rank, bytes })?;
        decode(&self.stream, usize::MAX)
    }
}

impl Rendezvous for Client {
    fn rank(&self) -> usize {
        self.rank
    }

    fn size(&self) -> usize {
        self.size
    }

    fn allgather(&mut self, own: &[u8]) -> Reply {
        self.exchange(own.into()).map_err(cannot("reach the launcher"))?
    }
}
