//! Whether a buffer could be on a GPU, to judge by the libraries that the process has loaded.

use crate::loaded::{loads, objects};
use rustix::time::{ClockId, clock_gettime};
use std::ffi::CString;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

const GPU_RUNTIMES: [&str; 5] =
    ["libcuda", "libamdhip", "libhsa-runtime", "libze_loader", "libsycl"];

/// A GPU runtime may be loaded after the ranks have agreed that there is none.
pub struct GpuWatch {
    tick: i64,
    loads: u64,
    is_loaded: bool,
    pub serves_cuda: bool,
}

impl GpuWatch {
    /// `loads` is from before the ranks agreed.
    pub fn new(loads: u64) -> Self {
        Self { tick: 0, loads, is_loaded: false, serves_cuda: serves_cuda() }
    }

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
        let loads = loads();
        self.is_loaded |= std::mem::replace(&mut self.loads, loads) != loads && has_runtime();
    }
}

/// Whether `RABEN_MPI_CUDA` asks for CUDA buffers to be taken. An MPI that knows the GPU may well
/// be faster than staging, so by default they are not.
pub fn serves_cuda() -> bool {
    static IS_ASKED: LazyLock<bool> = LazyLock::new(|| crate::is_on("RABEN_MPI_CUDA"));
    *IS_ASKED
}

/// Whether there is one that this library does not serve.
pub fn has_runtime() -> bool {
    let is_runtime = |path: &CString| {
        let path = path.to_string_lossy();
        GPU_RUNTIMES
            .iter()
            .filter(|&&name| name != "libcuda" || !serves_cuda())
            .any(|name| path.rsplit('/').next().is_some_and(|file| file.starts_with(name)))
    };
    // Each communicator asks, and the answer changes only with a load.
    static CLEAR_AT: AtomicU64 = AtomicU64::new(0);
    let loads = loads();
    let has_one =
        CLEAR_AT.load(Relaxed) != loads && objects().iter().any(|it| is_runtime(&it.path));
    if !has_one {
        CLEAR_AT.store(loads, Relaxed);
    }
    has_one
}
