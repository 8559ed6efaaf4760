//! Finds a segment's spans in memory: in the caller's buffers, or in copies staged for it.

use super::Prepared;
use crate::Error;
use crate::buffer::{Pack, Sink, Source};
use crate::kernel::Kernel;
use raben_algorithms::{Buffer, Span, Step};
use std::ops::Range;

/// A call's buffers and operator.
pub struct Data<'a> {
    /// Empty on a rank that gives nothing.
    pub(crate) input: Source<'a>,
    /// Empty on a rank that gets no result, or has it already.
    pub(crate) output: Sink<'a>,
    pub(crate) kernel: &'a dyn Kernel,
    /// The blocks of the input and of the output, where spans count blocks.
    pub(crate) blocks: Option<[Blocks<'a>; 2]>,
}

/// Where a buffer's blocks lie, in elements.
#[derive(Clone, Copy)]
pub(crate) enum Blocks<'a> {
    Equal { start: usize, len: usize, count: usize },
    Listed(&'a [Range<usize>]),
}

/// What one segment in flight needs of its own. It grows with segments, not with vectors.
#[derive(Default)]
pub(super) struct Bay {
    /// By buffer: the staged input and output, and scratch.
    memory: [Vec<u8>; 3],
    /// By buffer: the bytes of each block's slice.
    places: [Vec<Range<usize>>; 3],
}

/// The logical buffers of one segment.
pub(super) struct Segment<'a> {
    /// `None` in place.
    pub input: Option<&'a [u8]>,
    pub output: &'a mut [u8],
    pub scratch: &'a mut [u8],
    pub map: Map<'a>,
    pub blocks: Option<&'a [Blocks<'a>; 2]>,
}

#[derive(Clone, Copy)]
pub(super) struct Map<'a> {
    /// The bytes in one element.
    pub size: usize,
    places: Option<&'a [Vec<Range<usize>>; 3]>,
}

impl Blocks<'_> {
    #[inline]
    pub fn count(self) -> usize {
        match self {
            Self::Equal { count, .. } => count,
            Self::Listed(blocks) => blocks.len(),
        }
    }

    #[inline]
    pub fn get(self, block: usize) -> Range<usize> {
        match self {
            Self::Equal { start, len, .. } => start + block * len..start + (block + 1) * len,
            Self::Listed(blocks) => blocks[block].clone(),
        }
    }

    pub fn longest(self) -> usize {
        match self {
            Self::Equal { len, .. } => len,
            Self::Listed(blocks) => blocks.iter().map(Range::len).max().unwrap_or(0),
        }
    }

    /// The part of a block that a segment has.
    #[inline]
    fn slice(self, block: usize, call: &Prepared, segment: usize) -> Range<usize> {
        let (block, len) = (self.get(block), call.plan.segment_len);
        let start = block.start + block.len().min(segment * len);
        start..block.end.min(start + len)
    }
}

impl Data<'_> {
    /// Whether reaching a buffer may hold up the thread.
    #[inline]
    pub(super) fn may_wait(&self) -> bool {
        self.packed().any(Pack::waits)
    }

    #[inline]
    pub(super) fn settle(&self) -> Result<(), Error> {
        self.packed().try_for_each(Pack::end_copies)
    }

    #[inline]
    fn packed(&self) -> impl Iterator<Item = &dyn Pack> {
        let input = if let Source::Packed(input) = self.input { Some(input) } else { None };
        let output =
            if let Sink::Packed(output) = &self.output { Some(&**output as _) } else { None };
        input.into_iter().chain(output)
    }

    #[inline]
    fn packed_input(&self) -> Option<&dyn Pack> {
        match (&self.input, &self.output) {
            (Source::Packed(packed), _) => Some(*packed),
            (Source::InPlace, Sink::Packed(packed)) => Some(&**packed),
            _ => None,
        }
    }
}

impl Bay {
    /// Gets ready for a segment's first step.
    #[inline]
    pub fn load(&mut self, call: &Prepared, data: &Data, index: usize) -> Result<(), Error> {
        if index == 0 {
            data.settle()?;
        }
        if let Some(blocks) = &data.blocks {
            return self.lay_out(call, data, blocks, index);
        }
        let [input, output, scratch] = &mut self.memory;
        grow(scratch, call.plan.scratch * call.element_size);
        if matches!(data.output, Sink::Packed(_)) {
            grow(output, call.plan.segment_len * call.element_size);
        }
        if let Some(packed) = data.packed_input() {
            // In place, one copy serves as both.
            let staged = if matches!(data.input, Source::InPlace) { output } else { input };
            let part = part_of_vector(call, index);
            grow(staged, part.len());
            packed.copy_out(part.start, &mut staged[..part.len()])?;
        }
        Ok(())
    }

    #[inline(always)]
    pub fn open<'a>(
        &'a mut self,
        call: &Prepared,
        data: &'a mut Data,
        index: usize,
    ) -> Segment<'a> {
        let (size, [staged_input, staged_output, scratch]) = (call.element_size, &mut self.memory);
        let places = data.blocks.is_some().then_some(&self.places);
        let vector = places.is_none().then(|| part_of_vector(call, index));
        let input = match (&data.input, &data.output) {
            (Source::Plain(input), _) => {
                Some(vector.clone().map_or(*input, |part| input.get(part).unwrap_or_default()))
            }
            (Source::InPlace, output) if vector.is_some() || matches!(output, Sink::Plain(_)) => {
                None
            }
            _ => Some(&staged_input[..]),
        };
        let output = match (&mut data.output, vector) {
            (Sink::Plain(output), Some(part)) => output.get_mut(part).unwrap_or_default(),
            (Sink::Plain(output), None) => output,
            (Sink::Packed(_), part) => {
                let len = part.map_or(staged_output.len(), |part| part.len());
                &mut staged_output[..len]
            }
        };
        Segment { input, output, scratch, map: Map { size, places }, blocks: data.blocks.as_ref() }
    }

    /// Hands over a segment's results.
    #[inline]
    pub fn unload(&mut self, call: &Prepared, data: &mut Data, index: usize) -> Result<(), Error> {
        if call.finish.is_some() || matches!(data.output, Sink::Packed(_)) {
            self.deliver(call, data, index)?;
        }
        Ok(())
    }

    fn lay_out(
        &mut self,
        call: &Prepared,
        data: &Data,
        blocks: &[Blocks; 2],
        index: usize,
    ) -> Result<(), Error> {
        let (size, packed) = (call.element_size, data.packed_input());
        let staged = [packed.is_some(), matches!(data.output, Sink::Packed(_))];
        for side in 0..2 {
            let slices =
                (0..blocks[side].count()).map(|block| blocks[side].slice(block, call, index));
            self.places[side].clear();
            if staged[side] {
                self.line_up(side, slices.map(|slice| slice.len() * size));
            } else {
                self.places[side].extend(slices.map(|slice| slice.start * size..slice.end * size));
            }
        }
        let (cells, widest) = (
            &call.plan.schedule(index).cells,
            blocks[usize::from(blocks[1].count() > blocks[0].count())],
        );
        if !cells.is_empty() {
            self.places[Buffer::Scratch as usize].clear();
            let lengths = cells.iter().map(|&block| widest.slice(block, call, index).len() * size);
            self.line_up(Buffer::Scratch as usize, lengths);
        }
        if let Some(packed) = packed {
            for (block, place) in
                self.places[0].iter().enumerate().filter(|(_, place)| !place.is_empty())
            {
                packed.copy_out(
                    blocks[0].slice(block, call, index).start * size,
                    &mut self.memory[0][place.clone()],
                )?;
            }
        }
        Ok(())
    }

    fn line_up(&mut self, buffer: usize, lengths: impl Iterator<Item = usize>) {
        let mut end = 0;
        self.places[buffer].extend(lengths.map(|len| {
            end += len;
            end - len..end
        }));
        grow(&mut self.memory[buffer], end);
    }

    fn deliver(&mut self, call: &Prepared, data: &mut Data, index: usize) -> Result<(), Error> {
        if let Some(ranks) = call.finish {
            let (kernel, segment) = (data.kernel, self.open(call, data, index));
            let totals =
                segment.map.places.map_or(0..segment.output.len(), |places| places[1][0].clone());
            kernel.finish(&mut segment.output[totals], ranks);
        }
        let Sink::Packed(packed) = &mut data.output else { return Ok(()) };
        let Some([_, blocks]) = data.blocks else {
            let part = part_of_vector(call, index);
            return packed.copy_in(part.start, &self.memory[1][..part.len()]);
        };
        for &block in call.written.iter().filter(|&&block| !self.places[1][block].is_empty()) {
            let staged = &self.memory[1][self.places[1][block].clone()];
            packed.copy_in(blocks.slice(block, call, index).start * call.element_size, staged)?;
        }
        Ok(())
    }
}

impl Segment<'_> {
    #[inline]
    pub fn read(&self, span: Span) -> &[u8] {
        let buffer = match (span.buffer, self.input) {
            (Buffer::Input, Some(input)) => input,
            (Buffer::Input | Buffer::Output, _) => &*self.output,
            (Buffer::Scratch, _) => &*self.scratch,
        };
        &buffer[self.map.bytes(span)]
    }
}

impl Map<'_> {
    #[inline(always)]
    pub fn bytes(self, span: Span) -> Range<usize> {
        let Some(places) = self.places else {
            return span.start * self.size..(span.start + span.len) * self.size;
        };
        match &places[span.buffer as usize][span.range()] {
            [first, .., last] => first.start..last.end,
            one => one.first().cloned().unwrap_or_default(),
        }
    }

    /// The bytes in each of a step's operands.
    #[inline(always)]
    pub fn len(self, step: &Step) -> usize {
        match self.places {
            None => step.len * self.size,
            Some(_) => step.reads().next().or(step.store).map_or(0, |span| self.bytes(span).len()),
        }
    }
}

/// Where a segment lies in a vector, in bytes.
#[inline(always)]
fn part_of_vector(call: &Prepared, index: usize) -> Range<usize> {
    let start = index * call.plan.segment_len;
    let end = call.signature.len.min(start + call.plan.segment_len);
    start * call.element_size..end * call.element_size
}

#[inline]
fn grow(memory: &mut Vec<u8>, len: usize) {
    if memory.len() < len {
        memory.resize(len, 0);
    }
}
