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
use std::time::{Duration, Instant};

const TIDY_EVERY: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(crate) struct Lobby {
    sockets: Mutex<Vec<Socket>>,
    tidied: Mutex<Option<Instant>>,
}

impl Lobby {
    pub(super) fn admit(&self, socket: Socket, is_caller: bool) {
        if !is_caller {
            let _ = socket.shutdown(Shutdown::Write);
        }
        lock(&self.sockets).push(socket);
    }

    /// It takes a system call for each, and a peer may keep its end for long.
    pub fn tidy_now_and_then(&self) {
        let mut tidied = lock(&self.tidied);
        if tidied.is_none_or(|at| at.elapsed() > TIDY_EVERY) {
            *tidied = Some(Instant::now());
            self.tidy();
        }
    }

    /// Discards what has come, and closes those whose peers have.
    pub(super) fn tidy(&self) {
        let room = &mut [0; 16 << 10];
        lock(&self.sockets).retain(|socket| {
            loop {
                match recv(socket, &mut *room, RecvFlags::empty()) {
                    Ok((1.., _)) => {}
                    outcome => break outcome == Err(Errno::AGAIN),
                }
            }
        });
    }

    pub(super) fn clear(&self) {
        self.tidy();
        lock(&self.sockets).clear();
    }
}

impl Drop for Lobby {
    fn drop(&mut self) {
        self.tidy();
    }
}
