//! What stands for `linux.rs` on other systems: refusals, and hints that do nothing.

use rustix::io::{Errno, Result};
use rustix::net::{SendFlags, SocketAddrUnix};
use rustix::process::{Pid, Uid};
use rustix::time::ClockId;
use socket2::Socket;
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

pub(crate) const NO_SIGNAL: SendFlags = SendFlags::empty();
pub(crate) const COARSE_CLOCK: ClockId = ClockId::Monotonic;

pub(crate) fn memory_file() -> Result<OwnedFd> {
    Err(Errno::NOTSUP)
}

pub(crate) fn give_memory_back(_: impl AsFd, _: u64, _: u64) {}

pub(crate) fn has_ended(_: Pid) -> bool {
    false
}

pub(crate) fn read_process(_: u64, _: u64, _: &mut [u8]) -> bool {
    false
}

pub(crate) fn ticker(_: Duration) -> Result<OwnedFd> {
    Err(Errno::NOTSUP)
}

pub(crate) fn watch_process(_: Pid) -> Result<OwnedFd> {
    Err(Errno::NOTSUP)
}

pub(crate) fn abstract_address(_: &str) -> Result<SocketAddrUnix> {
    Err(Errno::NOTSUP)
}

pub(crate) fn name_senders(_: impl AsFd) -> Result<()> {
    Err(Errno::NOTSUP)
}

pub(crate) fn receive_file(_: impl AsFd) -> Result<(Option<Pid>, Option<OwnedFd>)> {
    Err(Errno::NOTSUP)
}

pub(crate) fn user_of_peer(_: &Socket) -> Result<Uid> {
    Err(Errno::NOTSUP)
}

pub(crate) fn limit_unacknowledged_time(_: &Socket, _: Duration) {}

pub(crate) fn keep_from_children(_: impl AsFd) {}

pub(crate) fn stop_pacing(_: &Socket) {}

pub(crate) fn allowed_cores() -> impl Iterator<Item = usize> {
    std::iter::empty()
}

pub(crate) fn current_core() -> usize {
    0
}

pub(crate) fn step_to(_: usize) {}

pub(crate) fn scheduled_times() -> Option<[Duration; 2]> {
    None
}

pub(crate) fn own_thread() -> u32 {
    0
}

pub(crate) fn rest_of_threads(_: impl Fn(u32) -> bool) -> Option<u64> {
    None
}
