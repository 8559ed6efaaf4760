//! The libraries that the process has loaded. The MPI library may have come late, and privately.

use std::ffi::{CStr, CString, c_int, c_void};
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::OnceLock;

/// The program, or a library.
pub struct Object {
    pub path: CString,
    pub base: usize,
    segments: Vec<(u32, Range<usize>)>,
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
    // The program's own scope would lead back to this library.
    let search = || {
        objects()
            .iter()
            .filter(|object| !object.path.is_empty())
            .filter_map(Object::open)
            .find(|&one| find(one, "PMPI_Comm_rank").is_some())
    };
    HANDLE
        .get_or_init(|| search().map(|handle| handle.expose_provenance()))
        .map(std::ptr::with_exposed_provenance_mut)
}

/// This library, in which only its own symbols are found.
pub fn own() -> Option<*mut c_void> {
    let here = own as fn() -> _ as usize;
    objects().iter().find(|object| object.segments.iter().any(|it| it.1.contains(&here)))?.open()
}

pub fn find(library: *mut c_void, name: &str) -> Option<usize> {
    NonNull::new(unsafe { libc::dlsym(library, CString::new(name).ok()?.as_ptr()) })
        .map(|found| found.expose_provenance().get())
}

pub fn objects() -> Vec<Object> {
    unsafe extern "C" fn add(info: *mut libc::dl_phdr_info, _: usize, all: *mut c_void) -> c_int {
        let (info, all) = unsafe { (&*info, &mut *all.cast::<Vec<Object>>()) };
        let (path, base) = (unsafe { CStr::from_ptr(info.dlpi_name) }, info.dlpi_addr as usize);
        let segments = (0..info.dlpi_phnum.into()).map(|at| {
            let header = unsafe { &*info.dlpi_phdr.add(at) };
            let start = base.wrapping_add(header.p_vaddr as usize);
            (header.p_type, start..start + header.p_memsz as usize)
        });
        all.push(Object { path: path.into(), base, segments: segments.collect() });
        0
    }
    let mut all = Vec::<Object>::new();
    unsafe { libc::dl_iterate_phdr(Some(add), (&raw mut all).cast()) };
    all
}

impl Object {
    /// Where its first segment of this kind lies.
    pub fn segment(&self, kind: u32) -> Option<Range<usize>> {
        self.segments.iter().find(|it| it.0 == kind).map(|it| it.1.clone())
    }

    fn open(&self) -> Option<*mut c_void> {
        let flags = libc::RTLD_LAZY | libc::RTLD_NOLOAD;
        Some(unsafe { libc::dlopen(self.path.as_ptr(), flags) }).filter(|it| !it.is_null())
    }
}
