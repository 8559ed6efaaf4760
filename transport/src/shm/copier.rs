//! Copies a payload into a slot whose lines another core has.
//!
//! Where that core has another L3 cache, some processors win the lines back several times more
//! slowly than they write to memory. Elsewhere the cache is the faster way. A virtual machine hides
//! which is the case and changes it at will, so the copies are timed.

use crate::copy::{reclaim, stream};
use std::hint::black_box;
use std::sync::atomic::{Ordering::SeqCst, fence};
use std::time::{Duration, Instant};

/// While the cache is quick, so many copies go untimed, or fewer that have so many bytes.
const UNTIMED: (usize, usize) = (16, 128 << 10);
/// Fewer slow copies in a row may be down to page faults or the scheduler.
const CONVINCING: u32 = 3;
/// The most copies that go through memory between two tries of the cache.
const LONGEST_SPELL: u32 = 128;
/// The last so many of a spell are timed.
const TIMED: u32 = 4;
/// A copy that takes fewer nanoseconds a byte than this is not waiting for a distant core.
const SLOW: f32 = 0.085;
/// A line that is won within this time has not come from another L3 cache.
const NEAR: Duration = Duration::from_nanos(40);
/// Memory may have been slow only for a while, so each copy trusts its cost less.
const FADING: f32 = 0.9995;
/// The nanoseconds that the clock and the fence add to a copy.
const OVERHEAD: f32 = 100.0;

/// How to copy for one set of readers.
pub(super) struct Copier {
    /// The copies before the next try of the cache.
    left: u32,
    /// The tries in a row that were slow.
    slow_tries: u32,
    /// Nanoseconds a byte through memory, at best in the last spell.
    streamed: f32,
}

#[derive(Clone, Copy, PartialEq)]
enum Route {
    Cache,
    Memory,
}

impl Copier {
    pub const NEW: Self = Self { left: UNTIMED.0 as u32, slow_tries: 0, streamed: 0.0 };

    pub fn copy(&mut self, room: &mut [u8], payload: &[u8]) {
        let has_been_slow = self.slow_tries > 0;
        self.choose(payload.len(), |route, is_timed| {
            let is_excused = has_been_slow && is_timed && route == Route::Cache && is_near(room);
            let start = (is_timed && !is_excused).then(Instant::now);
            if route == Route::Memory {
                stream(room, payload)
            } else {
                reclaim(room, payload)
            }
            start.map(|start| {
                // Stores that are still waiting for their lines would go uncounted.
                fence(SeqCst);
                (start.elapsed().as_nanos() as f32 - OVERHEAD) / payload.len() as f32
            })
        });
    }

    /// `copy` gives its nanoseconds a byte if it is asked to, unless the cache is not to blame.
    fn choose(&mut self, len: usize, copy: impl FnOnce(Route, bool) -> Option<f32>) {
        self.streamed *= FADING;
        if self.left == 0 {
            // The reader pays more for bytes from memory, so a small gain here is none.
            let is_slow = copy(Route::Cache, true) > Some(SLOW.max(1.5 * self.streamed));
            self.slow_tries = if is_slow { (self.slow_tries + 1).min(u16::BITS) } else { 0 };
            self.left = match self.slow_tries {
                0 => UNTIMED.0.min(UNTIMED.1 / len) as u32,
                1..CONVINCING => 0,
                tries => LONGEST_SPELL.min(1 << tries),
            };
            return;
        }
        self.left -= 1;
        if self.slow_tries < CONVINCING {
            copy(Route::Cache, false);
        } else if let Some(cost) = copy(Route::Memory, self.left < TIMED) {
            self.streamed = if self.left + 1 == TIMED { cost } else { self.streamed.min(cost) };
        }
    }
}

/// Whether lines of a long slot are quick to win. A busy core or a cold source slows a copy too, but
/// not this.
fn is_near(room: &mut [u8]) -> bool {
    let mut win = |at: usize| {
        room[at] = 0;
        black_box(&mut *room);
        fence(SeqCst);
    };
    // The first finds the page. The others are in an order that no prefetcher follows.
    win(0);
    let (start, lines) = (Instant::now(), [1536, 512, 1024]);
    lines.into_iter().for_each(win);
    start.elapsed() < NEAR * lines.len() as u32
}

#[cfg(test)]
mod tests {
    use super::{Copier, Route};

    #[test]
    fn it_goes_through_memory_only_while_the_cache_is_slow() {
        let mut copier = Copier::NEW;
        let costs = [(0.03, 0.05), (0.2, 0.05), (0.08, 0.05), (0.25, 0.2), (0.11, 0.05)];
        let percent_streamed = costs.map(|(cached, streamed)| {
            let mut count = 0;
            for _ in 0..100_000 {
                copier.choose(4096, |route, is_timed| {
                    count += u32::from(route == Route::Memory);
                    is_timed.then_some(if route == Route::Memory { streamed } else { cached })
                });
            }
            (count + 5000) / 10_000 * 10
        });
        assert_eq!(percent_streamed, [0, 100, 0, 0, 100]);
    }
}
