//! The MPI library's point-to-point calls, as raben's transport between hosts.

use crate::abi::Handle;
use crate::library::{Library, Status};
use crate::{lock, packets};
use raben::transport::wire::{MAX_PACKET, Wire};
use std::collections::VecDeque;
use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Poll};

/// Every library has this tag, and few programs use it.
const RARE_TAG: c_int = 32767;

/// raben has one copy, its twin another, and the drains a third.
#[derive(Clone)]
pub struct MpiWire {
    traffic: Arc<Mutex<Traffic>>,
    /// Otherwise any thread may be draining it, and raben must not wait for that.
    is_attached: Arc<AtomicBool>,
}

struct Traffic {
    library: &'static Library,
    rank: usize,
    route: Route,
    /// By peer: the requests that are unfinished, with their packets.
    sending: Vec<VecDeque<(Handle, Vec<u8>)>>,
    sent: Vec<u64>,
    taken: u64,
    /// The request that the next packet ends, and where that goes.
    receiving: Option<Handle>,
    room: Vec<u8>,
    count: Option<Count>,
    /// What came during the count, for a collective in a callback that runs after raben's.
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
    /// The same, once raben has finished with it.
    Draining(Handle),
}

/// Once the request is done, `due` has the packets that all ranks had sent each.
struct Count {
    sent: Vec<u64>,
    due: Vec<u64>,
    request: Handle,
}

impl MpiWire {
    pub fn new(library: &'static Library, rank: usize, size: usize) -> Self {
        let (sending, sent) = (vec![VecDeque::new(); size], vec![0; size]);
        let traffic = Traffic {
            library,
            rank,
            route: Route::None,
            sending,
            sent,
            taken: 0,
            receiving: None,
            room: Vec::new(),
            count: None,
            late: VecDeque::new(),
        };
        Self { traffic: Arc::new(traffic.into()), is_attached: Arc::default() }
    }

    /// Between hosts, for the wire's whole life. All ranks of `comm` must come.
    pub fn connect(&self, comm: Handle) -> Option<()> {
        let Traffic { library, rank, .. } = *lock(&self.traffic);
        let mut private = 0;
        // A duplicate would run the copy functions of the program's attributes.
        (unsafe { (library.mpi.split)(comm, 0, rank as c_int, &mut private) } == 0).then_some(())?;
        self.attach(Route::Private(private));
        Some(())
    }

    /// Within a host, until the program frees `comm`.
    pub fn probe_on(&self, comm: Handle) {
        self.attach(Route::Probes { comm, tag: RARE_TAG });
    }

    fn attach(&self, route: Route) {
        lock(&self.traffic).route = route;
        self.is_attached.store(true, Relaxed);
    }

    pub fn detach(&self) {
        let mut traffic = lock(&self.traffic);
        traffic.route = match traffic.route {
            Route::Private(comm) => Route::Draining(comm),
            _ => Route::None,
        };
        self.is_attached.store(false, Relaxed);
    }

    /// Takes in all that was sent, which could otherwise reach the communicator's successor, and then
    /// frees it. Returns whether the wire holds none.
    pub fn drain(&self) -> bool {
        // This thread may hold the library's lock, and one that is using the wire need it.
        let detached = (!self.is_attached.load(Relaxed)).then(|| self.traffic.try_lock());
        let Some(Ok(mut traffic)) = detached else { return false };
        if let Route::Draining(mut comm) = traffic.route
            && traffic.has_taken_all()
        {
            (traffic.route, traffic.count) = (Route::None, None);
            unsafe { (traffic.library.mpi.free)(&mut comm) };
        }
        matches!(traffic.route, Route::None)
    }

    /// Like `drain`, at the program's end, and leaves the wire as it is.
    pub fn has_taken_all(&self) -> bool {
        lock(&self.traffic).has_taken_all()
    }

    fn attached(&self) -> Option<MutexGuard<'_, Traffic>> {
        self.is_attached.load(Relaxed).then(|| lock(&self.traffic))
    }
}

impl Traffic {
    /// Each rank begins the count once, and none waits for the others to.
    fn has_taken_all(&mut self) -> bool {
        let (Route::Private(comm) | Route::Draining(comm)) = self.route else { return true };
        let (Library { mpi, u64_sum: (word, sum), .. }, mut is_counted) = (self.library, 0);
        let count = self.count.get_or_insert_with(|| {
            let mut count = Count { sent: self.sent.clone(), due: self.sent.clone(), request: 0 };
            let (sent, due, len) =
                (count.sent.as_ptr(), count.due.as_mut_ptr(), self.sent.len() as c_int);
            unsafe { (mpi.start_allreduce)(sent, due, len, *word, *sum, comm, &mut count.request) };
            count
        });
        unsafe { (mpi.test)(&mut count.request, &mut is_counted, &mut Status::default()) };
        let due = (is_counted != 0).then(|| count.due[self.rank]);
        while let Some(packet) = self.receive(comm) {
            self.late.push_back(packet);
        }
        let has_all = due.is_some_and(|due| self.taken >= due);
        if let Some(mut request) = self.receiving.take_if(|_| has_all) {
            let (mut status, mut was_cancelled) = (Status::default(), 0);
            unsafe { (mpi.cancel)(&mut request) };
            let code = unsafe { (mpi.wait)(&mut request, &mut status) };
            unsafe { (mpi.was_cancelled)(&status, &mut was_cancelled) };
            let packet = (was_cancelled == 0).then(|| self.take_packet(code, &status));
            self.late.extend(packet);
        }
        has_all && (0..self.sent.len()).all(|to| self.has_sent(to))
    }

    /// A receive is posted ahead, which spares the library a second match and a copy. After the
    /// count that could leave one for `MPI_Finalize` to find, so a packet must be there first.
    fn receive(&mut self, comm: Handle) -> Option<(usize, Vec<u8>)> {
        let (Library { mpi, abi, byte, .. }, mut status, mut has_come) =
            (self.library, Status::default(), 0);
        if self.count.is_some() && self.receiving.is_none() {
            unsafe { (mpi.probe)(abi.any_source(), 0, comm, &mut has_come, &mut status) };
            (has_come != 0).then_some(())?;
        }
        let request = self.receiving.get_or_insert_with(|| {
            if self.room.capacity() < MAX_PACKET {
                self.room = packets::take(MAX_PACKET);
            }
            let (start, most, mut request) = (self.room.as_mut_ptr(), MAX_PACKET as c_int, 0);
            unsafe {
                (mpi.start_receive)(start, most, *byte, abi.any_source(), 0, comm, &mut request)
            };
            request
        });
        let code = unsafe { (mpi.test)(request, &mut has_come, &mut status) };
        self.receiving.take_if(|_| has_come != 0)?;
        Some(self.take_packet(code, &status))
    }

    /// That of the receive which has just ended so.
    fn take_packet(&mut self, code: c_int, status: &Status) -> (usize, Vec<u8>) {
        let (Library { mpi, abi, byte, .. }, mut len) = (self.library, 0);
        unsafe { (mpi.count)(status, *byte, &mut len) };
        unsafe { self.room.set_len(if code == 0 { len as usize } else { 0 }) };
        self.taken += 1;
        (status.0[abi.source_in_status()] as usize, packets::out_of(&mut self.room))
    }

    fn has_sent(&mut self, to: usize) -> bool {
        let is_done = |(request, _): &mut (Handle, _)| {
            let mut is_done = 0;
            unsafe { (self.library.mpi.test)(request, &mut is_done, &mut Status::default()) };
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
        let (Route::Private(comm), Library { mpi, byte, .. }) = (&traffic.route, traffic.library)
        else {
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
            Route::Probes { comm, ref mut tag } => {
                let (probe, mut is_there) = (traffic.library.mpi.probe, 0);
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
