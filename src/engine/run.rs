//! The interpreter: takes one call through its plan, as far as it can go without waiting.

use super::plans::Prepared;
use super::step::{Combiner, Outgoing, Segment};
use crate::buffer::{Sink, Source};
use crate::kernel::{Kernel, Level};
use raben_algorithms::{Operand, Step};
use raben_transport::{Header, Lane};
use std::ops::Range;

/// A call's buffers and operator.
pub struct Data<'a> {
    pub(crate) input: Source<'a>,
    /// Empty on a rank that gets no result.
    pub(crate) output: Sink<'a>,
    pub(crate) kernel: &'a dyn Kernel,
}

/// Working memory that one call after another uses. It grows with segments, not with vectors.
pub(super) struct Workspace {
    level: Level,
    /// For each segment in flight: its scratch, and then its output if that is staged.
    segments: Vec<u8>,
    partial_results: Vec<u8>,
}

/// Why a call cannot go on.
pub(super) enum Halt {
    /// A peer's message belongs to another call, with this sequence number.
    Mismatch(u64),
    Transport(Box<raben_transport::Error>),
}

/// A call's place in its plan.
#[derive(Default)]
pub(super) struct Run {
    header: Header,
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
        Self { level: Level::best(), segments: Vec::new(), partial_results: Vec::new() }
    }
}

impl Run {
    #[inline]
    pub fn new(sequence: u64, call: &Prepared) -> Self {
        Self { header: [sequence, call.fingerprint], ..Self::default() }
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
    ) -> Result<bool, Halt> {
        let Workspace { level, segments, partial_results } = workspace;
        let (plan, size) = (&call.plan, call.element_size);
        let mut combiner = Combiner { kernel: data.kernel, level: *level, size, partial_results };

        for _ in 0..passes.min(plan.passes() - self.pass) {
            if !std::mem::replace(&mut self.pass_begun, true)
                && let Some(entering) = plan.segment(self.pass, 0)
            {
                stage_in(call, data, segments, entering);
            }
            while let Some(stage) = plan.stages.get(self.stage) {
                if let Some(index) = plan.segment(self.pass, stage.lag) {
                    let mut segment = segment(call, data, segments, index);
                    for step in &plan.schedule(index).rounds[stage.round][self.step..] {
                        if !self.execute(step, &mut segment, &mut combiner, lane)? {
                            return Ok(false);
                        }
                        (self.step, self.ready, self.moves) = (self.step + 1, 0, self.moves + 1);
                    }
                }
                (self.stage, self.step) = (self.stage + 1, 0);
            }
            if let Some(leaving) = plan.segment(self.pass, plan.depth - 1) {
                stage_out(call, data, segments, leaving);
            }
            (self.pass, self.pass_begun, self.stage) = (self.pass + 1, false, 0);
            self.moves += 1;
        }
        Ok(self.pass == plan.passes())
    }

    /// The step that the call is held up at, and those of its operands that may be missing.
    pub fn pending<'a>(&self, call: &'a Prepared) -> Option<(&'a Step, &'a [Operand])> {
        let stage = call.plan.stages.get(self.stage).filter(|_| self.pass_begun)?;
        let schedule = call.plan.schedule(call.plan.segment(self.pass, stage.lag)?);
        let step = schedule.rounds[stage.round].get(self.step)?;
        Some((step, &step.operands[self.ready..]))
    }

    #[inline]
    fn execute(
        &mut self,
        step: &Step,
        segment: &mut Segment,
        combiner: &mut Combiner,
        lane: &mut dyn Lane,
    ) -> Result<bool, Halt> {
        let len = step.len * combiner.size;
        for operand in &step.operands[self.ready..] {
            if let Operand::Peer(rank) = *operand {
                let mut header = lane.receive(rank, len)?;
                if header.is_none() && self.spins > 0 {
                    // Polling right here sees the message sooner than coming round again would.
                    lane.flush()?;
                    for _ in 0..self.spins {
                        header = lane.receive(rank, len)?;
                        if header.is_some() {
                            break;
                        }
                    }
                }
                match header {
                    None => return Ok(false),
                    Some(header) if header != self.header => return Err(Halt::Mismatch(header[0])),
                    Some(_) if lane.payload(rank).len() != len => {
                        return Err(raben_transport::Error::Malformed { rank }.into());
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
            (&[Operand::Local(span)], None, to) => {
                lane.send(to, self.header, segment.read(span, combiner.size))?
            }
            (_, _, &[peer]) if step.senders().any(|sender| sender == peer) => {
                lane.reply(peer, self.header, &mut |inbox, payload| {
                    combiner.evaluate(step, segment, inbox, Outgoing::Over(peer, payload));
                })?
            }
            (_, _, to) => lane.send_with(to, self.header, len, &mut |inbox, outgoing| {
                combiner.evaluate(step, segment, inbox, Outgoing::Fresh(outgoing));
            })?,
        };
        if done {
            step.senders().for_each(|rank| lane.release(rank));
        }
        Ok(done)
    }
}

/// The logical buffers of one segment.
#[inline(always)]
fn segment<'a>(
    call: &Prepared,
    data: &'a mut Data,
    memory: &'a mut Vec<u8>,
    index: usize,
) -> Segment<'a> {
    let bytes = bytes_of(call, index);
    let staged = matches!(data.output, Sink::Packed(_));
    let (scratch, staging) = working_memory(call, memory, index, staged);
    let input = match data.input {
        Source::Plain(input) => Some(&input[bytes.clone()]),
        Source::InPlace | Source::Packed(_) => None,
    };
    let output = match &mut data.output {
        Sink::Plain(output) => output.get_mut(bytes).unwrap_or_default(),
        Sink::Packed(_) => &mut staging[..bytes.len()],
    };
    Segment { input, output, scratch }
}

#[inline]
fn stage_in(call: &Prepared, data: &mut Data, memory: &mut Vec<u8>, index: usize) {
    if let (Source::InPlace, Sink::Packed(packed)) = (&data.input, &data.output) {
        let (_, staging) = working_memory(call, memory, index, true);
        packed.copy_out(index * call.plan.segment_len, &mut staging[..bytes_of(call, index).len()]);
    }
}

#[inline]
fn stage_out(call: &Prepared, data: &mut Data, memory: &mut Vec<u8>, index: usize) {
    if let Some(ranks) = call.finish {
        let kernel = data.kernel;
        kernel.finish(segment(call, data, memory, index).output, ranks);
    }
    if let Sink::Packed(packed) = &mut data.output {
        let (_, staging) = working_memory(call, memory, index, true);
        packed.copy_in(index * call.plan.segment_len, &staging[..bytes_of(call, index).len()]);
    }
}

/// Where a segment lies in the caller's buffers.
#[inline]
fn bytes_of(call: &Prepared, index: usize) -> Range<usize> {
    let start = index * call.plan.segment_len;
    let end = call.signature.len.min(start + call.plan.segment_len);
    start * call.element_size..end * call.element_size
}

/// A segment's scratch, and the room to stage its output.
#[inline]
fn working_memory<'a>(
    call: &Prepared,
    memory: &'a mut Vec<u8>,
    index: usize,
    staged: bool,
) -> (&'a mut [u8], &'a mut [u8]) {
    let scratch = call.plan.scratch * call.element_size;
    let each = scratch + if staged { call.plan.segment_len * call.element_size } else { 0 };
    if each == 0 {
        return Default::default();
    }
    if memory.len() < each * call.plan.depth {
        memory.resize(each * call.plan.depth, 0);
    }
    memory[index % call.plan.depth * each..][..each].split_at_mut(scratch)
}

impl From<raben_transport::Error> for Halt {
    #[cold]
    fn from(error: raben_transport::Error) -> Self {
        Self::Transport(Box::new(error))
    }
}
