//! The algorithms, one a file, and the phases that they share.
//!
//! In the costs, p is the number of ranks, k is log2(p) rounded down, and n is the vector's length.

pub(crate) mod direct;
pub(crate) mod direct_scatter;
mod fold;
mod halving;
pub(crate) mod hosts;
pub(crate) mod rabenseifner;
pub(crate) mod recursive_doubling;
pub(crate) mod ring;
pub(crate) mod trees;

use crate::builder::Builder;
use crate::group::{Group, Vector};

/// Leaves the reduction of a group of two or more in every member's target.
pub(crate) type Allreduce = fn(&mut Builder, Group, Vector);

/// Leaves the reduction of a group of two or more in the target of the given member.
pub(crate) type Reduce = fn(&mut Builder, Group, Vector, usize);
