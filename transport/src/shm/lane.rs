//! A lane over shared memory: puts messages in the cells and slots that it is allowed to.
//!
//! After a cell's turn come an envelope and, if it fits, the payload.

#![allow(unsafe_code)]

use super::layout::{CELL, Layout, Slot, class_of};
use super::pair::{Cell, Pair};
use super::slots::{Kept, Pool, give_back};
use crate::copy::{copies_unread, copy};
use crate::host::Host;
use crate::lane::reply_with_copy;
use crate::region::Region;
use crate::{Error, Fill, Header, Inbox, Lane};
use bytemuck::{Pod, Zeroable};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

const ENVELOPE_AT: usize = 4;
const INLINE_AT: usize = ENVELOPE_AT + size_of::<Envelope>();
const INLINE: usize = CELL - INLINE_AT;
const RETURNS: u8 = 0x80;
/// The bytes of a slot that are sent for as soon as it is named. The processor follows on.
const PREFETCHED: usize = 1024;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
struct Envelope {
    released: u32,
    len: u32,
    slot_index: u16,
    /// With [`RETURNS`] if the slot's home is the receiver, and not the sender.
    slot_class: u8,
    unused: u8,
    header: Header,
}

pub(crate) struct ShmLane {
    host: Arc<Host>,
    /// This rank's place among the members.
    me: usize,
    region: Region,
    layout: Layout,
    peers: Vec<Peer>,
    pool: Pool,
    /// Where a payload is made, if its slot's lines are in another core's cache.
    draft: Vec<u8>,
    /// The peers that have been sent a message, or given room, since the last flush.
    to_wake: Vec<usize>,
}

struct Peer {
    on_host: usize,
    pair: Pair,
    arrived: Option<Arrived>,
    kept: Kept,
    introduced: bool,
    to_wake: bool,
}

#[derive(Clone, Copy)]
struct Arrived {
    cell: Cell,
    payload: usize,
    len: usize,
    slot: Option<Slot>,
}

impl ShmLane {
    pub(super) fn new(
        host: Arc<Host>,
        region: Region,
        layout: Layout,
        me: usize,
        members: &[usize],
    ) -> Self {
        let peer = |(peer, &on_host)| Peer {
            on_host,
            pair: Pair::new(&layout, me, peer),
            arrived: None,
            kept: Kept::default(),
            introduced: false,
            to_wake: false,
        };
        let (peers, pool) =
            (members.iter().enumerate().map(peer).collect(), Pool::new(me, &layout));
        Self {
            to_wake: Vec::with_capacity(members.len()),
            draft: Vec::new(),
            host,
            me,
            region,
            layout,
            peers,
            pool,
        }
    }

    /// `computes` says whether `fill` does more than [`copy`].
    #[inline(always)]
    fn post(
        &mut self,
        to: &[usize],
        header: Header,
        len: usize,
        computes: bool,
        mut fill: impl FnMut(&Self, &mut [u8]),
    ) -> Option<()> {
        match *to {
            [] => Some(()),
            _ if len > INLINE => self.post_in_slot(to, header, len, computes, fill),
            [peer] => self.post_in_cell(peer, header, len, fill),
            _ => self.post_in_cells(to, header, len, &mut fill),
        }
    }

    #[inline(always)]
    fn post_in_cell(
        &mut self,
        peer: usize,
        header: Header,
        len: usize,
        fill: impl FnOnce(&Self, &mut [u8]),
    ) -> Option<()> {
        let cell = self.vacant(peer, len)?;
        // SAFETY: the cell is vacant, so this rank alone may use it, and it holds `len`.
        fill(self, unsafe { self.region.bytes_mut(cell.at + INLINE_AT, len) });
        self.publish(peer, cell, header, len, Slot::default());
        Some(())
    }

    #[inline(never)]
    fn post_in_cells(
        &mut self,
        to: &[usize],
        header: Header,
        len: usize,
        fill: &mut dyn FnMut(&Self, &mut [u8]),
    ) -> Option<()> {
        to.iter().try_for_each(|&peer| self.vacant(peer, len).map(drop))?;
        let payload = &mut [0; INLINE][..len];
        fill(self, payload);
        to.iter().try_for_each(|&peer| {
            self.post_in_cell(peer, header, len, |_, room| room.copy_from_slice(payload))
        })
    }

    #[inline(never)]
    fn post_in_slot(
        &mut self,
        to: &[usize],
        header: Header,
        len: usize,
        computes: bool,
        mut fill: impl FnMut(&Self, &mut [u8]),
    ) -> Option<()> {
        to.iter().try_for_each(|&peer| self.vacant(peer, len).map(drop))?;
        let kept = if let &[peer] = to { self.peers[peer].kept.take(class_of(len)) } else { None };
        let slot = kept.or_else(|| self.pool.claim(&self.region, &self.layout, len, to.len()))?;
        // SAFETY: the slot is vacant, so this rank alone may use it, and it holds `len`.
        let room = unsafe { self.region.bytes_mut(self.layout.payload(slot), len) };
        if computes && kept.is_none() && copies_unread(len) {
            let mut draft = std::mem::take(&mut self.draft);
            draft.resize(draft.len().max(len), 0);
            fill(self, &mut draft[..len]);
            copy(room, &draft[..len]);
            self.draft = draft;
        } else {
            fill(self, room);
        }
        for &peer in to {
            let cell = self.vacant(peer, len)?;
            self.publish(peer, cell, header, len, slot);
        }
        Some(())
    }

    #[inline(always)]
    fn publish(&mut self, rank: usize, cell: Cell, header: Header, len: usize, slot: Slot) {
        let (peer, Slot { home, class, index }) = (&mut self.peers[rank], slot);
        let envelope = Envelope {
            released: peer.pair.released(),
            len: len as u32,
            slot_index: index,
            slot_class: class | if len > INLINE && home as usize == rank { RETURNS } else { 0 },
            unused: 0,
            header,
        };
        // SAFETY: the cell is vacant until it is published.
        unsafe { self.region.bytes_mut(cell.at + ENVELOPE_AT, size_of::<Envelope>()) }
            .copy_from_slice(bytemuck::bytes_of(&envelope));
        peer.pair.publish(&self.region, cell);
        peer.will_wake(rank, &mut self.to_wake);
        if !peer.introduced {
            self.introduce(rank);
        }
    }

    #[cold]
    fn introduce(&mut self, rank: usize) {
        self.peers[rank].introduced = true;
        self.region.word(self.layout.senders(self.me, rank)).fetch_or(1 << (self.me % 32), Relaxed);
    }

    #[inline(always)]
    fn vacant(&mut self, rank: usize, len: usize) -> Option<Cell> {
        // A slot is always named from the ring, whose releases are what `laggards` follows.
        self.peers[rank].pair.vacant(&self.region, INLINE_AT + len)
    }

    #[inline(always)]
    fn envelope(&self, cell: Cell) -> &Envelope {
        // SAFETY: the cell is published, and is not released while this lane is borrowed.
        bytemuck::from_bytes(unsafe {
            self.region.bytes(cell.at + ENVELOPE_AT, size_of::<Envelope>())
        })
    }

    /// Like `receive`, for a message that has been found to name a slot.
    #[inline(never)]
    fn receive_in_slot(&mut self, from: usize, cell: Cell) -> Result<Option<Header>, Error> {
        let Envelope { len, slot_index: index, slot_class, header, .. } = *self.envelope(cell);
        let home = if slot_class & RETURNS == 0 { from } else { self.me } as u32;
        let (slot, len) = (Slot { home, class: slot_class & !RETURNS, index }, len as usize);
        if !self.layout.holds(slot, len) {
            return Err(Error::Malformed { rank: from });
        }
        if !self.layout.is_lendable(slot) {
            self.region.prefetch(self.layout.state(slot), 1);
        }
        let (payload, peer) = (self.layout.payload(slot), &mut self.peers[from]);
        self.region.prefetch(payload, len.min(PREFETCHED));
        peer.arrived = Some(Arrived { cell, payload, len, slot: Some(slot) });
        Ok(Some(header))
    }

    #[inline(never)]
    fn release_slot(&mut self, from: usize, slot: Slot) {
        let is_lent = self.layout.is_lendable(slot);
        if let Some(slot) = if is_lent { self.peers[from].kept.keep(slot) } else { Some(slot) } {
            give_back(&self.region, &self.layout, slot);
        }
    }

    #[inline(never)]
    fn wake(&mut self) {
        self.host.board.wake(self.to_wake.iter().map(|&rank| {
            self.peers[rank].to_wake = false;
            self.peers[rank].on_host
        }));
        self.to_wake.clear();
    }
}

impl Peer {
    #[inline(always)]
    fn will_wake(&mut self, rank: usize, to_wake: &mut Vec<usize>) {
        if !std::mem::replace(&mut self.to_wake, true) {
            to_wake.push(rank);
        }
    }
}

impl Inbox for ShmLane {
    fn payload(&self, from: usize) -> &[u8] {
        self.peers[from].arrived.as_ref().map_or(&[], |arrived| {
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
        Ok(self.post(to, header, len, true, |inbox, room| fill(inbox, room)).is_some())
    }

    fn send(&mut self, to: &[usize], header: Header, payload: &[u8]) -> Result<bool, Error> {
        let fill = |_: &Self, room: &mut [u8]| copy(room, payload);
        Ok(self.post(to, header, payload.len(), false, fill).is_some())
    }

    fn reply(&mut self, peer: usize, header: Header, rewrite: &mut Fill) -> Result<bool, Error> {
        let lent = |arrived: Arrived| {
            Some((arrived, arrived.slot.filter(|&slot| self.layout.is_lendable(slot))?))
        };
        let Some((arrived, slot)) = self.peers[peer].arrived.and_then(lent) else {
            return reply_with_copy(self, peer, header, rewrite);
        };
        let Some(cell) = self.vacant(peer, arrived.len) else { return Ok(false) };
        self.peers[peer].arrived = None;
        self.peers[peer].pair.release(&self.region, arrived.cell);
        // SAFETY: a lent slot is its receiver's alone, and the inbox no longer shows it.
        rewrite(self, unsafe { self.region.bytes_mut(arrived.payload, arrived.len) });
        self.publish(peer, cell, header, arrived.len, slot);
        Ok(true)
    }

    fn receive(&mut self, from: usize, expected: usize) -> Result<Option<Header>, Error> {
        let used = if expected <= INLINE { INLINE_AT + expected } else { 0 };
        let Some(cell) = self.peers[from].pair.arrived(&self.region, used) else { return Ok(None) };
        let (Envelope { released, len, header, .. }, peer) =
            (*self.envelope(cell), &mut self.peers[from]);
        peer.pair.acknowledge(released);
        let (payload, len) = (cell.at + INLINE_AT, len as usize);
        if INLINE_AT + len > cell.len() {
            return self.receive_in_slot(from, cell);
        }
        peer.arrived = Some(Arrived { cell, payload, len, slot: None });
        Ok(Some(header))
    }

    fn release(&mut self, from: usize) {
        let peer = &mut self.peers[from];
        let Some(Arrived { cell, slot, .. }) = peer.arrived else { return };
        peer.arrived = None;
        if peer.pair.release(&self.region, cell) {
            peer.will_wake(from, &mut self.to_wake);
        }
        if let Some(slot) = slot {
            self.release_slot(from, slot);
        }
    }

    /// The fence that waking needs would stall a send until its cache line arrived. By now it has.
    fn flush(&mut self) -> Result<bool, Error> {
        if !self.to_wake.is_empty() {
            self.wake();
        }
        Ok(true)
    }

    fn senders(&mut self, found: &mut Vec<usize>) -> Result<(), Error> {
        let bits = |peer| self.region.word(self.layout.senders(peer, self.me)).load(Relaxed);
        found.extend((0..self.peers.len()).filter(|&peer| bits(peer) >> (peer % 32) & 1 == 1));
        Ok(())
    }

    fn laggards(&self, found: &mut Vec<usize>) {
        let lags = |&peer: &usize| self.peers[peer].pair.peer_lags(&self.region);
        found.extend((0..self.peers.len()).filter(lags));
    }
}
