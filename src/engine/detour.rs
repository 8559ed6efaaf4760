//! The ranks of a host find out whether a long reduction can stay on their GPUs.
//!
//! Such a call goes by legs. In each, a rank does its part and then all ranks swap a card, by an
//! ordinary allgather that carries the call's header. So no kernel waits for another, and a rank
//! that is missing, or in another call, is found out as it always is.

use super::{Blocks, Data};
use crate::Error;
use crate::buffer::{Sink, Source};
use crate::kernel::Kernel;
use crate::op::Keep;
use crate::signature::{Purpose, ReductionId, Signature};
use bytemuck::{Pod, Zeroable};
use raben_algorithms::{Collective, Placement};

/// Fewer bytes go through the host in less time than the waits for a GPU take.
const LEAST_BYTES: usize = 3 << 20;
/// A kernel has an argument for each rank.
const MOST_RANKS: usize = 64;

/// How far a call has got.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Leg {
    /// Are the buffers on a GPU, and is the operator built in?
    #[default]
    Ask,
    /// Each rank offers a window.
    Offer,
    /// Each takes the results of the segment before this, and shows its input for this one.
    Move(u32),
    /// Each combines its share of a segment.
    Combine(u32),
    Done,
    /// The call runs its plan after all.
    Planned,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Card {
    /// The highest of all ranks' counts.
    verdict: u8,
    pub ticket: [u8; 64],
}

/// What a communicator keeps from one such call to the next.
pub(super) struct Detour {
    rank: usize,
    ranks: usize,
    cards: Vec<Card>,
    /// Whether some rank can never take it, so that there is no use in asking.
    pub is_closed: bool,
    #[cfg(feature = "cuda")]
    on_gpu: super::on_gpu::OnGpu,
}

impl Card {
    pub const GO_ON: Self = Self { verdict: 0, ticket: [0; 64] };
    pub const DONE: Self = Self { verdict: 1, ..Self::GO_ON };
    pub const NOT_NOW: Self = Self { verdict: 2, ..Self::GO_ON };
    pub const NEVER: Self = Self { verdict: 3, ..Self::GO_ON };

    #[cfg(feature = "cuda")]
    pub fn offering(ticket: [u8; 64]) -> Self {
        Self { ticket, ..Self::GO_ON }
    }
}

impl Detour {
    pub fn new(rank: usize, ranks: usize) -> Self {
        Self {
            rank,
            ranks,
            cards: Vec::new(),
            is_closed: false,
            #[cfg(feature = "cuda")]
            on_gpu: super::on_gpu::OnGpu::default(),
        }
    }

    /// The allgather of cards for a call that may take it. All ranks must come to the same answer,
    /// whatever their buffers and however they were built.
    pub fn meeting(call: &Signature, placement: &Placement) -> Option<Signature> {
        let blocks = match call.collective {
            Collective::Allreduce | Collective::Reduce => 1,
            Collective::ReduceScatterBlock => placement.ranks(),
            _ => return None,
        };
        let is_long = call.len.saturating_mul(blocks * call.element_size()) >= LEAST_BYTES;
        let is_local = placement.runs() == 1 && (2..=MOST_RANKS).contains(&placement.ranks());
        (is_long && is_local && call.algorithm.is_none()).then(|| Signature {
            collective: Collective::Allgather,
            len: size_of::<Card>(),
            reduction: ReductionId::of::<u8, Keep>(),
            ..Signature::bare(Purpose::Itself)
        })
    }

    /// Does this rank's part of a leg, and writes its card.
    pub fn work(&mut self, leg: Leg, call: &Signature, data: &Data) -> Result<(), Error> {
        self.cards.resize(self.ranks, Card::NEVER);
        self.cards[self.rank] = cfg_select! {
            feature = "cuda" => self.on_gpu.work(leg, call, data, self.rank, &self.cards)?,
            _ => (Card::NEVER, leg, call, data).0,
        };
        Ok(())
    }

    /// The cards, as the buffers of their allgather.
    pub fn cards<'a>(&'a mut self, kernel: &'a dyn Kernel) -> Data<'a> {
        let (len, count) = (size_of::<Card>(), self.cards.len());
        let own = Blocks::Equal { start: self.rank * len, len, count: 1 };
        let blocks = Some([own, Blocks::Equal { start: 0, len, count }]);
        let output = Sink::Plain(bytemuck::cast_slice_mut(&mut self.cards));
        Data { input: Source::InPlace, output, kernel, blocks }
    }

    /// Where the cards lead.
    pub fn after(&mut self, leg: Leg) -> Leg {
        let verdict = self.cards.iter().map(|card| card.verdict).max().unwrap_or_default();
        if verdict == Card::NEVER.verdict {
            *self = Self { is_closed: true, ..Self::new(self.rank, self.ranks) };
        }
        match leg {
            _ if verdict >= Card::NOT_NOW.verdict => Leg::Planned,
            _ if verdict == Card::DONE.verdict => Leg::Done,
            Leg::Ask => Leg::Offer,
            Leg::Offer => Leg::Move(0),
            Leg::Move(segment) => Leg::Combine(segment),
            Leg::Combine(segment) => Leg::Move(segment + 1),
            Leg::Done | Leg::Planned => leg,
        }
    }
}
