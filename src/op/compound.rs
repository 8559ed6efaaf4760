//! Elements made of several values, and their operators. They are packed, so that no padding travels.

use super::{BuiltIn, Max, Min, Operator, Type};
use bytemuck::{Pod, Zeroable, bytes_of};

/// A value, and where it came from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
#[repr(C, packed)]
pub struct Located<T, I>
where
    T: Copy,
    I: Copy,
{
    value: T,
    index: I,
}

/// The value that [`Min`] picks, with its index. Of equal values, or NaNs, the lowest index wins.
#[derive(Clone, Copy, Debug, Default)]
pub struct MinLoc;

/// The value that [`Max`] picks, with its index. Of equal values, or NaNs, the lowest index wins.
#[derive(Clone, Copy, Debug, Default)]
pub struct MaxLoc;

impl<T: Copy, I: Copy> Located<T, I> {
    /// `value`, found at `index`.
    pub const fn new(value: T, index: I) -> Self {
        Self { value, index }
    }

    /// The value.
    pub const fn value(self) -> T {
        self.value
    }

    /// Where it was found.
    pub const fn index(self) -> I {
        self.index
    }
}

macro_rules! locate {
    ($($name:ident: $pick:ident),*) => {$(
        impl<T: Pod + PartialOrd + Send + Sync, I: Pod + PartialOrd + Send + Sync> Operator<Located<T, I>> for $name
        where
            $pick: Operator<T>,
        {
            const COMMUTES: bool = true;
            const IS_EXACT: bool = $pick::IS_EXACT;

            fn name() -> String {
                stringify!($name).into()
            }

            fn built_in() -> Option<(Type, BuiltIn)> {
                let value = Type::of::<T>().filter(|value| value.can_be_located())?;
                (Type::of::<I>()? == Type::I32).then_some((value, BuiltIn::$name))
            }

            #[inline(always)]
            fn combine(&self, left: Located<T, I>, right: Located<T, I>) -> Located<T, I> {
                let best = $pick.combine(left.value, right.value);
                let is_best = |value: T| (bytes_of(&value) == bytes_of(&best)) | value.partial_cmp(&value).is_none();
                let right_wins = is_best(right.value) & (!is_best(left.value) | (right.index() < left.index()));
                if right_wins { right } else { left }
            }
        }
    )*};
}

locate!(MinLoc: Min, MaxLoc: Max);

macro_rules! fuse {
    ($($(#[$doc:meta])* $name:ident { $($at:tt $value:ident: $part:ident $operator:ident),* })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
        #[repr(C, packed)]
        pub struct $name<$($part),*>($($part),*) where $($part: Copy),*;

        impl<$($part: Copy),*> $name<$($part),*> {
            /// The values, in the order of their operators.
            pub const fn new($($value: $part),*) -> Self {
                Self($($value),*)
            }

            /// The values.
            pub const fn get(self) -> ($($part),*) {
                ($(self.$at),*)
            }
        }

        impl<$($part: Pod + Send + Sync, $operator: Operator<$part>),*> Operator<$name<$($part),*>> for ($($operator),*) {
            const COMMUTES: bool = $($operator::COMMUTES)&&*;
            const IS_EXACT: bool = $($operator::IS_EXACT)&&*;
            const FINISHES: bool = $($operator::FINISHES)||*;

            fn name() -> String {
                format!("({})", [$($operator::name()),*].join(", "))
            }

            #[inline(always)]
            fn combine(&self, left: $name<$($part),*>, right: $name<$($part),*>) -> $name<$($part),*> {
                $name($(self.$at.combine(left.$at, right.$at)),*)
            }

            fn finish(&self, total: $name<$($part),*>, ranks: usize) -> $name<$($part),*> {
                $name($(self.$at.finish(total.$at, ranks)),*)
            }
        }
    )*};
}

fuse! {
    /// Two values, which a pair of operators reduces in one call. Any of them may be fused itself.
    ///
    /// ```
    /// use raben::op::{Fused2, Max, Mean};
    ///
    /// raben::threads(4, |mut world| {
    ///     let mut figures = [Fused2::new(world.rank() as f64, world.rank() as u8)];
    ///     world.allreduce(&mut figures, (Mean, Max))?;
    ///     assert_eq!(figures[0].get(), (1.5, 3));
    ///     Ok(())
    /// })?;
    /// # Ok::<(), raben::Error>(())
    /// ```
    Fused2 { 0 first: A OfA, 1 second: B OfB }
    /// Like [`Fused2`], for three.
    Fused3 { 0 first: A OfA, 1 second: B OfB, 2 third: C OfC }
    /// Like [`Fused2`], for four.
    Fused4 { 0 first: A OfA, 1 second: B OfB, 2 third: C OfC, 3 fourth: D OfD }
}
