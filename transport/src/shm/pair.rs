//! Who may write which cell, between two ranks.
//!
//! A cell starts with a *turn* word. Its sender owns it until it stores the turn, and the receiver
//! owns it from then until the release.
//!
//! Messages go in *rings* of cells. Ranks that answer each other go round one ring each way, which
//! stays in their caches. A sender that hears nothing back moves on to the next after each lap, so
//! it can be hundreds of short calls ahead.
//!
//! To write a ring's cell, the sender must first win its cache line back from the receiver. So the
//! pair also has two one-line *express* cells, which change hands: a rank writes in the one that it
//! last read, whose line it already has. While the two take turns with short messages, each then
//! costs one transfer and not two.

use super::layout::{CELL, Layout, RUN_AHEAD};
use crate::region::Region;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// The bytes in an express cell.
const EXPRESS: usize = 64;
/// After so many messages a sender moves on anyway, so that no turn gets old enough to come again.
const LONGEST_STAY: u32 = 1 << 20;

#[derive(Clone, Copy)]
pub(super) struct Cell {
    pub at: usize,
    kind: Kind,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    InRing = 0,
    /// The next message is in the next ring. The turn's lowest bit says so.
    LastInRing = 1,
    Express,
}

/// One rank's end. The counts wrap, and only their differences matter.
pub(super) struct Pair {
    /// Those of one ring, and of all.
    cells: u32,
    all_cells: u32,
    outgoing: Way,
    incoming: Way,
    /// How many of the outgoing rings' messages the peer is known to have released.
    acknowledged: u32,
    /// How many may be unacknowledged in this lap.
    room: u32,
    /// Whether it has run out of room in this lap, as a sender does that hears nothing back.
    was_full: bool,
}

/// The messages in one direction: as sent at one end, and as released at the other.
struct Way {
    rings: usize,
    /// The next cell's place among those of all rings.
    place: u32,
    /// The word in which the receiver counts the rings' messages that it has released.
    ack: usize,
    /// The same, but seldom written, so that a sender can poll it without slowing the receiver.
    rough_ack: usize,
    /// The express cells for the even and the odd messages that go by them.
    express: [usize; 2],
    /// Tells this direction's express messages from the other's.
    mark: u32,
    by_ring: u32,
    by_express: u32,
}

impl Cell {
    #[inline]
    pub fn len(self) -> usize {
        if self.kind == Kind::Express { EXPRESS } else { CELL }
    }
}

impl Pair {
    pub fn new(layout: &Layout, me: usize, peer: usize) -> Self {
        let way = |from, to| Way {
            rings: layout.rings(from, to),
            place: 0,
            ack: layout.ack(from, to),
            rough_ack: layout.rough_ack(from, to),
            express: [layout.express(from, to), layout.express(to, from)],
            mark: if from < to { 1 } else { 2 },
            by_ring: 0,
            by_express: 0,
        };
        let (outgoing, incoming) = (way(me, peer), way(peer, me));
        let (cells, all_cells) = (layout.cells as u32, layout.all_cells as u32);
        Self { cells, all_cells, outgoing, incoming, acknowledged: 0, room: cells, was_full: false }
    }

    /// The cell for the next message, if there is room. `len` counts its turn and its envelope.
    #[inline(always)]
    pub fn vacant(&mut self, region: &Region, len: usize) -> Option<Cell> {
        if len <= EXPRESS && self.outgoing.has_express_cell(&self.incoming) {
            return Some(self.outgoing.express_cell());
        }
        let is_full = |pair: &Self| {
            let unacknowledged = pair.unacknowledged();
            unacknowledged >= pair.room
                || len > CELL
                    && unacknowledged >= pair.cells
                    && unacknowledged as usize * len >= RUN_AHEAD
        };
        if is_full(self) {
            self.was_full = true;
            let is_far_ahead = len <= CELL && self.unacknowledged() >= self.all_cells;
            let ack = if is_far_ahead { self.outgoing.rough_ack } else { self.outgoing.ack };
            // Acquire: pairs with the releases in `release`, so the peer has finished reading.
            self.acknowledge(region.word(ack).load(Acquire));
            if is_full(self) {
                return None;
            }
        }
        Some(self.outgoing.ring_cell(Kind::InRing))
    }

    #[inline(always)]
    pub fn publish(&mut self, region: &Region, mut cell: Cell) {
        let next = self.outgoing.by_ring.wrapping_add(1);
        if cell.kind == Kind::InRing && next & (self.cells - 1) == 0 {
            let stays = !std::mem::take(&mut self.was_full)
                && self.unacknowledged() + 1 < self.cells
                && !next.is_multiple_of(LONGEST_STAY);
            (cell.kind, self.room) =
                if stays { (Kind::InRing, self.cells) } else { (Kind::LastInRing, self.all_cells) };
        }
        // Release: pairs with the acquires in `arrived`, and publishes the rest of the message.
        region.word(cell.at).store(self.outgoing.turn(cell.kind), Release);
        self.outgoing.count(cell, self.cells, self.all_cells);
    }

    /// The next cell of a sender that hears nothing back, if the peer has finished with it.
    #[inline(always)]
    pub fn next_in_stream(&self) -> Option<Cell> {
        (self.room > self.cells && self.unacknowledged() < self.room)
            .then(|| self.outgoing.ring_cell(Kind::InRing))
    }

    /// The cell of the oldest unreleased message. One that uses `expected` bytes is fetched whole,
    /// rather than its turn first and the rest after.
    #[inline(always)]
    pub fn arrived(&self, region: &Region, expected: usize) -> Option<Cell> {
        let way = &self.incoming;
        let (in_ring, express) = (way.ring_cell(Kind::InRing), way.express_cell());
        if (EXPRESS + 1..=CELL).contains(&expected) {
            region.prefetch(in_ring.at + EXPRESS, expected - EXPRESS);
        }
        // The ring first: once its message shows, so does an express message from before it.
        let turn = region.word(in_ring.at).load(Acquire);
        if way.has_express_cell(&self.outgoing)
            && region.word(express.at).load(Acquire) == way.turn(Kind::Express)
        {
            return Some(express);
        }
        let kind = if turn & 1 == 0 { Kind::InRing } else { Kind::LastInRing };
        (turn & !1 == way.turn(Kind::InRing)).then(|| way.ring_cell(kind))
    }

    /// Returns whether this made room that the peer may be waiting for.
    #[inline(always)]
    pub fn release(&mut self, region: &Region, cell: Cell) -> bool {
        let way = &mut self.incoming;
        way.count(cell, self.cells, self.all_cells);
        if cell.kind == Kind::Express {
            return false;
        }
        region.word(way.ack).store(way.by_ring, Release);
        if way.by_ring & (self.all_cells / 4 - 1) == 0 {
            region.word(way.rough_ack).store(way.by_ring, Release);
        }
        true
    }

    /// The acknowledgement that rides with a message, to save the peer a look at another line.
    #[inline]
    pub fn released(&self) -> u32 {
        self.incoming.by_ring
    }

    /// It may be older than what this rank knows.
    #[inline]
    pub fn acknowledge(&mut self, released: u32) {
        if self.outgoing.by_ring.wrapping_sub(released) < self.unacknowledged() {
            self.acknowledged = released;
        }
    }

    /// The messages sent, less those released.
    pub fn balance(&self) -> u32 {
        let count = |way: &Way| way.by_ring.wrapping_add(way.by_express);
        count(&self.outgoing).wrapping_sub(count(&self.incoming))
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
        Cell { at: self.express[self.by_express as usize % 2], kind: Kind::Express }
    }

    #[inline]
    fn ring_cell(&self, kind: Kind) -> Cell {
        Cell { at: self.rings + self.place as usize * CELL, kind }
    }

    /// An express message's turn gives its place among the rings'.
    #[inline]
    fn turn(&self, kind: Kind) -> u32 {
        match kind {
            Kind::Express => self.by_ring << 2 | self.mark,
            _ => self.by_ring.wrapping_add(1) << 1 | kind as u32,
        }
    }

    #[inline(always)]
    fn count(&mut self, cell: Cell, cells: u32, all_cells: u32) {
        let next = self.place + 1;
        self.place = match cell.kind {
            Kind::InRing => self.place & !(cells - 1) | next & (cells - 1),
            Kind::LastInRing => next & (all_cells - 1),
            Kind::Express => return self.by_express = self.by_express.wrapping_add(1),
        };
        self.by_ring = self.by_ring.wrapping_add(1);
    }
}
