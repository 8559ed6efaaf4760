//! raben's counterpart of one of the program's communicators.

use crate::abi::{Abi, Handle};
use crate::gpu::{self, GpuWatch};
use crate::library::Library;
use crate::lifetimes::{HAS_MERGED, HAS_STARTED_A_DUP, SAW_INIT};
use crate::loaded;
use crate::meanings::Meanings;
use crate::report::{Reason, say};
use crate::wire::MpiWire;
use crate::{budget, drains, spares};
use bytemuck::{Pod, Zeroable, bytes_of, cast_slice_mut};
use raben::transport::rendezvous::equal_allgather;
use raben::{Communicator, Counts, Engine, Settings, TransportChoice};
use rustix::system::uname;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, RandomState};
use std::sync::LazyLock;
use std::sync::atomic::Ordering::Relaxed;

// Reading these for each communicator would take a third as long as duplicating it.
static SETTINGS: LazyLock<Option<Settings>> =
    LazyLock::new(|| Settings::from_env().inspect_err(|error| say(error)).ok());
static HOST: LazyLock<u64> =
    LazyLock::new(|| BuildHasherDefault::<DefaultHasher>::new().hash_one(uname().nodename()));

pub struct Twin {
    pub world: Communicator,
    pub meanings: Meanings,
    /// Those of the latest call that had a count for each rank.
    pub counts: Option<Counts>,
    /// For a result that overlaps its input.
    pub room: Vec<u8>,
    pub gpu: GpuWatch,
    pub has_failed: bool,
    /// Whether its ranks take turns among the hosts. Keeping their order would then load each link at
    /// least twice as much as the library does.
    pub is_scattered: bool,
    /// The same on all its ranks, and no other twin's.
    name: u64,
    wire: MpiWire,
    spans_hosts: bool,
    /// Whether all its ranks come to raben's part of `MPI_Finalize` after the same calls.
    ends_in_step: bool,
    _share: budget::Share,
}

/// What each rank says before a communicator gets its twin.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Card {
    /// A bit for each of the [`OBJECTIONS`].
    objections: u64,
    /// The name of a new twin, if this is rank 0.
    name: u64,
    spares: [u64; spares::MOST],
    /// A digest of its host's name.
    host: u64,
    /// Zero if it can take on no wire between hosts.
    has_room: u64,
    saw_init: u64,
}

const OBJECTIONS: [Reason; 3] = [
    "a rank has a GPU runtime loaded",
    "a rank has a bad setting",
    "it would take more than raben's share of the descriptors or the address space",
];
const UNMET: Reason = "the ranks could not meet";

impl Twin {
    /// Takes over a spare, or forms a new one. All ranks of `comm` must come.
    pub fn find(library: &'static Library, comm: Handle) -> Result<Self, Reason> {
        // For a program whose `MPI_Init` went past this library.
        drains::provide_for_the_end(library);
        let (mut rank, mut size, mut is_inter) = (0, 0, 0);
        unsafe { (library.mpi.is_inter)(comm, &mut is_inter) };
        if is_inter != 0 {
            return Err("it is on an inter-communicator");
        }
        if HAS_MERGED.load(Relaxed) && library.has_strangers(comm) {
            return Err("it has processes of another job, which may not have raben");
        }
        unsafe { ((library.mpi.rank)(comm, &mut rank), (library.mpi.size)(comm, &mut size)) };
        let (rank, size, gpu) = (rank as usize, size as usize, GpuWatch::new(loaded::loads()));
        let is_short = !budget::allows(size);
        let objects = [gpu::has_runtime(), SETTINGS.is_none(), is_short];
        let may_split = library.abi == Abi::Mpich || !HAS_STARTED_A_DUP.load(Relaxed);
        let mut offered = spares::take(rank, size);
        let own = Card {
            objections: objects.iter().rfold(0, |bits, &objects| bits << 1 | u64::from(objects)),
            name: RandomState::new().hash_one(()) | 1,
            spares: std::array::from_fn(|at| offered.get(at).map_or(0, |spare| spare.name)),
            host: *HOST,
            has_room: (drains::have_room() && may_split).into(),
            saw_init: SAW_INIT.load(Relaxed).into(),
        };
        let mut cards = vec![own; size];
        let met = library.allgather(comm, bytes_of(&own), cast_slice_mut(&mut cards));
        let objections = cards.iter().fold(0, |all, card| all | card.objections);
        let objection = OBJECTIONS.get(objections.trailing_zeros() as usize).copied();
        let objection = met.map_or(Some(UNMET), |()| objection);

        let is_common = |name: &&u64| cards.iter().all(|card| card.spares.contains(name));
        let common = cards[0].spares.iter().find(is_common).filter(|_| objection.is_none());
        let place = offered.iter().position(|spare| Some(&spare.name) == common);
        let spare = place.map(|place| offered.remove(place));
        spares::keep(offered);
        objection.map_or(Ok(()), Err)?;

        let twin = match spare {
            Some(spare) => Self { gpu, meanings: Meanings::default(), ..spare },
            None => Self::form((library, comm), rank, &cards, gpu)?,
        };
        if !twin.spans_hosts {
            twin.wire.probe_on(comm);
        }
        Ok(twin)
    }

    fn form(
        (library, comm): (&'static Library, Handle),
        rank: usize,
        cards: &[Card],
        gpu: GpuWatch,
    ) -> Result<Self, Reason> {
        let size = cards.len();
        let wire = MpiWire::new(library, rank, size);
        let exchange = |own: &[u8], all: &mut [u8]| library.allgather(comm, own, all);
        let settings = SETTINGS.clone().unwrap_or_default();
        let settings =
            settings.transport(TransportChoice::Auto).progress_thread(false).fabric(true);
        let world = settings.join_over(&mut equal_allgather(rank, size, exchange), wire.clone());
        let world = world.map_err(|error| {
            (rank == 0)
                .then(|| say(format_args!("{error}, so calls on a communicator pass through")));
            "raben could not form a communicator"
        })?;
        let planner = world.planner();
        let placement = planner.placement();
        let spans_hosts = placement.runs() > 1;
        if spans_hosts {
            if cards.iter().any(|card| card.has_room == 0) {
                return Err("it spans hosts, and raben cannot have a communicator of its own");
            }
            wire.connect(comm).ok_or(UNMET)?;
            drains::add(&wire);
        }
        let neighbours = cards.iter().filter(|card| card.host == cards[rank].host);
        Ok(Self {
            spans_hosts,
            is_scattered: placement.runs() >= 2 * placement.hosts(),
            ends_in_step: cards.iter().all(|card| card.saw_init != 0),
            world,
            meanings: Meanings::default(),
            counts: None,
            room: Vec::new(),
            gpu,
            has_failed: false,
            name: cards[0].name,
            wire,
            _share: budget::Share::new(neighbours.count()),
        })
    }

    /// For `MPI_Finalize`, so that a rank which makes another call does not wait for ever.
    pub fn adjourn(&mut self) {
        if self.ends_in_step {
            self.world.adjourn();
        }
    }

    /// What answers the ranks that cannot read this one's logbook, if there are any.
    pub fn spokesman(&self) -> Option<Engine> {
        self.spans_hosts.then(|| self.world.engine())
    }

    pub fn free(mut self) {
        self.world.adjourn();
        if !self.spans_hosts {
            self.wire.detach();
        }
        if budget::is_ample() && !self.has_failed { spares::keep([self]) } else { self.end() }
    }

    /// It says goodbye before its wire is given up, unless nobody is left to read that.
    pub fn end(self) {
        if !drains::are_provided_for() {
            self.wire.detach();
        }
        drop(self.world);
        self.wire.detach();
        drains::advance();
    }
}
