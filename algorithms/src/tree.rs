//! The reduction tree: the one order in which operands combine.
//!
//! With p members, q the largest power of two not above p, and r = p - q, the first 2r members
//! combine in adjacent pairs. The q values left are the *core*, and combine in a perfect binary
//! tree. For p = 5 that is `((0+1)+2)+(3+4)`.

use std::ops::Range;

/// A subtree of the reduction tree. It always covers consecutive members.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Node {
    fold: Fold,
    members: Range<usize>,
}

impl Node {
    /// The whole tree over `members` operands, of which there is at least one.
    #[inline]
    pub fn root(members: usize) -> Self {
        Self { fold: Fold::of(members), members: 0..members }
    }

    /// The members under this node.
    #[inline]
    pub fn members(&self) -> Range<usize> {
        self.members.clone()
    }

    /// The left and right subtrees, or `None` at a leaf.
    #[inline]
    pub fn children(&self) -> Option<[Self; 2]> {
        let Range { start, end } = self.members;
        let middle = match end - start {
            0 | 1 => return None,
            2 => start + 1,
            _ => self.fold.members((self.fold.seat(start) + self.fold.seat(end)) / 2).start,
        };
        Some([start..middle, middle..end].map(|members| Self { fold: self.fold, members }))
    }
}

/// The number of combining levels in the tree over `members` operands.
#[inline]
pub fn height(members: usize) -> usize {
    members.next_power_of_two().ilog2() as usize
}

/// The powers of two below `members`: how far apart two are at each hop of a doubling.
pub(crate) fn distances(members: usize) -> impl Iterator<Item = usize> {
    (0..height(members)).map(|level| 1 << level)
}

/// The pairing that brings any number of members down to a power of two of *seats* in the core.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Fold {
    pub seats: usize,
    pub pairs: usize,
}

impl Fold {
    #[inline]
    pub fn of(members: usize) -> Self {
        let seats = 1 << members.ilog2();
        Self { seats, pairs: members - seats }
    }

    #[inline]
    pub fn seat(self, member: usize) -> usize {
        if member < 2 * self.pairs { member / 2 } else { member - self.pairs }
    }

    /// The one or two members that share `seat`.
    #[inline]
    pub fn members(self, seat: usize) -> Range<usize> {
        let first = |seat: usize| seat + seat.min(self.pairs);
        first(seat)..first(seat + 1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn written(node: &Node) -> String {
        match node.children() {
            Some([left, right]) => format!("({}+{})", written(&left), written(&right)),
            None => node.members().start.to_string(),
        }
    }

    #[test]
    fn small_trees_are_the_documented_ones() {
        let trees: Vec<_> = (1..=7).map(|members| written(&Node::root(members))).collect();
        assert_eq!(
            trees,
            [
                "0",
                "(0+1)",
                "((0+1)+2)",
                "((0+1)+(2+3))",
                "(((0+1)+2)+(3+4))",
                "(((0+1)+(2+3))+(4+5))",
                "(((0+1)+(2+3))+((4+5)+6))",
            ]
        );
    }

    #[test]
    fn seats_and_members_are_inverse() {
        for members in 1..70 {
            let fold = Fold::of(members);
            assert!((0..members).all(|member| fold.members(fold.seat(member)).contains(&member)));
            assert_eq!(fold.seat(members), fold.seats);
        }
    }
}
