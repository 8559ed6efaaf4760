//! A roll call, which finds that all ranks wait and none can go on.
//!
//! The lowest rank sends a roll round, from the highest down. A rank signs it only in a wait that
//! nothing but a peer could end. If all sign two in a row with nothing changed, and any message
//! would have arrived between the two, then none ever will.

use super::message::Message;
use crate::Error;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::ops::Range;
use std::time::{Duration, Instant};

/// No sooner than anything else that may end a wait by itself, such as the hearing of a dispute.
pub(crate) const ROLL_AFTER: Duration = Duration::from_secs(1);
/// A rank that cannot sign a roll drops it, so another goes out after no more than this.
const SELDOM: Duration = Duration::from_secs(8);
/// The most runs of ranks whose waits a roll tells.
const RUNS: usize = 32;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Roll {
    caller: usize,
    lap: u64,
    signatures: u64,
    /// Whether any rank so far stands elsewhere than it did for the lap before.
    has_changed: bool,
    waits: Vec<(Range<usize>, String)>,
}

/// Where a rank stands.
pub(crate) struct Stance {
    /// It changes with anything that the rank does.
    pub position: u64,
    pub waits_for: String,
}

/// What outlasts a wait.
#[derive(Default)]
pub(super) struct Tray {
    pub outbox: Vec<(usize, Message)>,
    /// The ranks that have yet to take a roll. Sending more would fill a busy one's lane.
    owing_receipts: BTreeSet<usize>,
}

/// A rank's part in the roll calls during one wait.
pub(crate) struct RollCall {
    rank: usize,
    size: usize,
    /// The longest that a message can be on its way.
    transit: Duration,
    since: Instant,
    /// A roll that came after the rank's last look for messages.
    fresh: Option<Roll>,
    /// The lap that it signed last, and how things stood.
    signed: Option<(u64, [u64; 2])>,
    /// The roll that it has to pass on, and to whom it has.
    held: Roll,
    passed_to: Option<usize>,
    /// If it is the lowest: its latest lap, and when to call the next.
    lap: u64,
    due: Instant,
}

impl RollCall {
    /// `lap` must be far from those of other waits, whose rolls may still be going round.
    pub fn new([rank, size]: [usize; 2], transit: Duration, lap: u64, now: Instant) -> Self {
        // No lower rank signs this, but sending it shows whether that rank is still there.
        let held = Roll { caller: rank, lap, ..Roll::default() };
        let (fresh, signed, passed_to) = Default::default();
        Self { rank, size, transit, since: now, fresh, signed, held, passed_to, lap, due: now }
    }

    /// Says when to come back, or fails with the verdict. Between any two of these, the rank must
    /// look for messages on all its lanes.
    pub(super) fn attend(
        &mut self,
        letters: impl IntoIterator<Item = (usize, Message)>,
        (now, is_gone): (Instant, impl Fn(usize) -> bool),
        stance: impl FnOnce() -> Option<Stance>,
        tray: &mut Tray,
    ) -> Result<Option<Instant>, Error> {
        let (rank, roll, is_there) = (self.rank, self.fresh.take(), |rank: &usize| !is_gone(*rank));
        self.read(letters, tray)?;
        let next = (0..rank).rfind(is_there).or((rank..self.size).rfind(is_there)).unwrap_or(rank);
        let is_lowest = next >= rank;
        let is_due = |roll: &Roll| match is_lowest {
            true => (roll.caller, roll.lap) == (rank, self.lap),
            false => roll.caller < rank,
        };
        match roll.filter(is_due).and_then(|roll| Some(self.sign(roll, stance()?))) {
            Some(roll) if !is_lowest => (self.held, self.passed_to) = (roll, None),
            Some(Roll { lap, has_changed: false, waits, .. }) => {
                let (error, others) = (Error::Deadlock { waits }, rank + 1..self.size);
                let verdict = |other| (other, Message::Verdict { lap, error: error.clone() });
                tray.outbox.extend(others.filter(is_there).map(verdict));
                return Err(error);
            }
            Some(_) => self.due = now + ROLL_AFTER + self.transit,
            None if is_lowest && now >= self.due => {
                self.due = now + ((now - self.since) / 4).clamp(ROLL_AFTER, SELDOM);
                self.lap = self.lap.wrapping_add(1);
                self.held = Roll { caller: rank, lap: self.lap, ..Roll::default() };
                self.passed_to = None;
            }
            None => {}
        }
        if self.passed_to != Some(next) && (next == rank || tray.owing_receipts.insert(next)) {
            self.passed_to = Some(next);
            match self.held.clone() {
                roll if next == rank => self.fresh = Some(roll),
                roll => tray.outbox.push((next, Message::Roll(roll))),
            }
        }
        Ok(self.fresh.as_ref().map(|_| now).or(is_lowest.then_some(self.due)))
    }

    fn read(
        &mut self,
        letters: impl IntoIterator<Item = (usize, Message)>,
        tray: &mut Tray,
    ) -> Result<(), Error> {
        let mut outcome = Ok(());
        for (from, message) in letters {
            match message {
                Message::Roll(roll) => {
                    tray.outbox.push((from, Message::Receipt));
                    self.fresh = Some(roll);
                }
                Message::Receipt => drop(tray.owing_receipts.remove(&from)),
                Message::Verdict { lap, error } if self.signed.is_some_and(|it| it.0 == lap) => {
                    outcome = Err(error);
                }
                _ => {}
            }
        }
        outcome
    }

    fn sign(&mut self, mut roll: Roll, Stance { position, waits_for }: Stance) -> Roll {
        // A rank that has left since the lap before may have sent something first.
        let standing = [position, roll.signatures];
        let before = self.signed.replace((roll.lap, standing));
        roll.has_changed |= before != Some((roll.lap.wrapping_sub(1), standing));
        roll.signatures = roll.signatures.wrapping_add(1);
        match roll.waits.first_mut() {
            Some((ranks, same)) if ranks.start == self.rank + 1 && *same == waits_for => {
                ranks.start = self.rank;
            }
            _ => roll.waits.insert(0, (self.rank..self.rank + 1, waits_for)),
        }
        roll.waits.truncate(RUNS);
        roll
    }
}

#[cfg(test)]
mod tests;
