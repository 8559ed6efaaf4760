//! A rank's part in each leg of a reduction that stays on the GPUs.
//!
//! The input counts as a block for each rank, which that rank combines. A segment is a slice of
//! every block, as long as a window's shares.

use super::detour::{Card, Leg};
use super::map::Stretch;
use super::{Blocks, Data};
use crate::Error;
use crate::buffer::Sink;
use crate::device::cuda::{Recipe, Site, Window, may_have_gpu};
use crate::signature::Signature;
use std::ops::Range;

#[derive(Default)]
pub(super) struct OnGpu {
    window: Option<Window>,
}

/// A call that could stay on the GPU, as far as this rank knows.
struct Task<'a> {
    recipe: Recipe,
    input: Site<'a>,
    output: Option<Site<'a>>,
    /// The elements in the input.
    len: usize,
    /// Where this rank's block goes in the output, if it gets only that.
    scattered_to: Option<usize>,
}

impl OnGpu {
    /// `cards` are those of the leg before.
    pub fn work(
        &mut self,
        leg: Leg,
        call: &Signature,
        data: &Data,
        rank: usize,
        cards: &[Card],
    ) -> Result<Card, Error> {
        match (leg, Task::of(call, data, cards.len()), &mut self.window) {
            (Leg::Ask, None, _) => Ok(if may_have_gpu() { Card::NOT_NOW } else { Card::NEVER }),
            (Leg::Ask, Some(_), _) => data.settle().map(|()| Card::GO_ON),
            (Leg::Offer, Some(task), window) => {
                *window = window.take().or_else(|| Window::new(task.input, rank, cards.len()).ok());
                let ticket = window.as_ref().and_then(|one| one.offer(task.recipe, task.sites()));
                Ok(ticket.map_or(Card::NOT_NOW, Card::offering))
            }
            (Leg::Move(segment), Some(task), Some(window)) => {
                if segment == 0 && window.open(cards.iter().map(|card| card.ticket)).is_err() {
                    return Ok(Card::NEVER);
                }
                task.finish(window, task.move_on(window, segment as usize, rank))?;
                let is_done = task.slice(window, segment as usize, 0).is_empty();
                Ok(if is_done { Card::DONE } else { Card::GO_ON })
            }
            (Leg::Combine(segment), Some(task), Some(window)) => {
                let len = task.slice(window, segment as usize, rank).len();
                task.finish(window, window.combine(task.recipe, len, task.input))?;
                Ok(Card::GO_ON)
            }
            _ => Err(Error::argument("a buffer has left its GPU in the middle of a call")),
        }
    }
}

impl<'a> Task<'a> {
    fn of(signature: &Signature, data: &'a Data, ranks: usize) -> Option<Self> {
        let (element, operator) = (signature.reduction.get().built_in)()?;
        let output = match &data.output {
            Sink::Plain([]) => None,
            Sink::Plain(_) => return None,
            Sink::Packed(output) => Some(output.on_gpu()?),
        };
        Some(Self {
            recipe: Recipe { element, operator, ranks },
            input: data.packed_input()?.on_gpu()?,
            output,
            len: signature.len * data.blocks.map_or(1, |[input, _]| input.count()),
            scattered_to: data.blocks.map(|[_, output]| output.get(0).start),
        })
    }

    fn sites(&self) -> impl Iterator<Item = Site<'a>> + use<'a> {
        [self.input].into_iter().chain(self.output)
    }

    /// The elements of the input that a rank combines in a segment.
    fn slice(&self, window: &Window, segment: usize, rank: usize) -> Range<usize> {
        let (count, most) = (self.recipe.ranks, window.share() / self.recipe.element_size());
        let blocks = Blocks::Equal { start: 0, len: self.len.div_ceil(count), count };
        let Range { start, end } = blocks.slice(rank, Stretch { first: segment * most, len: most });
        start.min(self.len)..end.min(self.len)
    }

    /// Starts to fetch the results of the segment before, and to load this one.
    fn move_on(&self, window: &Window, segment: usize, own: usize) -> Result<(), Error> {
        let (ranks, size) = (self.recipe.ranks, self.recipe.element_size());
        let bytes = |elements: Range<usize>| elements.start * size..elements.end * size;
        // Each rank starts with another, so that they spread over the links.
        for rank in (own..ranks).chain(0..own) {
            if let (Some(output), Some(before)) = (self.output, segment.checked_sub(1)) {
                let place = match self.scattered_to {
                    None => self.slice(window, before, rank),
                    Some(at) if rank == own => {
                        let Range { start, end } = self.slice(window, before, 0);
                        at + start..at + end
                    }
                    Some(_) => 0..0,
                };
                window.fetch(output, bytes(place), rank)?;
            }
            window.load(self.input, bytes(self.slice(window, segment, rank)), rank)?;
        }
        Ok(())
    }

    /// Nothing may be under way once a call has ended, even badly.
    fn finish(&self, window: &Window, started: Result<(), Error>) -> Result<(), Error> {
        self.sites().map(|site| window.finish(site)).fold(started, Result::and)
    }
}
