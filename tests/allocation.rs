//! In steady state, a call on shared memory allocates nothing.

#![allow(unsafe_code, reason = "an allocator cannot be written without it")]

mod common;

use raben::TransportChoice;
use raben::call::Allreduce;
use raben::op::Sum;
use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::time::{Duration, Instant};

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
            let (before, start) = (ALLOCATIONS.get(), Instant::now());
            for len in [1, 100, 5000, 200_000] {
                world.allreduce(&mut values[..len], Sum)?;
                world.reduce(&mut values[..len], Sum, round % 3)?;
            }
            world.barrier().map(|()| (ALLOCATIONS.get() - before, start.elapsed()))
        };
        (0..100).map(&mut round).collect::<Result<Vec<_>, _>>()
    });
    counts.unwrap().iter().for_each(|counts| only_the_first_allocate(counts, 3));
}

/// Without the progress thread, so that all of the work is counted.
#[test]
fn a_plan_allocates_nothing_from_its_second_start_on() {
    let _deadline = common::Deadline::start();
    let counts = raben::Settings::default().progress_thread(false).threads(3, |mut world| {
        let mut plan = world.plan(Allreduce::in_place(vec![0.0_f32; 200_000], Sum))?;
        let mut round = |round: usize| {
            // Enough other calls to empty the cache of plans.
            if round == 50 {
                (0..5000).try_for_each(|len| world.allreduce(&mut vec![0_u8; len], Sum))?;
            }
            let (before, start) = (ALLOCATIONS.get(), Instant::now());
            plan.start()
                .and_then(|()| plan.wait())
                .map(|()| (ALLOCATIONS.get() - before, start.elapsed()))
        };
        (0..100).map(&mut round).collect::<Result<Vec<_>, _>>()
    });
    counts.unwrap().iter().for_each(|counts| only_the_first_allocate(counts, 1));
}

fn only_the_first_allocate(counts: &[(usize, Duration)], first: usize) {
    assert!(counts[0].0 > 0, "the first round sets things up");
    // A rank that waits a tenth of a second compares notes, which allocates.
    let quick = counts[first..].iter().filter(|(_, took)| *took < Duration::from_millis(50));
    assert_eq!(quick.map(|(count, _)| count).max(), Some(&0), "{counts:?}");
}
