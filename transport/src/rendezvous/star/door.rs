//! Rank 0 lets the others in. A caller that is silent or talks nonsense holds up nobody.

use super::{Hello, Venue, send, tell};
use crate::error::{Error, cannot, name_ranks, unmet};
use crate::keys::{self, Key};
use bytemuck::bytes_of;
use rustix::event::{PollFd, PollFlags, poll};
use socket2::Socket;
use std::collections::{BTreeMap, VecDeque};
use std::io::{ErrorKind, Read};
use std::time::{Duration, Instant};

/// The callers that have yet to prove themselves. Past that the oldest is dropped, and calls again.
const PENDING: usize = 256;
/// How long ranks that are still on their way are told of a failure, rather than time out.
const AFTERMATH: Duration = Duration::from_secs(2);

struct Door<'a> {
    venue: &'a Venue,
    size: usize,
    secret: Vec<u8>,
    callers: VecDeque<Caller>,
    guests: BTreeMap<usize, Socket>,
    /// The last rank that a caller with the wrong secret said it was.
    impostor: Option<u32>,
    failure: Option<Error>,
}

struct Caller {
    socket: Socket,
    challenge: Key,
    answer: Vec<u8>,
}

/// Returns the connections to the other ranks, in order.
pub(super) fn admit(venue: &Venue, size: usize, timeout: Duration) -> Result<Vec<Socket>, Error> {
    let (listener, secret) = venue.open()?;
    let (callers, guests) = Default::default();
    let mut door = Door { venue, size, secret, callers, guests, impostor: None, failure: None };
    let (start, mut limit) = (Instant::now(), timeout);
    while door.guests.len() + 1 < size && start.elapsed() < limit {
        let sockets = door.callers.iter().map(|caller| &caller.socket).chain([&listener]);
        let mut sockets: Vec<_> =
            sockets.map(|socket| PollFd::new(socket, PollFlags::IN)).collect();
        let _ = poll(&mut sockets, limit.saturating_sub(start.elapsed()).try_into().ok().as_ref());
        if let Err(error) = door.open_to(&listener) {
            door.failure.get_or_insert(error);
            break;
        }
        std::mem::take(&mut door.callers).into_iter().for_each(|caller| door.hear(caller));
        if door.failure.is_some() {
            limit = limit.min(start.elapsed() + AFTERMATH);
        }
    }
    venue.close();
    match door.failure.clone().or_else(|| door.absentees(timeout)) {
        None => Ok(door.guests.into_values().collect()),
        Some(failure) => {
            tell(door.guests.values(), &Err(failure.clone()));
            Err(failure)
        }
    }
}

impl Door<'_> {
    fn open_to(&mut self, listener: &Socket) -> Result<(), Error> {
        let socket = match listener.accept() {
            Ok((socket, _)) => socket,
            Err(cause)
                if matches!(cause.kind(), ErrorKind::WouldBlock | ErrorKind::ConnectionAborted) =>
            {
                return Ok(());
            }
            Err(cause) => return Err(cannot("accept a rank at the rendezvous")(cause)),
        };
        let challenge = keys::random()?;
        if self.venue.admits(&socket)
            && socket.set_nonblocking(true).and_then(|()| send(&socket, &challenge)).is_ok()
        {
            self.callers.truncate(PENDING - 1);
            self.callers.push_front(Caller { socket, challenge, answer: Vec::new() });
        }
        Ok(())
    }

    fn hear(&mut self, mut caller: Caller) {
        let rest = &mut [0; size_of::<Hello>() + size_of::<Key>()][caller.answer.len()..];
        match caller.socket.read(rest) {
            Err(cause) if cause.kind() == ErrorKind::WouldBlock => {
                return self.callers.push_back(caller);
            }
            Ok(0) | Err(_) => return,
            Ok(read) if read < rest.len() => {
                caller.answer.extend_from_slice(&rest[..read]);
                return self.callers.push_back(caller);
            }
            Ok(_) => caller.answer.extend_from_slice(rest),
        }
        let Caller { socket, challenge, answer } = caller;
        let (hello, proof) = answer.split_at(size_of::<Hello>());
        let (hello, proof): (Hello, Key) =
            (bytemuck::pod_read_unaligned(hello), bytemuck::pod_read_unaligned(proof));
        if !keys::verify(&self.secret, &[b"guest", &challenge, bytes_of(&hello)], &proof) {
            self.impostor =
                Some(hello.rank).filter(|&rank| (rank as usize) < self.size).or(self.impostor);
            return drop(send(&socket, &Key::default()));
        }
        let _ = send(&socket, &keys::prove(&self.secret, &[b"host", &challenge, bytes_of(&hello)]));

        let (rank, size) = (hello.rank as usize, hello.size as usize);
        let cause = if size != self.size {
            format!("its job has {size} ranks, and rank 0's has {}", self.size)
        } else if !(1..size).contains(&rank) || self.guests.contains_key(&rank) {
            "two processes have that rank".into()
        } else {
            return drop(self.guests.insert(rank, socket));
        };
        tell([&socket], &Err(self.failure.get_or_insert(Error::Join { rank, cause }).clone()));
    }

    fn absentees(&self, timeout: Duration) -> Option<Error> {
        let absent: Vec<_> =
            (1..self.size).filter(|rank| !self.guests.contains_key(rank)).collect();
        let impostor = self
            .impostor
            .map(|rank| format!("; a process that called as rank {rank} had the wrong secret"));
        let cause = format!(
            "{} never came to {} in {timeout:?}{}",
            name_ranks(&absent),
            self.venue,
            impostor.unwrap_or_default()
        );
        (!absent.is_empty()).then(|| unmet(cause))
    }
}
