//! A transport of your own: implement [`Wire`], and [`over`] adds lanes, flow control and sleep.

mod lane;
mod switch;

use crate::error::{Error, cannot};
use crate::split::FarLane;
use crate::{Lane, LaneId, Transport, lock};
use lane::WireLane;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixDatagram;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Instant;
use switch::Switch;

/// The most bytes in one packet.
pub const MAX_PACKET: usize = crate::MAX_MESSAGE + size_of::<switch::Label>();

/// One rank's reliable, ordered packets to and from every other rank.
///
/// No method may block. Dropping a wire must let its peers see that it is gone.
pub trait Wire: Send + 'static {
    /// Queues a packet, or drops it if the peer is gone. The queue needs no bound, since a rank
    /// sends only what its peer has made room for.
    fn send(&mut self, to: usize, packet: Vec<u8>);

    /// The next packet from any peer, with that peer's rank. After its last comes `None`, once
    /// the peer is gone.
    fn poll_receive(&mut self, context: &mut Context) -> Poll<(usize, Option<Vec<u8>>)>;

    /// Ready once the packets queued for a peer would reach it even if this process ended, or the
    /// peer is gone.
    fn poll_flush(&mut self, to: usize, context: &mut Context) -> Poll<()>;

    /// Memory for a packet of `len` bytes, with anything in it. Fresh memory for long ones costs
    /// page faults, so a wire may hand back what it has finished sending, or been given to `recycle`.
    fn spare(&mut self, len: usize) -> Vec<u8> {
        Vec::with_capacity(len)
    }

    /// Takes back a packet that has been read.
    fn recycle(&mut self, _packet: Vec<u8>) {}

    /// The clock that time limits are read on. A simulation can supply its own.
    fn now(&self) -> Instant {
        Instant::now()
    }
}

/// The transport that `wire` gives one of `size` ranks.
pub fn over(wire: impl Wire, size: usize) -> Result<Box<dyn Transport>, Error> {
    crate::process::stand_in_for_closed_streams();
    Ok(Box::new(Wired::new(Box::new(wire), size)?))
}

pub(crate) struct Wired {
    switch: Shared,
    bell: Arc<Bell>,
    epoch: Instant,
}

#[derive(Clone)]
struct Shared(Arc<Mutex<Switch>>);

/// Turns the wire's wake-ups into a readable descriptor, while somebody sleeps on it.
struct Bell {
    ringer: UnixDatagram,
    listener: UnixDatagram,
    armed: AtomicBool,
}

impl Wired {
    pub fn new(wire: Box<dyn Wire>, size: usize) -> Result<Self, Error> {
        let pair = UnixDatagram::pair().and_then(|(ringer, listener)| {
            ringer.set_nonblocking(true).and(listener.set_nonblocking(true))?;
            Ok(Arc::new(Bell { ringer, listener, armed: AtomicBool::new(false) }))
        });
        let bell = pair.map_err(cannot("create a doorbell"))?;
        let switch = Switch::new(wire, size, Waker::from(Arc::clone(&bell)));
        Ok(Self { epoch: switch.now(), switch: Shared(Arc::new(Mutex::new(switch))), bell })
    }

    pub fn lane(&self, lane: LaneId, members: &[usize]) -> Box<dyn FarLane> {
        Box::new(WireLane::new(self.switch.clone(), lane, members))
    }

    /// Takes in what has come.
    pub fn poll(&self) {
        self.switch.lock().sort();
    }
}

impl Transport for Wired {
    fn open(&self, lane: LaneId, members: &[usize]) -> Result<Box<dyn Lane>, Error> {
        Ok(self.lane(lane, members))
    }

    fn descriptor(&self) -> BorrowedFd<'_> {
        self.bell.listener.as_fd()
    }

    fn arm(&self) {
        self.bell.armed.store(true, SeqCst);
        self.poll();
    }

    fn disarm(&self) {
        self.bell.armed.store(false, SeqCst);
        while self.bell.listener.recv(&mut [0]).is_ok() {}
    }

    fn wake(&self) {
        self.bell.ring();
    }

    fn leave(&self) {
        self.switch.lock().hang_up();
    }

    fn is_gone(&self, rank: usize) -> bool {
        self.switch.lock().is_gone(rank)
    }

    fn now(&self) -> Instant {
        self.switch.lock().now()
    }

    fn knocks(&self) -> u64 {
        self.now().saturating_duration_since(self.epoch).as_millis() as u64 / 4
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Switch> {
        lock(&self.0)
    }
}

impl Bell {
    fn ring(&self) {
        let _ = self.ringer.send(&[0]);
    }
}

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if self.armed.load(SeqCst) && self.armed.swap(false, SeqCst) {
            self.ring();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::VecDeque;

    /// It never finishes a write, and has yet to tell of the end of this rank.
    struct Stuck(Option<usize>);

    impl Wire for Stuck {
        fn send(&mut self, _: usize, _: Vec<u8>) {}

        fn poll_receive(&mut self, _: &mut Context) -> Poll<(usize, Option<Vec<u8>>)> {
            self.0.take().map_or(Poll::Pending, |rank| Poll::Ready((rank, None)))
        }

        fn poll_flush(&mut self, _: usize, _: &mut Context) -> Poll<()> {
            Poll::Pending
        }
    }

    /// Both ends' queues, and a count of all that was sent.
    type Network = ([VecDeque<Vec<u8>>; 2], usize);

    struct End(usize, Arc<Mutex<Network>>);

    impl Wire for End {
        fn send(&mut self, to: usize, packet: Vec<u8>) {
            let (queues, sent) = &mut *lock(&self.1);
            queues[to].push_back(packet);
            *sent += 1;
        }

        fn poll_receive(&mut self, _: &mut Context) -> Poll<(usize, Option<Vec<u8>>)> {
            let packet = lock(&self.1).0[self.0].pop_front();
            if packet.is_some() { Poll::Ready((1 - self.0, packet)) } else { Poll::Pending }
        }

        fn poll_flush(&mut self, _: usize, _: &mut Context) -> Poll<()> {
            Poll::Ready(())
        }
    }

    #[test]
    fn ranks_that_answer_each_other_send_no_packets_for_credit() {
        let network = Arc::default();
        let open = |rank| over(End(rank, Arc::clone(&network)), 2)?.open(LaneId(1), &[0, 1]);
        let mut lanes = [0, 1].map(|rank| open(rank).unwrap());
        for number in 0..100 {
            let (from, header) = (number % 2, [number as u64, 0]);
            assert_eq!(lanes[from].send(&[1 - from], header, &[]), Ok(true));
            assert_eq!(lanes[1 - from].receive(from, 0), Ok(Some(header)));
            lanes[1 - from].release(from);
        }
        assert_eq!(lock(&network).1, 100);
    }

    #[test]
    fn a_flush_does_not_wait_for_a_peer_that_is_gone() {
        let mut lane = over(Stuck(Some(1)), 3).unwrap().open(LaneId(1), &[0, 1, 2]).unwrap();
        assert_eq!((lane.send(&[1, 2], [0; 2], &[]), lane.flush()), (Ok(true), Ok(false)));
        let mut laggards = Vec::new();
        lane.laggards(&mut laggards);
        assert_eq!(laggards, [2]);
    }
}
