//! Blocks of unequal lengths.

use crate::Error;
use crate::signature::fingerprint;
use std::ops::Range;
use std::sync::Arc;

/// How long each block of a buffer is, and where it lies. A slice, an array or a `Vec` of counts
/// converts to one whose blocks follow each other. Making it once spares repeated calls the work.
///
/// Blocks that overlap or do not fit are refused by the call that they are given to.
#[derive(Clone, Debug, PartialEq)]
pub struct Counts(pub(crate) Arc<Table>);

/// With what each call would otherwise work out from all of the blocks.
#[derive(Debug)]
pub(crate) struct Table {
    pub blocks: Vec<Range<usize>>,
    pub longest: usize,
    /// Differs where the counts do, wherever the blocks lie. Equal blocks count as one.
    pub digest: u64,
    end: usize,
    problem: Option<String>,
}

impl Counts {
    /// Blocks that follow each other from the start of the buffer.
    pub fn new(counts: &[usize]) -> Self {
        if counts.iter().try_fold(0_usize, |sum, &count| sum.checked_add(count)).is_none() {
            return Self::of(Err("the counts add up to a size that overflows".into()));
        }
        let mut end = 0;
        let next = |count: &usize| {
            end += count;
            end - count..end
        };
        Self::of(Ok(counts.iter().map(next).collect()))
    }

    /// Blocks that start at `displacements`, in any order and with any gaps.
    pub fn with_displacements(counts: &[usize], displacements: &[usize]) -> Self {
        Self::of(displaced(counts, displacements))
    }

    /// Where each block lies. There are none if the counts are bad.
    pub fn blocks(&self) -> &[Range<usize>] {
        &self.0.blocks
    }

    fn of(blocks: Result<Vec<Range<usize>>, String>) -> Self {
        let (problem, blocks) = (blocks.as_ref().err().cloned(), blocks.unwrap_or_default());
        let lengths = blocks.iter().map(|block| block.len() as u64);
        let longest = lengths.clone().max().unwrap_or(0);
        let is_even = lengths.clone().all(|len| len == longest);
        Self(Arc::new(Table {
            longest: longest as usize,
            digest: fingerprint(lengths.take(if is_even { 1 } else { usize::MAX })),
            end: blocks.iter().map(|block| block.end).max().unwrap_or(0),
            blocks,
            problem,
        }))
    }
}

impl Table {
    /// Checks that there are so many blocks, and that they fit a buffer of `len` elements.
    #[inline(always)]
    pub fn check(&self, blocks: usize, len: usize, buffer: &str) -> Result<(), Error> {
        let fits = self.problem.is_none() && self.blocks.len() == blocks && self.end <= len;
        if fits { Ok(()) } else { Err(self.refusal(blocks, len, buffer)) }
    }

    #[cold]
    fn refusal(&self, blocks: usize, len: usize, buffer: &str) -> Error {
        let (counts, end) = (self.blocks.len(), self.end);
        Error::argument(self.problem.clone().unwrap_or_else(|| match counts == blocks {
            true => format!("the counts need {end} elements, and the {buffer} has {len}"),
            false => format!("the {buffer} has {blocks} blocks, and there are {counts} counts"),
        }))
    }
}

/// An empty block lies nowhere.
impl PartialEq for Table {
    fn eq(&self, other: &Self) -> bool {
        let place = |block: &Range<usize>| (!block.is_empty()).then(|| block.clone());
        self.problem == other.problem
            && self.blocks.iter().map(place).eq(other.blocks.iter().map(place))
    }
}

fn displaced(counts: &[usize], displacements: &[usize]) -> Result<Vec<Range<usize>>, String> {
    if counts.len() != displacements.len() {
        return Err(format!(
            "there are {} counts and {} displacements",
            counts.len(),
            displacements.len()
        ));
    }
    let block = |(&count, &start): (&usize, &usize)| match count {
        0 => Some(0..0),
        _ => Some(start..start.checked_add(count)?),
    };
    let blocks: Option<Vec<_>> = counts.iter().zip(displacements).map(block).collect();
    let blocks = blocks.ok_or("a count and its displacement add up to a size that overflows")?;

    let mut order: Vec<_> = (0..blocks.len()).filter(|&at| counts[at] > 0).collect();
    order.sort_unstable_by_key(|&at| (blocks[at].start, at));
    match order.windows(2).find(|pair| blocks[pair[0]].end > blocks[pair[1]].start) {
        Some(pair) => {
            Err(format!("the displacements make blocks {} and {} overlap", pair[0], pair[1]))
        }
        None => Ok(blocks),
    }
}

impl<C: AsRef<[usize]> + ?Sized> From<&C> for Counts {
    fn from(counts: &C) -> Self {
        Self::new(counts.as_ref())
    }
}

impl<const N: usize> From<[usize; N]> for Counts {
    fn from(counts: [usize; N]) -> Self {
        Self::new(&counts)
    }
}

impl From<Vec<usize>> for Counts {
    fn from(counts: Vec<usize>) -> Self {
        Self::new(&counts)
    }
}

impl From<&Counts> for Counts {
    fn from(counts: &Counts) -> Self {
        counts.clone()
    }
}
