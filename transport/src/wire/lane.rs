//! A lane over a wire.

use super::Shared;
use super::switch::{CREDIT, Label};
use crate::split::FarLane;
use crate::transport::place;
use crate::{Error, Fill, Header, Inbox, Lane, LaneId, PER_PEER};
use std::mem::take;

const LABEL: usize = size_of::<Label>();
/// A packet of up to so many bytes is kept for the lane's next, which spares it the switch's lock.
const SHORT: usize = 4 << 10;

pub(super) struct WireLane {
    switch: Shared,
    id: LaneId,
    members: Vec<usize>,
    peers: Vec<Peer>,
    spare: Vec<u8>,
    /// It may name a peer more than once.
    unflushed: Vec<usize>,
    /// The peers whose credit a send was last refused for.
    full: Vec<usize>,
}

#[derive(Clone)]
struct Peer {
    /// The packet that `receive` returned, or nothing.
    arrived: Vec<u8>,
    /// The messages that may be sent to it before the switch is asked for more credit.
    credit: usize,
    /// The messages released whose credit has not gone back.
    released: usize,
}

impl WireLane {
    pub fn new(switch: Shared, id: LaneId, members: &[usize]) -> Self {
        let peers = vec![Peer { arrived: Vec::new(), credit: CREDIT, released: 0 }; members.len()];
        let (spare, unflushed, full) = Default::default();
        Self { switch, id, members: members.into(), peers, spare, unflushed, full }
    }

    /// Memory for a packet with a payload of `len` bytes.
    fn blank(&mut self, len: usize) -> Vec<u8> {
        match LABEL + len <= self.spare.capacity() {
            true => take(&mut self.spare),
            false => self.switch.lock().spare(LABEL + len),
        }
    }

    /// The packet starts with room for its label.
    fn post(&mut self, to: &[usize], header: Header, mut packet: Vec<u8>) {
        let mut switch = self.switch.lock();
        for (sent, &place) in to.iter().enumerate() {
            let peer = &mut self.peers[place];
            let label = Label::new(self.id, take(&mut peer.released), Some(header));
            packet[..LABEL].copy_from_slice(bytemuck::bytes_of(&label));
            let own = if sent + 1 == to.len() {
                take(&mut packet)
            } else {
                let mut copy = switch.spare(packet.len());
                packet.clone_into(&mut copy);
                copy
            };
            peer.credit -= 1;
            switch.send(self.members[place], own);
            self.unflushed.push(place);
        }
    }

    /// Releases the packet that has arrived, if any.
    fn let_go(&mut self, from: usize) -> Vec<u8> {
        let peer = &mut self.peers[from];
        peer.released += usize::from(!peer.arrived.is_empty());
        take(&mut peer.arrived)
    }

    #[cold]
    fn ask_for_credit(&mut self, to: &[usize]) {
        self.full.extend(to);
        self.switch.lock().sort_until(|switch| {
            self.full.retain(|&place| {
                let credit = &mut self.peers[place].credit;
                *credit += take(&mut switch.link(self.id, self.members[place]).credit);
                *credit == 0
            });
            self.full.is_empty()
        });
    }
}

impl FarLane for WireLane {
    #[inline]
    fn has_room(&mut self, to: &[usize]) -> Result<bool, Error> {
        self.full.clear();
        if to.iter().any(|&place| self.peers[place].credit == 0) {
            self.ask_for_credit(to);
        }
        Ok(self.full.is_empty())
    }

    fn write(&mut self, to: &[usize], header: Header, payload: &[u8]) -> Result<(), Error> {
        if !to.is_empty() {
            let mut packet = self.blank(payload.len());
            packet.resize(LABEL, 0);
            packet.extend_from_slice(payload);
            self.post(to, header, packet);
        }
        Ok(())
    }
}

impl Inbox for WireLane {
    fn payload(&self, from: usize) -> &[u8] {
        self.peers[from].arrived.get(LABEL..).unwrap_or_default()
    }
}

impl Lane for WireLane {
    fn send_with(
        &mut self,
        to: &[usize],
        header: Header,
        len: usize,
        fill: &mut Fill,
    ) -> Result<bool, Error> {
        if !self.has_room(to)? {
            return Ok(false);
        }
        let mut packet = self.blank(len);
        packet.resize(LABEL + len, 0);
        fill(self, &mut packet[LABEL..]);
        self.post(to, header, packet);
        Ok(true)
    }

    fn reply(&mut self, peer: usize, header: Header, rewrite: &mut Fill) -> Result<bool, Error> {
        if !self.has_room(&[peer])? {
            return Ok(false);
        }
        let mut packet = self.let_go(peer);
        packet.resize(packet.len().max(LABEL), 0);
        rewrite(self, &mut packet[LABEL..]);
        self.post(&[peer], header, packet);
        Ok(true)
    }

    fn send(&mut self, to: &[usize], header: Header, payload: &[u8]) -> Result<bool, Error> {
        Ok(self.has_room(to)? && self.write(to, header, payload).map(|()| true)?)
    }

    fn receive(&mut self, from: usize, _: usize) -> Result<Option<Header>, Error> {
        let peer = &mut self.peers[from];
        if peer.arrived.is_empty() {
            let mut is_malformed = false;
            self.switch.lock().sort_until(|switch| {
                let link = switch.link(self.id, self.members[from]);
                peer.credit += take(&mut link.credit);
                is_malformed = link.is_malformed;
                is_malformed
                    || link.packets.pop_front().map(|packet| peer.arrived = packet).is_some()
            });
            if is_malformed {
                return Err(Error::Malformed { rank: from });
            }
        }
        Ok(Label::of(&peer.arrived).map(|label| label.header))
    }

    fn release(&mut self, from: usize) {
        match self.let_go(from) {
            packet if packet.is_empty() => {}
            packet if packet.capacity() <= SHORT => self.spare = packet,
            packet => self.switch.lock().recycle(packet),
        }
        // Ranks that answer each other never come to this.
        if self.peers[from].released >= PER_PEER {
            let label = Label::new(self.id, take(&mut self.peers[from].released), None);
            self.switch.lock().send(self.members[from], bytemuck::bytes_of(&label).into());
            self.unflushed.push(from);
        }
    }

    fn flush(&mut self) -> Result<bool, Error> {
        if self.unflushed.is_empty() {
            return Ok(true);
        }
        self.unflushed.sort_unstable();
        self.unflushed.dedup();
        let mut switch = self.switch.lock();
        // What has come may say that a peer is gone.
        switch.sort_until(|switch| {
            self.unflushed.retain(|&peer| !switch.is_flushed(self.members[peer]));
            self.unflushed.is_empty()
        });
        Ok(self.unflushed.is_empty())
    }

    fn senders(&mut self, found: &mut Vec<usize>) -> Result<(), Error> {
        let mut switch = self.switch.lock();
        switch.sort();
        let waiting = switch.senders(self.id).filter_map(|rank| place(rank, &self.members).ok());
        let has_arrived = |&place: &usize| !self.peers[place].arrived.is_empty();
        found.extend(waiting.filter(|place| !has_arrived(place)));
        found.extend((0..self.peers.len()).filter(has_arrived));
        Ok(())
    }

    fn laggards(&self, found: &mut Vec<usize>) {
        found.extend(
            self.unflushed.iter().filter(|peer| !self.full.contains(peer)).chain(&self.full),
        );
    }
}

impl Drop for WireLane {
    fn drop(&mut self) {
        self.switch.lock().close(self.id);
    }
}
