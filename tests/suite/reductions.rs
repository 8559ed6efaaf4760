//! Every algorithm against the serial reference, at awkward lengths and rank counts.

use crate::common::{Form, TRANSPORTS, Way, on, on_both, reference_of, scramble};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use raben::op::{self, Max, Mean, Operator, Sum, Xor};
use raben::{Communicator, Element, f16};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

/// Appends a digit: associative, and far from commutative.
fn append([a, p]: [u64; 2], [b, q]: [u64; 2]) -> [u64; 2] {
    [a.wrapping_mul(q).wrapping_add(b), p.wrapping_mul(q)]
}

/// Checks a sum in which every element, and every rank's part in it, is different.
fn check_sum(world: &mut Communicator, way: Way, len: usize) {
    let (rank, ranks) = (world.rank() as u32, world.size() as u32);
    let input: Vec<_> = (0..len as u32).map(|index| index + (1 << rank)).collect();
    let expected: Vec<_> = (0..len as u32).map(|index| index * ranks + (1 << ranks) - 1).collect();
    way.check(world, &input, Sum, &expected);
}

#[test]
fn vectors_shorter_than_the_rank_count() {
    on_both(4, |world| {
        let way =
            Way { algorithm: "rabenseifner", root: None, in_place: true, form: Form::Blocking };
        way.check(world, &[world.rank() as f64, 1.0], Sum, &[6.0, 4.0]);
    });
    for ranks in 1..=9 {
        on_both(ranks, |world| {
            for way in Way::all(ranks) {
                (0..=2 * ranks + 1).for_each(|len| check_sum(world, way, len));
            }
        });
    }
}

#[test]
fn the_roots_own_operand_counts_once_around_64_kib() {
    for ranks in 2..=4 {
        on_both(ranks, |world| {
            for way in Way::all(ranks) {
                (16383..=16385).for_each(|len| check_sum(world, way, len));
            }
        });
    }
}

#[test]
fn operands_combine_in_rank_order() {
    on_both(3, |world| {
        for (way, len) in
            Way::in_tree_order(3).into_iter().flat_map(|way| [(way, 1), (way, 100_000)])
        {
            let input = vec![[world.rank() as u64 + 1, 10]; len];
            way.check(world, &input, op::from_fn(append), &vec![[123, 1000]; len]);
        }
    });
}

#[test]
fn reducing_twice_from_the_same_buffers_gives_the_same() {
    on_both(5, |world| {
        let original = vec![world.rank() as i32; 50_000];
        let (mut input, mut output) = (original.clone(), vec![0; 50_000]);
        for way in Way::all(5).into_iter().filter(|way| way.root == Some(3)) {
            world.force_algorithm(way.algorithm).unwrap();
            let output = if world.rank() == 3 { &mut output[..] } else { &mut [] };
            world.reduce_into(&input, output, Sum, 3).unwrap();
            assert!(output.iter().all(|&sum| sum == 10) && input == original);
        }
        world.reduce(&mut input, Sum, 3).unwrap();
        assert_eq!(input[0], if world.rank() == 3 { 10 } else { original[0] });
    });
}

/// Cells, slots, chunks and messages are powers of two, less a header of 32 bytes for cells. A
/// segment is such a message for each of up to `ranks` blocks. Caches need not be powers of two.
#[test]
#[ignore = "slow"]
fn one_byte_either_side_of_every_threshold() {
    let cache = |level| {
        std::fs::read_to_string(format!("/sys/devices/system/cpu/cpu0/cache/index{level}/size"))
    };
    let cache: usize = cache(2)
        .ok()
        .and_then(|size| size.trim().trim_end_matches('K').parse().ok())
        .unwrap_or(1024);
    let messages = (5..=19)
        .map(|bits| 1 << bits)
        .chain([480])
        .chain((1..=4).map(|bits| (cache << 10).min(2 << 20) >> bits));
    let messages: std::collections::BTreeSet<usize> = messages.collect();
    for ranks in [2, 3] {
        on_both(ranks, |world| {
            let rank = world.rank();
            for edge in messages.iter().flat_map(|message| (1..=ranks).map(move |n| n * message)) {
                let byte = |index: usize| (index % 251) as u8;
                let input: Vec<_> = (0..=edge).map(|i| byte(i).wrapping_add(1 << rank)).collect();
                let sum = |i| byte(i).wrapping_mul(ranks as u8).wrapping_add((1 << ranks) - 1);
                let expected: Vec<_> = (0..=edge).map(sum).collect();
                for way in Way::all(ranks).into_iter().filter(|way| way.root.is_none_or(|r| r == 1))
                {
                    (edge - 1..=edge + 1)
                        .for_each(|len| way.check(world, &input[..len], Sum, &expected[..len]));
                }
            }
        });
    }
}

#[test]
fn elements_of_no_bytes_and_of_many() {
    on_both(5, |world| {
        let first_and_last = op::from_fn(|mut a: [u16; 3000], b: [u16; 3000]| {
            a[1000..].copy_from_slice(&b[1000..]);
            a
        });
        let expected = std::array::from_fn(|index| if index < 1000 { 0 } else { 4 });
        for way in Way::in_tree_order(5) {
            way.check(world, &[[world.rank() as u16; 3000]; 101], first_and_last, &[expected; 101]);
            way.check(world, &[(); 5], op::from_fn(|(), ()| ()), &[(); 5]);
        }
    });
}

#[test]
fn nobody_leaves_a_barrier_before_all_have_entered() {
    for (ranks, algorithm) in
        [(1, "auto"), (2, "auto"), (7, "direct"), (7, "recursive-doubling"), (33, "auto")]
    {
        for transport in TRANSPORTS {
            let entered = AtomicUsize::new(0);
            let rank = |mut world: Communicator| {
                world.force_algorithm(algorithm)?;
                (1..=50).try_for_each(|round| {
                    entered.fetch_add(1, SeqCst);
                    world.barrier().map(|()| assert!(entered.load(SeqCst) >= round * ranks))
                })
            };
            on(transport, ranks, rank).unwrap();
        }
    }
}

#[test]
fn many_different_calls_and_a_sender_far_ahead() {
    on_both(3, |world| {
        if world.rank() == 0 {
            std::thread::sleep(std::time::Duration::from_millis(200));
        }
        for call in 0..20_000 {
            check_sum(
                world,
                Way { algorithm: "auto", root: Some(0), in_place: false, form: Form::Blocking },
                call % 7000,
            );
        }
    });
}

#[test]
#[ignore = "needs 8 GiB"]
fn more_than_2_to_the_32_elements() {
    on_both(2, |world| {
        let mut values = vec![world.rank() as u8 + 1; (1 << 32) + 1];
        values[1 << 32] += 10;
        world.allreduce(&mut values, Sum).unwrap();
        let (pages, last) = values.as_chunks();
        assert!(pages.iter().all(|page| *page == [3; 4096]) && last == [23]);
    });
}

#[derive(Clone, Copy, Debug)]
struct Case {
    ranks: usize,
    len: usize,
    way: usize,
    seed: u64,
}

impl Case {
    fn check<T: Element>(
        self,
        operator: impl Operator<T> + Copy + 'static,
        from_bits: fn(u64) -> T,
        combine: impl Fn(T, T) -> T,
        finish: impl Fn(T) -> T,
    ) {
        let input = |rank: usize| {
            (0..self.len).map(|i| from_bits(scramble(self.seed ^ (i * 64 + rank) as u64))).collect()
        };
        let inputs: Vec<Vec<T>> = (0..self.ranks).map(input).collect();
        let expected: Vec<_> = reference_of(&inputs, combine).into_iter().map(finish).collect();
        let ways = Way::in_tree_order(self.ranks);
        // The first ten are the allreduces.
        let chosen = [ways[self.way % 10], ways[self.way % ways.len()]];
        on_both(self.ranks, |world| {
            chosen.iter().for_each(|way| {
                way.check_blocking(world, &inputs[world.rank()], operator, &expected)
            });
        });
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 120,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn real_runs_match_the_reference_bit_for_bit(
        ranks in 1..=13_usize,
        len in prop_oneof![0..40_usize, 0..5000_usize, 0..300_000_usize],
        way in 0..10_000_usize,
        seed: u64,
        kind in 0..6,
    ) {
        let case = Case { ranks, len, way, seed };
        let real = |bits: u64| (bits % 2001) as f64 * 1.37_f64.powi((bits >> 20) as i32 % 16) - 900.0;
        match kind {
            0 => case.check(Sum, |bits| (bits as i32 >> (bits >> 40 & 15)) as f32, |a, b| a + b, |sum| sum),
            1 => case.check(Mean, real, |a, b| a + b, |sum| sum / ranks as f64),
            2 => case.check(Sum, |bits| f16::from_bits(bits as u16 & 0xdfff), |a, b| a + b, |sum| sum),
            3 => case.check(Max, |bits| bits as i16, i16::max, |max| max),
            4 => case.check(Xor, |bits| bits % 2 == 1, |a, b| a != b, |odd| odd),
            _ => case.check(op::from_fn(append), |bits| [bits, bits >> 9 | 1], append, |all| all),
        }
    }
}
