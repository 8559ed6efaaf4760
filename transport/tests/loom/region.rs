//! A model of shared memory: loom's atomics for its words, and loom's race detector on its bytes.

use loom::cell::UnsafeCell;
use std::collections::BTreeMap;
use std::sync::Arc;

pub use loom::sync::atomic::{AtomicU32, fence};

const BLOCK: usize = 128;

#[derive(Clone)]
pub struct Region(Arc<Memory>);

pub enum Share {
    InUse,
    Resting,
}

struct Memory {
    words: BTreeMap<usize, AtomicU32>,
    accesses: Vec<UnsafeCell<()>>,
    bytes: Vec<std::cell::Cell<u8>>,
}

// SAFETY: loom runs one thread at a time, and reports accesses that would have raced.
unsafe impl Send for Memory {}
// SAFETY: as above.
unsafe impl Sync for Memory {}

impl Region {
    pub fn new(len: usize, words: impl Iterator<Item = usize>) -> Self {
        Self(Arc::new(Memory {
            words: words.map(|at| (at, AtomicU32::new(0))).collect(),
            accesses: (0..len.div_ceil(BLOCK)).map(|_| UnsafeCell::new(())).collect(),
            bytes: vec![std::cell::Cell::new(0); len],
        }))
    }

    pub fn word(&self, at: usize) -> &AtomicU32 {
        &self.0.words[&at]
    }

    pub unsafe fn bytes(&self, at: usize, len: usize) -> &[u8] {
        self.blocks(at, len).iter().for_each(|block| block.with(|_| ()));
        // SAFETY: in bounds, and the caller vouches for the rest.
        unsafe { std::slice::from_raw_parts(self.pointer(at, len), len) }
    }

    #[expect(clippy::mut_from_ref, reason = "as in the real region")]
    pub unsafe fn bytes_mut(&self, at: usize, len: usize) -> &mut [u8] {
        self.blocks(at, len).iter().for_each(|block| block.with_mut(|_| ()));
        // SAFETY: in bounds, and the caller vouches for the rest.
        unsafe { std::slice::from_raw_parts_mut(self.pointer(at, len), len) }
    }

    pub fn has_left(&self, _: usize) -> bool {
        false
    }

    pub fn set_share(&self, _: Share) {}

    pub fn prefetch(&self, _: usize, _: usize) {}

    pub fn prefetch_to_write(&self, _: usize, _: usize) {}

    fn blocks(&self, at: usize, len: usize) -> &[UnsafeCell<()>] {
        &self.0.accesses[at / BLOCK..(at + len).div_ceil(BLOCK)]
    }

    fn pointer(&self, at: usize, len: usize) -> *mut u8 {
        self.0.bytes[at..at + len].as_ptr().cast_mut().cast()
    }
}
