//! The wires of freed communicators, which still have packets to take in.
//!
//! Freeing must not wait for other ranks. MPICH puts it off until a communicator's last request has
//! ended, so ranks come to it at different points of the program.

use crate::abi::{self, Handle};
use crate::host::Host;
use crate::lock;
use crate::wire::MpiWire;
use std::ffi::{c_int, c_void};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// A rank may never free its communicator. Giving up on it leaves only a few packets unread.
const PATIENCE: Duration = Duration::from_secs(2);

static DRAINS: Mutex<Vec<MpiWire>> = Mutex::new(Vec::new());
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

pub fn add(wire: MpiWire) {
    let mut drains = lock(&DRAINS);
    // It may have been taken over since it was last here.
    drains.retain(|other| !other.is(&wire));
    drains.push(wire);
    drop(drains);
    advance();
}

fn advance() {
    // The library may hold its own lock while it calls in here, so this one is not held meanwhile.
    let mut left = std::mem::take(&mut *lock(&DRAINS));
    left.retain(|wire| !wire.drain());
    let since = Instant::now();
    while !left.is_empty() && !IS_PROVIDED_FOR.load(Relaxed) && since.elapsed() < PATIENCE {
        left.retain(|wire| !wire.drain());
    }
    lock(&DRAINS).append(&mut left);
}

unsafe extern "C" fn finalize(_: Handle, _: c_int, _: *mut c_void, _: usize) -> c_int {
    IS_PROVIDED_FOR.store(false, Relaxed);
    advance();
    0
}
