//! One spell in which a call makes no progress, and what a rank does as it lengthens.
//!
//! At a timeout, the rank that it waits for may only be waiting in turn. So it asks that one, and
//! follows the answers to a rank that gives none.

use super::message::{Claim, Message, Outbox};
use crate::Error;
use std::collections::BTreeSet;
use std::time::{Duration, Instant};

/// How long a rank waits for a peer before it compares notes.
pub(crate) const NOTE_AFTER: Duration = Duration::from_millis(100);
/// How long a rank has to answer, once a timeout has passed.
const ANSWER_WITHIN: Duration = Duration::from_millis(200);

pub(crate) struct Stall {
    /// The ranks that the call cannot go on without.
    pub awaited: Vec<usize>,
    /// The ranks that the transport knew to be gone before the call last looked for messages.
    pub gone: Vec<usize>,
    pub(super) since: Instant,
    pub(super) missed_since: Option<Instant>,
    pub(super) is_reported: bool,
    pub(super) reads_logbooks_at: Instant,
    noted: BTreeSet<usize>,
    /// The ranks that have been asked, each with when its answer is due.
    asked: Vec<(usize, Instant)>,
}

impl Stall {
    pub fn new(since: Instant, ranks: usize) -> Self {
        let [awaited, gone] = [(); 2].map(|()| Vec::with_capacity(ranks));
        let (noted, asked) = Default::default();
        let (missed_since, reads_logbooks_at) = (None, since + NOTE_AFTER);
        Self {
            awaited,
            gone,
            since,
            missed_since,
            is_reported: false,
            reads_logbooks_at,
            noted,
            asked,
        }
    }

    pub fn restart(&mut self, now: Instant) {
        let (awaited, gone) = (std::mem::take(&mut self.awaited), std::mem::take(&mut self.gone));
        *self = Self { awaited, gone, ..Self::new(now, 0) };
    }

    /// Sends each awaited rank one note, and says when if it is too soon.
    pub(super) fn send_notes(
        &mut self,
        now: Instant,
        claim: impl FnOnce() -> Claim,
        outbox: &mut Outbox,
    ) -> Option<Instant> {
        let note_at = self.since + NOTE_AFTER;
        if now < note_at {
            return (!self.awaited.is_empty()).then_some(note_at);
        }
        outbox.post(
            self.awaited.iter().copied().filter(|&rank| self.noted.insert(rank)),
            &Message::Note(claim()),
        );
        None
    }

    /// Names the rank that a timeout is due to, or says when to come back. `answer` is the latest
    /// that came: from whom, and whom that rank is waiting for.
    pub(super) fn inquire(
        &mut self,
        (me, now, timeout): (usize, Instant, Duration),
        answer: Option<(usize, usize)>,
        outbox: &mut Outbox,
    ) -> Result<Option<Instant>, Error> {
        let Some(&first) = self.awaited.first() else { return Ok(None) };
        let timed_out = |rank| Err(Error::TimedOut { rank, after: timeout });
        let next = match (self.asked.last(), answer) {
            (None, _) => match self.since.checked_add(timeout) {
                Some(due) if now >= due => first,
                due => return Ok(due),
            },
            (Some(&(asked, _)), Some((from, next))) if from == asked => next,
            (Some(&(asked, due)), _) => {
                return if now < due { Ok(Some(due)) } else { timed_out(asked) };
            }
        };
        if next == me || self.asked.iter().any(|&(asked, _)| asked == next) {
            return timed_out(first);
        }
        outbox.post([next], &Message::Question);
        self.asked.push((next, now + ANSWER_WITHIN));
        Ok(Some(now + ANSWER_WITHIN))
    }
}
