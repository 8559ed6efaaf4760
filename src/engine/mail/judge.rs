//! Fails the transfers that can never end, or have waited for too long.

use super::Mail;
use super::queues::Waiting;
use crate::control::{Controller, NOTE_AFTER};
use crate::progress::Status;
use crate::{Departure, Error};
use raben_transport::rendezvous::launcher::Wait;
use std::time::Instant;

impl Mail {
    #[cold]
    pub(super) fn judge(&mut self, control: &mut Controller) -> Status {
        let now = control.world.now();
        let mut dues = Vec::new();
        for rank in self.queues.busy.clone() {
            dues.push(self.check_peer(rank, control, now));
            if self.queues.peers[rank].is_awaited() {
                dues.push(self.queues.peers[rank].waiting.check([rank].into_iter(), control, now));
            }
        }
        if self.queues.has_open_receives() {
            dues.push(self.check_anyone(control, now));
        }
        if self.queues.has_open_receives() {
            dues.push(self.queues.anyone.waiting.check(self.place.others(), control, now));
        }
        Status::due_at(dues.into_iter().flatten().min(), now).and(self.take_news(control))
    }

    /// Fails all transfers if the communicator has failed.
    #[cold]
    pub fn take_news(&mut self, control: &mut Controller) -> Status {
        let now = control.world.now();
        self.stall.restart(now);
        match control.judge(&mut self.stall, now) {
            Ok(due) => Status::due_at(due, now),
            Err(failure) => {
                self.fail(&failure);
                Status::MOVED
            }
        }
    }

    /// A new timeout counts from when it is set.
    pub fn restart_clocks(&mut self) {
        let peers = self.queues.peers.iter_mut().chain([&mut self.queues.anyone]);
        peers.for_each(|peer| peer.waiting.since = None);
    }

    /// Gives up on a peer that will send no more, once nothing of its can be on the way.
    fn check_peer(&mut self, rank: usize, control: &Controller, now: Instant) -> Option<Instant> {
        // A peer that is closing still takes messages.
        if let Some(closing) = control.state.closing_of(rank, self.queues.peers[rank].taken) {
            self.queues.fail_receives(Some(rank), &closing);
        }
        let error = self.end_of(rank, control).filter(|_| self.queues.peers[rank].is_awaited())?;
        let (peer, record) = (&mut self.queues.peers[rank], control.state.last_records.get(&rank));
        let record = record.and_then(Option::as_ref);
        let all_have_come = record.is_some_and(|it| it.sent_to(self.place.rank) == peer.taken);
        let may_come = peer.is_listened_to() && !all_have_come;
        let due = peer.waiting.give_up_at(control, now).filter(|_| may_come);
        if due.is_none() {
            control.blame(&error);
            self.queues.fail_sends(rank, &error);
            self.queues.fail_receives(Some(rank), &error);
        }
        due
    }

    /// Receives from any rank fail once for each that is lost, and for good when none is left.
    fn check_anyone(&mut self, control: &Controller, now: Instant) -> Option<Instant> {
        let mut ends = Vec::new();
        for rank in self.place.others() {
            let (end, peer) = (self.end_of(rank, control), self.queues.peer(rank));
            let closing =
                control.state.closing_of(rank, peer.taken).map(|error| (None, rank, error));
            ends.extend(
                end.map(|error| (peer.waiting.give_up_at(control, now), rank, error)).or(closing),
            );
        }
        let is_news = |&&(_, rank, ref error): &&(_, usize, Error)| {
            let has_left = matches!(
                error,
                Error::RankLost { how: Departure::Left { .. } | Departure::Closing, .. }
            );
            !has_left && !self.queues.peers[rank].is_mourned
        };
        let last =
            ends.iter().max_by_key(|end| end.0).filter(|_| ends.len() + 1 == self.place.size);
        let (due, rank, error) = ends.iter().find(is_news).or(last)?;
        if due.is_none() {
            control.blame(error);
            self.queues.fail_receives(None, error);
            self.queues.peers[*rank].is_mourned = true;
        }
        *due
    }

    /// Why a peer will send no more, if that is so.
    fn end_of(&self, rank: usize, control: &Controller) -> Option<Error> {
        let vanished = Error::RankLost { rank, how: Departure::Vanished };
        control.state.farewell_of(rank).or(self.stall.gone.contains(&rank).then_some(vanished))
    }
}

impl Waiting {
    /// When nothing more can be on its way, unless that has come.
    fn give_up_at(&mut self, control: &Controller, now: Instant) -> Option<Instant> {
        let lag = control.world.transport.delivery_lag();
        Some(*self.missed_since.get_or_insert(now) + lag).filter(|&due| due > now)
    }

    /// A timeout may leave a message half moved, so it fails the whole communicator.
    fn check(
        &mut self,
        peers: impl Iterator<Item = usize> + Clone,
        control: &mut Controller,
        now: Instant,
    ) -> Option<Instant> {
        let present = peers.clone().find(|&peer| control.state.farewell_of(peer).is_none());
        let (peer, since) = (present.or(peers.clone().next())?, *self.since.get_or_insert(now));
        let watch_at = since + NOTE_AFTER;
        if now >= watch_at {
            peers.for_each(|peer| control.state.watch(peer));
        }
        let timeout =
            control.state.timeout.and_then(|after| Some((since.checked_add(after)?, after)));
        if let Some((_, after)) = timeout.filter(|&(due, _)| now >= due) {
            control.state.abort(Error::TimedOut { rank: peer, after });
        }
        let (wait, launcher) = (Wait::Peer(control.members[peer]), control.world.launcher.get());
        let report = launcher.and_then(|to| to.report(wait, since, now, &mut self.is_reported));
        [Some(watch_at), timeout.map(|(due, _)| due), report]
            .into_iter()
            .flatten()
            .filter(|&due| due > now)
            .min()
    }
}
