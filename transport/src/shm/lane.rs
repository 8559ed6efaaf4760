//! The shared-memory protocol.
//!
//! A cell starts with its *turn*, the number of the last message written there, followed by an
//! envelope and, if it fits, the payload. A short message so crosses in one cache line. The sender
//! owns a cell until it stores the turn, and the receivers own it until they acknowledge it.

#![allow(unsafe_code)]

use super::layout::{CELL, Layout, Slot, class_of};
use super::slots::{Kept, Pool, give_back};
use crate::host::Host;
use crate::region::Region;
use crate::{Error, Fill, Header, Inbox, Lane, MAX_MESSAGE};
use bytemuck::{Pod, Zeroable};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

const ENVELOPE_AT: usize = 4;
const INLINE_AT: usize = ENVELOPE_AT + size_of::<Envelope>();
const INLINE: usize = CELL - INLINE_AT;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
struct Envelope {
    /// The sender's acknowledgement, which saves the receiver a look at another cache line.
    released: u32,
    len: u32,
    slot_index: u16,
    /// Whether the slot's home is the receiver, and not the sender.
    slot_returns: u16,
    header: Header,
}

pub(crate) struct ShmLane {
    host: Arc<Host>,
    region: Region,
    layout: Layout,
    peers: Vec<Peer>,
    pool: Pool,
    /// The peers that have been sent a message, or given room, since the last flush.
    to_wake: Vec<usize>,
}

/// The counts wrap, and only their differences matter.
#[derive(Default)]
struct Peer {
    outgoing_ring: usize,
    incoming_ring: usize,
    sent: u32,
    /// How many of `sent` the peer is known to have released.
    acknowledged: u32,
    released: u32,
    arrived: Option<Arrived>,
    kept: Kept,
    introduced: bool,
    to_wake: bool,
}

#[derive(Clone, Copy)]
struct Arrived {
    header: Header,
    payload: usize,
    len: usize,
    slot: Option<Slot>,
}

impl ShmLane {
    pub(super) fn new(host: Arc<Host>, region: Region, layout: Layout) -> Self {
        let peer = |peer| Peer {
            outgoing_ring: layout.ring(host.rank, peer),
            incoming_ring: layout.ring(peer, host.rank),
            ..Peer::default()
        };
        let (peers, pool) = ((0..host.size).map(peer).collect(), Pool::new(host.rank, &layout));
        Self { to_wake: Vec::with_capacity(host.size), host, region, layout, peers, pool }
    }

    #[inline(always)]
    fn post(
        &mut self,
        to: &[usize],
        header: Header,
        len: usize,
        fill: impl FnOnce(&Self, &mut [u8]),
    ) -> Result<bool, Error> {
        let Some(&first) = to.first() else { return Ok(true) };
        if !to.iter().all(|&rank| self.has_free_cell(rank)) {
            return Ok(false);
        }
        let slot = if len > INLINE {
            let Some(slot) = self.free_slot(to, class_of(len)) else { return Ok(false) };
            Some(slot)
        } else {
            None
        };

        let payload = slot.map_or(self.next_cell(first) + INLINE_AT, |s| self.layout.payload(s));
        // SAFETY: the cell or slot is free, so this rank alone may use it, and it holds `len`.
        fill(self, unsafe { self.region.bytes_mut(payload, len) });

        // The first goes last, since the others are copied from its cell.
        for &rank in to.iter().rev() {
            let cell = self.next_cell(rank);
            if slot.is_none() && cell + INLINE_AT != payload {
                // SAFETY: two different cells, both still free.
                unsafe {
                    let first = self.region.bytes(payload, len);
                    self.region.bytes_mut(cell + INLINE_AT, len).copy_from_slice(first);
                }
            }
            self.publish(rank, header, len, slot);
        }
        Ok(true)
    }

    #[inline(always)]
    fn publish(&mut self, rank: usize, header: Header, len: usize, slot: Option<Slot>) {
        let (cell, peer) = (self.next_cell(rank), &mut self.peers[rank]);
        let envelope = Envelope {
            released: peer.released,
            len: len as u32,
            slot_index: slot.map_or(0, |slot| slot.index),
            slot_returns: slot.is_some_and(|slot| slot.home as usize == rank).into(),
            header,
        };
        // SAFETY: the cell is free until its turn is stored.
        unsafe { self.region.bytes_mut(cell + ENVELOPE_AT, size_of::<Envelope>()) }
            .copy_from_slice(bytemuck::bytes_of(&envelope));
        peer.sent = peer.sent.wrapping_add(1);
        // Release: pairs with the acquire in `receive`, and publishes envelope and payload.
        self.region.word(cell).store(peer.sent, Release);

        if !std::mem::replace(&mut peer.introduced, true) {
            let me = self.host.rank;
            self.region.word(self.layout.senders(me, rank)).fetch_or(1 << (me % 32), Relaxed);
        }
        // Calls repeat, so the next message is likely to be as long as this one.
        if (peer.sent.wrapping_sub(peer.acknowledged) as usize) < self.layout.cells {
            let used = if slot.is_some() { INLINE_AT } else { INLINE_AT + len };
            self.region.prefetch_for_write(self.next_cell(rank), used);
        }
        self.will_wake(rank);
    }

    #[inline]
    fn next_cell(&self, rank: usize) -> usize {
        self.peers[rank].outgoing_ring + self.layout.cell(self.peers[rank].sent)
    }

    #[inline]
    fn has_free_cell(&mut self, rank: usize) -> bool {
        let peer = &mut self.peers[rank];
        let has_room =
            |peer: &Peer| (peer.sent.wrapping_sub(peer.acknowledged) as usize) < self.layout.cells;
        has_room(peer) || {
            // Acquire: pairs with the release in `release`, so the peer has finished reading.
            peer.acknowledged =
                self.region.word(self.layout.ack(self.host.rank, rank)).load(Acquire);
            has_room(peer)
        }
    }

    #[inline]
    fn free_slot(&mut self, to: &[usize], class: u8) -> Option<Slot> {
        if let &[rank] = to
            && let Some(kept) = self.peers[rank].kept.take(class)
        {
            return Some(kept);
        }
        self.pool.claim(&self.region, &self.layout, class, to.len())
    }

    /// The slot that an envelope names, if there is such a slot.
    #[inline]
    fn slot_of(&self, envelope: &Envelope, from: usize) -> Option<Slot> {
        let (len, index) = (envelope.len as usize, envelope.slot_index);
        let class = (len <= MAX_MESSAGE).then(|| class_of(len))?;
        let home = if envelope.slot_returns == 0 { from } else { self.host.rank } as u32;
        (usize::from(index) < self.layout.classes[usize::from(class)].count).then_some(Slot {
            home,
            class,
            index,
        })
    }

    #[inline]
    fn will_wake(&mut self, rank: usize) {
        if !std::mem::replace(&mut self.peers[rank].to_wake, true) {
            self.to_wake.push(rank);
        }
    }
}

impl Inbox for ShmLane {
    fn payload(&self, from: usize) -> &[u8] {
        self.peers[from].arrived.map_or(&[], |arrived| {
            // SAFETY: nobody writes a published payload before `release`, which needs `&mut self`.
            unsafe { self.region.bytes(arrived.payload, arrived.len) }
        })
    }
}

impl Lane for ShmLane {
    fn send_with(
        &mut self,
        to: &[usize],
        header: Header,
        len: usize,
        fill: &mut Fill,
    ) -> Result<bool, Error> {
        self.post(to, header, len, |inbox, room| fill(inbox, room))
    }

    fn send(&mut self, to: &[usize], header: Header, payload: &[u8]) -> Result<bool, Error> {
        self.post(to, header, payload.len(), |_, room| room.copy_from_slice(payload))
    }

    fn receive(&mut self, from: usize, expected: usize) -> Result<Option<Header>, Error> {
        let peer = &self.peers[from];
        if let Some(arrived) = &peer.arrived {
            return Ok(Some(arrived.header));
        }
        let cell = peer.incoming_ring + self.layout.cell(peer.released);
        if expected <= INLINE {
            self.region.prefetch(cell, INLINE_AT + expected);
        }
        if self.region.word(cell).load(Acquire) != peer.released.wrapping_add(1) {
            return Ok(None);
        }
        // SAFETY: the turn shows that the cell is published, and it is not yet released.
        let envelope = unsafe { self.region.bytes(cell + ENVELOPE_AT, size_of::<Envelope>()) };
        let envelope: Envelope = bytemuck::pod_read_unaligned(envelope);
        let (header, len) = (envelope.header, envelope.len as usize);
        let (payload, slot) = if len > INLINE {
            let slot = self.slot_of(&envelope, from).ok_or(Error::Malformed { rank: from })?;
            if !self.layout.is_lendable(slot) {
                self.region.prefetch_for_write(self.layout.state(slot), 1);
            }
            (self.layout.payload(slot), Some(slot))
        } else {
            (cell + INLINE_AT, None)
        };

        let peer = &mut self.peers[from];
        // An envelope that has waited in the ring may carry older news than this rank has.
        if peer.sent.wrapping_sub(envelope.released) < peer.sent.wrapping_sub(peer.acknowledged) {
            peer.acknowledged = envelope.released;
        }
        peer.arrived = Some(Arrived { header, payload, len, slot });
        Ok(Some(header))
    }

    fn release(&mut self, from: usize) {
        let peer = &mut self.peers[from];
        let Some(arrived) = peer.arrived.take() else { return };
        let surplus = match arrived.slot {
            Some(slot) if self.layout.is_lendable(slot) => peer.kept.keep(slot),
            slot => slot,
        };
        if let Some(slot) = surplus {
            give_back(&self.region, &self.layout, slot);
        }
        peer.released = peer.released.wrapping_add(1);
        self.region.word(self.layout.ack(from, self.host.rank)).store(peer.released, Release);
        self.will_wake(from);
    }

    /// The fence that waking needs would stall a send until its cache line arrived. By now it has.
    fn flush(&mut self) -> Result<bool, Error> {
        if !self.to_wake.is_empty() {
            let peers =
                self.to_wake.iter().copied().inspect(|&rank| self.peers[rank].to_wake = false);
            self.host.board.wake(peers);
            self.to_wake.clear();
        }
        Ok(true)
    }

    fn senders(&mut self) -> Result<Vec<usize>, Error> {
        let bits = |peer| self.region.word(self.layout.senders(peer, self.host.rank)).load(Relaxed);
        Ok((0..self.host.size).filter(|&peer| bits(peer) >> (peer % 32) & 1 == 1).collect())
    }

    fn laggards(&self) -> Vec<usize> {
        let released = |peer| self.region.word(self.layout.ack(self.host.rank, peer)).load(Relaxed);
        let lags = |&rank: &usize| {
            let peer = &self.peers[rank];
            peer.sent != peer.acknowledged && peer.sent != released(rank)
        };
        (0..self.host.size).filter(lags).collect()
    }
}
