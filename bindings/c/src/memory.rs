//! A C caller's pointer and length, as a buffer.

use crate::communicator::OnCuda;
use crate::status::{Problem, argument, faulty};
use raben::device::{Cuda, Device};
use raben::{Buffer, BufferMut};
use std::ffi::c_void;
use std::ptr::NonNull;

#[derive(Clone, Copy)]
pub struct Memory {
    start: NonNull<u8>,
    len: usize,
}

impl Memory {
    #[inline(always)]
    pub fn new(start: *const c_void, len: usize, name: &str) -> Result<Self, Problem> {
        match (NonNull::new(start.cast_mut().cast()), len) {
            (None, 1..) => Err(faulty(name, "pointer is null")),
            _ if len > isize::MAX as usize => Err(faulty(name, "has a size that overflows")),
            (start, len) => Ok(Self { start: start.unwrap_or(NonNull::dangling()), len }),
        }
    }

    #[inline(always)]
    pub fn keep_apart(self, output: Self) -> Result<(), Problem> {
        let [from, to] = [self, output].map(|memory| memory.start.addr().get());
        match from.max(to) < from.saturating_add(self.len).min(to.saturating_add(output.len)) {
            true => Err(argument("the input and the output overlap")),
            false => Ok(()),
        }
    }

    #[inline(always)]
    pub unsafe fn bytes(self) -> &'static [u8] {
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.len) }
    }

    #[inline(always)]
    pub unsafe fn bytes_mut(self) -> &'static mut [u8] {
        unsafe { std::slice::from_raw_parts_mut(self.start.as_ptr(), self.len) }
    }

    /// On a device or on the host, as the communicator has been told.
    pub unsafe fn input(self, cuda: Option<OnCuda>) -> Box<dyn Buffer<Element = u8>> {
        match cuda.filter(|cuda| cuda.sides[0]) {
            Some(cuda) => Box::new(unsafe { self.on(cuda) }),
            None => Box::new(unsafe { self.bytes() }),
        }
    }

    pub unsafe fn output(self, cuda: Option<OnCuda>) -> Box<dyn BufferMut<Element = u8>> {
        match cuda.filter(|cuda| cuda.sides[1]) {
            Some(cuda) => Box::new(unsafe { self.on(cuda) }),
            None => Box::new(unsafe { self.bytes_mut() }),
        }
    }

    unsafe fn on(self, cuda: OnCuda) -> Device<u8, Cuda> {
        Device::new(unsafe {
            Cuda::from_raw(self.start.addr().get() as u64, self.len, cuda.stream)
        })
    }
}
