//! The engine, for callers with an event loop of their own.

use crate::engine::Channel;
use std::fmt;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::sync::Arc;
use std::time::Duration;

/// Advances the started calls of all of a world's communicators.
///
/// While one exists, no progress thread is started or woken: the caller must [`poll`](Self::poll)
/// whenever the descriptor is readable, or the time that `poll` last gave has passed. Blocking
/// calls and waits work as usual.
pub struct Engine(Arc<Channel>);

impl Engine {
    pub(crate) fn new(channel: &Arc<Channel>) -> Self {
        channel.hub.attach_event_loop();
        Self(Arc::clone(channel))
    }

    /// Does a bounded amount of work, and never blocks. Returns how long the caller may sleep on
    /// the descriptor, where `None` is without limit.
    #[must_use]
    pub fn poll(&self) -> Option<Duration> {
        self.0.hub.poll()
    }
}

impl AsFd for Engine {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.world.transport.descriptor()
    }
}

impl AsRawFd for Engine {
    fn as_raw_fd(&self) -> RawFd {
        self.as_fd().as_raw_fd()
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.0.hub.detach_event_loop();
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Engine").finish_non_exhaustive()
    }
}
