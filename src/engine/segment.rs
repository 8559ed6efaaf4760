//! Finds a segment's spans in memory: in the caller's buffers, or in copies staged for it.

use super::map::{Map, Shares, Sliced, Stretch, Whole};
use super::memory::Memory;
use super::{Blocks, Data, Prepared};
use crate::Error;
use crate::buffer::{Sink, Source};
use crate::kernel::{Kernel, Level};
use raben_algorithms::{Buffer, Schedule, Span, Unit};
use std::ops::Range;

/// The most bytes of one staged buffer that outlast a call.
const KEPT: usize = 8 << 20;

/// What one segment in flight needs of its own. It grows with segments, not with vectors.
#[derive(Default)]
pub(super) struct Bay {
    /// By buffer: the staged input and output, and scratch.
    memory: [Vec<u8>; 3],
    /// By buffer: where each block's slice is in that memory.
    places: [Vec<Range<usize>>; 3],
}

/// The logical buffers of one segment. Those of a vector begin at the segment's first element.
pub(super) struct Segment<'a, M> {
    pub memory: Memory<'a>,
    pub map: M,
    pub kernel: &'a dyn Kernel,
    /// The bytes in one element.
    pub size: usize,
}

/// The only segment of a call that copies nothing to a bay, and lays out no blocks there.
pub(super) enum Unstaged<'a> {
    Vector(Segment<'a, Shares>),
    Blocks(Segment<'a, Whole<'a>>),
}

impl<'a> Unstaged<'a> {
    #[inline(always)]
    pub fn of(call: &Prepared, len: usize, data: &'a mut Data, bay: &'a mut Bay) -> Option<Self> {
        let scratch = &mut bay.memory[Buffer::Scratch as usize];
        grow(scratch, call.may_be_unstaged.then_some(call.scratch)?);
        let memory = match (&data.input, &mut data.output) {
            (&Source::Plain(input), Sink::Plain(output)) => {
                Memory::new(Some(input), output, scratch)
            }
            (Source::InPlace, Sink::Plain(output)) => Memory::new(None, output, scratch),
            _ => return None,
        };
        let (kernel, size) = (data.kernel, call.element_size);
        Some(match &data.blocks {
            None => Self::Vector(Segment { memory, map: Shares { len, size }, kernel, size }),
            Some(blocks) => {
                Self::Blocks(Segment { memory, map: whole(call, blocks), kernel, size })
            }
        })
    }
}

impl Bay {
    /// A slice of every block adds up, at hundreds of ranks, to more than should outlast a call.
    pub fn trim(&mut self) {
        self.memory.iter_mut().filter(|it| it.len() > KEPT).for_each(|it| *it = Vec::new());
    }

    /// Gets ready for a segment's first step.
    #[inline(never)]
    pub fn load(&mut self, call: &Prepared, data: &Data, stretch: Stretch) -> Result<(), Error> {
        if stretch.first == 0 {
            data.settle()?;
        }
        if let Some(blocks) = &data.blocks {
            return self.lay_out(call, data, blocks, stretch);
        }
        let ([input, output, scratch], part) = (&mut self.memory, part_of_vector(call, stretch));
        grow(scratch, call.scratch);
        if matches!(data.output, Sink::Packed(_)) {
            grow(output, part.len());
        }
        let Some(packed) = data.packed_input() else { return Ok(()) };
        // In place, one copy serves as both.
        let staged = if matches!(data.input, Source::InPlace) { output } else { input };
        grow(staged, part.len());
        packed.copy_out(part.start, &mut staged[..part.len()])
    }

    #[inline(always)]
    pub fn open<'a>(
        &'a mut self,
        call: &Prepared,
        data: &'a mut Data,
        stretch: Stretch,
    ) -> Segment<'a, Sliced<'a>> {
        let [staged_input, staged_output, scratch] = &mut self.memory;
        let skipped = if data.blocks.is_none() { stretch.first * call.element_size } else { 0 };
        let (output, output_is_staged) = match &mut data.output {
            Sink::Plain(output) => (output.get_mut(skipped..).unwrap_or_default(), false),
            Sink::Packed(_) => (&mut staged_output[..], true),
        };
        let (input, input_is_staged) = match data.input {
            Source::Plain(input) => (Some(input.get(skipped..).unwrap_or_default()), false),
            Source::InPlace if !output_is_staged || data.blocks.is_none() => {
                (None, output_is_staged)
            }
            _ => (Some(&staged_input[..]), true),
        };
        let map = Sliced {
            whole: data.blocks.as_ref().map(|blocks| whole(call, blocks)),
            stretch,
            size: call.element_size,
            is_in_bay: [input_is_staged, output_is_staged, true],
            places: &self.places,
        };
        let memory = Memory::new(input, output, scratch);
        Segment { memory, map, kernel: data.kernel, size: call.element_size }
    }

    /// Hands over a segment's results.
    #[inline(never)]
    pub fn unload(
        &mut self,
        call: &Prepared,
        data: &mut Data,
        stretch: Stretch,
    ) -> Result<(), Error> {
        let (size, part) = (call.element_size, part_of_vector(call, stretch));
        if let Some(ranks) = call.finish {
            let len = if data.blocks.is_some() { 1 } else { Schedule::WHOLE };
            let mut segment = self.open(call, data, stretch);
            if !segment.memory.overlapping().is_empty(Buffer::Output) {
                let kernel = segment.kernel;
                kernel.finish(
                    Level::best(),
                    segment.write(Span::whole(Buffer::Output, len)),
                    ranks,
                );
            }
        }
        let Sink::Packed(packed) = &mut data.output else { return Ok(()) };
        let Some([_, blocks]) = data.blocks else {
            return packed.copy_in(part.start, &self.memory[1][..part.len()]);
        };
        for &block in call.written.iter().filter(|&&block| !self.places[1][block].is_empty()) {
            let staged = &self.memory[1][self.places[1][block].clone()];
            packed.copy_in(blocks.slice(block, stretch).start * size, staged)?;
        }
        Ok(())
    }

    fn lay_out(
        &mut self,
        call: &Prepared,
        data: &Data,
        blocks: &[Blocks; 2],
        stretch: Stretch,
    ) -> Result<(), Error> {
        let (size, packed) = (call.element_size, data.packed_input());
        let bytes = |side: usize, block| blocks[side].slice(block, stretch).len() * size;
        let is_staged = [packed.is_some(), matches!(data.output, Sink::Packed(_))];
        for side in (0..2).filter(|&side| is_staged[side]) {
            self.line_up(side, (0..blocks[side].count()).map(|block| bytes(side, block)));
        }
        let widest = usize::from(blocks[1].count() > blocks[0].count());
        let cells = call.program.cells.iter().map(|&block| bytes(widest, block));
        self.line_up(Buffer::Scratch as usize, cells);

        let Some(packed) = packed else { return Ok(()) };
        for (block, place) in self.places[0].iter().enumerate().filter(|one| !one.1.is_empty()) {
            let start = blocks[0].slice(block, stretch).start * size;
            packed.copy_out(start, &mut self.memory[0][place.clone()])?;
        }
        Ok(())
    }

    fn line_up(&mut self, buffer: usize, lengths: impl Iterator<Item = usize>) {
        let mut end = 0;
        self.places[buffer].clear();
        self.places[buffer].extend(lengths.map(|len| {
            end += len;
            end - len..end
        }));
        grow(&mut self.memory[buffer], end);
    }
}

impl<M: Map> Segment<'_, M> {
    #[inline(always)]
    pub fn read(&self, span: Span) -> &[u8] {
        self.memory.read(span.buffer, self.map.bytes(span))
    }

    #[inline(always)]
    pub fn write(&mut self, span: Span) -> &mut [u8] {
        self.memory.write(span.buffer, self.map.bytes(span))
    }
}

#[inline(always)]
fn whole<'a>(call: &Prepared, blocks: &'a [Blocks; 2]) -> Whole<'a> {
    Whole { blocks, size: call.element_size, is_private: call.unit == Unit::PrivateBlock }
}

/// Where a segment lies in a vector, in bytes.
fn part_of_vector(call: &Prepared, Stretch { first, len }: Stretch) -> Range<usize> {
    first * call.element_size..(first + len) * call.element_size
}

/// What it held is lost. Fresh memory costs nothing until it is used, and much of scratch never is.
#[inline]
fn grow(memory: &mut Vec<u8>, len: usize) {
    if memory.len() < len {
        *memory = vec![0; len.next_power_of_two()];
    }
}
