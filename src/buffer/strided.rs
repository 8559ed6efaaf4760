//! A view of some of a buffer's elements.

use super::{Buffer, BufferMut};
use crate::Error;
use crate::element::normalised;
use crate::kernel::writable_bytes;
use bytemuck::bytes_of;

const MAX_DIMENSIONS: usize = 8;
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

#[derive(Clone, Copy, Debug)]
struct Layout {
    offset: usize,
    count: usize,
    /// One past the furthest element.
    end: usize,
    /// Lengths and strides, the fastest first, merged where they can be.
    dimensions: [(usize, usize); MAX_DIMENSIONS],
}

impl<B> Strided<B> {
    /// The elements from `offset` on, with a `(length, stride)` for each dimension. Strides count
    /// elements.
    #[inline]
    pub fn new(buffer: B, offset: usize, dimensions: &[(usize, usize)]) -> Self {
        Self { buffer, layout: Layout::new(offset, dimensions) }
    }

    /// The whole buffer.
    pub fn inner_mut(&mut self) -> &mut B {
        &mut self.buffer
    }

    /// Gives up the whole buffer.
    pub fn into_inner(self) -> B {
        self.buffer
    }
}

impl Layout {
    #[inline(always)]
    fn new(offset: usize, given: &[(usize, usize)]) -> Result<Self, &'static str> {
        let mut dimensions = [(1, 1); MAX_DIMENSIONS];
        if given.len() > MAX_DIMENSIONS {
            return Err("has more than 8 dimensions");
        }
        if given.iter().any(|&(len, _)| len == 0) {
            return Ok(Self { offset: 0, count: 0, end: 0, dimensions });
        }

        let (mut used, mut count) = (0_usize, 1_usize);
        for &(len, stride) in given.iter().rev().filter(|&&(len, _)| len > 1) {
            count = count.checked_mul(len).ok_or(TOO_LARGE)?;
            match used.checked_sub(1).map(|last| &mut dimensions[last]) {
                Some((inner, step)) if inner.checked_mul(*step) == Some(stride) => *inner *= len,
                _ => (dimensions[used], used) = ((len, stride), used + 1),
            }
        }
        // Nearly all views have their shortest stride last, and need no sorting.
        let reach = reach(&dimensions[..used]).or_else(|_| {
            let mut by_stride = dimensions;
            by_stride[..used].sort_unstable_by_key(|&(_, stride)| stride);
            reach(&by_stride[..used])
        })?;
        let end =
            reach.checked_add(offset).and_then(|last| last.checked_add(1)).ok_or(TOO_LARGE)?;
        Ok(Self { offset, count, end, dimensions })
    }

    #[inline]
    fn contiguous(&self) -> Option<std::ops::Range<usize>> {
        (self.count == 0 || self.dimensions[0] == (self.count, 1)).then_some(self.offset..self.end)
    }

    /// Cuts `count` elements from `first` on into runs along the fastest dimension, and gives each
    /// one's place in the buffer and its length.
    #[inline(always)]
    fn runs(&self, mut first: usize, count: usize, mut each: impl FnMut(usize, usize)) {
        let (end, [(row, step), (rows, pitch), ..]) = (first + count, self.dimensions);
        while first < end {
            // Only the start of each plane takes divisions.
            let (mut at, mut index, mut rest) = (self.offset, [0; 2], first);
            for (axis, &(len, stride)) in self.dimensions.iter().enumerate() {
                if rest == 0 {
                    break;
                }
                index.get_mut(axis).into_iter().for_each(|index| *index = rest % len);
                (at, rest) = (at + rest % len * stride, rest / len);
            }
            let [mut column, first_row] = index;
            for _ in first_row..rows {
                let len = (row - column).min(end - first);
                each(at, len);
                (first, at, column) = (first + len, (at - column * step).wrapping_add(pitch), 0);
                if first == end {
                    return;
                }
            }
        }
    }
}

/// How far the last element is from the first, if each stride steps over all before it.
#[inline]
fn reach(dimensions: &[(usize, usize)]) -> Result<usize, &'static str> {
    dimensions.iter().try_fold(0, |reach, &(len, stride)| {
        if stride <= reach {
            return Err("has strides that overlap");
        }
        stride.checked_mul(len - 1).and_then(|more| more.checked_add(reach)).ok_or(TOO_LARGE)
    })
}

const TOO_LARGE: &str = "has a size that overflows";

impl<B: Buffer> Buffer for Strided<B> {
    type Element = B::Element;

    fn element_count(&self) -> usize {
        self.layout.as_ref().map_or(0, |layout| layout.count)
    }

    fn contiguous(&self) -> Option<&[B::Element]> {
        self.buffer.contiguous()?.get(self.layout.as_ref().ok()?.contiguous()?)
    }

    fn check(&self) -> Result<(), Error> {
        let refuse = |problem: &str| Err(Error::argument(format!("the strided view {problem}")));
        match (&self.layout, self.buffer.contiguous().map(<[_]>::len)) {
            (Err(problem), _) => refuse(problem),
            (_, None) => refuse("is of a buffer that is not contiguous"),
            (Ok(Layout { end, .. }), Some(len)) if *end > len => {
                refuse(&format!("needs {end} elements, and its buffer has {len}"))
            }
            _ => self.buffer.check(),
        }
    }

    fn pack(&self, first: usize, mut bytes: &mut [u8]) {
        let (Ok(layout), Some(elements)) = (&self.layout, self.buffer.contiguous()) else { return };
        let (size, step) = (size_of::<B::Element>().max(1), layout.dimensions[0].1);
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
    }
}

impl<B: BufferMut> BufferMut for Strided<B> {
    fn contiguous_mut(&mut self) -> Option<&mut [B::Element]> {
        self.buffer.contiguous_mut()?.get_mut(self.layout.as_ref().ok()?.contiguous()?)
    }

    fn unpack(&mut self, first: usize, mut bytes: &[u8]) {
        let (Ok(layout), Some(elements)) = (&self.layout, self.buffer.contiguous_mut()) else {
            return;
        };
        let (size, step) = (size_of::<B::Element>().max(1), layout.dimensions[0].1);
        layout.runs(first, bytes.len() / size, |at, len| {
            let run = bytes.split_off(..len * size).unwrap_or_default();
            if step == 1 {
                return match writable_bytes(&mut elements[at..at + len]) {
                    Some(room) => room.copy_from_slice(run),
                    None => elements.unpack(at, run),
                };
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
    }
}
