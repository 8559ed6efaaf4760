//! What all ranks must agree on about a call.

use crate::element::Element;
use crate::op::{BitOr, Operator};
use raben_algorithms::{Call, Collective};
use std::fmt;
use std::hash::{Hash, Hasher};

/// Everything about a call but its data. Ranks compare the way that it is displayed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Signature {
    pub(crate) kind: Kind,
    pub(crate) len: usize,
    pub(crate) root: usize,
    pub(crate) reduction: ReductionId,
    /// The name of the forced algorithm.
    pub(crate) algorithm: Option<AlgorithmId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Kind {
    Allreduce,
    Reduce,
    Barrier,
    Duplicate,
    Close,
    /// A call with bad arguments takes its place in the sequence, so that peers find out.
    Refused,
}

/// An algorithm's name, as its place in the registry, which is quicker to compare.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct AlgorithmId(u8);

/// An element type and an operator, in one word that is quick to compare. Equal ids mean equal
/// reductions. One reduction may have several ids, which costs only a second entry in a cache.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ReductionId(fn() -> Reduction);

#[derive(Clone, Copy)]
pub(crate) struct Reduction {
    element: &'static str,
    pub element_size: usize,
    operator: &'static str,
    commutes: bool,
    pub finishes: bool,
}

impl Signature {
    pub(crate) fn refused() -> Self {
        let reduction = ReductionId::of::<u8, BitOr>();
        Self { kind: Kind::Refused, len: 0, root: 0, reduction, algorithm: None }
    }

    #[inline]
    pub(crate) fn bytes(&self) -> usize {
        self.len.saturating_mul(self.reduction.get().element_size)
    }

    pub(crate) fn call(&self) -> Call<'static> {
        let Reduction { element_size, commutes, .. } = self.reduction.get();
        let collective = match self.kind {
            Kind::Allreduce | Kind::Duplicate => Collective::Allreduce,
            Kind::Reduce => Collective::Reduce,
            Kind::Barrier | Kind::Close | Kind::Refused => Collective::Barrier,
        };
        let algorithm = self.algorithm.map(AlgorithmId::name);
        Call { collective, len: self.len, element_size, root: self.root, commutes, algorithm }
    }

    /// The 64-bit FNV-1a hash of the display, which is the same in every build.
    pub(crate) fn fingerprint(&self) -> u64 {
        let step = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
        self.to_string().bytes().fold(0xcbf2_9ce4_8422_2325, step)
    }
}

impl fmt::Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (Reduction { element, operator, .. }, len) = (self.reduction.get(), self.len);
        let element = element.replace("half::binary16::", "").replace("half::bfloat::", "");
        match self.kind {
            Kind::Allreduce => write!(f, "allreduce({element} x {len}, {operator})")?,
            Kind::Reduce => write!(f, "reduce({element} x {len}, {operator}, root {})", self.root)?,
            Kind::Barrier => write!(f, "barrier()")?,
            Kind::Duplicate => write!(f, "duplicate()")?,
            Kind::Close => write!(f, "close()")?,
            Kind::Refused => return write!(f, "a call with bad arguments"),
        }
        self.algorithm.map_or(Ok(()), |algorithm| write!(f, " by {}", algorithm.name()))
    }
}

impl AlgorithmId {
    pub fn of(name: &str) -> Option<Self> {
        let index =
            raben_algorithms::ALGORITHMS.iter().position(|algorithm| algorithm.name == name);
        index.map(|index| Self(index as u8))
    }

    fn name(self) -> &'static str {
        raben_algorithms::ALGORITHMS[usize::from(self.0)].name
    }
}

impl ReductionId {
    pub fn of<T: Element, O: Operator<T>>() -> Self {
        Self(|| Reduction {
            element: std::any::type_name::<T>(),
            element_size: size_of::<T>(),
            operator: O::NAME,
            commutes: O::COMMUTES,
            finishes: O::FINISHES,
        })
    }

    #[inline]
    pub fn get(self) -> Reduction {
        self.0()
    }
}

impl PartialEq for ReductionId {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        std::ptr::fn_addr_eq(self.0, other.0)
    }
}

impl Eq for ReductionId {}

impl Hash for ReductionId {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_usize(self.0 as usize);
    }
}
