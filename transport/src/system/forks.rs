//! Keeps sockets from forked children. A copy there would hide this process's end from its peers.
//!
//! Linux has no flag for that. A mark on the socket itself needs no list, and so no lock in the
//! child: it is the signal for asynchronous I/O, which nothing here turns on.

#![allow(unsafe_code)]

use libc::c_int;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::Once;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

const F_SETSIG: c_int = 10;
const F_GETSIG: c_int = 11;
/// No program asks for a signal that it cannot catch.
const MARK: c_int = libc::SIGSTOP;

static HIGHEST: AtomicI32 = AtomicI32::new(0);

pub(crate) fn keep_from_children(socket: impl AsFd) {
    static HANDLER: Once = Once::new();
    let socket = socket.as_fd().as_raw_fd();
    HIGHEST.fetch_max(socket, Relaxed);
    // SAFETY: the handler makes only system calls, and the mark changes nothing about the socket.
    unsafe {
        HANDLER.call_once(|| _ = libc::pthread_atfork(None, None, Some(disconnect)));
        libc::fcntl(socket, F_SETSIG, MARK);
    }
}

extern "C" fn disconnect() {
    // SAFETY: each marked descriptor stays open for its owner, as a socket that leads nowhere.
    unsafe {
        let dead_end = libc::socket(libc::AF_UNIX, libc::SOCK_STREAM, 0);
        for socket in (0..=HIGHEST.load(Relaxed)).filter(|&it| libc::fcntl(it, F_GETSIG) == MARK) {
            libc::dup3(dead_end, socket, libc::O_CLOEXEC);
        }
        libc::close(dead_end);
    }
}
