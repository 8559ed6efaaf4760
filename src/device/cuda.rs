//! CUDA memory, through the driver, which is loaded when first needed.

#![allow(unsafe_code)]

use super::{Memory, Rows, STAGE};
use crate::Error;
use crate::progress::sync::{Mutex, lock};
use cudarc::driver::sys::{self, CUmemorytype, CUpointer_attribute as Attribute, CUresult};
use std::collections::BTreeMap;
use std::ptr::{null_mut, with_exposed_provenance_mut as handle};
use std::sync::LazyLock;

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

#[derive(Clone, Copy)]
struct Pinned {
    address: usize,
    /// Recorded after its latest copy.
    event: usize,
}

struct Gpu {
    context: usize,
    /// Pinning takes far longer than a copy, so what has been pinned is kept.
    pool: Mutex<Vec<Pinned>>,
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
        let mut address = 0;
        let gpu = Gpu::get(device)?;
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
        let mut count = 0;
        load()?;
        // SAFETY: the driver is loaded, and only writes the count.
        checked("start", unsafe { sys::cuInit(0) })?;
        // SAFETY: as above.
        checked("count devices", unsafe { sys::cuDeviceGetCount(&mut count) })?;
        Ok(count as usize)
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

    fn copy(&self, rows: Rows, stage: &Stage, at: usize, is_upload: bool) -> Result<(), Error> {
        let Rows { start, width, pitch, count } = rows;
        let fits = |start: usize, pitch: usize, len: usize| {
            start as u128 + count.saturating_sub(1) as u128 * pitch as u128 + width as u128
                <= len as u128
        };
        if !fits(start, pitch, self.len) || !fits(at, width, STAGE) {
            return Err(Error::argument("a copy reaches past its memory"));
        }
        // That is the longest pitch that the driver takes.
        if count > 1 && pitch > i32::MAX as usize {
            let row = |index| Rows { start: start + index * pitch, count: 1, ..rows };
            return (0..count)
                .try_for_each(|index| self.copy(row(index), stage, at + index * width, is_upload));
        }
        let mut ends =
            [(self.address + start as u64, pitch), ((stage.pinned.address + at) as u64, width)];
        ends.rotate_left(is_upload.into());
        let [(from, from_pitch), (to, to_pitch)] = ends;
        let copy = sys::CUDA_MEMCPY2D {
            srcMemoryType: CUmemorytype::CU_MEMORYTYPE_UNIFIED,
            srcDevice: from,
            srcPitch: from_pitch,
            dstMemoryType: CUmemorytype::CU_MEMORYTYPE_UNIFIED,
            dstDevice: to,
            dstPitch: to_pitch,
            WidthInBytes: width,
            Height: count,
            srcXInBytes: 0,
            srcY: 0,
            srcHost: null_mut(),
            srcArray: null_mut(),
            dstXInBytes: 0,
            dstY: 0,
            dstHost: null_mut(),
            dstArray: null_mut(),
        };
        let (stream, event) = (handle(self.stream), handle(stage.pinned.event));
        // SAFETY: both ends are in bounds, and nothing sees the stage's bytes before the event.
        stage.gpu.call("copy", || unsafe {
            let started = match count {
                1 => sys::cuMemcpyAsync(to, from, width, stream),
                _ => sys::cuMemcpy2DAsync_v2(&copy, stream),
            };
            if started == CUresult::CUDA_SUCCESS {
                sys::cuEventRecord(event, stream)
            } else {
                started
            }
        })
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
        self.copy(rows, to, at, false)
    }

    fn upload(&mut self, rows: Rows, from: &mut Stage, at: usize) -> Result<(), Error> {
        self.copy(rows, from, at, true)
    }

    fn wait<'a>(&self, stage: &'a mut Stage) -> Result<&'a mut [u8], Error> {
        stage.wait()?;
        // SAFETY: the bytes are this stage's alone and initialised, and its copies have ended.
        Ok(unsafe { std::slice::from_raw_parts_mut(handle(stage.pinned.address), STAGE) })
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

impl Gpu {
    fn get(number: usize) -> Result<&'static Self, Error> {
        static GPUS: Mutex<BTreeMap<usize, &'static Gpu>> = Mutex::new(BTreeMap::new());
        let mut gpus = lock(&GPUS);
        if let Some(gpu) = gpus.get(&number) {
            return Ok(gpu);
        }
        let (count, mut device, mut context) = (Cuda::devices()?, 0, null_mut());
        if number >= count {
            return Err(Error::Device { problem: format!("CUDA has no device {number}") });
        }
        // SAFETY: the driver has started, and only writes the handles.
        unsafe {
            checked("find a device", sys::cuDeviceGet(&mut device, number as i32))?;
            checked("open a device", sys::cuDevicePrimaryCtxRetain(&mut context, device))?;
        }
        let gpu = Self { context: context.expose_provenance(), pool: Mutex::new(Vec::new()) };
        Ok(gpus.entry(number).or_insert(Box::leak(Box::new(gpu))))
    }

    /// Leaves the thread's current device as it was.
    fn call(&self, action: &str, call: impl FnOnce() -> CUresult) -> Result<(), Error> {
        // SAFETY: the context is retained for good.
        checked(action, unsafe { sys::cuCtxPushCurrent_v2(handle(self.context)) })?;
        let outcome = call();
        // SAFETY: this undoes the push.
        let _ = unsafe { sys::cuCtxPopCurrent_v2(&mut null_mut()) };
        checked(action, outcome)
    }

    fn pin(&self) -> Result<Pinned, Error> {
        let (mut start, mut event) = (null_mut(), null_mut());
        let flags = sys::CUevent_flags::CU_EVENT_DISABLE_TIMING as u32;
        // SAFETY: each only writes its handle, and the new memory has `STAGE` bytes.
        unsafe {
            self.call("pin host memory", || sys::cuMemHostAlloc(&mut start, STAGE, 0))?;
            start.cast::<u8>().write_bytes(0, STAGE);
            self.call("create an event", || sys::cuEventCreate(&mut event, flags))
                .inspect_err(|_| drop(self.call("free", || sys::cuMemFreeHost(start))))?;
        }
        Ok(Pinned { address: start.expose_provenance(), event: event.expose_provenance() })
    }
}

/// cudarc would panic at the first call without a driver.
fn load() -> Result<(), Error> {
    // SAFETY: loading the driver runs no code but its own.
    static IS_PRESENT: LazyLock<bool> = LazyLock::new(|| unsafe { sys::is_culib_present() });
    let problem = "there is no CUDA driver: libcuda.so cannot be loaded";
    IS_PRESENT.then_some(()).ok_or_else(|| Error::Device { problem: problem.into() })
}

fn attribute(address: u64, which: Attribute) -> Result<u32, Error> {
    let mut value = 0_u32;
    load()?;
    // SAFETY: it takes any address, and the attributes asked for here have 32 bits.
    match unsafe { sys::cuPointerGetAttribute((&raw mut value).cast(), which, address) } {
        CUresult::CUDA_ERROR_INVALID_VALUE | CUresult::CUDA_ERROR_NOT_INITIALIZED => {
            let problem = format!("{address:#x} is not CUDA memory, or has been freed");
            Err(Error::Device { problem })
        }
        outcome => checked("look up a pointer", outcome).map(|()| value),
    }
}

fn checked(action: &str, outcome: CUresult) -> Result<(), Error> {
    outcome
        .result()
        .map_err(|_| Error::Device { problem: format!("CUDA cannot {action}: {outcome:?}") })
}
