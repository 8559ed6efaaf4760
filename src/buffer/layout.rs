//! Where the elements of a strided view lie.

use crate::Error;

const MAX_DIMENSIONS: usize = 8;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Layout {
    offset: usize,
    count: usize,
    /// One past the furthest element.
    end: usize,
    /// Lengths and strides, the fastest first, merged where they can be.
    dimensions: [(usize, usize); MAX_DIMENSIONS],
}

impl Layout {
    #[inline(always)]
    pub fn new(offset: usize, given: &[(usize, usize)]) -> Result<Self, &'static str> {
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

    /// Refuses one that could not be made, or that reaches past `len` elements.
    #[inline]
    pub fn check(made: &Result<Self, &str>, len: usize) -> Result<(), Error> {
        match made {
            Err(problem) => Err(Error::argument(format_args!("the strided view {problem}"))),
            Ok(Self { end, .. }) if *end > len => Err(Error::argument(format_args!(
                "the strided view needs {end} elements, and its buffer has {len}"
            ))),
            Ok(_) => Ok(()),
        }
    }

    #[inline]
    pub fn count(&self) -> usize {
        self.count
    }

    /// From one element of a run to the next.
    #[inline]
    pub fn step(&self) -> usize {
        self.dimensions[0].1
    }

    #[inline]
    pub fn contiguous(&self) -> Option<std::ops::Range<usize>> {
        (self.count == 0 || self.dimensions[0] == (self.count, 1)).then_some(self.offset..self.end)
    }

    /// Cuts `count` elements from `first` on into runs along the fastest dimension, and gives each
    /// one's place in the buffer and its length.
    #[inline(always)]
    pub fn runs(&self, mut first: usize, count: usize, mut each: impl FnMut(usize, usize)) {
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
