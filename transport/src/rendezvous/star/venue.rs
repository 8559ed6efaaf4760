//! Where rank 0 waits for the others.

use crate::error::{Error, cannot, unmet};
use crate::rendezvous::hex;
use crate::tcp::reach;
use crate::{Options, keys};
use socket2::{Domain, SockAddr, Socket, Type};
use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::net::{SocketAddr, ToSocketAddrs};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::time::Duration;

const HEADING: &str = "raben rendezvous";
/// How long one try to reach rank 0 may take.
const TRY: Duration = Duration::from_secs(3);

pub(crate) enum Venue {
    /// An abstract socket, for one user's ranks on one host.
    Local(String),
    /// Rank 0's host and a port, and the job's secret.
    Address(String, String),
    /// A file on which rank 0 posts its addresses, and a secret unless the job has one.
    File(PathBuf, Option<String>, Options),
}

impl Venue {
    /// Returns the listener and the secret.
    pub(super) fn open(&self) -> Result<(Socket, Vec<u8>), Error> {
        let action = format!("wait for the other ranks at {self}, as rank 0");
        match self {
            Self::Local(name) => {
                let listen = || {
                    let listener = Socket::new(Domain::UNIX, Type::STREAM, None)?;
                    listener.bind(&local(name)?)?;
                    listener.listen(i32::MAX)?;
                    listener.set_nonblocking(true).map(|()| (listener, Vec::new()))
                };
                listen().map_err(cannot(&action))
            }
            Self::Address(address, secret) => {
                // On its own host a name may well stand for loopback, so only its port is used.
                let port = address.rsplit_once(':').and_then(|(_, port)| port.parse().ok());
                let (listener, _) = reach::bind(&reach::ANYWHERE, port.into_iter())
                    .map_err(|cause| format!("{cause}: RABEN_ADDRESS can name another port"))
                    .map_err(cannot(&action))?;
                Ok((listener, secret.clone().into()))
            }
            Self::File(path, given, options) => {
                let (listener, port, hosts) = reach::listen(options, true)?;
                let drawn = hex(&keys::random()?);
                let hosts = hosts.into_iter().chain([std::net::Ipv4Addr::LOCALHOST.into()]);
                let lines = hosts.map(|host| format!("{}\n", SocketAddr::from((host, port))));
                let notice = format!(
                    "{HEADING}\n{}\n{}",
                    if given.is_some() { "-" } else { &drawn },
                    lines.collect::<String>()
                );
                if fs::read(path)
                    .is_ok_and(|old| !old.is_empty() && !old.starts_with(HEADING.as_bytes()))
                {
                    return Err(unmet(format!(
                        "{self} holds something else: name a file that does not exist"
                    )));
                }
                let post = || {
                    let draft = path.with_added_extension(std::process::id().to_string());
                    OpenOptions::new()
                        .write(true)
                        .create_new(true)
                        .mode(0o600)
                        .open(&draft)?
                        .write_all(notice.as_bytes())?;
                    fs::rename(draft, path)
                };
                post().map_err(cannot(&action))?;
                Ok((listener, given.clone().unwrap_or(drawn).into()))
            }
        }
    }

    pub(super) fn close(&self) {
        if let Self::File(path, ..) = self {
            let _ = fs::remove_file(path);
        }
    }

    /// One try to reach rank 0. Successive tries start at successive addresses, in case one leads
    /// to another machine.
    pub(super) fn visit(&self, attempt: usize) -> io::Result<(Socket, Vec<u8>)> {
        let (mut addresses, secret): (Vec<_>, _) = match self {
            Self::Local(name) => {
                let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
                return socket.connect(&local(name)?).map(|()| (socket, Vec::new()));
            }
            Self::Address(address, secret) => {
                (address.to_socket_addrs()?.collect(), secret.clone())
            }
            Self::File(path, given, _) => {
                let notice = fs::read_to_string(path)?;
                let mut lines = notice.lines().skip(1);
                let posted = lines.next().unwrap_or_default().into();
                (
                    lines.filter_map(|line| line.parse().ok()).collect(),
                    given.clone().unwrap_or(posted),
                )
            }
        };
        let first = attempt % addresses.len().max(1);
        addresses.rotate_left(first);
        let (_, socket) = reach::probe(&addresses, TRY)?;
        socket.set_nonblocking(false).map(|()| (socket, secret.into()))
    }

    /// With no secret, the kernel vouches for the other end.
    pub(super) fn admits(&self, socket: &Socket) -> bool {
        let user = || crate::system::user_of_peer(socket);
        !matches!(self, Self::Local(_)) || user() == Ok(rustix::process::geteuid())
    }
}

fn local(name: &str) -> io::Result<SockAddr> {
    let user = rustix::process::geteuid().as_raw().to_be_bytes();
    let digest = keys::prove(&user, &[name.as_bytes()]);
    SockAddr::unix(format!("\0raben-{}", hex(&digest[..16])))
}

impl std::fmt::Display for Venue {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Local(name) => write!(f, "`{name}` on this host"),
            Self::Address(address, _) => write!(f, "`{address}`"),
            Self::File(path, ..) => write!(f, "the file `{}`", path.display()),
        }
    }
}
