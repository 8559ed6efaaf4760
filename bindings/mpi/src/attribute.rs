//! Keeps each communicator's twin in an attribute of it.

use crate::abi::Handle;
use crate::library::Library;
use crate::lock;
use crate::report::Reason;
use crate::twin::Twin;
use std::cell::Cell;
use std::collections::BTreeSet;
use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};

type Attribute = Result<Twin, Reason>;

/// Counts the communicators that have been freed, since their handles come round again.
static FREED: AtomicUsize = AtomicUsize::new(0);
/// The address of each attribute that is set, and is to be freed.
static LIVE: Mutex<BTreeSet<usize>> = Mutex::new(BTreeSet::new());

thread_local!(static FREEING: Cell<Handle> = const { Cell::new(0) });

/// The first call on a communicator finds it a twin. MPI lets one thread at a time call on it.
#[inline]
pub unsafe fn twin_of<'a>(library: &'static Library, comm: Handle) -> Result<&'a mut Twin, Reason> {
    thread_local! {
        static LATEST: Cell<(Handle, usize, *mut Attribute)> = const { Cell::new((0, usize::MAX, std::ptr::null_mut())) };
    }
    let ((known, freed, mut attribute), now) = (LATEST.get(), FREED.load(Relaxed));
    if (known, freed) != (comm, now) {
        attribute = look_up(library, comm)?;
        LATEST.set((comm, now, attribute));
    }
    unsafe { &mut *attribute }.as_mut().map_err(|reason| *reason)
}

/// For `MPI_Finalize`, with no other thread in a collective. The twins are never freed after this:
/// the library may delete an attribute while that very twin is polling it.
pub unsafe fn keep_for_good(action: impl FnMut(&mut Twin)) {
    let live = std::mem::take(&mut *lock(&LIVE));
    let live = live.into_iter().map(std::ptr::with_exposed_provenance_mut::<Attribute>);
    live.flat_map(|attribute| unsafe { &mut *attribute }).for_each(action);
}

pub fn forget_handles() {
    FREED.fetch_add(1, Relaxed);
}

/// The program's own callbacks may call on the communicator while `free` takes its attributes apart.
pub fn while_freeing(comm: Handle, free: impl FnOnce() -> c_int) -> c_int {
    forget_handles();
    let outer = FREEING.replace(comm);
    let code = free();
    FREEING.set(outer);
    code
}

#[cold]
fn look_up(library: &'static Library, comm: Handle) -> Result<*mut Attribute, Reason> {
    static KEY: OnceLock<c_int> = OnceLock::new();
    const INVALID: Reason = "the communicator is not valid";
    if comm == library.null_comm || comm == 0 || library.is_finalized() {
        return Err(INVALID);
    }
    if comm == FREEING.get() {
        return Err("its communicator is being freed");
    }
    let key = *KEY.get_or_init(|| Library::key(library.mpi.create_key, delete));
    let (mut attribute, mut is_set) = (std::ptr::null_mut(), 0);
    if unsafe { (library.mpi.attribute)(comm, key, &mut attribute, &mut is_set) } != 0 {
        return Err(INVALID);
    }
    if is_set == 0 {
        attribute = Box::into_raw(Box::new(Twin::find(library, comm))).cast();
        lock(&LIVE).insert(attribute.expose_provenance());
        unsafe { (library.mpi.set_attribute)(comm, key, attribute) };
    }
    Ok(attribute.cast())
}

unsafe extern "C" fn delete(_: Handle, _: c_int, attribute: *mut c_void, _: usize) -> c_int {
    forget_handles();
    let is_live = lock(&LIVE).remove(&attribute.addr());
    // Once the library has finished, nothing may be sent, and the process is about to end.
    if is_live
        && Library::get().is_some_and(|library| !library.is_finalized())
        && let Ok(twin) = *unsafe { Box::from_raw(attribute.cast::<Attribute>()) }
    {
        twin.free();
    }
    0
}
