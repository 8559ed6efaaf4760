//! The interpreter: takes one call through its plan, as far as it can go without waiting.

use super::cursor::{Cursor, Pending, Stop, or_wait};
use super::detour::{Detour, Leg};
use super::lane::AnyLane;
use super::loan::{Ledger, Loan};
use super::map::{Map, Stretch};
use super::plans::Prepared;
use super::program::{Instruction, Program, Way};
use super::segment::{Bay, Segment, Unstaged};
use super::star::Star;
use super::step::Combiner;
use super::{Data, Place, World};
use crate::signature::Signature;
use raben_algorithms::{Cut, MAX_DEPTH, Unit};
use raben_transport::Lane;

/// Working memory that one call after another uses.
pub(super) struct Workspace {
    /// The most bytes of buffers that stay in this rank's share of the caches.
    cached: usize,
    combiner: Combiner,
    bays: [Bay; MAX_DEPTH],
    detour: Detour,
    pub star: Star,
}

/// A call's place in its plan.
#[derive(Default)]
pub(super) struct Run {
    pub cursor: Cursor,
    /// It has no segments until the counts have been seen, where they decide it.
    cut: Cut,
    pass: usize,
    pass_begun: bool,
    stage: usize,
    course: Course,
    leg: Leg,
    /// Whether it has met something that it cannot get past, and awaits control's verdict.
    pub halted: bool,
}

/// What has the place of a call of several segments.
#[derive(Clone, Copy, Default, PartialEq)]
enum Course {
    /// The pass counts the segments that it has borrowed, if any.
    #[default]
    Outset,
    /// The workspace's star.
    Star,
    /// The pass and the stage.
    Passes,
    /// The same, in the plan's tail.
    Tail,
}

impl Workspace {
    pub fn new(world: &World, place: Place, lane: &AnyLane) -> Self {
        let cached = world.cached_bytes();
        let detour = Detour::new(place.rank, place.size);
        let ledger = Ledger::new(place.size, world.machine.crowding, cached);
        Self {
            cached,
            combiner: Combiner::default(),
            bays: Default::default(),
            detour,
            star: Star::new(ledger.filter(|_| matches!(lane, AnyLane::Shared(_)))),
        }
    }
}

impl Run {
    #[inline]
    pub fn new(sequence: u64, call: &Prepared, len: usize) -> Self {
        let cursor = Cursor::new([sequence, call.description.fingerprint(len)]);
        let is_known = matches!(call.unit, Unit::Element | Unit::EqualBlock);
        let cut = if is_known { Cut::new(len, call.program.longest) } else { Cut::default() };
        Self { cursor, cut, ..Self::default() }
    }

    /// Makes up to so many passes. It succeeds once every step is done and the lane is flushed.
    #[inline(always)]
    pub fn advance(
        &mut self,
        call: &Prepared,
        data: &mut Data,
        lane: &mut AnyLane,
        workspace: &mut Workspace,
        passes: usize,
    ) -> Result<(), Stop> {
        if self.cut.segments == 0 {
            self.measure(call, data);
        }
        if let AnyLane::Shared(lane) = lane
            && let Some(outcome) = self.try_unstaged(call, data, &mut **lane, workspace)
        {
            return outcome;
        }
        self.run_staged(call, data, lane.get(), workspace, passes)
    }

    #[inline(always)]
    fn try_unstaged(
        &mut self,
        call: &Prepared,
        data: &mut Data,
        lane: &mut (impl Lane + ?Sized),
        Workspace { combiner, bays: [bay, ..], .. }: &mut Workspace,
    ) -> Option<Result<(), Stop>> {
        (self.cut.segments == 1).then_some(())?;
        Some(match Unstaged::of(call, self.cut.len, data, bay)? {
            Unstaged::Vector(mut it) => self.run_unstaged(call, &mut it, combiner, lane),
            Unstaged::Blocks(mut it) => self.run_unstaged(call, &mut it, combiner, lane),
        })
    }

    /// The same steps as `run_single`, compiled for the calls that are over in nanoseconds.
    #[inline(never)]
    fn run_unstaged(
        &mut self,
        call: &Prepared,
        segment: &mut Segment<impl Map>,
        combiner: &mut Combiner,
        lane: &mut (impl Lane + ?Sized),
    ) -> Result<(), Stop> {
        self.pass_begun = true;
        flushed(self.cursor.run(&call.program.whole, segment, combiner, lane), lane)
    }

    #[inline(never)]
    fn run_staged(
        &mut self,
        call: &Prepared,
        data: &mut Data,
        lane: &mut dyn Lane,
        workspace: &mut Workspace,
        passes: usize,
    ) -> Result<(), Stop> {
        if let Some(outcome) = self.try_unstaged(call, data, lane, workspace) {
            return outcome;
        }
        let outcome = match self.cut.segments {
            1 => self.run_single(call, data, lane, workspace),
            _ => self.run_pipeline(call, data, lane, workspace, passes),
        };
        flushed(outcome, lane)?;
        if (data.is_packed() || call.program.has_scratch) && data.blocks.is_some() {
            workspace.bays.iter_mut().for_each(Bay::trim);
        }
        Ok(())
    }

    fn run_single(
        &mut self,
        call: &Prepared,
        data: &mut Data,
        lane: &mut dyn Lane,
        Workspace { combiner, bays: [bay, ..], .. }: &mut Workspace,
    ) -> Result<(), Stop> {
        if self.pass == 0 {
            self.begin_pass(call, data, bay, true)?;
            let segment = &mut bay.open(call, data, stretch(call, &self.cut, 0));
            self.cursor.run(&call.program.whole, segment, combiner, lane)?;
            self.end_pass(call, data, bay, Some(0))?;
        }
        Ok(())
    }

    pub fn pending<'a>(&self, call: &'a Prepared) -> Option<Pending<'a>> {
        let mut instructions = &call.program.whole[..];
        if let Some(meeting) = self.meeting(call) {
            instructions = &meeting.program.whole;
        } else if matches!(self.course, Course::Passes | Course::Tail) {
            let call = call.tail.as_deref().filter(|_| self.course == Course::Tail).unwrap_or(call);
            let stage = call.program.stages.get(self.stage)?;
            instructions = self.segment(stage.lag).map(|_| call.program.steps_of(stage))?;
        }
        self.cursor.pending(instructions).filter(|_| self.pass_begun)
    }

    #[inline(never)]
    fn run_pipeline(
        &mut self,
        call: &Prepared,
        data: &mut Data,
        lane: &mut dyn Lane,
        workspace: &mut Workspace,
        passes: usize,
    ) -> Result<(), Stop> {
        if workspace.detour.is_closed {
            self.leg = Leg::Planned;
        } else if let Some(meeting) = self.meeting(call) {
            return self.run_leg(call, meeting, data, lane, workspace);
        }
        // Passing the caches by pays sooner for a root, which all its peers wait for.
        let slack = if call.program.is_star { 0 } else { workspace.cached / 2 };
        self.cursor.streams =
            call.finish.is_none() && data.fresh_bytes() > workspace.cached.saturating_add(slack);
        // Packed buffers are staged a segment at a time, for all blocks at once.
        if call.program.is_star && !data.is_packed() {
            let Workspace { combiner, bays: [bay, ..], star, .. } = workspace;
            if self.course != Course::Star {
                star.begin(call.program.whole.len(), self.cut.segments);
            }
            (self.course, self.pass_begun) = (Course::Star, true);
            return star.run(
                (call, &self.cut, data, bay),
                &mut self.cursor,
                combiner,
                lane,
                passes,
            );
        }
        if self.course == Course::Outset && workspace.star.ledger.is_some() {
            self.borrow(call, data, lane, &mut workspace.bays[0], passes)?;
        }
        if self.course != Course::Tail {
            self.course = Course::Passes;
            self.run_passes(call, data, lane, workspace, passes)?;
        }
        let Some(tail) = self.tail_of(call) else {
            return Ok(());
        };
        if self.course != Course::Tail {
            // A call of one segment moves whole blocks, so this may end with an empty one.
            let segment_len = tail.program.longest;
            let segments = (self.cut.len - tail.start).div_ceil(segment_len).max(2);
            self.cut = Cut { segments, segment_len, ..self.cut };
            (self.course, self.pass) = (Course::Tail, 0);
        }
        self.run_passes(tail, data, lane, workspace, passes)
    }

    /// Skips the passes of the segments that a root lends.
    fn borrow(
        &mut self,
        call: &Prepared,
        data: &mut Data,
        lane: &mut dyn Lane,
        bay: &mut Bay,
        passes: usize,
    ) -> Result<(), Stop> {
        let segment = &mut bay.open(call, data, stretch(call, &self.cut, 0));
        if let [only @ Instruction { way: Way::Take(_), .. }] = &call.program.whole[..]
            && let Some(loan) = Loan::of(only, segment, self.cursor.header)
        {
            self.pass_begun = true;
            loan.borrow(segment, (&mut self.pass, passes), &mut self.cursor, lane)?;
            self.pass_begun = false;
            if self.pass > 0 {
                self.pass = self.pass.min(self.cut.segments) + call.program.depth - 1;
            }
        }
        Ok(())
    }

    /// It stops after each, so that its card goes out before it waits for a GPU.
    #[cold]
    fn run_leg(
        &mut self,
        call: &Prepared,
        meeting: &Prepared,
        data: &Data,
        lane: &mut dyn Lane,
        Workspace { combiner, bays: [bay, ..], detour, .. }: &mut Workspace,
    ) -> Result<(), Stop> {
        if self.leg != Leg::Done {
            if !self.pass_begun {
                detour.work(self.leg, &Signature { len: self.cut.len, ..call.signature }, data)?;
            }
            let mut cards = detour.cards(data.kernel);
            let all = Stretch { first: 0, len: meeting.program.longest };
            if !std::mem::replace(&mut self.pass_begun, true) {
                bay.load(meeting, &cards, all)?;
            }
            let segment = &mut bay.open(meeting, &mut cards, all);
            self.cursor.run(&meeting.program.whole, segment, combiner, lane)?;
            self.cursor.go_to(0);
            (self.leg, self.pass_begun) = (detour.after(self.leg), false);
            self.cursor.moves += 1;
        }
        or_wait(self.leg == Leg::Done)
    }

    #[inline]
    fn meeting<'a>(&self, call: &'a Prepared) -> Option<&'a Prepared> {
        call.meeting.as_deref().filter(|_| self.leg != Leg::Planned && self.cut.segments > 1)
    }

    fn run_passes(
        &mut self,
        call: &Prepared,
        data: &mut Data,
        lane: &mut dyn Lane,
        Workspace { combiner, bays, .. }: &mut Workspace,
        passes: usize,
    ) -> Result<(), Stop> {
        let Program { depth, ref stages, .. } = call.program;
        let total = self.cut.passes(depth);
        for _ in 0..passes.min(total - self.pass) {
            self.begin_pass(
                call,
                data,
                &mut bays[self.pass % depth],
                self.pass < self.cut.segments,
            )?;
            while let Some(stage) = stages.get(self.stage) {
                if let Some(index) = self.segment(stage.lag) {
                    let stretch = stretch(call, &self.cut, index);
                    let segment = &mut bays[index % depth].open(call, data, stretch);
                    self.cursor.run(call.program.steps_of(stage), segment, combiner, lane)?;
                }
                self.stage += 1;
                self.cursor.go_to(0);
            }
            self.end_pass(call, data, &mut bays[(self.pass + 1) % depth], self.segment(depth - 1))?;
        }
        or_wait(self.pass == total)
    }

    /// `bay` is that of the segment which enters in this pass, if one does.
    #[inline(always)]
    fn begin_pass(
        &mut self,
        call: &Prepared,
        data: &Data,
        bay: &mut Bay,
        enters: bool,
    ) -> Result<(), Stop> {
        let is_new = !std::mem::replace(&mut self.pass_begun, true);
        if (data.is_packed() || call.program.has_scratch) && is_new && enters {
            bay.load(call, data, stretch(call, &self.cut, self.pass))?;
        }
        Ok(())
    }

    #[inline(always)]
    fn end_pass(
        &mut self,
        call: &Prepared,
        data: &mut Data,
        bay: &mut Bay,
        leaving: Option<usize>,
    ) -> Result<(), Stop> {
        if let Some(leaving) = leaving.filter(|_| data.is_packed() || call.finish.is_some()) {
            bay.unload(call, data, stretch(call, &self.cut, leaving))?;
            if leaving + 1 == self.cut.segments {
                data.settle()?;
            }
        }
        (self.pass, self.pass_begun, self.stage) = (self.pass + 1, false, 0);
        self.cursor.moves += 1;
        Ok(())
    }

    #[inline]
    fn segment(&self, lag: usize) -> Option<usize> {
        self.cut.segment_in(self.pass, lag)
    }

    /// The plan's tail, if some block of this rank's reaches it.
    #[inline]
    fn tail_of<'a>(&self, call: &'a Prepared) -> Option<&'a Prepared> {
        call.tail.as_deref().filter(|tail| self.cut.len > tail.start)
    }

    /// Takes in what only the counts can say.
    #[inline]
    fn measure(&mut self, call: &Prepared, data: &Data) {
        let Some([input, output]) = &data.blocks else { return };
        let longest = call.program.longest;
        self.cut = Cut::new(input.longest().max(output.longest()), longest);
        match call.unit {
            Unit::KnownBlock => self.cursor.header[1] ^= input.digest() ^ output.digest(),
            // Peers know other counts than these.
            _ => self.cut.segment_len = longest,
        }
        if let Some(tail) = self.tail_of(call) {
            self.cut.segments = tail.start / longest;
        }
    }
}

#[inline(always)]
pub(super) fn stretch(call: &Prepared, cut: &Cut, index: usize) -> Stretch {
    let len = if call.unit == Unit::Element { cut.segment(index).len() } else { cut.segment_len };
    Stretch { first: call.start + index * cut.segment_len, len }
}

/// A call that waits must flush too, or its peers may sleep on what it has sent.
#[inline(always)]
fn flushed(outcome: Result<(), Stop>, lane: &mut (impl Lane + ?Sized)) -> Result<(), Stop> {
    match outcome {
        Err(Stop::Halt(halt)) => Err(Stop::Halt(halt)),
        outcome => or_wait(lane.flush()? && outcome.is_ok()),
    }
}
