//! The blocking collectives on whole vectors.

use super::Communicator;
use super::shorthand::blocking;
use crate::call::{Allreduce, Barrier, Broadcast, Exscan, Reduce, Scan};
use crate::op::Operator;
use crate::{Buffer, BufferMut, Element, Error};

/// Collectives on whole vectors. A plain name works in place, and `_into` from an input to an
/// output. A buffer that a rank has no use for may be empty.
impl Communicator {
    blocking! {
        /// Replaces `values`, on every rank, by the element-wise reduction of all ranks' values.
        allreduce(values; operator: impl Operator<T>) = Allreduce::in_place(values, operator);
        /// Writes the element-wise reduction of all ranks' inputs to `output`, on every rank.
        allreduce_into(input, output; operator: impl Operator<T>) =
            Allreduce::new(input, output, operator);

        /// Replaces the root's `values` by the element-wise reduction of all ranks' values. The
        /// other ranks' values stay as they were.
        reduce(values; operator: impl Operator<T>, root: usize) =
            Reduce::in_place(values, operator, root);
        /// Writes the element-wise reduction of all ranks' inputs to the root's `output`.
        reduce_into(input, output; operator: impl Operator<T>, root: usize) =
            Reduce::new(input, output, operator, root);

        /// Replaces every rank's `values` by the root's.
        broadcast(values; root: usize) = Broadcast::in_place(values, root);
        /// Writes the root's `input` to `output`, on every rank.
        broadcast_into(input, output; root: usize) = Broadcast::new(input, output, root);

        /// Replaces `values` by the reduction of those of the ranks up to this one, and its own.
        scan(values; operator: impl Operator<T>) = Scan::in_place(values, operator);
        /// Like [`scan`](Self::scan), from `input` to `output`.
        scan_into(input, output; operator: impl Operator<T>) = Scan::new(input, output, operator);

        /// Replaces `values` by the reduction of those of the ranks below this one. On rank 0 they
        /// stay as they were.
        exscan(values; operator: impl Operator<T>) = Exscan::in_place(values, operator);
        /// Like [`exscan`](Self::exscan), from `input` to `output`.
        exscan_into(input, output; operator: impl Operator<T>) =
            Exscan::new(input, output, operator);
    }

    /// Returns once every rank has called it.
    pub fn barrier(&mut self) -> Result<(), Error> {
        self.run(Barrier::new())
    }
}
