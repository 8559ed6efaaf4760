//! The messages between two ranks on one lane.
//!
//! Either rank may dial, so that neither waits for the other to send. If both do, they move over
//! to the connection that the lower rank dialled: on a shared one, acknowledgements ride with the
//! data. Frames are numbered so that the move keeps their order.

use super::connection::{Broken, Connection, Frame};
use crate::Header;

const LOWER: usize = 0;
const HIGHER: usize = 1;

#[derive(Default)]
pub(super) struct Link {
    /// By which rank dialled.
    connections: [Option<Connection>; 2],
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

    pub fn is_connected(&self) -> bool {
        self.connections.iter().any(Option::is_some)
    }

    pub fn has_heard(&self) -> bool {
        self.heard
    }

    pub fn backlog(&self) -> impl Iterator<Item = usize> {
        self.connections.iter().flatten().flat_map(Connection::backlog)
    }

    pub fn is_backlogged(&self) -> bool {
        self.backlog().next().is_some()
    }

    pub fn write(&mut self, header: Header, payload: &[u8]) -> Result<(), Broken> {
        let frame =
            Frame { header, number: self.sent, len: payload.len() as u32, padding: [0; 40] };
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
                    if index == LOWER {
                        self.connections[HIGHER].take_if(|spare| spare.backlog().next().is_none());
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

    pub fn payload(&self) -> &[u8] {
        let holder = self.arrived.and_then(|index| self.connections[index].as_ref());
        holder.map_or(&[], Connection::payload)
    }

    pub fn release(&mut self) {
        if let Some(holder) = self.arrived.take().and_then(|i| self.connections[i].as_mut()) {
            holder.release();
            self.released = self.released.wrapping_add(1);
        }
    }
}
