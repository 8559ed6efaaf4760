//! The CUDA driver, which is loaded when first needed, and its devices.

use super::super::{Rows, STAGE};
use super::ptx::Recipe;
use crate::Error;
use crate::progress::sync::{Mutex, lock};
use cudarc::driver::sys::{self, CUmemorytype, CUpointer_attribute as Attribute, CUresult};
use std::collections::BTreeMap;
use std::ffi::CString;
use std::ptr::{null_mut, with_exposed_provenance_mut as handle};
use std::sync::{LazyLock, OnceLock};

/// A device's primary context, and what is kept there because it is slow to make.
pub(super) struct Gpu {
    context: usize,
    pub pool: Mutex<Vec<Pinned>>,
    kernels: Mutex<Vec<(Recipe, Result<usize, Error>)>>,
}

/// Host memory that copies can use.
#[derive(Clone, Copy)]
pub(super) struct Pinned {
    pub address: usize,
    /// Recorded after its latest copy.
    pub event: usize,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Direction {
    Pack,
    Unpack,
}

static IS_LOADED: OnceLock<bool> = OnceLock::new();

impl Gpu {
    pub fn get(number: usize) -> Result<&'static Self, Error> {
        static GPUS: Mutex<BTreeMap<usize, &'static Gpu>> = Mutex::new(BTreeMap::new());
        let mut gpus = lock(&GPUS);
        if let Some(gpu) = gpus.get(&number) {
            return Ok(gpu);
        }
        let (count, mut device, mut context) = (devices()?, 0, null_mut());
        if number >= count {
            return Err(Error::Device { problem: format!("CUDA has no device {number}") });
        }
        // SAFETY: the driver has started, and only writes the handles.
        unsafe {
            checked("find a device", sys::cuDeviceGet(&mut device, number as i32))?;
            checked("open a device", sys::cuDevicePrimaryCtxRetain(&mut context, device))?;
        }
        let (pool, kernels) = (Mutex::new(Vec::new()), Mutex::new(Vec::new()));
        let gpu = Self { context: context.expose_provenance(), pool, kernels };
        Ok(gpus.entry(number).or_insert(Box::leak(Box::new(gpu))))
    }

    /// Leaves the thread's current device as it was.
    pub fn call(&self, action: &str, call: impl FnOnce() -> CUresult) -> Result<(), Error> {
        // SAFETY: the context is retained for good.
        checked(action, unsafe { sys::cuCtxPushCurrent_v2(handle(self.context)) })?;
        let outcome = call();
        // SAFETY: this undoes the push.
        let _ = unsafe { sys::cuCtxPopCurrent_v2(&mut null_mut()) };
        checked(action, outcome)
    }

    pub fn pin(&self) -> Result<Pinned, Error> {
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

    /// The handle of a kernel, which is compiled at most once.
    pub fn kernel(&self, recipe: Recipe) -> Result<usize, Error> {
        let mut kernels = lock(&self.kernels);
        if let Some((_, kernel)) = kernels.iter().find(|(known, _)| *known == recipe) {
            return kernel.clone();
        }
        let kernel = self.compile(&CString::new(recipe.ptx()).unwrap_or_default());
        kernels.push((recipe, kernel.clone()));
        kernel
    }

    fn compile(&self, ptx: &CString) -> Result<usize, Error> {
        let (mut module, mut kernel) = (null_mut(), null_mut());
        // SAFETY: each reads a C string and writes its handle.
        unsafe {
            self.call("compile", || sys::cuModuleLoadData(&mut module, ptx.as_ptr().cast()))?;
            self.call("compile", || {
                sys::cuModuleGetFunction(&mut kernel, module, c"reduce".as_ptr())
            })?;
        }
        Ok(kernel.expose_provenance())
    }

    /// Starts a copy between the `rows` that count from `spread`, and the bytes from `packed` on.
    ///
    /// # Safety
    /// Both are memory that the driver knows, and nothing else uses them until the copy has ended.
    pub unsafe fn copy(
        &self,
        (spread, rows): (u64, Rows),
        packed: u64,
        direction: Direction,
        stream: usize,
    ) -> Result<(), Error> {
        let Rows { start, width, pitch, count } = rows;
        // That is the longest pitch that the driver takes.
        if count > 1 && pitch > i32::MAX as usize {
            return (0..count).try_for_each(|index| {
                let row = Rows { start: start + index * pitch, count: 1, ..rows };
                // SAFETY: it is a part of the same copy.
                unsafe {
                    self.copy((spread, row), packed + (index * width) as u64, direction, stream)
                }
            });
        }
        let mut ends = [(spread + start as u64, pitch), (packed, width)];
        ends.rotate_left((direction == Direction::Unpack).into());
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
        // SAFETY: the caller vouches for both ends.
        self.call("copy", || unsafe {
            match count {
                1 => sys::cuMemcpyAsync(to, from, width, handle(stream)),
                _ => sys::cuMemcpy2DAsync_v2(&copy, handle(stream)),
            }
        })
    }
}

pub(super) fn devices() -> Result<usize, Error> {
    let mut count = 0;
    load()?;
    // SAFETY: the driver is loaded, and only writes the count.
    checked("start", unsafe { sys::cuInit(0) })?;
    // SAFETY: as above.
    checked("count devices", unsafe { sys::cuDeviceGetCount(&mut count) })?;
    Ok(count as usize)
}

/// Whether this process could come to have CUDA memory. It loads nothing to find out.
pub(crate) fn may_have_gpu() -> bool {
    static HAS_NODE: LazyLock<bool> =
        LazyLock::new(|| std::path::Path::new("/dev/nvidiactl").exists());
    IS_LOADED.get().copied().unwrap_or_else(|| *HAS_NODE)
}

/// cudarc would panic at the first call without a driver.
fn load() -> Result<(), Error> {
    // SAFETY: loading the driver runs no code but its own.
    let is_loaded = IS_LOADED.get_or_init(|| unsafe { sys::is_culib_present() });
    let problem = "there is no CUDA driver: libcuda.so cannot be loaded";
    is_loaded.then_some(()).ok_or_else(|| Error::Device { problem: problem.into() })
}

pub(super) fn attribute(address: u64, which: Attribute) -> Result<u32, Error> {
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
