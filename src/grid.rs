//! Cartesian grids.

use crate::signature::fingerprint;

/// Ranks laid out in a box, with the last dimension running fastest.
///
/// ```
/// use raben::Grid;
///
/// let grid = Grid::balanced(6, &[true, false]);
/// assert_eq!((grid.lengths(), grid.coordinates(3)), (vec![3, 2], vec![1, 1]));
///
/// raben::threads(6, |mut world| {
///     let graph = world.cartesian(&grid)?;
///     let mut around = [9; 4];
///     world.neighbor_allgather_into(&[world.rank()], &mut around, &graph)?;
///     assert!(world.rank() != 0 || around == [4, 2, 9, 1]);
///     Ok(())
/// })?;
/// # Ok::<(), raben::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Grid(Vec<(usize, bool)>);

impl Grid {
    /// With a length for each dimension, and whether it wraps round.
    pub fn new(dimensions: &[(usize, bool)]) -> Self {
        Self(dimensions.into())
    }

    /// Of `ranks` ranks, with lengths that are near each other and do not grow.
    pub fn balanced(ranks: usize, wraps: &[bool]) -> Self {
        let lengths = factors(ranks, wraps.len(), ranks).unwrap_or(vec![ranks; wraps.len()]);
        Self(lengths.into_iter().zip(wraps.iter().copied()).collect())
    }

    /// The length of each dimension.
    pub fn lengths(&self) -> Vec<usize> {
        self.0.iter().map(|&(len, _)| len).collect()
    }

    /// Where a rank lies.
    pub fn coordinates(&self, rank: usize) -> Vec<usize> {
        let at = |axis: usize| rank / self.stride(axis).max(1) % self.0[axis].0.max(1);
        (0..self.0.len()).map(at).collect()
    }

    /// The rank at these coordinates, unless they are over an edge that does not wrap round.
    ///
    /// ```
    /// let grid = raben::Grid::new(&[(3, true), (2, false)]);
    /// assert_eq!([grid.rank(&[-1, 1]), grid.rank(&[0, 2])], [Some(5), None]);
    /// ```
    pub fn rank(&self, coordinates: &[isize]) -> Option<usize> {
        (coordinates.len() == self.0.len()).then_some(())?;
        let mut axes = coordinates.iter().enumerate();
        axes.try_fold(0, |rank, (axis, &places)| self.shift(rank, axis, places))
    }

    /// The rank so many places from `rank` along an axis, unless that is over the edge.
    pub fn shift(&self, rank: usize, axis: usize, places: isize) -> Option<usize> {
        let &(len, wraps) = self.0.get(axis).filter(|&&(len, _)| len > 0)?;
        (rank / self.stride(0).max(1) < self.0[0].0).then_some(())?;
        let (from, stride) = (self.coordinates(rank)[axis], self.stride(axis));
        let to = from as i128 + places as i128;
        let to = usize::try_from(if wraps { to.rem_euclid(len as i128) } else { to })
            .ok()
            .filter(|&to| to < len)?;
        rank.checked_sub(from * stride)?.checked_add(to.checked_mul(stride)?)
    }

    pub(crate) fn digest(&self) -> u64 {
        fingerprint(self.0.iter().flat_map(|&(len, wraps)| [len as u64, wraps.into()]))
    }

    fn stride(&self, axis: usize) -> usize {
        self.0[axis + 1..].iter().fold(1, |stride, &(len, _)| len.saturating_mul(stride))
    }
}

/// So many factors of `number`, of at most `most`. The largest is as small as can be, and so on.
fn factors(number: usize, count: usize, most: usize) -> Option<Vec<usize>> {
    if number == 1 || count < 2 {
        return (number <= most).then(|| vec![number; count]);
    }
    let small = (1..=number.isqrt()).filter(|&factor| number.is_multiple_of(factor));
    let mut all = small.clone().chain(small.rev().map(|factor| number / factor));
    all.find_map(|first| {
        let rest = (2..=most).contains(&first).then(|| factors(number / first, count - 1, first));
        Some([vec![first], rest??].concat())
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn lengths_are_as_near_as_can_be() {
        let of = |ranks| super::Grid::balanced(ranks, &[false; 3]).lengths();
        let expected = [[0; 3], [1; 3], [7, 1, 1], [5, 2, 2], [7, 2, 2], [11, 4, 2], [16; 3]];
        assert_eq!([0, 1, 7, 20, 28, 88, 4096].map(of), expected);
    }
}
