//! A lane over shared memory: puts messages in the cells and slots that it is allowed to.
//!
//! After a cell's turn come an envelope and, if it fits, the payload.

#![allow(unsafe_code)]

use super::copier::Copier;
use super::layout::{CELL, Layout, Slot};
use super::pair::{Cell, Pair};
use super::slots::{Kept, Pool, give_back};
use crate::copy::{copy, copy_in_order, is_long};
use crate::host::Host;
use crate::lane::reply_with_copy;
use crate::region::{Region, Share};
use crate::{Error, Fill, Header, Inbox, Lane};
use bytemuck::{Pod, Zeroable};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

const ENVELOPE_AT: usize = 4;
const INLINE_AT: usize = ENVELOPE_AT + size_of::<Envelope>();
const INLINE: usize = CELL - INLINE_AT;
const NOBODY: usize = usize::MAX;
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

/// Bytes to send, or the way to compute them.
trait Payload {
    fn len(&self) -> usize;

    fn ready(&self) -> Option<&[u8]>;

    fn write(self, inbox: &dyn Inbox, room: &mut [u8]);
}

/// The lane between ranks that all share memory. It is named so that its calls can be inlined.
pub struct ShmLane {
    host: Arc<Host>,
    /// This rank's place among the members.
    me: usize,
    region: Region,
    layout: Layout,
    peers: Vec<Peer>,
    pool: Pool,
    /// For slots that several peers read.
    copier: Copier,
    /// Where a payload is computed, if it is then to be copied.
    draft: Vec<u8>,
    /// The head of a list of the peers that have been sent a message, or given room, since the last
    /// flush.
    to_wake: usize,
}

struct Peer {
    on_host: usize,
    pair: Pair,
    arrived: Option<Arrived>,
    kept: Kept,
    copier: Copier,
    introduced: bool,
    /// The next in that list, if it is in it.
    next_to_wake: Option<usize>,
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
            copier: Copier::NEW,
            introduced: false,
            next_to_wake: None,
        };
        let (peers, pool) =
            (members.iter().enumerate().map(peer).collect(), Pool::new(me, &layout));
        Self {
            to_wake: NOBODY,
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

    #[inline(always)]
    fn post(&mut self, to: &[usize], header: Header, payload: impl Payload) -> Option<()> {
        match *to {
            [] => Some(()),
            [peer] if payload.len() <= INLINE => self.post_in_cell(peer, header, payload),
            // An array, so that this case is compiled without the loops.
            [peer] => self.post_in_slot([peer], header, payload),
            _ if payload.len() > INLINE => self.post_in_slot(to, header, payload),
            _ => self.post_in_cells(to, header, payload),
        }
    }

    #[inline(always)]
    fn post_in_cell(&mut self, peer: usize, header: Header, payload: impl Payload) -> Option<()> {
        let len = payload.len();
        let cell = self.vacant(peer, len)?;
        // SAFETY: the cell is vacant, so this rank alone may use it, and it holds `len`.
        let room = unsafe { self.region.bytes_mut(cell.at + INLINE_AT, len) };
        match payload.ready() {
            Some(bytes) => copy_in_order(room, bytes),
            None => payload.write(self, room),
        }
        self.publish(peer, cell, header, len, Slot::default());
        Some(())
    }

    #[inline(never)]
    fn post_in_cells(&mut self, to: &[usize], header: Header, payload: impl Payload) -> Option<()> {
        to.iter().try_for_each(|&peer| self.vacant(peer, payload.len()).map(drop))?;
        self.with_bytes(payload, |lane, bytes| {
            to.iter().try_for_each(|&peer| lane.post_in_cell(peer, header, bytes))
        })
    }

    #[inline(never)]
    fn post_in_slot(
        &mut self,
        to: impl AsRef<[usize]>,
        header: Header,
        payload: impl Payload,
    ) -> Option<()> {
        let to = to.as_ref();
        let (len, only) = (payload.len(), if let &[peer] = to { Some(peer) } else { None });
        to.iter().try_for_each(|&peer| self.vacant(peer, len).map(drop))?;
        let kept = only.and_then(|peer| self.peers[peer].kept.take(len));
        let slot = kept.or_else(|| self.pool.claim(&self.region, &self.layout, len, to))?;
        let at = self.layout.payload(slot);
        if kept.is_some() || !is_long(len) {
            // SAFETY: the slot is vacant, so this rank alone may use it, and it holds `len`.
            payload.write(self, unsafe { self.region.bytes_mut(at, len) });
        } else {
            self.with_bytes(payload, |lane, bytes| {
                let copier = only.map_or(&mut lane.copier, |peer| &mut lane.peers[peer].copier);
                // SAFETY: as above.
                copier.copy(unsafe { lane.region.bytes_mut(at, len) }, bytes);
            });
        }
        for &peer in to {
            let cell = self.vacant(peer, len)?;
            self.publish(peer, cell, header, len, slot);
        }
        if kept.is_none() {
            self.prefetch(self.pool.after(slot, &self.layout), len);
        }
        Some(())
    }

    /// Wins back what another such message would need, while this one is on its way.
    fn prefetch(&self, slot: Slot, len: usize) {
        self.region.prefetch_to_write(self.layout.state(slot), 1);
        if !is_long(len) {
            self.region.prefetch_to_write(self.layout.payload(slot), len);
        }
    }

    #[inline(always)]
    fn with_bytes<T>(
        &mut self,
        payload: impl Payload,
        then: impl FnOnce(&mut Self, &[u8]) -> T,
    ) -> T {
        if let Some(bytes) = payload.ready() {
            return then(self, bytes);
        }
        let len = payload.len();
        let mut draft = std::mem::take(&mut self.draft);
        draft.resize(draft.len().max(len), 0);
        payload.write(self, &mut draft[..len]);
        let outcome = then(self, &draft[..len]);
        self.draft = draft;
        outcome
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
            // Word by word. Copied whole, it would go through the stack and stall.
            header: [header[0], header[1]],
        };
        // SAFETY: the cell holds an envelope, and is vacant until it is published.
        unsafe { self.region.bytes_mut(cell.at + ENVELOPE_AT, size_of::<Envelope>()) }
            .copy_from_slice(bytemuck::bytes_of(&envelope));
        peer.pair.publish(&self.region, cell);
        if let Some(next) = peer.pair.next_in_stream() {
            self.region.prefetch_to_write(next.at, INLINE_AT + if len > INLINE { 0 } else { len });
        }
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

    /// Like `receive`, for a message that has been found to name a slot.
    #[inline(never)]
    fn receive_in_slot(&mut self, from: usize, cell: Cell) -> Result<Option<Header>, Error> {
        let Envelope { len, slot_index: index, slot_class, header, .. } =
            *envelope(&self.region, cell);
        let home = if slot_class & RETURNS == 0 { from } else { self.me } as u32;
        let (slot, len) = (Slot { home, class: slot_class & !RETURNS, index }, len as usize);
        if !self.layout.holds(slot, len) {
            return Err(Error::Malformed { rank: from });
        }
        let is_lent = self.layout.is_lendable(slot);
        // Its release will have to win the line that says who holds a slot.
        if let Some(leaving) = if is_lent { self.peers[from].kept.next_to_go() } else { Some(slot) }
        {
            self.region.prefetch_to_write(self.layout.state(leaving), 1);
        }
        let (payload, peer) = (self.layout.payload(slot), &mut self.peers[from]);
        self.region.prefetch(payload, len.min(PREFETCHED));
        peer.arrived = Some(Arrived { cell, payload, len, slot: Some(slot) });
        Ok(Some(header))
    }

    #[inline(never)]
    fn release_slot(&mut self, from: usize, slot: Slot, len: usize) {
        let is_lent = self.layout.is_lendable(slot);
        if let Some(slot) = if is_lent { self.peers[from].kept.keep(slot, len) } else { Some(slot) }
        {
            give_back(&self.region, &self.layout, slot);
        }
    }
}

impl Payload for &[u8] {
    #[inline(always)]
    fn len(&self) -> usize {
        <[u8]>::len(self)
    }

    #[inline(always)]
    fn ready(&self) -> Option<&[u8]> {
        Some(self)
    }

    #[inline(always)]
    fn write(self, _: &dyn Inbox, room: &mut [u8]) {
        copy(room, self);
    }
}

impl Payload for (usize, &mut Fill<'_>) {
    #[inline(always)]
    fn len(&self) -> usize {
        self.0
    }

    #[inline(always)]
    fn ready(&self) -> Option<&[u8]> {
        None
    }

    #[inline(always)]
    fn write(self, inbox: &dyn Inbox, room: &mut [u8]) {
        self.1(inbox, room);
    }
}

impl Peer {
    #[inline(always)]
    fn will_wake(&mut self, rank: usize, head: &mut usize) {
        self.next_to_wake.get_or_insert_with(|| std::mem::replace(head, rank));
    }
}

#[inline(always)]
fn envelope(region: &Region, cell: Cell) -> &Envelope {
    // SAFETY: the cell holds one, is published, and is not released while its lane is borrowed.
    bytemuck::from_bytes(unsafe { region.bytes(cell.at + ENVELOPE_AT, size_of::<Envelope>()) })
}

impl Inbox for ShmLane {
    #[inline(always)]
    fn payload(&self, from: usize) -> &[u8] {
        self.peers[from].arrived.as_ref().map_or(&[], |arrived| {
            // SAFETY: `receive` found it to fit its cell or slot. Nobody writes it before
            // `release`, which needs `&mut self`.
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
        Ok(self.post(to, header, (len, fill)).is_some())
    }

    #[inline(always)]
    fn send(&mut self, to: &[usize], header: Header, payload: &[u8]) -> Result<bool, Error> {
        Ok(self.post(to, header, payload).is_some())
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
        // SAFETY: `receive` found that the slot holds so much. A lent one is its receiver's alone,
        // and the inbox no longer shows it.
        rewrite(self, unsafe { self.region.bytes_mut(arrived.payload, arrived.len) });
        self.publish(peer, cell, header, arrived.len, slot);
        Ok(true)
    }

    #[inline(always)]
    fn receive(&mut self, from: usize, expected: usize) -> Result<Option<Header>, Error> {
        let used = INLINE_AT.wrapping_add(expected);
        let peer = &mut self.peers[from];
        let Some(cell) = peer.pair.arrived(&self.region, used) else { return Ok(None) };
        let Envelope { released, len, header, .. } = *envelope(&self.region, cell);
        peer.pair.acknowledge(released);
        let (payload, len) = (cell.at + INLINE_AT, len as usize);
        if len > cell.len() - INLINE_AT {
            return self.receive_in_slot(from, cell);
        }
        peer.arrived = Some(Arrived { cell, payload, len, slot: None });
        Ok(Some(header))
    }

    #[inline(always)]
    fn release(&mut self, from: usize) {
        let peer = &mut self.peers[from];
        let Some(Arrived { cell, slot, len, .. }) = peer.arrived else { return };
        peer.arrived = None;
        if peer.pair.release(&self.region, cell) {
            peer.will_wake(from, &mut self.to_wake);
        }
        if let Some(slot) = slot {
            self.release_slot(from, slot, len);
        }
    }

    /// The fence that waking needs would stall a send until its cache line arrived. By now it has.
    #[inline(always)]
    fn flush(&mut self) -> Result<bool, Error> {
        if self.to_wake != NOBODY {
            let (peers, head) = (&mut self.peers[..], &mut self.to_wake);
            self.host.board.wake(std::iter::from_fn(|| {
                let peer = peers.get_mut(*head)?;
                *head = peer.next_to_wake.take()?;
                Some(peer.on_host)
            }));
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

    fn rest(&mut self, _: bool) -> Option<u32> {
        self.region.set_share(Share::Resting);
        Some(self.peers.iter().fold(0, |sum, peer| sum.wrapping_add(peer.pair.balance())))
    }

    fn resume(&mut self) {
        self.region.set_share(Share::InUse);
    }
}
