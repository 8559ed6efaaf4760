//! The root of a long scatter lends its blocks, and each peer copies its own from where it lies.
//!
//! So a block is copied once, and on its peer's core. In place of its first segment comes a ticket,
//! with the same header. The peer answers with the segments that it has copied, as it goes. Once it
//! answers with none, it is sent the rest as usual.

use super::cursor::{Cursor, Stop, or_wait};
use super::map::{Map, Sliced};
use super::program::{Instruction, Way};
use super::segment::Segment;
use bytemuck::{bytes_of, pod_read_unaligned, try_pod_read_unaligned};
use raben_algorithms::Buffer;
use raben_transport::{Header, Lane, Lender, Ticket, WINDOW};
use std::ops::Range;

/// The kernel's copy takes up to so many times as long as one into a slot. So lending gains only
/// with that many ranks or, for blocks that outgrow the caches, that many cores.
const KERNEL_COPY_COST: usize = 4;
/// The answer for the last segments of a block.
const THE_REST: usize = usize::MAX;

/// What a rank has lent.
pub(super) struct Ledger {
    /// By rank.
    debts: Vec<Debt>,
    /// The bytes in the blocks that are worth lending.
    lengths: Range<usize>,
    lender: Lender,
}

#[derive(Clone, Copy, PartialEq)]
enum Debt {
    Clear,
    Lent,
    /// The system forbids it, or its buffer is packed. It is not asked again.
    Refused,
}

/// A block that may be lent, as either of its ends sees it.
pub(super) struct Loan {
    /// The rank at the other end.
    partner: usize,
    header: Header,
    block: Range<usize>,
    /// The bytes in a segment.
    segment: usize,
}

impl Ledger {
    /// For ranks that all share memory, and have `cached` bytes of the caches each.
    pub fn new(ranks: usize, crowding: usize, cached: usize) -> Option<Self> {
        // Slots win while they hold most of each block, and fit in the cache beside them.
        let shortest = (4 * WINDOW).min(cached / 2) / ranks;
        let longest = if ranks / crowding < KERNEL_COPY_COST { cached } else { usize::MAX };
        (ranks >= KERNEL_COPY_COST).then(|| Self {
            debts: vec![Debt::Clear; ranks],
            lengths: shortest..longest,
            lender: Lender::default(),
        })
    }

    /// The ranks that have yet to finish with their blocks.
    pub fn borrowers(&self) -> impl Iterator<Item = usize> {
        (0..self.debts.len()).filter(|&rank| self.debts[rank] == Debt::Lent)
    }

    /// Must come before a call that has not ended well gives up its buffers.
    pub fn recall(&mut self) {
        self.lender.revoke();
    }
}

impl Loan {
    /// A block of one segment is never lent, so that a short call need not look for a ticket.
    pub fn of(instruction: &Instruction, segment: &Segment<Sliced>, call: Header) -> Option<Self> {
        let partner = match (instruction.way, &instruction.step.send[..]) {
            (Way::Take(partner), _) | (Way::Send, &[partner]) => partner,
            _ => return None,
        };
        let (whole, span) = (segment.map.whole?, instruction.measure);
        let (block, header) = (whole.bytes(span), whole.header(span, call)?);
        let segment = segment.map.stretch.len * segment.size;
        // Only its length tells a ticket from a segment.
        let is_long = block.len() > segment && segment > size_of::<Ticket>();
        is_long.then_some(Self { partner, header, block, segment })
    }

    /// Offers the block if that is due, and returns the segments that the peer has copied since its
    /// last answer. With none, the segment has to be sent.
    pub fn lend(
        self,
        segment: &Segment<Sliced>,
        ledger: &mut Ledger,
        cursor: &mut Cursor,
        lane: &mut dyn Lane,
    ) -> Result<usize, Stop> {
        let Self { partner, header, block, .. } = self;
        let (debt, is_first) = (&mut ledger.debts[partner], segment.map.stretch.first == 0);
        if is_first && *debt == Debt::Clear && ledger.lengths.contains(&block.len()) {
            let ticket = ledger.lender.ticket(segment.memory.read(Buffer::Input, block));
            or_wait(lane.send(&[partner], header, bytes_of(&ticket))?)?;
            *debt = Debt::Lent;
            cursor.moves += 1;
            lane.flush()?;
        }
        if *debt != Debt::Lent {
            return Ok(0);
        }
        let copied =
            pod_read_unaligned(cursor.receive(partner, header, size_of::<usize>(), lane)?);
        lane.release(partner);
        cursor.moves += 1;
        *debt = match copied {
            0 => Debt::Refused,
            THE_REST => Debt::Clear,
            _ => Debt::Lent,
        };
        Ok(copied)
    }

    /// Copies up to `most` segments after those that are `done`, if a ticket has come. It succeeds
    /// once no more will come that way.
    pub fn borrow(
        self,
        segment: &mut Segment<Sliced>,
        (done, most): (&mut usize, usize),
        cursor: &mut Cursor,
        lane: &mut dyn Lane,
    ) -> Result<(), Stop> {
        let Self { partner, header, block, segment: each } = self;
        cursor.await_message(partner, header, size_of::<Ticket>(), lane)?;
        let Ok(ticket) = try_pod_read_unaligned::<Ticket>(lane.payload(partner)) else {
            return Ok(());
        };
        // The root must hear often enough not to time out.
        let (start, most) = (*done * each, most.min(WINDOW / each));
        let end = block.len().min(start + most * each);
        let piece = block.start + start..block.start + end;
        let (is_plain, mut copied) = (!segment.map.is_in_bay[Buffer::Output as usize], 0);
        or_wait(lane.send_with(&[partner], header, size_of::<usize>(), &mut |_, answer| {
            if is_plain
                && ticket.copy_to(start, segment.memory.write(Buffer::Output, piece.clone()))
            {
                copied = if end == block.len() { THE_REST } else { most };
            }
            answer.copy_from_slice(bytes_of(&copied));
        })?)?;
        *done = done.saturating_add(copied);
        cursor.moves += 1;
        or_wait(matches!(copied, 0 | THE_REST))?;
        lane.release(partner);
        Ok(())
    }
}
