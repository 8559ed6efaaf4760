//! Copies a payload into a slot whose lines another core has.
//!
//! Where that core has another L3 cache, winning the lines back is several times slower than going
//! through memory. Where it has the same, it is faster. A virtual machine hides which is the case
//! and changes it at will, so the copies are timed.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::time::Instant;

/// Shorter copies are not worth a look at the clock.
const SHORTEST: usize = 32 << 10;
/// The copies that go through memory between two tries of the cache.
const SPELL: u32 = 64;

#[derive(Default)]
pub(super) struct Copier {
    /// How many more copies go through memory.
    streaming: Cell<u32>,
    /// The best seconds a byte that they have taken.
    best: Cell<Option<f32>>,
}

impl Copier {
    #[inline]
    pub fn copy(&self, room: &mut [u8], payload: &[u8]) {
        if payload.len() < SHORTEST || !cfg!(target_arch = "x86_64") {
            return room.copy_from_slice(payload);
        }
        self.copy_and_time(room, payload);
    }

    fn copy_and_time(&self, room: &mut [u8], payload: &[u8]) {
        let (start, streaming) = (Instant::now(), self.streaming.get());
        if streaming > 0 {
            stream(room, payload)
        } else {
            room.copy_from_slice(payload)
        }
        let cost = start.elapsed().as_secs_f32() / payload.len() as f32;
        self.streaming.set(match self.best.get() {
            best if streaming > 0 => {
                self.best.set(Some(best.map_or(cost, |best| best.min(cost))));
                streaming - 1
            }
            None => 4,
            Some(best) if cost > 4.0 * best => SPELL,
            Some(_) => 0,
        });
    }
}

#[cfg(target_arch = "x86_64")]
fn stream(room: &mut [u8], payload: &[u8]) {
    use std::arch::x86_64::{__m128i, _mm_sfence, _mm_stream_si128};
    let (head, body, tail) = bytemuck::pod_align_to_mut::<u8, __m128i>(room);
    let (first, rest) = payload.split_at(head.len());
    let (middle, last) = rest.split_at(size_of_val(body));
    head.copy_from_slice(first);
    tail.copy_from_slice(last);
    for (to, from) in body.iter_mut().zip(middle.as_chunks::<16>().0) {
        // SAFETY: `to` is aligned and exclusive, and the fence comes before anything reads it.
        unsafe { _mm_stream_si128(to, bytemuck::cast(*from)) }
    }
    // SAFETY: every x86-64 has it.
    unsafe { _mm_sfence() }
}

#[cfg(not(target_arch = "x86_64"))]
fn stream(room: &mut [u8], payload: &[u8]) {
    room.copy_from_slice(payload);
}

#[cfg(test)]
mod tests {
    #[test]
    fn streaming_copies_every_byte_at_any_alignment() {
        let payload: Vec<u8> = (1..200).collect();
        for (offset, len) in
            (0..20).flat_map(|offset| [0, 1, 15, 16, 17, 199].map(|len| (offset, len)))
        {
            let mut room = [0; 256];
            super::stream(&mut room[offset..offset + len], &payload[..len]);
            assert_eq!(
                room[..],
                [&[0; 20][..offset], &payload[..len], &[0; 256][offset + len..]].concat()
            );
        }
    }
}
