//! From a rendezvous to a working transport, in three rounds that all ranks pass or fail together.

use crate::error::{Error, cannot, unmet};
use crate::host::Host;
use crate::host::doorbell::Doorbells;
use crate::host::hardware::{Hardware, USUAL_CACHE};
use crate::host::identity::Identity;
use crate::keys::{Key, KeyPair};
use crate::native::Native;
use crate::rendezvous::{Rendezvous, unique_name};
use crate::tcp::{Peer, Switchboard, reach};
use crate::wire::{Wire, Wired};
use crate::{Company, Options, Transport, TransportChoice, region};
use rustix::process::Pid;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::num::NonZero;
use std::os::fd::AsFd;
use std::sync::Arc;

/// The most ranks in a job.
pub const MAX_RANKS: usize = 4096;

/// Ranks must run the same release, since they share a memory layout and choose algorithms alike.
const VERSION: &str = env!("CARGO_PKG_VERSION");

/// A rank's transport, and the facts about the job that are the same on all ranks.
pub struct Joined {
    /// This rank's transport.
    pub transport: Box<dyn Transport>,
    /// For each rank, the first rank on its host.
    pub hosts: Vec<usize>,
    /// The bytes of the smallest L2 cache that any rank has.
    pub cache: usize,
    /// How many ranks take turns on one core, where that is worst.
    pub crowding: usize,
    /// The Mbit/s of the slowest link between hosts, of those whose interfaces say.
    pub link_speed: Option<NonZero<u32>>,
}

impl Joined {
    /// For ranks that have not compared their hardware, and so assume the same.
    pub fn unmeasured(transport: Box<dyn Transport>, size: usize) -> Self {
        Self { transport, hosts: vec![0; size], cache: USUAL_CACHE, crowding: 1, link_speed: None }
    }
}

/// What a rank tells the others about itself.
#[derive(Serialize, Deserialize)]
struct Card {
    transport: TransportChoice,
    identity: Identity,
    process: i32,
    doorbell: String,
    hardware: Hardware,
}

/// How to reach a rank by TCP. The first rank of a host gives the addresses for all.
#[derive(Serialize, Deserialize)]
struct Listing {
    port: u16,
    addresses: Vec<IpAddr>,
    /// Whether the user gave the address, which several hosts may then rightly share.
    advertised: bool,
    speed: Option<NonZero<u32>>,
    key: Key,
}

/// Connects the ranks that meet at `rendezvous`.
pub fn join(rendezvous: &mut dyn Rendezvous, options: &Options) -> Result<Joined, Error> {
    connect(rendezvous, options, None)
}

/// Like [`join`], with a wire in the place of TCP. All ranks must bring one.
pub fn join_over(
    rendezvous: &mut dyn Rendezvous,
    options: &Options,
    wire: impl Wire,
) -> Result<Joined, Error> {
    connect(rendezvous, options, Some(Box::new(wire)))
}

fn connect(
    rendezvous: &mut dyn Rendezvous,
    options: &Options,
    wire: Option<Box<dyn Wire>>,
) -> Result<Joined, Error> {
    crate::process::stand_in_for_closed_streams();
    let (rank, size) = (rendezvous.rank(), rendezvous.size());
    if rank >= size || size > MAX_RANKS {
        let cause =
            format!("the size is {size}: it must be above the rank, and at most {MAX_RANKS}");
        return Err(Error::Join { rank, cause });
    }
    let (mut doorbells, cards) = round(rendezvous, || {
        let (doorbell, process) = (unique_name()?, rustix::process::getpid().as_raw_pid());
        let (identity, hardware) = (Identity::probe(options.host.as_deref()), Hardware::probe());
        Ok((
            Doorbells::bind(&doorbell)?,
            Card { transport: options.transport, identity, process, doorbell, hardware },
        ))
    })?;
    let hosts = hosts_of(&cards)?;
    let mates: Vec<_> = (0..size).filter(|&other| hosts[other] == hosts[rank]).collect();

    let (tcp, listings) = round(rendezvous, || {
        doorbells.learn(mates.iter().map(|&mate| cards[mate].doorbell.as_str()))?;
        if rank == hosts[rank] {
            let file = region::create_file()?;
            (0..mates.len()).try_for_each(|to| doorbells.send_file(to, file.as_fd()))?;
        }
        if wire.is_some() || options.transport != TransportChoice::Tcp && mates.len() == size {
            return Ok((None, None));
        }
        let is_apart = !cards.iter().all(|card| card.identity.shares_loopback(&cards[0].identity));
        let ((listener, port, mut addresses), keys) =
            (reach::listen(options, is_apart)?, KeyPair::draw()?);
        addresses.retain(|_| rank == hosts[rank]);
        let listing = Listing {
            port,
            addresses,
            advertised: options.advertise.is_some(),
            speed: (is_apart && rank == hosts[rank]).then(|| reach::best_speed(options)).flatten(),
            key: keys.public(),
        };
        Ok((Some((listener, keys)), Some(listing)))
    })?;
    let listings: Option<Vec<Listing>> = listings.into_iter().collect();

    // The last round also keeps every process alive until all the others are watching it.
    let ((host, wire), found) = round(rendezvous, || {
        let host = join_host(rank, &mates, &cards, doorbells)?;
        if let Some((listener, _)) = &tcp {
            host.watch(listener).map_err(cannot("watch a listener"))?;
        }
        let wire = wire.map(|wire| Wired::new(wire, size)).transpose()?;
        if let Some(wire) = &wire {
            host.watch(wire.descriptor()).map_err(cannot("watch a wire"))?;
        }
        let prober = listings.as_deref().filter(|_| rank == hosts[rank]);
        Ok((
            (Arc::new(host), wire),
            prober.map(|listings| probe_next_host(rank, &hosts, &cards, listings)).transpose()?,
        ))
    })?;

    let addresses: HashMap<usize, IpAddr> = found.into_iter().flatten().collect();
    let peer = |(rank, listing): (usize, &Listing)| {
        let address = addresses.get(&hosts[rank]).ok_or(Error::Malformed { rank })?;
        Ok(Peer::new((*address, listing.port).into(), listing.key))
    };
    let peers = listings.iter().flatten().enumerate().map(peer).collect::<Result<_, Error>>()?;
    let tcp = tcp.map(|(listener, keys)| {
        Arc::new(Switchboard::new(rank, Arc::clone(&host), listener, keys, peers))
    });
    let on_host = (0..size).map(|other| mates.binary_search(&other).ok()).collect();
    let mut kernels: HashMap<&str, Vec<&Hardware>> = HashMap::new();
    cards
        .iter()
        .for_each(|card| kernels.entry(&card.identity.kernel).or_default().push(&card.hardware));
    let on_kernel = &kernels[cards[rank].identity.kernel.as_str()];
    let has_unseen_rivals = on_kernel.len() > mates.len() && Hardware::crowding(on_kernel) > 1;
    let transport = Box::new(Native {
        host,
        on_host,
        tcp,
        wire,
        looks: 0.into(),
        shares_memory: options.transport != TransportChoice::Tcp,
        least_company: if has_unseen_rivals { Company::Bystanders } else { Company::Alone },
    });

    let mut on_hosts = vec![0; size];
    hosts.iter().for_each(|&host| on_hosts[host] += 1);
    // Containers share a kernel's cores, and each has a quota of its own.
    let on_quotas =
        cards.iter().zip(&hosts).map(|(card, &host)| card.hardware.sharing(on_hosts[host]));
    let on_cores = kernels.values().map(|ranks| Hardware::crowding(ranks));
    let crowding = on_cores.chain(on_quotas).fold(1, usize::max);
    let cache = cards.iter().fold(usize::MAX, |least, card| least.min(card.hardware.cache));
    let link_speed = listings.iter().flatten().filter_map(|listing| listing.speed).min();
    Ok(Joined { transport, hosts, cache, crowding, link_speed })
}

/// Passes on every rank, or fails on every rank, what each has made of its transport. It also gives
/// every rank's `mark`.
pub fn confirm<T, Cause: ToString>(
    rendezvous: &mut dyn Rendezvous,
    made: Result<T, Cause>,
    mark: u64,
) -> Result<(T, Vec<u64>), Error> {
    round(rendezvous, || Ok((made.map_err(|cause| unmet(cause.to_string()))?, mark)))
}

fn join_host(
    rank: usize,
    mates: &[usize],
    cards: &[Card],
    doorbells: Doorbells,
) -> Result<Host, Error> {
    let process =
        |&rank: &usize| Pid::from_raw(cards[rank].process.max(0)).ok_or(Error::Malformed { rank });
    let processes = mates.iter().map(process).collect::<Result<Vec<_>, _>>()?;
    let shares_cores = |card: &&Card| card.identity.kernel == cards[rank].identity.kernel;
    let hardware: Vec<_> = cards.iter().filter(shares_cores).map(|card| &card.hardware).collect();
    let home = Hardware::home(&hardware, cards[..rank].iter().filter(shares_cores).count());
    let (number, file) =
        (mates.partition_point(|&mate| mate < rank), doorbells.take_file(processes[0])?);
    Host::new(number, file, doorbells, &processes, home).map_err(|error| match error {
        Error::Lost { rank: number } => Error::Lost { rank: mates[number] },
        error => error,
    })
}

/// Each host finds an address that works for the next, so start-up takes one try a host.
fn probe_next_host(
    rank: usize,
    hosts: &[usize],
    cards: &[Card],
    listings: &[Listing],
) -> Result<(usize, IpAddr), Error> {
    let next = (rank + 1..hosts.len()).find(|&other| hosts[other] == other).unwrap_or(0);
    // An address that two machines have, such as a container bridge's, leads to neither.
    let elsewhere = |other: &usize| !cards[*other].identity.shares_loopback(&cards[next].identity);
    let is_its_own = |address: &&IpAddr| {
        !(0..hosts.len()).filter(elsewhere).any(|other| listings[other].addresses.contains(address))
    };
    let candidates = listings[next]
        .addresses
        .iter()
        .filter(|address| listings[next].advertised || is_its_own(address));
    let candidates: Vec<SocketAddr> =
        candidates.map(|&address| (address, listings[next].port).into()).collect();
    let action = format!("reach rank {next} on host `{}`", cards[next].identity.name);
    if candidates.is_empty() {
        let offered = &listings[next].addresses;
        return Err(cannot(&action)(format!(
            "it offers no address of its own, but only {offered:?}"
        )));
    }
    let action = format!("{action} at {candidates:?}");
    let (address, _) = reach::probe(&candidates, reach::PROBE).map_err(cannot(&action))?;
    Ok((next, address.ip()))
}

/// Runs `work` on every rank. Each keeps one part of its result and tells all ranks the other.
fn round<Kept, Told: Serialize + DeserializeOwned>(
    rendezvous: &mut dyn Rendezvous,
    work: impl FnOnce() -> Result<(Kept, Told), Error>,
) -> Result<(Kept, Vec<Told>), Error> {
    let outcome = work();
    let report = (VERSION, outcome.as_ref().map(|(_, told)| told));
    let report = postcard::to_vec(&report).map_err(cannot("encode a report"))?;
    let reports = rendezvous.allgather(&report)?;
    if reports.len() != rendezvous.size() || reports.get(rendezvous.rank()) != Some(&report) {
        let cause = "the allgather must return one part for each rank, in rank order";
        return Err(cannot("meet the other ranks")(cause));
    }
    let read = |(rank, report): (usize, &Vec<u8>)| {
        let malformed = |_| Error::Malformed { rank };
        let (version, rest) = postcard::take_from_bytes::<&str>(report).map_err(malformed)?;
        if version != VERSION {
            let cause = format!("it runs raben {version}, and this rank runs {VERSION}");
            return Err(Error::Join { rank, cause });
        }
        let told: Result<Told, Error> = postcard::from_bytes(rest).map_err(malformed)?;
        told.map_err(|cause| Error::Join { rank, cause: cause.to_string() })
    };
    let told = reports.iter().enumerate().map(read).collect::<Result<_, _>>()?;
    Ok((outcome?.0, told))
}

/// The first rank on each rank's host, if the ranks can work together.
fn hosts_of(cards: &[Card]) -> Result<Vec<usize>, Error> {
    let (first, mut firsts) = (&cards[0], HashMap::new());
    let host = |(rank, card): (usize, &'_ Card)| {
        let cause = if card.transport != first.transport {
            format!("its transport is {}, and rank 0's is {}", card.transport, first.transport)
        } else if card.transport == TransportChoice::Shm && card.identity != first.identity {
            "it cannot share memory with rank 0, so the transport must be auto or tcp".into()
        } else {
            return Ok(*firsts.entry(card.identity.clone()).or_insert(rank));
        };
        Err(Error::Join { rank, cause })
    };
    cards.iter().enumerate().map(host).collect()
}
