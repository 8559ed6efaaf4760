//! The schedule form: rounds of steps over spans of logical buffers.

use serde::{Deserialize, Serialize};
use std::ops::Range;

/// What one rank does in one collective.
///
/// All ranks' schedules have the same number of rounds, and **a message sent in one round is
/// taken in the next**. That rule lets segments overlap with no tags on messages, and bounds the
/// buffering that a transport must offer. Rounds are not barriers: a rank waits only for the
/// messages that its next step names.
///
/// Spans count elements or blocks, as the collective's [unit](crate::Collective::unit) says. Blocks
/// of the input and the output may lie anywhere, so a span there has one. In a segment, each block
/// stands for the same slice of it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Schedule {
    /// Each round's steps, run in order.
    pub rounds: Vec<Vec<Step>>,
    /// The length of [`Buffer::Scratch`], in the unit of its spans.
    pub scratch: usize,
    /// Where spans count blocks: for each place in scratch, a block that it is as long as. That is
    /// a block of the input or of the output, whichever has more.
    pub cells: Vec<usize>,
}

/// Takes operands, combines them, and delivers the result.
///
/// Send, receive and copy are the cases with one operand.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Step {
    /// Elements in each operand and in the result. An empty step still sends and takes messages.
    pub len: usize,
    /// Combined by the [reduction tree](crate::tree) for their number. No peer appears twice.
    pub operands: Vec<Operand>,
    /// Where this rank keeps the result. It equals a local operand or overlaps none.
    pub store: Option<Span>,
    /// The ranks that are sent the result. None appears twice.
    pub send: Vec<usize>,
}

/// Where a step finds one of its values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Operand {
    /// In this rank's buffers.
    Local(Span),
    /// In the next message from this rank.
    Peer(usize),
}

/// A run of elements in a logical buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    /// The buffer that holds the elements.
    pub buffer: Buffer,
    /// The index of the first element.
    pub start: usize,
    /// The number of elements.
    pub len: usize,
}

/// The logical buffers of a call. In place, `Input` and `Output` are the same memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[repr(usize)] // A span then has no padding for copies to pick around.
pub enum Buffer {
    /// The caller's operand. Never written.
    Input,
    /// The caller's result. Never touched on a rank that gets none.
    Output,
    /// Working memory that the interpreter provides.
    Scratch,
}

impl Schedule {
    /// The length of the vector in an [outline](crate::Plan::outline), whose spans are thus shares
    /// of any vector. A span in scratch lies where its elements do, in one of a row of such vectors.
    pub const WHOLE: usize = 1 << 48;

    /// An outline's schedule for a vector of `len` elements.
    pub(crate) fn scaled(mut self, len: usize) -> Self {
        for step in self.rounds.iter_mut().flatten() {
            step.len = step.measure().scaled(len).len;
            let reads = step.operands.iter_mut().filter_map(|operand| match operand {
                Operand::Local(span) => Some(span),
                Operand::Peer(_) => None,
            });
            reads.chain(&mut step.store).for_each(|span| *span = span.scaled(len));
        }
        Self { scratch: Span::whole(Buffer::Scratch, self.scratch).scaled(len).len, ..self }
    }

    /// Every step, in order.
    pub fn steps(&self) -> impl Iterator<Item = &Step> {
        self.rounds.iter().flatten()
    }
}

impl Step {
    /// The ranks whose messages this step takes.
    pub fn senders(&self) -> impl Iterator<Item = usize> {
        self.operands.iter().filter_map(|operand| match *operand {
            Operand::Peer(rank) => Some(rank),
            Operand::Local(_) => None,
        })
    }

    /// A span that is as long as each operand. Only a step over a whole vector may name none.
    pub fn measure(&self) -> Span {
        self.reads().next().or(self.store).unwrap_or(Span::whole(Buffer::Scratch, self.len))
    }

    /// The spans that this step reads.
    pub fn reads(&self) -> impl Iterator<Item = Span> {
        self.operands.iter().filter_map(|operand| match *operand {
            Operand::Local(span) => Some(span),
            Operand::Peer(_) => None,
        })
    }
}

impl Span {
    /// The first `len` elements of `buffer`.
    pub fn whole(buffer: Buffer, len: usize) -> Self {
        Self { buffer, start: 0, len }
    }

    /// The indices that the span covers in its buffer.
    #[inline]
    pub fn range(self) -> Range<usize> {
        self.start..self.start + self.len
    }

    /// The elements that a span of an outline stands for, in a vector of `len`.
    #[inline(always)]
    pub fn scaled(self, len: usize) -> Self {
        let edge = |at: usize| (at as u128 * len as u128 / Schedule::WHOLE as u128) as usize;
        let start = edge(self.start);
        Self { start, len: edge(self.start + self.len) - start, ..self }
    }

    pub(crate) fn part(self, range: Range<usize>) -> Self {
        Self { buffer: self.buffer, start: self.start + range.start, len: range.len() }
    }

    /// The part that `blocks` cover, when the span is cut into `count` nearly equal blocks. Edges
    /// are rounded up, so that scaling, which rounds down, never loses an element to it.
    pub(crate) fn blocks(self, blocks: Range<usize>, count: usize) -> Self {
        let edge = |block| (self.len as u128 * block as u128).div_ceil(count as u128) as usize;
        self.part(edge(blocks.start)..edge(blocks.end))
    }

    pub(crate) fn block(self, block: usize, count: usize) -> Self {
        self.blocks(block..block + 1, count)
    }

    /// The elements that both have, if any.
    pub(crate) fn shared_with(self, other: Self) -> Option<Self> {
        let (start, end) = (self.start.max(other.start), self.range().end.min(other.range().end));
        (self.buffer == other.buffer && start < end).then(|| Self {
            start,
            len: end - start,
            ..self
        })
    }

    pub(crate) fn overlaps(self, other: Self) -> bool {
        self.shared_with(other).is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_of_an_outline_are_as_even_as_can_be_at_any_length() {
        let whole = Span::whole(Buffer::Output, Schedule::WHOLE);
        for count in [1, 3, 7, 12, 4095] {
            for len in [0, 1, count - 1, count, 10 * count + 1, count << 20] {
                for block in 0..count {
                    let expected = len * block / count..len * (block + 1) / count;
                    assert_eq!(whole.block(block, count).scaled(len).range(), expected);
                }
            }
        }
    }

    #[test]
    fn blocks_of_a_huge_span_do_not_overflow() {
        let span = Span::whole(Buffer::Input, usize::MAX);
        assert_eq!(span.block(1023, 1024).range().end, usize::MAX);
    }
}
