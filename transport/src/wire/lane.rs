//! A lane over a wire.

use super::Shared;
use super::switch::{Label, Switch};
use crate::split::FarLane;
use crate::transport::place;
use crate::{Error, Fill, Header, Inbox, Lane, LaneId, PER_PEER};

const LABEL: usize = size_of::<Label>();

pub(super) struct WireLane {
    switch: Shared,
    id: LaneId,
    members: Vec<usize>,
    /// By peer: the packet that `receive` returned, or nothing.
    arrived: Vec<Vec<u8>>,
    /// It may name a peer more than once.
    unflushed: Vec<usize>,
    /// The peers whose credit a send was last refused for.
    full: Vec<usize>,
}

impl WireLane {
    pub fn new(switch: Shared, id: LaneId, members: &[usize]) -> Self {
        let (arrived, members) = (vec![Vec::new(); members.len()], members.into());
        Self { switch, id, members, arrived, unflushed: Vec::new(), full: Vec::new() }
    }

    /// The packet starts with room for its label.
    fn post(&mut self, to: &[usize], header: Header, mut packet: Vec<u8>) {
        let label = Label { lane: self.id.0, credit: 0, header };
        packet[..LABEL].copy_from_slice(bytemuck::bytes_of(&label));
        let mut switch = self.switch.lock();
        for (sent, &peer) in to.iter().enumerate() {
            let own = if sent + 1 == to.len() {
                std::mem::take(&mut packet)
            } else {
                let mut copy = switch.spare(packet.len());
                packet.clone_into(&mut copy);
                copy
            };
            switch.link(self.id, self.members[peer]).outstanding += 1;
            switch.send(self.members[peer], own);
        }
        self.unflushed.extend(to);
    }

    /// Releases the packet that has arrived, if any, and hands it on.
    fn let_go(&mut self, from: usize, then: impl FnOnce(&mut Switch, Vec<u8>)) {
        let packet = std::mem::take(&mut self.arrived[from]);
        if packet.is_empty() {
            return;
        }
        let mut switch = self.switch.lock();
        let link = switch.link(self.id, self.members[from]);
        link.released = (link.released + 1) % PER_PEER;
        if link.released == 0 {
            let label = Label { lane: self.id.0, credit: PER_PEER as u64, header: [0; 2] };
            switch.send(self.members[from], bytemuck::bytes_of(&label).into());
            self.unflushed.push(from);
        }
        then(&mut switch, packet);
    }
}

impl FarLane for WireLane {
    fn has_room(&mut self, to: &[usize]) -> Result<bool, Error> {
        let mut switch = self.switch.lock();
        switch.sort_until(|switch| {
            let is_full = |&&to: &&usize| !switch.link(self.id, self.members[to]).has_credit();
            self.full.clear();
            self.full.extend(to.iter().filter(is_full));
            self.full.is_empty()
        });
        Ok(self.full.is_empty())
    }

    fn write(&mut self, to: &[usize], header: Header, payload: &[u8]) -> Result<(), Error> {
        if !to.is_empty() {
            let mut packet = self.switch.lock().spare(LABEL + payload.len());
            packet.resize(LABEL, 0);
            packet.extend_from_slice(payload);
            self.post(to, header, packet);
        }
        Ok(())
    }
}

impl Inbox for WireLane {
    fn payload(&self, from: usize) -> &[u8] {
        self.arrived[from].get(LABEL..).unwrap_or_default()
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
        let mut packet = self.switch.lock().spare(LABEL + len);
        packet.resize(LABEL + len, 0);
        fill(self, &mut packet[LABEL..]);
        self.post(to, header, packet);
        Ok(true)
    }

    fn reply(&mut self, peer: usize, header: Header, rewrite: &mut Fill) -> Result<bool, Error> {
        if !self.has_room(&[peer])? {
            return Ok(false);
        }
        let mut packet = Vec::new();
        self.let_go(peer, |_, arrived| packet = arrived);
        packet.resize(packet.len().max(LABEL), 0);
        rewrite(self, &mut packet[LABEL..]);
        self.post(&[peer], header, packet);
        Ok(true)
    }

    fn send(&mut self, to: &[usize], header: Header, payload: &[u8]) -> Result<bool, Error> {
        Ok(self.has_room(to)? && self.write(to, header, payload).map(|()| true)?)
    }

    fn receive(&mut self, from: usize, _: usize) -> Result<Option<Header>, Error> {
        if self.arrived[from].is_empty() {
            let mut switch = self.switch.lock();
            switch
                .sort_until(|switch| !switch.link(self.id, self.members[from]).packets.is_empty());
            let link = switch.link(self.id, self.members[from]);
            if link.malformed {
                return Err(Error::Malformed { rank: from });
            }
            self.arrived[from] = link.packets.pop_front().unwrap_or_default();
        }
        Ok(Label::of(&self.arrived[from]).map(|label| label.header))
    }

    fn release(&mut self, from: usize) {
        self.let_go(from, Switch::recycle);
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
        found.extend(waiting.filter(|&peer| self.arrived[peer].is_empty()));
        found.extend((0..self.arrived.len()).filter(|&peer| !self.arrived[peer].is_empty()));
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
