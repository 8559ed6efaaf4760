//! The element types and the operators that can be named at run time.

use crate::Error;
use std::fmt;
use std::str::FromStr;

macro_rules! named {
    ($(#[$doc:meta])* $list:ident, $what:literal { $($variant:ident $name:literal)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum $list {
            $(#[doc = concat!("`", $name, "`")] $variant,)*
        }

        impl $list {
            /// All of them.
            pub const ALL: &[Self] = &[$(Self::$variant),*];
        }

        impl fmt::Display for $list {
            fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str(match self { $(Self::$variant => $name,)* })
            }
        }

        impl FromStr for $list {
            type Err = Error;

            fn from_str(name: &str) -> Result<Self, Error> {
                const NAMES: &[&str] = &[$($name),*];
                let found = NAMES.iter().position(|one| one.eq_ignore_ascii_case(name.trim()));
                found.map(|at| Self::ALL[at]).ok_or_else(|| crate::settings::invalid($what, name, &NAMES.join(", ")))
            }
        }
    };
}

named! {
    /// The element types that the built-in operators take.
    Type, "type" {
        U8 "u8" U16 "u16" U32 "u32" U64 "u64" I8 "i8" I16 "i16" I32 "i32" I64 "i64"
        F16 "f16" Bf16 "bf16" F32 "f32" F64 "f64" ComplexF32 "complex-f32" ComplexF64 "complex-f64" Bool "bool"
    }
}

named! {
    /// The built-in operators. With `min-loc` and `max-loc`, each value has an `i32` index after it.
    BuiltIn, "operator" {
        Sum "sum" Product "product" Min "min" Max "max" Mean "mean" MinLoc "min-loc" MaxLoc "max-loc"
        BitAnd "bit-and" BitOr "bit-or" BitXor "bit-xor" And "and" Or "or" Xor "xor"
    }
}
