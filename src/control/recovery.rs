//! A rank's part in an agreement, which goes on whether or not its communicator has failed.

use super::message::Message;
use super::{Controller, Outcome, Stall};
use crate::Error;
use crate::progress::{Look, Status};
use crate::signature::{Description, Signature};
use raben_transport::rendezvous::launcher::Wait;
use std::ops::ControlFlow::{self, Break, Continue};

impl Controller {
    /// It counts as a call too, so that a rank which makes another in its place finds out.
    pub fn begin_vote(&mut self, signature: &Signature, stall: &mut Stall) {
        self.begin(signature, &Description::of(signature));
        self.voting_in = Some(self.state.agreement.number);
        stall.restart(self.world.transport.now());
    }

    /// Replaces what this rank puts forward by what all decide.
    pub fn vote(
        &mut self,
        own: &mut Outcome,
        stall: &mut Stall,
        look: Look,
    ) -> ControlFlow<Result<(), Error>, Status> {
        if let Some(error) = &self.withdrawn_for {
            return Break(Err(error.clone()));
        }
        let (news, now) = (self.listen(stall), self.world.transport.now());
        let state = &mut self.state;
        stall.awaited.clear();
        let is_absent =
            |rank| stall.gone.binary_search(&rank).is_ok() || state.withdrawn.contains(&rank);
        if Some(state.agreement.number) == self.voting_in {
            stall.awaited.extend(state.agreement.advance(own, is_absent, &mut state.outbox));
        }
        if self.voting_in.take_if(|number| *number < state.agreement.number).is_some() {
            state.agreement.relay(is_absent, &mut state.outbox);
        }
        self.write();
        if self.voting_in.is_none() && !self.has_more_to_say() {
            self.state.agreement.decision.iter().for_each(|decision| own.clone_from(decision));
            self.finish();
            return Break(Ok(()));
        }
        if news || look != Look::Thorough {
            let company = self.company(stall.awaited.iter().copied());
            return Continue(if news { Status::MOVED } else { Status::still(company) });
        }

        let hearing = self.state.examine(stall, now).ok().flatten();
        let reminder = self.interruption().map_or_else(|| self.state.remind(stall, now), Err);
        if let Err(timeout) = &reminder {
            self.withdrawn_for = Some(timeout.clone());
            self.state.abort(timeout.clone());
            self.state.outbox.post(0..self.members.len(), &Message::Withdrawal);
        }
        let wait = Wait::Peer(self.members[stall.awaited.first().copied().unwrap_or(0)]);
        match self.conclude(reminder, wait, stall, now) {
            Ok(due) => Continue(Status::due_at(due.into_iter().chain(hearing).min(), now)),
            Err(timeout) => Break(Err(timeout)),
        }
    }
}
