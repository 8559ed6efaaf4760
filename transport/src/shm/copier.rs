//! Copies a payload into a slot whose lines another core has.
//!
//! Where that core has another L3 cache, winning the lines back is several times slower than going
//! through memory. Where it has the same, it is faster. A virtual machine hides which is the case
//! and changes it at will, so the copies are timed.

use crate::copy::{copy, stream};
use std::sync::atomic::{Ordering::SeqCst, fence};
use std::time::Instant;

/// Shorter copies gain nothing from going through memory.
const SHORTEST: usize = 2 << 10;
/// One in so many copies through the cache is timed.
const PROBE_EVERY: u32 = 16;
/// The most copies that go through memory between two tries of the cache. The last few are timed.
const LONGEST_SPELL: u32 = 512;
const TIMED: u32 = 8;
/// A copy that takes fewer nanoseconds a byte than this is not waiting for a distant core.
const SLOW: f32 = 0.2;
/// The nanoseconds that the clock and the fence add to a copy.
const OVERHEAD: f32 = 100.0;

/// How to copy for one set of readers.
#[derive(Clone, Copy)]
pub(super) struct Copier {
    /// How many more copies go the same way.
    left: u32,
    is_streaming: bool,
    /// The tries of the cache in a row that were slow. A few may be down to page faults.
    slow_tries: u32,
    /// Nanoseconds a byte through memory, at best in the last spell.
    streamed: f32,
}

impl Copier {
    pub const NEW: Self = Self { left: 2, is_streaming: false, slow_tries: 0, streamed: 0.0 };

    /// Counts a payload, and returns whether it may be written as usual. If not, `copy` must.
    #[inline]
    pub fn lets_pass(&mut self, len: usize) -> bool {
        if len < SHORTEST || !cfg!(target_arch = "x86_64") {
            return true;
        }
        self.left = self.left.saturating_sub(1);
        !self.is_streaming && self.left > 0
    }

    pub fn copy(&mut self, room: &mut [u8], payload: &[u8]) {
        if self.is_streaming && self.left >= TIMED {
            return stream(room, payload);
        }
        let start = Instant::now();
        if self.is_streaming {
            stream(room, payload)
        } else {
            copy(room, payload)
        }
        // Stores that are still waiting for their lines would go uncounted.
        fence(SeqCst);
        self.record((start.elapsed().as_nanos() as f32 - OVERHEAD) / payload.len() as f32);
    }

    fn record(&mut self, cost: f32) {
        if self.is_streaming {
            let best = if self.left + 1 == TIMED { cost } else { self.streamed.min(cost) };
            (self.streamed, self.is_streaming) = (best, self.left > 0);
            return;
        }
        // The reader pays more for bytes from memory, so a small gain here is none.
        let is_slow = cost > SLOW.max(1.5 * self.streamed);
        self.slow_tries = if is_slow { (self.slow_tries + 1).min(16) } else { 0 };
        self.is_streaming = self.slow_tries > 2;
        self.left = match self.slow_tries {
            0 => PROBE_EVERY,
            1 | 2 => 0,
            tries => LONGEST_SPELL.min(2 << tries),
        };
    }
}

#[cfg(test)]
mod tests {
    use super::Copier;

    #[test]
    fn it_streams_only_while_the_cache_is_slow() {
        let mut copier = Copier::NEW;
        let mut share_streamed = |cached: f32, streamed: f32| {
            let streams = |_: &usize| {
                let (passes, is_streaming) = (copier.lets_pass(4096), copier.is_streaming);
                if !passes && (!is_streaming || copier.left < super::TIMED) {
                    copier.record(if is_streaming { streamed } else { cached });
                }
                is_streaming
            };
            (0..100_000).filter(streams).count() / 1000
        };
        let shares = [(0.03, 0.05), (0.45, 0.05), (0.03, 0.05), (0.25, 0.2)]
            .map(|(a, b)| share_streamed(a, b));
        assert_eq!(shares, [0, 99, 0, 0]);
    }
}
