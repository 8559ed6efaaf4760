//! Copies to and from memory that another core has just used.

#![allow(unsafe_code)]

use std::sync::atomic::{Ordering::SeqCst, compiler_fence};

/// Like `copy_from_slice`, for a payload. `memcpy` does not expect lines that another core has.
///
/// # Panics
/// If the lengths differ.
#[inline(always)]
pub fn copy(to: &mut [u8], from: &[u8]) {
    copy_any::<false>(to, from);
}

/// Like [`copy`], over lines that another core was the last to use.
pub(crate) fn reclaim(to: &mut [u8], from: &[u8]) {
    copy_any::<true>(to, from);
}

/// Like [`copy`], into lines that another core is polling, of which the first is half taken.
///
/// That core takes a line back after any pause, so each is written in one go. `memcpy` comes back
/// to some, and then a call takes up to 1.5 times as long. The first line is left to the end, since
/// the rest of it will be written next.
#[inline(always)]
pub(crate) fn copy_in_order(to: &mut [u8], from: &[u8]) {
    const HALF_LINE: usize = 32;
    assert!(to.len() == from.len());
    if to.len() <= HALF_LINE {
        return copy(to, from);
    }
    let halves = to[HALF_LINE..].as_chunks_mut::<HALF_LINE>().0;
    for (to, from) in halves.iter_mut().zip(from[HALF_LINE..].as_chunks().0) {
        *to = *from;
        // Or the loop would be turned into a `memcpy`.
        compiler_fence(SeqCst);
    }
    let last = to.len() - HALF_LINE;
    to[last..].copy_from_slice(&from[last..]);
    to[..HALF_LINE].copy_from_slice(&from[..HALF_LINE]);
}

#[inline(always)]
fn copy_any<const RECLAIMS: bool>(to: &mut [u8], from: &[u8]) {
    assert!(to.len() == from.len());
    match to.len() {
        // A call would take longer than these copies.
        4..8 => copy_ends::<4>(to, from),
        8..16 => copy_ends::<8>(to, from),
        16..=32 => copy_ends::<16>(to, from),
        #[cfg(target_arch = "x86_64")]
        len if is_long(len) => x86::copy_long::<RECLAIMS>(to, from),
        _ => to.copy_from_slice(from),
    }
}

/// The first `N` bytes and the last.
#[inline(always)]
fn copy_ends<const N: usize>(to: &mut [u8], from: &[u8]) {
    let last = to.len() - N;
    to[..N].copy_from_slice(&from[..N]);
    to[last..].copy_from_slice(&from[last..]);
}

/// Whether so many bytes are copied in a way of their own. For fewer, it takes too long to start.
#[inline]
pub(crate) fn is_long(len: usize) -> bool {
    cfg!(target_arch = "x86_64") && len >= 2 << 10
}

/// Visits so many cache lines, each once, in the order that fetches them fastest.
///
/// A processor fetches only so far ahead in one stream, which is too little to hide a distant core
/// or memory. So a long run is read in four places at once.
#[inline(always)]
pub fn interleave(lines: usize, mut visit: impl FnMut(usize)) {
    const STREAMS: usize = 4;
    const PAGE: usize = 64;
    // Streams that are whole pages apart have loads taken for earlier stores, at half the speed.
    let stride = if lines <= 2 * PAGE { 1 } else { (lines.div_ceil(PAGE) | 1) * (PAGE / STREAMS) };
    for mut line in 0..stride {
        while line < lines {
            visit(line);
            line += stride;
        }
    }
}

/// Like [`copy`], past the caches where the processor can.
pub fn stream(to: &mut [u8], from: &[u8]) {
    cfg_select! {
        target_arch = "x86_64" => x86::stream(to, from),
        _ => to.copy_from_slice(from),
    }
}

#[cfg(target_arch = "x86_64")]
pub(crate) mod x86 {
    use std::arch::asm;
    use std::arch::x86_64::{__cpuid, __m128i, __m256i, _mm_sfence, _mm_stream_si128};
    use std::sync::LazyLock;

    const LINE: usize = 64;
    /// The lines that are asked for ahead of their stores, which would wait for them in turn.
    const AHEAD: usize = 8;

    /// A string move replaces whole lines unread, which on Zen 5 is three times as fast where they
    /// lie in another L3 cache. Zen 3 gains little, and has spells of half the speed. All before
    /// Zen 5 are taken to be like it.
    static IS_EARLY_ZEN: LazyLock<bool> = LazyLock::new(|| {
        let (vendor, version) = (__cpuid(0).ebx.to_le_bytes(), __cpuid(1).eax);
        vendor == *b"Auth" && (version >> 8 & 0xf) + (version >> 20 & 0xff) < 0x1a
    });

    pub fn copy_long<const RECLAIMS: bool>(to: &mut [u8], from: &[u8]) {
        // Zen 3 takes such ends to overlap, and then moves a byte at a time: 20 times as slowly.
        let distance = to.as_ptr().addr().wrapping_sub(from.as_ptr().addr()) % 4096;
        if !*IS_EARLY_ZEN && !(1..32).contains(&distance) {
            by_string_move(to, from);
        } else if is_x86_feature_detected!("avx") {
            // SAFETY: the processor has it.
            unsafe { by_vectors::<RECLAIMS>(to, from) }
        } else {
            to.copy_from_slice(from);
        }
    }

    pub fn by_string_move(to: &mut [u8], from: &[u8]) {
        assert_eq!(to.len(), from.len());
        // SAFETY: both have so many bytes and are apart, and Rust keeps the direction flag clear.
        unsafe {
            asm!(
                "rep movsb",
                inout("rdi") to.as_mut_ptr() => _,
                inout("rsi") from.as_ptr() => _,
                inout("rcx") to.len() => _,
                options(nostack, preserves_flags),
            );
        }
    }

    #[target_feature(enable = "avx")]
    fn by_vectors<const RECLAIMS: bool>(to: &mut [u8], from: &[u8]) {
        let skipped = to.as_ptr().addr().wrapping_neg() % LINE;
        let lines = to[skipped..].as_chunks_mut::<LINE>().0;
        let (first, count) = (lines.as_ptr(), lines.len());
        let source = &from[skipped..].as_chunks::<LINE>().0[..count];
        let mut copy_line = |line: usize| {
            let halves: [__m256i; 2] = bytemuck::cast(source[line]);
            let to = lines[line].as_mut_ptr().cast::<__m256i>();
            // SAFETY: it is an aligned line. Plain stores would be turned into a `memcpy`.
            unsafe { (to.write_volatile(halves[0]), to.add(1).write_volatile(halves[1])) };
        };
        if RECLAIMS {
            let ask_for = |line: usize| {
                if line < count {
                    prefetch_to_write(first.wrapping_add(line).cast());
                }
            };
            (0..AHEAD).for_each(ask_for);
            for line in 0..count {
                ask_for(line + AHEAD);
                copy_line(line);
            }
        } else {
            super::interleave(count, copy_line);
        }
        super::copy_ends::<LINE>(to, from);
    }

    #[inline(always)]
    pub fn prefetch_to_write(line: *const u8) {
        // SAFETY: it cannot fault, and processors that lack it do nothing.
        unsafe { asm!("prefetchw [{}]", in(reg) line, options(nostack, readonly, preserves_flags)) }
    }

    /// A line that gets both kinds of store is very slow, so only whole ones pass the caches by.
    pub fn stream(to: &mut [u8], from: &[u8]) {
        let skipped = to.len().min(to.as_ptr().addr().wrapping_neg() % LINE);
        let ((head, rest), (first, later)) = (to.split_at_mut(skipped), from.split_at(skipped));
        let ((lines, tail), (middle, last)) = (rest.as_chunks_mut::<LINE>(), later.as_chunks());
        head.copy_from_slice(first);
        super::interleave(lines.len().min(middle.len()), |line| {
            let quarters: [__m128i; 4] = bytemuck::cast::<[u8; LINE], _>(middle[line]);
            let to = &mut lines[line];
            for (index, quarter) in quarters.into_iter().enumerate() {
                // SAFETY: it is in an aligned line, and the fence comes before anything reads it.
                unsafe { _mm_stream_si128(to.as_mut_ptr().cast::<__m128i>().add(index), quarter) }
            }
        });
        // SAFETY: every x86-64 has it.
        unsafe { _mm_sfence() }
        // Before the lines, this store would hold them up until its own line had come.
        tail.copy_from_slice(last);
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_byte_is_copied_at_any_alignment() {
        const APART: usize = 5 * 4096;
        let lengths = || (0..35).chain([63, 64, 65, 130, 2048, 2049, 2111, 2999, 8321, 20_000]);
        let cases = (0..70).flat_map(|offset| lengths().map(move |len| (offset, len)));
        let ways = [
            super::copy,
            super::copy_in_order,
            super::reclaim,
            super::stream,
            #[cfg(target_arch = "x86_64")]
            super::x86::by_string_move,
        ];
        for ((offset, len), way) in cases.flat_map(|case| ways.map(|way| (case, way))) {
            // The ends are whole pages and the offset apart.
            let mut memory: Vec<u8> = (0..2 * APART).map(|at| (at % 251) as u8).collect();
            let mut expected = memory.clone();
            expected.copy_within(..len, APART + offset);
            let (payload, room) = memory.split_at_mut(APART);
            way(&mut room[offset..offset + len], &payload[..len]);
            assert_eq!(memory, expected);
        }
    }
}
