//! The real engine on a simulated network.

use crate::common::sim::Simulation;
use crate::common::{reference_of, scramble};
use raben::algorithms::{Algorithm, Collective};
use raben::call::{Allreduce, Reduce};
use raben::op::Sum;
use raben::{Communicator, Error, Request};
use std::time::Duration;

fn inputs(ranks: usize, len: usize) -> Vec<Vec<f32>> {
    let value = |seed| (scramble(seed as u64) % 100_000) as f32 / 7.0;
    (0..ranks).map(|rank| (0..len).map(|index| value(rank * len + index)).collect()).collect()
}

/// Starts a call on every rank, and returns how each ended.
fn outcomes<C: raben::call::Call>(
    job: &mut Simulation,
    start: impl FnMut(&mut Communicator) -> Request<C>,
) -> Vec<Result<C::Buffers, Error>> {
    let mut requests: Vec<_> = job.worlds.iter_mut().map(start).collect();
    job.settle();
    assert!(requests.iter_mut().all(Request::test), "a rank waits for ever");
    requests.into_iter().map(Request::wait).collect()
}

#[test]
fn all_of_256_ranks_get_the_trees_bits_on_one_thread() {
    let (inputs, mut job) = (inputs(256, 1000), Simulation::new(256, 1));
    let expected = reference_of(&inputs, |a, b| a + b);
    for algorithm in ["auto", "rabenseifner", "recursive-doubling"] {
        let sums = outcomes(&mut job, |world| {
            world.force_algorithm(algorithm).unwrap();
            world.start(Allreduce::in_place(inputs[world.rank()].clone(), Sum))
        });
        assert!(sums.into_iter().all(|sum| sum.unwrap() == expected), "{algorithm}");
    }
    for algorithm in Algorithm::of(Collective::Reduce).filter(|a| a.name != "direct-scatter") {
        let sums = outcomes(&mut job, |world| {
            world.force_algorithm(algorithm.name).unwrap();
            world.start(Reduce::in_place(inputs[world.rank()].clone(), Sum, 77))
        });
        assert!(sums[77].as_ref() == Ok(&expected), "{}", algorithm.name);
    }
}

#[test]
fn no_order_of_arrival_changes_a_pipelined_result() {
    for (seed, ranks) in (0..).zip([2, 3, 5, 6, 7, 9]) {
        let (inputs, mut job) = (inputs(ranks, 700_001), Simulation::new(ranks, seed));
        let expected = reference_of(&inputs, |a, b| a + b);
        for algorithm in Algorithm::of(Collective::Allreduce).filter(|a| a.name != "ring") {
            let sums = outcomes(&mut job, |world| {
                world.force_algorithm(algorithm.name).unwrap();
                world.start(Allreduce::in_place(inputs[world.rank()].clone(), Sum))
            });
            assert!(sums.into_iter().all(|sum| sum.unwrap() == expected), "{}", algorithm.name);
        }
    }
}

#[test]
fn a_seed_fixes_the_whole_run() {
    let clock = |seed| {
        let mut job = Simulation::new(9, seed);
        outcomes(&mut job, |world| world.start(Allreduce::in_place([1; 100], Sum)));
        job.clock()
    };
    assert_eq!(clock(1), clock(1));
    assert_ne!(clock(1), clock(2));
}

#[test]
fn ranks_that_never_exchange_a_message_find_out_by_the_virtual_clock() {
    let mut job = Simulation::new(2, 3);
    let errors = outcomes(&mut job, |world| world.start(Reduce::in_place([1], Sum, world.rank())));
    assert!(errors.iter().all(|error| matches!(error, Err(Error::Disagreement { .. }))));
    assert!((Duration::from_millis(100)..Duration::from_secs(2)).contains(&job.clock()));
}
