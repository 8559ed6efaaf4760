//! The operators that reductions combine elements with.
//!
//! | Operator | Integers | Floats | `bool` |
//! | --- | --- | --- | --- |
//! | [`Sum`], [`Product`] | wrap | yes | |
//! | [`Min`], [`Max`] | yes | propagate NaN; -0 is below +0 | yes |
//! | [`Mean`] | | yes | |
//! | [`BitAnd`], [`BitOr`], [`BitXor`] | yes | | yes |
//! | [`And`], [`Or`], [`Xor`] | non-zero is true; results are 0 or 1 | | yes |
//!
//! [`Sum`], [`Product`] and [`Mean`] also take [`Complex`](crate::Complex) numbers. [`MinLoc`] and
//! [`MaxLoc`] take [`Located`] values, and a tuple of operators takes a [`Fused2`] or the like. For
//! anything else there are [`from_fn`] and [`Reducer`].
//!
//! `f16` and `bf16` combine in `f32`, and round after each combination. A pairing that the table
//! leaves empty does not compile:
//!
//! ```compile_fail,E0277
//! # let mut world = raben::Communicator::from_env().unwrap();
//! world.allreduce(&mut [1.0_f32], raben::op::BitAnd);
//! ```
//!
//! ```compile_fail,E0277
//! # let mut world = raben::Communicator::from_env().unwrap();
//! world.allreduce(&mut [true], raben::op::Sum);
//! ```

mod built_in;
mod compound;
mod float;
mod names;
mod reduction;

pub use built_in::{And, BitAnd, BitOr, BitXor, Max, Mean, Min, Or, Product, Sum, Xor};

pub use compound::{Fused2, Fused3, Fused4, Located, MaxLoc, MinLoc};
pub use names::{BuiltIn, Type};
pub(crate) use reduction::Chosen;
pub use reduction::Reduction;

use crate::Element;

/// A way to combine two elements. It should be associative, and need not commute.
#[diagnostic::on_unimplemented(message = "`{Self}` is not an operator on `{T}`")]
pub trait Operator<T: Element>: Send + Sync {
    /// Whether algorithms that reorder operands may use it.
    const COMMUTES: bool = false;

    /// Whether it gives the same bits in any grouping. If it also commutes, and hosts take turns in
    /// the ranks' order, each host's operands are combined before they cross a link.
    const IS_EXACT: bool = false;

    /// Whether [`finish`](Self::finish) does anything.
    const FINISHES: bool = false;

    /// What errors call it. Ranks whose operators have different names disagree.
    fn name() -> String {
        std::any::type_name::<Self>().into()
    }

    /// Combines the value of some ranks with that of the ranks just above them.
    fn combine(&self, left: T, right: T) -> T;

    /// Turns the total over all `ranks` into the result.
    fn finish(&self, total: T, ranks: usize) -> T {
        let _ = ranks;
        total
    }

    /// What a GPU, or the kernel for half floats, can run in its place.
    #[doc(hidden)]
    fn built_in() -> Option<(Type, BuiltIn)> {
        None
    }
}

/// An operator on a type of your own, which folds one value into another.
///
/// ```
/// use bytemuck::{Pod, Zeroable};
///
/// #[derive(Clone, Copy, Pod, Zeroable)]
/// #[repr(C)]
/// struct Histogram([u32; 1024]);
///
/// struct Merge;
///
/// impl raben::op::Reducer for Merge {
///     type Element = Histogram;
///
///     fn reduce(&self, left: &mut Histogram, right: &Histogram) {
///         left.0.iter_mut().zip(right.0).for_each(|(left, right)| *left += right);
///     }
/// }
///
/// raben::threads(3, |mut world| {
///     let mut counts = [Histogram([1; 1024])];
///     world.allreduce(&mut counts, Merge)?;
///     assert_eq!(counts[0].0, [3; 1024]);
///     Ok(())
/// })?;
/// # Ok::<(), raben::Error>(())
/// ```
pub trait Reducer: Send + Sync {
    /// What it combines.
    type Element: Element;

    /// Folds in `right`, which comes from the ranks just above those of `left`.
    fn reduce(&self, left: &mut Self::Element, right: &Self::Element);
}

impl<R: Reducer> Operator<R::Element> for R {
    #[inline(always)]
    fn combine(&self, mut left: R::Element, right: R::Element) -> R::Element {
        self.reduce(&mut left, &right);
        left
    }
}

/// The operator of a call that only moves elements.
pub(crate) struct Keep;

impl<T: Element> Operator<T> for Keep {
    fn name() -> String {
        "no operator".into()
    }

    fn combine(&self, left: T, _: T) -> T {
        left
    }
}

/// An operator made from a function. The left operand always comes from the lower ranks.
///
/// ```
/// // Each rank has a digit and its base. Appending is associative, but does not commute.
/// let append = |[a, p]: [u64; 2], [b, q]: [u64; 2]| [a * q + b, p * q];
/// let numbers = raben::threads(3, |mut world| {
///     let mut digit = [[world.rank() as u64 + 1, 10]];
///     world.allreduce(&mut digit, raben::op::from_fn(append))?;
///     Ok(digit[0][0])
/// })?;
/// assert_eq!(numbers, [123; 3]);
/// # Ok::<(), raben::Error>(())
/// ```
pub fn from_fn<T: Element, F: Fn(T, T) -> T + Send + Sync>(combine: F) -> FromFn<F> {
    FromFn(combine)
}

/// The operator that [`from_fn`] makes.
#[derive(Clone, Copy, Debug)]
pub struct FromFn<F>(F);

impl<T: Element, F: Fn(T, T) -> T + Send + Sync> Operator<T> for FromFn<F> {
    fn name() -> String {
        "from_fn".into()
    }

    #[inline(always)]
    fn combine(&self, left: T, right: T) -> T {
        self.0(left, right)
    }
}
