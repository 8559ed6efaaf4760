//! A lane over shared memory: puts messages in the cells and slots that it is allowed to.
//!
//! After a cell's turn come an envelope and, if it fits, the payload.

#![allow(unsafe_code)]

use super::copier::Copier;
use super::layout::{CELL, Layout, Slot, class_of};
use super::pair::{Cell, Pair};
use super::slots::{Kept, Pool, give_back};
use crate::host::Host;
use crate::lane::reply_with_copy;
use crate::region::Region;
use crate::{Error, Fill, Header, Inbox, Lane};
use bytemuck::{Pod, Zeroable};
use std::ops::Range;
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
    slot_offset: u8,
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
    /// For messages to several peers.
    copier: Copier,
    /// Where a payload is made, if the copier is to move it.
    draft: Vec<u8>,
    /// The peers that have been sent a message, or given room, since the last flush.
    to_wake: Vec<usize>,
}

struct Peer {
    on_host: usize,
    pair: Pair,
    arrived: Option<Arrived>,
    kept: Kept,
    copier: Copier,
    /// The slots that it has been sent since one last came from it.
    unanswered: u32,
    introduced: bool,
    to_wake: bool,
}

#[derive(Clone, Copy)]
struct Arrived {
    cell: Cell,
    header: Header,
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
            copier: Copier::NEW,
            unanswered: 0,
            introduced: false,
            to_wake: false,
        };
        let (peers, pool) =
            (members.iter().enumerate().map(peer).collect(), Pool::new(me, &layout));
        Self {
            to_wake: Vec::with_capacity(members.len()),
            copier: Copier::NEW,
            draft: Vec::new(),
            host,
            me,
            region,
            layout,
            peers,
            pool,
        }
    }

    /// `whole` is the payload, if it is there already.
    #[inline(always)]
    fn post(
        &mut self,
        to: &[usize],
        header: Header,
        len: usize,
        whole: Option<&[u8]>,
        mut fill: impl FnMut(&Self, &mut [u8]),
    ) -> Option<()> {
        let Some((&first, others)) = to.split_first() else { return Some(()) };
        others.iter().try_for_each(|&rank| self.vacant(rank, len).map(drop))?;
        let cell = self.vacant(first, len)?;
        let (mut slot, mut is_plain) = (None, true);
        if len > INLINE {
            let kept =
                if others.is_empty() { self.peers[first].kept.take(class_of(len)) } else { None };
            slot = Some(kept.or_else(|| self.claim(to, len))?);
            is_plain = kept.is_some() || self.copier_for(to).lets_pass(len);
        }

        let payload = slot.map_or(cell.at + INLINE_AT, |slot| self.layout.payload(slot));
        if is_plain {
            // SAFETY: the cell or slot is vacant, so this rank alone may use it, and it holds `len`.
            fill(self, unsafe { self.region.bytes_mut(payload, len) });
        } else {
            self.fill_by_copier(to, payload..payload + len, whole, &mut fill);
        }

        for &rank in others {
            let cell = self.vacant(rank, len)?;
            if slot.is_none() {
                // SAFETY: two different cells, both still vacant.
                unsafe {
                    let first = self.region.bytes(payload, len);
                    self.region.bytes_mut(cell.at + INLINE_AT, len).copy_from_slice(first);
                }
            }
            self.publish(rank, cell, header, len, slot);
        }
        self.publish(first, cell, header, len, slot);
        Some(())
    }

    fn claim(&mut self, to: &[usize], len: usize) -> Option<Slot> {
        // A reader maps all of each sweep that it is sent, so it gets only its partner's.
        let partner = self.me ^ 1;
        let unanswered = if to == [partner] { &mut self.peers[partner].unanswered } else { &mut 0 };
        let slot = self.pool.claim(&self.region, &self.layout, len, to.len(), *unanswered)?;
        *unanswered = unanswered.saturating_add(1);
        Some(slot)
    }

    #[inline(never)]
    fn fill_by_copier(
        &mut self,
        to: &[usize],
        room: Range<usize>,
        whole: Option<&[u8]>,
        fill: &mut dyn FnMut(&Self, &mut [u8]),
    ) {
        let (mut draft, mut copier) = (std::mem::take(&mut self.draft), *self.copier_for(to));
        let payload = whole.unwrap_or_else(|| {
            draft.resize(draft.len().max(room.len()), 0);
            fill(self, &mut draft[..room.len()]);
            &draft[..room.len()]
        });
        // SAFETY: the slot is vacant, so this rank alone may use it.
        copier.copy(unsafe { self.region.bytes_mut(room.start, room.len()) }, payload);
        (self.draft, *self.copier_for(to)) = (draft, copier);
    }

    #[inline]
    fn copier_for(&mut self, to: &[usize]) -> &mut Copier {
        if let &[peer] = to { &mut self.peers[peer].copier } else { &mut self.copier }
    }

    #[inline(always)]
    fn publish(&mut self, rank: usize, cell: Cell, header: Header, len: usize, slot: Option<Slot>) {
        let (peer, Slot { home, class, offset, index }) =
            (&mut self.peers[rank], slot.unwrap_or_default());
        let envelope = Envelope {
            released: peer.pair.released(),
            len: len as u32,
            slot_index: index,
            slot_class: class | if home as usize == rank { RETURNS } else { 0 },
            slot_offset: offset,
            header,
        };
        // SAFETY: the cell is vacant until it is published.
        unsafe { self.region.bytes_mut(cell.at + ENVELOPE_AT, size_of::<Envelope>()) }
            .copy_from_slice(bytemuck::bytes_of(&envelope));
        peer.pair.publish(&self.region, cell);

        if !peer.introduced {
            peer.introduced = true;
            let me = self.me;
            self.region.word(self.layout.senders(me, rank)).fetch_or(1 << (me % 32), Relaxed);
        }
        self.will_wake(rank);
    }

    #[inline(always)]
    fn vacant(&mut self, rank: usize, len: usize) -> Option<Cell> {
        // A slot is always named from the ring, whose releases are what `laggards` follows.
        self.peers[rank].pair.vacant(&self.region, INLINE_AT + len)
    }

    /// The slot that an envelope names, if there is such a slot.
    #[inline]
    fn slot_of(&self, envelope: &Envelope, from: usize) -> Option<Slot> {
        let Envelope { len, slot_index: index, slot_class, slot_offset: offset, .. } = *envelope;
        let home = if slot_class & RETURNS == 0 { from } else { self.me } as u32;
        let slot = Slot { home, class: slot_class & !RETURNS, offset, index };
        self.layout.holds(slot, len as usize).then_some(slot)
    }

    #[inline(always)]
    fn will_wake(&mut self, rank: usize) {
        if !std::mem::replace(&mut self.peers[rank].to_wake, true) {
            self.to_wake.push(rank);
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
        Ok(self.post(to, header, len, None, |inbox, room| fill(inbox, room)).is_some())
    }

    fn send(&mut self, to: &[usize], header: Header, payload: &[u8]) -> Result<bool, Error> {
        let copy = |_: &Self, room: &mut [u8]| crate::copy(room, payload);
        Ok(self.post(to, header, payload.len(), Some(payload), copy).is_some())
    }

    fn reply(&mut self, peer: usize, header: Header, rewrite: &mut Fill) -> Result<bool, Error> {
        let lent =
            |arrived: &Arrived| arrived.slot.is_some_and(|slot| self.layout.is_lendable(slot));
        let Some(arrived) = self.peers[peer].arrived.filter(lent) else {
            return reply_with_copy(self, peer, header, rewrite);
        };
        let Some(cell) = self.vacant(peer, arrived.len) else { return Ok(false) };
        self.peers[peer].arrived = None;
        self.peers[peer].pair.release(&self.region, arrived.cell);
        // SAFETY: a lent slot is its receiver's alone, and the inbox no longer shows it.
        rewrite(self, unsafe { self.region.bytes_mut(arrived.payload, arrived.len) });
        self.publish(peer, cell, header, arrived.len, arrived.slot);
        Ok(true)
    }

    fn receive(&mut self, from: usize, expected: usize) -> Result<Option<Header>, Error> {
        let peer = &self.peers[from];
        if let Some(arrived) = &peer.arrived {
            return Ok(Some(arrived.header));
        }
        let used = INLINE_AT + if expected <= INLINE { expected } else { 0 };
        let Some(cell) = peer.pair.arrived(&self.region, used) else { return Ok(None) };
        // SAFETY: the cell is published, and not yet released.
        let envelope = unsafe { self.region.bytes(cell.at + ENVELOPE_AT, size_of::<Envelope>()) };
        let envelope: Envelope = bytemuck::pod_read_unaligned(envelope);
        let (header, len) = (envelope.header, envelope.len as usize);
        let (payload, slot) = if INLINE_AT + len <= cell.len {
            (cell.at + INLINE_AT, None)
        } else {
            let Some(slot) = self.slot_of(&envelope, from) else {
                return Err(Error::Malformed { rank: from });
            };
            if !self.layout.is_lendable(slot) {
                self.region.prefetch(self.layout.state(slot), 1);
            }
            self.region.prefetch(self.layout.payload(slot), len.min(PREFETCHED));
            self.peers[from].unanswered = 0;
            (self.layout.payload(slot), Some(slot))
        };

        let peer = &mut self.peers[from];
        peer.pair.acknowledge(envelope.released);
        peer.arrived = Some(Arrived { cell, header, payload, len, slot });
        Ok(Some(header))
    }

    fn release(&mut self, from: usize) {
        let peer = &mut self.peers[from];
        let Some(Arrived { cell, slot, .. }) = peer.arrived else { return };
        peer.arrived = None;
        let surplus = match slot {
            Some(slot) if self.layout.is_lendable(slot) => peer.kept.keep(slot),
            slot => slot,
        };
        if let Some(slot) = surplus {
            give_back(&self.region, &self.layout, slot);
        }
        if peer.pair.release(&self.region, cell) {
            self.will_wake(from);
        }
    }

    /// The fence that waking needs would stall a send until its cache line arrived. By now it has.
    fn flush(&mut self) -> Result<bool, Error> {
        if !self.to_wake.is_empty() {
            self.host.board.wake(self.to_wake.iter().map(|&rank| {
                self.peers[rank].to_wake = false;
                self.peers[rank].on_host
            }));
            self.to_wake.clear();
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
