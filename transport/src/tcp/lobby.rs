//! Connections that no lane wants any more, until their peers have finished with them too.
//!
//! Closing a socket that has unread bytes, or is sent more, makes the kernel drop what it has yet to
//! deliver. And the end that closes first keeps its port for a minute, so that must be the one that
//! was dialled, or short-lived communicators would use up the caller's ports.

use crate::lock;
use rustix::io::Errno;
use rustix::net::{RecvFlags, recv};
use socket2::Socket;
use std::net::Shutdown;
use std::sync::Mutex;

#[derive(Default)]
pub(crate) struct Lobby(Mutex<Vec<Socket>>);

impl Lobby {
    pub(super) fn admit(&self, socket: Socket, is_caller: bool) {
        if !is_caller {
            let _ = socket.shutdown(Shutdown::Write);
        }
        lock(&self.0).push(socket);
    }

    /// Discards what has come, and closes those whose peers have.
    pub fn tidy(&self) {
        lock(&self.0).retain(|socket| {
            loop {
                match recv(socket, &mut [0; 16 << 10], RecvFlags::empty()) {
                    Ok((1.., _)) => {}
                    outcome => break outcome == Err(Errno::AGAIN),
                }
            }
        });
    }

    pub(super) fn clear(&self) {
        self.tidy();
        lock(&self.0).clear();
    }
}
