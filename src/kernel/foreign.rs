//! A caller's own loop over bytes, as a kernel.

use super::{Bytes, Kernel, Level, Pass};
use std::cell::Cell;

/// That of the widest vector registers.
const MOST_ALIGNED: usize = 64;

pub(crate) struct Foreign {
    combine: Box<Combine>,
    /// What its operands are promised.
    alignment: usize,
}

type Combine = dyn Fn(&[u8], &mut [u8]) + Send + Sync;

impl Foreign {
    /// For elements of `size` bytes.
    pub fn new(size: usize, combine: Box<Combine>) -> Self {
        Self { combine, alignment: 1 << (size | MOST_ALIGNED).trailing_zeros() }
    }
}

impl Kernel for Foreign {
    /// It works where the result goes, and copies only what is out of line or in the way.
    fn combine(&self, _: Level, &Pass { mut left, right, result, copy }: &Pass) {
        thread_local! {
            static SPARE: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
        }
        let (len, mut spare) = (result.len(), SPARE.try_with(Cell::take).unwrap_or_default());
        let room = len.next_multiple_of(MOST_ALIGNED);
        spare.resize(spare.len().max(2 * room + MOST_ALIGNED), 0);
        let start = spare.as_ptr().addr().wrapping_neg() % MOST_ALIGNED;
        let (for_left, for_result) =
            Cell::from_mut(&mut spare[start..]).as_slice_of_cells().split_at(room);
        let is_aligned = |address: usize| address & (self.alignment - 1) == 0;
        let work = if is_aligned(result.as_ptr().addr()) { result } else { &for_result[..len] };
        if !is_aligned(left.address()) || left.address() == work.as_ptr().addr() {
            left.copy_to(&for_left[..len]);
            left = for_left[..len].into();
        }
        right.copy_to(work);
        left.onto(work, |work, left| (self.combine)(left, work));
        copy.into_iter().chain([result]).for_each(|place| Bytes::from(work).copy_to(place));
        // In a handler at exit, it is gone.
        let _ = SPARE.try_with(|kept| kept.set(spare));
    }
}
