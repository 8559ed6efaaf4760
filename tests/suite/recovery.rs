//! Abort, agree, shrink and timeouts, with ranks that die at every point.

use crate::common::case::Case;
use crate::common::sim::Simulation;
use crate::common::{TRANSPORTS, errors, everywhere, on, scramble};
use raben::algorithms::ALGORITHMS;
use raben::call::{Allreduce, Barrier, Receive, Reduce};
use raben::op::Sum;
use raben::{Buffer, Communicator, Error, TransportChoice};
use std::sync::Arc;
use std::time::Duration;

/// The one value that all survivors have.
fn unanimous<T: PartialEq + std::fmt::Debug>(results: Vec<Option<T>>, context: &str) -> T {
    let mut survivors: Vec<_> = results.into_iter().flatten().collect();
    survivors.dedup();
    assert!(survivors.len() == 1, "{context}: {survivors:?}");
    survivors.remove(0)
}

/// A simulation keeps one core busy.
fn in_parallel(cases: usize, case: impl Fn(usize) + Sync) {
    let (cores, case) = (std::thread::available_parallelism().unwrap().get(), &case);
    std::thread::scope(|scope| {
        for first in 0..cores {
            scope.spawn(move || (first..cases).step_by(cores).for_each(case));
        }
    });
}

/// Returns whether the victim died within the call.
fn kill_within(case: Case, victim: usize, packets: usize) -> bool {
    let mut job = Simulation::new(case.ranks, case.seed);
    let graphs = match case.algorithm.collective.has_neighbours() {
        true => job.set_up(|world| case.graph(world).unwrap()),
        false => vec![None; case.ranks],
    };
    job.doom(victim, packets);
    let (context, finished) =
        (format!("rank {victim} after {packets} of {case:?}"), std::cell::Cell::new(false));
    let is_dead = job.coroner();
    let groups = job.run(async |world| {
        let outcome = case.check_in(world, graphs[world.rank()].clone(), None).await;
        if world.rank() == victim {
            finished.set(!is_dead(victim));
            // Whatever life it has left ends here.
            while !is_dead(victim) {
                let _ =
                    world.start(raben::call::Send::new([0], (victim + 1) % case.ranks, 0)).await;
            }
            return Vec::new();
        }
        assert_eq!(
            outcome.err().map_or(Some(victim), |error| error.culprit()),
            Some(victim),
            "{context}"
        );
        world.shrink_async().await.unwrap().members().to_vec()
    });
    let survivors: Vec<_> = (0..case.ranks).filter(|&rank| rank != victim).collect();
    assert_eq!(unanimous(groups, &context), survivors, "{context}");
    !finished.get()
}

#[test]
fn a_rank_dies_at_every_step_of_every_algorithm() {
    kill_at_every_step(2..=5);
}

#[test]
#[ignore = "slow"]
fn a_rank_dies_at_every_step_of_up_to_9() {
    kill_at_every_step(6..=9);
}

fn kill_at_every_step(counts: std::ops::RangeInclusive<usize>) {
    in_parallel(ALGORITHMS.len(), |index| {
        let algorithm = &ALGORITHMS[index];
        for (ranks, victim) in
            counts.clone().flat_map(|ranks| (0..ranks).map(move |victim| (ranks, victim)))
        {
            // On a ring all ranks are alike, and making one takes threads.
            if algorithm.collective.has_neighbours() && victim != index % ranks {
                continue;
            }
            let seed =
                |packets| scramble((index << 24 | ranks << 16 | victim << 8 | packets) as u64);
            let case = |packets| Case {
                is_forced: true,
                algorithm,
                ranks,
                len: 20,
                in_place: false,
                seed: seed(packets),
                elsewhere: 0,
            };
            assert!((0..100).any(|packets| !kill_within(case(packets), victim, packets)));
        }
    });
}

#[test]
fn survivors_decide_alike_whoever_dies_during_recovery() {
    in_parallel(2000, |seed| {
        let seed = seed as u64;
        let draw = |what: u64, below: usize| scramble(seed << 8 | what) as usize % below;
        let (ranks, refuser) = (3 + draw(0, 5), draw(1, 14));
        let mut job = Simulation::new(ranks, seed);
        // Mostly the lowest ranks, which take the chair in turn.
        for death in 0..=draw(2, ranks - 1) {
            let victim = if draw(10 + death as u64, 4) == 0 {
                draw(20 + death as u64, ranks)
            } else {
                death
            };
            job.doom(
                victim,
                draw(30 + death as u64, if death == 0 { 7 * ranks } else { 3 * ranks }),
            );
        }
        let decisions = job.run(async |world| {
            let flag = world.agree_async(world.rank() != refuser).await.unwrap();
            let mut world = world.shrink_async().await.unwrap();
            let (members, sum) =
                (world.members().to_vec(), world.start(Allreduce::in_place([1], Sum)).await);
            assert!(
                sum.as_ref()
                    .map_or_else(|error| error.culprit().is_some(), |sum| *sum == [members.len()])
            );
            (flag, members)
        });
        let (flag, members) = unanimous(decisions, &format!("seed {seed}"));
        assert!((0..ranks).all(|rank| job.is_dead(rank) || members.contains(&rank)), "seed {seed}");
        assert!(
            flag == (refuser >= ranks) || refuser < ranks && job.is_dead(refuser),
            "seed {seed}"
        );
    });
}

#[test]
fn a_timeout_names_the_rank_at_the_end_of_the_chain() {
    let mut job = Simulation::new(8, 5);
    let errors = job.run(async |world| {
        world.set_timeout(Some(Duration::from_secs(1)));
        world.force_algorithm("recursive-doubling").unwrap();
        if world.rank() == 5 { None } else { world.start(Barrier::new()).await.err() }
    });
    let error = unanimous(errors.into_iter().flatten().collect(), "");
    assert_eq!(error.to_string(), "rank 5 did not take part within the timeout of 1s");
}

#[test]
fn a_timeout_ends_a_receive_and_an_agreement() {
    for transport in TRANSPORTS {
        let idle = std::sync::Barrier::new(2);
        let rank = |mut world: Communicator| {
            world.set_timeout(Some(Duration::from_millis(20)));
            let found = (world.rank() == 0)
                .then(|| [world.receive(&mut [0], 1, 0).err(), world.agree(true).err()]);
            idle.wait();
            Ok(found)
        };
        let error = Some(Error::TimedOut { rank: 1, after: Duration::from_millis(20) });
        assert_eq!(on(transport, 2, rank), Ok(vec![Some([error.clone(), error]), None]));
    }
}

#[test]
fn a_rank_that_comes_after_the_timeout_does_not_decide_by_itself() {
    let (late, after) = (std::sync::Barrier::new(3), Duration::from_millis(20));
    let rank = |mut world: Communicator| {
        let is_late = world.rank() == 2;
        is_late.then(|| late.wait());
        world.set_timeout((!is_late).then_some(after));
        let decided = world.agree(is_late);
        (!is_late).then(|| late.wait());
        Ok(decided)
    };
    for decided in on(TransportChoice::Shm, 3, rank).unwrap() {
        std::assert_matches!(decided, Err(Error::TimedOut { .. }));
    }
}

#[test]
fn a_shrink_whose_future_is_dropped_is_taken_up_by_the_next() {
    let sums = Simulation::new(3, 1).run(async |world| {
        let mut world = match world.rank() {
            1 => {
                std::future::poll_fn(|context| std::pin::pin!(world.shrink_async()).poll(context))
                    .await
            }
            _ => world.shrink_async().await,
        }?;
        world.start(Allreduce::in_place([1], Sum)).await
    });
    assert_eq!(sums, vec![Some(Ok([3])); 3]);
}

#[test]
fn an_abort_ends_every_call_and_all_can_go_on() {
    everywhere(4, |mut world| {
        let aborted = Error::Aborted { rank: 3, reason: "bad input".into() };
        let (handle, mut other) = (world.abort_handle(), world.duplicate()?);
        let receive = world.start(Receive::new([0], (world.rank() + 1) % 4, 0));
        other.barrier()?;
        let outcome = std::thread::scope(|scope| match world.rank() {
            3 => {
                scope.spawn(|| handle.abort("bad input"));
                world.receive(&mut [0], 0, 1).map(drop)
            }
            _ => world.barrier(),
        });
        assert_eq!([outcome.err(), receive.wait().err()], [Some(aborted.clone()), Some(aborted)]);
        other.barrier()?;

        assert_eq!([world.agree(true)?, world.agree(world.rank() != 2)?], [true, false]);
        world = world.shrink()?;
        assert_eq!(world.run(Allreduce::in_place([1], Sum))?, [4]);
        world.close()
    });
}

#[test]
fn ranks_that_only_send_hear_of_an_abort() {
    everywhere(3, |mut world| {
        let mut pair = world.duplicate()?;
        let (rank, ring) = (world.rank(), world.graph(&[], &[])?);
        pair.barrier()?;
        if rank == 0 {
            world.abort("enough");
        }
        let mut call = || world.neighbor_allgather_into(&[0], &mut [0; 0], &ring).err();
        assert_eq!(std::iter::repeat_with(&mut call).flatten().next().unwrap().culprit(), Some(0));
        pair.close()
    });
}

#[test]
fn a_communicator_can_be_dropped_in_the_middle_of_a_vote() {
    let mut job = Simulation::new(2, 1);
    job.worlds[1].abort("early");
    job.settle();
    let context = &mut std::task::Context::from_waker(std::task::Waker::noop());
    assert!(std::pin::pin!(job.worlds[1].agree_async(false)).poll(context).is_pending());
    drop(job.worlds.pop());
    let errors = job.run(async |world| world.start(Barrier::new()).await.unwrap_err().culprit());
    assert_eq!(errors, [Some(Some(1))]);
}

#[test]
fn recovery_calls_that_differ_are_errors_too() {
    let found = errors(2, |world| {
        if world.rank() == 0 { world.agree(true).map(drop) } else { world.shrink().map(drop) }
    });
    assert!(
        found.iter().all(|error| error.ends_with("rank 0: agree()\n  rank 1: shrink()")),
        "{found:?}"
    );
    let found =
        errors(
            2,
            |world| if world.rank() == 0 { world.agree(true).map(drop) } else { world.barrier() },
        );
    assert!(
        found.iter().all(|error| error.ends_with("rank 0: agree()\n  rank 1: barrier()")),
        "{found:?}"
    );
}

/// A rank looks for news, and then for its data. The peer fails and hangs up between the two.
#[test]
fn a_connection_that_closes_does_not_hide_the_news_of_why() {
    struct Stalling(Arc<std::sync::Barrier>);
    impl Buffer for Stalling {
        type Element = u8;
        fn element_count(&self) -> usize {
            1
        }
        fn contiguous(&self) -> Option<&[u8]> {
            None
        }
        fn may_wait(&self) -> bool {
            true
        }
        fn pack(&self, _: usize, _: &mut [u8]) -> Result<(), Error> {
            (0..2).for_each(|_| _ = self.0.wait());
            Ok(())
        }
    }
    let meeting = Arc::new(std::sync::Barrier::new(2));
    let errors = on(TransportChoice::Tcp, 2, |mut world| {
        world.barrier()?;
        if world.rank() == 1 {
            meeting.wait();
            world.abort("on purpose");
            drop(world);
            meeting.wait();
            return Ok(None);
        }
        let engine = world.engine();
        let request = world.start(Reduce::new(Stalling(Arc::clone(&meeting)), [0], Sum, 0));
        let _ = engine.poll();
        Ok(request.wait().err())
    });
    assert_eq!(errors.unwrap()[0], Some(Error::Aborted { rank: 1, reason: "on purpose".into() }));
}
