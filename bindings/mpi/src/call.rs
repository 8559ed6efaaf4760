//! Decides whether to take a call, from facts that all ranks share.

use crate::Data;
use crate::abi::{Fault, Handle};
use crate::datatype::Datatype;
use crate::library::Library;
use crate::making::{Making, Side, Stop};
use crate::twin::Twin;
use crate::{attribute, report};
use raben::algorithms::Collective::{self, *};
use raben::algorithms::Unit;
use raben::{Counts, Error};
use std::ffi::c_int;

const OVERFLOW: Stop = Stop::Refuse(Fault::Count, "the size overflows");
/// MPI lets a user's operator be given any part of a vector, but libraries never cut a short one, and
/// programs rely on that. hypre merges lists so.
const KEPT_WHOLE: usize = 32 << 10;

pub struct Call {
    pub collective: Collective,
    pub buffers: [Buffer; 2],
    pub op: Option<Handle>,
    pub root: c_int,
    pub lengths: Option<Lengths>,
    pub comm: Handle,
}

#[derive(Clone, Copy)]
pub struct Buffer {
    start: Data,
    count: i64,
    datatype: Handle,
}

/// A count for each rank.
#[derive(Clone, Copy)]
pub enum Lengths {
    Small(*const c_int),
    Large(*const i64),
}

impl Buffer {
    #[inline(always)]
    pub fn new(start: Data, count: impl Into<i64>, datatype: Handle) -> Self {
        Self { start, count: count.into(), datatype }
    }

    #[inline(always)]
    fn side(self, datatype: &Datatype, count: usize) -> Side<'_> {
        Side { start: self.start.cast(), datatype, bytes: count.saturating_mul(datatype.size) }
    }
}

impl Call {
    #[inline(always)]
    pub fn moving(collective: Collective, buffers: [Buffer; 2], comm: Handle) -> Self {
        Self { collective, buffers, op: None, root: 0, lengths: None, comm }
    }

    #[inline(always)]
    pub fn reducing(
        collective: Collective,
        [input, output]: [Data; 2],
        count: impl Into<i64> + Copy,
        datatype: Handle,
        op: Handle,
        comm: Handle,
    ) -> Self {
        let buffers = [Buffer::new(input, count, datatype), Buffer::new(output, count, datatype)];
        Self { op: Some(op), ..Self::moving(collective, buffers, comm) }
    }

    /// The call's error code, or `None` if it is for the MPI library.
    #[inline(always)]
    pub unsafe fn take(self) -> Option<c_int> {
        let Self { collective, comm, .. } = self;
        let Some(library) = Library::get() else {
            return pass(collective, "the MPI library is not known");
        };
        let twin = match unsafe { attribute::twin_of(library, library.abi.clean(comm)) } {
            Ok(twin) => twin,
            Err(reason) => return pass(collective, reason),
        };
        match unsafe { self.make(library, twin) } {
            Ok(()) => {
                report::count(collective, None);
                Some(0)
            }
            Err(Stop::Pass(reason)) => pass(collective, reason),
            Err(Stop::Refuse(fault, problem)) => unsafe {
                twin.has_failed = true;
                raise(library, comm, collective, fault, twin.world.refuse(problem))
            },
            Err(Stop::Fail(error)) => unsafe {
                twin.has_failed = true;
                raise(library, comm, collective, Fault::Other, *error)
            },
        }
    }

    #[inline(always)]
    unsafe fn make(self, library: &'static Library, twin: &mut Twin) -> Result<(), Stop> {
        let Self { collective, buffers: [input, output], op, root, lengths, comm } = self;
        let Twin { world, meanings, counts, room, gpu, is_scattered, .. } = twin;
        let comm = library.abi.clean(comm);
        let (rank, ranks, root) = (world.rank(), world.size(), root as usize);
        if collective == Barrier {
            return Ok(world.barrier()?);
        }
        let is_in_place = collective == Broadcast || input.start.addr() == library.abi.in_place();
        let meaning = meanings.find(library, output.datatype, op, comm)?;
        if *is_scattered
            && matches!(collective, Allreduce | Reduce)
            && !meaning.reduction.is_exact()
        {
            return Err(Stop::Pass(
                "raben would keep the order of ranks that take turns among hosts",
            ));
        }
        if root >= ranks {
            return Err(Stop::Refuse(Fault::Root, "the root is not one of the ranks"));
        }
        let (count, [read, written]) =
            (natural(output.count)?, collective.blocks(rank, ranks, root));
        let (counts, [read, written]) = match lengths {
            None => (None, [count.saturating_mul(read), count.saturating_mul(written)]),
            Some(lengths) => {
                let counts = unsafe { lengths.counts(ranks, counts) }?;
                (Some(counts), [counts.blocks()[ranks - 1].end, counts.blocks()[rank].len()])
            }
        };
        let to = output.side(&meaning.datatype, written);
        let sent;
        let from = match collective {
            _ if is_in_place => output.side(&meaning.datatype, read),
            Allgather
                if library.abi.clean(input.datatype) != library.abi.clean(output.datatype) =>
            {
                sent = Datatype::of(library, library.abi.clean(input.datatype), comm)?;
                input.side(&sent, natural(input.count)?)
            }
            Allgather => input.side(&meaning.datatype, natural(input.count)?),
            _ => input.side(&meaning.datatype, read),
        };
        match (from.bytes | to.bytes).cast_signed() {
            0 => {
                world.skip();
                return Ok(());
            }
            ..0 => return Err(OVERFLOW),
            _ if to.bytes > 0 && output.start.addr() == library.abi.in_place() => {
                return Err(Stop::Refuse(Fault::Buffer, "only an input can be MPI_IN_PLACE"));
            }
            // Another rank's one element may be all of it, and too long to pack.
            0x8000_0000.. if op.is_none() => return Err(Stop::Pass("it moves 2 GiB or more")),
            _ => {}
        }

        // In place, MPI puts a rank's share at the start, and programs rely on the rest being kept.
        let is_in_place = is_in_place && !matches!(collective, ReduceScatter | ReduceScatterBlock);
        let is_short = collective.unit() == Unit::Element && from.bytes <= KEPT_WHOLE;
        let whole = if op.is_some() && is_short { meaning.reduction.grouped(count) } else { None };
        let reduction = whole.as_ref().unwrap_or(&meaning.reduction);
        let making = Making { world, collective, root, reduction, counts };
        let may_see_gpu = gpu.may_see_one();
        if may_see_gpu | gpu.serves_cuda
            || !from.is_plain()
            || !to.is_plain()
            || !is_in_place && from.overlaps(to)
        {
            return unsafe {
                making.otherwise((library, comm), room, [from, to], is_in_place, may_see_gpu)
            };
        }
        unsafe { making.plain([from, to], is_in_place) }
    }
}

fn pass(collective: Collective, reason: report::Reason) -> Option<c_int> {
    report::count(collective, Some(reason));
    None
}

/// The program's handler may use the communicator, or free it, so its twin must not be borrowed.
#[cold]
unsafe fn raise(
    library: &Library,
    comm: Handle,
    collective: Collective,
    fault: Fault,
    error: Error,
) -> Option<c_int> {
    report::count(collective, None);
    // An error code has no room for the cause.
    let unit = if matches!(collective, Broadcast | Allgather) { ", counted in bytes" } else { "" };
    report::say(format_args!("{collective}{unit}: {error}"));
    unsafe { (library.mpi.raise)(comm, library.abi.code(fault)) };
    Some(library.abi.code(fault))
}

#[inline(always)]
fn natural(count: i64) -> Result<usize, Stop> {
    count.try_into().map_err(|_| Stop::Refuse(Fault::Count, "a count is negative"))
}

impl Lengths {
    /// Programs repeat their counts, so the `latest` are used again if they are the same.
    unsafe fn counts(self, ranks: usize, latest: &mut Option<Counts>) -> Result<&Counts, Stop> {
        let each = (0..ranks).map(|at| unsafe { self.get(at) });
        latest.take_if(|known| {
            known.blocks().iter().map(|block| block.len() as i64).ne(each.clone())
        });
        let counts = match latest {
            Some(known) => known,
            None => latest.insert(each.map(natural).collect::<Result<Vec<_>, _>>()?.into()),
        };
        if counts.blocks().is_empty() { Err(OVERFLOW) } else { Ok(counts) }
    }

    unsafe fn get(self, at: usize) -> i64 {
        match self {
            Self::Small(counts) if !counts.is_null() => unsafe { *counts.add(at) }.into(),
            Self::Large(counts) if !counts.is_null() => unsafe { *counts.add(at) },
            _ => -1,
        }
    }
}

impl From<*const c_int> for Lengths {
    fn from(counts: *const c_int) -> Self {
        Self::Small(counts)
    }
}

impl From<*const i64> for Lengths {
    fn from(counts: *const i64) -> Self {
        Self::Large(counts)
    }
}
