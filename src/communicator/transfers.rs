//! The blocking messages between two ranks.

use super::Communicator;
use crate::call::{Receive, Send, SendReceive};
use crate::{Buffer, BufferMut, Element, Error};

/// Messages between two ranks. A receive takes the earliest message from its peer that has its tag.
impl Communicator {
    /// Sends `values` to rank `to`. A long message may wait until that rank receives or waits.
    pub fn send(
        &mut self,
        values: &(impl Buffer + Sync + ?Sized),
        to: usize,
        tag: u32,
    ) -> Result<(), Error> {
        self.run(Send::new(values, to, tag)).map(drop)
    }

    /// Writes a message from rank `from` to the start of `values`, and returns its length.
    pub fn receive(
        &mut self,
        values: &mut (impl BufferMut + ?Sized),
        from: usize,
        tag: u32,
    ) -> Result<usize, Error> {
        self.run(Receive::new(values, from, tag)).map(|received| received.len)
    }

    /// Like [`receive`](Self::receive), from whichever rank. Returns the length and that rank.
    pub fn receive_any(
        &mut self,
        values: &mut (impl BufferMut + ?Sized),
        tag: u32,
    ) -> Result<(usize, usize), Error> {
        self.run(Receive::from_any(values, tag)).map(|received| (received.len, received.from))
    }

    /// A [`send`](Self::send) and a [`receive`](Self::receive) at the same time.
    pub fn sendrecv<T: Element>(
        &mut self,
        input: &(impl Buffer<Element = T> + Sync + ?Sized),
        to: usize,
        output: &mut (impl BufferMut<Element = T> + ?Sized),
        from: usize,
        tag: u32,
    ) -> Result<usize, Error> {
        self.run(SendReceive::new(input, to, output, from, tag)).map(|received| received.len)
    }
}
