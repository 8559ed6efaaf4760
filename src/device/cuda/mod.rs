//! CUDA memory, and its copies to and from the host.

#![allow(unsafe_code)]

mod driver;
mod ptx;
mod window;

pub(crate) use driver::may_have_gpu;
pub(crate) use ptx::Recipe;
pub use window::Site;
pub(crate) use window::Window;

use super::{Memory, Rows, STAGE};
use crate::Error;
use crate::progress::sync::lock;
use cudarc::driver::sys::{self, CUmemorytype, CUpointer_attribute as Attribute};
use driver::{Direction, Gpu, Pinned, attribute};
use std::ptr::{null_mut, with_exposed_provenance_mut as handle};

/// Bytes on a CUDA device, and the stream that copies them.
///
/// A call's copies come after the work that is already on the stream, and have ended when the call
/// has. Streams are those of the device's primary context, which the CUDA runtime uses.
#[derive(Debug, Default)]
pub struct Cuda {
    address: u64,
    len: usize,
    stream: usize,
    is_owned: bool,
}

/// Pinned memory, which goes back to its pool.
pub struct Stage {
    pinned: Pinned,
    gpu: &'static Gpu,
}

impl Cuda {
    /// Memory from any allocator. `stream` is a `CUstream` or `cudaStream_t`, or 0 for the default.
    ///
    /// # Safety
    /// If the driver knows the address, `len` bytes there may be read, and also written if a call
    /// has them as its output. The stream outlives this value.
    pub unsafe fn from_raw(address: u64, len: usize, stream: usize) -> Self {
        Self { address, len, stream, is_owned: false }
    }

    /// New memory on a device, which the default stream copies.
    pub fn allocate(device: usize, len: usize) -> Result<Self, Error> {
        Self::allocate_on(Gpu::get(device)?, len)
    }

    fn allocate_on(gpu: &Gpu, len: usize) -> Result<Self, Error> {
        let mut address = 0;
        // SAFETY: it only writes the address.
        gpu.call("allocate", || unsafe { sys::cuMemAlloc_v2(&mut address, len.max(1)) })?;
        Ok(Self { address, len, stream: 0, is_owned: true })
    }

    /// Where the memory starts.
    pub fn address(&self) -> u64 {
        self.address
    }

    /// How many devices there are. It fails if there is no driver.
    pub fn devices() -> Result<usize, Error> {
        driver::devices()
    }

    /// Whether an address is on a device.
    pub fn holds(address: u64) -> bool {
        let kind = attribute(address, Attribute::CU_POINTER_ATTRIBUTE_MEMORY_TYPE);
        kind == Ok(CUmemorytype::CU_MEMORYTYPE_DEVICE as u32)
    }

    /// A stream that waits for no other, and lasts as long as the process.
    pub fn new_stream(device: usize) -> Result<usize, Error> {
        let (mut stream, flags) = (null_mut(), sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32);
        let gpu = Gpu::get(device)?;
        // SAFETY: it only writes the handle.
        gpu.call("create a stream", || unsafe { sys::cuStreamCreate(&mut stream, flags) })?;
        Ok(stream.expose_provenance())
    }

    fn gpu_at(&self, offset: usize) -> Result<&'static Gpu, Error> {
        let address = self.address.wrapping_add(offset as u64);
        Gpu::get(attribute(address, Attribute::CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL)? as usize)
    }

    /// Refuses a copy between `rows` and the bytes from `at` on in `room`, unless it fits both.
    fn check_copy(&self, rows: Rows, at: usize, room: usize) -> Result<(), Error> {
        let Rows { start, width, pitch, count } = rows;
        let fits = |start: usize, pitch: usize, len: usize| {
            start as u128 + count.saturating_sub(1) as u128 * pitch as u128 + width as u128
                <= len as u128
        };
        if !fits(start, pitch, self.len) || !fits(at, width, room) {
            return Err(Error::argument("a copy reaches past its memory"));
        }
        Ok(())
    }

    fn copy(
        &self,
        rows: Rows,
        stage: &Stage,
        at: usize,
        direction: Direction,
    ) -> Result<(), Error> {
        self.check_copy(rows, at, STAGE)?;
        let Stage { pinned: Pinned { address, event }, gpu } = *stage;
        // SAFETY: both ends are in bounds, and nothing sees the stage's bytes before the event.
        unsafe {
            let started =
                gpu.copy((self.address, rows), (address + at) as u64, direction, self.stream);
            started.and(gpu.call("copy", || sys::cuEventRecord(handle(event), handle(self.stream))))
        }
    }
}

impl Memory for Cuda {
    type Stage = Stage;

    fn size(&self) -> usize {
        self.len
    }

    fn check(&self) -> Result<(), Error> {
        let ends = self.len.checked_sub(1).into_iter().flat_map(|last| [0, last]);
        ends.map(|offset| self.gpu_at(offset)).try_for_each(|gpu| gpu.map(drop))
    }

    fn stage(&self, len: usize) -> Result<Stage, Error> {
        if len > STAGE {
            return Err(Error::argument(format!("{len} bytes are too many for a stage")));
        }
        let gpu = self.gpu_at(0)?;
        let pooled = lock(&gpu.pool).pop();
        Ok(Stage { pinned: pooled.map_or_else(|| gpu.pin(), Ok)?, gpu })
    }

    fn download(&self, rows: Rows, to: &mut Stage, at: usize) -> Result<(), Error> {
        self.copy(rows, to, at, Direction::Pack)
    }

    fn upload(&mut self, rows: Rows, from: &mut Stage, at: usize) -> Result<(), Error> {
        self.copy(rows, from, at, Direction::Unpack)
    }

    fn wait<'a>(&self, stage: &'a mut Stage) -> Result<&'a mut [u8], Error> {
        stage.wait()?;
        // SAFETY: the bytes are this stage's alone and initialised, and its copies have ended.
        Ok(unsafe { std::slice::from_raw_parts_mut(handle(stage.pinned.address), STAGE) })
    }

    fn as_cuda(&self) -> Option<&Cuda> {
        Some(self)
    }
}

impl Drop for Cuda {
    fn drop(&mut self) {
        if let Some(Ok(gpu)) = self.is_owned.then(|| self.gpu_at(0)) {
            // SAFETY: this value allocated it, and freeing waits for the copies under way.
            let _ = gpu.call("free", || unsafe { sys::cuMemFree_v2(self.address) });
        }
    }
}

impl Stage {
    fn wait(&self) -> Result<(), Error> {
        // SAFETY: events are never destroyed.
        self.gpu
            .call("finish a copy", || unsafe { sys::cuEventSynchronize(handle(self.pinned.event)) })
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        if self.wait().is_ok() {
            lock(&self.gpu.pool).push(self.pinned);
        }
    }
}
