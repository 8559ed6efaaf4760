//! The host library's point-to-point calls, as raben's transport between hosts.

use crate::abi::Handle;
use crate::host::{Host, Status};
use raben::transport::wire::Wire;
use std::collections::VecDeque;
use std::ffi::c_int;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll};

/// raben has one copy, and whoever frees the communicator another.
#[derive(Clone)]
pub struct MpiWire(Arc<Mutex<Traffic>>);

struct Traffic {
    host: &'static Host,
    /// A communicator that the program never sees, or the null one while there is none.
    comm: Handle,
    /// By peer: the requests that are unfinished, with their packets.
    sending: Vec<VecDeque<(Handle, Vec<u8>)>>,
    sent: Vec<u64>,
    taken: u64,
}

/// A wire that raben has finished with.
pub struct Drain {
    wire: MpiWire,
    /// The packets that each peer has sent this rank, once the request is done.
    due: Vec<u64>,
    request: Handle,
}

impl MpiWire {
    pub fn new(host: &'static Host, comm: Handle, size: usize) -> Self {
        Self(Arc::new(Mutex::new(Traffic {
            host,
            comm,
            sending: vec![VecDeque::new(); size],
            sent: vec![0; size],
            taken: 0,
        })))
    }

    /// For a wire that carries nothing, and only lets the library make progress.
    pub fn move_to(&self, comm: Handle) {
        self.traffic().comm = comm;
    }

    /// Begins to take in all that was sent, which could otherwise reach the communicator's successor.
    pub fn drain(self) -> Drain {
        let traffic = self.traffic();
        let Traffic { host: &Host { ref mpi, byte, .. }, comm, ref sent, .. } = *traffic;
        let (mut due, mut request) = (sent.clone(), 0);
        let (sent, room) = (sent.as_ptr(), due.as_mut_ptr());
        unsafe { (mpi.start_alltoall)(sent, 8, byte, room, 8, byte, comm, &mut request) };
        drop(traffic);
        Drain { wire: self, due, request }
    }

    fn traffic(&self) -> MutexGuard<'_, Traffic> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drain {
    /// Returns whether it is over, and has freed the communicator.
    pub fn advance(&mut self) -> bool {
        let (mut traffic, mut is_counted) = (self.wire.traffic(), 0);
        let mpi = &traffic.host.mpi;
        unsafe { (mpi.test)(&mut self.request, &mut is_counted, &mut Status::default()) };
        while traffic.receive().is_some() {}
        let is_over = is_counted != 0
            && traffic.taken == self.due.iter().sum::<u64>()
            && (0..self.due.len()).all(|to| traffic.has_sent(to));
        if is_over {
            unsafe { (mpi.free)(&mut traffic.comm) };
        }
        is_over
    }
}

impl Traffic {
    /// It also lets the library get on with the program's own messages.
    fn receive(&mut self) -> Option<(usize, Vec<u8>)> {
        if self.comm == self.host.null_comm {
            return None;
        }
        let (Host { mpi, abi, byte, .. }, mut status, mut has_come, mut len) =
            (self.host, Status::default(), 0, 0);
        unsafe { (mpi.probe)(abi.any_source(), 0, self.comm, &mut has_come, &mut status) };
        let from = (has_come != 0).then_some(status.0[abi.source_in_status()])?;
        unsafe { (mpi.count)(&status, *byte, &mut len) };
        let mut packet = Vec::with_capacity(len as usize);
        if unsafe {
            (mpi.receive)(packet.as_mut_ptr(), len, *byte, from, 0, self.comm, &mut status)
        } == 0
        {
            unsafe { packet.set_len(len as usize) };
        }
        self.taken += 1;
        Some((from as usize, packet))
    }

    fn has_sent(&mut self, to: usize) -> bool {
        while let Some((request, _)) = self.sending[to].front_mut() {
            let mut is_done = 0;
            unsafe { (self.host.mpi.test)(request, &mut is_done, &mut Status::default()) };
            if is_done == 0 {
                return false;
            }
            self.sending[to].pop_front();
        }
        true
    }
}

/// MPI cannot wake anybody, so whoever waits is told to come straight back.
impl Wire for MpiWire {
    fn send(&mut self, to: usize, packet: Vec<u8>) {
        let (mut traffic, mut request) = (self.traffic(), 0);
        let Traffic { host, comm, .. } = *traffic;
        unsafe {
            (host.mpi.start_send)(
                packet.as_ptr(),
                packet.len() as c_int,
                host.byte,
                to as c_int,
                0,
                comm,
                &mut request,
            )
        };
        traffic.sending[to].push_back((request, packet));
        traffic.sent[to] += 1;
    }

    fn poll_receive(&mut self, context: &mut Context) -> Poll<(usize, Option<Vec<u8>>)> {
        context.waker().wake_by_ref();
        self.traffic()
            .receive()
            .map_or(Poll::Pending, |(from, packet)| Poll::Ready((from, Some(packet))))
    }

    fn poll_flush(&mut self, to: usize, context: &mut Context) -> Poll<()> {
        context.waker().wake_by_ref();
        if self.traffic().has_sent(to) { Poll::Ready(()) } else { Poll::Pending }
    }
}
