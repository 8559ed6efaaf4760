//! Carries out a segment's steps in turn: takes their messages, and sends their results.

use super::map::Map;
use super::program::{Instruction, Merge, Way};
use super::segment::Segment;
use super::step::{self, Combiner, Outgoing};
use crate::Error;
use raben_transport::{Delivery, Header, Lane, copy, stream};

/// Fewer bytes are copied in less time than a system call that reads only their header takes.
const WORTH_DELIVERING: usize = 32 << 10;

/// A call's place among the steps.
#[derive(Default)]
pub(super) struct Cursor {
    pub header: Header,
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
    /// Those of its senders whose messages may not be there. With none, it waits for receivers.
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
    pub fn new(header: Header) -> Self {
        Self { header, ..Self::default() }
    }

    #[inline(always)]
    pub fn run(
        &mut self,
        instructions: &[Instruction],
        segment: &mut Segment<impl Map>,
        combiner: &mut Combiner,
        lane: &mut (impl Lane + ?Sized),
    ) -> Result<(), Stop> {
        while let Some(instruction) = instructions.get(self.step) {
            let Instruction { step, measure, way, is_final, .. } = instruction;
            match (segment.map.header(*measure, self.header), way) {
                (_, &Way::Copy(to)) => step::copy(*measure, to, segment, self.streams && *is_final),
                (None, _) => {}
                (Some(header), Way::Send) => {
                    or_wait(lane.send(&step.send, header, segment.read(*measure))?)?
                }
                (Some(header), &Way::Take(from)) => {
                    self.take(from, header, segment.write(*measure), *is_final, lane)?
                }
                (Some(header), Way::Merge(merge @ Merge { from, .. })) => {
                    combiner.merge(
                        merge,
                        segment,
                        #[inline(always)]
                        |len| self.receive(*from, header, len, lane),
                    )?;
                    lane.release(*from);
                }
                (Some(header), _) => self.combine(instruction, header, segment, combiner, lane)?,
            }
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

    #[inline(always)]
    fn take(
        &self,
        from: usize,
        header: Header,
        room: &mut [u8],
        is_final: bool,
        lane: &mut (impl Lane + ?Sized),
    ) -> Result<(), Stop> {
        if room.len() >= WORTH_DELIVERING {
            match lane.deliver(from, header, room)? {
                Delivery::Declined => {}
                delivery => return or_wait(delivery == Delivery::Done),
            }
        }
        let payload = self.receive(from, header, room.len(), lane)?;
        if self.streams && is_final {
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
        header: Header,
        segment: &mut Segment<impl Map>,
        combiner: &mut Combiner,
        lane: &mut (impl Lane + ?Sized),
    ) -> Result<(), Stop> {
        let Instruction { step, senders, measure, way, .. } = instruction;
        let len = segment.map.bytes(*measure).len();
        while let Some(&from) = senders.get(self.ready) {
            self.receive(from, header, len, lane)?;
            self.ready += 1;
        }
        match *way {
            Way::Reply(peer) => or_wait(lane.reply(peer, header, &mut |inbox, payload| {
                combiner.evaluate(instruction, segment, inbox, Outgoing::Over(peer, payload));
            })?)?,
            Way::Pass => {
                or_wait(lane.send_with(&step.send, header, len, &mut |inbox, room| {
                    combiner.evaluate(instruction, segment, inbox, Outgoing::Fresh(room));
                })?)?
            }
            _ => combiner.evaluate(instruction, segment, lane, Outgoing::None),
        }
        senders.iter().for_each(|&rank| lane.release(rank));
        self.ready = 0;
        Ok(())
    }

    #[inline(always)]
    pub fn receive<'a>(
        &self,
        from: usize,
        expected: Header,
        len: usize,
        lane: &'a mut (impl Lane + ?Sized),
    ) -> Result<&'a [u8], Stop> {
        self.await_message(from, expected, len, lane)?;
        let malformed = || raben_transport::Error::Malformed { rank: from }.into();
        Some(lane.payload(from)).filter(|payload| payload.len() == len).ok_or_else(malformed)
    }

    /// Succeeds once a peer's next message is there, and is of this call. `len` is only a guess.
    #[inline(always)]
    pub fn await_message(
        &self,
        from: usize,
        expected: Header,
        len: usize,
        lane: &mut (impl Lane + ?Sized),
    ) -> Result<(), Stop> {
        let header = match lane.receive(from, len)? {
            Some(header) => header,
            None => self.poll(from, len, lane)?,
        };
        if (header[0], header[1]) != (expected[0], expected[1]) {
            return Err(Stop::Halt(Box::new(Halt::Mismatch { from, header, expected })));
        }
        Ok(())
    }

    /// Polling right here sees the message sooner than coming round again would.
    #[inline(never)]
    fn poll(
        &self,
        from: usize,
        len: usize,
        lane: &mut (impl Lane + ?Sized),
    ) -> Result<Header, Stop> {
        if self.spins > 0 {
            lane.flush()?;
        }
        for _ in 0..self.spins {
            if let Some(header) = lane.receive(from, len)? {
                return Ok(header);
            }
        }
        Err(Stop::Wait)
    }
}

#[inline]
pub(super) fn or_wait(is_done: bool) -> Result<(), Stop> {
    if is_done { Ok(()) } else { Err(Stop::Wait) }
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
