//! Takes one call at a time through the interpreter, and turns to control when it gets stuck.

use super::cursor::{Halt, Pending, Stop};
use super::lane::AnyLane;
use super::loan::Ledger;
use super::map::count_of;
use super::plans::{Plans, Prepared};
use super::program::{Instruction, Way};
use super::run::{Run, Workspace};
use super::{Blocks, Data, Place, World};
use crate::control::{Controller, Outcome, Stall};
use crate::progress::{Look, Status};
use crate::signature::Signature;
use crate::{Departure, Error};
use raben_algorithms::Unit;
use raben_transport::Company;
use std::ops::ControlFlow::{self, Break, Continue};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

/// On shared memory, most waits on a core of one's own end within this many polls.
const SPINS: u32 = 128;
/// A rank that never has to wait for long still looks for news once in so many calls.
const LOOK_EVERY: u64 = 64;

pub(super) struct Driver {
    pub place: Place,
    pub plans: Plans,
    pub control: Controller,
    /// The call that was begun last, and why it was refused if it was.
    run: Run,
    refusal: Option<Error>,
    pub lane: AnyLane,
    workspace: Workspace,
    /// Polls of a missing message between two looks at the clock and at who needs the core.
    pub spins: u32,
    stall: Stall,
    /// The call that the stall is in, and how far it had got.
    stalled_at: (u64, u64),
}

/// How a call ended. The error is asked for apart, which keeps the usual way in registers.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Ended {
    Well,
    Badly,
}

impl Driver {
    pub fn new(lane: AnyLane, plans: Plans, place: Place, control: Controller) -> Self {
        let world @ World { machine, .. } = &*control.world;
        Self {
            place,
            plans,
            run: Run::default(),
            refusal: None,
            workspace: Workspace::new(world, place, &lane),
            lane,
            spins: if machine.crowding == 1 && machine.network.shares_memory { SPINS } else { 0 },
            stall: Stall::new(world.now(), place.size),
            stalled_at: (0, 0),
            control,
        }
    }

    /// Returns `false` if the call has already failed.
    #[inline(always)]
    pub fn begin(&mut self, signature: &Signature, prepared: Option<&Arc<Prepared>>) -> bool {
        if !self.plans.select_usual(signature)
            && let Err(refusal) = self.plans.select(signature, prepared)
        {
            self.refuse(refusal);
            return false;
        }
        let Some(call) = self.plans.selected() else { return false };
        let Some(sequence) = self.control.begin(signature, &call.description) else { return false };
        self.run = Run::new(sequence, call, signature.len);
        if self.spins == 0 && !call.program.stages.is_empty() {
            self.control.find_core();
        }
        true
    }

    /// Like `drive`, for an agreement. It begins one if given its signature.
    #[cold]
    pub fn vote(
        &mut self,
        beginning: Option<&Signature>,
        own: &mut Outcome,
        look: Look,
    ) -> ControlFlow<Result<(), Error>, Status> {
        beginning
            .into_iter()
            .for_each(|signature| self.control.begin_vote(signature, &mut self.stall));
        self.control.vote(own, &mut self.stall, look)
    }

    /// Counts a call that this rank will not make, so that peers that do make it find out.
    #[cold]
    pub fn refuse(&mut self, refusal: Error) -> Ended {
        self.control.refuse();
        self.refusal = Some(refusal);
        Ended::Badly
    }

    #[cold]
    pub fn panicked(&mut self) -> Ended {
        self.control.give_up(Departure::Panicked);
        Ended::Badly
    }

    /// The latest call goes no further, even if what it needs comes.
    #[cold]
    pub fn break_off(&mut self, deadlock: Error) {
        self.run.halted = true;
        self.control.break_off(deadlock);
    }

    /// Keeps peers from copying out of the latest call's buffers.
    #[cold]
    pub fn recall_loans(&mut self) {
        self.workspace.star.ledger.iter_mut().for_each(Ledger::recall);
    }

    /// Why the latest call ended badly. Its buffers are free once this has been asked.
    #[cold]
    pub fn failure(&mut self) -> Error {
        self.recall_loans();
        let refusal = self.refusal.take();
        self.control.state.failure().or(refusal).unwrap_or(Error::Closed)
    }

    /// Advances the call that was begun last, by up to so many passes.
    #[inline(always)]
    pub fn drive(
        &mut self,
        data: &mut Data,
        look: Look,
        passes: usize,
    ) -> ControlFlow<Ended, Status> {
        self.guarded(
            #[inline(always)]
            |driver| driver.attempt(data, look, passes),
        )
    }

    /// The first `drive` of a blocking call. One closure shared with `drive` may not be inlined.
    #[inline(always)]
    pub fn set_off(&mut self, data: &mut Data) -> ControlFlow<Ended, Status> {
        self.guarded(
            #[inline(always)]
            |driver| driver.attempt(data, Look::Quick, usize::MAX),
        )
    }

    /// How far it has got, in all its calls.
    pub fn position(&self) -> [u64; 3] {
        [self.control.state.sequence(), self.run.cursor.moves, self.control.letters]
    }

    /// Between calls: whether one that has ended here is in dispute, and has had no verdict.
    pub fn owes_a_hearing(&mut self) -> bool {
        // A peer that only sent in the call that they differ about has gone on to wait in another.
        if self.control.state.is_behind() {
            self.look_for_strays();
        }
        self.control.state.owes_a_hearing()
    }

    pub fn look_for_strays(&mut self) {
        let mut senders = Vec::new();
        let _ = self.lane.get().senders(&mut senders);
        for peer in senders {
            if let Ok(Some([sequence, _])) = self.lane.get().receive(peer, 0)
                && sequence <= self.control.state.sequence()
            {
                self.control.state.dispute(sequence);
            }
        }
    }

    #[inline(always)]
    fn guarded(
        &mut self,
        attempt: impl FnOnce(&mut Self) -> ControlFlow<Ended, Status>,
    ) -> ControlFlow<Ended, Status> {
        let attempt = AssertUnwindSafe(
            #[inline(always)]
            || attempt(self),
        );
        catch_unwind(attempt).unwrap_or_else(|_| Break(self.panicked()))
    }

    #[inline(always)]
    fn attempt(
        &mut self,
        data: &mut Data,
        look: Look,
        passes: usize,
    ) -> ControlFlow<Ended, Status> {
        if look == Look::Glance && data.may_wait() {
            return Continue(Status::STILL);
        }
        // Bad news is taken in before the last look for data, so none of it is premature.
        let news = look == Look::Thorough && self.control.listen(&mut self.stall);
        let Some(call) = self.plans.selected() else { return Break(Ended::Badly) };
        let (moves, run) = (self.run.cursor.moves, &mut self.run);
        if !run.halted {
            run.cursor.spins = if look == Look::Quick { self.spins } else { 0 };
            match run.advance(call, data, &mut self.lane, &mut self.workspace, passes) {
                Ok(()) if !news => {
                    // Coming last, this look delays no peer.
                    let looks = call.may_miss_news
                        || self.control.state.sequence().is_multiple_of(LOOK_EVERY);
                    run.halted = looks && self.control.catch_up();
                    if !run.halted {
                        self.control.finish();
                        return Break(Ended::Well);
                    }
                }
                Ok(()) | Err(Stop::Wait) => {}
                Err(Stop::Halt(halt)) => {
                    run.halted = true;
                    report(*halt, call, run, data, &mut self.control);
                    // News of the cause may have come since the last look, so the verdict waits.
                    return Continue(Status::MOVED);
                }
            }
        }
        match look {
            _ if run.cursor.moves != moves || news => Continue(Status::MOVED),
            Look::Glance => Continue(Status::STILL),
            Look::Quick => Continue(Status::still(company(run, call, &self.control))),
            // Nothing may be written once a call has ended, even badly.
            Look::Thorough => self
                .judge()
                .inspect_err(|_| drop(data.settle()))
                .map_or(Break(Ended::Badly), Continue),
        }
    }

    #[cold]
    fn judge(&mut self) -> Result<Status, Error> {
        let run = &self.run;
        let now = self.control.world.now();
        let position = (self.control.state.sequence(), run.cursor.moves);
        if std::mem::replace(&mut self.stalled_at, position) != position {
            self.stall.restart(now);
        }
        let waiting_for = &mut self.stall.awaited;
        waiting_for.clear();
        match self.plans.selected().filter(|_| !run.halted).map(|call| run.pending(call)) {
            None => {}
            Some(Some(Pending { missing: [first, others @ ..], .. })) => {
                // The first is not polled again: taking in its message now would lose the wake-up.
                waiting_for.push(*first);
                let is_missing =
                    |&rank: &usize| !matches!(self.lane.get().receive(rank, 0), Ok(Some(_)));
                waiting_for.extend(others.iter().copied().filter(is_missing));
            }
            Some(_) => {
                self.lane.get().laggards(waiting_for);
                waiting_for.extend(self.workspace.star.ledger.iter().flat_map(Ledger::borrowers));
                waiting_for.sort_unstable();
                waiting_for.dedup();
            }
        }
        let due = self.control.judge(&mut self.stall, now)?;
        Ok(Status::due_at(due, now))
    }
}

#[cold]
fn report(halt: Halt, call: &Prepared, run: &Run, data: &Data, control: &mut Controller) {
    let (from, header, expected) = match halt {
        Halt::Mismatch { from, header, expected } => (from, header, expected),
        Halt::Failure(error) => return control.state.suffer(error),
    };
    // A signature does not show counts, so the rank that is tripped by them adds what it knows.
    let remark = match (call.unit, data.blocks, run.pending(call)) {
        (Unit::PrivateBlock, Some(blocks), Some(Pending { instruction, .. })) => {
            let due = count_of(instruction.measure, &blocks);
            let sent = header[1].wrapping_sub(expected[1]).wrapping_add(due);
            (sent >> 48 == 0)
                .then(|| format!("expecting {due} from rank {from}, which sent {sent}"))
        }
        (Unit::KnownBlock, Some([Blocks::Listed(table), _] | [_, Blocks::Listed(table)]), _) => {
            let counts: Vec<_> = table.blocks.iter().take(32).map(ExactSizeIterator::len).collect();
            Some(format!(
                "with counts {counts:?}{}",
                if table.blocks.len() > 32 { " and more" } else { "" }
            ))
        }
        _ => None,
    };
    control.state.remark = remark.filter(|_| header[0] == expected[0]);
    control.state.dispute(header[0]);
    // The sender may be too busy to state its call, but a header that is close tells its length.
    let len = header[1].wrapping_sub(call.description.digest);
    if header[0] == expected[0] && len >> 48 == 0 && call.unit != Unit::PrivateBlock {
        let theirs = Signature { len: len as usize, ..call.signature };
        control.state.speak_for(header[0], from, Some(theirs.to_string()));
    }
}

#[inline(never)]
fn company(run: &Run, call: &Prepared, control: &Controller) -> Company {
    let awaited = run.pending(call).into_iter().flat_map(Pending::awaited);
    match call.program.whole[..] {
        [Instruction { way: Way::Take(_), .. }] => control.company_unasked(awaited),
        _ => control.company(awaited),
    }
}
