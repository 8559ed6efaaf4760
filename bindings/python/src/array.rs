//! A borrowed array of any layout, as a buffer of bytes in row-major order.
//!
//! Unlike a `Strided` view, its strides may be negative or zero, and it owns nothing between them.

use pyo3::prelude::*;
use raben::device::{Cuda, Device, Site};
use raben::op::Type;
use raben::{Buffer, BufferMut, Error};
use std::ops::Range;

pub struct Array {
    pub start: *mut u8,
    pub len: usize,
    pub element: Option<Type>,
    pub element_size: usize,
    pub is_writable: bool,
    /// The bytes that lie side by side.
    pub run: usize,
    /// The length and the stride of each axis outside that, the fastest first.
    pub axes: Vec<(usize, isize)>,
    /// The only way to its bytes, if they are on a GPU.
    pub device: Option<Box<Device<u8, Cuda>>>,
    /// What keeps the memory alive, for a call that outlasts its caller.
    pub _keeper: Option<Py<PyAny>>,
}

// SAFETY: the memory belongs to no thread, and is lent for as long as a call lasts.
unsafe impl Send for Array {}

impl Array {
    /// An axis with no stride follows on from those after it.
    #[inline]
    pub fn new(
        start: *mut u8,
        element_size: usize,
        given: impl DoubleEndedIterator<Item = (usize, Option<isize>)>,
    ) -> Self {
        let (mut len, mut run, mut axes) = (element_size, element_size, Vec::new());
        for (count, stride) in given.rev().filter(|&(count, _)| count != 1) {
            len = len.saturating_mul(count);
            match stride.filter(|&stride| stride != run as isize || !axes.is_empty()) {
                Some(stride) => axes.push((count, stride)),
                None => run *= count,
            }
        }
        axes.retain(|_| len > 0);
        Self {
            start,
            len,
            element: None,
            element_size,
            is_writable: false,
            run,
            axes,
            device: None,
            _keeper: None,
        }
    }

    /// The same array, at an address that is a CUDA device's. `None` if a stride is not positive.
    pub fn on_cuda(self, stream: usize) -> Option<Self> {
        let axis =
            |&(count, stride): &(usize, isize)| (stride > 0).then_some((count, stride as usize));
        let run = [Some((self.run.min(self.len), 1))];
        let axes: Vec<_> = self.axes.iter().rev().map(axis).chain(run).collect::<Option<_>>()?;
        // SAFETY: the exporter has lent the array's span, and the stream is never destroyed.
        let memory = unsafe { Cuda::from_raw(self.start.addr() as u64, self.span().len(), stream) };
        Some(Self { device: Some(Box::new(Device::strided(memory, 0, &axes))), ..self })
    }

    /// Whether two of its elements may share a byte.
    pub fn overlaps_itself(&self) -> bool {
        let mut axes: Vec<_> =
            self.axes.iter().map(|&(count, stride)| (stride.unsigned_abs(), count)).collect();
        axes.sort_unstable();
        axes.iter()
            .try_fold(self.run, |reach, &(stride, count)| {
                (stride >= reach).then(|| reach + stride * (count - 1))
            })
            .is_none()
    }

    /// It may be wrong only for arrays that interleave in an irregular way.
    #[inline]
    pub fn overlaps(&self, other: &Self) -> bool {
        let [own, theirs] = [self.span(), other.span()];
        own.start.max(theirs.start) < own.end.min(theirs.end) && !self.interleaves(other)
    }

    /// Whether some stride cuts memory into rows, of which the two have different columns.
    fn interleaves(&self, other: &Self) -> bool {
        let keeps_apart = |pitch: usize| {
            let [own, theirs] = [self, other].map(|array| {
                let inner =
                    array.axes.iter().filter(|axis| !axis.1.unsigned_abs().is_multiple_of(pitch));
                let span = span(array.start.addr(), array.run, inner);
                (span.start % pitch, span.len())
            });
            let gap = (theirs.0 + pitch - own.0) % pitch;
            gap >= own.1 && gap + theirs.1 <= pitch
        };
        self.axes
            .iter()
            .chain(&other.axes)
            .map(|axis| axis.1.unsigned_abs())
            .any(|pitch| pitch > 0 && keeps_apart(pitch))
    }

    #[inline]
    fn span(&self) -> Range<usize> {
        span(self.start.addr(), self.run.min(self.len), self.axes.iter())
    }

    /// Gives each run's address, and its place among the `len` bytes from `first` on.
    #[inline(always)]
    fn runs(&self, first: usize, len: usize, mut each: impl FnMut(*mut u8, Range<usize>)) {
        let (mut done, (count, stride)) = (0, self.axes.first().copied().unwrap_or((1, 0)));
        while done < len {
            let (mut rest, within) = ((first + done) / self.run, (first + done) % self.run);
            let (mut at, left) = (self.start, count - rest % count);
            for &(count, stride) in &self.axes {
                (at, rest) = (at.wrapping_offset((rest % count) as isize * stride), rest / count);
            }
            let whole = if within == 0 { left.min((len - done) / self.run) } else { 0 };
            if whole == 0 {
                let part = (self.run - within).min(len - done);
                each(at.wrapping_add(within), done..done + part);
                done += part;
            }
            // A length that the compiler knows turns each copy into one move.
            let mut row = |run: usize| {
                (0..whole).for_each(|index| {
                    each(
                        at.wrapping_offset(index as isize * stride),
                        done + index * run..done + (index + 1) * run,
                    )
                })
            };
            match self.run {
                2 => row(2),
                4 => row(4),
                8 => row(8),
                run => row(run),
            }
            done += whole * self.run;
        }
    }
}

#[inline]
fn span<'a>(
    start: usize,
    run: usize,
    axes: impl Iterator<Item = &'a (usize, isize)>,
) -> Range<usize> {
    axes.map(|&(count, stride)| (count - 1) as isize * stride).fold(
        start..start + run,
        |span, reach| {
            span.start.wrapping_add_signed(reach.min(0))..span.end.wrapping_add_signed(reach.max(0))
        },
    )
}

impl Buffer for Array {
    type Element = u8;

    #[inline]
    fn element_count(&self) -> usize {
        self.len
    }

    #[inline]
    fn contiguous(&self) -> Option<&[u8]> {
        (self.axes.is_empty() && self.device.is_none()).then(|| {
            if self.len == 0 {
                &[][..]
            } else {
                // SAFETY: with no axes, the exporter has lent these bytes.
                unsafe { std::slice::from_raw_parts(self.start, self.len) }
            }
        })
    }

    #[inline]
    fn check(&self) -> Result<(), Error> {
        self.device.as_ref().map_or(Ok(()), Buffer::check)
    }

    fn may_wait(&self) -> bool {
        self.device.is_some()
    }

    fn settle(&self) -> Result<(), Error> {
        self.device.as_ref().map_or(Ok(()), Buffer::settle)
    }

    fn site(&self) -> Option<Site<'_>> {
        self.device.as_ref()?.site()
    }

    fn pack(&self, first: usize, bytes: &mut [u8]) -> Result<(), Error> {
        if let Some(device) = &self.device {
            return device.pack(first, bytes);
        }
        assert!(first + bytes.len() <= self.len);
        // SAFETY: each run is within the array, and each place within `bytes`.
        self.runs(first, bytes.len(), |run, place| unsafe {
            run.copy_to_nonoverlapping(bytes.as_mut_ptr().add(place.start), place.end - place.start)
        });
        Ok(())
    }
}

impl BufferMut for Array {
    #[inline]
    fn contiguous_mut(&mut self) -> Option<&mut [u8]> {
        (self.axes.is_empty() && self.device.is_none() && self.is_writable).then(|| {
            if self.len == 0 {
                &mut [][..]
            } else {
                // SAFETY: as for `contiguous`, and the exporter lets them be written.
                unsafe { std::slice::from_raw_parts_mut(self.start, self.len) }
            }
        })
    }

    fn unpack(&mut self, first: usize, bytes: &[u8]) -> Result<(), Error> {
        assert!(first + bytes.len() <= self.len);
        // Such an array is accepted only on a rank that gets no result.
        if !self.is_writable {
            return Ok(());
        } else if let Some(device) = &mut self.device {
            return device.unpack(first, bytes);
        }
        // SAFETY: as for `pack`.
        self.runs(first, bytes.len(), |run, place| unsafe {
            run.copy_from_nonoverlapping(bytes.as_ptr().add(place.start), place.end - place.start)
        });
        Ok(())
    }
}
