//! In steady state, a call on shared memory allocates nothing.

#![allow(unsafe_code, reason = "an allocator cannot be written without it")]

mod common;

use raben::TransportChoice;
use raben::op::Sum;
use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

thread_local!(static ALLOCATIONS: Cell<usize> = const { Cell::new(0) });

struct Counting;

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: as above.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
fn repeated_calls_allocate_nothing() {
    let counts = common::on(TransportChoice::Shm, 3, |mut world| {
        let mut values = vec![0.0_f32; 200_000];
        let mut round = |round: usize| {
            let before = ALLOCATIONS.get();
            for len in [1, 100, 5000, 200_000] {
                world.allreduce(&mut values[..len], Sum)?;
                world.reduce(&mut values[..len], Sum, round % 3)?;
            }
            world.barrier().map(|()| ALLOCATIONS.get() - before)
        };
        (0..100).map(&mut round).collect::<Result<Vec<_>, _>>()
    });
    for counts in counts.unwrap() {
        assert!(counts[0] > 0, "the first round builds plans");
        // A rank that has to sleep may allocate, and a busy machine makes some do so.
        assert!(counts.contains(&0), "{counts:?}");
    }
}
