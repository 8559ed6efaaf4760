//! Communicators made from another.

use super::Communicator;
use crate::Error;
use crate::call::{Allgather, Allreduce};
use crate::engine::Channel;
use crate::op::Max;
use crate::signature::Purpose;
use raben_transport::LaneId;
use std::sync::Arc;

/// New communicators, whose calls never wait for this one's. Making one is collective.
impl Communicator {
    /// Another communicator of the same ranks.
    pub fn duplicate(&mut self) -> Result<Self, Error> {
        let name = if self.rank() == 0 { self.channel.world.name_a_lane().0 } else { 0 };
        let [name] = self.run_for(Purpose::Duplicate, Allreduce::in_place([name], Max))?;
        self.derive(Purpose::Duplicate, LaneId(name), Arc::clone(&self.channel.members))
    }

    /// The ranks that give the same colour as this one, in the order of their keys and then of
    /// their ranks here. A rank that needs no group can give a colour of its own.
    pub fn split(&mut self, colour: usize, key: i64) -> Result<Self, Error> {
        let own = [colour as i64, key, self.channel.world.name_a_lane().0 as i64];
        let all = self.run_for(Purpose::Split, Allgather::in_place(vec![own; self.size()]))?;
        let mut ranks: Vec<_> = (0..self.size()).filter(|&rank| all[rank][0] == own[0]).collect();
        ranks.sort_by_key(|&rank| all[rank][1]);
        let members = ranks.iter().map(|&rank| self.channel.members[rank]).collect();
        self.derive(Purpose::Split, LaneId(all[ranks[0]][2] as u64), members)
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
    fn derive(
        &mut self,
        purpose: Purpose,
        lane: LaneId,
        members: Arc<[usize]>,
    ) -> Result<Self, Error> {
        self.children += 1;
        self.channel.listen();
        let child =
            self.open(lane, format!("{}.{}", self.channel.name, self.children).into(), members);
        match (self.find_rank(purpose, child.is_err())?, child?) {
            (None, child) => Ok(child),
            (Some(rank), _) => Err(could_not_open(rank)),
        }
    }

    /// This rank's end of a communicator with the same settings as this one.
    pub(super) fn open(
        &self,
        lane: LaneId,
        name: Arc<str>,
        members: Arc<[usize]>,
    ) -> Result<Self, Error> {
        if !self.channel.world.can_open(lane) {
            return Err(could_not_open(self.rank()));
        }
        let channel = Channel::open(&self.channel.hub, &self.channel.world, lane, name, members)?;
        Ok(Self::new(channel, self.place.algorithm, self.timeout))
    }
}

pub(super) fn could_not_open(rank: usize) -> Error {
    let cause = "it could not open the new communicator".into();
    raben_transport::Error::Join { rank, cause }.into()
}
