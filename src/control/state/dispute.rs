//! Finds that ranks disagree, and what each of them called.
//!
//! Headers catch most disagreements. But ranks that disagree may pick different algorithms and
//! never exchange a message, so a rank that has waited a while sends a *note* of its call to those
//! it waits for. Either kind of mismatch opens a *dispute*, in which every rank states its call.

use super::State;
use crate::Error;
use crate::control::message::{Claim, Message};
use crate::control::stall::Stall;
use crate::signature::{Description, Signature};
use raben_transport::logbook::Record;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

/// How long a dispute waits for ranks that are busy elsewhere.
pub(super) const HEARING: Duration = Duration::from_secs(1);

pub(super) struct Dispute {
    pub sequence: u64,
    pub calls: BTreeMap<usize, Option<String>>,
    /// The calls of ranks that said nothing, from their logbooks.
    hearsay: BTreeMap<usize, String>,
    /// Set once this rank has stated its own call.
    pub deadline: Option<Instant>,
}

impl State {
    /// Whether a call that it has made is in dispute, and it has yet to hear the verdict.
    pub fn owes_a_hearing(&mut self) -> bool {
        self.compare_notes();
        !self.has_failed() && self.dispute.as_ref().is_some_and(|it| it.sequence <= self.sequence())
    }

    /// Whether a peer has spoken of a call that this rank has yet to reach.
    pub fn is_behind(&mut self) -> bool {
        self.compare_notes();
        self.next_noted != u64::MAX
    }

    /// The last call that a peer has finished, up to the current one, if this rank's was another.
    pub fn differs_from(&self, record: &Record) -> Option<u64> {
        let sequence = self.sequence().min(record.finished);
        let (own, theirs) = self.history.call(sequence).zip(record.describe(sequence))?;
        (Description::of(&own).label.text(own.len as u64) != theirs).then_some(sequence)
    }

    /// A peer's message from the call with this number is not what the current call expects.
    pub fn dispute(&mut self, sequence: u64) {
        self.open_dispute(sequence.min(self.sequence()));
    }

    /// The dispute whose time is up, with the ranks that have not stated their calls.
    pub fn unheard(&self, now: Instant) -> Option<(u64, Vec<usize>)> {
        let dispute =
            self.dispute.as_ref().filter(|one| one.deadline.is_some_and(|at| now >= at))?;
        Some((
            dispute.sequence,
            (0..self.size).filter(|rank| !dispute.calls.contains_key(rank)).collect(),
        ))
    }

    /// What is known of a disputed call of a rank that is busy elsewhere.
    pub fn speak_for(&mut self, sequence: u64, rank: usize, call: Option<String>) {
        let dispute = self.dispute.as_mut().filter(|one| one.sequence == sequence);
        if let Some((dispute, call)) = dispute.zip(call) {
            dispute.hearsay.insert(rank, call);
        }
    }

    /// States this rank's call, and gives the verdict once all others have or time is up.
    pub(super) fn hear(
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
            self.outbox.post(0..self.size, &Message::Dispute(Claim { sequence, call }));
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
        let recorded =
            |rank| self.last_records.get(&rank)?.as_ref()?.describe(sequence).map(String::from);
        let call = |rank| {
            dispute
                .calls
                .remove(&rank)
                .flatten()
                .or(dispute.hearsay.remove(&rank))
                .or_else(|| recorded(rank))
        };
        let calls = (0..self.size).map(call).collect();
        let error =
            Error::Disagreement { communicator: self.communicator.to_string(), sequence, calls }
                .abridged();
        self.outbox.post(latecomers, &Message::Failed { sequence, error: error.clone() });
        Err(self.failure.insert((sequence, error)).1.clone())
    }

    pub(super) fn compare_notes(&mut self) {
        while let Some((sequence, rank)) =
            self.refusals.first().copied().filter(|one| one.0 <= self.sequence())
        {
            let refused = Signature::refused().to_string();
            if self.history.describe(sequence).is_some_and(|own| own != refused) {
                self.receive(rank, Message::Dispute(Claim { sequence, call: Some(refused) }));
            }
            self.refusals.pop_first();
        }
        while let Some((sequence, rank)) =
            self.uncompared.first().copied().filter(|one| one.0 <= self.sequence())
        {
            let calls = self.history.describe(sequence).zip(self.claims[&rank].call.as_ref());
            if calls.is_some_and(|(own, theirs)| own != *theirs) {
                self.open_dispute(sequence);
            }
            self.uncompared.pop_first();
        }
        let noted = self.uncompared.first().into_iter().chain(self.refusals.first());
        self.next_noted = noted.map(|one| one.0).min().unwrap_or(u64::MAX);
    }

    /// Only the earliest dispute matters: later ones follow from it.
    pub(super) fn open_dispute(&mut self, sequence: u64) -> &mut Dispute {
        self.dispute.take_if(|dispute| dispute.sequence > sequence);
        self.dispute.get_or_insert(Dispute {
            sequence,
            calls: BTreeMap::new(),
            hearsay: BTreeMap::new(),
            deadline: None,
        })
    }

    pub(super) fn take_claim(&mut self, from: usize, claim: Claim) {
        // The one that it replaces may have been ahead of this rank until now.
        self.compare_notes();
        let sequence = claim.sequence;
        if let Some(older) = self.claims.insert(from, claim) {
            self.uncompared.remove(&(older.sequence, from));
        }
        self.uncompared.insert((sequence, from));
    }
}
