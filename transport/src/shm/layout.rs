//! Where everything lies in a lane's region. Each rank has one equal section of it.

use crate::MAX_MESSAGE;

/// The bytes in a cell.
pub(super) const CELL: usize = 512;
/// Slots come in classes, by powers of two from [`CELL`] to [`MAX_MESSAGE`] bytes.
pub(super) const CLASSES: usize = (MAX_MESSAGE / CELL).ilog2() as usize + 1;
/// The bytes that a sender may be ahead of a peer, in more messages than a ring holds. Further
/// would only crowd the cache.
pub(super) const RUN_AHEAD: usize = 128 << 10;
/// The bytes of the rings that a rank reads, unless there are so many ranks that each has just two.
const RINGS: usize = 512 << 10;

/// Words that different ranks write lie two cache lines apart, since lines are fetched in pairs.
const APART: usize = 128;
const PAGE: usize = 4096;
/// Long buffers start just after a page does. A copy is slow where its two ends are that close in
/// their pages, so slots start in the middle of one.
const SKEW: usize = PAGE / 2;
/// A reader's core fetches on past the end of a payload. From slots of this size it would take the
/// next one, which the sender has just won back, so they have gaps between them.
const SPACED: usize = 2 << 10;

pub(super) struct Layout {
    ranks: usize,
    /// The cells in a ring, and in all from one rank to another: powers of two.
    pub cells: usize,
    pub all_cells: usize,
    pub classes: [Class; CLASSES],
    acks: usize,
    express: usize,
    rings: usize,
    section: usize,
}

/// One rank's slots of one size.
#[derive(Clone, Copy, Default)]
pub(super) struct Class {
    /// The first slots, which a receiver may keep for a reply.
    pub lendable: usize,
    /// All slots. The half that is never lent makes up the promised window by itself.
    pub count: usize,
    states: usize,
    slots: usize,
    stride: usize,
}

/// A slot's name, which means the same on every rank.
#[derive(Clone, Copy, Default)]
pub(super) struct Slot {
    pub home: u32,
    pub class: u8,
    pub index: u16,
}

impl Layout {
    pub fn new(ranks: usize, cells: usize, (window, at_once): (usize, usize)) -> Self {
        let mut end = 0_usize;
        let mut take = |bytes: usize, alignment: usize| {
            let start = end.next_multiple_of(alignment);
            end = start + bytes;
            start
        };
        take(ranks.div_ceil(32) * 4, APART);
        let acks = take(ranks * 2 * APART, APART);
        let express = take(ranks * APART, PAGE);
        let ahead = RUN_AHEAD.min(window).min(RINGS / ranks.next_power_of_two());
        let all_cells = (ahead / CELL).max(2 * cells);
        let rings = take(ranks * all_cells * CELL, PAGE);
        let classes = std::array::from_fn(|class| {
            let size = CELL << class;
            // Each peer can have all that it may be behind by. Payloads may fill only half a slot.
            let per_peer = (2 * RUN_AHEAD / size).clamp(cells, all_cells);
            let lendable = (window / size).max(at_once).min(per_peer * (ranks - 1));
            let count = 2 * lendable;
            let states = take(count * APART, APART);
            let stride = if size == SPACED { size + size / 2 } else { size };
            Class {
                lendable,
                count,
                states,
                slots: take(SKEW + count * stride, PAGE) + SKEW,
                stride,
            }
        });
        Self { ranks, cells, all_cells, classes, acks, express, rings, section: take(0, PAGE) }
    }

    pub fn len(&self) -> usize {
        self.ranks * self.section
    }

    /// The word in which `from` sets its bit when it first sends to `to`.
    pub fn senders(&self, from: usize, to: usize) -> usize {
        to * self.section + from / 32 * 4
    }

    /// The word in which `to` counts the messages from `from` that it has released.
    pub fn ack(&self, from: usize, to: usize) -> usize {
        to * self.section + self.acks + from * 2 * APART
    }

    pub fn rough_ack(&self, from: usize, to: usize) -> usize {
        self.ack(from, to) + APART
    }

    pub fn rings(&self, from: usize, to: usize) -> usize {
        to * self.section + self.rings + from * self.all_cells * CELL
    }

    /// The express cell that `from` holds at the start.
    pub fn express(&self, from: usize, to: usize) -> usize {
        to * self.section + self.express + from * APART
    }

    /// The word that counts the ranks that hold a slot.
    #[inline]
    pub fn state(&self, slot: Slot) -> usize {
        let class = &self.classes[usize::from(slot.class)];
        slot.home as usize * self.section + class.states + usize::from(slot.index) * APART
    }

    #[inline]
    pub fn payload(&self, slot: Slot) -> usize {
        let class = &self.classes[usize::from(slot.class)];
        slot.home as usize * self.section + class.slots + usize::from(slot.index) * class.stride
    }

    /// Whether there is such a slot, with room for `len` bytes.
    #[inline]
    pub fn holds(&self, slot: Slot, len: usize) -> bool {
        self.classes
            .get(usize::from(slot.class))
            .is_some_and(|class| usize::from(slot.index) < class.count && len <= CELL << slot.class)
    }

    #[inline]
    pub fn is_lendable(&self, slot: Slot) -> bool {
        usize::from(slot.index) < self.classes[usize::from(slot.class)].lendable
    }
}

/// The smallest class that holds `len` bytes.
#[inline]
pub(super) fn class_of(len: usize) -> u8 {
    len.div_ceil(CELL).next_power_of_two().ilog2() as u8
}
