//! Consensus among the ranks that are left, however many die on the way.
//!
//! The lowest rank that is present takes the *chair*. It collects a ballot from every rank that is
//! present, proposes the outcome, and decides once all have accepted it. So when any rank has
//! decided, every other holds that outcome, and whoever takes the chair next proposes it again.
//!
//! Cost: five messages for each rank, and four more for each chair that dies. It relies on a
//! rank that is taken for absent staying so.

use super::message::{Message, Outbox};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Ballot {
    Absent,
    Agree(bool),
    /// With whether the rank could open the communicator that was last decided on.
    Shrink(bool),
}

/// What one rank puts forward, and then what all decide.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    pub(crate) ballots: Vec<Ballot>,
    /// A name for a new communicator's lane.
    pub(crate) lane: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Motion {
    Vote(Ballot),
    Proposal(Outcome),
    Acceptance,
    Decision(Outcome),
}

pub(super) struct Agreement {
    rank: usize,
    size: usize,
    /// The number of the one that is being decided, or is next.
    pub number: u64,
    /// That of the one before, for ranks whose chair died before it had told them.
    pub decision: Option<Outcome>,
    /// By number and rank. A peer may be one agreement ahead.
    votes: BTreeMap<(u64, usize), Ballot>,
    round: Round,
}

#[derive(Default)]
struct Round {
    voted_to: Option<usize>,
    /// With the chair that proposed it.
    accepted: Option<(usize, Outcome)>,
    acceptors: BTreeSet<usize>,
}

impl Agreement {
    pub fn new(rank: usize, size: usize) -> Self {
        Self {
            rank,
            size,
            number: 1,
            decision: None,
            votes: BTreeMap::new(),
            round: Round::default(),
        }
    }

    pub fn receive(&mut self, from: usize, number: u64, motion: Motion, outbox: &mut Outbox) {
        match (number.wrapping_sub(self.number).cast_signed(), motion) {
            (_, Motion::Proposal(outcome) | Motion::Decision(outcome))
                if outcome.ballots.len() != self.size => {}
            (-1, Motion::Vote(_) | Motion::Proposal(_)) => {
                if let Some(outcome) = self.decision.clone() {
                    outbox.post([from], &Message::Motion(number, Motion::Decision(outcome)));
                }
            }
            (0 | 1, Motion::Vote(ballot)) => drop(self.votes.insert((number, from), ballot)),
            // A dead chair's proposal may come after that of the next.
            (0, Motion::Proposal(outcome))
                if self.round.accepted.as_ref().is_none_or(|(chair, _)| *chair < from) =>
            {
                self.round.accepted = Some((from, outcome));
                self.send([from], Motion::Acceptance, outbox);
            }
            (0, Motion::Acceptance) => drop(self.round.acceptors.insert(from)),
            (0, Motion::Decision(outcome)) => self.decide(outcome, outbox),
            _ => {}
        }
    }

    /// Does this rank's next part, and returns the ranks that it has to wait for.
    pub fn advance(
        &mut self,
        own: &Outcome,
        is_absent: impl Fn(usize) -> bool,
        outbox: &mut Outbox,
    ) -> Vec<usize> {
        let (me, number) = (self.rank, self.number);
        if let Some(chair) = (0..me).find(|&rank| !is_absent(rank)) {
            if self.round.voted_to.replace(chair) != Some(chair) {
                self.send([chair], Motion::Vote(own.ballots[me]), outbox);
            }
            return vec![chair];
        }
        let others = (me + 1..self.size).filter(|&rank| !is_absent(rank));
        let (chair, outcome) = match self.round.accepted.take() {
            Some(accepted) => accepted,
            None => {
                let (mut outcome, mut missing) = (own.clone(), Vec::new());
                for rank in others.clone() {
                    match self.votes.get(&(number, rank)) {
                        Some(&ballot) => outcome.ballots[rank] = ballot,
                        None => missing.push(rank),
                    }
                }
                if !missing.is_empty() {
                    return missing;
                }
                (usize::MAX, outcome)
            }
        };
        if chair != me {
            self.send(others.clone(), Motion::Proposal(outcome.clone()), outbox);
        }
        let missing: Vec<_> = others.filter(|rank| !self.round.acceptors.contains(rank)).collect();
        if missing.is_empty() {
            self.decide(outcome, outbox);
        } else {
            self.round.accepted = Some((me, outcome));
        }
        missing
    }

    /// Passes the latest decision on round a ring, in case the chair died while it told the others.
    pub fn relay(&self, is_absent: impl Fn(usize) -> bool, outbox: &mut Outbox) {
        let next = (self.rank + 1..self.size).chain(0..self.rank).find(|&rank| !is_absent(rank));
        if let Some(outcome) = self.decision.clone() {
            outbox.post(next, &Message::Motion(self.number - 1, Motion::Decision(outcome)));
        }
    }

    /// Tells all who have turned to this rank.
    fn decide(&mut self, outcome: Outcome, outbox: &mut Outbox) {
        let voters =
            self.votes.extract_if(..(self.number + 1, 0), |_, _| true).map(|((_, rank), _)| rank);
        let waiting: Vec<_> = voters.chain(std::mem::take(&mut self.round).acceptors).collect();
        self.send(waiting, Motion::Decision(outcome.clone()), outbox);
        (self.number, self.decision) = (self.number + 1, Some(outcome));
    }

    fn send(&self, to: impl IntoIterator<Item = usize>, motion: Motion, outbox: &mut Outbox) {
        outbox.post(to, &Message::Motion(self.number, motion));
    }
}
