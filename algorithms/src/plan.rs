//! A long vector's way through a schedule: in segments, several at a time.

use crate::collective::Unit;
use crate::registry::{Algorithm, Shape};
use crate::schedule::Schedule;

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
    /// The number of segments: at least one, even for an empty vector.
    pub segments: usize,
    /// The elements in every segment but the last, of the vector or of each block.
    pub segment_len: usize,
    /// The most segments in flight at once. Each needs scratch of its own.
    pub depth: usize,
    /// The rounds in which this rank has steps, in the order of one pass.
    pub stages: Vec<Stage>,
    /// The scratch that one segment needs, in the unit of its spans.
    pub scratch: usize,
    /// For the segments before the last, if theirs is another.
    body: Option<Schedule>,
    last: Schedule,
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
    /// Messages to all peers, times the largest one's bytes rounded up to a power of two.
    pub window: usize,
}

impl Plan {
    /// Cuts the vector of `shape`, or its longest block, into equal segments of at most `longest` elements.
    pub fn new(algorithm: &'static Algorithm, shape: &Shape, rank: usize, longest: usize) -> Self {
        let segment_len = shape.len.div_ceil(shape.len.div_ceil(longest).max(1));
        let segments = shape.len.div_ceil(segment_len.max(1)).max(1);
        let schedule = |len| algorithm.schedule(&Shape { len, ..*shape }, rank);
        let last = schedule(shape.len - (segments - 1) * segment_len);
        let differs = segments > 1 && algorithm.collective.unit() == Unit::Element;
        let body = differs.then(|| schedule(segment_len));

        let rounds = last.rounds.len();
        let stride = if segments > 1 { rounds.div_ceil(MAX_DEPTH) } else { rounds };
        let has_steps = |round: &usize| {
            body.iter().chain([&last]).any(|schedule| !schedule.rounds[*round].is_empty())
        };
        let stage = |round| Stage { round, lag: round / stride };
        let mut stages: Vec<_> = (0..rounds).filter(has_steps).map(stage).collect();
        stages.sort_by_key(|stage| stage.round % stride);

        let (depth, scratch) = (
            rounds.div_ceil(stride),
            body.iter().fold(last.scratch, |most, body| most.max(body.scratch)),
        );
        Self { algorithm, segments, segment_len, depth, stages, scratch, body, last }
    }

    /// The schedule of one segment. Its spans count from the start of the segment.
    #[inline]
    pub fn schedule(&self, segment: usize) -> &Schedule {
        self.body.as_ref().filter(|_| segment + 1 < self.segments).unwrap_or(&self.last)
    }

    /// The number of passes.
    pub(crate) fn passes(&self) -> usize {
        self.segments + self.depth - 1
    }

    /// The segment that is `lag` passes old in pass `pass`, if there is one.
    pub(crate) fn segment(&self, pass: usize, lag: usize) -> Option<usize> {
        pass.checked_sub(lag).filter(|&segment| segment < self.segments)
    }
}
