//! What is kept for each of the program's communicators, in an attribute of it.

use crate::abi::Handle;
use crate::host::Host;
use crate::meanings::Meanings;
use crate::report::{Reason, say};
use crate::wire::MpiWire;
use crate::{loaded, retired};
use raben::transport::rendezvous::equal_allgather;
use raben::{Communicator, Counts, Settings, TransportChoice};
use rustix::process::{Resource, getrlimit};
use rustix::time::{ClockId, clock_gettime};
use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Counts the communicators that have been freed, since their handles come round again.
static FREED: AtomicUsize = AtomicUsize::new(0);
/// About how many descriptors raben holds. It leaves the program three quarters of its limit.
static DESCRIPTORS: AtomicUsize = AtomicUsize::new(0);

type Attribute = Result<Twin, Reason>;

/// raben's communicator of the same ranks.
pub struct Twin {
    pub world: Communicator,
    /// A communicator of the same ranks that the program never sees.
    pub private: Handle,
    pub meanings: Meanings,
    /// Those of the latest call that had a count for each rank.
    pub counts: Option<Counts>,
    /// For a result that overlaps its input.
    pub room: Vec<u8>,
    pub gpu: GpuWatch,
    wire: MpiWire,
    descriptors: usize,
}

/// A GPU runtime may be loaded after the ranks have agreed that there is none.
pub struct GpuWatch {
    tick: i64,
    loads: u64,
    is_loaded: bool,
    pub serves_cuda: bool,
}

impl GpuWatch {
    /// Whether buffers may be on a device. No runtime gets that far within one tick of the clock.
    #[inline(always)]
    pub fn may_see_one(&mut self) -> bool {
        let now = clock_gettime(ClockId::MonotonicCoarse);
        let tick = now.tv_sec << 32 | now.tv_nsec;
        if std::mem::replace(&mut self.tick, tick) != tick {
            self.look();
        }
        self.is_loaded
    }

    #[cold]
    fn look(&mut self) {
        let loads = loaded::loads();
        self.is_loaded |=
            std::mem::replace(&mut self.loads, loads) != loads && loaded::has_gpu_runtime();
    }
}

impl Twin {
    /// The first call on a communicator forms its twin. MPI lets one thread at a time call on it.
    #[inline]
    pub unsafe fn of<'a>(host: &'static Host, comm: Handle) -> Result<&'a mut Self, Reason> {
        thread_local! {
            static LATEST: Cell<(Handle, usize, *mut Attribute)> = const { Cell::new((0, usize::MAX, std::ptr::null_mut())) };
        }
        let ((known, freed, mut attribute), now) = (LATEST.get(), FREED.load(Relaxed));
        if (known, freed) != (comm, now) {
            attribute = look_up(host, comm)?;
            LATEST.set((comm, now, attribute));
        }
        unsafe { &mut *attribute }.as_mut().map_err(|reason| *reason)
    }

    fn form(host: &'static Host, comm: Handle) -> Attribute {
        let (mut rank, mut size, mut is_inter, mut private) = (0, 0, 0, 0);
        unsafe { (host.mpi.is_inter)(comm, &mut is_inter) };
        if is_inter != 0 {
            return Err("it is on an inter-communicator");
        }
        unsafe { ((host.mpi.rank)(comm, &mut rank), (host.mpi.size)(comm, &mut size)) };
        let exchange = |own: &[u8], all: &mut [u8]| {
            let len = own.len() as c_int;
            match unsafe {
                (host.mpi.allgather)(
                    own.as_ptr(),
                    len,
                    host.byte,
                    all.as_mut_ptr(),
                    len,
                    host.byte,
                    comm,
                )
            } {
                0 => Ok(()),
                code => Err(format!("MPI_Allgather returned {code}")),
            }
        };

        let (settings, loads) =
            (Settings::from_env().inspect_err(|error| say(error)), loaded::loads());
        let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) / 4;
        let objections = [
            (loaded::has_gpu_runtime(), "a rank has a GPU runtime loaded"),
            (settings.is_err(), "a rank has a bad setting"),
            (
                DESCRIPTORS.load(Relaxed) as u64 > limit,
                "other communicators hold raben's share of the descriptors",
            ),
        ];
        let mut all = vec![0; objections.len() * size as usize];
        exchange(&objections.map(|one| one.0.into()), &mut all)
            .map_err(|_| "the ranks could not meet")?;
        if let Some(at) = all.iter().position(|&objects| objects != 0) {
            return Err(objections[at % objections.len()].1);
        }

        // A duplicate would run the copy functions of the program's attributes.
        if unsafe { (host.mpi.split)(comm, 0, rank, &mut private) } != 0 {
            return Err("the ranks could not meet");
        }
        let (wire, settings) =
            (MpiWire::new(host, private, size as usize), settings.unwrap_or_default());
        let settings = settings.transport(TransportChoice::Auto).progress_thread(false);
        let world = settings
            .join_over(&mut equal_allgather(rank as usize, size as usize, exchange), wire.clone());
        let world = world.map_err(|error| {
            unsafe { (host.mpi.free)(&mut private) };
            (rank == 0)
                .then(|| say(format_args!("{error}, so calls on a communicator pass through")));
            "raben could not form a communicator"
        })?;
        let planner = world.planner();
        if planner.placement().runs() > 1 {
            retired::expect_some(host);
        }
        let descriptors = 7 + size as usize / planner.placement().runs();
        DESCRIPTORS.fetch_add(descriptors, Relaxed);
        let gpu = GpuWatch { tick: 0, loads, is_loaded: false, serves_cuda: loaded::serves_cuda() };
        Ok(Self {
            world,
            private,
            meanings: Meanings::default(),
            counts: None,
            room: Vec::new(),
            wire,
            descriptors,
            gpu,
        })
    }

    fn free(self, host: &Host) {
        let Self { world, mut private, wire, descriptors, .. } = self;
        let spans_hosts = world.planner().placement().runs() > 1;
        drop(world);
        DESCRIPTORS.fetch_sub(descriptors, Relaxed);
        if spans_hosts {
            retired::add(wire.drain());
        } else {
            unsafe { (host.mpi.free)(&mut private) };
        }
    }
}

#[cold]
fn look_up(host: &'static Host, comm: Handle) -> Result<*mut Attribute, Reason> {
    static KEY: OnceLock<c_int> = OnceLock::new();
    const INVALID: Reason = "the communicator is not valid";
    if comm == host.null_comm || comm == 0 || host.is_finalized() {
        return Err(INVALID);
    }
    let key = *KEY.get_or_init(|| Host::key(host.mpi.create_key, delete));
    let (mut attribute, mut is_set) = (std::ptr::null_mut(), 0);
    if unsafe { (host.mpi.attribute)(comm, key, &mut attribute, &mut is_set) } != 0 {
        return Err(INVALID);
    }
    if is_set == 0 {
        attribute = Box::into_raw(Box::new(Twin::form(host, comm))).cast();
        unsafe { (host.mpi.set_attribute)(comm, key, attribute) };
    }
    Ok(attribute.cast())
}

unsafe extern "C" fn delete(_: Handle, _: c_int, attribute: *mut c_void, _: usize) -> c_int {
    FREED.fetch_add(1, Relaxed);
    // Once the library has finished, nothing may be sent, and the process is about to end.
    if let Some(host) = Host::get().filter(|host| !host.is_finalized())
        && let Ok(twin) = *unsafe { Box::from_raw(attribute.cast::<Attribute>()) }
    {
        twin.free(host);
    }
    0
}
