//! A view of some of a buffer's elements.

use super::{Buffer, BufferMut, Layout, fill};
use crate::Error;
use crate::element::normalised;
use bytemuck::bytes_of;

/// Scattered elements move this many at a time, so that the loop costs less than their loads.
const GROUP: usize = 8;

/// Elements of a contiguous buffer that lie at regular steps, in up to 8 dimensions. A call takes
/// them with the last dimension running fastest, and leaves the rest of the buffer alone.
///
/// A view that reaches past its buffer, or whose steps interleave or overlap, is refused by the
/// call that it is given to.
///
/// ```
/// use raben::{Strided, op::Sum};
///
/// raben::threads(2, |mut world| {
///     let mut matrix = [1, 2, 3, 4, 5, 6];
///     let mut middle_column = Strided::new(&mut matrix, 1, &[(2, 3)]);
///     world.allreduce(&mut middle_column, Sum)?;
///     assert_eq!(matrix, [1, 4, 3, 4, 10, 6]);
///     Ok(())
/// })?;
/// # Ok::<(), raben::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Strided<B> {
    buffer: B,
    layout: Result<Layout, &'static str>,
}

impl<B> Strided<B> {
    /// The elements from `offset` on, with a `(length, stride)` for each dimension. Strides count
    /// elements.
    #[inline]
    pub fn new(buffer: B, offset: usize, dimensions: &[(usize, usize)]) -> Self {
        Self { buffer, layout: Layout::new(offset, dimensions) }
    }

    /// The whole buffer, as for refilling it between the runs of a [`Plan`](crate::Plan).
    pub fn inner_mut(&mut self) -> &mut B {
        &mut self.buffer
    }

    /// Gives up the whole buffer.
    pub fn into_inner(self) -> B {
        self.buffer
    }
}

impl<B: Buffer> Buffer for Strided<B> {
    type Element = B::Element;

    fn element_count(&self) -> usize {
        self.layout.as_ref().map_or(0, Layout::count)
    }

    fn contiguous(&self) -> Option<&[B::Element]> {
        self.buffer.contiguous()?.get(self.layout.as_ref().ok()?.contiguous()?)
    }

    fn check(&self) -> Result<(), Error> {
        let refusal = || Error::argument("the strided view is of a buffer that is not contiguous");
        Layout::check(&self.layout, self.buffer.contiguous().ok_or_else(refusal)?.len())?;
        self.buffer.check()
    }

    fn pack(&self, first: usize, mut bytes: &mut [u8]) -> Result<(), Error> {
        let (Ok(layout), Some(elements)) = (&self.layout, self.buffer.contiguous()) else {
            return self.check();
        };
        let (size, step) = (size_of::<B::Element>().max(1), layout.step());
        layout.runs(first, bytes.len() / size, |at, len| {
            let (run, elements) =
                (bytes.split_off_mut(..len * size).unwrap_or_default(), &elements[at..]);
            if step == 1 {
                return run.copy_from_slice(bytemuck::cast_slice(&elements[..len]));
            }
            let (mut at, mut groups) = (0, run.chunks_exact_mut(GROUP * size));
            let mut gather = |room: &mut [u8]| {
                let group = &elements[at..=at + (room.len() / size - 1) * step];
                for (index, bits) in room.chunks_exact_mut(size).enumerate() {
                    bits.copy_from_slice(bytes_of(&group[index * step]));
                }
                at += room.len() / size * step;
            };
            groups.by_ref().for_each(&mut gather);
            groups.into_remainder().chunks_exact_mut(size).for_each(gather);
        });
        Ok(())
    }
}

impl<B: BufferMut> BufferMut for Strided<B> {
    fn contiguous_mut(&mut self) -> Option<&mut [B::Element]> {
        self.buffer.contiguous_mut()?.get_mut(self.layout.as_ref().ok()?.contiguous()?)
    }

    fn unpack(&mut self, first: usize, mut bytes: &[u8]) -> Result<(), Error> {
        let (Ok(layout), Some(elements)) = (&self.layout, self.buffer.contiguous_mut()) else {
            return self.check();
        };
        let (size, step) = (size_of::<B::Element>().max(1), layout.step());
        layout.runs(first, bytes.len() / size, |at, len| {
            let run = bytes.split_off(..len * size).unwrap_or_default();
            if step == 1 {
                return fill(&mut elements[at..at + len], run);
            }
            let (mut at, mut groups) = (at, run.chunks_exact(GROUP * size));
            let mut scatter = |values: &[u8]| {
                let group = &mut elements[at..=at + (values.len() / size - 1) * step];
                for (index, bits) in values.chunks_exact(size).enumerate() {
                    group[index * step] = normalised(bits);
                }
                at += values.len() / size * step;
            };
            groups.by_ref().for_each(&mut scatter);
            groups.remainder().chunks_exact(size).for_each(scatter);
        });
        Ok(())
    }
}
