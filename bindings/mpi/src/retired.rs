//! The wires of freed communicators, which still have packets to take in.
//!
//! Freeing must not wait for other ranks. MPICH puts it off until a communicator's last request has
//! ended, so ranks come to it at different points of the program.

use crate::abi::{self, Handle};
use crate::host::Host;
use crate::wire::Drain;
use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};

static DRAINS: Mutex<Vec<Drain>> = Mutex::new(Vec::new());
/// Whether `MPI_Finalize` has yet to finish what is left.
static IS_PROVIDED_FOR: AtomicBool = AtomicBool::new(false);

/// `MPI_Finalize` begins by deleting the attributes of `MPI_COMM_SELF`, in any language. A program
/// that has only sessions has neither.
pub fn expect_some(host: &Host) {
    static WAS_ASKED: AtomicBool = AtomicBool::new(false);
    let mut has_world = 0;
    unsafe { (host.mpi.initialized)(&mut has_world) };
    if let Some(own) = host.abi.handle(abi::COMM_SELF).filter(|_| has_world != 0)
        && !WAS_ASKED.swap(true, Relaxed)
    {
        let key = Host::key(host.mpi.create_key, finalize);
        unsafe { (host.mpi.set_attribute)(own, key, std::ptr::null_mut()) };
        IS_PROVIDED_FOR.store(true, Relaxed);
    }
}

pub fn add(drain: Drain) {
    drains().push(drain);
    advance();
}

fn advance() {
    // The library may hold its own lock while it calls in here, so this one is not held meanwhile.
    let mut left = std::mem::take(&mut *drains());
    left.retain_mut(|drain| !drain.advance());
    while !left.is_empty() && !IS_PROVIDED_FOR.load(Relaxed) {
        left.retain_mut(|drain| !drain.advance());
    }
    drains().append(&mut left);
}

fn drains() -> MutexGuard<'static, Vec<Drain>> {
    DRAINS.lock().unwrap_or_else(PoisonError::into_inner)
}

unsafe extern "C" fn finalize(_: Handle, _: c_int, _: *mut c_void, _: usize) -> c_int {
    IS_PROVIDED_FOR.store(false, Relaxed);
    advance();
    0
}
