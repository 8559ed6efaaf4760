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
        stall.restart(self.world.now());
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
        let (news, now) = (self.listen(stall), self.world.now());
        let is_open = Some(self.state.agreement.number) == self.voting_in;
        if let Some(timeout) = self.state.expiry.clone().filter(|_| is_open) {
            self.withdraw(&timeout);
            self.write();
            return Break(Err(timeout));
        }
        let state = &mut self.state;
        stall.awaited.clear();
        let is_absent =
            |rank| stall.gone.binary_search(&rank).is_ok() || state.withdrawn.contains(&rank);
        if is_open {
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
        let reminder = reminder.inspect_err(|error| self.withdraw(error));
        let wait = Wait::Peer(self.members[stall.awaited.first().copied().unwrap_or(0)]);
        match self.conclude(reminder, wait, stall, now) {
            Ok(due) => Continue(Status::due_at(due.into_iter().chain(hearing).min(), now)),
            Err(error) => Break(Err(error)),
        }
    }

    /// Ends all calls, and an agreement as a timeout would.
    pub fn break_off(&mut self, deadlock: Error) {
        if self.voting_in.is_some() {
            self.state.expiry.get_or_insert_with(|| deadlock.clone());
        }
        self.state.abort(deadlock);
        self.write();
    }

    /// The others go on without a rank that was interrupted. After a timeout that would leave the
    /// late rank to decide by itself, so they fail too.
    fn withdraw(&mut self, error: &Error) {
        let message = match error {
            Error::TimedOut { .. } | Error::Deadlock { .. } => Message::Expiry(error.clone()),
            _ => Message::Withdrawal,
        };
        self.withdrawn_for = Some(error.clone());
        self.state.abort(error.clone());
        self.state.outbox.post(0..self.members.len(), &message);
    }
}
