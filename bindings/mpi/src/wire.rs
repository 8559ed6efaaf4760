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
    rank: usize,
    route: Route,
    /// By peer: the requests that are unfinished, with their packets.
    sending: Vec<VecDeque<(Handle, Vec<u8>)>>,
    /// The peers that have sent their last packet on the communicator, which is an empty one.
    ended: usize,
    /// What came after the program had freed its communicator.
    late: VecDeque<(usize, Vec<u8>)>,
}

enum Route {
    None,
    /// Within a host it carries nothing. A probe of the program's communicator, for a message that is
    /// not there, lets the library get on with the program's own.
    Probes {
        comm: Handle,
        tag: c_int,
    },
    /// A communicator that the program never sees.
    Private(Handle),
    /// The same, once this rank has sent its last.
    Draining(Handle),
}

impl MpiWire {
    pub fn new(host: &'static Host, rank: usize, size: usize) -> Self {
        let (sending, late) = (vec![VecDeque::new(); size], VecDeque::new());
        let traffic = Traffic { host, rank, route: Route::None, sending, ended: 0, late };
        Self { traffic: Arc::new(traffic.into()), is_attached: Arc::default() }
    }

    /// Serves `comm` from now on. All its ranks must come, and have detached it from any before.
    pub fn attach(&self, comm: Handle, spans_hosts: bool) -> Option<()> {
        while !self.drain() {}
        let Traffic { host, rank, .. } = *lock(&self.traffic);
        let mut private = 0;
        let route = if spans_hosts {
            // A duplicate would run the copy functions of the program's attributes.
            (unsafe { (host.mpi.split)(comm, 0, rank as c_int, &mut private) } == 0)
                .then_some(())?;
            Route::Private(private)
        } else {
            Route::Probes { comm, tag: RARE_TAG }
        };
        lock(&self.traffic).route = route;
        self.is_attached.store(true, Relaxed);
        Some(())
    }

    /// Begins to take in all that was sent, which could otherwise reach the communicator's successor.
    pub fn detach(&self) {
        self.is_attached.store(false, Relaxed);
        let mut traffic = lock(&self.traffic);
        let Route::Private(comm) = traffic.route else { return traffic.route = Route::None };
        let (rank, size) = (traffic.rank, traffic.sending.len());
        (0..size).filter(|&to| to != rank).for_each(|to| traffic.send(to, Vec::new()));
        traffic.route = Route::Draining(comm);
    }

    /// Goes on with that. Returns whether it is over, and has freed the communicator.
    pub fn drain(&self) -> bool {
        if self.is_attached.load(Relaxed) {
            return true;
        }
        // This thread may hold the library's lock, and one that has taken the wire over need it.
        let Ok(mut traffic) = self.traffic.try_lock() else { return false };
        let Route::Draining(mut comm) = traffic.route else { return true };
        let (size, mut ended) = (traffic.sending.len(), None);
        while ended.replace(traffic.ended) != Some(traffic.ended) {
            while let Some(packet) = traffic.receive(comm) {
                traffic.late.push_back(packet);
            }
        }
        let is_over = traffic.ended + 1 == size && (0..size).all(|to| traffic.has_sent(to));
        if is_over {
            (traffic.route, traffic.ended) = (Route::None, 0);
            unsafe { (traffic.host.mpi.free)(&mut comm) };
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
        self.ended += usize::from(len == 0);
        let mut packet = packets::take(len as usize);
        let code =
            unsafe { (mpi.receive)(packet.as_mut_ptr(), len, *byte, from, 0, comm, &mut status) };
        unsafe { packet.set_len(if code == 0 { len as usize } else { 0 }) };
        (len > 0).then_some((from as usize, packet))
    }

    fn send(&mut self, to: usize, packet: Vec<u8>) {
        let (Route::Private(comm), Host { mpi, byte, .. }) = (&self.route, self.host) else {
            return;
        };
        let (start, len, mut request) = (packet.as_ptr(), packet.len() as c_int, 0);
        unsafe { (mpi.start_send)(start, len, *byte, to as c_int, 0, *comm, &mut request) };
        self.sending[to].push_back((request, packet));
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
        if let Some(mut traffic) = self.attached() {
            traffic.send(to, packet);
        }
    }

    fn poll_receive(&mut self, context: &mut Context) -> Poll<(usize, Option<Vec<u8>>)> {
        context.waker().wake_by_ref();
        let Some(traffic) = &mut self.attached() else { return Poll::Pending };
        let traffic = &mut **traffic;
        let packet = match traffic.route {
            Route::Private(comm) => traffic.late.pop_front().or_else(|| traffic.receive(comm)),
            Route::Probes { comm, ref mut tag } => {
                let (probe, mut is_there) = (traffic.host.mpi.probe, 0);
                unsafe {
                    probe(traffic.rank as c_int, *tag, comm, &mut is_there, &mut Status::default())
                };
                *tag = (*tag - c_int::from(is_there != 0)) & RARE_TAG;
                None
            }
            Route::None | Route::Draining(_) => None,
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
