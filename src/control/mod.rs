//! Control: what ranks tell each other when a call does not go to plan.
//!
//! [`State`] decides, and has neither I/O nor a clock. [`Controller`] connects it to the [`Post`],
//! the logbook and the launcher.

mod agreement;
mod history;
mod message;
mod post;
mod recovery;
mod roll;
mod stall;
mod state;

pub(crate) use agreement::Ballot;
pub use agreement::Outcome;
pub(crate) use post::Post;
pub(crate) use roll::{ROLL_AFTER, RollCall, Stance};
pub(crate) use stall::{NOTE_AFTER, Stall};

use crate::engine::World;
use crate::signature::{Description, Signature};
use crate::{Departure, Error};
use post::Letter;
use raben_transport::logbook::{Page, Record, Standing};
use raben_transport::rendezvous::launcher::Wait;
use raben_transport::{Company, LaneId};
use state::State;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// How often a wait asks whether it has been interrupted, if there is anything to ask.
const CHECK_EVERY: Duration = Duration::from_millis(50);
const READ_LOGBOOKS_EVERY: Duration = Duration::from_millis(700);

pub(crate) struct Controller {
    pub state: State,
    pub world: Arc<World>,
    pub members: Arc<[usize]>,
    pub page: Option<Page>,
    /// The letters that it has had.
    pub letters: u64,
    /// The communicator goes by the name of its lane.
    pub lane: LaneId,
    /// Whether something that peers must hear has yet to leave.
    unsent: bool,
    /// The transport's count when it last looked for news without being stuck.
    knocks: u64,
    /// The number of the agreement that this rank is in, and why it enters no more.
    voting_in: Option<u64>,
    withdrawn_for: Option<Error>,
}

impl Controller {
    pub fn new(
        world: &Arc<World>,
        lane: LaneId,
        name: &Arc<str>,
        members: &Arc<[usize]>,
        rank: usize,
    ) -> Self {
        world.post.open_box(lane);
        Self {
            state: State::new(
                Arc::clone(name),
                rank,
                members.len(),
                world.transport.delivery_lag(),
            ),
            world: Arc::clone(world),
            members: Arc::clone(members),
            page: world.transport.open_page(lane, name),
            letters: 0,
            lane,
            unsent: false,
            knocks: 0,
            voting_in: None,
            withdrawn_for: None,
        }
    }

    /// Returns the new call's sequence number, unless a failure has ended all calls.
    #[inline(always)]
    pub fn begin(&mut self, call: &Signature, description: &Description) -> Option<u64> {
        let (sequence, differs) = self.state.begin(call, description.fingerprint(call.len))?;
        if let Some(page) = &mut self.page {
            page.begin(sequence);
            if differs {
                page.describe(sequence, description.digest, &description.label, call.len as u64);
            }
        }
        Some(sequence)
    }

    /// The latest call owes its peers nothing more.
    #[inline]
    pub fn finish(&self) {
        if let Some(page) = &self.page {
            page.finish(self.state.sequence());
        }
    }

    /// For a rank that may never wait: looks for news if there may be any, and returns whether
    /// the latest call must stop for it.
    #[inline]
    pub fn catch_up(&mut self) -> bool {
        let knocks = self.world.transport.knocks();
        if std::mem::replace(&mut self.knocks, knocks) == knocks {
            return self.state.has_news() && self.state.is_troubled();
        }
        self.read();
        self.state.is_troubled()
    }

    /// Takes in what peers have said, and answers it. Returns whether anything came.
    pub fn read(&mut self) -> bool {
        let (letters, for_others) = self.world.post.collect(self.lane);
        if for_others {
            // A thread may be asleep for what this one has just taken off the lane.
            self.world.transport.wake();
        }
        let any = !letters.is_empty();
        self.letters += letters.len() as u64;
        for Letter { from, signed, message } in letters {
            let rank = signed as usize;
            match message {
                _ if self.members.get(rank) != Some(&from) => {}
                Some(message) => self.state.receive(rank, message),
                None => self.state.suffer(raben_transport::Error::Malformed { rank }.into()),
            }
        }
        if any {
            self.write();
        }
        any || for_others
    }

    /// Like `read`, after a look at who is gone.
    pub fn listen(&mut self, stall: &mut Stall) -> bool {
        stall.gone.clear();
        stall.gone.extend((0..self.members.len()).filter(|&rank| self.is_gone(rank)));
        for &rank in &stall.gone {
            if !self.state.last_records.contains_key(&rank) {
                self.state.last_records.insert(rank, self.record_of(rank));
            }
        }
        self.read()
    }

    /// Sends what there is room for, and returns whether the lane has finished with it.
    pub fn write(&mut self) -> bool {
        let mut outbox = std::mem::take(&mut self.state.outbox.messages);
        outbox.retain(|&(to, _)| !self.is_gone(to));
        let (World { post, transport, .. }, rank) = (&*self.world, self.state.rank);
        let address = |to: usize| self.members[to];
        let flushed = post.send(&**transport, self.lane, rank, address, &mut outbox);
        self.unsent = !flushed || outbox.iter().any(|(_, sent)| !sent.is_passing());
        self.state.outbox.messages = outbox;
        if let Some(page) = self.page.as_ref().filter(|_| self.state.has_failed() && !self.unsent) {
            page.set_standing(Standing::Failed);
        }
        flushed
    }

    #[inline]
    pub fn has_more_to_say(&self) -> bool {
        self.unsent && !self.world.is_closed()
    }

    pub fn company(&self, awaited: impl Iterator<Item = usize>) -> Company {
        self.world.transport.company(&mut awaited.map(|rank| self.members[rank]))
    }

    /// Like `company`, for a message that may be long in coming. Only an answer is worth spinning for
    /// on a shared core.
    pub fn company_unasked(&self, awaited: impl Iterator<Item = usize>) -> Company {
        match self.company(awaited) {
            Company::Bystanders => Company::Awaited,
            company => company,
        }
    }

    /// Leaves a bad core now, where that would otherwise be done at the first wait.
    #[inline(never)]
    pub fn find_core(&self) {
        self.company(std::iter::empty());
    }

    /// Fails the call, or says when to judge it again if nothing happens before.
    pub fn judge(&mut self, stall: &mut Stall, now: Instant) -> Result<Option<Instant>, Error> {
        if let Some((sequence, silent)) = self.state.unheard(now) {
            for rank in silent {
                let call = self
                    .record_of(rank)
                    .and_then(|record| record.describe(sequence).map(String::from));
                self.state.speak_for(sequence, rank, call);
            }
        }
        self.interruption().into_iter().for_each(|error| self.state.abort(error));
        let check = self.check_logbooks(stall, now);
        let verdict = self.state.judge(stall, now).map(|due| due.into_iter().chain(check).min());
        let wait = Wait::Call { lane: self.lane.0, number: self.state.sequence() };
        self.conclude(verdict, wait, stall, now)
    }

    /// Lets the launcher tell a first failure from those that follow from it.
    pub fn blame(&self, error: &Error) {
        let culprit = error.culprit().and_then(|rank| self.members.get(rank));
        if let Some((&culprit, launcher)) = culprit.zip(self.world.launcher.get()) {
            launcher.client.blame(culprit);
        }
    }

    pub fn refuse(&mut self) {
        let refused = Signature::refused();
        if self.begin(&refused, &Description::of(&refused)).is_some() {
            self.state.refuse();
        }
        self.read();
        self.write();
        self.finish();
    }

    pub fn give_up(&mut self, how: Departure) {
        self.state.give_up(how);
        self.write();
    }

    pub fn leave(&mut self, told: impl Iterator<Item = usize>) {
        self.read();
        self.state.leave(told);
        self.world.post.close_box(self.lane);
        if let Some(page) = self.page.as_ref().filter(|_| !self.state.has_failed()) {
            page.set_standing(Standing::Closed);
        }
    }

    /// A peer that has got through another call, and is now outside raben, reads no note. So this
    /// looks at what it has written down, and says when to look again.
    fn check_logbooks(&mut self, stall: &mut Stall, now: Instant) -> Option<Instant> {
        self.page.as_ref().filter(|_| !stall.awaited.is_empty())?;
        if now >= stall.reads_logbooks_at {
            stall.reads_logbooks_at = now + READ_LOGBOOKS_EVERY;
            let differs = |rank| self.state.differs_from(&self.record_of(rank)?);
            // One reading may be torn, if the peer is writing over that very call.
            let calls =
                stall.awaited.iter().filter_map(|&rank| differs(rank).and_then(|_| differs(rank)));
            calls.min().into_iter().for_each(|sequence| self.state.dispute(sequence));
        }
        Some(stall.reads_logbooks_at)
    }

    /// Acts on a verdict.
    fn conclude(
        &mut self,
        verdict: Result<Option<Instant>, Error>,
        wait: Wait,
        stall: &mut Stall,
        now: Instant,
    ) -> Result<Option<Instant>, Error> {
        self.write();
        let due = verdict.inspect_err(|error| self.blame(error))?;
        let launcher = self.world.launcher.get().filter(|_| !stall.awaited.is_empty());
        let report = launcher
            .and_then(|launcher| launcher.report(wait, stall.since, now, &mut stall.is_reported));
        let check = self.world.settings.interrupted_if.map(|_| now + CHECK_EVERY);
        Ok(due.into_iter().chain(report).chain(check).min())
    }

    fn interruption(&self) -> Option<Error> {
        let is_interrupted = self.world.settings.interrupted_if.is_some_and(|check| check());
        is_interrupted
            .then(|| Error::Aborted { rank: self.state.rank, reason: "it was interrupted".into() })
    }

    fn record_of(&self, rank: usize) -> Option<Record> {
        self.world.transport.read_page(self.members[rank], self.lane)
    }

    fn is_gone(&self, rank: usize) -> bool {
        self.world.transport.is_gone(self.members[rank])
    }
}
