//! The interface that messages pass through.

use crate::Error;
use std::any::Any;

/// The most bytes in one message.
pub const MAX_MESSAGE: usize = 512 << 10;

/// The messages to one peer that a lane accepts before that peer takes any.
pub const PER_PEER: usize = 8;

/// The bytes to all peers that a lane accepts before they take any, in the messages of any one size.
/// Each counts once for each receiver, and sizes are rounded up to a power of two.
pub const WINDOW: usize = 2 << 20;

/// The messages of one size that a lane accepts even if they overflow the [`WINDOW`]. All sizes
/// together need have no more bytes than twice so many of the longest.
pub const AT_ONCE: usize = 16;

/// Two words that travel with every message. The transport does not look at them.
pub type Header = [u64; 2];

/// Writes an outgoing payload, and may read the messages that have arrived while it does.
pub type Fill<'a> = dyn FnMut(&dyn Inbox, &mut [u8]) + 'a;

/// What came of [`Lane::deliver`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Delivery {
    /// The payload is in place, and the message is released.
    Done,
    /// More has yet to come. Ask again with the same room, and leave that as it is until then.
    Pending,
    /// The message has to be [received](Lane::receive).
    Declined,
}

/// The messages that have arrived.
pub trait Inbox {
    /// The payload whose header [`Lane::receive`] returned, until its release. Otherwise empty.
    fn payload(&self, from: usize) -> &[u8];
}

/// One member's end of ordered messages to and from every other member.
///
/// No method blocks. Messages that are left unread on one lane never hold up another. Here and in
/// errors a peer goes by its place among the members. Payloads keep within [`MAX_MESSAGE`].
pub trait Lane: Inbox + Send + Any {
    /// Sends each of `to`, which all differ, the `len` bytes that `fill` writes. If there is no room,
    /// it returns `false` without calling `fill`, and sends to none.
    fn send_with(
        &mut self,
        to: &[usize],
        header: Header,
        len: usize,
        fill: &mut Fill,
    ) -> Result<bool, Error>;

    /// Like [`send_with`](Self::send_with), for bytes that a transport can take where they lie.
    fn send(&mut self, to: &[usize], header: Header, payload: &[u8]) -> Result<bool, Error> {
        self.send_with(to, header, payload.len(), &mut |_, room| room.copy_from_slice(payload))
    }

    /// Answers the message that has arrived from `peer` with one of the same length, and releases
    /// it. `rewrite` finds the old payload in its slice, and must not look for it in the inbox.
    ///
    /// A transport that can send a payload back from where it lies saves a pass over memory.
    fn reply(&mut self, peer: usize, header: Header, rewrite: &mut Fill) -> Result<bool, Error> {
        reply_with_copy(self, peer, header, rewrite)
    }

    /// The header of the oldest unreleased message from a peer, once all of it has arrived.
    /// `expected` is a guess at the payload's length, and affects only speed.
    fn receive(&mut self, from: usize, expected: usize) -> Result<Option<Header>, Error>;

    /// Moves the oldest message's payload straight to `room`, if it has this header and that length.
    ///
    /// A transport that would first gather it in a buffer of its own saves a pass over memory.
    fn deliver(&mut self, from: usize, header: Header, room: &mut [u8]) -> Result<Delivery, Error> {
        let _ = (from, header, room);
        Ok(Delivery::Declined)
    }

    /// Drops the message that [`receive`](Self::receive) returned, if any, which makes room at its sender.
    fn release(&mut self, from: usize);

    /// Pushes on what was sent, and wakes the peers that sends and releases concern. Returns
    /// whether all of it would now arrive even if this process ended. Call it before any wait.
    fn flush(&mut self) -> Result<bool, Error>;

    /// Adds the peers that may have sent something, so that a reader need not poll them all.
    fn senders(&mut self, found: &mut Vec<usize>) -> Result<(), Error>;

    /// Adds the peers that a refused send or an unfinished flush may be waiting for. Each of them
    /// has yet to take something from this rank.
    fn laggards(&self, found: &mut Vec<usize>);

    /// Stops using a lane that is worth keeping for later, and holds up no peer meanwhile. Returns
    /// the messages that it has sent, less those that it has released. That count wraps.
    ///
    /// If `peers_are_done`, no member will send on it or wait for this one. With `None` it is
    /// dropped as usual.
    fn rest(&mut self, peers_are_done: bool) -> Option<u32> {
        let _ = peers_are_done;
        None
    }

    /// Uses it again. All members must have rested, with counts that add up to 0.
    fn resume(&mut self) {}
}

pub(crate) fn reply_with_copy(
    lane: &mut (impl Lane + ?Sized),
    peer: usize,
    header: Header,
    rewrite: &mut Fill,
) -> Result<bool, Error> {
    let sent = lane.send_with(&[peer], header, lane.payload(peer).len(), &mut |inbox, room| {
        crate::copy(room, inbox.payload(peer));
        rewrite(inbox, room);
    })?;
    if sent {
        lane.release(peer);
    }
    Ok(sent)
}
