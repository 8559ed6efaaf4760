//! Connections that no lane wants any more, until their peers have finished with them too.
//!
//! Closing a socket that has unread bytes, or is sent more, makes the kernel drop what it has yet to
//! deliver. And the end that closes first keeps its port for a minute, so that must be the one that
//! was dialled, or short-lived communicators would use up the caller's ports.

use rustix::io::Errno;
use rustix::net::{RecvFlags, recv};
use socket2::Socket;
use std::net::Shutdown;
use std::sync::{Mutex, MutexGuard, PoisonError};

#[derive(Default)]
pub(crate) struct Lobby(Mutex<Vec<Socket>>);

impl Lobby {
    pub(super) fn admit(&self, socket: Socket, is_caller: bool) {
        if !is_caller {
            let _ = socket.shutdown(Shutdown::Write);
        }
        self.sockets().push(socket);
    }

    /// Discards what has come, and closes those whose peers have.
    pub fn tidy(&self) {
        self.sockets().retain(|socket| {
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
        self.sockets().clear();
    }

    fn sockets(&self) -> MutexGuard<'_, Vec<Socket>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
