//! Element types and operators that are chosen at run time.

use super::*;
use crate::kernel::{Combines, Foreign, Kernel, Level, Pass, Typed};
use crate::signature::ReductionId;
use crate::{Complex, Error, bf16, f16};
use std::any::TypeId;
use std::borrow::Borrow;
use std::cell::Cell;
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

/// An element type and an operator, as a value, for a [`Dynamic`](crate::call::Dynamic) call. It
/// gives the same bits as the typed call, and one rank may make the one while another makes the other.
#[derive(Clone)]
pub struct Reduction {
    kind: &'static Kind,
    /// The bytes in an element.
    size: usize,
    /// It takes the place of the kind's kernel.
    own: Option<Arc<Foreign>>,
}

/// Held by reference, so that a call which has a [`Reduction`] is quick to make and to move.
struct Kind {
    id: ReductionId,
    /// The bytes in an element, or zero if `id` does not tell.
    size: usize,
    kernel: &'static (dyn Kernel + Sync),
}

/// A table with a row for each kind of type. It is inlined, so only its users compile the kernels.
macro_rules! table {
    ($($($variant:ident $type:ty),* => $operators:tt $located:tt;)*) => {
        impl Type {
            pub(super) fn of<T: 'static>() -> Option<Self> {
                let all = [$($((TypeId::of::<$type>(), Self::$variant),)*)*];
                all.into_iter().find_map(|(id, one)| (id == TypeId::of::<T>()).then_some(one))
            }

            pub(super) fn can_be_located(self) -> bool {
                match self {
                    $($(Self::$variant)|* => table!(@ any $located),)*
                }
            }
        }

        impl Reduction {
            /// A built-in operator, if it takes that type.
            #[inline(always)]
            pub fn new(element: Type, operator: BuiltIn) -> Result<Self, Error> {
                let refusal = || Error::argument(format_args!("`{operator}` is not an operator on {element}"));
                Self::find(element, operator).map(Self::with).ok_or_else(refusal)
            }

            /// For the calls that only move elements.
            #[inline]
            pub fn moving(element: Type) -> Self {
                Self::with(match element {
                    $($(Type::$variant => &const { Kind::of::<$type, Keep>(&Idle) },)*)*
                })
            }

            #[cfg_attr(not(feature = "all-kernels"), inline)]
            fn find(element: Type, operator: BuiltIn) -> Option<&'static Kind> {
                match element {
                    $($(Type::$variant => table!(@ operator, $type, $operators $located),)*)*
                }
            }
        }
    };
    (@ any []) => { false };
    (@ any $some:tt) => { true };
    (@ $chosen:ident, $type:ty, [$($operator:ident)*] [$($located:ident)*]) => {
        match $chosen {
            $(BuiltIn::$operator => Some(Kind::stateless::<$type, $operator>()),)*
            $(BuiltIn::$located => Some(Kind::stateless::<Located<$type, i32>, $located>()),)*
            _ => None,
        }
    };
}

table! {
    U8 u8, U16 u16, U32 u32, U64 u64, I8 i8 => [Sum Product Min Max BitAnd BitOr BitXor And Or Xor] [];
    I16 i16, I32 i32, I64 i64 => [Sum Product Min Max BitAnd BitOr BitXor And Or Xor] [MinLoc MaxLoc];
    F16 f16, Bf16 bf16 => [Sum Product Min Max Mean] [];
    F32 f32, F64 f64 => [Sum Product Min Max Mean] [MinLoc MaxLoc];
    ComplexF32 Complex<f32>, ComplexF64 Complex<f64> => [Sum Product Mean] [];
    Bool bool => [Min Max BitAnd BitOr BitXor And Or Xor] [];
}

impl Reduction {
    /// Any operator that has no state.
    pub fn of<T: Element, O: Operator<T> + Default + 'static>() -> Self {
        Self::with(Kind::stateless::<T, O>())
    }

    /// For the calls that only move elements, of any type of this size.
    #[inline]
    pub fn opaque(size: usize) -> Self {
        Self { kind: &const { Kind { size: 0, ..Kind::of::<u8, Keep>(&Idle) } }, size, own: None }
    }

    /// An operator on elements of `size` bytes. `combine` gets a run of them from the lower ranks
    /// and one from the higher, and leaves the results in the second. Both are aligned to the
    /// greatest power of two that divides `size`, up to 64.
    pub fn from_fn(
        size: usize,
        combine: impl Fn(&[u8], &mut [u8]) + Send + Sync + 'static,
    ) -> Self {
        let kind = &const { Kind { size: 0, ..Kind::of::<u8, FromFn<fn(u8, u8) -> u8>>(&Idle) } };
        Self { kind, size, own: Some(Arc::new(Foreign::new(size, Box::new(combine)))) }
    }

    /// For one made by [`from_fn`](Self::from_fn), the same operator with so many elements counted
    /// as one. A call then never gives it only some of them.
    #[inline]
    pub fn grouped(&self, elements: usize) -> Option<Self> {
        let size = self.own.as_ref().and(self.size.checked_mul(elements))?;
        Some(Self { size, ..self.clone() })
    }

    /// The bytes in one element.
    #[inline]
    pub fn element_size(&self) -> usize {
        self.size
    }

    /// Whether its operator commutes and [is exact](Operator::IS_EXACT).
    pub fn is_exact(&self) -> bool {
        self.kind.id.get().is_exact
    }

    /// Combines a run of elements from the lower ranks with one from the higher, and leaves the
    /// results in the second. It is the loop that calls use, without their last step for `Mean`.
    pub fn combine(&self, left: &[u8], right: &mut [u8]) -> Result<(), Error> {
        if left.len() != right.len() || !left.len().is_multiple_of(self.size) {
            return Err(Error::argument("both sides need the same whole number of elements"));
        }
        let result = Cell::from_mut(right).as_slice_of_cells();
        self.kernel().combine(
            Level::best(),
            &Pass { left: left.into(), right: result.into(), result, copy: None },
        );
        Ok(())
    }

    pub(crate) fn name_and_size(&self) -> (&'static str, usize) {
        (self.kind.id.get().element, self.size)
    }

    #[inline]
    fn kernel(&self) -> &dyn Kernel {
        self.own.as_deref().map_or(self.kind.kernel, |own| own)
    }

    #[inline]
    fn with(kind: &'static Kind) -> Self {
        Self { kind, size: kind.size, own: None }
    }
}

impl Kind {
    const fn of<T: Element, O: Operator<T>>(kernel: &'static (dyn Kernel + Sync)) -> Self {
        Self { id: ReductionId::of::<T, O>(), size: size_of::<T>(), kernel }
    }

    fn stateless<T: Element, O: Operator<T> + Default + 'static>() -> &'static Self {
        &const { Self::of::<T, O>(&Stateless::<T, O>(PhantomData)) }
    }
}

/// A [`Reduction`], or a reference to one.
pub(crate) struct Chosen<R>(pub R);

impl<R: Borrow<Reduction> + Send> Combines for Chosen<R> {
    #[inline]
    fn id(&self) -> (ReductionId, u32) {
        let Reduction { kind, size, .. } = self.0.borrow();
        (kind.id, (size - kind.size).try_into().unwrap_or(u32::MAX))
    }

    #[inline]
    fn kernel(&self) -> &dyn Kernel {
        self.0.borrow().kernel()
    }
}

impl fmt::Debug for Reduction {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Reduction").field("element_size", &self.size).finish_non_exhaustive()
    }
}

struct Stateless<T, O>(PhantomData<fn(T) -> O>);

impl<T: Element, O: Operator<T> + Default> Kernel for Stateless<T, O> {
    fn combine(&self, level: Level, pass: &Pass) {
        Typed::<T, O>::new(O::default()).combine(level, pass);
    }

    fn finish(&self, level: Level, totals: &mut [u8], ranks: usize) {
        Typed::<T, O>::new(O::default()).finish(level, totals, ranks);
    }
}

struct Idle;

impl Kernel for Idle {
    fn combine(&self, _: Level, pass: &Pass) {
        pass.copy.into_iter().chain([pass.result]).for_each(|place| pass.left.copy_to(place));
    }
}
