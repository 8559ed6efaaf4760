//! A segment's three buffers, as a table, so that finding a span takes no branch.

#![allow(unsafe_code)]

use crate::kernel::Bytes;
use raben_algorithms::Buffer;
use std::cell::Cell;
use std::marker::PhantomData;
use std::ops::Range;
use std::slice;

/// Lends plain slices, which exclude each other as usual.
pub(super) struct Memory<'a>(Overlapping<'a>);

/// Lends operands and results together, which may be the same bytes.
pub(super) struct Overlapping<'a> {
    /// By buffer. In place, the first two are the same.
    starts: [*mut u8; 3],
    lengths: [usize; 3],
    borrow: PhantomData<&'a mut [u8]>,
}

impl<'a> Memory<'a> {
    /// There is no `input` in place.
    #[inline(always)]
    pub fn new(input: Option<&'a [u8]>, output: &'a mut [u8], scratch: &'a mut [u8]) -> Self {
        let output = (output.as_mut_ptr(), output.len());
        let input = input.map_or(output, |input| (input.as_ptr().cast_mut(), input.len()));
        Self(Overlapping {
            starts: [input.0, output.0, scratch.as_mut_ptr()],
            lengths: [input.1, output.1, scratch.len()],
            borrow: PhantomData,
        })
    }

    #[inline(always)]
    pub fn read(&self, buffer: Buffer, bytes: Range<usize>) -> &[u8] {
        let (start, len) = self.0.find(buffer, bytes);
        // SAFETY: they are in a buffer, and any way to write one needs `&mut self`.
        unsafe { slice::from_raw_parts(start, len) }
    }

    #[inline(always)]
    pub fn write(&mut self, buffer: Buffer, bytes: Range<usize>) -> &mut [u8] {
        let cells = self.0.writable(buffer, bytes);
        // SAFETY: cells may be written, and nothing else is lent while `self` is borrowed.
        unsafe { slice::from_raw_parts_mut(cells.as_ptr().cast_mut().cast(), cells.len()) }
    }

    #[inline(always)]
    pub fn overlapping(&mut self) -> &Overlapping<'_> {
        &self.0
    }
}

impl Overlapping<'_> {
    #[inline(always)]
    pub fn is_empty(&self, buffer: Buffer) -> bool {
        self.lengths[buffer as usize] == 0
    }

    #[inline(always)]
    pub fn readable(&self, buffer: Buffer, bytes: Range<usize>) -> Bytes<'_> {
        let (start, len) = self.find(buffer, bytes);
        // SAFETY: they are in a buffer, which only cells that `self` lends can write meanwhile.
        unsafe { Bytes::from_raw(start, len) }
    }

    #[inline(always)]
    pub fn writable(&self, buffer: Buffer, bytes: Range<usize>) -> &[Cell<u8>] {
        assert!(buffer != Buffer::Input);
        let (start, len) = self.find(buffer, bytes);
        // SAFETY: they are in a buffer that was lent for writing, and no plain slice of it lives.
        unsafe { slice::from_raw_parts(start.cast(), len) }
    }

    #[inline(always)]
    fn find(&self, buffer: Buffer, Range { start, end }: Range<usize>) -> (*mut u8, usize) {
        assert!(start <= end && end <= self.lengths[buffer as usize]);
        (self.starts[buffer as usize].wrapping_add(start), end - start)
    }
}
