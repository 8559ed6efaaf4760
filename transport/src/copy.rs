//! Copies to and from memory that another core has just used.

#![allow(unsafe_code)]

/// Like `copy_from_slice`, for a payload.
///
/// A store has to fetch the line that it writes to. A string move replaces whole lines unread,
/// which is three times as fast where they lie in another L3 cache. `memcpy` may use either.
///
/// # Panics
/// If the lengths differ.
#[inline(always)]
pub fn copy(to: &mut [u8], from: &[u8]) {
    assert!(to.len() == from.len());
    match to.len() {
        // A call would take longer than these copies.
        4..8 => copy_ends::<4>(to, from),
        8..16 => copy_ends::<8>(to, from),
        16..=32 => copy_ends::<16>(to, from),
        #[cfg(target_arch = "x86_64")]
        len if copies_unread(len) => x86::copy_long(to, from),
        _ => to.copy_from_slice(from),
    }
}

/// The first `N` bytes and the last, which cover up to twice as many.
#[inline(always)]
fn copy_ends<const N: usize>(to: &mut [u8], from: &[u8]) {
    let last = to.len() - N;
    to[..N].copy_from_slice(&from[..N]);
    to[last..].copy_from_slice(&from[last..]);
}

/// Whether [`copy`] replaces so many bytes unread. For fewer, that takes too long to start.
#[inline]
pub(crate) fn copies_unread(len: usize) -> bool {
    cfg!(target_arch = "x86_64") && len >= 2 << 10
}

/// Like [`copy`], past the caches where the processor can.
pub fn stream(to: &mut [u8], from: &[u8]) {
    cfg_select! {
        target_arch = "x86_64" => x86::stream(to, from),
        _ => to.copy_from_slice(from),
    }
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::{__m128i, _mm_sfence, _mm_stream_si128};

    /// Too short for `memcpy` to choose a string move.
    const PIECE: usize = 1024;

    pub fn copy_long(to: &mut [u8], from: &[u8]) {
        assert_eq!(to.len(), from.len());
        // Zen 3 takes such ends to overlap, and then moves a byte at a time: 20 times as slowly.
        if (1..32).contains(&(to.as_ptr().addr().wrapping_sub(from.as_ptr().addr()) % 4096)) {
            return copy_in_pieces(to, from);
        }
        // SAFETY: both have so many bytes and are apart, and Rust keeps the direction flag clear.
        unsafe {
            std::arch::asm!(
                "rep movsb",
                inout("rdi") to.as_mut_ptr() => _,
                inout("rsi") from.as_ptr() => _,
                inout("rcx") to.len() => _,
                options(nostack, preserves_flags),
            );
        }
    }

    #[cold]
    fn copy_in_pieces(to: &mut [u8], from: &[u8]) {
        for (to, from) in to.chunks_mut(PIECE).zip(from.chunks(PIECE)) {
            to.copy_from_slice(from);
        }
    }

    pub fn stream(to: &mut [u8], from: &[u8]) {
        let (head, body, tail) = bytemuck::pod_align_to_mut::<u8, __m128i>(to);
        let (first, rest) = from.split_at(head.len());
        let (middle, last) = rest.split_at(size_of_val(body));
        head.copy_from_slice(first);
        for (to, from) in body.iter_mut().zip(middle.as_chunks::<16>().0) {
            // SAFETY: it is a reference, and the fence comes before anything reads it.
            unsafe { _mm_stream_si128(to, bytemuck::cast(*from)) }
        }
        // SAFETY: every x86-64 has it.
        unsafe { _mm_sfence() }
        tail.copy_from_slice(last);
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_byte_is_copied_at_any_alignment() {
        let cases =
            (0..40).flat_map(|offset| (0..35).chain([2048, 2999]).map(move |len| (offset, len)));
        let ways = [super::copy, super::stream];
        for ((offset, len), way) in cases.flat_map(|case| ways.map(|way| (case, way))) {
            // The ends are a page and the offset apart.
            let mut memory: Vec<u8> = (0..8192).map(|at| (at % 251) as u8).collect();
            let mut expected = memory.clone();
            expected.copy_within(..len, 4096 + offset);
            let (payload, room) = memory.split_at_mut(4096);
            way(&mut room[offset..offset + len], &payload[..len]);
            assert_eq!(memory, expected);
        }
    }
}
