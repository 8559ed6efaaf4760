//! Every collective, in every form and layout, against a serial reference.

use crate::common::case::{Case, cases};
use crate::common::{Deadline, TRANSPORTS, on, on_both};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use raben::Settings;
use raben::algorithms::{Algorithm, Collective::Alltoallv, Rule};
use raben::op::{self, Operator};

#[test]
fn empty_calls_and_then_real_ones() {
    for ranks in 1..=6 {
        on_both(ranks, |world| {
            for (len, seed) in [0, 0, 0, 1, 2, 7].into_iter().zip((0..).step_by(101)) {
                cases(ranks, len, seed).for_each(|case| case.check(world).unwrap());
            }
        });
    }
}

#[test]
fn blocks_of_many_segments() {
    for (ranks, transport) in [3, 2].into_iter().zip(TRANSPORTS) {
        let all = |mut world| cases(ranks, 150_001, 1).try_for_each(|case| case.check(&mut world));
        assert_eq!(on(transport, ranks, all).err(), None);
    }
}

#[test]
fn long_blocks_of_an_alltoallv_change_algorithm_on_their_way() {
    let _deadline = Deadline::start();
    let (algorithm, ranks) = (Algorithm::find(Alltoallv, "direct").unwrap(), 4);
    for (transport, is_shared) in TRANSPORTS.into_iter().zip([true, false]) {
        let choices = [(0, "direct"), (64, "pairwise")];
        let rule = Rule::new("alltoallv", (ranks, 1, is_shared), choices).unwrap();
        let tuning = format!("version = 1\n{rule}").parse().unwrap();
        let all = |mut world| {
            // The change comes after a power of two: some blocks end there, and some just after.
            let lengths =
                [14, 15, 16, 17].into_iter().flat_map(|bits| [1 << bits, (1 << bits) + 1]);
            lengths.chain([5, 400_000]).zip(0..).try_for_each(|(len, seed)| {
                let (in_place, is_forced) = (seed % 3 == 0, false);
                Case { algorithm, is_forced, ranks, len, in_place, seed, elsewhere: 0 }
                    .check(&mut world)
            })
        };
        let settings = Settings::default().transport(transport).tuning(tuning);
        assert_eq!(settings.threads(ranks, all).err(), None);
    }
}

#[test]
fn a_late_rank_holds_up_no_other_in_a_long_gather() {
    // More than a transport holds for a root that takes nothing.
    const BLOCK: usize = 32 << 20;
    let rank_2_is_through = std::sync::Barrier::new(2);
    on_both(3, |world| {
        let rank = world.rank();
        let mut all = vec![0; if rank == 0 { 3 * BLOCK } else { 0 }];
        if rank == 1 {
            rank_2_is_through.wait();
        }
        world.gather_into(&vec![rank as u8 + 1; BLOCK], &mut all, 0).unwrap();
        if rank == 2 {
            rank_2_is_through.wait();
        }
        assert!(all.chunks(BLOCK).zip(1..).all(|(block, value)| block == vec![value; BLOCK]));
    });
}

proptest! {
    #![proptest_config(Config { cases: 12, rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..Config::default() })]

    #[test]
    fn every_algorithm_matches_the_reference(ranks in 1..=9_usize, bits in 0..14_u32, seed: u32) {
        let len = (1_usize << bits) + seed as usize % (1_usize << bits);
        on_both(ranks, |world| cases(ranks, len, seed.into()).for_each(|case| case.check(world).unwrap()));
    }
}

#[test]
fn digits_are_appended_in_rank_order() {
    fn append() -> impl Operator<[u64; 2]> {
        op::from_fn(|[a, p]: [u64; 2], [b, q]: [u64; 2]| [a * q + b, p * q])
    }
    on_both(5, |world| {
        for len in [1, 100_000] {
            let digits = |len| vec![[world.rank() as u64 + 1, 10]; len];
            let (mut scanned, all, mut own) = (digits(len), digits(5 * len), digits(len));
            world.scan(&mut scanned, append()).unwrap();
            world.reduce_scatter_block_into(&all, &mut own, append()).unwrap();
            assert_eq!(scanned[len - 1][0], [1, 12, 123, 1234, 12345][world.rank()]);
            assert_eq!(own, vec![[12345, 100_000]; len]);
        }
    });
}

#[test]
fn one_lone_element_arrives_once_each_time() {
    on_both(3, |world| {
        let (rank, one_at) =
            (world.rank(), |at, is: bool| [0, 1, 2].map(|rank| usize::from(is && rank == at)));
        for value in [7, 8] {
            let mut output = [0];
            world
                .alltoallv_into(&[value], &mut output, one_at(2, rank == 0), one_at(0, rank == 2))
                .unwrap();
            assert_eq!(output, [if rank == 2 { value } else { 0 }]);
        }
        let mut values = if rank == 1 { [5, 6] } else { [0, 0] };
        world.allgatherv(&mut values, [0, 2, 0]).unwrap();
        assert_eq!(values, [5, 6]);
    });
}

#[test]
fn the_vec_forms_find_the_counts() {
    on_both(3, |world| {
        let (rank, all) = (world.rank(), (vec![1, 2, 2], vec![0, 1, 2]));
        let own = vec![rank; rank];
        assert_eq!(world.allgatherv_vec(&own), Ok(all.clone()));
        assert_eq!(
            world.gatherv_vec(&own, 1),
            Ok(if rank == 1 { all.clone() } else { (vec![], vec![]) })
        );
        assert_eq!(world.scatterv_vec(&all.0, &all.1, 2), Ok(own.clone()));
        assert_eq!(world.alltoallv_vec(&own.repeat(3), [rank; 3]), Ok(all));

        let (before, after) = ((rank + 2) % 3, (rank + 1) % 3);
        let ring = world.graph(&[before], &[after]).unwrap();
        let theirs = Ok((vec![before; before], vec![before]));
        assert_eq!(world.neighbor_allgatherv_vec(&own, &ring), theirs);
        assert_eq!(world.neighbor_alltoallv_vec(&own, [rank], &ring), theirs);
    });
}

#[test]
fn a_stencil_of_26_neighbours_wraps_round_a_few_ranks() {
    for ranks in [2, 4] {
        on_both(ranks, |world| {
            let grid = raben::Grid::balanced(ranks, &[true; 3]);
            let here = grid.coordinates(world.rank());
            let around = |sign: isize| -> Vec<_> {
                let step = |way: isize, axis: u32| sign * (way / 3_isize.pow(axis) % 3 - 1);
                let place =
                    |way| [0, 1, 2].map(|axis| here[axis as usize] as isize + step(way, axis));
                (0..27)
                    .filter(|&way| way != 13)
                    .map(|way| grid.rank(&place(way)).unwrap())
                    .collect()
            };
            let (sources, destinations) = (around(-1), around(1));
            let graph = world.graph(&sources, &destinations).unwrap();
            for len in [1, 150_000] {
                let block = |way: usize, rank: usize| vec![(100 * rank + way) as u32; len];
                let input: Vec<_> = (0..26).flat_map(|way| block(way, world.rank())).collect();
                let mut output = vec![0; input.len()];
                world.neighbor_alltoall_into(&input, &mut output, &graph).unwrap();
                assert!(output.into_iter().eq((0..26).flat_map(|way| block(way, sources[way]))));
            }
        });
    }
}
