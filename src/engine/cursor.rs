//! Carries out a segment's steps in turn: takes their messages, and sends their results.

use super::Blocks;
use super::program::{Instruction, Way};
use super::segment::Segment;
use super::step::{self, Combiner, Outgoing};
use crate::Error;
use raben_algorithms::Unit;
use raben_transport::{Delivery, Header, Lane, copy, stream};

/// Fewer bytes are copied in less time than a system call that reads only their header takes.
const WORTH_DELIVERING: usize = 32 << 10;

/// A call's place among the steps.
#[derive(Default)]
pub(super) struct Cursor {
    pub header: Header,
    /// Whether only the two ends of a message know its count.
    is_private: bool,
    step: usize,
    /// The senders of the current step whose messages are known to be there.
    ready: usize,
    /// Grows with every sign of progress.
    pub moves: u64,
    /// How many more times to poll for a missing message before returning.
    pub spins: u32,
    /// Whether the output will not stay in any cache, so that its last copies should pass them by.
    pub streams: bool,
}

/// The step that a call is held up at.
pub(super) struct Pending<'a> {
    pub instruction: &'a Instruction,
    /// Those of its senders whose messages may not be there. If there are none, it waits for room.
    pub missing: &'a [usize],
    later: &'a [Instruction],
}

/// Why a call is not done.
pub(super) enum Stop {
    Wait,
    Halt(Box<Halt>),
}

/// Why a call cannot go on.
pub(super) enum Halt {
    /// A peer's message is not of this call. Its header is this, where `expected` was due.
    Mismatch { from: usize, header: Header, expected: Header },
    /// The transport or a buffer has failed.
    Failure(Error),
}

impl Pending<'_> {
    /// The ranks that have to act before the call can send again.
    pub fn awaited(self) -> impl Iterator<Item = usize> {
        let now = if self.missing.is_empty() { &self.instruction.step.send } else { self.missing };
        let later = self.later.iter().map_while(|next| match next.way {
            Way::Take(from) if matches!(self.instruction.way, Way::Take(_)) => Some(from),
            _ => None,
        });
        now.iter().copied().chain(later)
    }
}

impl Cursor {
    #[inline]
    pub fn new(header: Header, unit: Unit) -> Self {
        Self { header, is_private: unit == Unit::PrivateBlock, ..Self::default() }
    }

    /// Each way has a function of its own, so that a short step does not set up for all of them.
    #[inline(always)]
    pub fn run(
        &mut self,
        instructions: &[Instruction],
        segment: &mut Segment,
        combiner: &mut Combiner,
        lane: &mut dyn Lane,
    ) -> Result<(), Stop> {
        while let Some(instruction) = instructions.get(self.step) {
            match instruction.way {
                Way::Send => self.send(instruction, segment, lane),
                Way::Take(from) => self.take(instruction, from, segment, lane),
                Way::Copy(to) => {
                    step::copy(
                        instruction.measure,
                        to,
                        segment,
                        self.streams && instruction.is_final,
                    );
                    Ok(())
                }
                _ => self.combine(instruction, segment, combiner, lane),
            }?;
            (self.step, self.moves) = (self.step + 1, self.moves + 1);
        }
        Ok(())
    }

    #[inline]
    pub fn go_to(&mut self, step: usize) {
        self.step = step;
    }

    pub fn pending<'a>(&self, steps: &'a [Instruction]) -> Option<Pending<'a>> {
        let (instruction, later) = steps.get(self.step..)?.split_first()?;
        Some(Pending { instruction, missing: &instruction.senders[self.ready..], later })
    }

    #[inline(never)]
    fn send(
        &self,
        instruction: &Instruction,
        segment: &Segment,
        lane: &mut dyn Lane,
    ) -> Result<(), Stop> {
        let Some(header) = self.header_of(instruction, segment) else { return Ok(()) };
        or_wait(lane.send(&instruction.step.send, header, segment.read(instruction.measure))?)
    }

    #[inline(never)]
    fn take(
        &self,
        instruction: &Instruction,
        from: usize,
        segment: &mut Segment,
        lane: &mut dyn Lane,
    ) -> Result<(), Stop> {
        let Some(header) = self.header_of(instruction, segment) else { return Ok(()) };
        let room = segment.write(instruction.measure);
        if room.len() >= WORTH_DELIVERING {
            match lane.deliver(from, header, room)? {
                Delivery::Declined => {}
                delivery => return or_wait(delivery == Delivery::Done),
            }
        }
        let payload = self.receive(from, header, room.len(), lane)?;
        if self.streams && instruction.is_final {
            stream(room, payload)
        } else {
            copy(room, payload)
        }
        lane.release(from);
        Ok(())
    }

    #[inline(never)]
    fn combine(
        &mut self,
        instruction: &Instruction,
        segment: &mut Segment,
        combiner: &mut Combiner,
        lane: &mut dyn Lane,
    ) -> Result<(), Stop> {
        let Some(header) = self.header_of(instruction, segment) else { return Ok(()) };
        let Instruction { step, senders, measure, way, .. } = instruction;
        let len = segment.map.bytes(*measure).len();
        while let Some(&from) = senders.get(self.ready) {
            self.receive(from, header, len, lane)?;
            self.ready += 1;
        }
        match *way {
            Way::Reply(peer) => or_wait(lane.reply(peer, header, &mut |inbox, payload| {
                combiner.evaluate(step, segment, inbox, Outgoing::Over(peer, payload));
            })?)?,
            Way::Pass => {
                or_wait(lane.send_with(&step.send, header, len, &mut |inbox, room| {
                    combiner.evaluate(step, segment, inbox, Outgoing::Fresh(room));
                })?)?
            }
            _ => combiner.evaluate(step, segment, lane, Outgoing::None),
        }
        senders.iter().for_each(|&rank| lane.release(rank));
        self.ready = 0;
        Ok(())
    }

    /// That of a step's messages, unless it has none in this segment.
    #[inline(always)]
    fn header_of(&self, instruction: &Instruction, segment: &Segment) -> Option<Header> {
        match segment.map.blocks {
            Some(blocks) if self.is_private => {
                // Only a block's two ends know when it has run out.
                let count = count_of(instruction, blocks);
                (count > segment.map.first as u64 || segment.map.first == 0)
                    .then_some([self.header[0], self.header[1].wrapping_add(count)])
            }
            _ => Some(self.header),
        }
    }

    #[inline(always)]
    fn receive<'a>(
        &self,
        from: usize,
        expected: Header,
        len: usize,
        lane: &'a mut dyn Lane,
    ) -> Result<&'a [u8], Stop> {
        let mut polls = 0;
        // Polling right here sees the message sooner than coming round again would.
        let header = loop {
            match lane.receive(from, len)? {
                Some(header) => break header,
                None if polls == self.spins => return Err(Stop::Wait),
                None if polls == 0 => drop(lane.flush()?),
                None => {}
            }
            polls += 1;
        };
        if (header[0], header[1]) != (expected[0], expected[1]) {
            return Err(Stop::Halt(Box::new(Halt::Mismatch { from, header, expected })));
        }
        let malformed = || raben_transport::Error::Malformed { rank: from }.into();
        Some(lane.payload(from)).filter(|payload| payload.len() == len).ok_or_else(malformed)
    }
}

#[inline]
pub(super) fn or_wait(is_done: bool) -> Result<(), Stop> {
    if is_done { Ok(()) } else { Err(Stop::Wait) }
}

/// The whole length of the block that a step moves, which its two ends check through the header.
#[inline]
pub(super) fn count_of(instruction: &Instruction, blocks: &[Blocks; 2]) -> u64 {
    let span = instruction.measure;
    blocks.get(span.buffer as usize).map_or(0, |blocks| blocks.get(span.start).len() as u64)
}

impl From<raben_transport::Error> for Stop {
    #[cold]
    fn from(error: raben_transport::Error) -> Self {
        Error::from(error).into()
    }
}

impl From<Error> for Stop {
    #[cold]
    fn from(error: Error) -> Self {
        Self::Halt(Box::new(Halt::Failure(error)))
    }
}
