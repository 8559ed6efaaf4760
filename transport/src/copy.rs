//! Copies to and from memory that another core has just used.

#![allow(unsafe_code)]

/// Shorter copies take as long whichever way they go.
const SHORTEST: usize = 2 << 10;

/// Like `copy_from_slice`, from memory that another core has just written.
///
/// On AMD's cores a plain forward loop fetches such lines up to twice as fast as the string move
/// in `memcpy`. Elsewhere that has not been measured, so it is left alone.
///
/// # Panics
/// If the lengths differ.
#[inline]
pub fn copy(to: &mut [u8], from: &[u8]) {
    #[cfg(target_arch = "x86_64")]
    if to.len() >= SHORTEST && is_x86_feature_detected!("sse4a") && is_x86_feature_detected!("avx")
    {
        // SAFETY: the processor has AVX.
        return unsafe { x86::forward(to, from) };
    }
    to.copy_from_slice(from);
}

/// Like [`copy`], to memory that is not in this core's cache.
///
/// A store has to fetch the line that it writes to. A string move replaces whole lines unread,
/// which is three times as fast where they lie in another L3 cache.
#[inline]
pub fn overwrite(to: &mut [u8], from: &[u8]) {
    #[cfg(target_arch = "x86_64")]
    if overwriting_pays(to.len()) {
        return x86::string_move(to, from);
    }
    to.copy_from_slice(from);
}

/// Whether so many bytes are better made at hand and then moved by [`overwrite`].
#[inline]
pub(crate) fn overwriting_pays(len: usize) -> bool {
    cfg!(target_arch = "x86_64") && len >= SHORTEST
}

/// Like [`copy`], past the caches where the processor can. It spares a read of what is overwritten.
pub fn stream(to: &mut [u8], from: &[u8]) {
    #[cfg(target_arch = "x86_64")]
    x86::stream(to, from);
    #[cfg(not(target_arch = "x86_64"))]
    to.copy_from_slice(from);
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::{__m256i, _mm_sfence, _mm_stream_si128};

    #[target_feature(enable = "avx")]
    pub fn forward(to: &mut [u8], from: &[u8]) {
        // SAFETY: it is a reference. Volatile keeps the loop from becoming a `memcpy` again.
        by_vectors(to, from, |to: &mut __m256i, value| unsafe {
            std::ptr::write_volatile(to, value)
        });
    }

    #[inline]
    pub fn string_move(to: &mut [u8], from: &[u8]) {
        assert_eq!(to.len(), from.len());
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

    pub fn stream(to: &mut [u8], from: &[u8]) {
        // SAFETY: it is a reference, and the fence comes before anything reads it.
        by_vectors(to, from, |to, value| unsafe { _mm_stream_si128(to, value) });
        // SAFETY: every x86-64 has it.
        unsafe { _mm_sfence() }
    }

    #[inline(always)]
    fn by_vectors<V: bytemuck::Pod>(to: &mut [u8], from: &[u8], store: impl Fn(&mut V, V)) {
        let (head, body, tail) = bytemuck::pod_align_to_mut::<u8, V>(to);
        let (first, rest) = from.split_at(head.len());
        let (middle, last) = rest.split_at(size_of_val(body));
        head.copy_from_slice(first);
        for (to, from) in body.iter_mut().zip(middle.chunks_exact(size_of::<V>())) {
            store(to, bytemuck::pod_read_unaligned(from));
        }
        tail.copy_from_slice(last);
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_byte_is_copied_at_any_alignment() {
        let payload: Vec<u8> = (0..3000).map(|at| (at % 251 + 1) as u8).collect();
        let cases =
            (0..40).flat_map(|offset| [0, 1, 15, 16, 17, 2048, 2999].map(|len| (offset, len)));
        let ways = [super::copy, super::overwrite, super::stream];
        for ((offset, len), way) in cases.flat_map(|case| ways.map(|way| (case, way))) {
            let (mut room, mut expected) = ([0; 3100], [0; 3100]);
            way(&mut room[offset..offset + len], &payload[..len]);
            expected[offset..offset + len].copy_from_slice(&payload[..len]);
            assert_eq!(room, expected);
        }
    }
}
