//! Where a rank listens, and which of a host's addresses the other hosts can reach.

use crate::Options;
use crate::error::{Error, cannot};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use socket2::{Domain, Socket, TcpKeepalive, Type};
use std::cmp::Reverse;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::num::NonZero;
use std::time::{Duration, Instant};

/// How long a host's addresses get to answer.
pub(crate) const PROBE: Duration = Duration::from_secs(10);
/// How long an address that has answered waits for a better one.
const GRACE: Duration = Duration::from_millis(100);
/// How long a host may be silent before it counts as lost.
pub(super) const SILENCE: Duration = Duration::from_secs(20);
const MAX_ADDRESSES: usize = 32;

/// Returns the listener, its port, and the addresses that it may be reached at, the best first.
pub(crate) fn listen(
    options: &Options,
    beyond_loopback: bool,
) -> Result<(Socket, u16, Vec<IpAddr>), Error> {
    let loopback = IpAddr::from(Ipv4Addr::LOCALHOST);
    let (mut addresses, mut binds) = (vec![loopback], vec![loopback]);
    if let Some(name) = &options.interface {
        let none =
            || cannot(&format!("listen on `{name}`"))("this host has no such interface that is up");
        let first = *self::addresses(Some(name))?.first().ok_or_else(none)?;
        if beyond_loopback {
            (addresses, binds) = (vec![first], vec![first]);
        }
    } else if beyond_loopback {
        (addresses, binds) = (self::addresses(None)?, ANYWHERE.into());
    }
    let ports = options.ports.clone().unwrap_or(0..=0);
    let action = options.ports.as_ref().map_or("listen".into(), |ports| {
        format!("listen on a port from {} to {}", ports.start(), ports.end())
    });
    let (listener, port) = bind(&binds, ports).map_err(cannot(&action))?;
    Ok((
        listener,
        port,
        options.advertise.filter(|_| beyond_loopback).map_or(addresses, |given| vec![given]),
    ))
}

/// Both families at once where the kernel has IPv6.
pub(crate) const ANYWHERE: [IpAddr; 2] =
    [IpAddr::V6(Ipv6Addr::UNSPECIFIED), IpAddr::V4(Ipv4Addr::UNSPECIFIED)];

/// Listens on the first of the ports that is free, at the first of the addresses that can be.
pub(crate) fn bind(
    addresses: &[IpAddr],
    ports: impl Iterator<Item = u16>,
) -> io::Result<(Socket, u16)> {
    let attempt = |address: SocketAddr| {
        let listener = socket(address)?;
        listener.set_reuse_address(true)?;
        if address.is_ipv6() {
            listener.set_only_v6(false)?;
        }
        listener.bind(&address.into())?;
        listener.listen(i32::MAX)?;
        let port = listener.local_addr()?.as_socket().ok_or(ErrorKind::AddrNotAvailable)?.port();
        Ok((listener, port))
    };
    let mut outcome = Err(ErrorKind::AddrNotAvailable.into());
    for address in ports.flat_map(|port| addresses.iter().map(move |&ip| (ip, port).into())) {
        outcome = outcome.or_else(|_: io::Error| attempt(address));
    }
    outcome
}

fn addresses(interface: Option<&str>) -> Result<Vec<IpAddr>, Error> {
    Ok(interfaces(interface)?.into_iter().map(|(_, address)| address).collect())
}

/// The addresses that other hosts are offered, with their interfaces' names. They are those of one
/// interface, or of all that are up but loopback: the fastest first, then IPv4.
pub fn interfaces(interface: Option<&str>) -> Result<Vec<(String, IpAddr)>, Error> {
    let mut all = if_addrs::get_if_addrs().map_err(cannot("list the network interfaces"))?;
    all.retain(|one| {
        let is_wanted = interface.map_or(!one.is_loopback(), |name| one.name == name);
        is_wanted && one.is_oper_up() && !(one.is_link_local() && one.ip().is_ipv6())
    });
    all.sort_by_cached_key(|one| (Reverse(speed(&one.name)), one.ip().is_ipv6()));
    Ok(all.iter().take(MAX_ADDRESSES).map(|one| (one.name.clone(), one.ip())).collect())
}

/// The Mbit/s of the fastest interface that other hosts are offered, if it says.
pub(crate) fn best_speed(options: &Options) -> Option<NonZero<u32>> {
    options.advertise.is_none().then_some(())?;
    speed(&interfaces(options.interface.as_deref()).ok()?.first()?.0)
}

/// Virtual interfaces claim any speed, so only real ones are asked.
fn speed(name: &str) -> Option<NonZero<u32>> {
    let file = format!("/sys/class/net/{name}/device/net/{name}/speed");
    std::fs::read_to_string(file).ok()?.trim().parse().ok()
}

/// Tries all of the addresses at once, and returns the first in order that answers soon.
pub(crate) fn probe(
    addresses: &[SocketAddr],
    timeout: Duration,
) -> io::Result<(SocketAddr, Socket)> {
    let (mut deadline, mut failure) =
        (Instant::now() + timeout, io::Error::from(ErrorKind::AddrNotAvailable));
    let dialled = addresses.iter().map(|&address| Ok((address, dial(address)?)));
    let mut tries: Vec<_> =
        dialled.filter_map(|one| one.map_err(|cause| failure = cause).ok()).collect();
    loop {
        tries.retain(|(_, socket)| {
            socket.take_error().ok().flatten().map(|cause| failure = cause).is_none()
        });
        let answered = tries.iter().position(|(_, socket)| socket.peer_addr().is_ok());
        deadline = answered.map_or(deadline, |_| deadline.min(Instant::now() + GRACE));
        let left = deadline.saturating_duration_since(Instant::now());
        match answered {
            Some(best) if best == 0 || left.is_zero() => return Ok(tries.swap_remove(best)),
            None if tries.is_empty() => return Err(failure),
            None if left.is_zero() => return Err(ErrorKind::TimedOut.into()),
            _ => {}
        }
        let waiting = tries[..answered.unwrap_or(tries.len())].iter();
        let mut waiting: Vec<_> =
            waiting.map(|(_, socket)| PollFd::new(socket, PollFlags::OUT)).collect();
        let _ = poll(&mut waiting, left.try_into().ok().as_ref());
    }
}

/// Does not wait for the peer, nor even for its kernel.
pub(super) fn dial(address: SocketAddr) -> io::Result<Socket> {
    let socket = socket(address)?;
    match socket.connect(&address.into()) {
        Err(error) if Errno::from_io_error(&error) != Some(Errno::INPROGRESS) => Err(error),
        _ => Ok(socket),
    }
}

/// Ends a connection whose peer's kernel has not answered for a while, even with bytes under way.
/// A peer that reads nothing would trip it too, so it suits only connections that carry little.
pub(super) fn limit_silence(socket: &Socket) {
    if socket
        .local_addr()
        .ok()
        .and_then(|at| at.as_socket())
        .is_none_or(|at| !at.ip().is_loopback())
    {
        crate::system::limit_unacknowledged_time(socket, SILENCE);
    }
}

/// An accepted socket inherits all of this but for not blocking.
fn socket(address: SocketAddr) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    if address.ip().is_loopback() {
        // Loopback is never congested, and the pacing of a default such as BBR only slows it down.
        crate::system::stop_pacing(&socket);
    } else {
        // A host that has lost power or its link says nothing.
        let [idle, interval] = [10, 5].map(Duration::from_secs);
        socket.set_tcp_keepalive(
            &TcpKeepalive::new().with_time(idle).with_interval(interval).with_retries(3),
        )?;
    }
    socket.set_nonblocking(true)?;
    socket.set_tcp_nodelay(true).map(|()| socket)
}
