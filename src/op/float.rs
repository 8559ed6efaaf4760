//! Floating-point steps without branches, so that loops over them vectorise.

use half::{bf16, f16};
use std::ops::{Div, Neg};

pub(super) trait Float:
    Copy + PartialOrd + Neg<Output = Self> + Div<Output = Self> + From<f32>
{
    fn or_bits(self, other: Self) -> Self;
}

impl Float for f32 {
    #[inline(always)]
    fn or_bits(self, other: Self) -> Self {
        Self::from_bits(self.to_bits() | other.to_bits())
    }
}

impl Float for f64 {
    #[inline(always)]
    fn or_bits(self, other: Self) -> Self {
        Self::from_bits(self.to_bits() | other.to_bits())
    }
}

/// The two picks differ only for a NaN or for opposite zeros, where their union is NaN or -0.
#[inline(always)]
pub(super) fn minimum<F: Float>(a: F, b: F) -> F {
    (if a < b { a } else { b }).or_bits(if b < a { b } else { a })
}

#[inline(always)]
pub(super) fn maximum<F: Float>(a: F, b: F) -> F {
    -minimum(-a, -b)
}

#[inline(always)]
pub(super) fn divide<F: Float>(total: F, ranks: f32) -> F {
    total / ranks.into()
}

/// A 16-bit float, which computes as an `f32` and rounds to the nearest, ties to even.
pub(super) trait Half {
    fn widen(self) -> f32;
    fn narrow(wide: f32) -> Self;
}

impl Half for bf16 {
    #[inline(always)]
    fn widen(self) -> f32 {
        f32::from_bits(u32::from(self.to_bits()) << 16)
    }

    #[inline(always)]
    fn narrow(wide: f32) -> Self {
        let rounded = shift_to_even(wide.to_bits(), 16);
        Self::from_bits(if wide.is_nan() { Self::NAN.to_bits().into() } else { rounded } as u16)
    }
}

/// The difference between the two types' exponent biases, in place in an `f32`.
const REBIAS: u32 = (127 - 15) << 23;

/// `half` tests for the processor's conversions at every element, which rules out vectors.
impl Half for f16 {
    #[inline(always)]
    fn widen(self) -> f32 {
        let (sign, magnitude) =
            (u32::from(self.to_bits() & 0x8000), u32::from(self.to_bits() & 0x7fff));
        let subnormal =
            (magnitude as i32 as f32 * Self::MIN_POSITIVE_SUBNORMAL.to_f32_const()).to_bits();
        let normal = (magnitude << 13) + if magnitude >= 0x7c00 { 2 * REBIAS } else { REBIAS };
        f32::from_bits(sign << 16 | if magnitude < 0x0400 { subnormal } else { normal })
    }

    #[inline(always)]
    fn narrow(wide: f32) -> Self {
        let (sign, magnitude) = (wide.to_bits() >> 16 & 0x8000, wide.abs());
        // Next to 0.5, the last place of an `f32` is the least `f16`, so the addition rounds.
        let subnormal = (magnitude + 0.5).to_bits().wrapping_sub(0.5_f32.to_bits());
        let normal = shift_to_even(magnitude.to_bits().wrapping_sub(REBIAS), 13).min(0x7c00);
        let is_subnormal = magnitude < Self::MIN_POSITIVE.to_f32_const();
        let finite = if is_subnormal { subnormal } else { normal };
        Self::from_bits((sign | if wide.is_nan() { 0x7e00 } else { finite }) as u16)
    }
}

#[inline(always)]
fn shift_to_even(bits: u32, shift: u32) -> u32 {
    bits.wrapping_add((1 << (shift - 1)) - 1 + (bits >> shift & 1)) >> shift
}

#[cfg(test)]
mod tests {
    use super::*;

    fn same(a: f32, b: f32) -> bool {
        a.to_bits() == b.to_bits() || a.is_nan() && b.is_nan()
    }

    #[test]
    fn every_half_widens_as_the_half_crate_has_it() {
        for bits in 0..=u16::MAX {
            assert!(same(f16::from_bits(bits).widen(), f16::from_bits(bits).to_f32()));
            assert!(same(bf16::from_bits(bits).widen(), bf16::from_bits(bits).to_f32()));
        }
    }

    #[test]
    fn values_around_every_tie_narrow_as_the_half_crate_has_it() {
        for step in 0..1_u32 << 20 {
            for bits in [(step << 12).wrapping_sub(1), step << 12, step << 12 | 1] {
                let wide = f32::from_bits(bits);
                assert!(same(f16::narrow(wide).to_f32(), f16::from_f32(wide).to_f32()), "{wide}");
                assert!(same(bf16::narrow(wide).to_f32(), bf16::from_f32(wide).to_f32()), "{wide}");
            }
        }
    }
}
