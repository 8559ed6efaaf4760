//! From a rendezvous to a working transport, in three rounds that all ranks pass or fail together.

use crate::error::{Error, cannot};
use crate::host::Host;
use crate::host::doorbell::Doorbells;
use crate::host::hardware::{Hardware, USUAL_CACHE};
use crate::rendezvous::{Rendezvous, unique_name};
use crate::shm::Shm;
use crate::tcp::{self, Switchboard, Tcp};
use crate::{Transport, region};
use rustix::process::Pid;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::sync::Arc;

/// The most ranks in a job.
pub const MAX_RANKS: usize = 4096;

/// Ranks must run the same release, since they share a memory layout and choose algorithms alike.
const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Known to the ranks of one job and to nobody else.
pub(crate) type Secret = [u8; 16];

/// The built-in transports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    /// Shared memory.
    Shm,
    /// TCP on loopback.
    Tcp,
}

/// A rank's transport, and the facts about the job that are the same on all ranks.
pub struct Joined {
    /// This rank's transport.
    pub transport: Box<dyn Transport>,
    /// The bytes of the smallest L2 cache that any rank has.
    pub cache: usize,
    /// How many ranks take turns on one core.
    pub crowding: usize,
}

impl Joined {
    /// For ranks that have not compared their hardware, and so assume the same.
    pub fn unmeasured(transport: Box<dyn Transport>) -> Self {
        Self { transport, cache: USUAL_CACHE, crowding: 1 }
    }
}

/// What a rank tells the others about itself.
#[derive(Serialize, Deserialize)]
struct Card {
    kind: Kind,
    process: i32,
    /// Process ids mean something only within it.
    process_namespace: Option<u64>,
    doorbell: String,
    listener: Option<SocketAddr>,
    hardware: Hardware,
    /// Rank 0's becomes the job's.
    secret: Secret,
}

/// Connects the ranks that meet at `rendezvous`, which must be on one host.
pub fn join(rendezvous: &mut dyn Rendezvous, kind: Kind) -> Result<Joined, Error> {
    let (rank, size) = (rendezvous.rank(), rendezvous.size());
    if rank >= size || size > MAX_RANKS {
        let cause =
            format!("the size is {size}: it must be above the rank, and at most {MAX_RANKS}");
        return Err(Error::Join { rank, cause });
    }
    let ((mut doorbells, listener), cards) = round(rendezvous, || {
        let (doorbell, mut secret) = (unique_name()?, Secret::default());
        getrandom::fill(&mut secret).map_err(cannot("draw a secret"))?;
        let doorbells = Doorbells::bind(&doorbell)?;
        let (socket, listener) = (kind == Kind::Tcp).then(tcp::listen).transpose()?.unzip();
        let process = rustix::process::getpid().as_raw_pid();
        let process_namespace = rustix::fs::stat("/proc/self/ns/pid").ok().map(|s| s.st_ino);
        let hardware = Hardware::probe();
        let card = Card { kind, process, process_namespace, doorbell, listener, hardware, secret };
        Ok(((doorbells, socket), card))
    })?;
    let (processes, secret) = (compatible(&cards)?, cards[0].secret);
    let hardware: Vec<_> = cards.iter().map(|card| &card.hardware).collect();

    round(rendezvous, || {
        doorbells.learn(cards.iter().map(|card| card.doorbell.as_str()))?;
        if rank == 0 {
            let file = region::create_file()?;
            (0..cards.len()).try_for_each(|to| doorbells.send_file(to, file.as_fd(), &secret))?;
        }
        Ok(((), ()))
    })?;

    // The last round also keeps every process alive until all the others are watching it.
    let (transport, _) = round(rendezvous, || {
        let (file, home) = (doorbells.take_file(&secret)?, Hardware::home(&hardware, rank));
        let host = Host::new(rank, file, doorbells, &processes, home)?;
        let transport: Box<dyn Transport> = match listener {
            None => Box::new(Shm(Arc::new(host))),
            Some(listener) => {
                let addresses = cards.iter().filter_map(|card| card.listener).collect();
                Box::new(Tcp(Arc::new(Switchboard::new(host, listener, addresses, secret)?)))
            }
        };
        Ok((transport, ()))
    })?;

    let cache = hardware.iter().fold(usize::MAX, |least, rank| least.min(rank.cache));
    Ok(Joined { transport, cache, crowding: Hardware::crowding(&hardware) })
}

/// Runs `work` on every rank. Each keeps one part of its result and tells all ranks the other.
fn round<Kept, Told: Serialize + DeserializeOwned>(
    rendezvous: &mut dyn Rendezvous,
    work: impl FnOnce() -> Result<(Kept, Told), Error>,
) -> Result<(Kept, Vec<Told>), Error> {
    let outcome = work();
    let report = (VERSION, outcome.as_ref().map(|(_, told)| told));
    let report = postcard::to_stdvec(&report).map_err(cannot("encode a report"))?;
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

/// The ranks' processes, if the ranks can work together.
fn compatible(cards: &[Card]) -> Result<Vec<Pid>, Error> {
    let first = &cards[0];
    let process = |(rank, card): (usize, &Card)| {
        let cause = if card.kind != first.kind {
            format!("its transport is {:?}, and rank 0's is {:?}", card.kind, first.kind)
        } else if card.process_namespace != first.process_namespace {
            "it is not in rank 0's process namespace".into()
        } else {
            return Pid::from_raw(card.process.max(0)).ok_or(Error::Malformed { rank });
        };
        Err(Error::Join { rank, cause })
    };
    cards.iter().enumerate().map(process).collect()
}
