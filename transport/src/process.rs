//! Keeps raben out of the way of the program that it is part of.

#![allow(unsafe_code)]

use libc::{SIG_BLOCK, SIG_SETMASK, SIGBUS, SIGFPE, SIGILL, SIGSEGV};
use std::fs::File;
use std::os::fd::AsRawFd;
use std::sync::Once;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// How many forks lie between this process and the first that counted them.
static FORKS: AtomicU32 = AtomicU32::new(0);

/// The process that made something. A forked child holds a copy of it, and must leave that alone.
#[derive(Clone, Copy, Debug)]
pub struct Process(u32);

impl Process {
    /// The one that is running.
    pub fn current() -> Self {
        extern "C" fn count() {
            FORKS.fetch_add(1, Relaxed);
        }
        static COUNTING: Once = Once::new();
        // SAFETY: the handler touches only an atomic.
        COUNTING.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(count)) });
        Self(FORKS.load(Relaxed))
    }

    /// Whether it is still the one that is running. This takes no system call.
    #[inline]
    pub fn is_current(self) -> bool {
        self.0 == FORKS.load(Relaxed)
    }
}

/// One of this process's threads.
#[derive(Clone, Copy, Debug)]
pub struct Thread(u32);

impl Thread {
    /// The one that is running.
    pub fn current() -> Self {
        Self(crate::system::own_thread())
    }

    /// A number that stays the same until another thread runs, if each of them but `exempt` is at
    /// rest: asleep with no time limit, on something that only this process can end.
    pub fn others_at_rest(self, exempt: Option<Self>) -> Option<u64> {
        crate::system::rest_of_threads(|it| it == self.0 || exempt.is_some_and(|one| it == one.0))
    }
}

/// Takes up the numbers of standard streams that are closed. If one of raben's descriptors got such
/// a number, whatever the program printed would go into a message or into shared memory.
pub(crate) fn stand_in_for_closed_streams() {
    let opened = std::iter::repeat_with(|| File::open("/dev/null")).map_while(Result::ok);
    opened.take_while(|file| file.as_raw_fd() <= 2).for_each(std::mem::forget);
}

/// A thread that `spawn` starts takes no signals but for its own faults. Otherwise one that the
/// program blocks, to wait for it, would go there and end the process.
pub fn without_signals<T>(spawn: impl FnOnce() -> T) -> T {
    // SAFETY: zeroes are a valid set, and the calls touch only the sets and this thread's mask.
    let before = unsafe {
        let (mut blocked, mut before) = std::mem::zeroed();
        libc::sigfillset(&mut blocked);
        for fault in [SIGBUS, SIGFPE, SIGILL, SIGSEGV] {
            libc::sigdelset(&mut blocked, fault);
        }
        libc::pthread_sigmask(SIG_BLOCK, &blocked, &mut before);
        before
    };
    let thread = spawn();
    // SAFETY: as above.
    unsafe { libc::pthread_sigmask(SIG_SETMASK, &before, std::ptr::null_mut()) };
    thread
}
