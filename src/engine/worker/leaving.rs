//! How a worker leaves its communicator.

use super::Worker;
use crate::progress::{Status, Work};
use crate::{Departure, Error};
use std::sync::Arc;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Parting {
    /// All ranks are leaving, and know it.
    Agreed,
    WhenDone,
    Now,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Life {
    Open,
    Leaving(Parting),
    Left,
}

impl Worker {
    #[cold]
    pub(super) fn part(&mut self, parting: Parting, failure: Option<Departure>) {
        self.life = Life::Leaving(parting);
        // Its goodbye must not wait for a message that may never come.
        self.cancel_receives(|_| true);
        if failure.is_some() || parting == Parting::Now && self.is_busy() {
            let calls =
                self.driver.control.state.sequence().saturating_sub(self.first_has_begun.into());
            let how = failure.unwrap_or(Departure::Left { calls });
            self.driver
                .control
                .state
                .fail_after(calls, Error::RankLost { rank: self.driver.place.rank, how });
            self.mail.fail(&Error::Closed);
            self.driver.recall_loans();
            while self.has_calls() {
                self.finish_first(Some(Box::new(Error::Closed)));
            }
        }
    }

    /// What is left to do when there are no calls.
    #[cold]
    pub(super) fn wind_down(&mut self) -> Status {
        let (before, control) = (self.load().jobs, &mut self.driver.control);
        if let Life::Leaving(parting) = self.life {
            self.life = Life::Left;
            let (world, partners) = (Arc::clone(&control.world), &self.driver.plans.partners);
            // A rank that leaves the job is seen to be gone. Its goodbye only says when.
            let is_last = world.close_one();
            // After `close`, only a rank with a transfer can still be waiting.
            let correspondents = self.mail.correspondents();
            let told = |rank: &usize| {
                correspondents.contains(rank)
                    || parting != Parting::Agreed && (!is_last || partners[*rank])
            };
            control.leave((0..partners.len()).filter(told));
            if is_last {
                world.leave(|| control.write());
            } else {
                let lanes = [&mut self.driver.lane, &mut self.mail.lane];
                world.spares.keep(
                    control,
                    parting == Parting::Agreed,
                    lanes,
                    &mut self.driver.plans,
                );
            }
        }
        control.write();
        if self.load().jobs == before { Status::STILL } else { Status::MOVED }
    }
}
