//! Makes a call that has been taken: on the program's buffers where it can, and else on copies.

use crate::abi::{Fault, Handle};
use crate::datatype::Datatype;
use crate::gpu;
use crate::library::Library;
use crate::packed::Packed;
use crate::report::Reason;
use raben::algorithms::Collective;
use raben::call::Dynamic;
use raben::device::{Cuda, Device};
use raben::op::Reduction;
use raben::{BufferMut, Buffers, Communicator, Counts, Error};
use std::slice;

/// The most bytes of room that are kept between calls.
pub const KEPT: usize = 1 << 20;

/// Why a call ends other than well.
pub enum Stop {
    Pass(Reason),
    Refuse(Fault, &'static str),
    Fail(Box<Error>),
}

/// One side of a call, with the bytes that it has when packed.
#[derive(Clone, Copy)]
pub struct Side<'a> {
    pub start: *mut u8,
    pub datatype: &'a Datatype,
    pub bytes: usize,
}

impl Side<'_> {
    #[inline(always)]
    pub fn is_plain(self) -> bool {
        self.bytes == 0 || self.bytes <= self.datatype.plain_bytes && !self.start.is_null()
    }

    #[inline(always)]
    pub fn overlaps(self, other: Side) -> bool {
        self.start.max(other.start)
            < self.start.wrapping_add(self.bytes).min(other.start.wrapping_add(other.bytes))
    }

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

pub struct Making<'a> {
    pub world: &'a mut Communicator,
    pub collective: Collective,
    pub root: usize,
    pub reduction: &'a Reduction,
    pub counts: Option<&'a Counts>,
}

impl Making<'_> {
    #[inline(always)]
    pub unsafe fn plain(self, [from, to]: [Side; 2], is_in_place: bool) -> Result<(), Stop> {
        match is_in_place {
            true => self.run(unsafe { bytes_mut(to.start, from.bytes.max(to.bytes)) }),
            false => {
                self.run(unsafe { (bytes(from.start, from.bytes), bytes_mut(to.start, to.bytes)) })
            }
        }
    }

    #[inline(always)]
    fn run(self, buffers: impl Buffers<Element = u8>) -> Result<(), Stop> {
        let call = Dynamic::new(self.collective, buffers, self.reduction).with_root(self.root);
        self.world.run(call.with_counts(self.counts.cloned(), None))?;
        Ok(())
    }

    /// For buffers that may be anything but plain host memory, apart or in place.
    #[inline(never)]
    pub unsafe fn otherwise(
        self,
        library: (&Library, Handle),
        room: &mut Vec<u8>,
        sides @ [from, to]: [Side; 2],
        is_in_place: bool,
        may_see_gpu: bool,
    ) -> Result<(), Stop> {
        let overlaps = !is_in_place && from.overlaps(to);
        let overwrites_much = overlaps && from.start == to.start && to.bytes > KEPT;
        let is_on_cuda = gpu::serves_cuda() && (from.is_on_cuda() || to.is_on_cuda());
        unsafe {
            if may_see_gpu || is_on_cuda && (overlaps || !from.is_plain() || !to.is_plain()) {
                let [sent, taken] = &sides.map(|side| side.datatype.opaque());
                let sides = [Side { datatype: sent, ..from }, Side { datatype: taken, ..to }];
                self.staged(library, sides, is_in_place)
            } else if !from.is_plain() || !to.is_plain() || overwrites_much {
                self.staged(library, sides, is_in_place)
            } else if is_on_cuda {
                self.on_cuda(sides, is_in_place)
            } else if overlaps {
                self.aside(room, sides)
            } else {
                self.plain(sides, is_in_place)
            }
        }
    }

    unsafe fn on_cuda(self, [from, to]: [Side; 2], is_in_place: bool) -> Result<(), Stop> {
        if is_in_place {
            let both = Side { bytes: from.bytes.max(to.bytes), ..to };
            return self.run(unsafe { both.output() });
        }
        let input: Box<dyn raben::Buffer<Element = u8>> = match from.is_on_cuda() || from.bytes == 0
        {
            true => Box::new(unsafe { from.device() }),
            false => Box::new(unsafe { bytes(from.start, from.bytes) }),
        };
        self.run((input, unsafe { to.output() }))
    }

    /// The result goes aside until the input that it overlaps has been read.
    unsafe fn aside(self, room: &mut Vec<u8>, [from, to]: [Side; 2]) -> Result<(), Stop> {
        room.try_reserve(to.bytes.saturating_sub(room.len()))
            .map_err(|_| Stop::Refuse(Fault::Other, "there is no memory to copy a buffer to"))?;
        room.resize(to.bytes, 0);
        self.run((unsafe { bytes(from.start, from.bytes) }, &mut room[..]))?;
        unsafe { bytes_mut(to.start, to.bytes) }.copy_from_slice(room);
        if room.capacity() > KEPT {
            *room = Vec::new();
        }
        Ok(())
    }

    /// Where a reduce-scatter's output overlaps its input, each segment is written after all that lay
    /// there has been read.
    unsafe fn staged(
        self,
        library: (&Library, Handle),
        sides @ [from, to]: [Side; 2],
        is_in_place: bool,
    ) -> Result<(), Stop> {
        let is_null = |side: &Side| side.bytes > 0 && side.start.is_null();
        if sides.iter().any(|side| is_null(side) && side.datatype.starts_at_its_address()) {
            return Err(Stop::Refuse(Fault::Buffer, "a buffer is null"));
        }
        let packed = |side| unsafe { Packed::new(library, side) };
        match is_in_place {
            true => self.run(packed(Side { bytes: from.bytes.max(to.bytes), ..to })),
            false => self.run((packed(from), packed(to))),
        }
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
            Error::Unsupported { .. } => {
                Self::Pass("an element is too large, or the forced algorithm does not suit")
            }
            error => Self::Fail(Box::new(error)),
        }
    }
}

#[inline(always)]
unsafe fn bytes_mut<'a>(start: *mut u8, len: usize) -> &'a mut [u8] {
    if len == 0 { &mut [] } else { unsafe { slice::from_raw_parts_mut(start, len) } }
}

#[inline(always)]
unsafe fn bytes<'a>(start: *const u8, len: usize) -> &'a [u8] {
    if len == 0 { &[] } else { unsafe { slice::from_raw_parts(start, len) } }
}
