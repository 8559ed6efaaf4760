//! The arrays and views of `ndarray`, whose elements are taken in their logical order.

use super::{Buffer, BufferMut};
use crate::Error;
use crate::element::{Element, normalised};
use ndarray::{ArrayBase, AxisDescription, Data, DataMut, Dimension, Slice};

impl<T: Element, S: Data<Elem = T> + Send, D: Dimension> Buffer for ArrayBase<S, D, T> {
    type Element = T;

    fn element_count(&self) -> usize {
        self.len()
    }

    fn contiguous(&self) -> Option<&[T]> {
        self.as_slice()
    }

    fn pack(&self, first: usize, bytes: &mut [u8]) -> Result<(), Error> {
        let mut room = bytes.chunks_exact_mut(size_of::<T>().max(1));
        boxes(self.shape(), first, room.len(), |slice| {
            self.slice_each_axis(slice).iter().for_each(|element| {
                room.next()
                    .into_iter()
                    .for_each(|bits| bits.copy_from_slice(bytemuck::bytes_of(element)));
            });
        });
        Ok(())
    }
}

impl<T: Element, S: DataMut<Elem = T> + Send, D: Dimension> BufferMut for ArrayBase<S, D, T> {
    fn contiguous_mut(&mut self) -> Option<&mut [T]> {
        // This makes a shared array its own, whose layout then stays the same throughout the call.
        (**self).as_slice_mut()
    }

    fn unpack(&mut self, first: usize, bytes: &[u8]) -> Result<(), Error> {
        let mut values = bytes.chunks_exact(size_of::<T>().max(1)).map(normalised);
        boxes(self.raw_dim().slice(), first, values.len(), |slice| {
            self.slice_each_axis_mut(slice).iter_mut().for_each(|element| {
                *element = values.next().unwrap_or(*element);
            });
        });
        Ok(())
    }
}

/// Cuts `count` elements from `first` on into a few boxes, each a slice of every axis.
fn boxes(
    shape: &[usize],
    mut first: usize,
    count: usize,
    mut each: impl FnMut(&dyn Fn(AxisDescription) -> Slice),
) {
    let (end, inside) =
        (first + count, |axis: usize| shape.iter().skip(axis + 1).product::<usize>());
    while first < end {
        let fits =
            |&axis: &usize| first.is_multiple_of(inside(axis)) && inside(axis) <= end - first;
        let (cut, index) = ((0..shape.len()).find(fits).unwrap_or(0), |axis: usize| {
            first / inside(axis) % shape[axis]
        });
        let rows =
            shape.get(cut).map_or(1, |len| (len - index(cut)).min((end - first) / inside(cut)));
        each(&|AxisDescription { axis, .. }| match axis.0 {
            axis if axis > cut => Slice::from(..),
            axis => Slice::from(index(axis)..index(axis) + if axis == cut { rows } else { 1 }),
        });
        first += rows * inside(cut);
    }
}
