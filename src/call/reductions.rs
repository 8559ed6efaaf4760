//! Allreduce, reduce, and the barrier that is an allreduce of nothing.

use super::{Call, Parts, call};
use crate::engine::{Data, Operation, Place};
use crate::op::{BitOr, Operator};
use crate::signature::{Kind, Signature};
use crate::{Buffer, BufferMut, Buffers, Error};

/// Every rank gets the element-wise reduction of all ranks' inputs.
pub struct Allreduce<B: Buffers, O> {
    parts: Parts<B, O>,
    kind: Kind,
}

/// The root gets the element-wise reduction of all ranks' inputs. On the other ranks nothing is
/// written, and the output may be empty.
pub struct Reduce<B: Buffers, O> {
    parts: Parts<B, O>,
    root: usize,
}

/// Ends once every rank has begun it.
pub struct Barrier(Allreduce<[u8; 0], BitOr>, ());

impl<I: Buffer, R: BufferMut<Element = I::Element>, O: Operator<I::Element>> Allreduce<(I, R), O> {
    /// From `input` to `output`.
    pub fn new(input: I, output: R, operator: O) -> Self {
        Self { parts: Parts::new((input, output), operator), kind: Kind::Allreduce }
    }
}

impl<B: BufferMut, O: Operator<B::Element>> Allreduce<B, O> {
    /// The result replaces `values`.
    pub fn in_place(values: B, operator: O) -> Self {
        Self::on_behalf_of(Kind::Allreduce, values, operator)
    }

    /// Errors show it as part of another call.
    pub(crate) fn on_behalf_of(kind: Kind, values: B, operator: O) -> Self {
        Self { parts: Parts::new(values, operator), kind }
    }
}

impl<B: Buffers, O: Operator<B::Element>> Operation for Allreduce<B, O> {
    #[inline]
    fn signature(&self, place: Place) -> Result<Signature, Error> {
        self.parts.signature(self.kind, self.parts.len(true)?, 0, place)
    }

    #[inline]
    fn data(&mut self, _: usize) -> Data<'_> {
        self.parts.data(true)
    }
}

call!(Allreduce<B, O>);

impl<I: Buffer, R: BufferMut<Element = I::Element>, O: Operator<I::Element>> Reduce<(I, R), O> {
    /// From `input` to the root's `output`.
    pub fn new(input: I, output: R, operator: O, root: usize) -> Self {
        Self { parts: Parts::new((input, output), operator), root }
    }
}

impl<B: BufferMut, O: Operator<B::Element>> Reduce<B, O> {
    /// The result replaces the root's `values`.
    pub fn in_place(values: B, operator: O, root: usize) -> Self {
        Self { parts: Parts::new(values, operator), root }
    }
}

impl<B: Buffers, O: Operator<B::Element>> Operation for Reduce<B, O> {
    #[inline]
    fn signature(&self, place: Place) -> Result<Signature, Error> {
        let len = self.parts.len(place.rank == self.root)?;
        self.parts.signature(Kind::Reduce, len, self.root, place)
    }

    #[inline]
    fn data(&mut self, rank: usize) -> Data<'_> {
        self.parts.data(rank == self.root)
    }
}

call!(Reduce<B, O>);

impl Barrier {
    /// A barrier.
    pub fn new() -> Self {
        Self(Allreduce::on_behalf_of(Kind::Barrier, [], BitOr), ())
    }
}

impl Default for Barrier {
    fn default() -> Self {
        Self::new()
    }
}

impl Operation for Barrier {
    fn signature(&self, place: Place) -> Result<Signature, Error> {
        self.0.signature(place)
    }

    fn data(&mut self, rank: usize) -> Data<'_> {
        self.0.data(rank)
    }
}

impl Call for Barrier {
    type Buffers = ();

    fn buffers(&mut self) -> &mut () {
        &mut self.1
    }

    fn into_buffers(self) {}
}
