//! Control: what ranks tell each other when a call does not go to plan.
//!
//! [`State`] decides, and has neither I/O nor a clock. [`Controller`] connects it to the [`Post`].

mod history;
mod post;
mod state;

pub(crate) use post::Post;
pub(crate) use state::Stall;

use crate::engine::World;
use crate::{Departure, Error};
use post::Letter;
use raben_transport::{Company, LaneId};
use state::{Message, State};
use std::sync::Arc;
use std::time::Instant;

pub(crate) struct Controller {
    pub state: State,
    pub world: Arc<World>,
    /// The communicator goes by the name of its lane.
    lane: LaneId,
    members: Arc<[usize]>,
    /// Whether something that peers must hear has yet to leave.
    unsent: bool,
}

impl Controller {
    pub fn new(
        world: &Arc<World>,
        lane: LaneId,
        name: &Arc<str>,
        members: &Arc<[usize]>,
        rank: usize,
    ) -> Self {
        world.post.open_box(lane);
        let state =
            State::new(Arc::clone(name), rank, members.len(), world.transport.delivery_lag());
        Self { state, world: Arc::clone(world), lane, members: Arc::clone(members), unsent: false }
    }

    /// Takes in what peers have said. Returns whether anything came, for this communicator or another.
    pub fn read(&mut self) -> bool {
        let (letters, for_others) = self.world.post.collect(self.lane);
        let any = for_others || !letters.is_empty();
        for Letter { from, signed, message } in letters {
            let rank = signed as usize;
            match message {
                _ if self.members.get(rank) != Some(&from) => {}
                Some(message) => self.state.receive(rank, message),
                None => self.state.suffer(raben_transport::Error::Malformed { rank }.into()),
            }
        }
        any
    }

    /// Like `read`, after a look at who is gone.
    pub fn listen(&mut self, stall: &mut Stall) -> bool {
        stall.gone.clear();
        stall.gone.extend((0..self.members.len()).filter(|&rank| self.is_gone(rank)));
        self.read()
    }

    /// Sends what there is room for, and returns whether the lane has finished with it.
    pub fn write(&mut self) -> bool {
        let mut outbox = std::mem::take(&mut self.state.outbox);
        outbox.retain(|&(to, _)| !self.is_gone(to));
        let flushed = self.world.post.send(self.lane, self.state.rank, &self.members, &mut outbox);
        self.unsent = !flushed || outbox.iter().any(|(_, sent)| !matches!(sent, Message::Note(_)));
        self.state.outbox = outbox;
        flushed
    }

    #[inline]
    pub fn has_more_to_say(&self) -> bool {
        self.unsent && !self.world.is_closed()
    }

    pub fn company(&self, awaited: impl Iterator<Item = usize>) -> Company {
        self.world.transport.company(&mut awaited.map(|rank| self.members[rank]))
    }

    /// Fails the call, or says when to judge it again if nothing happens before.
    pub fn judge(&mut self, stall: &mut Stall, now: Instant) -> Result<Option<Instant>, Error> {
        let verdict = self.state.judge(stall, now);
        self.write();
        verdict.inspect_err(|error| self.blame(error))
    }

    /// Lets the launcher tell a first failure from those that follow from it.
    pub fn blame(&self, error: &Error) {
        if let (Error::RankLost { rank, .. }, Some(launcher)) = (error, self.world.launcher.get()) {
            self.members.get(*rank).into_iter().for_each(|&culprit| launcher.blame(culprit));
        }
    }

    pub fn refuse(&mut self) {
        self.state.refuse();
        self.read();
        self.write();
    }

    pub fn give_up(&mut self, how: Departure) {
        self.state.give_up(how);
        self.write();
    }

    pub fn leave(&mut self, told: impl Iterator<Item = usize>) {
        self.state.leave(told);
        self.read();
        self.world.post.close_box(self.lane);
    }

    fn is_gone(&self, rank: usize) -> bool {
        self.world.transport.is_gone(self.members[rank])
    }
}
