//! A lane over a wire.

use super::Shared;
use super::switch::Label;
use crate::split::FarLane;
use crate::transport::place;
use crate::{Error, Fill, Header, Inbox, Lane, LaneId, PER_PEER};
use std::collections::BTreeSet;

const LABEL: usize = size_of::<Label>();

pub(super) struct WireLane {
    switch: Shared,
    id: LaneId,
    members: Vec<usize>,
    /// By peer: the packet that `receive` returned, or nothing.
    arrived: Vec<Vec<u8>>,
    unflushed: BTreeSet<usize>,
    /// The peers whose credit a send was last refused for.
    full: Vec<usize>,
}

impl WireLane {
    pub fn new(switch: Shared, id: LaneId, members: &[usize]) -> Self {
        let (arrived, members) = (vec![Vec::new(); members.len()], members.into());
        Self { switch, id, members, arrived, unflushed: BTreeSet::new(), full: Vec::new() }
    }

    fn packet(&self, header: Header, payload: &[u8]) -> Vec<u8> {
        [bytemuck::bytes_of(&Label { lane: self.id.0, credit: 0, header }), payload].concat()
    }

    fn post(&mut self, to: &[usize], packet: Vec<u8>) {
        let mut switch = self.switch.lock();
        for (&peer, packet) in to.iter().zip(std::iter::repeat_n(packet, to.len())) {
            switch.link(self.id, self.members[peer]).outstanding += 1;
            switch.send(self.members[peer], packet);
            self.unflushed.insert(peer);
        }
    }
}

impl FarLane for WireLane {
    fn has_room(&mut self, to: &[usize]) -> Result<bool, Error> {
        let mut switch = self.switch.lock();
        switch.sort();
        self.full.clear();
        self.full
            .extend(to.iter().filter(|&&to| !switch.link(self.id, self.members[to]).has_credit()));
        Ok(self.full.is_empty())
    }

    fn write(&mut self, to: &[usize], header: Header, payload: &[u8]) -> Result<(), Error> {
        if !to.is_empty() {
            self.post(to, self.packet(header, payload));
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
        let mut packet = self.packet(header, &[]);
        packet.resize(LABEL + len, 0);
        fill(self, &mut packet[LABEL..]);
        self.post(to, packet);
        Ok(true)
    }

    fn send(&mut self, to: &[usize], header: Header, payload: &[u8]) -> Result<bool, Error> {
        Ok(self.has_room(to)? && self.write(to, header, payload).map(|()| true)?)
    }

    fn receive(&mut self, from: usize, _: usize) -> Result<Option<Header>, Error> {
        if self.arrived[from].is_empty() {
            let mut switch = self.switch.lock();
            switch.sort();
            let link = switch.link(self.id, self.members[from]);
            if link.malformed {
                return Err(Error::Malformed { rank: from });
            }
            self.arrived[from] = link.packets.pop_front().unwrap_or_default();
        }
        Ok(Label::of(&self.arrived[from]).map(|label| label.header))
    }

    fn release(&mut self, from: usize) {
        if std::mem::take(&mut self.arrived[from]).is_empty() {
            return;
        }
        let mut switch = self.switch.lock();
        let link = switch.link(self.id, self.members[from]);
        link.released = (link.released + 1) % PER_PEER;
        if link.released == 0 {
            let label = Label { lane: self.id.0, credit: PER_PEER as u64, header: [0; 2] };
            switch.send(self.members[from], bytemuck::bytes_of(&label).into());
            self.unflushed.insert(from);
        }
    }

    fn flush(&mut self) -> Result<bool, Error> {
        let mut switch = self.switch.lock();
        self.unflushed.retain(|&peer| !switch.is_flushed(self.members[peer]));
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
