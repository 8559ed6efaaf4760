//! A layout's elements as a few two-dimensional copies, since each copy costs microseconds.

use crate::buffer::Layout;
use std::ops::Range;

/// Equal runs of bytes at regular steps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rows {
    /// Where the first starts.
    pub start: usize,
    /// The bytes in each.
    pub width: usize,
    /// From the start of one to that of the next. It is at least the width.
    pub pitch: usize,
    /// How many there are: at least one.
    pub count: usize,
}

impl Rows {
    /// Those of some elements of `size` bytes, each with where it goes when they are packed.
    pub(super) fn of(layout: &Layout, part: &Range<usize>, size: usize) -> Vec<(Self, usize)> {
        let (mut all, mut packed) = (Vec::<(Self, usize)>::new(), 0);
        layout.runs(part.start, part.len(), |at, len| {
            let (width, pitch, count) = match layout.step() {
                1 => (len * size, len * size, 1),
                step => (size, step * size, len),
            };
            let rows = Self { start: at * size, width, pitch, count };
            match all.last_mut().and_then(|(last, _)| Some((last.joined(rows)?, last))) {
                Some((both, last)) => *last = both,
                None => all.push((rows, packed)),
            }
            packed += len * size;
        });
        all
    }

    fn joined(self, next: Self) -> Option<Self> {
        let distance = next.start.checked_sub(self.start)?;
        let pitch = if self.count == 1 { distance } else { self.pitch };
        let follows = pitch >= self.width && distance == self.count * pitch;
        (follows && (next.width, next.count) == (self.width, 1)).then_some(Self {
            pitch,
            count: self.count + 1,
            ..self
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_whole_rows_of_a_matrix_are_one_copy() {
        let layout = Layout::new(2, &[(100, 10), (3, 1)]).unwrap();
        let rows = |start, width, pitch, count| Rows { start, width, pitch, count };
        assert_eq!(
            Rows::of(&layout, &(1..298), 4),
            [(rows(12, 8, 8, 1), 0), (rows(48, 12, 40, 98), 8), (rows(3968, 4, 4, 1), 1184)]
        );
    }
}
