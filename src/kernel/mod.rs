//! The loop that combines two vectors, compiled for each vector level and chosen at run time.

#![allow(unsafe_code)]

mod bytes;
mod foreign;
mod halves;
mod level;

pub(crate) use bytes::{Bytes, writable_bytes};
pub(crate) use foreign::Foreign;
pub(crate) use level::Level;
pub use level::vector_level;

use crate::element::{Element, normalised};
use crate::op::Operator;
use crate::signature::ReductionId;
use level::Instructions;
use raben_transport::interleave;
use std::cell::Cell;
use std::marker::PhantomData;
use std::ptr::NonNull;
use std::slice;

const LINE: usize = 64;

/// Two operands of one length, and the one or two places that their combination goes.
#[derive(Clone, Copy)]
pub(crate) struct Pass<'a> {
    pub left: Bytes<'a>,
    pub right: Bytes<'a>,
    pub result: &'a [Cell<u8>],
    pub copy: Option<&'a [Cell<u8>]>,
}

impl<'a> Pass<'a> {
    /// The bytes are both operands and the result.
    #[inline(always)]
    fn over(bytes: &'a mut [u8]) -> Self {
        let result = Cell::from_mut(bytes).as_slice_of_cells();
        Self { left: result.into(), right: result.into(), result, copy: None }
    }
}

/// An operator on one element type, as the engine sees it.
pub(crate) trait Kernel {
    fn combine(&self, level: Level, pass: &Pass);

    /// Turns the totals over all `ranks` into results.
    fn finish(&self, _: Level, _totals: &mut [u8], _ranks: usize) {}
}

/// What a call combines its elements with, whether or not their type is known when compiling.
pub(crate) trait Combines: Send {
    /// With the bytes in an element if the id does not tell, and otherwise zero.
    fn id(&self) -> (ReductionId, u32);

    fn kernel(&self) -> &dyn Kernel;
}

pub(crate) struct Typed<T, O>(O, PhantomData<fn(T) -> T>);

impl<T, O> Typed<T, O> {
    pub const fn new(operator: O) -> Self {
        Self(operator, PhantomData)
    }
}

impl<T: Element, O: Operator<T>> Typed<T, O> {
    #[inline(always)]
    fn widened() -> Option<&'static dyn Kernel> {
        if const { size_of::<T>() == 2 } { halves::kernel(O::built_in()?) } else { None }
    }
}

impl<T: Element, O: Operator<T>> Combines for Typed<T, O> {
    #[inline]
    fn id(&self) -> (ReductionId, u32) {
        (ReductionId::of::<T, O>(), 0)
    }

    #[inline]
    fn kernel(&self) -> &dyn Kernel {
        if size_of::<Self>() > 0 {
            return self;
        }
        // A pointer into the call would keep all of the call out of registers.
        // SAFETY: there is such a value, and one without bytes is at any aligned address.
        unsafe { NonNull::<Self>::dangling().as_ref() }
    }
}

impl<T: Element, O: Operator<T>> Kernel for Typed<T, O> {
    fn combine(&self, level: Level, pass: &Pass) {
        if let Some(widened) = Self::widened() {
            return widened.combine(level, pass);
        }
        combine_at(
            level,
            #[inline(always)]
            |left, right| self.0.combine(left, right),
            pass,
        );
    }

    fn finish(&self, level: Level, totals: &mut [u8], ranks: usize) {
        if let Some(widened) = Self::widened() {
            return widened.finish(level, totals, ranks);
        }
        // A constant, so that the loop is compiled only for the operators that need it.
        if const { O::FINISHES } {
            combine_at(
                level,
                #[inline(always)]
                |total, _| self.0.finish(total, ranks),
                &Pass::over(totals),
            );
        }
    }
}

#[inline(always)]
fn combine_at<T: Element>(level: Level, operator: impl Fn(T, T) -> T, pass: &Pass) {
    let operator = &operator;
    match level.0 {
        Instructions::Baseline => combine_baseline(operator, pass),
        #[cfg(target_arch = "x86_64")]
        // SAFETY: a `Level` exists only for instructions that were detected.
        Instructions::Avx2 => unsafe { combine_avx2(operator, pass) },
        #[cfg(target_arch = "x86_64")]
        // SAFETY: as above.
        Instructions::Avx512 => unsafe { combine_avx512(operator, pass) },
    }
}

/// Inlined, it would have every level save the registers that it needs.
#[inline(never)]
fn combine_baseline<T: Element>(operator: &impl Fn(T, T) -> T, pass: &Pass) {
    combine(operator, pass);
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2,f16c")]
fn combine_avx2<T: Element>(operator: &impl Fn(T, T) -> T, pass: &Pass) {
    combine(operator, pass);
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx512bw,avx512dq,avx512vl")]
fn combine_avx512<T: Element>(operator: &impl Fn(T, T) -> T, pass: &Pass) {
    combine(operator, pass);
}

/// A cache line at a time, then the rest in groups that halve.
#[inline(always)]
fn combine<T: Element>(operator: &impl Fn(T, T) -> T, &pass: &Pass) {
    // A copy, which no store can change.
    let pass = &pass;
    let at = in_groups::<T, 64>(operator, pass, 0);
    let at = in_groups::<T, 32>(operator, pass, at);
    let at = in_groups::<T, 16>(operator, pass, at);
    let at = in_groups::<T, 8>(operator, pass, at);
    let at = in_groups::<T, 4>(operator, pass, at);
    let at = in_groups::<T, 2>(operator, pass, at);
    in_groups::<T, 1>(operator, pass, at);
}

/// Combines whole groups of `N` from byte `at` on, and returns where it stopped.
#[inline(always)]
fn in_groups<T: Element, const N: usize>(
    operator: &impl Fn(T, T) -> T,
    pass: &Pass,
    at: usize,
) -> usize {
    // Constants, so that only what is used is compiled.
    if const { size_of::<T>() == 0 || N > 1 && N * size_of::<T>() > LINE } {
        return at;
    }
    let (Pass { left, right, result, copy }, bytes) = (*pass, N * size_of::<T>());
    let len = result.len();
    assert!(left.len == len && right.len == len && copy.map_or(len, <[_]>::len) == len);
    if len - at < bytes {
        return at;
    }
    // Groups of twice the size have left no more than one.
    let groups = if const { 2 * N * size_of::<T>() <= LINE } { 1 } else { (len - at) / bytes };
    let visit = |copy| {
        #[inline(always)]
        move |group: usize| {
            // SAFETY: all have `len` bytes, and each of the groups ends within those.
            unsafe { one_group::<T, N>(operator, &Pass { copy, ..*pass }, at + group * bytes) }
        }
    };
    if const { 2 * N * size_of::<T>() <= LINE } {
        visit(copy)(0);
    } else if copy.is_none() {
        // A loop of its own, so that neither has a branch in it.
        interleave(groups, visit(None));
    } else {
        interleave(groups, visit(copy));
    }
    at + groups * bytes
}

/// A group is read before any of it is written, so the compiler can vectorise it whatever overlaps.
///
/// # Safety
/// Each side of the pass has `N` elements from byte `at` on.
#[inline(always)]
unsafe fn one_group<T: Element, const N: usize>(
    operator: &impl Fn(T, T) -> T,
    &Pass { left, right, result, copy }: &Pass,
    at: usize,
) {
    let (mut group, size) = ([T::zeroed(); N], size_of::<T>());
    for (index, element) in group.iter_mut().enumerate() {
        let [left, right] = [left.start, right.start].map(|start| {
            // SAFETY: the group is in bounds, and nothing writes the bytes while this slice lives.
            normalised(unsafe { slice::from_raw_parts(start.add(at + index * size), size) })
        });
        *element = operator(left, right);
    }
    let store = |cells: &[Cell<u8>]| {
        // SAFETY: it is in bounds, and cells may be written through a shared reference.
        unsafe { cells.as_ptr().add(at).cast_mut().cast::<[T; N]>().write_unaligned(group) }
    };
    store(result);
    if let Some(copy) = copy {
        store(copy);
    }
}

#[cfg(test)]
mod tests;
