//! Wakes sleeping ranks with a datagram.
//!
//! Unlike a futex, a socket can be slept on together with TCP connections and peers' processes.
//! Unlike an eventfd, one descriptor reaches every peer.

use crate::error::{Error, cannot};
use crate::system;
use rustix::net::{self, RecvFlags};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketAddrUnix};
use rustix::process::Pid;
use std::io::IoSlice;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixDatagram;

/// This rank's socket, and the addresses of all ranks' sockets.
pub(crate) struct Doorbells {
    socket: UnixDatagram,
    addresses: Vec<SocketAddrUnix>,
}

impl Doorbells {
    pub fn bind(name: &str) -> Result<Self, Error> {
        let socket = UnixDatagram::unbound().map_err(cannot("create a doorbell"))?;
        net::bind(&socket, &address(name)?).map_err(cannot("name a doorbell"))?;
        system::name_senders(&socket).map_err(cannot("create a doorbell"))?;
        Ok(Self { socket, addresses: Vec::new() })
    }

    pub fn learn<'a>(&mut self, names: impl Iterator<Item = &'a str>) -> Result<(), Error> {
        self.addresses = names.map(address).collect::<Result<_, _>>()?;
        Ok(())
    }

    #[cold]
    pub fn ring(&self, rank: usize) {
        let ring = |from| net::sendto(from, &[], SendFlags::DONTWAIT, &self.addresses[rank]);
        // Unread datagrams count against their sender, so waking hundreds of ranks can fill this
        // socket. If a fresh one fails too, the peer has rings enough or is gone.
        if ring(&self.socket) == Err(rustix::io::Errno::AGAIN)
            && let Ok(fresh) = UnixDatagram::unbound()
        {
            let _ = ring(&fresh);
        }
    }

    pub fn clear(&self) {
        while net::recv(&self.socket, &mut [0; 1], RecvFlags::DONTWAIT).is_ok() {}
    }

    pub fn send_file(&self, rank: usize, file: BorrowedFd) -> Result<(), Error> {
        let (files, mut space) =
            ([file], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))]);
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(SendAncillaryMessage::ScmRights(&files));
        let from = UnixDatagram::unbound().map_err(cannot("pass on shared memory"))?;
        let (to, data) = (&self.addresses[rank], [IoSlice::new(b"file")]);
        match net::sendmsg_addr(from, to, &data, &mut control, SendFlags::DONTWAIT) {
            Ok(_) => Ok(()),
            Err(cause) => Err(cannot("pass on shared memory")(cause)),
        }
    }

    /// Takes the file that `sender` has sent, and drops whatever came before it.
    pub fn take_file(&self, sender: Pid) -> Result<OwnedFd, Error> {
        loop {
            let received = system::receive_file(&self.socket);
            let (from, file) = received.map_err(cannot("receive shared memory"))?;
            if from == Some(sender) {
                return file.ok_or_else(|| cannot("receive shared memory")("too many open files"));
            }
        }
    }
}

impl AsFd for Doorbells {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

fn address(name: &str) -> Result<SocketAddrUnix, Error> {
    system::abstract_address(name).map_err(cannot("name a doorbell"))
}
