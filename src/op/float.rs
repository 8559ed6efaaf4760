//! Floating-point steps without branches, so that loops over them vectorise.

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
