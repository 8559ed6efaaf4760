//! A long vector's way through a schedule: in segments, several at a time.

use crate::registry::{Algorithm, Shape};
use crate::schedule::Schedule;
use std::ops::Range;

/// The most segments in flight. More would only crowd the cache.
pub const MAX_DEPTH: usize = 4;

/// One rank's part in one call.
///
/// The interpreter makes `segments + depth - 1` *passes* over the stages. In pass `t`, a stage
/// runs its round on segment `t - lag`, if there is one. Every rank keeps the same order, so
/// messages between two ranks are taken in the order that they were sent.
#[derive(Clone, Debug)]
pub struct Plan {
    /// The algorithm that made the schedules.
    pub algorithm: &'static Algorithm,
    /// The call's segments.
    pub cut: Cut,
    /// The most elements that a segment may have.
    pub longest: usize,
    /// The most segments in flight at once.
    pub depth: usize,
    /// The rounds in which this rank has steps, in the order of one pass.
    pub stages: Vec<Stage>,
    /// The schedule of a segment of any length. Where spans count elements, they are those of a
    /// vector of [`Schedule::WHOLE`].
    pub outline: Schedule,
}

/// How a vector, or each block, is cut into segments.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cut {
    /// The elements in the vector or in the longest block.
    pub len: usize,
    /// The number of segments: at least one, even for an empty vector.
    pub segments: usize,
    /// The elements in every segment but the last.
    pub segment_len: usize,
}

/// One round's place in the pipeline.
#[derive(Clone, Copy, Debug)]
pub struct Stage {
    /// The index of the round in the schedule.
    pub round: usize,
    /// How many passes after a segment's first this round runs.
    pub lag: usize,
}

/// What a transport must buffer for a sender whose receivers take nothing. Plans keep within it.
#[derive(Clone, Copy, Debug)]
pub struct Capacity {
    /// Bytes in one message.
    pub message: usize,
    /// Messages to any one peer.
    pub per_peer: usize,
    /// Bytes to all peers in the messages of any one size, rounded up to a power of two.
    pub window: usize,
    /// Messages of one size to all peers, even if they overflow the window. All sizes together take
    /// no more bytes than twice so many of the longest.
    pub at_once: usize,
}

impl Capacity {
    /// The most bytes in each of so many messages.
    pub(crate) fn longest(&self, messages: usize) -> usize {
        match messages <= self.at_once {
            true => self.message,
            false => self.message.min(self.window / messages.next_power_of_two()),
        }
    }
}

impl Cut {
    /// Into the fewest equal segments of at most `longest` elements.
    #[inline]
    pub fn new(len: usize, longest: usize) -> Self {
        if len <= longest {
            return Self { len, segments: 1, segment_len: len };
        }
        let segment_len = len.div_ceil(len.div_ceil(longest));
        Self { len, segments: len.div_ceil(segment_len), segment_len }
    }

    /// The elements of one segment.
    #[inline]
    pub fn segment(&self, index: usize) -> Range<usize> {
        let start = index * self.segment_len;
        start..start + self.segment_len.min(self.len - start)
    }

    /// The number of passes, with so many segments in flight.
    #[inline]
    pub fn passes(&self, depth: usize) -> usize {
        self.segments + depth - 1
    }

    /// The segment that is `lag` passes old in pass `pass`, if there is one.
    #[inline]
    pub fn segment_in(&self, pass: usize, lag: usize) -> Option<usize> {
        pass.checked_sub(lag).filter(|&segment| segment < self.segments)
    }
}

impl Plan {
    /// Cuts the vector of `shape`, or its longest block, into equal segments of at most `longest` elements.
    pub fn new(algorithm: &'static Algorithm, shape: &Shape, rank: usize, longest: usize) -> Self {
        let (cut, outline) = (Cut::new(shape.len, longest), algorithm.outline(shape, rank));
        let rounds = outline.rounds.len();
        let stride = if cut.segments > 1 { rounds.div_ceil(MAX_DEPTH) } else { rounds };
        let busy = (0..rounds).filter(|&round| !outline.rounds[round].is_empty());
        let mut stages: Vec<_> = busy.map(|round| Stage { round, lag: round / stride }).collect();
        stages.sort_by_key(|stage| stage.round % stride);
        Self { algorithm, cut, longest, depth: rounds.div_ceil(stride), stages, outline }
    }

    /// The schedule of one segment. Its spans count from the start of the segment, and it needs
    /// scratch of its own.
    pub fn schedule(&self, segment: usize) -> Schedule {
        self.algorithm.fit(self.outline.clone(), self.cut.segment(segment).len())
    }
}
