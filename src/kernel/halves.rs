//! Runs an operator of `f32` on 16-bit floats, which are converted many at a time.

use super::{Bytes, Kernel, LINE, Level, Pass, combine_at};
use crate::op::{BuiltIn, Max, Mean, Min, Operator, Product, Sum, Type};
use bytemuck::Pod;
use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use std::cell::Cell;
use std::marker::PhantomData;

/// The kernel that takes the place of the plain loop for a built-in reduction, if there is one.
#[inline(always)]
pub(super) fn kernel((element, operator): (Type, BuiltIn)) -> Option<&'static dyn Kernel> {
    match element {
        Type::F16 => kernel_on::<f16>(operator),
        Type::Bf16 => kernel_on::<bf16>(operator),
        _ => None,
    }
}

#[inline(always)]
fn kernel_on<H: Half>(operator: BuiltIn) -> Option<&'static dyn Kernel> {
    Some(match operator {
        BuiltIn::Sum => &Widened(Sum, PhantomData::<H>),
        BuiltIn::Product => &Widened(Product, PhantomData::<H>),
        BuiltIn::Min => &Widened(Min, PhantomData::<H>),
        BuiltIn::Max => &Widened(Max, PhantomData::<H>),
        BuiltIn::Mean => &Widened(Mean, PhantomData::<H>),
        _ => return None,
    })
}

struct Widened<H, O>(O, PhantomData<H>);

trait Half: 'static {
    /// Those that are converted together. They fit in a cache line.
    type Several: Pod + Send + Sync;

    /// Rounds to the nearest, and ties to even.
    fn apply(operator: &impl Fn(f32, f32) -> f32, operands: [Self::Several; 2]) -> Self::Several;
}

impl<H: Half, O: Operator<f32>> Kernel for Widened<H, O> {
    fn combine(&self, level: Level, pass: &Pass) {
        in_f32::<H>(
            level,
            #[inline(always)]
            |left, right| self.0.combine(left, right),
            pass,
        );
    }

    fn finish(&self, level: Level, totals: &mut [u8], ranks: usize) {
        if const { O::FINISHES } {
            in_f32::<H>(
                level,
                #[inline(always)]
                |total, _| self.0.finish(total, ranks),
                &Pass::over(totals),
            );
        }
    }
}

#[inline(always)]
fn in_f32<H: Half>(level: Level, operator: impl Fn(f32, f32) -> f32, pass: &Pass) {
    let on_several = std::convert::identity(
        #[inline(always)]
        |left, right| H::apply(&operator, [left, right]),
    );
    combine_at(level, on_several, pass);

    // The last few are padded.
    let (len, size) = (pass.result.len(), size_of::<H::Several>());
    let rest = len - len % size..len;
    if !rest.is_empty() {
        let [left, result] = [pass.left, pass.right].map(|operand| {
            let padded = [const { Cell::new(0) }; LINE];
            operand.slice(rest.clone()).copy_to(&padded[..rest.len()]);
            padded
        });
        let (left, result) = (Bytes::from(&left[..size]), &result[..size]);
        combine_at(level, on_several, &Pass { left, right: result.into(), result, copy: None });
        for place in pass.copy.into_iter().chain([pass.result]) {
            Bytes::from(&result[..rest.len()]).copy_to(&place[rest.clone()]);
        }
    }
}

impl Half for f16 {
    type Several = [Self; 32];

    /// `half` looks for the processor's conversions at each call.
    #[inline(always)]
    fn apply(
        operator: &impl Fn(f32, f32) -> f32,
        [mut halves, others]: [[Self; 32]; 2],
    ) -> [Self; 32] {
        let (mut left, mut right) = ([0.0; 32], [0.0; 32]);
        halves.convert_to_f32_slice(&mut left);
        others.convert_to_f32_slice(&mut right);
        for (left, right) in left.iter_mut().zip(right) {
            *left = operator(*left, right);
        }
        halves.convert_from_f32_slice(&left);
        halves
    }
}

impl Half for bf16 {
    /// Two that stay in their word need no shuffles.
    type Several = u32;

    #[inline(always)]
    fn apply(operator: &impl Fn(f32, f32) -> f32, [left, right]: [u32; 2]) -> u32 {
        const UPPER: u32 = 0xffff_0000;
        let on_upper = |left: u32, right: u32| {
            let bits =
                operator(f32::from_bits(left & UPPER), f32::from_bits(right & UPPER)).to_bits();
            // A NaN has an operand's payload or none, so its lower half is zero and cannot carry.
            bits.wrapping_add(0x7fff + (bits >> 16 & 1)) & UPPER
        };
        on_upper(left, right) | on_upper(left << 16, right << 16) >> 16
    }
}
