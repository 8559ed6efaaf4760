//! Fails the transfers that can never end, or have waited for too long.

use super::Mail;
use super::transfer::Transfer;
use crate::control::{Controller, NOTE_AFTER};
use crate::progress::Status;
use crate::{Departure, Error};
use raben_transport::rendezvous::launcher::Wait;
use std::time::{Duration, Instant};

impl Mail {
    #[cold]
    pub(super) fn judge(&mut self, control: &mut Controller) -> Status {
        let now = control.world.transport.now();
        let mut due = None;
        for at in 0..self.len() {
            let loss = self.check_peers(at, control, now);
            let wait = check_wait(&mut self.matcher.transfers[at], control, now);
            due = due.into_iter().chain(loss).chain(wait).min();
        }
        Status::due_at(due, now).and(self.take_news(control))
    }

    /// Fails all transfers if the communicator has failed.
    #[cold]
    pub fn take_news(&mut self, control: &mut Controller) -> Status {
        let now = control.world.transport.now();
        self.stall.restart(now);
        match control.judge(&mut self.stall, now) {
            Ok(due) => Status::due_at(due, now),
            Err(failure) => {
                self.fail(|_| true, &failure);
                Status::MOVED
            }
        }
    }

    /// Gives up on a peer that will send no more, once nothing of its can be on the way.
    fn check_peers(&mut self, at: usize, control: &Controller, now: Instant) -> Option<Instant> {
        let (transfer, state) = (&mut self.matcher.transfers[at], &control.state);
        let vanished = |rank| {
            self.stall
                .gone
                .contains(&rank)
                .then_some(Error::RankLost { rank, how: Departure::Vanished })
        };
        let end = |peer| Some((peer, state.farewell_of(peer).or_else(|| vanished(peer))?));
        // A receive from any rank outlasts those that leave in good order, but for the last.
        let is_fatal = |(_, error): &(usize, Error)| {
            !transfer.is_open()
                || !matches!(error, Error::RankLost { how: Departure::Left { .. }, .. })
        };
        let last = || transfer.peers().map(end).collect::<Option<Vec<_>>>()?.pop();
        let (lost, error) = transfer.peers().filter_map(end).find(is_fatal).or_else(last)?;
        let record = state.last_records.get(&lost).and_then(Option::as_ref);
        let all_have_come =
            record.is_some_and(|record| record.sent_to(self.place.rank) == self.taken[lost]);
        let lag = if (all_have_come || transfer.source() != Some(lost)) && !transfer.is_open() {
            Duration::ZERO
        } else {
            control.world.transport.delivery_lag()
        };
        let give_up_at = *transfer.waiting.missed_since.get_or_insert(now) + lag;
        if now >= give_up_at {
            control.blame(&error);
            transfer.fail(|peer| peer == lost, &error);
        }
        Some(give_up_at)
    }
}

/// A timeout may leave a message half moved, so it fails the whole communicator.
fn check_wait(transfer: &mut Transfer, control: &mut Controller, now: Instant) -> Option<Instant> {
    let present = transfer.peers().find(|&peer| control.state.farewell_of(peer).is_none());
    let (peer, since) =
        (present.or(transfer.peers().next())?, *transfer.waiting.since.get_or_insert(now));
    let watch_at = since + NOTE_AFTER;
    if now >= watch_at {
        transfer.peers().for_each(|peer| control.state.watch(peer));
    }
    let timeout = control.state.timeout.and_then(|after| Some((since.checked_add(after)?, after)));
    if let Some((_, after)) = timeout.filter(|&(due, _)| now >= due) {
        control.state.abort(Error::TimedOut { rank: peer, after });
    }
    let (wait, is_reported) =
        (Wait::Peer(control.members[peer]), &mut transfer.waiting.is_reported);
    let report =
        control.world.launcher.get().and_then(|to| to.report(wait, since, now, is_reported));
    [Some(watch_at), timeout.map(|(due, _)| due), report]
        .into_iter()
        .flatten()
        .filter(|&due| due > now)
        .min()
}
