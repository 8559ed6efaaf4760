//! Who may write which slot.
//!
//! Moving cache lines between cores is what a message costs. The lines of a slot that was just
//! read are in the reader's cache, so the reader keeps the slot and writes its next message to
//! that peer there. Each line then carries data on both of its trips.

use super::layout::{CELL, CLASSES, Class, Layout, Slot, class_of};
use crate::region::Region;
use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// The slots that a rank keeps for one peer: as many as a pipeline sends before it takes any.
const KEPT: usize = 4;
/// Slots of up to so many bytes take turns in greater number than a peer keeps, so that the next is
/// free in time to be prefetched.
const SHORT: usize = 8 << 10;
/// Below this, a slot's state counts the ranks that hold it. Above, it names a lone reader.
const HOLDERS: usize = 1 << 16;

/// The slots that came from one peer and are this rank's to write, the latest last.
#[derive(Default)]
pub(super) struct Kept {
    /// Each with the bytes that came in it.
    slots: [(Slot, u32); KEPT],
    len: usize,
}

impl Kept {
    /// The slot for `len` bytes whose lines are most likely to be in the cache: the latest of those
    /// that brought about as many. Past what it brought, a slot's lines are still the peer's.
    #[inline]
    pub fn take(&mut self, len: usize) -> Option<Slot> {
        let latest = self.len.checked_sub(1)?;
        let is_same = self.slots[latest].1 as usize == len;
        let at = if is_same { latest } else { self.nearest(len)? };
        Some(self.remove(at))
    }

    #[inline(never)]
    fn nearest(&self, len: usize) -> Option<usize> {
        let class = class_of(len);
        let fitting = (0..self.len).rev().filter(|&at| self.slots[at].0.class == class);
        let misfit =
            |&at: &usize| (16 * self.slots[at].1.abs_diff(len as u32) / CELL as u32) >> class;
        fitting.min_by_key(misfit)
    }

    /// The slot that keeping another would push out.
    #[inline]
    pub fn next_to_go(&self) -> Option<Slot> {
        (self.len == KEPT).then_some(self.slots[0].0)
    }

    /// Returns the oldest slot if it had to make way.
    #[inline]
    pub fn keep(&mut self, slot: Slot, len: usize) -> Option<Slot> {
        let oldest = (self.len == KEPT).then(|| self.remove(0));
        self.slots[self.len] = (slot, len as u32);
        self.len += 1;
        oldest
    }

    #[inline]
    fn remove(&mut self, index: usize) -> Slot {
        let (slot, _) = self.slots[index];
        self.len -= 1;
        for later in index..self.len {
            self.slots[later] = self.slots[later + 1];
        }
        slot
    }
}

/// This rank's own slots. Only it claims them, and whoever holds one last gives it back.
pub(super) struct Pool {
    home: u32,
    /// For each class, the lendable slots and the rest.
    shelves: [[Shelf; 2]; CLASSES],
}

impl Pool {
    pub fn new(home: usize, layout: &Layout) -> Self {
        let shelves = std::array::from_fn(|index| {
            let Class { lendable, count, .. } = layout.classes[index];
            let used = if index <= class_of(SHORT).into() { lendable.min(2 * KEPT) } else { 0 };
            [0..lendable, lendable..count].map(|slots| Shelf { slots, used, next: 0 })
        });
        Self { home: home as u32, shelves }
    }

    /// A free slot, held from now on by `readers`. Only a lone reader can be lent one.
    pub fn claim(
        &mut self,
        region: &Region,
        layout: &Layout,
        len: usize,
        readers: &[usize],
    ) -> Option<Slot> {
        // Acquire: pairs with the release in `give_back`, so the last reader has finished.
        let state = |slot: &Slot| region.word(layout.state(*slot)).load(Acquire) as usize;
        let lone = if let &[reader] = readers { reader + 1 } else { 0 };
        let free = self.find(class_of(len), lone > 0, |slot| state(slot).is_multiple_of(HOLDERS));
        // A reader that has left gives nothing back. What it was lent, it may have passed on.
        let is_abandoned = |slot: &Slot| {
            (state(slot) / HOLDERS).checked_sub(1).is_some_and(|it| region.has_left(it))
        };
        let slot = free.or_else(|| self.find(class_of(len), false, is_abandoned))?;
        region.word(layout.state(slot)).store((lone * HOLDERS + readers.len()) as u32, Relaxed);
        Some(slot)
    }

    /// The slot that `claim` will try first, the next time that it comes to the shelf of this one.
    pub fn after(&self, slot: Slot, layout: &Layout) -> Slot {
        let shelf = &self.shelves[usize::from(slot.class)][usize::from(!layout.is_lendable(slot))];
        let next = if shelf.next < shelf.used { shelf.next } else { 0 };
        Slot { index: (shelf.slots.start + next) as u16, ..slot }
    }

    fn find(&mut self, class: u8, lends: bool, is_free: impl Fn(&Slot) -> bool) -> Option<Slot> {
        let slot = |index: usize| Slot { home: self.home, class, index: index as u16 };
        let shelves = &mut self.shelves[usize::from(class)][usize::from(!lends)..];
        shelves.iter_mut().find_map(|shelf| shelf.find(|index| is_free(&slot(index)))).map(slot)
    }
}

/// Ends this rank's hold on a slot.
#[inline]
pub(super) fn give_back(region: &Region, layout: &Layout, slot: Slot) {
    region.word(layout.state(slot)).fetch_sub(1, Release);
}

/// Goes past the slots in use only when all are held, since a slot takes memory once it is touched.
struct Shelf {
    slots: Range<usize>,
    used: usize,
    /// Slots come back in about the order that they left, so the search goes round.
    next: usize,
}

impl Shelf {
    fn find(&mut self, is_free: impl Fn(usize) -> bool) -> Option<usize> {
        let mut round = (self.next..self.used).chain(0..self.next);
        let found = round.find(|at| is_free(self.slots.start + at));
        let found = found.or((self.used < self.slots.len()).then_some(self.used))?;
        self.used = self.used.max(found + 1);
        self.next = found + 1;
        Some(self.slots.start + found)
    }
}
