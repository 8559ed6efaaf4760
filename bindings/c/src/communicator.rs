//! Making communicators, and ending them.

use crate::listing::{Listing, array, naturals};
use crate::status::{Problem, Status, argument, given, guard, natural, unforked};
use raben::transport::{Process, rendezvous};
use raben::{Communicator, Error, Graph, Settings};
use std::ffi::{CStr, c_char, c_int, c_void};
use std::ops::Deref;
use std::time::Duration;

/// One rank's handle on a group of ranks.
pub struct Comm {
    pub(crate) world: Communicator,
    pub(crate) on_cuda: Option<OnCuda>,
    pub(crate) listings: [Listing; 2],
    process: Process,
}

/// Which of a call's buffers are on a device, and their stream.
#[derive(Clone, Copy)]
pub struct OnCuda {
    pub sides: [bool; 2],
    pub stream: usize,
}

impl From<Communicator> for Comm {
    fn from(world: Communicator) -> Self {
        Self { world, on_cuda: None, listings: Default::default(), process: Process::current() }
    }
}

#[inline(always)]
pub fn usable<C: Deref<Target = Comm>>(comm: Option<C>) -> Result<C, Problem> {
    given(comm, "comm").and_then(|comm| unforked(comm.process).map(|()| comm))
}

/// One rank's edges in a graph, for the neighbourhood collectives.
pub struct Neighbours(pub Graph);

/// Writes every rank's `bytes` to `all` in rank order, as MPI_Allgather does, and returns 0.
pub type AllgatherFn = Option<
    unsafe extern "C" fn(
        own: *const c_void,
        all: *mut c_void,
        bytes: usize,
        context: *mut c_void,
    ) -> c_int,
>;

/// Joins the job that a launcher started. A process that runs alone is a world of one.
#[unsafe(no_mangle)]
pub extern "C" fn raben_comm_from_env(world: Option<&mut *mut Comm>) -> Status {
    create(world, || Communicator::from_env().map(Comm::from))
}

/// Forms a world from running processes, which meet through an allgather of yours.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn raben_comm_join(
    rank: c_int,
    size: c_int,
    allgather: AllgatherFn,
    context: *mut c_void,
    world: Option<&mut *mut Comm>,
) -> Status {
    create(world, || {
        let (rank, size, allgather) =
            (natural(rank, "rank")?, natural(size, "size")?, given(allgather, "allgather")?);
        let exchange = |own: &[u8], all: &mut [u8]| match unsafe {
            allgather(own.as_ptr().cast(), all.as_mut_ptr().cast(), own.len(), context)
        } {
            0 => Ok(()),
            code => Err(format!("the allgather returned {code}")),
        };
        Settings::from_env()?
            .join(&mut rendezvous::equal_allgather(rank, size, exchange))
            .map(Comm::from)
    })
}

/// This rank's number, or -1 for a null communicator.
#[unsafe(no_mangle)]
pub extern "C" fn raben_comm_rank(comm: Option<&Comm>) -> c_int {
    comm.map_or(-1, |comm| comm.world.rank() as c_int)
}

/// The number of ranks, or -1 for a null communicator.
#[unsafe(no_mangle)]
pub extern "C" fn raben_comm_size(comm: Option<&Comm>) -> c_int {
    comm.map_or(-1, |comm| comm.world.size() as c_int)
}

/// Another communicator of the same ranks. It is collective.
#[unsafe(no_mangle)]
pub extern "C" fn raben_comm_duplicate(
    comm: Option<&mut Comm>,
    copy: Option<&mut *mut Comm>,
) -> Status {
    derive(comm, copy, |world| world.duplicate().map(Comm::from))
}

/// The ranks that give the same colour, in the order of their keys. It is collective.
#[unsafe(no_mangle)]
pub extern "C" fn raben_comm_split(
    comm: Option<&mut Comm>,
    colour: i64,
    key: i64,
    part: Option<&mut *mut Comm>,
) -> Status {
    derive(comm, part, |world| world.split(colour as usize, key).map(Comm::from))
}

/// A working communicator of the ranks that are left after a failure.
#[unsafe(no_mangle)]
pub extern "C" fn raben_comm_shrink(
    comm: Option<&mut Comm>,
    survivors: Option<&mut *mut Comm>,
) -> Status {
    derive(comm, survivors, |world| world.shrink().map(Comm::from))
}

/// A rank's number in the world that the communicator comes from, or -1 if it has no such rank.
#[unsafe(no_mangle)]
pub extern "C" fn raben_comm_member(comm: Option<&Comm>, rank: c_int) -> c_int {
    let member = comm.and_then(|comm| comm.world.members().get(usize::try_from(rank).ok()?));
    member.map_or(-1, |&member| member as c_int)
}

/// Replaces the flag by whether all ranks that are left have set it.
#[unsafe(no_mangle)]
pub extern "C" fn raben_comm_agree(comm: Option<&mut Comm>, flag: Option<&mut bool>) -> Status {
    guard(|| {
        let world = &mut usable(comm)?.world;
        let flag = given(flag, "flag").map_err(|problem| world.refuse(problem.0))?;
        world.agree(*flag).map(|all| *flag = all)
    })
}

/// Fails the communicator on all ranks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn raben_comm_abort(comm: Option<&Comm>, reason: *const c_char) -> Status {
    let reason = if reason.is_null() { c"" } else { unsafe { CStr::from_ptr(reason) } };
    guard(|| {
        usable(comm)?.world.abort(&reason.to_string_lossy());
        Ok(())
    })
}

/// Makes a call fail if it gets nowhere for so long. With 0 there is no limit.
#[unsafe(no_mangle)]
pub extern "C" fn raben_comm_set_timeout(comm: Option<&mut Comm>, seconds: f64) -> Status {
    guard(|| {
        let timeout = Some(Duration::try_from_secs_f64(seconds).map_err(argument)?);
        usable(comm)?.world.set_timeout(timeout.filter(|timeout| !timeout.is_zero()));
        Ok(())
    })
}

/// Says whether this rank's later calls have their input and their output in CUDA memory. In place,
/// the output's flag counts. Copies come after the work on `stream`, a cudaStream_t or null, and
/// have ended when the call has.
#[unsafe(no_mangle)]
pub extern "C" fn raben_comm_set_cuda(
    comm: Option<&mut Comm>,
    input: bool,
    output: bool,
    stream: *mut c_void,
) -> Status {
    let on_cuda = OnCuda { sides: [input, output], stream: stream.expose_provenance() };
    guard(|| {
        usable(comm)?.on_cuda = (input || output).then_some(on_cuda);
        Ok(())
    })
}

/// Frees it on all ranks together, and reports any disagreement that no call has.
#[unsafe(no_mangle)]
pub extern "C" fn raben_comm_close(comm: Option<Box<Comm>>) -> Status {
    guard(|| comm.map_or(Ok(()), |comm| comm.world.close()))
}

/// Frees it without waiting for the other ranks.
#[unsafe(no_mangle)]
pub extern "C" fn raben_comm_free(comm: Option<Box<Comm>>) {
    guard(|| {
        drop(comm);
        Ok(())
    });
}

/// A graph in which this rank takes from `sources` and gives to `destinations`. It is collective.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn raben_graph_create(
    comm: Option<&mut Comm>,
    sources: *const c_int,
    source_count: c_int,
    destinations: *const c_int,
    destination_count: c_int,
    graph: Option<&mut *mut Neighbours>,
) -> Status {
    derive(comm, graph, |world| {
        let ranks = |ranks, count: c_int| {
            naturals(unsafe { array(ranks, natural(count, "count")?, "neighbour") }?, "neighbour")
        };
        let edges = ranks(sources, source_count)
            .and_then(|sources| Ok((sources, ranks(destinations, destination_count)?)));
        let (sources, destinations) = edges.map_err(|problem| world.refuse(problem.0))?;
        world.graph(&sources, &destinations).map(Neighbours)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn raben_graph_free(graph: Option<Box<Neighbours>>) {
    drop(graph);
}

/// Like `create`, by a collective call. The other ranks hear of a refusal.
fn derive<T>(
    comm: Option<&mut Comm>,
    place: Option<&mut *mut T>,
    make: impl FnOnce(&mut Communicator) -> Result<T, Error>,
) -> Status {
    match given(place, "result") {
        Ok(place) => create(Some(place), || make(&mut usable(comm)?.world)),
        Err(problem) => guard(|| Err(usable(comm)?.world.refuse(problem.0))),
    }
}

fn create<T>(place: Option<&mut *mut T>, make: impl FnOnce() -> Result<T, Error>) -> Status {
    guard(|| {
        let place = given(place, "result")?;
        *place = std::ptr::null_mut();
        make().map(|made| *place = Box::into_raw(Box::new(made)))
    })
}
