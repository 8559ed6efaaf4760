//! Stands in for calls that begin a program, or make or end a communicator, only to know of them.

use crate::abi::{Abi, Handle};
use crate::library::Library;
use crate::{Data, attribute, drains, loaded, report};
use std::ffi::c_int;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Only a merge can put another job's processes in an intra-communicator.
pub static HAS_MERGED: AtomicBool = AtomicBool::new(false);
/// Open MPI makes one communicator at a time, so raben's own could wait for ever behind that one.
pub static HAS_STARTED_A_DUP: AtomicBool = AtomicBool::new(false);

/// Otherwise some of the program's callbacks in `MPI_Finalize` may come after raben's.
pub static SAW_INIT: AtomicBool = AtomicBool::new(false);

/// Exports functions whose bodies get the one that they stand in for as `next`.
macro_rules! wrap {
    ($($name:ident($($argument:ident: $type:ty),*) => |$next:ident| $body:expr;)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) -> c_int {
            type Next = unsafe extern "C" fn($($type),*) -> c_int;
            static NEXT: LazyLock<usize> = LazyLock::new(|| loaded::next(stringify!($name)));
            let $next = || unsafe { std::mem::transmute::<usize, Next>(*NEXT)($($argument),*) };
            $body
        }
    )*};
}

wrap! {
    MPI_Init(count: Data, arguments: Data) => |next| begin(next());
    MPI_Init_thread(count: Data, arguments: Data, wanted: c_int, given: Data) => |next| begin(next());
    MPI_Intercomm_merge(inter: Handle, is_high: c_int, merged: Data) => |next| note(&HAS_MERGED, next);
    MPI_Comm_idup(comm: Handle, copy: Data, request: Data) => |next| note(&HAS_STARTED_A_DUP, next);
    // A program may call it only because it is exported here. Hints can be ignored.
    MPI_Comm_idup_with_info(comm: Handle, hints: Handle, copy: Data, request: Data) => |next| {
        match loaded::symbol("PMPI_Comm_idup_with_info") {
            Some(_) => note(&HAS_STARTED_A_DUP, next),
            None => unsafe { MPI_Comm_idup(comm, copy, request) },
        }
    };
    MPI_Comm_free(comm: Data) => |next| attribute::while_freeing(unsafe { handle(comm) }, next);
    MPI_Comm_disconnect(comm: Data) => |next| attribute::while_freeing(unsafe { handle(comm) }, next);
}

fn note(flag: &AtomicBool, next: impl FnOnce() -> c_int) -> c_int {
    flag.store(true, Relaxed);
    next()
}

/// The program's own callbacks at its end may make collectives, so they must come before raben's.
fn begin(code: c_int) -> c_int {
    SAW_INIT.store(true, Relaxed);
    report::begin();
    Library::get().filter(|_| code == 0).into_iter().for_each(drains::provide_for_the_end);
    code
}

unsafe fn handle(place: Data) -> Handle {
    match Library::get().filter(|_| !place.is_null()).map(|library| library.abi) {
        Some(Abi::Mpich) => unsafe { *place.cast::<u32>() as Handle },
        Some(_) => unsafe { *place.cast() },
        None => 0,
    }
}
