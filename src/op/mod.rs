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
mod float;

pub use built_in::{And, BitAnd, BitOr, BitXor, Max, Mean, Min, Or, Product, Sum, Xor};

use crate::Element;

/// A way to combine two elements. It should be associative, and need not commute.
#[diagnostic::on_unimplemented(message = "`{Self}` is not an operator on `{T}`")]
pub trait Operator<T: Element>: Send + Sync {
    /// What errors call it. Ranks whose operators have different names disagree.
    const NAME: &'static str;

    /// Whether algorithms that reorder operands may use it.
    const COMMUTES: bool = false;

    /// Whether [`finish`](Self::finish) does anything.
    const FINISHES: bool = false;

    /// Combines the value of some ranks with that of the ranks just above them.
    fn combine(&self, left: T, right: T) -> T;

    /// Turns the total over all `ranks` into the result.
    fn finish(&self, total: T, ranks: usize) -> T {
        let _ = ranks;
        total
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
    const NAME: &'static str = "from_fn";

    #[inline(always)]
    fn combine(&self, left: T, right: T) -> T {
        self.0(left, right)
    }
}
