//! Copies to and from memory that another core has just used.

#![allow(unsafe_code)]

/// Shorter copies take as long whichever way they go.
#[cfg(target_arch = "x86_64")]
const SHORTEST: usize = 2 << 10;

/// Like `copy_from_slice`, for a payload.
///
/// On AMD's cores a plain forward loop moves lines between caches up to a third faster than
/// glibc's `memcpy`. Elsewhere that has not been measured, so it is left alone.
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
        for ((offset, len), way) in
            cases.flat_map(|case| [super::copy, super::stream].map(|way| (case, way)))
        {
            let (mut room, mut expected) = ([0; 3100], [0; 3100]);
            way(&mut room[offset..offset + len], &payload[..len]);
            expected[offset..offset + len].copy_from_slice(&payload[..len]);
            assert_eq!(room, expected);
        }
    }
}
