//! The control state machine.
//!
//! Headers catch most disagreements. But ranks that disagree may pick different algorithms and
//! never exchange a message, so a rank that has waited a while sends a *note* of its call to those
//! it waits for. Either kind of mismatch opens a *dispute*, in which every rank states its call.
//!
//! Bad news carries a sequence number, and never fails a call that came before it.

use super::history::History;
use crate::signature::Signature;
use crate::{Departure, Error};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// How long a rank waits for a peer before it compares notes.
const NOTE_AFTER: Duration = Duration::from_millis(100);
/// How long a dispute waits for ranks that are busy elsewhere.
const HEARING: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Message {
    Note(Claim),
    /// The sender did not make the call with this number. No later message makes that moot.
    Refusal(u64),
    Dispute(Claim),
    /// The sender's last call.
    Goodbye(Claim),
    Failed {
        sequence: u64,
        error: Error,
    },
}

/// What a rank says that one of its calls was.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Claim {
    sequence: u64,
    call: Option<String>,
}

/// One spell in which a call makes no progress.
pub(crate) struct Stall {
    /// The ranks that the call cannot go on without.
    pub awaited: Vec<usize>,
    /// The ranks that the transport knew to be gone before the call last looked for messages.
    pub gone: Vec<usize>,
    since: Instant,
    noted: BTreeSet<usize>,
    missed_since: Option<Instant>,
}

pub(crate) struct State {
    communicator: Arc<str>,
    pub(super) rank: usize,
    size: usize,
    delivery_lag: Duration,
    history: History,
    /// Each peer's latest note or goodbye.
    claims: BTreeMap<usize, Claim>,
    /// The calls that peers have refused and this rank has yet to reach, with those peers.
    refusals: BTreeSet<(u64, usize)>,
    departed: BTreeSet<usize>,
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
    pub(super) outbox: Vec<(usize, Message)>,
}

struct Dispute {
    sequence: u64,
    calls: BTreeMap<usize, Option<String>>,
    /// Set once this rank has stated its own call.
    deadline: Option<Instant>,
}

impl Stall {
    pub fn new(since: Instant, ranks: usize) -> Self {
        let [awaited, gone] = [(); 2].map(|()| Vec::with_capacity(ranks));
        Self { awaited, gone, since, noted: BTreeSet::new(), missed_since: None }
    }

    pub fn restart(&mut self, now: Instant) {
        (self.since, self.noted, self.missed_since) = (now, BTreeSet::new(), None);
    }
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
            history: History::new(),
            claims: BTreeMap::new(),
            refusals: BTreeSet::new(),
            departed: BTreeSet::new(),
            failed: BTreeSet::new(),
            remark: None,
            dispute: None,
            news: None,
            trouble: None,
            failure: None,
            outbox: Vec::new(),
        }
    }

    pub fn sequence(&self) -> u64 {
        self.history.calls
    }

    /// Returns the new call's sequence number, unless a failure has ended all calls.
    #[inline]
    pub fn begin(&mut self, signature: &Signature) -> Option<u64> {
        self.failure.is_none().then(|| {
            self.history.push(signature);
            self.history.calls
        })
    }

    #[cfg(test)]
    pub fn skip_to(&mut self, calls: u64) {
        self.history.calls = calls;
    }

    pub fn failure(&self) -> Option<Error> {
        self.failure.as_ref().map(|(_, error)| error.clone())
    }

    /// A peer's message from the call with this number is not what the current call expects.
    pub fn dispute(&mut self, sequence: u64) {
        self.open_dispute(sequence.min(self.sequence()));
    }

    /// The current call ran into `error`. A cause that peers report takes precedence.
    pub fn suffer(&mut self, error: Error) {
        self.trouble.get_or_insert(error);
    }

    pub(super) fn refuse(&mut self) {
        if let Some(sequence) = self.begin(&Signature::refused()) {
            self.post(0..self.size, &Message::Refusal(sequence));
            self.compare_notes();
        }
    }

    pub(super) fn receive(&mut self, from: usize, message: Message) {
        match message {
            Message::Note(claim) => {
                // The note that this one replaces may have been ahead of this rank until now.
                self.compare_notes();
                self.claims.insert(from, claim);
            }
            Message::Refusal(sequence) => drop(self.refusals.insert((sequence, from))),
            Message::Goodbye(claim) => {
                self.receive(from, Message::Note(claim));
                self.departed.insert(from);
            }
            Message::Dispute(Claim { sequence, call }) => {
                let dispute = self.open_dispute(sequence);
                if dispute.sequence == sequence {
                    dispute.calls.insert(from, call);
                }
            }
            Message::Failed { sequence, error } => {
                self.failed.insert(from);
                if self.news.as_ref().is_none_or(|(earliest, _)| sequence < *earliest) {
                    self.news = Some((sequence, error));
                }
            }
        }
    }

    /// Fails the current call, or says when to judge it again if nothing happens before.
    pub(super) fn judge(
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
        let lost = stall.awaited.iter().find(left_before).or(overdue);
        let lost = lost.map(|&rank| Error::RankLost { rank, how: Departure::Vanished });
        match self.trouble.take().or(lost) {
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

        let note_at = stall.since + NOTE_AFTER;
        if now >= note_at {
            let unnoted = stall.awaited.iter().copied().filter(|&rank| stall.noted.insert(rank));
            self.post(unnoted, &Message::Note(self.claim(current)));
        }
        Ok(give_up_at
            .into_iter()
            .chain((now < note_at && !stall.awaited.is_empty()).then_some(note_at))
            .min())
    }

    /// Fails the current call everywhere, and names this rank as the cause.
    pub(super) fn give_up(&mut self, how: Departure) -> Error {
        self.announce(self.sequence(), Error::RankLost { rank: self.rank, how })
    }

    /// Why a peer will send no more, if it has said.
    pub fn farewell_of(&self, rank: usize) -> Option<Error> {
        let left = self
            .calls_made(rank)
            .map(|calls| Error::RankLost { rank, how: Departure::Left { calls } });
        left.or_else(|| self.failed.get(&rank).and(self.news.clone()).map(|(_, error)| error))
    }

    /// Fails all but the first so many calls, everywhere.
    pub fn fail_after(&mut self, calls: u64, error: Error) {
        if self.failure.is_none() {
            self.announce(calls + 1, error);
        }
    }

    /// A rank that has failed passes on why, so that its leaving is not taken for the cause.
    pub(super) fn leave(&mut self, partners: impl Iterator<Item = usize>) {
        let message = match self.failure.clone() {
            Some((sequence, error)) => Message::Failed { sequence, error },
            None => Message::Goodbye(self.claim(self.sequence())),
        };
        self.post(partners, &message);
    }

    /// States this rank's call, and gives the verdict once all others have or time is up.
    fn hear(
        &mut self,
        mut dispute: Dispute,
        stall: &Stall,
        now: Instant,
    ) -> Result<Instant, Error> {
        let sequence = dispute.sequence;
        let deadline = *dispute.deadline.get_or_insert_with(|| {
            let remark = self.remark.take().filter(|_| sequence == self.sequence());
            let call = self.history.describe(sequence);
            let call = call
                .map(|call| remark.iter().fold(call, |call, remark| format!("{call} {remark}")));
            dispute.calls.insert(self.rank, call.clone());
            self.post(0..self.size, &Message::Dispute(Claim { sequence, call }));
            now + HEARING
        });
        for (&rank, claim) in self.claims.iter().filter(|(_, claim)| claim.sequence == sequence) {
            dispute.calls.entry(rank).or_insert_with(|| claim.call.clone());
        }
        let silent = |rank| !dispute.calls.contains_key(&rank) && !stall.gone.contains(&rank);
        if now < deadline && (0..self.size).any(silent) {
            self.dispute = Some(dispute);
            return Ok(deadline);
        }
        let latecomers: Vec<_> = (0..self.size).filter(|&rank| silent(rank)).collect();
        let calls = (0..self.size).map(|rank| dispute.calls.remove(&rank).flatten()).collect();
        let error =
            Error::Disagreement { communicator: self.communicator.to_string(), sequence, calls };
        self.post(latecomers.into_iter(), &Message::Failed { sequence, error: error.clone() });
        Err(self.failure.insert((sequence, error)).1.clone())
    }

    fn compare_notes(&mut self) {
        while let Some((sequence, rank)) =
            self.refusals.first().copied().filter(|one| one.0 <= self.sequence())
        {
            let refused = Signature::refused().to_string();
            if self.history.describe(sequence).is_some_and(|own| own != refused) {
                self.receive(rank, Message::Dispute(Claim { sequence, call: Some(refused) }));
            }
            self.refusals.pop_first();
        }
        let differs = |claim: &&Claim| {
            self.history
                .describe(claim.sequence)
                .zip(claim.call.as_ref())
                .is_some_and(|(a, b)| a != *b)
        };
        if let Some(sequence) = self.claims.values().filter(differs).map(|c| c.sequence).min() {
            self.open_dispute(sequence);
        }
    }

    /// Only the earliest dispute matters: later ones follow from it.
    fn open_dispute(&mut self, sequence: u64) -> &mut Dispute {
        self.dispute.take_if(|dispute| dispute.sequence > sequence);
        self.dispute.get_or_insert(Dispute { sequence, calls: BTreeMap::new(), deadline: None })
    }

    fn announce(&mut self, sequence: u64, error: Error) -> Error {
        self.post(0..self.size, &Message::Failed { sequence, error: error.clone() });
        self.failure.insert((sequence, error)).1.clone()
    }

    fn calls_made(&self, departed: usize) -> Option<u64> {
        self.departed.get(&departed).map(|rank| self.claims[rank].sequence)
    }

    fn claim(&self, sequence: u64) -> Claim {
        Claim { sequence, call: self.history.describe(sequence) }
    }

    /// Whatever a rank says makes its unsent notes moot, which keeps the outbox short.
    fn post(&mut self, ranks: impl Iterator<Item = usize>, message: &Message) {
        let ranks: BTreeSet<_> = ranks.filter(|&rank| rank != self.rank).collect();
        self.outbox
            .retain(|(to, older)| !(ranks.contains(to) && matches!(older, Message::Note(_))));
        self.outbox.extend(ranks.into_iter().map(|rank| (rank, message.clone())));
    }
}

#[cfg(test)]
mod tests;
