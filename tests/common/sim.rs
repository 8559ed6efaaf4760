//! A simulated network with seeded delays and a virtual clock. All ranks run on the test's thread.

use super::scramble;
use raben::transport::wire::Wire;
use raben::{Communicator, Engine, Settings};
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Poll, Waker};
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
    /// While the ranks are threads: how to wake each.
    sleepers: Option<HashMap<usize, Waker>>,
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
            sleepers: None,
        }));
        let settings = Settings::default().progress_thread(false);
        let world = |rank| settings.over(End { rank, network: Arc::clone(&network) }, rank, ranks);
        let worlds: Vec<_> = (0..ranks).map(|rank| world(rank).unwrap()).collect();
        Self { engines: worlds.iter().map(Communicator::engine).collect(), worlds, network }
    }

    /// Runs until nothing more can happen.
    pub fn settle(&mut self) {
        for rank in (0..self.worlds.len()).chain(std::iter::from_fn(|| self.next_event())) {
            self.poll(rank);
        }
    }

    /// Runs a program on each rank. Returns its results, with `None` for the ranks that died.
    pub fn run<T>(&mut self, program: impl AsyncFn(&mut Communicator) -> T) -> Vec<Option<T>> {
        let mut worlds = std::mem::take(&mut self.worlds);
        let mut ranks: Vec<_> =
            worlds.iter_mut().map(|world| (Box::pin(program(world)), None)).collect();
        for rank in (0..ranks.len()).chain(std::iter::from_fn(|| self.next_event())) {
            let Some((program, result)) = ranks.get_mut(rank) else { continue };
            while !self.is_dead(rank) {
                let context = &mut Context::from_waker(Waker::noop());
                if result.is_none()
                    && let Poll::Ready(output) = program.as_mut().poll(context)
                {
                    *result = Some(output);
                }
                if !self.poll(rank) {
                    break;
                }
            }
        }
        let result = |(rank, (_, result)): (usize, (_, Option<T>))| {
            (!self.is_dead(rank)).then(|| result.unwrap_or_else(|| panic!("rank {rank} hangs")))
        };
        let results = ranks.into_iter().enumerate().map(result).collect();
        self.worlds = worlds;
        results
    }

    /// Makes blocking calls, on a thread for each rank, over a network that is perfect meanwhile.
    pub fn set_up<T: Send>(&mut self, calls: impl Fn(&mut Communicator) -> T + Sync) -> Vec<T> {
        self.network().sleepers = Some(HashMap::new());
        self.engines.clear();
        let results = std::thread::scope(|scope| {
            let threads: Vec<_> =
                self.worlds.iter_mut().map(|world| scope.spawn(|| calls(world))).collect();
            threads.into_iter().map(|thread| thread.join().unwrap()).collect()
        });
        self.network().sleepers = None;
        self.engines = self.worlds.iter().map(Communicator::engine).collect();
        results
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

    /// Like `is_dead`, for programs to use while they run.
    pub fn coroner(&self) -> impl Fn(usize) -> bool + use<> {
        let network = Arc::clone(&self.network);
        move |rank| network.lock().unwrap().lives[rank].is_none()
    }

    fn next_event(&self) -> Option<usize> {
        let mut network = self.network();
        let ((time, _), (rank, arrival)) = network.events.pop_first()?;
        assert!(time < Duration::from_secs(3600), "the ranks never come to rest");
        network.clock = time;
        network.inboxes[rank].extend(arrival);
        Some(rank)
    }

    /// Returns whether the rank got anywhere.
    fn poll(&self, rank: usize) -> bool {
        let mut moved = false;
        while !self.is_dead(rank) {
            match self.engines[rank].poll() {
                None => break,
                Some(Duration::ZERO) => moved = true,
                Some(timeout) => {
                    let time = self.clock() + timeout;
                    self.network().schedule(time, rank, None);
                    break;
                }
            }
        }
        moved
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
        if let Some(sleepers) = &self.sleepers {
            self.inboxes[to].push_back((from, packet));
            return sleepers.get(&to).into_iter().for_each(Waker::wake_by_ref);
        }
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

    fn poll_receive(&mut self, context: &mut Context) -> Poll<Arrival> {
        let mut network = self.network.lock().unwrap();
        if let Some(sleepers) = &mut network.sleepers {
            sleepers.insert(self.rank, context.waker().clone());
        }
        network.inboxes[self.rank].pop_front().map_or(Poll::Pending, Poll::Ready)
    }

    fn poll_flush(&mut self, _: usize, _: &mut Context) -> Poll<()> {
        Poll::Ready(())
    }

    fn now(&self) -> Instant {
        let network = self.network.lock().unwrap();
        network.epoch + network.clock
    }
}
