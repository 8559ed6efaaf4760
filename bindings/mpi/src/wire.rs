//! The host library's point-to-point calls, as raben's transport between hosts.

use crate::abi::Handle;
use crate::host::{Host, Status};
use crate::{lock, packets};
use raben::transport::wire::Wire;
use std::collections::VecDeque;
use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Poll};

/// Every library has this tag, and few programs use it.
const RARE_TAG: c_int = 32767;

/// raben has one copy, and whoever frees the communicator another.
#[derive(Clone)]
pub struct MpiWire {
    traffic: Arc<Mutex<Traffic>>,
    /// Otherwise any thread may be draining it, and raben must not wait for that.
    is_attached: Arc<AtomicBool>,
}

struct Traffic {
    host: &'static Host,
    route: Route,
    /// By peer: the requests that are unfinished, with their packets.
    sending: Vec<VecDeque<(Handle, Vec<u8>)>>,
    sent: Vec<u64>,
    taken: u64,
    /// What came after the program had freed its communicator.
    late: VecDeque<(usize, Vec<u8>)>,
}

enum Route {
    None,
    /// Within a host it carries nothing. A probe of the program's communicator, for a message that is
    /// not there, lets the library get on with the program's own.
    Probes {
        comm: Handle,
        rank: c_int,
        tag: c_int,
    },
    /// A communicator that the program never sees.
    Private(Handle),
    /// Once the request is done, `due` has the packets that each peer has ever sent this rank.
    Draining {
        comm: Handle,
        due: Vec<u64>,
        request: Handle,
    },
}

impl MpiWire {
    pub fn new(host: &'static Host, size: usize) -> Self {
        let (sending, sent, late) = (vec![VecDeque::new(); size], vec![0; size], VecDeque::new());
        let traffic = Traffic { host, route: Route::None, sending, sent, taken: 0, late };
        Self { traffic: Arc::new(traffic.into()), is_attached: Arc::default() }
    }

    /// Serves `comm` from now on. All its ranks must come, and have detached it from any before.
    pub fn attach(&self, comm: Handle, rank: usize, spans_hosts: bool) -> Option<()> {
        while !self.drain() {}
        let (host, rank, mut private) = (lock(&self.traffic).host, rank as c_int, 0);
        let route = if spans_hosts {
            // A duplicate would run the copy functions of the program's attributes.
            (unsafe { (host.mpi.split)(comm, 0, rank, &mut private) } == 0).then_some(())?;
            Route::Private(private)
        } else {
            Route::Probes { comm, rank, tag: RARE_TAG }
        };
        lock(&self.traffic).route = route;
        self.is_attached.store(true, Relaxed);
        Some(())
    }

    /// Begins to take in all that was sent, which could otherwise reach the communicator's successor.
    pub fn detach(&self) {
        self.is_attached.store(false, Relaxed);
        let Traffic { host: Host { mpi, byte, .. }, route, sent, .. } = &mut *lock(&self.traffic);
        let Route::Private(comm) = std::mem::replace(route, Route::None) else { return };
        let (mut due, mut request) = (sent.clone(), 0);
        let (sent, room) = (sent.as_ptr(), due.as_mut_ptr());
        unsafe { (mpi.start_alltoall)(sent, 8, *byte, room, 8, *byte, comm, &mut request) };
        *route = Route::Draining { comm, due, request };
    }

    /// Goes on with that. Returns whether it is over, and has freed the communicator.
    pub fn drain(&self) -> bool {
        if self.is_attached.load(Relaxed) {
            return true;
        }
        // This thread may hold the library's lock, and one that has taken the wire over need it.
        let Ok(mut traffic) = self.traffic.try_lock() else { return false };
        let (traffic, mut is_counted) = (&mut *traffic, 0);
        let Route::Draining { mut comm, ref due, ref mut request } = traffic.route else {
            return true;
        };
        let mpi = &traffic.host.mpi;
        unsafe { (mpi.test)(request, &mut is_counted, &mut Status::default()) };
        let due = (is_counted != 0).then(|| due.iter().sum());
        while let Some(packet) = traffic.receive(comm) {
            traffic.late.push_back(packet);
        }
        let is_over =
            due == Some(traffic.taken) && (0..traffic.sent.len()).all(|to| traffic.has_sent(to));
        if is_over {
            traffic.route = Route::None;
            unsafe { (mpi.free)(&mut comm) };
        }
        is_over
    }

    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.traffic, &other.traffic)
    }

    fn attached(&self) -> Option<MutexGuard<'_, Traffic>> {
        self.is_attached.load(Relaxed).then(|| lock(&self.traffic))
    }
}

impl Traffic {
    fn receive(&mut self, comm: Handle) -> Option<(usize, Vec<u8>)> {
        let (Host { mpi, abi, byte, .. }, mut status, mut has_come, mut len) =
            (self.host, Status::default(), 0, 0);
        unsafe { (mpi.probe)(abi.any_source(), 0, comm, &mut has_come, &mut status) };
        let from = (has_come != 0).then_some(status.0[abi.source_in_status()])?;
        unsafe { (mpi.count)(&status, *byte, &mut len) };
        let mut packet = packets::take(len as usize);
        let code =
            unsafe { (mpi.receive)(packet.as_mut_ptr(), len, *byte, from, 0, comm, &mut status) };
        unsafe { packet.set_len(if code == 0 { len as usize } else { 0 }) };
        self.taken += 1;
        Some((from as usize, packet))
    }

    fn has_sent(&mut self, to: usize) -> bool {
        let is_done = |(request, _): &mut (Handle, _)| {
            let mut is_done = 0;
            unsafe { (self.host.mpi.test)(request, &mut is_done, &mut Status::default()) };
            is_done != 0
        };
        while let Some((_, packet)) = self.sending[to].pop_front_if(is_done) {
            packets::keep(packet);
        }
        self.sending[to].is_empty()
    }
}

/// MPI cannot wake anybody, so whoever waits is told to come straight back.
impl Wire for MpiWire {
    fn send(&mut self, to: usize, packet: Vec<u8>) {
        let (Some(mut traffic), mut request) = (self.attached(), 0) else { return };
        let (Route::Private(comm), Host { mpi, byte, .. }) = (&traffic.route, traffic.host) else {
            return;
        };
        let (start, len) = (packet.as_ptr(), packet.len() as c_int);
        unsafe { (mpi.start_send)(start, len, *byte, to as c_int, 0, *comm, &mut request) };
        traffic.sending[to].push_back((request, packet));
        traffic.sent[to] += 1;
    }

    fn poll_receive(&mut self, context: &mut Context) -> Poll<(usize, Option<Vec<u8>>)> {
        context.waker().wake_by_ref();
        let Some(traffic) = &mut self.attached() else { return Poll::Pending };
        let traffic = &mut **traffic;
        let packet = match traffic.route {
            Route::Private(comm) => traffic.late.pop_front().or_else(|| traffic.receive(comm)),
            Route::Probes { comm, rank, ref mut tag } => {
                let (probe, mut is_there) = (traffic.host.mpi.probe, 0);
                unsafe { probe(rank, *tag, comm, &mut is_there, &mut Status::default()) };
                *tag = (*tag - c_int::from(is_there != 0)) & RARE_TAG;
                None
            }
            Route::None | Route::Draining { .. } => None,
        };
        packet.map_or(Poll::Pending, |(from, packet)| Poll::Ready((from, Some(packet))))
    }

    fn poll_flush(&mut self, to: usize, context: &mut Context) -> Poll<()> {
        context.waker().wake_by_ref();
        let is_flushed = self.attached().is_none_or(|mut traffic| traffic.has_sent(to));
        if is_flushed { Poll::Ready(()) } else { Poll::Pending }
    }

    fn spare(&mut self, len: usize) -> Vec<u8> {
        packets::take(len)
    }

    fn recycle(&mut self, packet: Vec<u8>) {
        packets::keep(packet);
    }
}
