//! Every operator and type, at every vector level, against a plain scalar reference.

use super::*;
use crate::op::*;
use half::{bf16, f16};

/// Random bits, with enough 0x00, 0x7f, 0x80 and 0xff to make zeros, limits, infinities and NaNs.
fn noise(seed: u64, len: usize) -> Vec<u8> {
    let mut state = seed;
    let mut bytes = Vec::new();
    while bytes.len() < len {
        state =
            state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        let [.., value, repeats, kind] = state.to_le_bytes();
        match [0x00, 0x00, 0x01, 0x7f, 0x80, 0xff].get(usize::from(kind % 12)) {
            Some(&special) => bytes.extend(vec![special; 1 + usize::from(repeats % 8)]),
            None => bytes.push(value),
        }
    }
    bytes[..len].to_vec()
}

/// Only this much is compiled for each type and operator.
fn check<T: Element + PartialEq, O: Operator<T>>(operator: O, reference: impl Fn(T, T) -> T) {
    let is_right = |[left, right, got]: [&[u8]; 3]| {
        let (want, is_nan) = (reference(normalised(left), normalised(right)), |it: T| it.ne(&it));
        got == bytemuck::bytes_of(&want) || is_nan(want) && is_nan(normalised(got))
    };
    check_kernel(&Typed::new(operator), (&O::name(), size_of::<T>()), &is_right);
}

#[inline(never)]
fn check_kernel(
    kernel: &dyn Kernel,
    (name, size): (&str, usize),
    is_right: &dyn Fn([&[u8]; 3]) -> bool,
) {
    for level in Level::available() {
        for (case, len) in [0, 1, 3, 15, 16, 17, 63, 64, 67, 129, 5000].into_iter().enumerate() {
            // The offsets put each buffer at an odd address, and leave guard bytes around it.
            let inside = |offset: usize| offset..offset + len * size;
            let before = [1, 2, 3].map(|seed| noise(seed + 3 * case as u64, len * size + 8));
            let [lefts, rights] = [0, 1].map(|buffer| &before[buffer][inside(buffer + 1)]);

            for (result, copy) in [(2, None), (0, None), (1, Some(2)), (2, Some(0)), (0, Some(1))] {
                let mut after = before.clone();
                let cells =
                    after.each_mut().map(|b| Cell::from_mut(&mut b[..]).as_slice_of_cells());
                let place = |buffer: usize| &cells[buffer][inside(buffer + 1)];
                let (left, right) = (place(0).into(), place(1).into());
                let pass = Pass { left, right, result: place(result), copy: copy.map(place) };
                kernel.combine(level, &pass);

                for buffer in copy.into_iter().chain([result]) {
                    let written = &mut after[buffer][inside(buffer + 1)];
                    let operands = lefts.chunks(size).zip(rights.chunks(size));
                    for ((left, right), got) in operands.zip(written.chunks(size)) {
                        let all = [left, right, got];
                        assert!(
                            is_right(all),
                            "{name} at {level:?}, with its result last: {all:?}"
                        );
                    }
                    written.copy_from_slice(&before[buffer][inside(buffer + 1)]);
                }
                assert_eq!(after, before, "{name} at {level:?} wrote out of place");
            }
        }
    }
}

macro_rules! check_integers {
    ($($t:ty),*) => {$(
        check(Sum, |a: $t, b| a.overflowing_add(b).0);
        check(Product, |a: $t, b| a.overflowing_mul(b).0);
        check(Min, |a: $t, b| if a < b { a } else { b });
        check(Max, |a: $t, b| if a < b { b } else { a });
        check(BitAnd, |a: $t, b| a & b);
        check(BitOr, |a: $t, b| a | b);
        check(BitXor, |a: $t, b| a ^ b);
        check(And, |a: $t, b| <$t>::from(a != 0 && b != 0));
        check(Or, |a: $t, b| <$t>::from(a != 0 || b != 0));
        check(Xor, |a: $t, b| <$t>::from((a == 0) != (b == 0)));
    )*};
}

macro_rules! check_floats {
    ($($t:ty),*) => {$(
        let or_nan = |a: $t, b: $t, pick| if a.is_nan() || b.is_nan() { <$t>::NAN } else { pick };
        check(Sum, |a: $t, b| a + b);
        check(Mean, |a: $t, b| a + b);
        check(Product, |a: $t, b| a * b);
        check(Min, |a: $t, b| or_nan(a, b, std::cmp::min_by(a, b, <$t>::total_cmp)));
        check(Max, |a: $t, b| or_nan(a, b, std::cmp::max_by(a, b, <$t>::total_cmp)));
    )*};
}

#[test]
fn integers() {
    check_integers!(u8, i32);
    // They take long to compile, so only the optimised build in `.ci/run` asks for them.
    if const { option_env!("RABEN_TEST_EVERY_WIDTH").is_some() } {
        check_integers!(i8, i16, i64, i128, isize, u16, u32, u64, u128, usize);
    }
}

#[test]
fn floats() {
    check_floats!(f16, bf16, f32, f64);
}

/// Every value meets enough others to reach ties, subnormals and overflow.
fn check_every_half<H: Element + bytemuck::Pod + Into<f32>>(operator: impl Operator<H> + Copy) {
    let all: Vec<H> = (0..=u16::MAX).map(bytemuck::cast).collect();
    let canonical = |half: H| Some(half.into()).filter(|wide| !wide.is_nan()).map(f32::to_bits);
    for (level, offset) in
        Level::available().flat_map(|level| [0, 1, 0x0481, 0x7ffd].map(|it| (level, it)))
    {
        let mut totals = all.clone();
        totals.rotate_left(offset);
        let expected: Vec<_> = (all.iter().zip(&totals))
            .map(|(&left, &right)| canonical(operator.finish(operator.combine(left, right), 3)))
            .collect();
        let (kernel, bytes) = (Typed::new(operator), bytemuck::cast_slice_mut(&mut totals));
        kernel.combine(
            level,
            &Pass { left: bytemuck::cast_slice::<H, u8>(&all).into(), ..Pass::over(bytes) },
        );
        kernel.finish(level, bytes, 3);
        assert!(totals.into_iter().map(canonical).eq(expected), "at {level:?}, {offset} apart");
    }
}

#[test]
fn vectors_of_halves_round_as_single_ones_do() {
    macro_rules! check_operators {
        ($($operator:ident),*) => {$(
            check_every_half::<f16>($operator);
            check_every_half::<bf16>($operator);
        )*};
    }
    check_operators!(Sum, Product, Min, Max, Mean);
}

#[test]
fn bools() {
    check(And, |a, b| a && b);
    check(BitAnd, |a, b| a && b);
    check(Min, |a, b| a && b);
    check(Or, |a, b| a || b);
    check(BitOr, |a, b| a || b);
    check(Max, |a, b| a || b);
    check(Xor, |a: bool, b| a != b);
    check(BitXor, |a: bool, b| a != b);
}

#[test]
fn functions_on_elements_of_odd_sizes() {
    fn left_then_right<const N: usize>(a: [u8; N], b: [u8; N]) -> [u8; N] {
        std::array::from_fn(|at| a[at].wrapping_mul(3).wrapping_sub(b[N - 1 - at]))
    }
    check(from_fn(left_then_right::<3>), left_then_right);
    check(from_fn(left_then_right::<12>), left_then_right);
    check(from_fn(left_then_right::<100>), left_then_right);
}
