//! A simulated network with seeded delays and a virtual clock. All ranks run on the test's thread.

use super::scramble;
use raben::transport::wire::Wire;
use raben::{Communicator, Engine, Settings};
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

type Arrival = (usize, Option<Vec<u8>>);

pub struct Simulation {
    pub worlds: Vec<Communicator>,
    engines: Vec<Engine>,
    network: Arc<Mutex<Network>>,
}

struct Network {
    seed: u64,
    epoch: Instant,
    clock: Duration,
    /// By time, and then by the order of scheduling: a rank, and what reaches it if not a timer.
    events: BTreeMap<(Duration, u64), (usize, Option<Arrival>)>,
    scheduled: u64,
    /// When each link's latest packet lands, which the next may not overtake.
    landing: HashMap<(usize, usize), Duration>,
    inboxes: Vec<VecDeque<Arrival>>,
    /// How many more packets each rank sends before it dies.
    lives: Vec<Option<usize>>,
}

struct End {
    rank: usize,
    network: Arc<Mutex<Network>>,
}

impl Simulation {
    pub fn new(ranks: usize, seed: u64) -> Self {
        let network = Arc::new(Mutex::new(Network {
            seed: scramble(seed),
            epoch: Instant::now(),
            clock: Duration::ZERO,
            events: BTreeMap::new(),
            scheduled: 0,
            landing: HashMap::new(),
            inboxes: vec![VecDeque::new(); ranks],
            lives: vec![Some(usize::MAX); ranks],
        }));
        let settings = Settings::default().progress_thread(false);
        let world = |rank| settings.over(End { rank, network: Arc::clone(&network) }, rank, ranks);
        let worlds: Vec<_> = (0..ranks).map(|rank| world(rank).unwrap()).collect();
        Self { engines: worlds.iter().map(Communicator::engine).collect(), worlds, network }
    }

    /// Runs until nothing more can happen.
    pub fn settle(&mut self) {
        (0..self.worlds.len()).for_each(|rank| self.poll(rank));
        while let Some(rank) = self.next_event() {
            self.poll(rank);
        }
    }

    pub fn clock(&self) -> Duration {
        self.network().clock
    }

    /// Has a rank die when it has sent so many more packets and tries to send another.
    pub fn doom(&mut self, rank: usize, packets: usize) {
        self.network().lives[rank] = Some(packets);
    }

    pub fn is_dead(&self, rank: usize) -> bool {
        self.network().lives[rank].is_none()
    }

    fn next_event(&self) -> Option<usize> {
        let mut network = self.network();
        let ((time, _), (rank, arrival)) = network.events.pop_first()?;
        assert!(time < Duration::from_secs(3600), "the ranks never come to rest");
        network.clock = time;
        network.inboxes[rank].extend(arrival);
        Some(rank)
    }

    fn poll(&self, rank: usize) {
        while !self.is_dead(rank) {
            match self.engines[rank].poll() {
                None => return,
                Some(Duration::ZERO) => {}
                Some(timeout) => {
                    let time = self.clock() + timeout;
                    return self.network().schedule(time, rank, None);
                }
            }
        }
    }

    fn network(&self) -> MutexGuard<'_, Network> {
        self.network.lock().unwrap()
    }
}

impl Network {
    fn schedule(&mut self, time: Duration, rank: usize, arrival: Option<Arrival>) {
        self.scheduled += 1;
        self.events.insert((time, self.scheduled), (rank, arrival));
    }

    /// Delays run from a microsecond to a few milliseconds.
    fn carry(&mut self, from: usize, to: usize, packet: Option<Vec<u8>>) {
        let random = scramble(self.seed ^ self.scheduled);
        let delay = Duration::from_nanos((1000 + random % 1000) << ((random >> 20) % 12));
        let landing = self.landing.entry((from, to)).or_default();
        *landing = (self.clock + delay).max(*landing);
        let time = *landing;
        self.schedule(time, to, Some((from, packet)));
    }
}

impl Wire for End {
    fn send(&mut self, to: usize, packet: Vec<u8>) {
        let mut network = self.network.lock().unwrap();
        let Some(life) = network.lives[self.rank] else { return };
        network.lives[self.rank] = life.checked_sub(1);
        if life > 0 {
            return network.carry(self.rank, to, Some(packet));
        }
        (0..network.lives.len()).for_each(|peer| network.carry(self.rank, peer, None));
    }

    fn poll_receive(&mut self, _: &mut Context) -> Poll<Arrival> {
        self.network.lock().unwrap().inboxes[self.rank]
            .pop_front()
            .map_or(Poll::Pending, Poll::Ready)
    }

    fn poll_flush(&mut self, _: usize, _: &mut Context) -> Poll<()> {
        Poll::Ready(())
    }

    fn now(&self) -> Instant {
        let network = self.network.lock().unwrap();
        network.epoch + network.clock
    }
}
