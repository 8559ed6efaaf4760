//! Bad arguments, disagreements and departures end in errors that say what happened.

use crate::common::{TRANSPORTS, errors, on, on_both};
use raben::algorithms::Collective;
use raben::call::{Allreduce, Dynamic};
use raben::op::{self, Max, Sum};
use raben::{Buffer, Communicator, Departure, Error, Grid, Settings};
use std::assert_matches;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

#[test]
fn bad_arguments_are_refused_and_nothing_is_lost() {
    on_both(3, |world| {
        let (mut values, mut longer) = ([1, 2], [7, 8, 9]);
        let error = |outcome: Result<(), Error>| outcome.unwrap_err().to_string();
        assert_eq!(
            error(world.reduce(&mut values, Sum, 3)),
            "root 3 is out of range: the ranks are 0 to 2"
        );
        assert_eq!(
            error(world.allreduce_into(&values, &mut longer, Sum)),
            "the input has 2 elements and the output has 3: they must be equal"
        );
        assert_eq!(
            error(world.force_algorithm("fastest")),
            "`fastest` is not a valid algorithm: expected auto, binomial, bruck, by-host, chain, direct, \
             direct-scatter, pairwise, pipelined-tree, rabenseifner, recursive-doubling, recursive-halving, ring"
        );
        world.force_algorithm("ring").unwrap();
        assert_eq!(
            error(world.allreduce(&mut values, op::from_fn(|a, _| a))),
            "`ring` combines operands out of rank order, so it takes only operators that commute"
        );
        assert_eq!((values, longer), ([1, 2], [7, 8, 9]));

        world.allreduce(&mut values, Sum).unwrap();
        assert_eq!(values, [3, 6]);
    });
}

#[test]
fn sizes_past_the_limits_are_refused() {
    let no_ranks = raben::threads(0, |_| Ok(())).unwrap_err();
    assert_eq!(no_ranks.to_string(), "`0` is not a valid number of ranks: expected 1 to 4096");
    assert!(Settings::default().algorithm("").is_err());
    on_both(2, |world| {
        let none: &mut [[u8; 600_000]] = &mut [];
        let error = world.allreduce(none, op::from_fn(|a, _| a)).unwrap_err().to_string();
        assert!(error.ends_with("up to 524288 bytes here, and these have 600000"), "{error}");
    });
}

#[test]
fn a_call_that_one_rank_is_refused_fails_on_the_others() {
    let found = errors(3, |world| match world.reduce_into(&[1.0], &mut [0.0; 2], Sum, 1) {
        Err(Error::LengthMismatch { .. }) => Ok(()),
        other => other,
    });
    let expected = "ranks disagree about collective 1 on `world`:
  rank 0: reduce(f64 x 1, Sum, root 1)
  rank 1: a call with bad arguments
  rank 2: reduce(f64 x 1, Sum, root 1)";
    assert_eq!(found, [expected; 6]);
}

#[test]
fn every_kind_of_disagreement_shows_both_calls() {
    type Call = (fn(&mut Communicator) -> Result<(), Error>, &'static str);
    let sum: Call = (|w| w.allreduce(&mut [1.0_f32], Sum), "allreduce(f32 x 1, Sum)");
    let ring: Call = (
        |w| w.force_algorithm("ring").and_then(|()| w.allreduce(&mut [1.0_f32], Sum)),
        "allreduce(f32 x 1, Sum) by ring",
    );
    let pairs: [[Call; 2]; 9] = [
        [sum, (|w| w.allreduce(&mut [1.0_f32; 2], Sum), "allreduce(f32 x 2, Sum)")],
        [sum, (|w| w.allreduce(&mut vec![1.0_f32; 1 << 20], Sum), "allreduce(f32 x 1048576, Sum)")],
        [sum, (|w| w.allreduce(&mut [0.0_f32; 0], Sum), "allreduce(f32 x 0, Sum)")],
        [sum, (|w| w.allreduce(&mut [1_i32], Sum), "allreduce(i32 x 1, Sum)")],
        [sum, (|w| w.allreduce(&mut [1.0_f32], Max), "allreduce(f32 x 1, Max)")],
        [sum, (|w| w.barrier(), "barrier()")],
        [sum, ring],
        // At two ranks: in the first, both wait, and in the second, both only send.
        [
            (|w| w.reduce(&mut [1_u8], Sum, 0), "reduce(u8 x 1, Sum, root 0)"),
            (|w| w.reduce(&mut [1_u8], Sum, 1), "reduce(u8 x 1, Sum, root 1)"),
        ],
        [
            (|w| w.reduce(&mut [1_u8], Sum, 1), "reduce(u8 x 1, Sum, root 1)"),
            (|w| w.reduce(&mut [1_u8], Sum, 0), "reduce(u8 x 1, Sum, root 0)"),
        ],
    ];
    for [(usual, usual_text), (odd, odd_text)] in pairs {
        for (ranks, first, last) in [(2, "rank 0:", "rank 1:"), (5, "ranks 0-3:", "rank 4:   ")] {
            let found = errors(ranks, |world| {
                world.barrier()?;
                if world.rank() + 1 < ranks { usual(world) } else { odd(world) }
            });
            let heading = "ranks disagree about collective 2 on `world`:";
            let expected = format!("{heading}\n  {first} {usual_text}\n  {last} {odd_text}");
            assert_eq!(found, vec![expected; 2 * ranks]);
        }
    }
}

#[test]
fn a_rank_that_only_sends_stops_at_a_refusal_that_it_heard_of_earlier() {
    let turns = std::sync::Barrier::new(3);
    let rank = |mut world: Communicator| {
        world.force_algorithm("direct")?;
        let send = |world: &mut Communicator| world.reduce(&mut [1], Sum, 2).is_ok();
        if world.rank() == 1 {
            assert!(send(&mut world) && send(&mut world));
            world.refuse("on purpose");
        }
        turns.wait();
        let outcomes = (world.rank() == 0).then(|| [(); 3].map(|()| send(&mut world)));
        turns.wait();
        Ok(outcomes)
    };
    assert_eq!(raben::threads(3, rank), Ok(vec![Some([true, true, false]), None, None]));
}

#[test]
fn blocks_that_may_differ_but_have_no_counts_must_be_equal() {
    let call = |world: &mut Communicator| {
        let (blocks, bytes) = (vec![0; 10 + 2 * world.rank()], op::Reduction::opaque(1));
        world.run(Dynamic::new(Collective::Allgatherv, blocks, bytes)).map(drop)
    };
    assert!(errors(2, call).iter().all(|error| error.starts_with("ranks disagree")));
}

#[test]
fn a_call_that_one_rank_skips_is_not_matched_with_its_next() {
    let calls = |world: &mut Communicator| {
        (0..3).for_each(|_| world.skip());
        world.barrier()?;
        (world.rank() == 0).then(|| world.skip());
        world.allreduce(&mut [1_u8], Sum)
    };
    for error in errors(2, calls) {
        assert!(
            error.contains("collective 5 ") && error.contains("rank 0: a call with no elements"),
            "{error}"
        );
    }
}

#[test]
fn ranks_that_have_gone_on_outside_raben_are_found_to_disagree() {
    for transport in TRANSPORTS {
        let outside = std::sync::Barrier::new(3);
        let rank = |mut world: Communicator| {
            // Rank 2 waits for rank 1, which is through before there is anything to tell it.
            let root = world.rank() / 2;
            (root == 1).then(|| outside.wait());
            let outcome = world.broadcast(&mut [0], root);
            (root == 0).then(|| outside.wait());
            outside.wait();
            Ok(outcome)
        };
        let error = on(transport, 3, rank).unwrap().remove(2).unwrap_err().to_string();
        assert!(error.contains("ranks 0-1: broadcast(i32 x 1, root 0)"), "{error}");
    }
}

#[test]
fn the_steps_of_a_compound_call_match_no_call_of_the_users() {
    let team = errors(2, |world| match world.rank() {
        0 => world.team(1, |_| Ok(())).map(drop),
        _ => world.allreduce(&mut [1_usize], Sum),
    });
    assert!(team.iter().all(|error| error.contains("rank 0: team()")), "{team:?}");
    let counts = errors(2, |world| match world.rank() {
        0 => world.allgatherv_vec(&[0_u8]).map(drop),
        _ => world.allgather(&mut [1_usize; 2]),
    });
    assert!(counts.iter().all(|error| error.contains("rank 0: the counts of")), "{counts:?}");
    let grids = errors(2, |world| {
        let rank = world.rank();
        world.cartesian(&Grid::new(&[(1 + rank, true), (2 - rank, true)])).map(drop)
    });
    assert!(grids.iter().all(|error| error.contains("grids differ in their lengths")), "{grids:?}");
}

#[test]
fn a_rank_that_only_receives_hears_of_a_disagreement_in_the_same_call() {
    let has_failed = std::sync::Barrier::new(2);
    let rank = |mut world: Communicator| {
        let rank = world.rank();
        (rank == 1).then(|| has_failed.wait());
        let outcome = world.scatter_into(&[0; 6], &mut vec![0; 2 + rank / 2], 0);
        (rank == 2).then(|| has_failed.wait());
        Ok(outcome.and_then(|()| if rank == 0 { world.close() } else { Ok(()) }))
    };
    for outcome in on(TRANSPORTS[0], 3, rank).unwrap() {
        assert_matches!(outcome, Err(Error::Disagreement { .. }));
    }
}

#[test]
fn a_rank_that_leaves_early_is_named_by_all_the_others() {
    for transport in TRANSPORTS {
        let rank = |mut world: Communicator| {
            world.barrier()?;
            let stays = world.rank() != 2;
            Ok(stays.then(|| [world.allreduce(&mut vec![1; 1 << 20], Sum), world.barrier()]))
        };
        for outcome in on(transport, 6, rank).unwrap().into_iter().flatten().flatten() {
            assert_matches!(outcome, Err(Error::RankLost { rank: 2, .. }));
        }
    }
}

#[test]
fn a_rank_that_leaves_after_its_last_call_troubles_nobody() {
    for transport in TRANSPORTS {
        let rank = |mut world: Communicator| {
            if world.rank() == 0 {
                std::thread::sleep(std::time::Duration::from_millis(100));
            }
            let mut values = vec![1; 1000];
            world.reduce(&mut values, Sum, 0).map(|()| values[999])
        };
        assert_eq!(on(transport, 4, rank), Ok(vec![4, 1, 1, 1]));
    }
}

#[test]
fn the_first_cause_is_what_threads_returns() {
    for transport in TRANSPORTS {
        let panics = |mut world: Communicator| {
            if world.rank() == 2 { panic!("on purpose") } else { world.barrier() }
        };
        assert_eq!(
            on(transport, 4, panics),
            Err(Error::RankLost { rank: 2, how: Departure::Panicked })
        );

        let fails = |mut world: Communicator| match world.rank() {
            2 => world.force_algorithm("none"),
            _ => world.barrier(),
        };
        assert_matches!(on(transport, 4, fails), Err(Error::InvalidSetting { .. }));
    }
}

#[test]
fn a_panic_in_an_operator_is_an_error_on_every_rank() {
    let found = errors(3, |world| {
        let rank = world.rank();
        world.force_algorithm("direct-scatter")?;
        world.allreduce(
            &mut [1; 9],
            op::from_fn(|a, b| if rank == 1 { panic!("on purpose") } else { a + b }),
        )
    });
    assert_eq!(found, ["rank 1 panicked"; 6]);
}

#[test]
fn a_call_drops_a_buffer_that_panics() {
    struct Faulty(Arc<[u8]>);
    impl Buffer for Faulty {
        type Element = u8;
        fn element_count(&self) -> usize {
            panic!("on purpose")
        }
        fn contiguous(&self) -> Option<&[u8]> {
            Some(&self.0)
        }
    }
    on_both(1, |world| {
        let values = Arc::from([1]);
        let call = Allreduce::new(Faulty(Arc::clone(&values)), [0], Sum);
        assert!(catch_unwind(AssertUnwindSafe(|| world.run(call))).is_err());
        assert_eq!(Arc::strong_count(&values), 1);
    });
}
