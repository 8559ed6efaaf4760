//! Memory for the kernel to copy messages to and from.

use bytemuck::{Pod, Zeroable};
use std::ops::{Deref, DerefMut};

/// Bytes that start on a cache line, as a message does in the kernel. A long `Vec<u8>` starts 16
/// bytes into its page, and Zen 3 copies ten times as slowly between ends that close.
#[derive(Default)]
pub(super) struct Lines(Vec<Line>);

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
struct Line([u8; 64]);

impl Lines {
    /// Makes it have at least so many bytes.
    pub fn grow(&mut self, len: usize) {
        self.0.resize(len.div_ceil(size_of::<Line>()).max(self.0.len()), Line::zeroed());
    }
}

impl Deref for Lines {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        bytemuck::cast_slice(&self.0)
    }
}

impl DerefMut for Lines {
    fn deref_mut(&mut self) -> &mut [u8] {
        bytemuck::cast_slice_mut(&mut self.0)
    }
}
