//! A call's buffers, and where their blocks lie.

use super::map::Stretch;
use crate::Error;
use crate::buffer::{Pack, Sink, Source};
use crate::counts::Table;
use crate::kernel::{Kernel, Typed};
use crate::op::Keep;
use crate::signature::fingerprint;
use std::ops::Range;

/// A call's buffers and operator.
pub struct Data<'a> {
    /// Empty on a rank that gives nothing.
    pub(crate) input: Source<'a>,
    /// Empty on a rank that gets no result, or has it already.
    pub(crate) output: Sink<'a>,
    pub(crate) kernel: &'a dyn Kernel,
    /// The blocks of the input and of the output, where spans count blocks.
    pub(crate) blocks: Option<[Blocks<'a>; 2]>,
}

/// Where a buffer's blocks lie, in elements.
#[derive(Clone, Copy)]
pub(crate) enum Blocks<'a> {
    Equal { start: usize, len: usize, count: usize },
    Listed(&'a Table),
}

impl Blocks<'_> {
    #[inline]
    pub fn count(&self) -> usize {
        match *self {
            Self::Equal { count, .. } => count,
            Self::Listed(table) => table.blocks.len(),
        }
    }

    #[inline(always)]
    pub fn get(&self, block: usize) -> Range<usize> {
        match *self {
            Self::Equal { start, len, .. } => start + block * len..start + (block + 1) * len,
            Self::Listed(table) => table.blocks[block].clone(),
        }
    }

    #[inline]
    pub fn longest(&self) -> usize {
        match *self {
            Self::Equal { len, .. } => len,
            Self::Listed(table) => table.longest,
        }
    }

    #[inline]
    pub(super) fn digest(&self) -> u64 {
        match *self {
            Self::Listed(table) => table.digest,
            Self::Equal { len, count: 2.., .. } => fingerprint([len as u64].into_iter()),
            // A rank's own block may differ from the others'.
            Self::Equal { .. } => 0,
        }
    }

    /// Up to `len` elements of a block, from its `first` on.
    #[inline(always)]
    pub(super) fn slice(&self, block: usize, Stretch { first, len }: Stretch) -> Range<usize> {
        let Range { start, end } = self.get(block);
        end.min(start + first)..end.min(start + first + len)
    }
}

impl Data<'_> {
    #[inline]
    pub(crate) fn none() -> Self {
        let kernel = &const { Typed::<u8, _>::new(Keep) };
        Self { input: Source::Plain(&[]), output: Sink::Plain(&mut []), kernel, blocks: None }
    }

    #[inline]
    pub(super) fn is_packed(&self) -> bool {
        matches!(self.input, Source::Packed(_)) || matches!(self.output, Sink::Packed(_))
    }

    /// The bytes that go through the cache while the output is written, if that is done where it
    /// lies and it is not the input.
    pub(super) fn fresh_bytes(&self) -> usize {
        match (&self.input, &self.output) {
            (Source::Plain(input), Sink::Plain(output)) => {
                input.len().min(output.len()) + output.len()
            }
            (Source::Packed(_), Sink::Plain(output)) => output.len(),
            _ => 0,
        }
    }

    /// Whether reaching a buffer may hold up the thread.
    #[inline]
    pub(super) fn may_wait(&self) -> bool {
        self.is_packed() && self.packed().any(Pack::waits)
    }

    #[inline(never)]
    pub(super) fn settle(&self) -> Result<(), Error> {
        self.packed().try_for_each(Pack::end_copies)
    }

    #[inline]
    fn packed(&self) -> impl Iterator<Item = &dyn Pack> {
        let input = if let Source::Packed(input) = self.input { Some(input) } else { None };
        let output =
            if let Sink::Packed(output) = &self.output { Some(&**output as _) } else { None };
        input.into_iter().chain(output)
    }

    #[inline]
    pub(super) fn packed_input(&self) -> Option<&dyn Pack> {
        match (&self.input, &self.output) {
            (Source::Packed(packed), _) => Some(*packed),
            (Source::InPlace, Sink::Packed(packed)) => Some(&**packed),
            _ => None,
        }
    }
}
