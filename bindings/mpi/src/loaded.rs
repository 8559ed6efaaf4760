//! The libraries that the process has loaded. The MPI library may have come late, and privately.

use raben::transport::rendezvous::variable;
use rustix::time::{ClockId, clock_gettime};
use std::ffi::{CStr, CString, c_int, c_void};
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{LazyLock, OnceLock};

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
        self.is_loaded |= std::mem::replace(&mut self.loads, loads) != loads && has_gpu_runtime();
    }
}

/// A symbol of the MPI library. A program may hold the only live copy of a variable itself.
pub fn symbol(name: &str) -> Option<usize> {
    find(libc::RTLD_DEFAULT, name).or_else(|| find(mpi()?, name))
}

/// The function that the program would have called without this library.
pub fn next(name: &str) -> usize {
    find_next(name).unwrap_or_else(|| {
        crate::report::say(format_args!(
            "the program has called {name}, which no loaded library has"
        ));
        std::process::abort()
    })
}

/// The same, or else its form with `int` counts, and whether it is that.
pub fn next_or_narrower(name: &str) -> (usize, bool) {
    find_next(name).map_or_else(|| (next(name.trim_end_matches("_c")), true), |next| (next, false))
}

fn find_next(name: &str) -> Option<usize> {
    find(libc::RTLD_NEXT, name).or_else(|| find(mpi()?, name))
}

/// Whether `RABEN_MPI_CUDA` asks for CUDA buffers to be taken. An MPI that knows the GPU may well
/// be faster than staging, so by default they are not.
pub fn serves_cuda() -> bool {
    static IS_ASKED: LazyLock<bool> =
        LazyLock::new(|| variable("RABEN_MPI_CUDA").is_some_and(|value| value != "0"));
    *IS_ASKED
}

/// Whether there is one that this library does not serve.
pub fn has_gpu_runtime() -> bool {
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
    let has_one = CLEAR_AT.load(Relaxed) != loads && paths().iter().any(is_runtime);
    if !has_one {
        CLEAR_AT.store(loads, Relaxed);
    }
    has_one
}

/// Changes whenever a library is loaded.
pub fn loads() -> u64 {
    unsafe extern "C" fn first(
        info: *mut libc::dl_phdr_info,
        _: usize,
        loads: *mut c_void,
    ) -> c_int {
        unsafe { *loads.cast() = (*info).dlpi_adds };
        1
    }
    let mut loads = 0_u64;
    unsafe { libc::dl_iterate_phdr(Some(first), (&raw mut loads).cast()) };
    loads
}

fn mpi() -> Option<*mut c_void> {
    static HANDLE: OnceLock<Option<usize>> = OnceLock::new();
    let open = |path: &CString| {
        NonNull::new(unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) })
    };
    // The program's own scope would lead back to this library.
    let search = || {
        paths()
            .iter()
            .filter(|path| !path.is_empty())
            .filter_map(open)
            .find(|one| find(one.as_ptr(), "PMPI_Comm_rank").is_some())
    };
    HANDLE
        .get_or_init(|| search().map(|handle| handle.expose_provenance().get()))
        .map(std::ptr::with_exposed_provenance_mut)
}

fn find(library: *mut c_void, name: &str) -> Option<usize> {
    NonNull::new(unsafe { libc::dlsym(library, CString::new(name).ok()?.as_ptr()) })
        .map(|found| found.expose_provenance().get())
}

fn paths() -> Vec<CString> {
    unsafe extern "C" fn add(info: *mut libc::dl_phdr_info, _: usize, paths: *mut c_void) -> c_int {
        unsafe { (*paths.cast::<Vec<CString>>()).push(CStr::from_ptr((*info).dlpi_name).into()) };
        0
    }
    let mut paths = Vec::<CString>::new();
    unsafe { libc::dl_iterate_phdr(Some(add), (&raw mut paths).cast()) };
    paths
}
