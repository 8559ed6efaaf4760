//! Computes one step's result from operands that are all there.

use super::map::Map;
use super::memory::Overlapping;
use super::program::{Instruction, Merge, Pairing, Value};
use super::segment::Segment;
use crate::kernel::{Bytes, Kernel, Level, Pass};
use raben_algorithms::{Operand, Span, tree};
use raben_transport::{Inbox, stream};
use std::cell::Cell;

/// Three or more operands combine this many bytes at a time, so partial results stay in L1.
const CHUNK: usize = 4096;

pub(super) struct Combiner {
    level: Level,
    partial_results: Vec<u8>,
}

/// The payload that a step sends.
pub(super) enum Outgoing<'a> {
    None,
    Fresh(&'a mut [u8]),
    /// It starts as this peer's operand.
    Over(usize, &'a mut [u8]),
}

/// Where a step's local operands and its store can be.
#[derive(Clone, Copy)]
struct Spans<'a, M>(&'a Overlapping<'a>, &'a M);

impl<'a, M: Map> Spans<'a, M> {
    #[inline(always)]
    fn of(segment: &'a mut Segment<M>) -> Self {
        Self(segment.memory.overlapping(), &segment.map)
    }

    #[inline(always)]
    fn writable(self, span: Span) -> &'a [Cell<u8>] {
        // A root whose own block is in place has no output to copy it to.
        if self.0.is_empty(span.buffer) {
            return &[];
        }
        self.0.writable(span.buffer, self.1.bytes(span))
    }

    #[inline(always)]
    fn readable(self, span: Span) -> Bytes<'a> {
        self.0.readable(span.buffer, self.1.bytes(span))
    }
}

#[inline(always)]
pub(super) fn copy(from: Span, to: Span, segment: &mut Segment<impl Map>, streams: bool) {
    let spans = Spans::of(segment);
    if let to @ [_, ..] = spans.writable(to) {
        spans.readable(from).onto(to, |to, from| {
            if streams { stream(to, from) } else { raben_transport::copy(to, from) }
        });
    }
}

impl Default for Combiner {
    fn default() -> Self {
        Self { level: Level::best(), partial_results: Vec::new() }
    }
}

impl Combiner {
    /// Stores the combination of a local span and a payload of its length. It asks for that last, so
    /// that all else is ready by the time that it comes.
    #[inline(always)]
    pub fn merge<'a, E>(
        &self,
        merge: &Merge,
        segment: &mut Segment<impl Map>,
        payload: impl FnOnce(usize) -> Result<&'a [u8], E>,
    ) -> Result<(), E> {
        let (kernel, spans) = (segment.kernel, Spans::of(segment));
        let (own, result) = (spans.readable(merge.own), spans.writable(merge.store));
        let mut pass = Pass { left: own, right: own, result, copy: None };
        let theirs = if merge.is_own_first { &mut pass.right } else { &mut pass.left };
        *theirs = payload(result.len())?.into();
        if !result.is_empty() {
            kernel.combine(self.level, &pass);
        }
        Ok(())
    }

    /// Writes the result to the step's store and to `outgoing`, in one pass.
    #[inline(always)]
    pub fn evaluate(
        &mut self,
        Instruction { step, pairings, .. }: &Instruction,
        segment: &mut Segment<impl Map>,
        inbox: &(impl Inbox + ?Sized),
        outgoing: Outgoing,
    ) {
        let (outgoing, replied_to) = match outgoing {
            Outgoing::None => (None, None),
            Outgoing::Fresh(room) => (Some(cells(room)), None),
            Outgoing::Over(peer, payload) => (Some(cells(payload)), Some(peer)),
        };
        let (kernel, size, reply) = (segment.kernel, segment.size, replied_to.zip(outgoing));
        let spans = Spans::of(segment);
        let read = std::convert::identity(
            #[inline(always)]
            move |operand: &Operand| match (*operand, reply) {
                (Operand::Peer(rank), Some((peer, payload))) if rank == peer => payload.into(),
                (Operand::Peer(rank), _) => inbox.payload(rank).into(),
                (Operand::Local(span), _) => spans.readable(span),
            },
        );
        let (result, copy) = match (step.store, outgoing) {
            (Some(store), outgoing) => (spans.writable(store), outgoing),
            (None, Some(outgoing)) => (outgoing, None),
            (None, None) => return,
        };

        match &step.operands[..] {
            _ if result.is_empty() => {}
            [only] => {
                let value = read(only);
                if let Some(copy) = copy {
                    value.copy_to(copy);
                }
                value.copy_to(result);
            }
            [left, right] => {
                let pass = Pass { left: read(left), right: read(right), result, copy };
                kernel.combine(self.level, &pass);
            }
            operands => {
                let operand = std::convert::identity(
                    #[inline(always)]
                    move |index: usize| read(&operands[index]),
                );
                self.combine_many((kernel, size), pairings, operand, result, copy);
            }
        }
    }

    #[inline(never)]
    fn combine_many<'a>(
        &mut self,
        (kernel, size): (&dyn Kernel, usize),
        pairings: &[Pairing],
        operand: impl Fn(usize) -> Bytes<'a>,
        result: &[Cell<u8>],
        copy: Option<&[Cell<u8>]>,
    ) {
        let chunk = if result.len() <= CHUNK { result.len() } else { CHUNK.next_multiple_of(size) };
        let room = tree::height(pairings.len() + 1) * chunk;
        if self.partial_results.len() < room {
            self.partial_results.resize(room, 0);
        }
        let partial_results = cells(&mut self.partial_results);
        let mut start = 0;
        while start < result.len() {
            let bytes = start..result.len().min(start + chunk);
            let partial = |index: usize| &partial_results[index * chunk..][..bytes.len()];
            let find = std::convert::identity(
                #[inline(always)]
                |value| match value {
                    Value::Operand(index) => operand(index as usize).slice(bytes.clone()),
                    Value::Partial(index) => partial(index as usize).into(),
                },
            );
            for (done, pairing) in pairings.iter().enumerate() {
                let (left, right) = (find(pairing.left), find(pairing.right));
                let (result, copy) = match done + 1 == pairings.len() {
                    true => (&result[bytes.clone()], copy.map(|copy| &copy[bytes.clone()])),
                    false => (partial(pairing.partial), None),
                };
                kernel.combine(self.level, &Pass { left, right, result, copy });
            }
            start = bytes.end;
        }
    }
}

#[inline]
fn cells(bytes: &mut [u8]) -> &[Cell<u8>] {
    Cell::from_mut(bytes).as_slice_of_cells()
}
