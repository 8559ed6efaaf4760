//! Control: what ranks tell each other when a call does not go to plan.
//!
//! [`State`] decides, and has neither I/O nor a clock. [`Controller`] connects it to a lane.

mod history;
mod state;

pub(crate) use state::Stall;

use crate::signature::Signature;
use crate::{Departure, Error};
use raben_transport::Lane;
use state::{Message, State};
use std::time::{Duration, Instant};

pub(crate) struct Controller {
    pub state: State,
    lane: Box<dyn Lane>,
}

impl Controller {
    pub fn new(lane: Box<dyn Lane>, rank: usize, size: usize, delivery_lag: Duration) -> Self {
        Self { state: State::new(rank, size, delivery_lag), lane }
    }

    /// Takes in what peers have said. Whether they are still there is for the data lane to find.
    pub fn read(&mut self) {
        for rank in self.lane.senders().unwrap_or_default() {
            while let Ok(Some(_)) = self.lane.receive(rank, 0) {
                match postcard::from_bytes(self.lane.payload(rank)) {
                    Ok(message) => self.state.receive(rank, message),
                    Err(_) => self.state.suffer(raben_transport::Error::Malformed { rank }.into()),
                }
                self.lane.release(rank);
            }
        }
    }

    /// Sends what there is room for, and returns whether the lane has finished with it.
    pub fn write(&mut self) -> bool {
        // Notes must not use up the room that bad news may need, at a peer that never looks.
        let laggards = self.lane.laggards();
        self.state.outbox.retain(|(rank, message)| {
            let held_back = matches!(message, Message::Note(_)) && laggards.contains(rank);
            held_back
                || postcard::to_stdvec(message)
                    .is_ok_and(|bytes| self.lane.send(&[*rank], [0, 0], &bytes) == Ok(false))
        });
        self.lane.flush() == Ok(true)
    }

    /// Fails the call, or says when to judge it again if nothing happens before.
    pub fn judge(&mut self, stall: &mut Stall, now: Instant) -> Result<Option<Instant>, Error> {
        let verdict = self.state.judge(stall, now);
        self.write();
        verdict
    }

    pub fn refuse(&mut self, signature: Signature) -> Result<(), Error> {
        self.state.refuse(&signature)?;
        self.read();
        self.write();
        Ok(())
    }

    pub fn give_up(&mut self, how: Departure) -> Error {
        let error = self.state.give_up(how);
        self.write();
        error
    }

    pub fn leave(&mut self, partners: impl Iterator<Item = usize>) {
        if std::thread::panicking() {
            self.state.give_up_after_this_call(Departure::Panicked);
        }
        self.state.leave(partners);
    }
}
