//! Values at the edges of each type, by every algorithm, on both transports.

use crate::common::{Way, on_both, reference_of, scramble};
use raben::op::*;
use raben::{Element, bf16, f16};
use std::time::Duration;

/// Long enough for a vector body and a tail, whatever the type.
const LEN: usize = 67;

fn expect<T: Element>(operands: &[T], operator: impl Operator<T> + Copy + 'static, expected: T) {
    on_both(operands.len(), |world| {
        for way in Way::all(operands.len()) {
            way.check_blocking(world, &[operands[world.rank()]; LEN], operator, &[expected; LEN]);
        }
    });
}

#[test]
fn integers_wrap() {
    expect(&[200_u8, 100], Sum, 44);
    expect(&[16384_i16, 16384], Sum, -32768);
    expect(&[1_u32 << 31, 3], Product, 1 << 31);
}

#[test]
fn min_and_max_respect_the_sign() {
    macro_rules! unsigned {
        ($($t:ty),*) => {$(
            expect(&[0, <$t>::MAX], Min, 0);
            expect(&[0, <$t>::MAX], Max, <$t>::MAX);
        )*};
    }
    unsigned!(u8, u16, u32, u64, u128, usize);
    expect(&[-1_i64, 1], Min, -1);
    expect(&[-1_i64, 1], Max, 1);
}

#[test]
fn min_and_max_propagate_nan_and_order_the_zeros() {
    on_both(4, |world| {
        for (way, rotation) in Way::all(4).into_iter().flat_map(|way| (0..4).map(move |r| (way, r)))
        {
            let input = [[1.0, f32::NAN, 3.0, 4.0][(world.rank() + rotation) % 4]; LEN];
            let results =
                [way.run::<false, _>(world, &input, Min), way.run::<false, _>(world, &input, Max)];
            assert!(results.iter().flatten().flatten().all(|value| value.is_nan()), "{way:?}");
        }
    });
    for zeros in [[0.0_f32, -0.0], [-0.0, 0.0]] {
        expect(&zeros, Min, -0.0);
        expect(&zeros, Max, 0.0);
    }
}

#[test]
fn float_sums_have_the_trees_bits_whoever_is_late() {
    for ranks in 3..=7 {
        for len in [1, 1000, 1 << 20] {
            let value = |rank: usize, index: usize| {
                [1e8_f32, 1.0, -1e8, 1.0, 3.5][(rank + index / 7 * rank) % 5]
            };
            let inputs: Vec<Vec<_>> =
                (0..ranks).map(|r| (0..len).map(|i| value(r, i)).collect()).collect();
            let expected = reference_of(&inputs, |a, b| a + b);
            on_both(ranks, |world| {
                let few_roots = |way: &Way| {
                    len < 1 << 20 || way.root.is_none_or(|root| root == 1 && ranks == 5)
                };
                for (call, way) in
                    (0..).zip(Way::in_tree_order(ranks).into_iter().filter(few_roots))
                {
                    // Some delays outlast the others' spinning, so that they sleep.
                    let delay = scramble(call * 8 + world.rank() as u64) % 10_000;
                    std::thread::sleep(Duration::from_micros(delay.saturating_sub(8000)));
                    way.check(world, &inputs[world.rank()], Sum, &expected);
                }
            });
        }
    }
}

#[test]
fn half_floats_round_at_every_node() {
    let half = f16::from_f32;
    expect(&[half(2048.0), half(1.0)], Sum, half(2048.0));
    expect(&[half(2048.0), half(3.0)], Sum, half(2052.0));
    expect(&[half(65504.0), half(65504.0)], Sum, f16::INFINITY);
    on_both(3, |world| {
        let input = [bf16::from_f32([256.0, 1.0, 1.0][world.rank()])];
        for way in Way::in_tree_order(3) {
            way.check(world, &input, Sum, &[bf16::from_f32(256.0)]);
        }
    });
}

#[test]
fn the_mean_divides_once() {
    for ranks in [1, 3, 5, 7, 15] {
        let operands: Vec<_> = (1..=ranks).map(f64::from).collect();
        expect(&operands, Mean, f64::from(ranks + 1) / 2.0);
    }
    expect(&[1.0, 2.0, 4.0].map(f16::from_f32), Mean, f16::from_f32(7.0 / 3.0));
}

#[test]
fn logic() {
    expect(&[true, true, false], And, false);
    expect(&[false, false, true], Or, true);
    expect(&[true, true, true], Xor, true);
    expect(&[2_i32, 4, -8], And, 1);
    expect(&[2_u8], Or, 1);
}
