//! The one seam through which the engine reaches a caller's buffers.

use crate::element::{Element, normalised};
use crate::kernel;

/// Elements that the engine may not touch directly, and stages a segment at a time.
pub(crate) trait Packed {
    /// Copies out the elements from `first` on, as many as fill `segment`.
    fn pack(&self, first: usize, segment: &mut [u8]);

    /// Copies `segment` into the elements from `first` on.
    fn unpack(&mut self, first: usize, segment: &[u8]);
}

pub(crate) enum Source<'a> {
    Plain(&'a [u8]),
    /// The output holds the input.
    InPlace,
}

pub(crate) enum Sink<'a> {
    Plain(&'a mut [u8]),
    Packed(&'a mut dyn Packed),
}

impl<'a> Source<'a> {
    #[inline]
    pub fn of<T: Element>(elements: &'a [T]) -> Self {
        Self::Plain(bytemuck::cast_slice(elements))
    }
}

impl<'a> Sink<'a> {
    /// Plain if any bytes make a valid `T`, and otherwise checked on the way in.
    #[inline]
    pub fn of<T: Element>(elements: &'a mut &mut [T]) -> Self {
        if kernel::writable_bytes(elements).is_none() && !elements.is_empty() {
            return Self::Packed(elements);
        }
        Self::Plain(kernel::writable_bytes(elements).unwrap_or_default())
    }
}

impl<T: Element> Packed for &mut [T] {
    fn pack(&self, first: usize, segment: &mut [u8]) {
        segment.copy_from_slice(&bytemuck::cast_slice(&self[first..])[..segment.len()]);
    }

    fn unpack(&mut self, first: usize, segment: &[u8]) {
        let arrived = segment.chunks_exact(size_of::<T>().max(1)).map(normalised);
        self[first..].iter_mut().zip(arrived).for_each(|(element, value)| *element = value);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stray_byte_never_reaches_a_bool() {
        let mut flags = [true; 4];
        let mut view = &mut flags[..];
        let Sink::Packed(sink) = Sink::of(&mut view) else { panic!("bool is checked") };
        sink.unpack(1, &[0, 1, 200]);
        assert_eq!(flags.map(u8::from), [1, 0, 1, 0]);
    }
}
