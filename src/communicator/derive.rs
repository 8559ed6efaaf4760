//! Communicators made from another.

use super::Communicator;
use crate::Error;
use crate::call::{Allgather, Allreduce};
use crate::engine::{Channel, Kit, Offers};
use crate::op::Max;
use crate::signature::Purpose;
use bytemuck::{Pod, Zeroable};
use raben_transport::LaneId;
use std::sync::Arc;

/// What each rank brings to the making of a communicator.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Bid {
    colour: u64,
    key: i64,
    /// The name that it will have, if this rank is its first.
    lane: u64,
    offers: Offers,
}

/// New communicators, whose calls never wait for this one's. Making one is collective.
impl Communicator {
    /// Another communicator of the same ranks.
    pub fn duplicate(&mut self) -> Result<Self, Error> {
        self.derive(Purpose::Duplicate, 0, 0)
    }

    /// The ranks that give the same colour as this one, in the order of their keys and then of
    /// their ranks here. A rank that needs no group can give a colour of its own.
    pub fn split(&mut self, colour: usize, key: i64) -> Result<Self, Error> {
        self.derive(Purpose::Split, colour as u64, key)
    }

    /// The ranks on this one's host, in their order here.
    pub fn split_by_host(&mut self) -> Result<Self, Error> {
        self.split(self.channel.world.hosts[self.channel.world.rank], 0)
    }

    /// The highest rank for which `holds`, if there is one.
    pub(crate) fn find_rank(
        &mut self,
        purpose: Purpose,
        holds: bool,
    ) -> Result<Option<usize>, Error> {
        let own = if holds { self.rank() + 1 } else { 0 };
        Ok(self.run_for(purpose, Allreduce::in_place([own], Max))?[0].checked_sub(1))
    }

    /// Opens a communicator on all ranks or on none. No rank uses it before all can be told things.
    fn derive(&mut self, purpose: Purpose, colour: u64, key: i64) -> Result<Self, Error> {
        let world = Arc::clone(&self.channel.world);
        let hand = world.spares.take();
        let own = Bid { colour, key, lane: world.name_a_lane().0, offers: hand.offers() };
        let bids = self.run_for(purpose, Allgather::in_place(vec![own; self.size()]))?;
        let mut ranks = Vec::from_iter((0..self.size()).filter(|&at| bids[at].colour == colour));
        ranks.sort_by_key(|&rank| bids[rank].key);
        let members: Arc<[_]> = ranks.iter().map(|&rank| self.channel.members[rank]).collect();
        let spare = hand.pick(&members, ranks.iter().map(|&rank| &bids[rank].offers));

        self.children += 1;
        self.channel.listen();
        let name = format!("{}.{}", self.channel.name, self.children).into();
        let child = self.open(LaneId(bids[ranks[0]].lane), spare, name, members);
        match (self.find_rank(purpose, child.is_err())?, child?) {
            (None, child) => Ok(child),
            (Some(rank), _) => Err(could_not_open(rank)),
        }
    }

    /// This rank's end of a communicator with the same settings as this one.
    pub(super) fn open(
        &self,
        lane: LaneId,
        spare: Option<Kit>,
        name: Arc<str>,
        members: Arc<[usize]>,
    ) -> Result<Self, Error> {
        if !self.channel.world.can_open(lane) {
            return Err(could_not_open(self.rank()));
        }
        let Channel { hub, world, .. } = &*self.channel;
        let channel = Channel::open(hub, world, lane, spare, name, members)?;
        Ok(Self::new(channel, self.place.algorithm, self.timeout))
    }
}

pub(super) fn could_not_open(rank: usize) -> Error {
    let cause = "it could not open the new communicator".into();
    raben_transport::Error::Join { rank, cause }.into()
}
