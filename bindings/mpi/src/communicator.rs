//! What is kept for each of the program's communicators, in an attribute of it.

use crate::abi::{Abi, Handle};
use crate::gpu::{self, GpuWatch};
use crate::library::Library;
use crate::lifetimes::{HAS_MERGED, HAS_STARTED_A_DUP};
use crate::loaded;
use crate::meanings::Meanings;
use crate::report::{Reason, say};
use crate::wire::MpiWire;
use crate::{budget, drains, spares};
use bytemuck::{Pod, Zeroable, bytes_of, cast_slice_mut};
use raben::transport::rendezvous::equal_allgather;
use raben::{Communicator, Counts, Settings, TransportChoice};
use rustix::system::uname;
use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, RandomState};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{LazyLock, OnceLock};

/// Counts the communicators that have been freed, since their handles come round again.
static FREED: AtomicUsize = AtomicUsize::new(0);

// Reading these for each communicator would take a third as long as duplicating it.
static SETTINGS: LazyLock<Option<Settings>> =
    LazyLock::new(|| Settings::from_env().inspect_err(|error| say(error)).ok());
static HOST: LazyLock<u64> =
    LazyLock::new(|| BuildHasherDefault::<DefaultHasher>::new().hash_one(uname().nodename()));

thread_local!(static FREEING: Cell<Handle> = const { Cell::new(0) });

type Attribute = Result<Twin, Reason>;

/// raben's communicator of the same ranks.
pub struct Twin {
    pub world: Communicator,
    /// The latest calls, which were empty, and which `world` has yet to count.
    pub skipped: u32,
    pub meanings: Meanings,
    /// Those of the latest call that had a count for each rank.
    pub counts: Option<Counts>,
    /// For a result that overlaps its input.
    pub room: Vec<u8>,
    pub gpu: GpuWatch,
    pub has_failed: bool,
    /// The same on all its ranks, and no other twin's.
    name: u64,
    wire: MpiWire,
    spans_hosts: bool,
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
}

const OBJECTIONS: [Reason; 3] = [
    "a rank has a GPU runtime loaded",
    "a rank has a bad setting",
    "it would take more than raben's share of the descriptors or the address space",
];
const UNMET: Reason = "the ranks could not meet";

impl Twin {
    /// The first call on a communicator forms its twin. MPI lets one thread at a time call on it.
    #[inline]
    pub unsafe fn of<'a>(library: &'static Library, comm: Handle) -> Result<&'a mut Self, Reason> {
        thread_local! {
            static LATEST: Cell<(Handle, usize, *mut Attribute)> = const { Cell::new((0, usize::MAX, std::ptr::null_mut())) };
        }
        let ((known, freed, mut attribute), now) = (LATEST.get(), FREED.load(Relaxed));
        if (known, freed) != (comm, now) {
            attribute = look_up(library, comm)?;
            LATEST.set((comm, now, attribute));
        }
        unsafe { &mut *attribute }.as_mut().map_err(|reason| *reason)
    }

    fn find(library: &'static Library, comm: Handle) -> Attribute {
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
    ) -> Attribute {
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
        let spans_hosts = world.planner().placement().runs() > 1;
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
            world,
            skipped: 0,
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

    fn free(self) {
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

pub fn forget_handles() {
    FREED.fetch_add(1, Relaxed);
}

/// The program's own callbacks may call on the communicator while `free` takes its attributes apart.
pub fn while_freeing(comm: Handle, free: impl FnOnce() -> c_int) -> c_int {
    forget_handles();
    let outer = FREEING.replace(comm);
    let code = free();
    FREEING.set(outer);
    code
}

#[cold]
fn look_up(library: &'static Library, comm: Handle) -> Result<*mut Attribute, Reason> {
    static KEY: OnceLock<c_int> = OnceLock::new();
    const INVALID: Reason = "the communicator is not valid";
    if comm == library.null_comm || comm == 0 || library.is_finalized() {
        return Err(INVALID);
    }
    if comm == FREEING.get() {
        return Err("its communicator is being freed");
    }
    let key = *KEY.get_or_init(|| Library::key(library.mpi.create_key, delete));
    let (mut attribute, mut is_set) = (std::ptr::null_mut(), 0);
    if unsafe { (library.mpi.attribute)(comm, key, &mut attribute, &mut is_set) } != 0 {
        return Err(INVALID);
    }
    if is_set == 0 {
        attribute = Box::into_raw(Box::new(Twin::find(library, comm))).cast();
        unsafe { (library.mpi.set_attribute)(comm, key, attribute) };
    }
    Ok(attribute.cast())
}

unsafe extern "C" fn delete(_: Handle, _: c_int, attribute: *mut c_void, _: usize) -> c_int {
    forget_handles();
    // Once the library has finished, nothing may be sent, and the process is about to end.
    if Library::get().is_some_and(|library| !library.is_finalized())
        && let Ok(twin) = *unsafe { Box::from_raw(attribute.cast::<Attribute>()) }
    {
        twin.free();
    }
    0
}
