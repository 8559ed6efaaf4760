//! The built-in operators, and what each does to each kind of element.

use super::float::{divide, maximum, minimum};
use super::{BuiltIn, Operator, Type};
use half::{bf16, f16};
use num_complex::Complex;

macro_rules! operators {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        $($(#[$doc])* #[derive(Clone, Copy, Debug, Default)] pub struct $name;)*
    };
}

operators! {
    /// Addition. Integers wrap.
    Sum,
    /// Multiplication. Integers wrap.
    Product,
    /// The least value. For floats, NaN if there is one, and -0 is below +0.
    Min,
    /// The greatest value. For floats, NaN if there is one, and +0 is above -0.
    Max,
    /// The sum, divided once by the number of ranks.
    Mean,
    /// Bitwise and.
    BitAnd,
    /// Bitwise or.
    BitOr,
    /// Bitwise exclusive or.
    BitXor,
    /// Whether all are true.
    And,
    /// Whether any is true.
    Or,
    /// Whether an odd number are true.
    Xor,
}

const EXACT: bool = true;
const ROUNDED: bool = false;

/// `Name: combine` or `Name: combine => finish`, for each of some element types.
macro_rules! define {
    ($is_exact:ident [$($element:ty),*] $rules:tt) => { $(define!($is_exact $element $rules);)* };
    ($is_exact:ident $element:ty { $($name:ident: $combine:expr $(=> $finish:expr)?,)* }) => {$(
        impl Operator<$element> for $name {
            const COMMUTES: bool = true;
            const IS_EXACT: bool = $is_exact;

            fn name() -> String {
                stringify!($name).into()
            }

            fn built_in() -> Option<(Type, BuiltIn)> {
                Some((Type::of::<$element>()?, BuiltIn::$name))
            }

            #[inline(always)]
            fn combine(&self, left: $element, right: $element) -> $element {
                apply(left, right, $combine)
            }

            $(
                const FINISHES: bool = true;

                #[inline(always)]
                fn finish(&self, total: $element, ranks: usize) -> $element {
                    apply(total, ranks, $finish)
                }
            )?
        }
    )*};
}

/// Gives the closures below their argument types.
#[inline(always)]
fn apply<T, U>(first: T, second: U, rule: impl Fn(T, U) -> T) -> T {
    rule(first, second)
}

define!(EXACT [i8, i16, i32, i64, i128, isize, u8, u16, u32, u64, u128, usize] {
    Sum: |a, b| a.wrapping_add(b),
    Product: |a, b| a.wrapping_mul(b),
    // A lone rank's value meets no other, and still has to become 0 or 1.
    And: |a, b| ((a != 0) & (b != 0)).into() => |total, _| (total != 0).into(),
    Or: |a, b| ((a != 0) | (b != 0)).into() => |total, _| (total != 0).into(),
    Xor: |a, b| ((a != 0) ^ (b != 0)).into() => |total, _| (total != 0).into(),
});

define!(EXACT [i8, i16, i32, i64, i128, isize, u8, u16, u32, u64, u128, usize, bool] {
    Min: Ord::min,
    Max: Ord::max,
    BitAnd: |a, b| a & b,
    BitOr: |a, b| a | b,
    BitXor: |a, b| a ^ b,
});

define!(EXACT [bool] {
    And: |a, b| a & b,
    Or: |a, b| a | b,
    Xor: |a, b| a ^ b,
});

define!(EXACT [f32, f64] {
    Min: minimum,
    Max: maximum,
});

define!(ROUNDED [f32, f64] {
    Sum: |a, b| a + b,
    Product: |a, b| a * b,
    Mean: |a, b| a + b => |total, ranks| divide(total, ranks as f32),
});

define!(ROUNDED [Complex<f32>, Complex<f64>] {
    Sum: |a, b| a + b,
    Product: |a, b| a * b,
    Mean: |a, b| a + b => |total, n| Complex::new(Mean.finish(total.re, n), Mean.finish(total.im, n)),
});

macro_rules! define_halves {
    ($($half:ident),*) => {$(
        define!(EXACT [$half] {
            Min: |a, b| $half::from_f32(minimum(a.to_f32(), b.to_f32())),
            Max: |a, b| $half::from_f32(maximum(a.to_f32(), b.to_f32())),
        });
        define!(ROUNDED [$half] {
            Sum: |a, b| a + b,
            Product: |a, b| a * b,
            Mean: |a, b| a + b => |total, ranks| $half::from_f32(total.to_f32() / ranks as f32),
        });
    )*};
}

// Vectors of them go through `kernel/halves.rs`, with the same results.
define_halves!(f16, bf16);
