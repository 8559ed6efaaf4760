//! The interpreter: takes one call through its plan, as far as it can go without waiting.

use super::plans::Prepared;
use super::program::{Instruction, Program, Way};
use super::segment::{Bay, Blocks, Data, Segment};
use super::step::{Combiner, Outgoing};
use crate::Error;
use crate::kernel::Level;
use raben_algorithms::{MAX_DEPTH, Unit};
use raben_transport::{Header, Lane, copy, largest_cache, stream};

/// Working memory that one call after another uses.
pub(super) struct Workspace {
    level: Level,
    bays: [Bay; MAX_DEPTH],
    partial_results: Vec<u8>,
}

/// Why a call cannot go on.
pub(super) enum Halt {
    /// A peer's message is not of this call. Its header is this, where `expected` was due.
    Mismatch { from: usize, header: Header, expected: Header },
    /// The transport or a buffer has failed.
    Failure(Error),
}

/// A call's place in its plan.
#[derive(Default)]
pub(super) struct Run {
    header: Header,
    /// Zero until the counts have been seen, where they decide it.
    segments: usize,
    /// Whether only the two ends of a message know its count.
    is_private: bool,
    pass: usize,
    pass_begun: bool,
    stage: usize,
    step: usize,
    /// The senders of the current step whose messages are known to be there.
    ready: usize,
    /// How many more times to poll for a missing message before returning.
    pub spins: u32,
    /// Grows with every sign of progress.
    pub moves: u64,
    /// Whether it has met something that it cannot get past, and awaits control's verdict.
    pub halted: bool,
}

impl Workspace {
    pub fn new() -> Self {
        Self { level: Level::best(), bays: Default::default(), partial_results: Vec::new() }
    }
}

impl Run {
    #[inline]
    pub fn new(sequence: u64, call: &Prepared) -> Self {
        let is_known = matches!(call.unit, Unit::Element | Unit::EqualBlock);
        let segments = if is_known { call.program.segments } else { 0 };
        let is_private = call.unit == Unit::PrivateBlock;
        Self {
            header: [sequence, call.description.fingerprint],
            segments,
            is_private,
            ..Self::default()
        }
    }

    /// Makes up to so many passes. Returns whether every step is done.
    #[inline]
    pub fn advance(
        &mut self,
        call: &Prepared,
        data: &mut Data,
        lane: &mut dyn Lane,
        workspace: &mut Workspace,
        passes: usize,
    ) -> Result<bool, Box<Halt>> {
        if self.segments == 0 {
            self.measure(call, data);
        }
        let Workspace { level, bays, partial_results } = workspace;
        let combiner =
            &mut Combiner { kernel: data.kernel, level: *level, partial_results, streams: false };
        if self.segments > 1 {
            return self.run_pipeline(call, data, lane, (bays, combiner), passes);
        }
        if self.pass == 0 {
            self.begin_pass(call, data, &mut bays[0], true)?;
            let segment = &mut bays[0].open(call, data, 0);
            if !self.run_steps(&call.program.whole, segment, combiner, lane)? {
                return Ok(false);
            }
            self.end_pass(call, data, &mut bays[0], Some(0))?;
        }
        Ok(true)
    }

    /// The step that the call is held up at, and those of its senders that may be missing.
    pub fn pending<'a>(&self, call: &'a Prepared) -> Option<(&'a Instruction, &'a [usize])> {
        let mut instructions = &call.program.whole[..];
        if self.segments > 1 {
            let stage = call.program.stages.get(self.stage)?;
            instructions = stage.instructions(self.segment(stage.lag)? + 1 == self.segments);
        }
        let instruction = instructions.get(self.step).filter(|_| self.pass_begun)?;
        Some((instruction, &instruction.senders[self.ready..]))
    }

    #[inline(never)]
    fn run_pipeline(
        &mut self,
        call: &Prepared,
        data: &mut Data,
        lane: &mut dyn Lane,
        (bays, combiner): (&mut [Bay; MAX_DEPTH], &mut Combiner),
        passes: usize,
    ) -> Result<bool, Box<Halt>> {
        let Program { depth, ref stages, .. } = call.program;
        let total = self.segments + depth - 1;
        combiner.streams = call.finish.is_none() && data.fresh_output() > largest_cache();
        for _ in 0..passes.min(total - self.pass) {
            self.begin_pass(call, data, &mut bays[self.pass % depth], self.pass < self.segments)?;
            while let Some(stage) = stages.get(self.stage) {
                if let Some(index) = self.segment(stage.lag) {
                    let instructions = stage.instructions(index + 1 == self.segments);
                    let segment = &mut bays[index % depth].open(call, data, index);
                    if !self.run_steps(instructions, segment, combiner, lane)? {
                        return Ok(false);
                    }
                }
                (self.stage, self.step) = (self.stage + 1, 0);
            }
            self.end_pass(call, data, &mut bays[(self.pass + 1) % depth], self.segment(depth - 1))?;
        }
        Ok(self.pass == total)
    }

    /// `bay` is that of the segment which enters in this pass, if one does.
    #[inline(always)]
    fn begin_pass(
        &mut self,
        call: &Prepared,
        data: &Data,
        bay: &mut Bay,
        enters: bool,
    ) -> Result<(), Box<Halt>> {
        let is_new = !std::mem::replace(&mut self.pass_begun, true);
        if (data.is_packed() || call.program.scratch > 0 || !call.program.cells.is_empty())
            && is_new
            && enters
        {
            bay.load(call, data, self.pass)?;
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
    ) -> Result<(), Box<Halt>> {
        if let Some(leaving) = leaving.filter(|_| data.is_packed() || call.finish.is_some()) {
            bay.unload(call, data, leaving)?;
            if leaving + 1 == self.segments {
                data.settle()?;
            }
        }
        (self.pass, self.pass_begun, self.stage) = (self.pass + 1, false, 0);
        self.moves += 1;
        Ok(())
    }

    #[inline]
    fn segment(&self, lag: usize) -> Option<usize> {
        self.pass.checked_sub(lag).filter(|&segment| segment < self.segments)
    }

    /// Takes in what only the counts can say.
    #[inline]
    fn measure(&mut self, call: &Prepared, data: &Data) {
        let Some([input, output]) = &data.blocks else { return };
        let (longest, len) = (input.longest().max(output.longest()), call.program.segment_len);
        self.segments = if longest <= len { 1 } else { longest.div_ceil(len.max(1)) };
        if call.unit == Unit::KnownBlock {
            self.header[1] ^= input.digest() ^ output.digest();
        }
    }

    /// Kept apart, or the compiler would prepare all of it before the loops, for a single turn.
    #[inline(never)]
    fn run_steps(
        &mut self,
        instructions: &[Instruction],
        segment: &mut Segment,
        combiner: &mut Combiner,
        lane: &mut dyn Lane,
    ) -> Result<bool, Box<Halt>> {
        while let Some(instruction) = instructions.get(self.step) {
            if !self.execute(instruction, segment, combiner, lane)? {
                return Ok(false);
            }
            (self.step, self.ready, self.moves) = (self.step + 1, 0, self.moves + 1);
        }
        Ok(true)
    }

    /// Returns whether it could be done now.
    #[inline(always)]
    fn execute(
        &mut self,
        instruction: &Instruction,
        segment: &mut Segment,
        combiner: &mut Combiner,
        lane: &mut dyn Lane,
    ) -> Result<bool, Box<Halt>> {
        let Instruction { step, senders, measure, way, is_final } = instruction;
        let (bytes, mut expected) = (segment.map.bytes(*measure), self.header);
        let len = bytes.len();
        if self.is_private
            && let Some(blocks) = segment.map.blocks
        {
            // Only a block's two ends know when it has run out.
            if len == 0 && segment.map.first > 0 {
                return Ok(true);
            }
            expected[1] = expected[1].wrapping_add(count_of(instruction, blocks));
        }
        let done = match *way {
            Way::Send => {
                return Ok(lane.send(
                    &step.send,
                    expected,
                    &segment.read(measure.buffer)[bytes],
                )?);
            }
            Way::Take(from) => {
                if !self.has_come(from, expected, len, lane)? {
                    return Ok(false);
                }
                let payload = payload_of(from, len, lane)?;
                let streams = *is_final && combiner.streams;
                let room = &mut segment.write(measure.buffer)[bytes];
                if streams {
                    stream(room, payload)
                } else {
                    copy(room, payload)
                }
                lane.release(from);
                return Ok(true);
            }
            _ if !self.have_come(senders, expected, len, lane)? => false,
            Way::Keep => {
                combiner.evaluate(step, segment, lane, Outgoing::None { is_final: *is_final });
                true
            }
            Way::Reply(peer) => lane.reply(peer, expected, &mut |inbox, payload| {
                combiner.evaluate(step, segment, inbox, Outgoing::Over(peer, payload));
            })?,
            Way::Pass => lane.send_with(&step.send, expected, len, &mut |inbox, outgoing| {
                combiner.evaluate(step, segment, inbox, Outgoing::Fresh(outgoing));
            })?,
        };
        if done {
            senders.iter().for_each(|&rank| lane.release(rank));
        }
        Ok(done)
    }

    #[inline(always)]
    fn have_come(
        &mut self,
        senders: &[usize],
        expected: Header,
        len: usize,
        lane: &mut dyn Lane,
    ) -> Result<bool, Box<Halt>> {
        while let Some(&from) = senders.get(self.ready) {
            if !self.has_come(from, expected, len, lane)? {
                return Ok(false);
            }
            payload_of(from, len, lane)?;
            self.ready += 1;
        }
        Ok(true)
    }

    #[inline(always)]
    fn has_come(
        &self,
        from: usize,
        expected: Header,
        len: usize,
        lane: &mut dyn Lane,
    ) -> Result<bool, Box<Halt>> {
        // Polling right here sees the message sooner than coming round again would.
        for spin in 0..self.spins + 1 {
            match lane.receive(from, len)? {
                Some(header) if (header[0], header[1]) != (expected[0], expected[1]) => {
                    return Err(Box::new(Halt::Mismatch { from, header, expected }));
                }
                Some(_) => return Ok(true),
                None if spin == 0 && self.spins > 0 => drop(lane.flush()?),
                None => {}
            }
        }
        Ok(false)
    }
}

#[inline(always)]
fn payload_of(from: usize, len: usize, lane: &dyn Lane) -> Result<&[u8], Box<Halt>> {
    let malformed = || raben_transport::Error::Malformed { rank: from }.into();
    Some(lane.payload(from)).filter(|payload| payload.len() == len).ok_or_else(malformed)
}

/// The whole length of the block that a step moves, which its two ends check through the header.
#[inline]
pub(super) fn count_of(instruction: &Instruction, blocks: &[Blocks; 2]) -> u64 {
    let span = instruction.measure;
    blocks.get(span.buffer as usize).map_or(0, |blocks| blocks.get(span.start).len() as u64)
}

impl From<raben_transport::Error> for Box<Halt> {
    #[cold]
    fn from(error: raben_transport::Error) -> Self {
        Error::from(error).into()
    }
}

impl From<Error> for Box<Halt> {
    #[cold]
    fn from(error: Error) -> Self {
        Box::new(Halt::Failure(error))
    }
}
