//! Times an 8-byte allreduce through libraben.so beside the same call from Rust.
//!
//! After `cargo build --release -p raben-c -p raben`:
//! `LD_LIBRARY_PATH=target/release raben run -n 2 cargo bench -q --bench overhead -p raben-c`

#![allow(unsafe_code, reason = "it calls the C interface")]

use raben::{Communicator, op::Sum};
use std::ffi::{CStr, c_char, c_int, c_void};
use std::hint::black_box;
use std::mem::transmute;
use std::ptr::null_mut;
use std::time::Instant;

const CALLS: u32 = 2000;
/// Where a communicator's cache lines happen to lie changes its time, so many take turns.
const COMMUNICATORS: usize = 32;
const RABEN_F32: c_int = 211;
const RABEN_SUM: c_int = 101;

type Pointer = *mut c_void;
type FromEnv = unsafe extern "C" fn(*mut Pointer) -> c_int;
type Duplicate = unsafe extern "C" fn(Pointer, *mut Pointer) -> c_int;
type Allreduce =
    unsafe extern "C" fn(Pointer, Pointer, Pointer, i64, c_int, c_int, Pointer) -> c_int;

unsafe extern "C" {
    fn dlopen(path: *const c_char, flags: c_int) -> Pointer;
    fn dlsym(library: Pointer, name: *const c_char) -> Pointer;
}

fn symbol(name: &CStr) -> Pointer {
    // SAFETY: both strings end in a null.
    let found = unsafe { dlsym(dlopen(c"libraben.so".as_ptr(), 1), name.as_ptr()) };
    assert!(!found.is_null(), "libraben.so is not on the library path");
    found
}

fn nanoseconds(mut call: impl FnMut()) -> f64 {
    let start = Instant::now();
    (0..CALLS).for_each(|_| call());
    start.elapsed().as_secs_f64() * 1e9 / f64::from(CALLS)
}

fn main() -> Result<(), raben::Error> {
    let (mut world, mut twin, mut values) = (Communicator::from_env()?, null_mut(), [0_f32; 2]);
    // SAFETY: these are the signatures in raben.h.
    let (duplicate, allreduce) = unsafe {
        assert_eq!(transmute::<Pointer, FromEnv>(symbol(c"raben_comm_from_env"))(&mut twin), 0);
        let duplicate = transmute::<Pointer, Duplicate>(symbol(c"raben_comm_duplicate"));
        (duplicate, transmute::<Pointer, Allreduce>(symbol(c"raben_allreduce")))
    };
    let mut samples = Vec::new();
    for _ in 0..COMMUNICATORS {
        let (mut own, mut other) = (world.duplicate()?, null_mut());
        // SAFETY: the communicator is live.
        assert_eq!(unsafe { duplicate(twin, &mut other) }, 0);
        for _ in 0..25 {
            let from_rust = nanoseconds(|| own.allreduce(black_box(&mut values[..]), Sum).unwrap());
            let start = values.as_mut_ptr().cast();
            // SAFETY: the buffer has two elements, and the communicator is live.
            let call =
                || unsafe { allreduce(other, start, start, 2, RABEN_F32, RABEN_SUM, null_mut()) };
            samples.push([from_rust, nanoseconds(|| assert_eq!(call(), 0)) - from_rust]);
        }
    }
    let [from_rust, more] = [0, 1].map(|which| {
        samples.sort_by(|a, b| a[which].total_cmp(&b[which]));
        samples[samples.len() / 2][which]
    });
    if world.rank() == 0 {
        println!("{from_rust:.0} ns from Rust, and {more:.0} ns more through the C library");
    }
    world.close()
}
