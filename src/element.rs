//! The types that can travel between ranks.

use bytemuck::{CheckedBitPattern, NoUninit, Zeroable};

/// Plain data: the number types, [`f16`](crate::f16), [`bf16`](crate::bf16), `bool`, and anything
/// that is [`bytemuck::Pod`], which takes in arrays and suitable structs of your own.
pub trait Element: NoUninit + CheckedBitPattern<Bits: 'static> + Zeroable + Send + Sync {}

impl<T: NoUninit + CheckedBitPattern<Bits: 'static> + Zeroable + Send + Sync> Element for T {}

/// The element that `bits` hold. Bytes from a peer are never trusted to be a valid `bool`.
#[inline(always)]
pub(crate) fn normalised<T: Element>(bits: &[u8]) -> T {
    bytemuck::checked::try_pod_read_unaligned(bits).unwrap_or_else(|_| T::zeroed())
}
