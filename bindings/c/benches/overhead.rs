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

const CALLS: u32 = 20_000;
const RABEN_F32: c_int = 11;
const RABEN_SUM: c_int = 101;

type Pointer = *mut c_void;
type FromEnv = unsafe extern "C" fn(*mut Pointer) -> c_int;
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
    let allreduce = unsafe {
        assert_eq!(transmute::<Pointer, FromEnv>(symbol(c"raben_comm_from_env"))(&mut twin), 0);
        transmute::<Pointer, Allreduce>(symbol(c"raben_allreduce"))
    };
    let mut samples = [[0.0; 101]; 2];
    let [from_rust, from_c] = &mut samples;
    for (from_rust, from_c) in from_rust.iter_mut().zip(from_c) {
        *from_rust = nanoseconds(|| world.allreduce(black_box(&mut values[..]), Sum).unwrap());
        let start = values.as_mut_ptr().cast();
        // SAFETY: the buffer has two elements, and the communicator is live.
        let call = || unsafe { allreduce(twin, start, start, 2, RABEN_F32, RABEN_SUM, null_mut()) };
        *from_c = nanoseconds(|| assert_eq!(call(), 0));
    }
    let [from_rust, from_c] = samples.map(|mut times| {
        times.sort_by(f64::total_cmp);
        times[times.len() / 2]
    });
    if world.rank() == 0 {
        println!("{from_rust:.0} ns from Rust, {from_c:.0} ns through the C library");
    }
    world.close()
}
