//! Linux's own calls.

use rustix::fs::{FallocateFlags, MemfdFlags, SealFlags};
use rustix::io::{Errno, Result};
use rustix::net::{self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags};
use rustix::net::{SendFlags, SocketAddrUnix};
use rustix::process::{Pid, PidfdFlags, Uid};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use rustix::time::{ClockId, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags};
use socket2::Socket;
use std::io::IoSliceMut;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::time::Duration;

pub(crate) use rustix::thread::sched_getcpu as current_core;

pub(crate) const NO_SIGNAL: SendFlags = SendFlags::NOSIGNAL;
pub(crate) const COARSE_CLOCK: ClockId = ClockId::MonotonicCoarse;

/// It has no name, so it goes with its last user, and it cannot shrink, so a mapping never faults.
pub(crate) fn memory_file() -> Result<OwnedFd> {
    let file = rustix::fs::memfd_create("raben", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
    rustix::fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::SEAL).map(|()| file)
}

pub(crate) fn give_memory_back(file: impl AsFd, offset: u64, len: u64) {
    let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
    let _ = rustix::fs::fallocate(file, flags, offset, len);
}

/// It turns readable at the end of the process itself, whoever has inherited its sockets.
pub(crate) fn watch_process(process: Pid) -> Result<OwnedFd> {
    rustix::process::pidfd_open(process, PidfdFlags::empty())
}

/// One that its parent has yet to wait for has ended too.
pub(crate) fn has_ended(process: Pid) -> bool {
    let is_zombie =
        |status: &str| status.contains("\nState:\tZ") && status.contains("\nThreads:\t1\n");
    rustix::process::test_kill_process(process) == Err(Errno::SRCH)
        || std::fs::read_to_string(format!("/proc/{process}/status"))
            .is_ok_and(|all| is_zombie(&all))
}

/// Whether it could fill `room` from `address` on. It needs the right to trace the process.
#[allow(unsafe_code)]
pub(crate) fn read_process(process: u64, address: u64, room: &mut [u8]) -> bool {
    let local = libc::iovec { iov_base: room.as_mut_ptr().cast(), iov_len: room.len() };
    let remote = libc::iovec { iov_base: address as *mut _, ..local };
    // SAFETY: the kernel writes only to `room`, and checks what it reads.
    let read = unsafe { libc::process_vm_readv(process as libc::pid_t, &local, 1, &remote, 1, 0) };
    usize::try_from(read) == Ok(room.len())
}

/// It turns readable once in each period.
pub(crate) fn ticker(period: Duration) -> Result<OwnedFd> {
    let (flags, period) = (TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK, period.try_into());
    let timer = rustix::time::timerfd_create(TimerfdClockId::Monotonic, flags)?;
    let period = period.map_err(|_| Errno::INVAL)?;
    let times = Itimerspec { it_interval: period, it_value: period };
    rustix::time::timerfd_settime(&timer, TimerfdTimerFlags::empty(), &times).map(|_| timer)
}

/// It leaves no file behind.
pub(crate) fn abstract_address(name: &str) -> Result<SocketAddrUnix> {
    SocketAddrUnix::new_abstract_name(name.as_bytes())
}

/// Makes `receive_file` tell who sent each datagram.
pub(crate) fn name_senders(socket: impl AsFd) -> Result<()> {
    net::sockopt::set_socket_passcred(socket, true)
}

/// The sender of the next datagram, and the file in it. It does not wait.
pub(crate) fn receive_file(socket: impl AsFd) -> Result<(Option<Pid>, Option<OwnedFd>)> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1), ScmCredentials(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let flags = RecvFlags::DONTWAIT | RecvFlags::CMSG_CLOEXEC;
    net::recvmsg(socket, &mut [IoSliceMut::new(&mut [0; 4])], &mut control, flags)?;
    let (mut sender, mut file) = (None, None);
    for message in control.drain() {
        match message {
            RecvAncillaryMessage::ScmRights(mut files) => file = files.next(),
            RecvAncillaryMessage::ScmCredentials(from) => sender = Some(from.pid),
            _ => {}
        }
    }
    Ok((sender, file))
}

/// rustix's own call cannot take a peer in another process namespace, whose number is 0.
#[allow(unsafe_code)]
pub(crate) fn user_of_peer(socket: &Socket) -> Result<Uid> {
    let (mut peer, socket) = (libc::ucred { pid: 0, uid: 0, gid: 0 }, socket.as_raw_fd());
    let (place, mut len) = ((&raw mut peer).cast(), size_of::<libc::ucred>() as libc::socklen_t);
    // SAFETY: the kernel writes no more than `len` bytes there.
    let code =
        unsafe { libc::getsockopt(socket, libc::SOL_SOCKET, libc::SO_PEERCRED, place, &mut len) };
    (code == 0 && peer.uid != u32::MAX).then(|| Uid::from_raw(peer.uid)).ok_or(Errno::NOTCONN)
}

pub(crate) fn limit_unacknowledged_time(socket: &Socket, limit: Duration) {
    let _ = socket.set_tcp_user_timeout(Some(limit));
}

pub(crate) fn stop_pacing(socket: &Socket) {
    let _ = socket.set_tcp_congestion(b"reno");
}

pub(crate) fn allowed_cores() -> impl Iterator<Item = usize> {
    let set = sched_getaffinity(None).unwrap_or_default();
    (0..CpuSet::MAX_CPU).filter(move |&core| set.is_set(core)).take(set.count() as usize)
}

/// How long this thread has run, and how long it has waited for a core.
pub(crate) fn scheduled_times() -> Option<[Duration; 2]> {
    // On the stack, since a call allocates nothing.
    let (mut bytes, file) = ([0; 64], std::fs::File::open("/proc/thread-self/schedstat").ok()?);
    let len = rustix::io::read(file, &mut bytes).ok()?;
    let text = str::from_utf8(&bytes[..len]).ok()?;
    let mut times = text.split(' ').map(|nanos| nanos.parse().ok().map(Duration::from_nanos));
    Some([times.next()??, times.next()??])
}

/// Moves this thread, and leaves its affinity as it was.
pub(crate) fn step_to(core: usize) {
    let mut only = CpuSet::new();
    only.set(core);
    if let Ok(allowed) = sched_getaffinity(None)
        && sched_setaffinity(None, &only).is_ok()
    {
        let _ = sched_setaffinity(None, &allowed);
    }
}
