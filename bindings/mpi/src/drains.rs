//! The wires between hosts, until they have taken in their last packets.
//!
//! Freeing must not wait for other ranks. MPICH puts it off until a communicator's last request has
//! ended, so ranks come to it at different points of the program, or never.

use crate::abi::{self, Handle};
use crate::library::Library;
use crate::wire::MpiWire;
use crate::{attribute, lock, spares};
use std::ffi::{c_int, c_void};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Each holds a communicator, of which MPICH has about 2,000.
const MOST: usize = 256;

static WIRES: Mutex<Vec<MpiWire>> = Mutex::new(Vec::new());
/// Whether `MPI_Finalize` has yet to finish what is left.
static IS_PROVIDED_FOR: AtomicBool = AtomicBool::new(false);

/// `MPI_Finalize` begins by deleting the attributes of `MPI_COMM_SELF`, in any language, and the
/// first to be set goes last. A program that has only sessions has neither.
pub fn provide_for_the_end(library: &Library) {
    static WAS_ASKED: AtomicBool = AtomicBool::new(false);
    let mut has_world = 0;
    unsafe { (library.mpi.initialized)(&mut has_world) };
    if has_world != 0
        && !WAS_ASKED.swap(true, Relaxed)
        && let Some(own) = library.abi.handle(abi::COMM_SELF)
    {
        let key = Library::key(library.mpi.create_key, finalize);
        unsafe { (library.mpi.set_attribute)(own, key, std::ptr::null_mut()) };
        IS_PROVIDED_FOR.store(true, Relaxed);
    }
}

pub fn add(wire: &MpiWire) {
    lock(&WIRES).push(wire.clone());
}

pub fn are_provided_for() -> bool {
    IS_PROVIDED_FOR.load(Relaxed)
}

/// Whether another wire may come.
pub fn have_room() -> bool {
    are_provided_for() && lock(&WIRES).len() < MOST
}

pub fn advance() {
    // The library may hold its own lock while it calls in here, so this one is not held meanwhile.
    let mut wires = std::mem::take(&mut *lock(&WIRES));
    wires.retain(|wire| !wire.drain());
    lock(&WIRES).append(&mut wires);
}

/// A peer may have freed what this rank has not, and UCX warns of any packet that is left unread.
unsafe extern "C" fn finalize(_: Handle, _: c_int, _: *mut c_void, _: usize) -> c_int {
    let mut spokesmen = spares::spokesmen();
    unsafe {
        attribute::keep_for_good(|twin| {
            twin.adjourn();
            spokesmen.extend(twin.spokesman());
        });
    }
    let mut left = lock(&WIRES).clone();
    while !left.is_empty() {
        // A peer may be stuck in a call that this rank has left out.
        spokesmen.iter().for_each(|engine| _ = engine.poll());
        left.retain(|wire| !wire.has_taken_all());
    }
    drop(spokesmen);
    IS_PROVIDED_FOR.store(false, Relaxed);
    advance();
    // What a session does from now on passes through, and must on all ranks.
    attribute::forget_handles();
    0
}
