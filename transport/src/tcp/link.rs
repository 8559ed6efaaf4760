//! The messages between two ranks on one lane.
//!
//! Either rank may dial, so that neither waits for the other to send. If both do, they move over
//! to the connection that the lower rank dialled: on a shared one, acknowledgements ride with the
//! data. Frames are numbered so that the move keeps their order.

use super::connection::{Broken, Connection, Frame};
use super::lines::Lines;
use crate::{Delivery, Header};

const LOWER: usize = 0;
const HIGHER: usize = 1;

#[derive(Default)]
pub(super) struct Link {
    /// By which rank dialled.
    connections: [Option<Connection>; 2],
    /// The other one, once they have moved over.
    pub spare: Option<Connection>,
    sent: u32,
    released: u32,
    /// The connection that holds the message which `receive` returned.
    arrived: Option<usize>,
    /// Whether the peer has been heard from, after which no connection is missing that matters.
    heard: bool,
}

impl Link {
    pub fn attach(&mut self, connection: Connection, dialled_by_lower: bool) {
        self.connections[if dialled_by_lower { LOWER } else { HIGHER }].get_or_insert(connection);
    }

    /// Each connection, with whether the lower rank dialled it.
    pub fn into_connections(self) -> impl Iterator<Item = (Connection, bool)> {
        let [lower, higher] = self.connections;
        lower.map(|it| (it, true)).into_iter().chain(higher.map(|it| (it, false)))
    }

    pub fn connections(&self) -> impl Iterator<Item = &Connection> + Clone {
        self.connections.iter().flatten()
    }

    pub fn shrink(&mut self) {
        self.connections.iter_mut().flatten().for_each(Connection::shrink);
    }

    pub fn is_connected(&self) -> bool {
        self.connections.iter().any(Option::is_some)
    }

    pub fn has_heard(&self) -> bool {
        self.heard
    }

    /// The messages sent, less those released.
    pub fn balance(&self) -> u32 {
        self.sent.wrapping_sub(self.released)
    }

    pub fn backlog(&self) -> impl Iterator<Item = usize> {
        self.connections().flat_map(Connection::backlog)
    }

    pub fn is_backlogged(&self) -> bool {
        self.backlog().next().is_some()
    }

    pub fn write(&mut self, header: Header, payload: &[u8]) -> Result<(), Broken> {
        let frame = Frame::new(header, self.sent, payload.len());
        self.sent = self.sent.wrapping_add(1);
        self.connections.iter_mut().flatten().next().ok_or(Broken::Closed)?.write(&frame, payload)
    }

    pub fn flush(&mut self) -> Result<bool, Broken> {
        self.connections.iter_mut().flatten().try_fold(true, |all, one| Ok(one.flush()? & all))
    }

    pub fn receive(&mut self, expected: usize) -> Result<Option<Header>, Broken> {
        let (mut closed, mut open) = (false, false);
        for index in [LOWER, HIGHER] {
            let Some(connection) = &mut self.connections[index] else { continue };
            match connection.receive(expected) {
                Ok(Some(frame)) if frame.number == self.released => {
                    (self.arrived, self.heard) = (Some(index), true);
                    if index == LOWER && self.connections[HIGHER].is_some() {
                        self.spare =
                            self.connections[HIGHER].take_if(|it| it.backlog().count() == 0);
                    }
                    return Ok(Some(frame.header));
                }
                Ok(_) => open = true,
                Err(Broken::Closed) => closed = true,
                Err(Broken::Malformed) => return Err(Broken::Malformed),
            }
        }
        if closed && !open { Err(Broken::Closed) } else { Ok(None) }
    }

    /// It declines until only one connection is left that the message can come on.
    pub fn deliver(&mut self, header: Header, room: &mut [u8]) -> Result<Delivery, Broken> {
        let (index, connection) = match &mut self.connections {
            [Some(only), None] if self.heard => (LOWER, only),
            [None, Some(only)] if self.heard => (HIGHER, only),
            _ => return Ok(Delivery::Declined),
        };
        let delivery = connection.deliver(&Frame::new(header, self.released, room.len()), room)?;
        if delivery == Delivery::Done {
            self.arrived = Some(index);
            self.release();
        }
        Ok(delivery)
    }

    pub fn payload(&self) -> &[u8] {
        let holder = self.arrived.and_then(|index| self.connections[index].as_ref());
        holder.map_or(&[], Connection::payload)
    }

    pub fn release(&mut self) {
        self.let_go().into_iter().for_each(Connection::release);
    }

    /// Like `release`, but the payload lives on in `spare`.
    pub fn release_to<'a>(&mut self, spare: &'a mut Lines) -> &'a mut [u8] {
        self.let_go().map_or(&mut [], |holder| holder.release_to(spare))
    }

    /// Counts the message that has arrived as released, and returns the connection that holds it.
    fn let_go(&mut self) -> Option<&mut Connection> {
        let holder = self.connections[self.arrived.take()?].as_mut()?;
        self.released = self.released.wrapping_add(1);
        Some(holder)
    }
}
