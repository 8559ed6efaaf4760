//! Who may write which cell, between two ranks.
//!
//! A cell starts with a *turn* word. Its sender owns it until it stores the turn, and the receiver
//! owns it from then until the release.
//!
//! Messages go in a ring of cells, one ring each way. But to write a ring's cell, the sender must
//! first win its cache line back from the receiver. So the pair also has two one-line *express*
//! cells, which change hands: a rank writes in the one that it last read, whose line it already
//! has. While the two take turns with short messages, each then costs one transfer and not two.

use super::layout::{CELL, Layout};
use crate::region::Region;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// The bytes in an express cell.
const EXPRESS: usize = 64;

#[derive(Clone, Copy)]
pub(super) struct Cell {
    pub at: usize,
    pub len: usize,
}

/// One rank's end. The counts wrap, and only their differences matter.
pub(super) struct Pair {
    cells: u32,
    outgoing: Way,
    incoming: Way,
    /// How many of the outgoing ring's messages the peer is known to have released.
    acknowledged: u32,
}

/// The messages in one direction: as sent at one end, and as released at the other.
struct Way {
    ring: usize,
    /// The word in which the receiver counts the ring's messages that it has released.
    ack: usize,
    /// The express cells for the even and the odd messages that go by them.
    express: [usize; 2],
    /// Tells this direction's express messages from the other's.
    mark: u32,
    by_ring: u32,
    by_express: u32,
}

impl Cell {
    #[inline]
    fn is_express(self) -> bool {
        self.len == EXPRESS
    }
}

impl Pair {
    pub fn new(layout: &Layout, me: usize, peer: usize) -> Self {
        let way = |from, to| Way {
            ring: layout.ring(from, to),
            ack: layout.ack(from, to),
            express: [layout.express(from, to), layout.express(to, from)],
            mark: if from < to { 1 } else { 2 },
            by_ring: 0,
            by_express: 0,
        };
        let (outgoing, incoming) = (way(me, peer), way(peer, me));
        Self { cells: layout.cells as u32, outgoing, incoming, acknowledged: 0 }
    }

    /// The cell for the next message, which uses `len` bytes of it, if there is room.
    #[inline]
    pub fn vacant(&mut self, region: &Region, len: usize) -> Option<Cell> {
        if len <= EXPRESS && self.outgoing.has_express_cell(&self.incoming) {
            return Some(self.outgoing.express_cell());
        }
        if self.unacknowledged() >= self.cells {
            // Acquire: pairs with the release in `release`, so the peer has finished reading.
            self.acknowledged = region.word(self.outgoing.ack).load(Acquire);
        }
        (self.unacknowledged() < self.cells).then(|| self.outgoing.ring_cell(self.cells))
    }

    #[inline]
    pub fn publish(&mut self, region: &Region, cell: Cell) {
        // Release: pairs with the acquires in `arrived`, and publishes the rest of the message.
        region.word(cell.at).store(self.outgoing.turn(cell.is_express()), Release);
        self.outgoing.count(cell);
    }

    /// The cell of the oldest unreleased message. One that uses `expected` bytes is fetched whole,
    /// rather than its turn first and the rest after.
    #[inline]
    pub fn arrived(&self, region: &Region, expected: usize) -> Option<Cell> {
        let is_published = |cell: &Cell| {
            region.word(cell.at).load(Acquire) == self.incoming.turn(cell.is_express())
        };
        let in_ring = self.incoming.ring_cell(self.cells);
        region.prefetch(in_ring.at + EXPRESS, expected.saturating_sub(EXPRESS));
        // The ring first: once its message shows, so does an express message from before it.
        let in_ring = Some(in_ring).filter(is_published);
        let express =
            self.incoming.has_express_cell(&self.outgoing).then(|| self.incoming.express_cell());
        express.filter(is_published).or(in_ring)
    }

    /// Returns whether this made room that the peer may be waiting for.
    #[inline]
    pub fn release(&mut self, region: &Region, cell: Cell) -> bool {
        self.incoming.count(cell);
        if !cell.is_express() {
            region.word(self.incoming.ack).store(self.incoming.by_ring, Release);
        }
        !cell.is_express()
    }

    /// The acknowledgement that rides with a message, to save the peer a look at another line.
    #[inline]
    pub fn released(&self) -> u32 {
        self.incoming.by_ring
    }

    /// A message that has waited in the ring may carry older news than this rank has.
    #[inline]
    pub fn acknowledge(&mut self, released: u32) {
        if self.outgoing.by_ring.wrapping_sub(released) < self.unacknowledged() {
            self.acknowledged = released;
        }
    }

    pub fn peer_lags(&self, region: &Region) -> bool {
        self.unacknowledged() > 0
            && region.word(self.outgoing.ack).load(Relaxed) != self.outgoing.by_ring
    }

    /// Both ends must do the same, before any message.
    #[cfg(test)]
    pub fn start_counting_at(&mut self, count: u32) {
        for way in [&mut self.outgoing, &mut self.incoming] {
            (way.by_ring, way.by_express) = (count, count);
        }
        self.acknowledged = count;
    }

    #[inline]
    fn unacknowledged(&self) -> u32 {
        self.outgoing.by_ring.wrapping_sub(self.acknowledged)
    }
}

impl Way {
    /// Express message n goes in the cell that brought the other direction's message n - 1.
    #[inline]
    fn has_express_cell(&self, other: &Self) -> bool {
        self.by_express.wrapping_sub(other.by_express).cast_signed() <= 0
    }

    #[inline]
    fn express_cell(&self) -> Cell {
        Cell { at: self.express[self.by_express as usize % 2], len: EXPRESS }
    }

    #[inline]
    fn ring_cell(&self, cells: u32) -> Cell {
        Cell { at: self.ring + (self.by_ring & (cells - 1)) as usize * CELL, len: CELL }
    }

    /// An express message's turn gives its place among the ring's.
    #[inline]
    fn turn(&self, express: bool) -> u32 {
        if express { self.by_ring << 2 | self.mark } else { self.by_ring.wrapping_add(1) }
    }

    #[inline]
    fn count(&mut self, cell: Cell) {
        let count = if cell.is_express() { &mut self.by_express } else { &mut self.by_ring };
        *count = count.wrapping_add(1);
    }
}
