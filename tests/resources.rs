//! Memory, descriptors, threads and CPU time. They belong to the process, so the cases take turns.

mod common;

use common::usage::{entries, field, memory};
use common::{TRANSPORTS, on, on_both};
use raben::TransportChoice::Shm;
use raben::call::{Allreduce, Reduce};
use raben::op::Sum;
use rustix::time::{ClockId, clock_gettime};
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

const MIB: u64 = 1 << 20;

fn alone() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
}

/// How often each progress thread has been given a core.
fn progress_threads() -> Vec<String> {
    let statuses = entries("/proc/self/task").map(|task| task.join("status"));
    let ours = statuses.filter(|status| field(status, "Name:").as_deref() == Some("raben"));
    ours.filter_map(|status| field(status, "voluntary_ctxt_switches:")).collect()
}

#[test]
#[ignore = "slow"]
fn duplicating_and_dropping_leaves_nothing_behind() {
    let _alone = alone();
    for (transport, count) in TRANSPORTS.into_iter().zip([100_000, 700]) {
        let outcome = on(transport, 2, |mut world| {
            let mut cycles = |count| {
                for cycle in 0..count {
                    // One more than are kept for later.
                    let [mut copy, _, _] =
                        [world.duplicate()?, world.duplicate()?, world.duplicate()?];
                    if cycle % 10 == 0 {
                        assert_eq!(copy.run(Allreduce::in_place([1_u8; 600], Sum))?, [2; 600]);
                    }
                }
                world.barrier()?;
                let now = (memory(), entries("/proc/self/fd").count());
                world.barrier().map(|()| now)
            };
            Ok((cycles(100)?, cycles(count)?))
        });
        let (before, after) = outcome.unwrap()[0];
        assert!(after.0 < before.0 + 4 * MIB && after.1 <= before.1 + 4, "{before:?} to {after:?}");
    }
}

#[test]
fn a_million_reduces_wait_for_a_late_root_in_bounded_memory() {
    let _alone = alone();
    let before = memory();
    let outcome = on(Shm, 2, |mut world| {
        if world.rank() == 1 {
            (0..1_000_000_u64).for_each(|n| drop(world.start(Reduce::in_place([n], Sum, 0))));
            return world.close();
        }
        std::thread::sleep(Duration::from_secs(2));
        assert!(memory() < before + 24 * MIB, "{before} to {}", memory());
        for n in 0..1_000_000_u64 {
            assert_eq!(world.run(Reduce::in_place([n], Sum, 0))?, [2 * n]);
        }
        world.close()
    });
    assert_eq!(outcome.err(), None);
}

#[test]
fn a_rank_that_waits_for_long_sleeps() {
    let _alone = alone();
    let on_core = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap();
    on_both(2, |world| {
        if world.rank() == 1 {
            std::thread::sleep(Duration::from_secs(1));
        }
        let before = on_core();
        world.barrier().unwrap();
        assert!(on_core() - before < Duration::from_millis(200));
    });
}

#[test]
fn a_longer_vector_takes_no_more_working_memory() {
    let _alone = alone();
    on_both(3, |world| {
        let mut values = vec![1_u8; 96 << 20];
        let [short, long] = [16 << 20, 96 << 20].map(|len| {
            world.allreduce(&mut values[..len], Sum).unwrap();
            world.barrier().unwrap();
            (memory(), world.barrier().unwrap()).0
        });
        assert!(long < short + 24 * MIB, "{short} to {long}");
    });
}

#[test]
fn the_progress_thread_comes_when_needed_then_parks_then_goes() {
    let _alone = alone();
    let await_none = || while !progress_threads().is_empty() {};
    on_both(2, |world| {
        await_none();
        world.barrier().unwrap();
        if world.rank() == 1 {
            std::thread::sleep(Duration::from_millis(100));
        }
        world.start(Allreduce::in_place(vec![1; 1 << 20], Sum)).wait().unwrap();

        let start = Instant::now();
        let is_parked = || {
            let before = progress_threads();
            std::thread::sleep(Duration::from_millis(200));
            !before.is_empty() && before == progress_threads()
        };
        while !is_parked() {
            assert!(start.elapsed() < Duration::from_secs(60), "it never parks");
        }
    });
    let _deadline = common::Deadline::start();
    await_none();
}
