//! Any packets on the control, collective and transfer lanes of a rank that has calls under way.

#![no_main]

use raben::call::{Allreduce, Receive};
use raben::transport::wire::Wire;
use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

type Arrival = (usize, Option<Vec<u8>>);

/// Bits that choose the sender and the lane, a header, and a payload.
type Packet<'a> = (u8, Option<[u64; 2]>, &'a [u8]);

#[derive(Clone)]
struct Peers(Arc<Mutex<(VecDeque<Arrival>, Instant)>>);

impl Wire for Peers {
    fn send(&mut self, _: usize, _: Vec<u8>) {}

    fn poll_receive(&mut self, _: &mut Context) -> Poll<Arrival> {
        self.0.lock().unwrap().0.pop_front().map_or(Poll::Pending, Poll::Ready)
    }

    fn poll_flush(&mut self, _: usize, _: &mut Context) -> Poll<()> {
        Poll::Ready(())
    }

    fn now(&self) -> Instant {
        self.0.lock().unwrap().1
    }
}

libfuzzer_sys::fuzz_target!(|input: (u8, Vec<Packet>)| {
    let peers = Peers(Arc::new(Mutex::new((VecDeque::new(), Instant::now()))));
    let settings =
        raben::Settings::default().progress_thread(false).timeout(Duration::from_secs(2));
    let (rank, context) = (usize::from(input.0 % 3), &mut Context::from_waker(Waker::noop()));
    let mut world = settings.over(peers.clone(), rank, 3).unwrap();
    let engine = world.engine();
    let _receive = world.start(Receive::new([0_u16; 8], (rank + 1) % 3, 0));
    let _sum = (input.0 & 4 != 0).then(|| world.start(Allreduce::in_place([1], raben::op::Sum)));
    let mut shrinking = Some(Box::pin(world.shrink_async()));

    for (choice, header, payload) in input.1 {
        let (from, lane) = ((rank + 1 + usize::from(choice & 1)) % 3, u64::from(choice >> 1 & 3));
        // By default a header is what a letter to this communicator has.
        let [first, second] = header.unwrap_or([1, from as u64]);
        let packet = [bytemuck::bytes_of(&[lane, 0, first, second]), payload].concat();
        let mut network = peers.0.lock().unwrap();
        network.0.push_back((from, Some(if choice >> 3 == 31 { payload.into() } else { packet })));
        network.1 += Duration::from_millis(u64::from(choice >> 3) * 20);
        drop(network);

        while engine.poll() == Some(Duration::ZERO) {}
        if let Some(Poll::Ready(outcome)) = shrinking.as_mut().map(|one| one.as_mut().poll(context))
        {
            let _ = outcome.map_err(|error| error.to_string());
            shrinking = None;
        }
    }
});
