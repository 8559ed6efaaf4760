//! A worker's sends and receives.

use super::{Life, Worker};
use crate::Error;
use crate::control::Controller;
use crate::engine::mail::{Headway, Mail, Retry, Transfer};
use crate::engine::{Data, Route, Submission};
use crate::progress::{Look, Status};
use std::ops::ControlFlow::Break;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

impl Worker {
    /// Tries a transfer without queueing it, unless something may stand in its way.
    #[inline(always)]
    pub fn try_directly(
        &mut self,
        transfer: (&Route, &mut Data, &mut Headway),
        look: Look,
    ) -> Retry {
        let (is_open, control) = (self.is_open(), &mut self.driver.control);
        if !is_open || look == Look::Thorough || control.catch_up() || control.state.has_failed() {
            return Break(());
        }
        let spins = if look == Look::Quick { self.driver.spins } else { 0 };
        self.with_mail(
            #[inline(always)]
            |mail, control| mail.try_directly(transfer, spins, control),
        )
        .unwrap_or(Break(()))
    }

    #[inline]
    pub(super) fn post(&mut self, transfer: Transfer, is_sent: bool) {
        self.scope.count(&transfer.call);
        let control = &mut self.driver.control;
        if self.life == Life::Open && control.catch_up() && self.queue.is_empty() {
            self.mail.take_news(control);
        }
        if self.is_open() && !self.driver.control.state.has_failed() {
            self.with_mail(|mail, _| mail.post(transfer, is_sent));
        } else {
            self.turn_away(transfer.call, Error::Closed);
        }
    }

    #[inline]
    pub(super) fn advance_transfers(&mut self, look: Look, spins: u32) -> Status {
        if self.mail.is_worth(look) { self.advance_mail(look, spins) } else { Status::STILL }
    }

    fn advance_mail(&mut self, look: Look, spins: u32) -> Status {
        let status = self.with_mail(|mail, control| mail.advance(control, look, spins));
        let mut status = status.unwrap_or(Status::MOVED);
        for (call, failure) in self.mail.ended() {
            self.scope.finish(call, failure);
            status.moved = true;
        }
        status
    }

    /// A panic in a user's buffer may leave a message half moved, so it ends the communicator.
    #[inline(always)]
    fn with_mail<T>(&mut self, action: impl FnOnce(&mut Mail, &mut Controller) -> T) -> Option<T> {
        let outcome =
            catch_unwind(AssertUnwindSafe(|| action(&mut self.mail, &mut self.driver.control)));
        if outcome.is_err() {
            self.driver.panicked();
            self.mail.fail(&self.driver.failure());
        }
        outcome.ok()
    }

    /// Takes no more started calls, and takes in all messages that have come.
    pub fn close(&mut self) -> [u64; 3] {
        self.mail.close();
        self.advance_transfers(Look::Thorough, 0);
        self.mail.tally()
    }

    /// Ends the job with this address, if it is a receive that has no message yet.
    pub(super) fn cancel(&mut self, job: usize) {
        let is_it = |call: &Submission| Arc::as_ptr(&call.job).addr() == job;
        self.with_mail(|mail, _| mail.cancel_unmatched(is_it, &Error::Cancelled));
        self.advance_transfers(Look::Glance, 0);
    }

    /// Ends the chosen receives that no message has come for.
    #[cold]
    pub fn cancel_receives(&mut self, chosen: fn(&Submission) -> bool) {
        while self.advance_transfers(Look::Quick, 0).moved {}
        self.mail.cancel_unmatched(chosen, &Error::Closed);
        self.advance_transfers(Look::Quick, 0);
    }
}
