//! The ways to form a world.

use crate::engine::{Channel, Launcher, World};
use crate::progress::sync::{Mutex, lock};
use crate::progress::{Hub, STACK};
use crate::settings::invalid;
use crate::{Communicator, Departure, Error, Settings};
use raben_algorithms::{Capacity, Core, Machine, Network};
use raben_transport::rendezvous::{self, Found, Rendezvous, Seat};
use raben_transport::wire::{self, Wire};
use raben_transport::{AT_ONCE, Joined, MAX_MESSAGE, MAX_RANKS, PER_PEER, TransportChoice, WINDOW};
use std::ops::Range;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

const JOIN_TIMEOUT: Duration = Duration::from_secs(120);
const WARN_AFTER: Duration = Duration::from_secs(60);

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
        let results = Mutex::new(Vec::new());
        self.run_threads(size, &|world| {
            let (number, result) = (world.rank(), rank(world)?);
            let mut results = lock(&results);
            results.resize_with(size, || None);
            results[number] = Some(result);
            Ok(())
        })?;
        Ok(lock(&results).drain(..).flatten().collect())
    }

    /// Not generic, so that it is compiled once.
    fn run_threads(
        &self,
        size: usize,
        rank: &(dyn Fn(Communicator) -> Result<(), Error> + Sync),
    ) -> Result<(), Error> {
        check("number of ranks", size, 1..MAX_RANKS + 1)?;
        let failures: Vec<_> = thread::scope(|scope| {
            let spawn = |mut seat: Seat| {
                let builder = thread::Builder::new().name(format!("rank {}", seat.rank()));
                builder.stack_size(STACK).spawn_scoped(scope, move || rank(self.join(&mut seat)?))
            };
            let ranks: Vec<_> = Seat::table(size).into_iter().map(spawn).collect();
            let failure =
                |(rank, thread): (usize, std::io::Result<thread::ScopedJoinHandle<_>>)| {
                    let how = match thread.map(|thread| thread.join()) {
                        Ok(Ok(outcome)) => return Result::err(outcome),
                        Ok(Err(_)) => Departure::Panicked,
                        Err(cause) => Departure::Failed { cause: cause.to_string() },
                    };
                    Some(Error::RankLost { rank, how })
                };
            ranks.into_iter().enumerate().map(failure).collect()
        });
        // A rank that only found another missing is not where the trouble began.
        let is_echo = |error: &&Error| {
            let Some(rank) = error.culprit() else { return false };
            matches!(failures.get(rank), Some(Some(own)) if own != *error)
        };
        // And a rank that refused a call says more than those that then disagreed with it.
        failures
            .iter()
            .flatten()
            .min_by_key(|it| (is_echo(it), it.is_shared()))
            .cloned()
            .map_or(Ok(()), Err)
    }

    /// Like [`Communicator::from_env`], with these settings.
    pub fn world(&self) -> Result<Communicator, Error> {
        let mut client =
            match rendezvous::find(&self.options, self.join_timeout.unwrap_or(JOIN_TIMEOUT))? {
                Found::Launcher(client) => client,
                Found::Other(mut rendezvous) => return self.join(&mut *rendezvous),
            };
        let world = self.join(&mut client)?;
        let (shared, patience) = (&world.channel.world, self.warn_after.unwrap_or(WARN_AFTER));
        shared.transport.logbook_place().inspect(|&place| client.show_logbook(place));
        shared.launcher.get_or_init(|| Launcher { client, patience });
        Ok(world)
    }

    /// Forms a world from running threads or processes, which meet through a
    /// [rendezvous](crate::transport::rendezvous) of the caller's. It reads no variable, keeps no
    /// global state, and can be done any number of times.
    pub fn join(&self, rendezvous: &mut dyn Rendezvous) -> Result<Communicator, Error> {
        self.confirm(raben_transport::join(rendezvous, &self.options)?, rendezvous)
    }

    /// Like [`join`](Self::join), with shared memory within each host and a transport of the
    /// caller's between them. A waiting rank polls the wire now and then, whoever it waits for.
    pub fn join_over(
        &self,
        rendezvous: &mut dyn Rendezvous,
        wire: impl Wire,
    ) -> Result<Communicator, Error> {
        self.confirm(raben_transport::join_over(rendezvous, &self.options, wire)?, rendezvous)
    }

    fn confirm(
        &self,
        joined: Joined,
        rendezvous: &mut dyn Rendezvous,
    ) -> Result<Communicator, Error> {
        let network = if self.options.transport == TransportChoice::Tcp {
            Network::TCP
        } else {
            Network::SHARED_MEMORY
        };
        let world = self.form(joined, network, rendezvous.rank(), rendezvous.size());
        let tuning = self.tuning.digest() ^ u64::from(self.has_fabric);
        let (world, tunings) = raben_transport::confirm(rendezvous, world, tuning)?;
        match tunings.iter().position(|&tuning| tuning != tunings[0]) {
            Some(rank) => Err(raben_transport::Error::Join {
                rank,
                cause: "its tuning, or its `fabric` setting, is not that of rank 0".into(),
            }
            .into()),
            None => Ok(world),
        }
    }

    /// Forms a world over a transport of the caller's. It does not wait for the other ranks.
    pub fn over(&self, wire: impl Wire, rank: usize, size: usize) -> Result<Communicator, Error> {
        check("number of ranks", size, 1..MAX_RANKS + 1)?;
        check("rank", rank, 0..size)?;
        if !self.tuning.rules().is_empty() {
            return Err(Error::Unsupported {
                reason: "ranks on a wire cannot compare their tuning, so they may have none".into(),
            });
        }
        self.form(Joined::unmeasured(wire::over(wire, size)?, size), Network::TCP, rank, size)
    }

    fn form(
        &self,
        joined: Joined,
        network: Network,
        rank: usize,
        size: usize,
    ) -> Result<Communicator, Error> {
        let capacity =
            Capacity { message: MAX_MESSAGE, per_peer: PER_PEER, window: WINDOW, at_once: AT_ONCE };
        let Joined { transport, hosts, cache, crowding, link_speed } = joined;
        let ethernet = link_speed.map_or(Network::ETHERNET, |speed| Network::ethernet(speed.get()));
        let machine = Machine {
            network,
            link: if self.has_fabric { Network::FABRIC } else { ethernet },
            core: Core::USUAL,
            capacity,
            cache,
            crowding,
        };
        let world = Arc::new(World::new(transport, rank, hosts, machine, self.clone())?);
        let hub = Hub::new(Arc::clone(&world) as _, !self.without_progress_thread);
        let name = self.name.unwrap_or("world").into();
        let channel =
            Channel::open(&hub, &world, World::FIRST_LANE, None, name, (0..size).collect())?;
        Ok(Communicator::new(channel, self.algorithm, self.timeout))
    }
}

fn check(setting: &str, number: usize, range: Range<usize>) -> Result<(), Error> {
    let refusal =
        || invalid(setting, &number.to_string(), &format!("{} to {}", range.start, range.end - 1));
    range.contains(&number).then_some(()).ok_or_else(refusal)
}
