//! The control state machine.
//!
//! Bad news carries a sequence number, and never fails a call that came before it.

mod dispute;

use super::agreement::Agreement;
use super::history::History;
use super::message::{Claim, Message, Outbox};
use super::post::MAX_UNREAD;
use super::stall::Stall;
use crate::signature::Signature;
use crate::{Departure, Error};
use dispute::Dispute;
use raben_transport::logbook::{Record, Standing};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

pub(crate) struct State {
    communicator: Arc<str>,
    pub(super) rank: usize,
    size: usize,
    delivery_lag: Duration,
    pub timeout: Option<Duration>,
    history: History,
    /// Each peer's latest note or goodbye.
    claims: BTreeMap<usize, Claim>,
    /// Those that have yet to be held against this rank's calls, by call and peer.
    uncompared: BTreeSet<(u64, usize)>,
    /// The calls that peers have refused and this rank has yet to reach, with those peers.
    refusals: BTreeSet<(u64, usize)>,
    /// The next call that one of those notes or refusals is about.
    next_noted: u64,
    departed: BTreeSet<usize>,
    /// The peers that take part in no more agreements.
    pub(super) withdrawn: BTreeSet<usize>,
    /// What the peers that are gone had written down, where that can be read.
    pub last_records: BTreeMap<usize, Option<Record>>,
    /// The peers that it has greeted, and those that have greeted it and may still be waiting.
    greeted: BTreeSet<usize>,
    watchers: BTreeSet<usize>,
    /// The peers that are closing, with the pieces that each has sent this rank.
    closing: BTreeMap<usize, u64>,
    /// The peers that want to know whom this rank is waiting for, and the latest such answer.
    askers: BTreeSet<usize>,
    answer: Option<(usize, usize)>,
    pub(super) agreement: Agreement,
    /// The timeout that has ended an agreement, here or elsewhere.
    pub(super) expiry: Option<Error>,
    /// The peers that have reported a failure, after which they send nothing.
    failed: BTreeSet<usize>,
    /// What this rank adds when it states its current call.
    pub remark: Option<String>,
    dispute: Option<Dispute>,
    /// The failure of the earliest call that a peer has reported.
    news: Option<(u64, Error)>,
    /// What this rank ran into itself.
    trouble: Option<Error>,
    failure: Option<(u64, Error)>,
    pub(super) outbox: Outbox,
}

impl State {
    pub(super) fn new(
        communicator: Arc<str>,
        rank: usize,
        size: usize,
        delivery_lag: Duration,
    ) -> Self {
        Self {
            communicator,
            rank,
            size,
            delivery_lag,
            timeout: None,
            history: History::new(),
            claims: BTreeMap::new(),
            uncompared: BTreeSet::new(),
            refusals: BTreeSet::new(),
            next_noted: u64::MAX,
            departed: BTreeSet::new(),
            withdrawn: BTreeSet::new(),
            last_records: BTreeMap::new(),
            greeted: BTreeSet::new(),
            watchers: BTreeSet::new(),
            closing: BTreeMap::new(),
            expiry: None,
            askers: BTreeSet::new(),
            answer: None,
            agreement: Agreement::new(rank, size),
            failed: BTreeSet::new(),
            remark: None,
            dispute: None,
            news: None,
            trouble: None,
            failure: None,
            outbox: Outbox::new(rank),
        }
    }

    pub fn sequence(&self) -> u64 {
        self.history.calls
    }

    pub fn name(&self) -> &str {
        &self.communicator
    }

    pub fn latest_call(&self) -> String {
        let (sequence, name) = (self.sequence(), self.name());
        let call = self.history.describe(sequence).unwrap_or_default();
        format!("collective {sequence} on `{name}`, {call}")
    }

    /// Returns the new call's sequence number and whether it differs from the one before, unless a
    /// failure has ended all calls.
    #[inline]
    pub(super) fn begin(&mut self, call: &Signature, fingerprint: u64) -> Option<(u64, bool)> {
        let differs = self.failure.is_none().then(|| self.history.push(call, fingerprint))?;
        Some((self.history.calls, differs))
    }

    /// Counts the latest call so many more times.
    #[cfg(test)]
    pub fn repeat(&mut self, times: u64) {
        self.history.calls += times;
    }

    pub fn failure(&self) -> Option<Error> {
        self.failure.as_ref().map(|(_, error)| error.clone())
    }

    #[inline]
    pub fn has_failed(&self) -> bool {
        self.failure.is_some()
    }

    /// Whether peers have said anything that may stop a call.
    #[inline]
    pub(super) fn has_news(&self) -> bool {
        self.news.is_some() || self.dispute.is_some() || self.next_noted <= self.sequence()
    }

    /// Whether what they have said stops the current one.
    pub(super) fn is_troubled(&mut self) -> bool {
        self.compare_notes();
        let disputed = self.dispute.as_ref().map(|dispute| dispute.sequence);
        let reported = self.news.as_ref().map(|(sequence, _)| *sequence);
        disputed.into_iter().chain(reported).any(|sequence| sequence <= self.sequence())
    }

    /// The current call ran into `error`. A cause that peers report takes precedence.
    pub fn suffer(&mut self, error: Error) {
        self.trouble.get_or_insert(error);
    }

    /// The current call is one that this rank will not make.
    pub(super) fn refuse(&mut self) {
        self.outbox.post(0..self.size, &Message::Refusal(self.sequence()));
        self.compare_notes();
    }

    /// Makes sure that a peer's death will be noticed, on whichever host it is.
    pub fn watch(&mut self, rank: usize) {
        self.outbox.post(self.greeted.insert(rank).then_some(rank), &Message::Hello);
    }

    pub fn tell_watchers_of_closing(&mut self, mut sent_to: impl FnMut(usize) -> u64) {
        for rank in std::mem::take(&mut self.watchers) {
            self.outbox.post([rank], &Message::Closing(sent_to(rank)));
        }
    }

    /// The error for a receive from a peer that is closing, once all that it sent has been `taken`.
    pub fn closing_of(&self, rank: usize, taken: u64) -> Option<Error> {
        let has_all = self.closing.get(&rank).is_some_and(|&sent| taken >= sent);
        has_all.then_some(Error::RankLost { rank, how: Departure::Closing })
    }

    pub(super) fn receive(&mut self, from: usize, message: Message) {
        match message {
            Message::Note(claim) => {
                self.take_claim(from, claim);
                // Whoever announced the failure may have died before it had told that rank.
                if let Some((sequence, error)) = self.failure.clone() {
                    self.outbox.post([from], &Message::Failed { sequence, error });
                }
            }
            Message::Refusal(_) if self.refusals.len() >= MAX_UNREAD => {
                self.suffer(raben_transport::Error::Malformed { rank: from }.into());
            }
            Message::Refusal(sequence) => drop(self.refusals.insert((sequence, from))),
            Message::Goodbye(claim) => {
                self.take_claim(from, claim);
                self.departed.insert(from);
                self.withdrawn.insert(from);
            }
            Message::Withdrawal => drop(self.withdrawn.insert(from)),
            Message::Expiry(timeout) => drop(self.expiry.get_or_insert(timeout)),
            Message::Roll(_) | Message::Receipt | Message::Verdict { .. } => {}
            Message::Hello => drop(self.watchers.insert(from)),
            Message::Closing(pieces) => drop(self.closing.insert(from, pieces)),
            Message::Question => drop(self.askers.insert(from)),
            Message::Answer(rank) => self.answer = (rank < self.size).then_some((from, rank)),
            Message::Motion(number, motion) => {
                self.agreement.receive(from, number, motion, &mut self.outbox)
            }
            Message::Dispute(Claim { sequence, call }) => {
                let dispute = self.open_dispute(sequence);
                if dispute.sequence == sequence {
                    dispute.calls.insert(from, call);
                }
            }
            Message::Failed { sequence, error } => {
                self.failed.insert(from);
                self.news = Some(match self.news.take() {
                    // An abort ends earlier calls too, but is not the first cause.
                    Some((earliest, first)) if sequence == 0 || earliest <= sequence => {
                        (earliest.min(sequence), first)
                    }
                    _ => (sequence, error),
                });
            }
        }
    }

    /// Fails the current call, or says when to judge it again if nothing happens before.
    pub(super) fn judge(
        &mut self,
        stall: &mut Stall,
        now: Instant,
    ) -> Result<Option<Instant>, Error> {
        let due = self.examine(stall, now)?;
        if self.dispute.as_ref().is_some_and(|dispute| dispute.deadline.is_some()) {
            return Ok(due);
        }
        let reminder =
            self.remind(stall, now).map_err(|error| self.announce(self.sequence(), error))?;
        Ok(due.into_iter().chain(reminder).min())
    }

    /// Tells the peers that a wait concerns about it. Fails only at a timeout.
    pub(super) fn remind(
        &mut self,
        stall: &mut Stall,
        now: Instant,
    ) -> Result<Option<Instant>, Error> {
        if let Some(&awaited) = stall.awaited.first() {
            self.outbox.post(std::mem::take(&mut self.askers), &Message::Answer(awaited));
        }
        let (sequence, history) = (self.sequence(), &self.history);
        let claim = || Claim { sequence, call: history.describe(sequence) };
        let note_at = stall.send_notes(now, claim, &mut self.outbox);
        let Some(timeout) = self.timeout else { return Ok(note_at) };
        let due = stall.inquire((self.rank, now, timeout), self.answer.take(), &mut self.outbox)?;
        Ok(due.into_iter().chain(note_at).min())
    }

    /// Looks for a reason that the current call cannot end well.
    pub(super) fn examine(
        &mut self,
        stall: &mut Stall,
        now: Instant,
    ) -> Result<Option<Instant>, Error> {
        self.failure().map_or(Ok(()), Err)?;
        self.compare_notes();
        let current = self.sequence();
        let news = self.news.clone().filter(|(sequence, _)| *sequence <= current);
        // A rank that comes late to a dispute takes the verdict, so that all have the same.
        let is_settled = |dispute: &Dispute| matches!(news, Some((sequence, Error::Disagreement { .. })) if sequence <= dispute.sequence);
        if let Some(dispute) =
            self.dispute.take_if(|one| one.sequence <= current && !is_settled(one))
        {
            return self.hear(dispute, stall, now).map(Some);
        }
        if let Some(news) = news {
            return Err(self.failure.insert(news).1.clone());
        }

        // A peer that left after this call has sent all that it owes, unless it is gone for good.
        let left_before =
            |rank: &&usize| self.calls_made(**rank).is_some_and(|calls| calls < current);
        let missed = stall.awaited.iter().find(|rank| stall.gone.contains(rank));
        stall.missed_since = missed.map(|_| stall.missed_since.unwrap_or(now));
        let give_up_at = stall.missed_since.map(|since| since + self.delivery_lag);
        let overdue = missed.filter(|_| give_up_at.is_some_and(|at| now >= at));
        let lost = self.deserter(current).or(stall.awaited.iter().find(left_before)).or(overdue);
        let lost = lost.map(|&rank| Error::RankLost { rank, how: Departure::Vanished });
        // A rank that left, or failed, may have done so because of one that died.
        let died = self.deserter(current).filter(|&&rank| self.calls_made(rank).is_none());
        let trouble = match (died.copied(), self.trouble.take()) {
            (Some(rank), Some(Error::RankLost { .. })) => {
                Some(Error::RankLost { rank, how: Departure::Vanished })
            }
            (_, trouble) => trouble,
        };
        match trouble.or(lost) {
            Some(Error::RankLost { rank, how }) => {
                let how = self.calls_made(rank).map_or(how, |calls| Departure::Left { calls });
                return Err(self.announce(current, Error::RankLost { rank, how }));
            }
            Some(error) => {
                self.give_up(Departure::Failed { cause: error.to_string() });
                return Err(self.failure.insert((current, error)).1.clone());
            }
            None => {}
        }
        Ok(give_up_at)
    }

    /// Fails every call that has not ended, everywhere.
    pub fn abort(&mut self, error: Error) {
        // Peers that are in an earlier call than a failure's go on, unless they are told this.
        if self.failure.as_ref().is_none_or(|&(sequence, _)| sequence > 0) {
            let first = self.failure.take().or(self.news.take());
            self.announce(0, first.map_or(error, |(_, first)| first));
        }
    }

    /// Fails the current call everywhere, and names this rank as the cause.
    pub(super) fn give_up(&mut self, how: Departure) -> Error {
        self.announce(self.sequence(), Error::RankLost { rank: self.rank, how })
    }

    /// It is quick, and true of each peer that has.
    #[inline]
    pub fn may_have_left(&self, rank: usize) -> bool {
        self.departed.contains(&rank)
            || self.failed.contains(&rank)
            || self.last_records.contains_key(&rank)
    }

    /// Why a peer will send no more, if it has said.
    pub fn farewell_of(&self, rank: usize) -> Option<Error> {
        let left = self
            .calls_made(rank)
            .map(|calls| Error::RankLost { rank, how: Departure::Left { calls } });
        let cause = self.news.as_ref().or(self.failure.as_ref());
        left.or_else(|| self.failed.get(&rank).and(cause).map(|(_, error)| error.clone()))
    }

    /// Fails all but the first so many calls, everywhere.
    pub fn fail_after(&mut self, calls: u64, error: Error) {
        if self.failure.is_none() {
            self.announce(calls + 1, error);
        }
    }

    /// A rank that has failed passes on why, so that its leaving is not taken for the cause.
    pub(super) fn leave(&mut self, partners: impl Iterator<Item = usize>) {
        let partners: Vec<_> = partners.collect();
        let messages = match self.failure.clone() {
            Some((sequence, error)) => {
                vec![Message::Failed { sequence, error }, Message::Withdrawal]
            }
            None => vec![Message::Goodbye(self.claim(self.sequence()))],
        };
        messages.iter().for_each(|message| self.outbox.post(partners.iter().copied(), message));
    }

    fn announce(&mut self, sequence: u64, error: Error) -> Error {
        let error = error.abridged();
        self.outbox.post(0..self.size, &Message::Failed { sequence, error: error.clone() });
        self.failure.insert((sequence, error)).1.clone()
    }

    /// A rank that is gone, and that its logbook shows will never finish this call. One that died
    /// comes before one that left.
    fn deserter(&self, call: u64) -> Option<&usize> {
        let falls_short =
            |record: &Record| record.standing != Standing::Failed && record.finished < call;
        let deserters =
            self.last_records.iter().filter(|(_, record)| record.as_ref().is_some_and(falls_short));
        deserters.map(|(rank, _)| rank).min_by_key(|&&rank| self.calls_made(rank).is_some())
    }

    /// Those of a rank that has left in good order.
    fn calls_made(&self, rank: usize) -> Option<u64> {
        let record = self.last_records.get(&rank).and_then(Option::as_ref);
        let recorded = record
            .filter(|record| record.standing == Standing::Closed)
            .map(|record| record.finished);
        self.departed.get(&rank).map(|rank| self.claims[rank].sequence).or(recorded)
    }

    fn claim(&self, sequence: u64) -> Claim {
        Claim { sequence, call: self.history.describe(sequence) }
    }
}

#[cfg(test)]
mod tests;
