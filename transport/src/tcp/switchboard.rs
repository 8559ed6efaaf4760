//! Dials peers, answers their calls, and sorts the connections by lane.

use super::connection::Connection;
use crate::LaneId;
use crate::error::{Error, cannot};
use crate::host::Host;
use crate::join::Secret;
use crate::transport::Closed;
use bytemuck::{Pod, Zeroable};
use rustix::io::Errno;
use rustix::net::{RecvFlags, recv};
use socket2::{Domain, Socket, Type};
use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Mutex, PoisonError};

/// How many silent callers are put up with, beyond the job's own. Past that, the oldest is dropped.
const STRANGERS: usize = 64;

/// The first bytes on every connection.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Greeting {
    secret: Secret,
    rank: u64,
    lane: u64,
}

pub(crate) struct Switchboard {
    pub host: Host,
    listener: Socket,
    addresses: Vec<SocketAddr>,
    secret: Secret,
    callers: Mutex<Callers>,
}

#[derive(Default)]
struct Callers {
    /// With as much of the greeting as has come.
    unknown: VecDeque<(Socket, Vec<u8>)>,
    known: Vec<(Greeting, Socket)>,
    closed: Closed,
}

/// Listens on loopback only.
pub(crate) fn listen() -> Result<(Socket, SocketAddr), Error> {
    let listen = || {
        let listener = Socket::new(Domain::IPV4, Type::STREAM, None)?;
        configure(&listener)?;
        listener.bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, 0)).into())?;
        listener.listen(i32::MAX)?;
        let address = listener.local_addr()?.as_socket().ok_or(ErrorKind::AddrNotAvailable)?;
        io::Result::Ok((listener, address))
    };
    listen().map_err(cannot("listen on loopback"))
}

impl Switchboard {
    pub fn new(
        host: Host,
        listener: Socket,
        addresses: Vec<SocketAddr>,
        secret: Secret,
    ) -> Result<Self, Error> {
        host.watch(&listener).map_err(cannot("watch a listener"))?;
        Ok(Self { host, listener, addresses, secret, callers: Mutex::default() })
    }

    /// Does not wait for the peer, nor even for its kernel. `None` if the peer is gone.
    pub(super) fn dial(&self, rank: usize, lane: LaneId) -> Result<Option<Connection>, Error> {
        let dial = || {
            let address = self.addresses[rank];
            let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
            configure(&socket)?;
            match socket.connect(&address.into()) {
                Err(error) if Errno::from_io_error(&error) != Some(Errno::INPROGRESS) => Err(error),
                _ => self.host.watch(&socket).map(|()| socket),
            }
        };
        // Once a rank is gone, its port may be anyone's.
        let socket = match (!self.host.board.is_gone(rank)).then(dial) {
            None => return Ok(None),
            Some(Err(cause)) if cause.kind() == ErrorKind::ConnectionRefused => return Ok(None),
            Some(socket) => socket.map_err(cannot(&format!("connect to rank {rank}")))?,
        };
        let greeting = Greeting { secret: self.secret, rank: self.host.rank as u64, lane: lane.0 };
        Ok(Some(Connection::new(socket, Some(bytemuck::bytes_of(&greeting)))))
    }

    pub(super) fn close(&self, lane: LaneId) {
        let mut callers = self.callers.lock().unwrap_or_else(PoisonError::into_inner);
        callers.known.retain(|(greeting, _)| greeting.lane != lane.0);
        callers.closed.insert(lane);
    }

    /// The connections for `lane` that have come in, with the ranks that dialled them.
    pub(super) fn answer(&self, lane: LaneId) -> Result<Vec<(usize, Connection)>, Error> {
        let mut callers = self.callers.lock().unwrap_or_else(PoisonError::into_inner);
        for (socket, greeting) in std::mem::take(&mut callers.unknown) {
            self.identify(socket, greeting, &mut callers);
        }
        while let Some(socket) = self.accept().map_err(cannot("accept a connection"))? {
            self.identify(socket, Vec::new(), &mut callers);
        }
        let for_lane = callers.known.extract_if(.., |(greeting, _)| greeting.lane == lane.0);
        Ok(for_lane
            .map(|(from, socket)| (from.rank as usize, Connection::new(socket, None)))
            .collect())
    }

    fn accept(&self) -> io::Result<Option<Socket>> {
        loop {
            match self.listener.accept() {
                Ok((socket, _)) => {
                    configure(&socket)?;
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
        let Ok(whole) = bytemuck::try_pod_read_unaligned::<Greeting>(&greeting) else {
            if callers.unknown.len() == STRANGERS + self.host.size {
                callers.unknown.pop_front();
            }
            return callers.unknown.push_back((socket, greeting));
        };
        let rank = whole.rank as usize;
        let is_peer =
            whole.secret == self.secret && rank < self.host.size && rank != self.host.rank;
        if is_peer && !callers.closed.contains(LaneId(whole.lane)) {
            callers.known.push((whole, socket));
        }
    }
}

fn configure(socket: &Socket) -> io::Result<()> {
    // Loopback is never congested, and the pacing of a default such as BBR only slows it down.
    let _ = socket.set_tcp_congestion(b"reno");
    socket.set_nonblocking(true)?;
    socket.set_tcp_nodelay(true)
}
