//! Turns spans into bytes. The steps are compiled for each kind of map, so that a short call pays
//! for no case but its own.

use super::Blocks;
use raben_algorithms::{Schedule, Span};
use raben_transport::Header;
use std::ops::Range;

/// The elements that a segment has of a vector, or at most of each block.
#[derive(Clone, Copy)]
pub(super) struct Stretch {
    pub first: usize,
    pub len: usize,
}

pub(super) trait Map: Copy {
    fn bytes(&self, span: Span) -> Range<usize>;

    /// The header of the messages that carry a span, unless this segment has none.
    #[inline(always)]
    fn header(&self, _: Span, of_call: Header) -> Option<Header> {
        Some(of_call)
    }
}

/// For a vector, whose spans are shares of it.
#[derive(Clone, Copy)]
pub(super) struct Shares {
    /// The elements in it, and the bytes in each.
    pub len: usize,
    pub size: usize,
}

/// For blocks that are moved whole, from where they lie.
#[derive(Clone, Copy)]
pub(super) struct Whole<'a> {
    pub blocks: &'a [Blocks<'a>; 2],
    /// The bytes in one element.
    pub size: usize,
    /// Whether only the two ends of a message know its count.
    pub is_private: bool,
}

/// For one segment of any call.
#[derive(Clone, Copy)]
pub(super) struct Sliced<'a> {
    /// There are no blocks in a vector.
    pub whole: Option<Whole<'a>>,
    pub stretch: Stretch,
    pub size: usize,
    /// By buffer: whether it is staged, and where each block's slice is if so.
    pub is_in_bay: [bool; 3],
    pub places: &'a [Vec<Range<usize>>; 3],
}

impl Map for Shares {
    #[inline(always)]
    fn bytes(&self, span: Span) -> Range<usize> {
        // Most spans of a short call are all of it, and its first send should wait for no product.
        if span.start == 0 && span.len == Schedule::WHOLE {
            return 0..self.len * self.size;
        }
        std::hint::cold_path();
        let Range { start, end } = span.scaled(self.len).range();
        start * self.size..end * self.size
    }
}

impl Map for Whole<'_> {
    #[inline(always)]
    fn bytes(&self, span: Span) -> Range<usize> {
        self.in_bytes(self.blocks[span.buffer as usize % 2].get(span.start))
    }

    #[inline(always)]
    fn header(&self, span: Span, [sequence, fingerprint]: Header) -> Option<Header> {
        let count = if self.is_private { count_of(span, self.blocks) } else { 0 };
        Some([sequence, fingerprint.wrapping_add(count)])
    }
}

impl Whole<'_> {
    #[inline(always)]
    fn in_bytes(&self, elements: Range<usize>) -> Range<usize> {
        elements.start * self.size..elements.end * self.size
    }
}

impl Map for Sliced<'_> {
    #[inline(always)]
    fn bytes(&self, span: Span) -> Range<usize> {
        let buffer = span.buffer as usize;
        match self.whole {
            None => Shares { len: self.stretch.len, size: self.size }.bytes(span),
            Some(_) if self.is_in_bay[buffer] => in_bay(self.places, span),
            Some(whole) => whole.in_bytes(whole.blocks[buffer % 2].slice(span.start, self.stretch)),
        }
    }

    #[inline(always)]
    fn header(&self, span: Span, of_call: Header) -> Option<Header> {
        let Some(whole) = self.whole.filter(|whole| whole.is_private) else { return Some(of_call) };
        // Only a block's two ends know when it has run out.
        let first = self.stretch.first as u64;
        whole.header(span, of_call).filter(|_| first == 0 || count_of(span, whole.blocks) > first)
    }
}

/// The whole length of a block, which its two ends check through the header.
#[inline(always)]
pub(super) fn count_of(span: Span, blocks: &[Blocks; 2]) -> u64 {
    blocks.get(span.buffer as usize).map_or(0, |blocks| blocks.get(span.start).len() as u64)
}

#[inline(never)]
fn in_bay(places: &[Vec<Range<usize>>; 3], span: Span) -> Range<usize> {
    match &places[span.buffer as usize][span.range()] {
        [first, .., last] => first.start..last.end,
        one => one.first().cloned().unwrap_or_default(),
    }
}
