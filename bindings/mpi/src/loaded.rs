//! The libraries that the process has loaded. The MPI library may have come late, and privately.

use std::ffi::{CStr, CString, c_int, c_void};
use std::ptr::NonNull;
use std::sync::OnceLock;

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

pub fn paths() -> Vec<CString> {
    unsafe extern "C" fn add(info: *mut libc::dl_phdr_info, _: usize, paths: *mut c_void) -> c_int {
        unsafe { (*paths.cast::<Vec<CString>>()).push(CStr::from_ptr((*info).dlpi_name).into()) };
        0
    }
    let mut paths = Vec::<CString>::new();
    unsafe { libc::dl_iterate_phdr(Some(add), (&raw mut paths).cast()) };
    paths
}
