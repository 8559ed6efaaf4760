//! The interpreter: takes one call through its plan, as far as it can go without waiting.

use super::plans::Prepared;
use super::segment::{Bay, Blocks, Data, Segment};
use super::step::{Combiner, Outgoing};
use crate::Error;
use crate::counts::digest;
use crate::kernel::Level;
use raben_algorithms::{MAX_DEPTH, Operand, Step, Unit};
use raben_transport::{Header, Lane};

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
    pass: usize,
    pass_begun: bool,
    stage: usize,
    step: usize,
    /// The operands of the current step that are known to be there.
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
        let segments = if is_known { call.plan.segments } else { 0 };
        Self { header: [sequence, call.fingerprint], segments, ..Self::default() }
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
        let (plan, total) = (&call.plan, self.segments + call.plan.depth - 1);
        let mut combiner = Combiner { kernel: data.kernel, level: *level, partial_results };
        let bay = |index: usize| if index < plan.depth { index } else { index % plan.depth };
        let is_private = call.unit == Unit::PrivateBlock;

        for _ in 0..passes.min(total - self.pass) {
            if !std::mem::replace(&mut self.pass_begun, true)
                && let Some(entering) = self.segment(0)
            {
                bays[bay(entering)].load(call, data, entering)?;
            }
            while let Some(stage) = plan.stages.get(self.stage) {
                if let Some(index) = self.segment(stage.lag) {
                    let mut segment = bays[bay(index)].open(call, data, index);
                    for step in &plan.schedule(index).rounds[stage.round][self.step..] {
                        let (mut header, len) = (self.header, segment.map.len(step));
                        if let Some(blocks) = segment.blocks.filter(|_| is_private) {
                            header[1] = header[1].wrapping_add(count_of(step, blocks));
                        }
                        let has_run_out = len == 0 && index > 0 && is_private;
                        if !has_run_out
                            && !self.execute(
                                step,
                                header,
                                len,
                                &mut segment,
                                &mut combiner,
                                lane,
                            )?
                        {
                            return Ok(false);
                        }
                        (self.step, self.ready, self.moves) = (self.step + 1, 0, self.moves + 1);
                    }
                }
                (self.stage, self.step) = (self.stage + 1, 0);
            }
            if let Some(leaving) = self.segment(plan.depth - 1) {
                bays[bay(leaving)].unload(call, data, leaving)?;
                if leaving + 1 == self.segments {
                    data.settle()?;
                }
            }
            (self.pass, self.pass_begun, self.stage) = (self.pass + 1, false, 0);
            self.moves += 1;
        }
        Ok(self.pass == total)
    }

    /// The step that the call is held up at, and those of its operands that may be missing.
    pub fn pending<'a>(&self, call: &'a Prepared) -> Option<(&'a Step, &'a [Operand])> {
        let stage = call.plan.stages.get(self.stage).filter(|_| self.pass_begun)?;
        let step =
            call.plan.schedule(self.segment(stage.lag)?).rounds[stage.round].get(self.step)?;
        Some((step, &step.operands[self.ready..]))
    }

    #[inline]
    fn segment(&self, lag: usize) -> Option<usize> {
        self.pass.checked_sub(lag).filter(|&segment| segment < self.segments)
    }

    /// Takes in what only the counts can say.
    fn measure(&mut self, call: &Prepared, data: &Data) {
        let sides = data.blocks.iter().flatten();
        let longest = sides.clone().map(|blocks| blocks.longest()).max().unwrap_or(0);
        self.segments = longest.div_ceil(call.plan.segment_len.max(1)).max(1);
        for blocks in sides.filter(|_| call.unit == Unit::KnownBlock) {
            if let Blocks::Listed(blocks) = blocks {
                self.header[1] ^= digest(blocks);
            }
        }
    }

    #[inline(always)]
    fn execute(
        &mut self,
        step: &Step,
        expected: Header,
        len: usize,
        segment: &mut Segment,
        combiner: &mut Combiner,
        lane: &mut dyn Lane,
    ) -> Result<bool, Box<Halt>> {
        for operand in &step.operands[self.ready..] {
            if let Operand::Peer(from) = *operand {
                let mut header = lane.receive(from, len)?;
                if header.is_none() && self.spins > 0 {
                    // Polling right here sees the message sooner than coming round again would.
                    lane.flush()?;
                    for _ in 0..self.spins {
                        header = lane.receive(from, len)?;
                        if header.is_some() {
                            break;
                        }
                    }
                }
                match header {
                    None => return Ok(false),
                    Some(header) if header != expected => {
                        return Err(Box::new(Halt::Mismatch { from, header, expected }));
                    }
                    Some(_) if lane.payload(from).len() != len => {
                        return Err(raben_transport::Error::Malformed { rank: from }.into());
                    }
                    Some(_) => {}
                }
            }
            self.ready += 1;
        }

        let done = match (&step.operands[..], step.store, &step.send[..]) {
            (_, _, []) => {
                combiner.evaluate(step, segment, lane, Outgoing::None);
                true
            }
            (&[Operand::Local(span)], None, to) => lane.send(to, expected, segment.read(span))?,
            (_, _, &[peer]) if step.senders().any(|sender| sender == peer) => {
                lane.reply(peer, expected, &mut |inbox, payload| {
                    combiner.evaluate(step, segment, inbox, Outgoing::Over(peer, payload));
                })?
            }
            (_, _, to) => lane.send_with(to, expected, len, &mut |inbox, outgoing| {
                combiner.evaluate(step, segment, inbox, Outgoing::Fresh(outgoing));
            })?,
        };
        if done {
            step.senders().for_each(|rank| lane.release(rank));
        }
        Ok(done)
    }
}

/// The whole length of the block that a step moves, which its two ends check through the header.
pub(super) fn count_of(step: &Step, blocks: &[Blocks; 2]) -> u64 {
    let span = step.reads().next().or(step.store);
    span.map_or(0, |span| blocks[span.buffer as usize].get(span.start).len() as u64)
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
