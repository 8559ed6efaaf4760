//! What all ranks must agree on about a call.

use crate::element::Element;
use crate::op::{BitOr, Operator};
use raben_algorithms::{Call, Collective, Neighbours, Unit};
use raben_transport::logbook::Label;
use std::fmt;
use std::hash::{Hash, Hasher};

/// Everything about a call but its data. Ranks compare the way that it is displayed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Signature {
    pub(crate) collective: Collective,
    pub(crate) purpose: Purpose,
    /// The elements in the vector or in each block. Where blocks differ, a power of two that bounds
    /// them if all ranks know it, and otherwise zero.
    pub(crate) len: usize,
    /// The root, or the graph's number.
    pub(crate) root: usize,
    pub(crate) reduction: ReductionId,
    /// The bytes in an element of a type that only the caller knows, and otherwise zero.
    pub(crate) width: u32,
    /// The name of the forced algorithm.
    pub(crate) algorithm: Option<AlgorithmId>,
}

/// The forms in which peers and the logbook get a signature, but for its length.
pub(crate) struct Description {
    /// Peers get the sum of this and the length.
    pub digest: u64,
    pub label: Label,
}

/// Whether the caller asked for the collective itself, or for something that is made of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Purpose {
    Itself,
    Duplicate,
    Split,
    Graph,
    Team,
    /// A part of a call across all ranks' teams.
    Across,
    /// The first of the two calls of a v form that finds its counts.
    Counts,
    Close,
    Agree,
    Shrink,
    /// A call with bad arguments takes its place in the sequence, so that peers find out.
    Refused,
    /// So does one that is left out.
    Skipped,
    /// And the end of a run of calls.
    Adjourned,
}

/// An algorithm's name, as its place in the registry, which is quicker to compare.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct AlgorithmId(u8);

/// An element type and an operator, in one word that is quick to compare. Equal ids mean equal
/// reductions. One reduction may have several ids, which costs only a second entry in a cache.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ReductionId(fn() -> ReductionFacts);

#[derive(Clone, Copy)]
pub(crate) struct ReductionFacts {
    pub element: &'static str,
    element_size: usize,
    operator: fn() -> String,
    commutes: bool,
    pub is_exact: bool,
    pub finishes: bool,
    #[cfg(feature = "cuda")]
    pub built_in: fn() -> Option<(crate::op::Type, crate::op::BuiltIn)>,
}

impl Signature {
    pub(crate) fn refused() -> Self {
        Self::bare(Purpose::Refused)
    }

    /// That of a call which runs no schedule.
    #[inline]
    pub(crate) fn bare(purpose: Purpose) -> Self {
        let (collective, reduction) = (Collective::Barrier, ReductionId::of::<u8, BitOr>());
        Self { collective, purpose, len: 0, root: 0, reduction, width: 0, algorithm: None }
    }

    #[inline]
    pub(crate) fn is_vote(&self) -> bool {
        matches!(self.purpose, Purpose::Agree | Purpose::Shrink)
    }

    pub(crate) fn lacks_operator(&self) -> bool {
        let none = <crate::op::Keep as Operator<u8>>::name();
        self.collective.reduces() && (self.reduction.get().operator)() == none
    }

    pub(crate) fn element_size(&self) -> usize {
        self.reduction.get().element_size * self.width.max(1) as usize
    }

    pub(crate) fn call<'a>(&self, neighbours: Option<&'a Neighbours>) -> Call<'a> {
        let (collective, element_size) = (self.collective, self.element_size());
        let ReductionFacts { commutes, is_exact, .. } = self.reduction.get();
        let len =
            if collective.unit() == Unit::PrivateBlock { isize::MAX as usize } else { self.len };
        let root = if collective.is_rooted() { self.root } else { 0 };
        let algorithm = self.algorithm.map(AlgorithmId::name);
        Call { collective, len, element_size, root, commutes, is_exact, algorithm, neighbours }
    }

    fn write(&self, f: &mut fmt::Formatter, len: impl fmt::Display) -> fmt::Result {
        let (Self { collective, root, .. }, reduction) = (*self, self.reduction.get());
        match self.purpose {
            Purpose::Refused => return write!(f, "a call with bad arguments"),
            Purpose::Skipped => return write!(f, "a call with no elements"),
            Purpose::Adjourned => return write!(f, "no more calls"),
            Purpose::Itself if collective == Collective::Barrier => write!(f, "barrier(")?,
            Purpose::Itself | Purpose::Counts | Purpose::Across => {
                match self.purpose {
                    Purpose::Counts => write!(f, "the counts of a v form, by ")?,
                    Purpose::Across => write!(f, "a call across teams, by ")?,
                    _ => {}
                }
                let element = match self.width {
                    0 => short(reduction.element),
                    width => format!("[u8; {width}]"),
                };
                write!(f, "{}({element}", collective.to_string().replace('-', "_"))?;
                match collective.unit() {
                    Unit::Element | Unit::EqualBlock => write!(f, " x {len}")?,
                    Unit::KnownBlock => write!(f, " x up to {len}")?,
                    Unit::PrivateBlock => {}
                }
                if collective.reduces() {
                    write!(f, ", {}", (reduction.operator)())?;
                }
                if collective.is_rooted() || collective.has_neighbours() {
                    write!(
                        f,
                        ", {} {root}",
                        if collective.is_rooted() { "root" } else { "graph" }
                    )?;
                }
            }
            purpose => write!(f, "{}(", format!("{purpose:?}").to_lowercase())?,
        }
        write!(f, ")")?;
        self.algorithm.map_or(Ok(()), |algorithm| write!(f, " by {}", algorithm.name()))
    }
}

impl fmt::Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.write(f, self.len)
    }
}

impl Description {
    pub fn of(signature: &Signature) -> Self {
        let text = fmt::from_fn(|f| signature.write(f, Label::COUNT)).to_string();
        Self { digest: fingerprint(text.bytes().map(u64::from)), label: Label::new(&text) }
    }

    #[inline]
    pub fn fingerprint(&self, len: usize) -> u64 {
        self.digest.wrapping_add(len as u64)
    }
}

/// FNV-1a, which is the same in every build.
pub(crate) fn fingerprint(words: impl Iterator<Item = u64>) -> u64 {
    words.fold(0xcbf2_9ce4_8422_2325, |hash, word| (hash ^ word).wrapping_mul(0x100_0000_01b3))
}

/// A type's name, without the paths of the ones that this crate exports.
pub(crate) fn short(name: &str) -> String {
    let paths = ["half::binary16::", "half::bfloat::", "num_complex::", "raben::op::compound::"];
    let present = paths.iter().filter(|path| name.contains(':') && name.contains(**path));
    present.fold(name.into(), |name, path| name.replace(path, ""))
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
    pub const fn of<T: Element, O: Operator<T>>() -> Self {
        Self(|| ReductionFacts {
            element: std::any::type_name::<T>(),
            element_size: size_of::<T>(),
            operator: O::name,
            commutes: O::COMMUTES,
            is_exact: O::IS_EXACT && O::COMMUTES,
            finishes: O::FINISHES,
            #[cfg(feature = "cuda")]
            built_in: O::built_in,
        })
    }

    #[inline]
    pub fn get(self) -> ReductionFacts {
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
