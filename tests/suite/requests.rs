//! Started, scoped and planned calls.

use crate::common::{Deadline, Form, TRANSPORTS, Way, block_on, everywhere, on, on_both};
use raben::call::{Allreduce, Barrier, Reduce};
use raben::op::{self, Sum};
use raben::{Departure, Error, Settings, wait_all, wait_any};
use std::assert_matches;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Barrier as Together;
use std::time::Duration;

const MOMENT: Duration = Duration::from_millis(20);

#[test]
fn rabenseifner_takes_fewer_elements_than_ranks_in_every_form() {
    for ranks in 1..=9 {
        on_both(ranks, |world| {
            for (len, form) in (0..=2 * ranks + 1).flat_map(|len| Form::ALL.map(|form| (len, form)))
            {
                let way = Way { algorithm: "rabenseifner", root: None, in_place: true, form };
                let alternate = |even, odd| [even as f64, odd as f64].repeat(len)[..len].to_vec();
                let expected = alternate(ranks * (ranks - 1) / 2, ranks);
                way.check(world, &alternate(world.rank(), 1), Sum, &expected);
            }
        });
    }
}

#[test]
fn a_started_reduce_counts_the_roots_operand_once() {
    for ranks in 2..=4 {
        on_both(ranks, |world| {
            for way in Way::all(ranks).into_iter().filter(|way| way.root.is_some() && way.in_place)
            {
                for len in [(1 << 16) - 1, 1 << 16, (1 << 16) + 1] {
                    let (own, all) = (vec![1_u8 << world.rank(); len], vec![(1 << ranks) - 1; len]);
                    Way { form: Form::Started, ..way }.check(world, &own, Sum, &all);
                }
            }
        });
    }
}

#[test]
fn ranks_may_make_one_call_in_different_forms() {
    everywhere(5, |mut world| {
        for round in 0..10 {
            let form = Form::ALL[(world.rank() + round) % 5];
            form.run(&mut world, Barrier::new())?;
            assert_eq!(form.run(&mut world, Allreduce::in_place([0; 0], Sum))?, [0; 0]);
            assert_eq!(form.run(&mut world, Allreduce::in_place(vec![1; 70_000], Sum))?[69_999], 5);
        }
        Ok(())
    });
}

#[test]
fn a_blocking_call_takes_its_turn_after_a_started_one() {
    everywhere(3, |mut world| {
        let request = world.start(Allreduce::in_place([1], Sum));
        assert_eq!(world.run(Allreduce::in_place([10], Sum))?, [30]);
        assert_eq!(request.wait()?, [3]);
        world.scope(|scope| {
            let request = scope.start(Allreduce::in_place([1], Sum));
            assert_eq!((scope.run(Allreduce::in_place([10], Sum))?, request.wait()?), ([30], [3]));
            Ok(())
        })
    });
}

#[test]
fn a_request_keeps_its_result_across_70_000_calls() {
    on_both(2, |world| {
        let unclaimed = world.start(Allreduce::in_place([21], Sum));
        for call in 0..70_000 {
            assert_eq!(world.start(Allreduce::in_place([call], Sum)).wait(), Ok([2 * call]));
        }
        assert_eq!(unclaimed.wait(), Ok([42]));
    });
}

#[test]
fn ten_thousand_requests_can_be_waited_for_in_reverse() {
    everywhere(3, |mut world| {
        let requests: Vec<_> =
            (0..10_000).map(|n| world.start(Allreduce::in_place([n], Sum))).collect();
        for (n, request) in requests.into_iter().enumerate().rev() {
            assert_eq!(request.wait()?, [3 * n]);
        }
        Ok(())
    });
}

#[test]
fn a_call_goes_on_while_its_caller_is_away() {
    for len in [1, 1000, 4 << 20] {
        let finished = Together::new(4);
        on_both(4, |world| {
            world.force_algorithm("rabenseifner").unwrap();
            // Rank 0 stays away until the others have finished, which they cannot without it.
            std::thread::sleep(MOMENT * world.rank().min(1) as u32);
            let request = world.start(Allreduce::in_place(vec![1_u32; len], Sum));
            if world.rank() == 0 {
                finished.wait();
            }
            assert!(request.wait().unwrap() == vec![4; len]);
            if world.rank() != 0 {
                finished.wait();
            }
        });
    }
}

#[test]
fn tests_and_timeouts_leave_a_request_running() {
    let checked = Together::new(2);
    everywhere(2, |mut world| {
        if world.rank() == 1 {
            checked.wait();
        }
        let mut request = world.start(Allreduce::in_place(vec![1; 500_000], Sum));
        if world.rank() == 0 {
            assert!(
                !request.test()
                    && !request.wait_timeout(Duration::ZERO)
                    && !request.wait_timeout(MOMENT)
            );
            checked.wait();
            while !request.test() {}
        }
        assert!(request.wait_timeout(Duration::MAX));
        assert_eq!(request.wait()?[499_999], 2);
        Ok(())
    });
}

#[test]
fn wait_any_finds_the_one_that_can_end() {
    let found = Together::new(2);
    everywhere(2, |mut world| {
        let mut other = world.duplicate()?;
        if world.rank() == 1 {
            other.allreduce(&mut [2], Sum)?;
            found.wait();
            return world.allreduce(&mut [1], Sum);
        }
        let requests = [(&mut world, 1), (&mut other, 2)]
            .map(|(on, n)| on.start(Allreduce::in_place([n], Sum)));
        assert_eq!((wait_any(&requests), wait_any(&requests[..0])), (Some(1), None));
        found.wait();
        assert_eq!(wait_all(requests)?, [[2], [4]]);
        Ok(())
    });
}

#[test]
fn a_failed_request_gives_its_buffers_back() {
    everywhere(2, |mut world| {
        let refused = world.start(Allreduce::new(vec![1, 2], vec![7], Sum)).finish().unwrap_err();
        assert_eq!(refused.error, Error::LengthMismatch { input: 2, output: 1 });
        assert_eq!(refused.buffers, Some((vec![1, 2], vec![7])));

        let mut done = world.start(Allreduce::in_place([1], Sum));
        assert_eq!((block_on(&mut done), done.wait()), (Ok([2]), Err(Error::Claimed)));

        let own = vec![5; 1 + world.rank()];
        let mut request = world.start(Allreduce::in_place(own.clone(), Sum));
        assert_matches!(block_on(&mut request), Err(Error::Disagreement { sequence: 3, .. }));
        assert_eq!(request.finish().unwrap_err().buffers, Some(own));
        Ok(())
    });
}

#[test]
fn a_scope_reports_only_the_failures_that_nobody_claimed() {
    everywhere(2, |mut world| {
        let bad = || Reduce::in_place([1], Sum, 9);
        assert_eq!(world.scope(|scope| Ok(scope.start(bad()).wait().is_err())), Ok(true));
        for lose in [drop, std::mem::forget] {
            let outcome = world.scope(|scope| {
                lose(scope.start(bad()));
                Ok(())
            });
            assert_eq!(outcome, Err(Error::InvalidRoot { root: 9, size: 2 }));
        }
        Ok(())
    });
}

#[test]
fn a_scope_drains_when_it_unwinds() {
    everywhere(2, |mut world| {
        let mut values = vec![1; 500_000];
        std::thread::sleep(MOMENT * world.rank() as u32);
        let unwound = catch_unwind(AssertUnwindSafe(|| {
            world.scope(|scope| -> Result<(), Error> {
                std::mem::forget(scope.start(Allreduce::in_place(&mut values, Sum)));
                std::panic::resume_unwind(Box::new(()))
            })
        }));
        assert!(unwound.is_err() && values == [2; 500_000]);
        world.barrier()
    });
}

#[test]
fn a_running_plan_refuses_a_start_and_loses_nothing() {
    everywhere(2, |mut world| {
        assert_matches!(world.plan(Reduce::in_place([1], Sum, 2)), Err(Error::InvalidRoot { .. }));
        let mut plan = world.plan(Allreduce::in_place(vec![1], Sum))?;
        plan.wait()?;
        plan.start()?;
        assert_eq!((plan.start(), plan.buffers()), (Err(Error::Running), Err(Error::Running)));
        block_on(&mut plan)?;

        plan.buffers()?.push(10);
        plan.start().and_then(|()| plan.wait())?;
        assert_eq!(plan.buffers()?, &[4, 20]);
        drop(world);
        assert_eq!(plan.start().and_then(|()| plan.wait()), Err(Error::Closed));
        Ok(())
    });
}

#[test]
fn a_panicking_operator_fails_the_request_on_every_rank() {
    everywhere(2, |mut world| {
        let rank = world.rank();
        world.force_algorithm("rabenseifner")?;
        let operator =
            op::from_fn(move |a, b| if rank == 1 { panic!("on purpose") } else { a + b });
        let request = world.start(Allreduce::in_place([1; 8], operator));
        std::thread::sleep(MOMENT);
        assert_eq!(request.wait(), Err(Error::RankLost { rank: 1, how: Departure::Panicked }));
        Ok(())
    });
}

#[test]
fn calls_outlive_their_request_and_their_communicator() {
    for (transport, lose) in TRANSPORTS.into_iter().zip([drop, std::mem::forget]) {
        let outcomes = on(transport, 2, |mut world| {
            let call = || Allreduce::in_place(vec![1; 1 << 20], Sum);
            if world.rank() == 1 {
                lose(world.start(call()));
                return Ok(None);
            }
            std::thread::sleep(MOMENT);
            Ok(Some((world.run(call())?[7], world.barrier())))
        });
        let left = Error::RankLost { rank: 1, how: Departure::Left { calls: 1 } };
        assert_eq!(outcomes, Ok(vec![Some((2, Err(left))), None]));
    }
}

#[test]
fn with_no_thread_to_finish_them_they_fail_on_all_ranks() {
    let (_deadline, dropped) = (Deadline::start(), Together::new(2));
    let errors = Settings::default().progress_thread(false).threads(2, |mut world| {
        let call = || Allreduce::in_place(vec![1; 1 << 20], Sum);
        if world.rank() == 0 {
            dropped.wait();
            return Ok(world.run(call()).unwrap_err().to_string());
        }
        let request = world.start(call());
        drop(world);
        dropped.wait();
        Ok(request.wait().unwrap_err().to_string())
    });
    assert_eq!(
        errors.unwrap(),
        ["rank 1 left after 0 collectives", "the communicator has been closed or dropped"]
    );
}

#[test]
fn a_loop_of_short_timeouts_learns_of_a_failure() {
    everywhere(2, |mut world| {
        let mut request = world.start(Reduce::in_place([1], Sum, world.rank()));
        while !request.wait_timeout(Duration::from_micros(100)) {}
        assert_matches!(request.wait(), Err(Error::Disagreement { .. }));
        Ok(())
    });
}

#[test]
fn a_parked_future_outlives_the_engine_that_it_relied_on() {
    let dropped = Together::new(2);
    everywhere(2, |mut world| {
        if world.rank() == 1 {
            dropped.wait();
            return world.barrier();
        }
        let (engine, request) = (world.engine(), world.start(Barrier::new()));
        std::thread::scope(|scope| {
            let awaited = scope.spawn(|| block_on(request));
            std::thread::sleep(MOMENT);
            drop(engine);
            dropped.wait();
            awaited.join().unwrap()
        })
    });
}

#[test]
fn a_second_refusal_does_not_hide_the_first() {
    let refused = Together::new(2);
    everywhere(2, |mut world| {
        let mut copy = world.duplicate()?;
        if world.rank() == 0 {
            assert!((0..2).all(|_| copy.broadcast(&mut [0], 9).is_err()));
            refused.wait();
        } else {
            refused.wait();
            let error = copy.broadcast(&mut [0], 0).unwrap_err().to_string();
            assert!(error.contains("collective 1 ") && error.contains("bad arguments"), "{error}");
        }
        world.barrier()
    });
}
