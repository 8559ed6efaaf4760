//! A rendezvous that rank 0 serves, for launchers that have none to offer.
//!
//! Rank 0 challenges each caller, whose answer has a challenge in turn. The secret is never sent.

mod door;
mod venue;

pub(super) use venue::Venue;

use super::Rendezvous;
use super::launcher::{MAX_REQUEST, Reply, decode, encode};
use crate::error::{Error, unmet};
use crate::keys::{self, Key};
use bytemuck::{Pod, Zeroable, bytes_of};
use socket2::Socket;
use std::io::{self, Read};
use std::time::{Duration, Instant};

/// Rank 0 may have started this much later, and should be the one to say who never came.
const MARGIN: Duration = Duration::from_secs(5);

pub(super) struct Star {
    rank: usize,
    size: usize,
    /// At rank 0, to each of the others in order. Elsewhere, to rank 0.
    sockets: Vec<Socket>,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Hello {
    rank: u32,
    size: u32,
    nonce: Key,
}

impl Star {
    pub fn meet(venue: &Venue, rank: usize, size: usize, timeout: Duration) -> Result<Self, Error> {
        let sockets = if rank == 0 {
            door::admit(venue, size, timeout)?
        } else {
            vec![call(venue, rank, size, timeout)?]
        };
        for socket in &sockets {
            let _ = socket
                .set_nonblocking(false)
                .and_then(|()| socket.set_read_timeout(Some(timeout.saturating_add(MARGIN))));
        }
        Ok(Self { rank, size, sockets })
    }
}

impl Rendezvous for Star {
    fn rank(&self) -> usize {
        self.rank
    }

    fn size(&self) -> usize {
        self.size
    }

    fn allgather(&mut self, own: &[u8]) -> Reply {
        if self.rank > 0 {
            // If rank 0 has turned everyone away, its reason is there to read.
            let _ = encode(&own).and_then(|offer| send(&self.sockets[0], &offer));
            return decode(&self.sockets[0], usize::MAX).map_err(|cause| silent(0, &cause))?;
        }
        let offer =
            |(socket, rank)| decode(socket, MAX_REQUEST).map_err(|cause| silent(rank, &cause));
        let reply: Reply =
            [Ok(own.into())].into_iter().chain(self.sockets.iter().zip(1..).map(offer)).collect();
        tell(&self.sockets, &reply);
        reply
    }
}

/// Calls until rank 0 is there.
fn call(venue: &Venue, rank: usize, size: usize, timeout: Duration) -> Result<Socket, Error> {
    let (start, hello) =
        (Instant::now(), Hello { rank: rank as u32, size: size as u32, nonce: keys::random()? });
    let greet = |attempt| {
        let (mut socket, secret) = venue.visit(attempt)?;
        let (mut challenge, mut proof) = (Key::default(), Key::default());
        socket.set_read_timeout(Some(MARGIN))?;
        socket.read_exact(&mut challenge)?;
        let answer = keys::prove(&secret, &[b"guest", &challenge, bytes_of(&hello)]);
        send(&socket, &[bytes_of(&hello), &answer].concat())?;
        socket.read_exact(&mut proof)?;
        let is_rank_0 = venue.admits(&socket)
            && keys::verify(&secret, &[b"host", &challenge, bytes_of(&hello)], &proof);
        io::Result::Ok(is_rank_0.then_some(socket))
    };
    for attempt in 0.. {
        let cause = match greet(attempt) {
            Ok(Some(socket)) => return Ok(socket),
            // A file may be an earlier job's, until rank 0 replaces it.
            Ok(None) if matches!(venue, Venue::File(_, None, _)) => "the file is stale".into(),
            Ok(None) => {
                return Err(unmet(format!(
                    "rank 0 at {venue} does not have the secret that rank {rank} has"
                )));
            }
            Err(cause) => cause.to_string(),
        };
        if start.elapsed() >= timeout {
            return Err(unmet(format!("rank 0 never came to {venue} in {timeout:?}: {cause}")));
        }
        std::thread::sleep(
            (start.elapsed() / 8).clamp(Duration::from_millis(1), Duration::from_millis(200)),
        );
    }
    Err(Error::Lost { rank: 0 })
}

fn tell<'a>(sockets: impl IntoIterator<Item = &'a Socket>, reply: &Reply) {
    let reply = encode(reply).unwrap_or_default();
    sockets.into_iter().for_each(|socket| drop(send(socket, &reply)));
}

/// Like `write_all`, with no signal if the peer is gone.
fn send(socket: &Socket, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        let sent = rustix::io::retry_on_intr(|| {
            rustix::net::send(socket, bytes, crate::system::NO_SIGNAL)
        });
        bytes = &bytes[sent?..];
    }
    Ok(())
}

fn silent(rank: usize, cause: &io::Error) -> Error {
    match cause.kind() {
        io::ErrorKind::WouldBlock => Error::Join { rank, cause: "it stopped answering".into() },
        _ => Error::Lost { rank },
    }
}
