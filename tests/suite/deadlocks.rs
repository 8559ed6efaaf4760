//! Ranks that wait for each other, as real processes. The jobs only sleep, so they run side by side.

use crate::common::job::{Ended, as_rank, job};
use raben::call::{Allreduce, Barrier, Receive};
use raben::op::{Sum, from_fn};
use raben::{Communicator, Error};
use std::assert_matches;
use std::thread::{park, sleep, spawn};
use std::time::Duration;

/// Long enough for a deadlock to be found.
const WHILE: Duration = Duration::from_secs(3);

fn case() -> String {
    std::env::var("CASE").unwrap()
}

fn side_by_side<const N: usize>(cases: [&str; N]) -> [Ended; N] {
    cases.map(|case| job("-n 3 --keep-going").env("CASE", case).spawn().unwrap()).map(Ended::of)
}

fn deadlock(world: &mut Communicator) -> Result<(), Error> {
    let (mut other, rank) = (world.duplicate()?, world.rank());
    match (&*case(), rank) {
        ("ring", _) => world.receive(&mut [0], (rank + 1) % 3, 7).map(drop),
        // The barrier that the others wait for comes too late to end theirs.
        ("orders", 0) => other.barrier().inspect_err(|_| drop(world.barrier())),
        ("orders", _) => world.barrier(),
        ("tags", 1) => world.send(&[1], 2, 5).and_then(|()| world.barrier()),
        ("tags", 2) => world.start(Receive::new([0], 1, 6)).wait().map(drop),
        ("tags", _) => raben::wait_all([world.start(Barrier::new())]).map(drop),
        ("left", 0) => Ok(()),
        ("left", _) => world.receive_any(&mut [0], 0).map(drop),
        ("vote", 1) => world.agree(true).map(drop),
        ("vote", _) => other.agree(true).map(drop),
        (_, 0) => Ok(()),
        _ => {
            spawn(|| {
                loop {
                    park()
                }
            });
            spawn(move || other.receive(&mut [0], 3 - rank, 0).map(drop)).join().unwrap()
        }
    }
}

#[test]
fn ranks_that_all_wait_are_told_what_each_waits_for() {
    as_rank(|world| {
        let mut untouched = world.duplicate()?;
        let outcome = deadlock(world);
        // Rank 0 does not come where it has had no error.
        outcome.inspect_err(|_| drop(untouched.barrier().map(|()| println!("went on"))))
    });
    let cases = [
        ("ring", 3, "rank 0: a receive from rank 1 with tag 7 on `world`\n"),
        ("orders", 3, "rank 0:    collective 1 on `world.2`, barrier()\n"),
        (
            "tags",
            3,
            "rank 2:    a receive from rank 1 with tag 6 on `world`, where one with tag 5 has come\n",
        ),
        ("left", 2, "ranks 1-2: a receive from any rank with tag 0 on `world`\n"),
        ("vote", 3, "rank 1: collective 5 on `world`, agree"),
        ("idle threads", 2, "rank 2: a receive from rank 1 with tag 0 on `world.2`\n"),
    ];
    for (job, (_, told, line)) in side_by_side(cases.map(|case| case.0)).iter().zip(cases) {
        let counts =
            ["error: all ranks are waiting", line].map(|it| job.stderr.matches(it).count());
        assert_eq!((job.status, counts), (Some(1), [told; 2]), "{job:?}");
        assert_eq!(job.stdout.matches("went on").count(), if told == 3 { 3 } else { 0 }, "{job:?}");
    }
}

fn standstill(world: &mut Communicator) -> Result<(), Error> {
    let mut other = world.duplicate()?;
    let slowly = |a: i32, b: i32| (sleep(WHILE), a + b).1;
    match (&*case(), world.rank()) {
        ("thread", 1) => {
            let late = spawn(move || (sleep(WHILE), other.barrier()).1);
            return world.barrier().and(late.join().unwrap());
        }
        ("limit", 1) => {
            assert!(!world.start(Receive::new([0], 0, 0)).wait_timeout(WHILE));
            other.barrier()?;
        }
        ("timeout", 0) => {
            other.set_timeout(Some(WHILE));
            assert_matches!(other.barrier(), Err(Error::TimedOut { .. }));
        }
        ("timeout", _) => {}
        ("operator", rank) => {
            // The progress thread takes it up, and is in the operator while this thread waits.
            let sum = other.start(Allreduce::in_place([1], from_fn(slowly)));
            sleep(Duration::from_millis(100 * rank as u64 + 100));
            return world.allreduce(&mut sum.wait()?, Sum);
        }
        _ => other.barrier()?,
    }
    world.barrier()
}

#[test]
fn a_rank_that_may_yet_act_is_waited_for() {
    as_rank(standstill);
    for job in side_by_side(["thread", "limit", "timeout", "operator"]) {
        assert_eq!(job.status, Some(0), "{job:?}");
    }
}
