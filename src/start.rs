//! The ways to form a world.

use crate::engine::{Channel, World};
use crate::progress::Hub;
use crate::settings::{invalid, variable};
use crate::{Communicator, Departure, Error, Settings, TransportChoice};
use raben_algorithms::{Capacity, Machine, Network};
use raben_transport::rendezvous::launcher::{self, Client};
use raben_transport::rendezvous::{Rendezvous, Seat};
use raben_transport::wire::{self, Wire};
use raben_transport::{Joined, Kind, MAX_MESSAGE, MAX_RANKS, PER_PEER, WINDOW};
use std::ops::Range;
use std::sync::Arc;
use std::thread;

/// Other launchers' variables for a process's rank and the job's size.
const OTHER_LAUNCHERS: [[&str; 2]; 4] = [
    ["OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"],
    ["PMI_RANK", "PMI_SIZE"],
    ["RANK", "WORLD_SIZE"],
    ["SLURM_STEP_ID", "SLURM_STEP_NUM_TASKS"],
];

/// Runs `rank` on `size` threads that form one world, and returns their results in rank order.
///
/// If any fails or panics, the error is the one that the others followed from.
pub fn threads<R: Send>(
    size: usize,
    rank: impl Fn(Communicator) -> Result<R, Error> + Sync,
) -> Result<Vec<R>, Error> {
    Settings::default().threads(size, rank)
}

impl Settings {
    /// Like [`threads`], with these settings.
    pub fn threads<R: Send>(
        &self,
        size: usize,
        rank: impl Fn(Communicator) -> Result<R, Error> + Sync,
    ) -> Result<Vec<R>, Error> {
        number("number of ranks", &size.to_string(), 1..MAX_RANKS + 1)?;
        let outcomes: Vec<_> = thread::scope(|scope| {
            let spawn = |mut seat: Seat| {
                let (builder, rank) =
                    (thread::Builder::new().name(format!("rank {}", seat.rank())), &rank);
                builder.spawn_scoped(scope, move || rank(self.join(&mut seat)?))
            };
            let ranks: Vec<_> = Seat::table(size).into_iter().map(spawn).collect();
            let outcome =
                |(rank, thread): (usize, std::io::Result<thread::ScopedJoinHandle<_>>)| {
                    let lost = |how| Error::RankLost { rank, how };
                    let thread =
                        thread.map_err(|e| lost(Departure::Failed { cause: e.to_string() }))?;
                    thread.join().map_err(|_| lost(Departure::Panicked))?
                };
            ranks.into_iter().enumerate().map(outcome).collect()
        });
        // A rank that only found another missing is not where the trouble began.
        let is_echo = |error: &&Error| matches!(error, Error::RankLost { rank, .. } if outcomes.get(*rank).is_some_and(|o| o.as_ref().is_err_and(|own| own != *error)));
        match outcomes.iter().filter_map(|outcome| outcome.as_ref().err()).min_by_key(is_echo) {
            Some(first_cause) => Err(first_cause.clone()),
            None => outcomes.into_iter().collect(),
        }
    }

    /// Like [`Communicator::from_env`], with these settings.
    pub fn world(&self) -> Result<Communicator, Error> {
        let Some(address) = variable(launcher::ADDRESS_VARIABLE) else {
            refuse_other_launchers()?;
            return self.join(&mut Seat::table(1).remove(0));
        };
        let read = |name, range| number(name, &variable(name).unwrap_or_default(), range);
        let size = read(launcher::SIZE_VARIABLE, 1..MAX_RANKS + 1)?;
        let mut client = Client::connect(&address, read(launcher::RANK_VARIABLE, 0..size)?, size)?;
        let world = self.join(&mut client)?;
        world.channel.world.launcher.get_or_init(|| client);
        Ok(world)
    }

    /// Forms a world from running threads or processes, which meet through a
    /// [rendezvous](crate::transport::rendezvous) of the caller's. It reads no variable, keeps no
    /// global state, and can be done any number of times.
    pub fn join(&self, rendezvous: &mut dyn Rendezvous) -> Result<Communicator, Error> {
        let (kind, network) = match self.transport {
            TransportChoice::Auto | TransportChoice::Shm => (Kind::Shm, Network::SHARED_MEMORY),
            TransportChoice::Tcp => (Kind::Tcp, Network::TCP),
        };
        let joined = raben_transport::join(rendezvous, kind)?;
        self.form(joined, network, rendezvous.rank(), rendezvous.size())
    }

    /// Forms a world over a transport of the caller's. It does not wait for the other ranks.
    pub fn over(&self, wire: impl Wire, rank: usize, size: usize) -> Result<Communicator, Error> {
        number("number of ranks", &size.to_string(), 1..MAX_RANKS + 1)?;
        number("rank", &rank.to_string(), 0..size)?;
        self.form(Joined::unmeasured(wire::over(wire, size)?), Network::TCP, rank, size)
    }

    fn form(
        &self,
        joined: Joined,
        network: Network,
        rank: usize,
        size: usize,
    ) -> Result<Communicator, Error> {
        let capacity = Capacity { message: MAX_MESSAGE, per_peer: PER_PEER, window: WINDOW };
        let machine = Machine { network, capacity, cache: joined.cache, crowding: joined.crowding };
        let world = Arc::new(World::new(joined.transport, rank, size, machine)?);
        let hub = Hub::new(Arc::clone(&world) as _, !self.without_progress_thread);
        let channel =
            Channel::open(&hub, &world, World::FIRST_LANE, "world".into(), (0..size).collect())?;
        Ok(Communicator::new(channel, self.algorithm))
    }
}

/// Many worlds of one would each compute a wrong answer, and say nothing.
fn refuse_other_launchers() -> Result<(), Error> {
    let launched =
        |[rank, size]: &&[&str; 2]| variable(rank).and(variable(size)).is_some_and(|n| n != "1");
    OTHER_LAUNCHERS.iter().find(launched).map_or(Ok(()), |[_, size]| {
        let reason =
            format!("{size} shows a launcher that raben cannot meet under: use `raben run`");
        Err(Error::Unsupported { reason })
    })
}

fn number(setting: &str, text: &str, range: Range<usize>) -> Result<usize, Error> {
    let number = text.parse().ok().filter(|number| range.contains(number));
    number.ok_or_else(|| invalid(setting, text, &format!("{} to {}", range.start, range.end - 1)))
}
