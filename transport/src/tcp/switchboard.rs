//! Dials peers, answers their calls, and sorts the connections by lane.
//!
//! Each end proves itself before any of its frames is believed. The caller's challenge is the
//! callee's key for this job, together with a lane, which two ranks connect only once. So it can
//! send without waiting for an answer. The callee's challenge is the caller's nonce.

use super::connection::Connection;
use super::lobby::Lobby;
use super::reach;
use crate::error::{Error, cannot};
use crate::host::Host;
use crate::keys::{self, Key, KeyPair};
use crate::transport::Closed;
use crate::{LaneId, lock};
use bytemuck::{Pod, Zeroable, bytes_of};
use rustix::io::Errno;
use rustix::net::{RecvFlags, recv};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use socket2::Socket;
use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::net::{Shutdown, SocketAddr};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Instant;

/// How many silent callers are put up with, beyond the job's own. Past that, the oldest is dropped.
const STRANGERS: usize = 64;

/// The first bytes on every connection.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Greeting {
    claim: Claim,
    proof: Key,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Claim {
    rank: u64,
    lane: u64,
    nonce: Key,
}

pub(crate) struct Switchboard {
    pub rank: usize,
    pub lobby: Lobby,
    host: Arc<Host>,
    listener: Socket,
    keys: KeyPair,
    peers: Vec<Peer>,
    callers: Mutex<Callers>,
}

pub(crate) struct Peer {
    address: SocketAddr,
    public: Key,
    secret: OnceLock<Key>,
    gone: AtomicBool,
}

#[derive(Default)]
struct Callers {
    /// With as much of the greeting as has come.
    unknown: VecDeque<(Socket, Vec<u8>)>,
    known: Vec<(Claim, Socket)>,
    closed: Closed,
}

impl Peer {
    pub fn new(address: SocketAddr, public: Key) -> Self {
        Self { address, public, secret: OnceLock::new(), gone: AtomicBool::new(false) }
    }
}

impl Switchboard {
    /// The host must be watching the listener.
    pub fn new(
        rank: usize,
        host: Arc<Host>,
        listener: Socket,
        keys: KeyPair,
        peers: Vec<Peer>,
    ) -> Self {
        // The usual limit is no more than a job of 500 ranks takes for one lane.
        let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
        if current.is_some_and(|limit| limit < 16 * peers.len() as u64) {
            let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
        }
        Self {
            rank,
            lobby: Lobby::default(),
            host,
            listener,
            keys,
            peers,
            callers: Mutex::default(),
        }
    }

    pub fn address_of(&self, rank: usize) -> SocketAddr {
        self.peers[rank].address
    }

    pub fn is_gone(&self, rank: usize) -> bool {
        self.peers[rank].gone.load(Relaxed)
    }

    pub fn leave(&self) {
        let _ = self.listener.shutdown(Shutdown::Both);
        self.lobby.clear();
        *lock(&self.callers) = Callers::default();
    }

    pub(super) fn mark_gone(&self, rank: usize) {
        if !self.peers[rank].gone.swap(true, Relaxed) {
            self.host.wake();
        }
    }

    /// `None` if the peer is gone.
    pub(super) fn dial(&self, rank: usize, lane: LaneId) -> Result<Option<Connection>, Error> {
        let address = self.peers[rank].address;
        let dial =
            || reach::dial(address).and_then(|socket| self.host.watch(&socket).map(|()| socket));
        // Once a rank is gone, its port may be anyone's.
        let socket = match (!self.is_gone(rank)).then(dial) {
            None => return Ok(None),
            Some(Err(cause)) if cause.kind() == ErrorKind::ConnectionRefused => {
                self.mark_gone(rank);
                return Ok(None);
            }
            Some(Err(cause)) => {
                let action = format!("connect to rank {rank} at {address}");
                return Err(cannot(&action)(match cause.kind() {
                    ErrorKind::NetworkUnreachable => {
                        format!("{cause}: RABEN_INTERFACE can name a network that all hosts share")
                    }
                    _ => cause.to_string(),
                }));
            }
            Some(Ok(socket)) => socket,
        };
        if lane == LaneId::CONTROL {
            reach::limit_silence(&socket);
        }
        let claim = Claim { rank: self.rank as u64, lane: lane.0, nonce: keys::random()? };
        let greeting = Greeting { claim, proof: self.prove(rank, b"call", &claim) };
        let answer = self.prove(rank, b"answer", &claim);
        let mut connection = Connection::new(socket, bytes_of(&greeting), &answer);
        connection.callee = Some((address, Instant::now() + reach::SILENCE));
        Ok(Some(connection))
    }

    pub(super) fn close(&self, lane: LaneId) {
        let mut callers = lock(&self.callers);
        callers.known.retain(|(claim, _)| claim.lane != lane.0);
        callers.closed.insert(lane);
        self.lobby.tidy();
    }

    /// The connections for `lane` that have come in, with the ranks that dialled them.
    pub(super) fn answer(&self, lane: LaneId) -> Result<Vec<(usize, Connection)>, Error> {
        let mut callers = lock(&self.callers);
        let known = callers.known.len();
        for (socket, greeting) in std::mem::take(&mut callers.unknown) {
            self.identify(socket, greeting, &mut callers);
        }
        while let Some(socket) = self.accept().map_err(cannot("accept a connection"))? {
            self.identify(socket, Vec::new(), &mut callers);
        }
        // A lane that has already been polled may be asleep for this very call.
        if callers.known[known..].iter().any(|(claim, _)| claim.lane != lane.0) {
            self.host.wake();
        }
        let connect = |(claim, socket): (Claim, _)| {
            let rank = claim.rank as usize;
            (rank, Connection::new(socket, &self.prove(rank, b"answer", &claim), &[]))
        };
        Ok(callers.known.extract_if(.., |(claim, _)| claim.lane == lane.0).map(connect).collect())
    }

    fn accept(&self) -> io::Result<Option<Socket>> {
        loop {
            match self.listener.accept() {
                Ok((socket, _)) => {
                    socket.set_nonblocking(true)?;
                    return self.host.watch(&socket).map(|()| Some(socket));
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(None),
                Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
                Err(error) => return Err(error),
            }
        }
    }

    /// Reads on in a caller's greeting, and hangs up on one that is not from this job.
    fn identify(&self, socket: Socket, mut greeting: Vec<u8>, callers: &mut Callers) {
        let rest = &mut [0; size_of::<Greeting>()][greeting.len()..];
        match recv(&socket, &mut *rest, RecvFlags::empty()) {
            Err(Errno::AGAIN) => {}
            Ok((0, _)) | Err(_) => return,
            Ok((read, _)) => greeting.extend_from_slice(&rest[..read]),
        }
        let Ok(Greeting { claim, proof }) = bytemuck::try_pod_read_unaligned(&greeting) else {
            if callers.unknown.len() == STRANGERS + self.peers.len() {
                callers.unknown.pop_front();
            }
            return callers.unknown.push_back((socket, greeting));
        };
        let rank = claim.rank as usize;
        let is_new = !callers
            .known
            .iter()
            .any(|(other, _)| (other.rank, other.lane) == (claim.rank, claim.lane));
        if is_new
            && rank < self.peers.len()
            && !callers.closed.contains(LaneId(claim.lane))
            && keys::verify(self.secret(rank), &[b"call", bytes_of(&claim)], &proof)
        {
            if claim.lane == LaneId::CONTROL.0 {
                reach::limit_silence(&socket);
            }
            callers.known.push((claim, socket));
        }
    }

    fn prove(&self, peer: usize, role: &[u8], claim: &Claim) -> Key {
        keys::prove(self.secret(peer), &[role, bytes_of(claim)])
    }

    fn secret(&self, peer: usize) -> &Key {
        self.peers[peer].secret.get_or_init(|| self.keys.shared_with(self.peers[peer].public))
    }
}
