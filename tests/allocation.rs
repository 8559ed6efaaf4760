//! In steady state, a call on shared memory allocates nothing.

#![allow(unsafe_code, reason = "an allocator cannot be written without it")]

mod common;

use raben::algorithms::Collective;
use raben::call::{Allreduce, Broadcast, Dynamic};
use raben::op::{Reduction, Sum};
use raben::{Communicator, Error, Settings, Strided};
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
    only_the_first_rounds_allocate(3, |world| {
        let mut values = vec![0.0_f32; 200_000];
        let round = |round: usize| {
            let before = ALLOCATIONS.get();
            for len in [1, 100, 5000, 200_000] {
                world.allreduce(&mut values[..len], Sum)?;
                world.reduce(&mut values[..len], Sum, round % 3)?;
            }
            world.barrier().map(|()| ALLOCATIONS.get() - before)
        };
        (0..50).map(round).collect()
    });
}

#[test]
fn lengths_that_keep_changing_allocate_nothing() {
    only_the_first_rounds_allocate(2, |world| {
        let mut values = vec![0_usize; 70_000];
        let round = |round: usize| {
            let before = ALLOCATIONS.get();
            for len in [128, 1024, 16_384, 65_536].map(|top| top - (49 - round) * top / 512) {
                values.fill(len);
                world.allreduce(&mut values[..len], Sum)?;
                world.allgather(&mut values[..len / 4 * 3])?;
                world.run(Broadcast::in_place(
                    Strided::new(&mut values[..], 0, &[(len / 2, 2)]),
                    0,
                ))?;
                assert_eq!([values[0], values[len - 1], values[len]], [3 * len, 3 * len, len]);
            }
            Ok(ALLOCATIONS.get() - before)
        };
        (0..50).map(round).collect()
    });
}

#[test]
fn a_plan_allocates_nothing_from_its_second_start_on() {
    only_the_first_rounds_allocate(1, |world| {
        let mut plan = world.plan(Allreduce::in_place(vec![0.0_f32; 200_000], Sum))?;
        let round = |round: usize| {
            // Enough other calls to empty the cache of plans.
            if round == 25 {
                for size in 1..5000 {
                    let opaque = Reduction::opaque(size);
                    world.run(Dynamic::new(Collective::Broadcast, vec![0_u8; size], &opaque))?;
                }
            }
            let before = ALLOCATIONS.get();
            plan.start().and_then(|()| plan.wait()).map(|()| ALLOCATIONS.get() - before)
        };
        (0..50).map(round).collect()
    });
}

/// With no progress thread, so that all of the work is counted. A rank that waits a tenth of a
/// second compares notes, which allocates, so a run on a busy machine may need repeating.
fn only_the_first_rounds_allocate(
    first: usize,
    rounds: fn(&mut Communicator) -> Result<Vec<usize>, Error>,
) {
    let _deadline = common::Deadline::start();
    let rank = |mut world| rounds(&mut world).and_then(|counts| world.close().map(|()| counts));
    let is_clean =
        |counts: &Vec<usize>| counts[0] > 0 && counts[first..].iter().all(|&count| count == 0);
    let runs =
        (0..10).map(|_| Settings::default().progress_thread(false).threads(3, rank).unwrap());
    assert!(runs.inspect(|counts| println!("{counts:?}")).any(|ranks| ranks.iter().all(is_clean)));
}
