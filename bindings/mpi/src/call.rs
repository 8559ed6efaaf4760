//! Decides whether to take a call, from facts that all ranks share, and makes it.

use crate::Data;
use crate::abi::{Fault, Handle};
use crate::communicator::Twin;
use crate::datatype::Datatype;
use crate::host::Host;
use crate::loaded;
use crate::report::{self, Reason};
use raben::algorithms::Collective::{self, *};
use raben::call::Dynamic;
use raben::device::{Cuda, Device};
use raben::op::Reduction;
use raben::{BufferMut, Buffers, Communicator, Counts, Error};
use std::ffi::c_int;
use std::slice;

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

/// Why a call ends other than well.
enum Stop {
    Pass(Reason),
    Refuse(Fault, &'static str),
    Fail(Box<Error>),
}

/// One side of a call, with the bytes that it has when packed.
#[derive(Clone, Copy)]
struct Side {
    start: *mut u8,
    datatype: Datatype,
    bytes: usize,
}

impl Buffer {
    #[inline(always)]
    pub fn new(start: Data, count: impl Into<i64>, datatype: Handle) -> Self {
        Self { start, count: count.into(), datatype }
    }
}

impl Side {
    fn is_on_cuda(self) -> bool {
        self.bytes > 0 && Cuda::holds(self.start.addr() as u64)
    }

    /// MPI knows no streams, so the program has finished its own work on the buffer.
    unsafe fn device(self) -> Device<u8, Cuda> {
        Device::new(unsafe { Cuda::from_raw(self.start.addr() as u64, self.bytes, 0) })
    }

    unsafe fn output(self) -> Box<dyn BufferMut<Element = u8>> {
        match self.is_on_cuda() {
            true => Box::new(unsafe { self.device() }),
            false => Box::new(unsafe { bytes_mut(self.start, self.bytes) }),
        }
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
        starts: [Data; 2],
        count: impl Into<i64> + Copy,
        datatype: Handle,
        op: Handle,
        comm: Handle,
    ) -> Self {
        Self {
            op: Some(op),
            ..Self::moving(
                collective,
                starts.map(|start| Buffer::new(start, count, datatype)),
                comm,
            )
        }
    }

    /// The call's error code, or `None` if it is for the host library.
    #[inline(always)]
    pub unsafe fn take(self) -> Option<c_int> {
        let found = Host::get()
            .ok_or("the MPI library is not known")
            .and_then(|host| Ok((host, unsafe { Twin::of(host, host.abi.clean(self.comm)) }?)));
        let (host, twin) =
            found.inspect_err(|reason| report::count(self.collective, Some(reason))).ok()?;
        let outcome = unsafe { self.make(host, twin) };
        report::count(
            self.collective,
            if let Err(Stop::Pass(reason)) = outcome { Some(reason) } else { None },
        );
        let (fault, error) = match outcome {
            Ok(()) => return Some(0),
            Err(Stop::Pass(_)) => return None,
            Err(Stop::Refuse(fault, problem)) => (fault, twin.world.refuse(problem)),
            Err(Stop::Fail(error)) => (Fault::Other, *error),
        };
        // An error code has no room for the cause.
        report::say(format_args!("{}: {error}", self.collective));
        unsafe { (host.mpi.raise)(self.comm, host.abi.code(fault)) };
        Some(host.abi.code(fault))
    }

    #[inline(always)]
    unsafe fn make(&self, host: &'static Host, twin: &mut Twin) -> Result<(), Stop> {
        let (rank, ranks, root) = (twin.world.rank(), twin.world.size(), self.root as usize);
        let [input, output] = self.buffers;
        if self.collective == Barrier {
            return Ok(twin.world.barrier()?);
        }
        let is_in_place = self.collective == Broadcast || input.start.addr() == host.abi.in_place();
        let (datatype, reduction) = self.meaning(host, twin)?;
        let natural = |count: i64| {
            usize::try_from(count).map_err(|_| Stop::Refuse(Fault::Count, "a count is negative"))
        };
        if root >= ranks {
            return Err(Stop::Refuse(Fault::Root, "the root is not one of the ranks"));
        }
        let (mut elements, mut counts) = (
            self.collective
                .blocks(rank, ranks, root)
                .map(|blocks| natural(output.count).unwrap_or(0).saturating_mul(blocks)),
            None,
        );
        natural(output.count)?;
        if let Some(lengths) = self.lengths {
            let each = (0..ranks)
                .map(|at| natural(unsafe { lengths.get(at) }))
                .collect::<Result<Vec<_>, _>>()?;
            (elements, counts) = (
                [each.iter().fold(0, |sum, &count| count.saturating_add(sum)), each[rank]],
                Some(Counts::new(&each)),
            );
        }
        let side = |buffer: Buffer, datatype: Datatype, count: usize| Side {
            start: buffer.start.cast(),
            datatype,
            bytes: count.saturating_mul(datatype.size),
        };
        let (mut from, to) = (
            side(if is_in_place { output } else { input }, datatype, elements[0]),
            side(output, datatype, elements[1]),
        );
        if self.collective == Allgather && !is_in_place {
            let sent = host.abi.clean(input.datatype);
            let sent = if sent == host.abi.clean(output.datatype) {
                datatype
            } else {
                Datatype::of(host, sent)?
            };
            from = side(input, sent, natural(input.count)?);
        }
        match from.bytes.max(to.bytes) {
            0 => return Ok(()),
            bytes if bytes > isize::MAX as usize => {
                return Err(Stop::Refuse(Fault::Count, "the size overflows"));
            }
            _ => {}
        }

        // In place, MPI puts a rank's share at the start, and programs rely on the rest being kept.
        let is_in_place =
            is_in_place && !matches!(self.collective, ReduceScatter | ReduceScatterBlock);
        let overlaps = from.start.max(to.start)
            < from.start.wrapping_add(from.bytes).min(to.start.wrapping_add(to.bytes));
        let is_plain =
            |side: Side| side.bytes == 0 || side.datatype.is_packed() && !side.start.is_null();
        let making = Making { collective: self.collective, root, reduction, counts };
        if !is_plain(from) || !is_plain(to) || twin.may_see_gpu() {
            return unsafe { making.staged(host, twin, [from, to], is_in_place) };
        }
        if loaded::serves_cuda() && [from, to].into_iter().any(Side::is_on_cuda) {
            return match overlaps && !is_in_place {
                true => unsafe { making.staged(host, twin, [from, to], false) },
                false => unsafe { making.on_cuda(&mut twin.world, [from, to], is_in_place) },
            };
        }
        if overlaps && !is_in_place {
            return unsafe { making.aside(twin, from, to) };
        }
        let output = unsafe {
            bytes_mut(to.start, if is_in_place { from.bytes.max(to.bytes) } else { to.bytes })
        };
        let input = (!is_in_place).then(|| {
            if from.bytes == 0 {
                &[][..]
            } else {
                unsafe { slice::from_raw_parts(from.start, from.bytes) }
            }
        });
        making.run(&mut twin.world, input, output)
    }

    /// Calls that only move elements go by bytes, since ranks may describe those differently.
    #[inline(always)]
    fn meaning(
        &self,
        host: &'static Host,
        twin: &mut Twin,
    ) -> Result<(Datatype, Reduction), Reason> {
        let handles =
            [self.buffers[1].datatype, self.op.unwrap_or(1)].map(|handle| host.abi.clean(handle));
        if let Some((_, datatype, reduction)) =
            twin.latest.as_ref().filter(|latest| latest.0 == handles)
        {
            return Ok((*datatype, reduction.clone()));
        }
        let datatype = Datatype::of(host, handles[0])?;
        let reduction = self.op.map_or(Ok(Reduction::opaque(1)), |_| {
            datatype.reduction(host, handles[1], twin.private)
        })?;
        // The handles of a user's own come round again.
        if datatype.class.is_some()
            && (self.op.is_none() || host.operators.iter().any(|known| known.0 == handles[1]))
        {
            twin.latest = Some((handles, datatype, reduction.clone()));
        }
        Ok((datatype, reduction))
    }
}

/// A call that has been taken.
struct Making {
    collective: Collective,
    root: usize,
    reduction: Reduction,
    counts: Option<Counts>,
}

impl Making {
    #[inline(always)]
    fn run(
        self,
        world: &mut Communicator,
        input: Option<&[u8]>,
        output: &mut [u8],
    ) -> Result<(), Stop> {
        match input {
            Some(input) => world.run(self.dynamic((input, output))).map(drop)?,
            None => world.run(self.dynamic(output)).map(drop)?,
        }
        Ok(())
    }

    #[inline(always)]
    fn dynamic<B: Buffers<Element = u8>>(self, buffers: B) -> Dynamic<B> {
        let call = Dynamic::new(self.collective, buffers, self.reduction).with_root(self.root);
        if self.counts.is_some() { call.with_counts(self.counts, None) } else { call }
    }

    #[cold]
    unsafe fn on_cuda(
        self,
        world: &mut Communicator,
        [from, to]: [Side; 2],
        is_in_place: bool,
    ) -> Result<(), Stop> {
        if is_in_place {
            let both = Side { bytes: from.bytes.max(to.bytes), ..to };
            return Ok(world.run(self.dynamic(unsafe { both.output() })).map(drop)?);
        }
        let input: Box<dyn raben::Buffer<Element = u8>> = match from.is_on_cuda() || from.bytes == 0
        {
            true => Box::new(unsafe { from.device() }),
            false => Box::new(unsafe { slice::from_raw_parts(from.start, from.bytes) }),
        };
        Ok(world.run(self.dynamic((input, unsafe { to.output() }))).map(drop)?)
    }

    /// The result goes aside until the input that it overlaps has been read.
    unsafe fn aside(self, twin: &mut Twin, from: Side, to: Side) -> Result<(), Stop> {
        let mut output = std::mem::take(&mut twin.staging[1]);
        resize(&mut output, to.bytes)?;
        let input = unsafe { slice::from_raw_parts(from.start, from.bytes) };
        self.run(&mut twin.world, Some(input), &mut output)?;
        unsafe { bytes_mut(to.start, to.bytes) }.copy_from_slice(&output);
        twin.staging[1] = kept_if_small(output);
        Ok(())
    }

    /// Only the host library touches the program's buffers.
    #[cold]
    unsafe fn staged(
        self,
        host: &Host,
        twin: &mut Twin,
        [mut from, to]: [Side; 2],
        is_in_place: bool,
    ) -> Result<(), Stop> {
        if [from, to]
            .iter()
            .any(|side| side.bytes > 0 && side.start.is_null() && side.datatype.class.is_some())
        {
            return Err(Stop::Refuse(Fault::Buffer, "a buffer is null"));
        }
        let is_kept = is_in_place && self.collective == Broadcast && from.bytes > 0;
        if is_in_place && self.collective == Allgather {
            from.bytes = to.bytes;
        }
        let [mut input, mut output] = std::mem::take(&mut twin.staging);
        let lengths =
            if is_in_place { [0, from.bytes.max(to.bytes)] } else { [from.bytes, to.bytes] };
        for (room, len) in [&mut input, &mut output].into_iter().zip(lengths) {
            resize(room, len)?;
        }
        let packed = &mut if is_in_place { &mut output } else { &mut input }[..from.bytes];
        if !unsafe { from.datatype.pack(host, twin.private, from.start, packed) } {
            return Err(Stop::Refuse(Fault::Other, "MPI_Pack has failed"));
        }
        self.run(&mut twin.world, (!is_in_place).then_some(&input), &mut output)?;
        if !is_kept
            && !unsafe { to.datatype.unpack(host, twin.private, &output[..to.bytes], to.start) }
        {
            return Err(Stop::Refuse(Fault::Other, "MPI_Unpack has failed"));
        }
        twin.staging = [input, output].map(kept_if_small);
        Ok(())
    }
}

fn resize(room: &mut Vec<u8>, len: usize) -> Result<(), Stop> {
    room.try_reserve(len.saturating_sub(room.len()))
        .map_err(|_| Stop::Refuse(Fault::Other, "there is no memory to copy a buffer to"))?;
    room.resize(len, 0);
    Ok(())
}

fn kept_if_small(room: Vec<u8>) -> Vec<u8> {
    if room.capacity() <= 1 << 20 { room } else { Vec::new() }
}

impl Lengths {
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

impl From<Reason> for Stop {
    fn from(reason: Reason) -> Self {
        Self::Pass(reason)
    }
}

impl From<Error> for Stop {
    #[cold]
    fn from(error: Error) -> Self {
        match error {
            // All ranks are refused alike, before anything is sent.
            Error::Unsupported { .. } => Self::Pass("an element is too large for a message"),
            error => Self::Fail(Box::new(error)),
        }
    }
}

#[inline(always)]
unsafe fn bytes_mut<'a>(start: *mut u8, len: usize) -> &'a mut [u8] {
    if len == 0 { &mut [] } else { unsafe { slice::from_raw_parts_mut(start, len) } }
}
