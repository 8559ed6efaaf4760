//! A lane over TCP: one link for each peer.

use super::Switchboard;
use super::connection::{Broken, Connection};
use super::lines::Lines;
use super::link::Link;
use crate::split::FarLane;
use crate::transport::place;
use crate::{
    AT_ONCE, Delivery, Error, Fill, Header, Inbox, Lane, LaneId, MAX_MESSAGE, PER_PEER, WINDOW,
};
use rustix::event::{Timespec, poll};
use std::sync::Arc;

/// So many connections are read sooner than they are polled.
const FEW: usize = 2;
/// So many are polled at once, from the stack.
const BATCH: usize = 128;

/// So many peers keep the memory that a message of over so many bytes has taken.
const ROOMY: usize = 64;
const LONG: usize = 64 << 10;

pub(crate) struct TcpLane {
    switchboard: Arc<Switchboard>,
    id: LaneId,
    members: Vec<usize>,
    links: Vec<Link>,
    /// The peers for which bytes wait outside the kernel.
    backlogged: Vec<usize>,
    /// Those whose connections broke under such bytes, which has yet to be reported.
    broken: Vec<(usize, Broken)>,
    has_lost_a_link: bool,
    /// Those that have sent long messages, the latest last.
    roomy: Vec<usize>,
    outgoing: Lines,
}

impl TcpLane {
    pub fn new(switchboard: Arc<Switchboard>, id: LaneId, members: &[usize]) -> Self {
        let (links, members) = (members.iter().map(|_| Link::default()).collect(), members.into());
        let (backlogged, broken, has_lost_a_link, roomy, outgoing) = Default::default();
        Self {
            switchboard,
            id,
            members,
            links,
            backlogged,
            broken,
            has_lost_a_link,
            roomy,
            outgoing,
        }
    }

    /// Like `flush`, and fails only for a peer that the caller is concerned with.
    fn push(&mut self, is_concerned: impl Fn(usize) -> bool) -> Result<bool, Error> {
        self.backlogged.retain(|&rank| {
            self.broken.extend(self.links[rank].flush().err().map(|broken| (rank, broken)));
            self.links[rank].is_backlogged()
        });
        let Some(at) = self.broken.iter().position(|&(rank, _)| is_concerned(rank)) else {
            return Ok(self.backlogged.is_empty());
        };
        let (rank, broken) = self.broken.remove(at);
        Err(self.blame(rank, broken))
    }

    #[cold]
    fn blame(&mut self, rank: usize, broken: Broken) -> Error {
        self.has_lost_a_link = true;
        match broken {
            Broken::Closed if self.id == LaneId::CONTROL => {
                self.switchboard.mark_gone(self.members[rank])
            }
            Broken::Closed => {}
            Broken::Malformed => return Error::Malformed { rank },
        }
        Error::Lost { rank }
    }

    fn retire(&self, peer: usize, connection: Connection, dialled_by_lower: bool) {
        let is_lower = self.switchboard.rank < self.members[peer];
        self.switchboard.lobby.admit(connection.into_socket(), is_lower == dialled_by_lower);
    }

    fn note_long_message(&mut self, from: usize) {
        self.roomy.retain(|&peer| peer != from);
        self.roomy.push(from);
        if self.roomy.len() > ROOMY {
            self.links[self.roomy.remove(0)].shrink();
        }
    }

    fn answer_calls(&mut self) -> Result<(), Error> {
        for (rank, connection) in self.switchboard.answer(self.id)? {
            if let Ok(peer) = place(rank, &self.members) {
                self.links[peer].attach(connection, rank < self.switchboard.rank);
            }
        }
        Ok(())
    }
}

impl FarLane for TcpLane {
    fn has_room(&mut self, to: &[usize]) -> Result<bool, Error> {
        // Slow peers hold up no other, at the price of one message each.
        if self.push(|rank| to.contains(&rank))?
            || !to.iter().any(|&rank| self.links[rank].is_backlogged())
        {
            return Ok(true);
        }
        // The margins are for frames and greetings, which the promised room does not count.
        let backlog = |&rank: &usize| self.links[rank].backlog();
        Ok(self.backlogged.iter().flat_map(backlog).sum::<usize>()
            < 2 * AT_ONCE * MAX_MESSAGE + WINDOW
            && to.iter().all(|rank| backlog(rank).count() <= PER_PEER))
    }

    fn write(&mut self, to: &[usize], header: Header, payload: &[u8]) -> Result<(), Error> {
        for &rank in to {
            if !self.links[rank].is_connected() {
                self.answer_calls()?;
            }
            if !self.links[rank].is_connected() {
                let connection = self.switchboard.dial(self.members[rank], self.id)?;
                let lower = self.switchboard.rank < self.members[rank];
                self.links[rank].attach(connection.ok_or(Error::Lost { rank })?, lower);
            }
            self.links[rank].write(header, payload).map_err(|broken| self.blame(rank, broken))?;
            if self.links[rank].is_backlogged() && !self.backlogged.contains(&rank) {
                self.backlogged.push(rank);
            }
        }
        Ok(())
    }
}

impl Inbox for TcpLane {
    fn payload(&self, from: usize) -> &[u8] {
        self.links[from].payload()
    }
}

impl Lane for TcpLane {
    fn send_with(
        &mut self,
        to: &[usize],
        header: Header,
        len: usize,
        fill: &mut Fill,
    ) -> Result<bool, Error> {
        if !self.has_room(to)? {
            return Ok(false);
        }
        let mut outgoing = std::mem::take(&mut self.outgoing);
        outgoing.grow(len);
        fill(self, &mut outgoing[..len]);
        let written = self.write(to, header, &outgoing[..len]);
        self.outgoing = outgoing;
        written.map(|()| true)
    }

    fn send(&mut self, to: &[usize], header: Header, payload: &[u8]) -> Result<bool, Error> {
        Ok(self.has_room(to)? && self.write(to, header, payload).map(|()| true)?)
    }

    fn reply(&mut self, peer: usize, header: Header, rewrite: &mut Fill) -> Result<bool, Error> {
        if !self.has_room(&[peer])? {
            return Ok(false);
        }
        let mut outgoing = std::mem::take(&mut self.outgoing);
        let payload = self.links[peer].release_to(&mut outgoing);
        rewrite(self, payload);
        let written = self.write(&[peer], header, payload);
        self.outgoing = outgoing;
        written.map(|()| true)
    }

    fn receive(&mut self, from: usize, expected: usize) -> Result<Option<Header>, Error> {
        let mut received = self.links[from].receive(expected);
        // The peer may have sent on a connection of its own, even if it has since closed ours.
        if !self.links[from].has_heard() {
            self.answer_calls()?;
            received = self.links[from].receive(expected);
        }
        if let Some(spare) = self.links[from].spare.take() {
            self.retire(from, spare, false);
        }
        match received.map_err(|broken| self.blame(from, broken)) {
            // That connection may still be on its way, so whether the peer is lost is not known.
            Err(Error::Lost { .. }) if !self.links[from].has_heard() => Ok(None),
            received => received,
        }
    }

    fn deliver(&mut self, from: usize, header: Header, room: &mut [u8]) -> Result<Delivery, Error> {
        self.links[from].deliver(header, room).map_err(|broken| self.blame(from, broken))
    }

    fn release(&mut self, from: usize) {
        if self.links[from].payload().len() > LONG {
            self.note_long_message(from);
        }
        self.links[from].release();
    }

    fn flush(&mut self) -> Result<bool, Error> {
        self.push(|_| true)
    }

    fn senders(&mut self, found: &mut Vec<usize>) -> Result<(), Error> {
        self.answer_calls()?;
        let links = self.links.iter().enumerate();
        let mut rest = links.flat_map(|(rank, link)| link.connections().map(move |it| (rank, it)));
        // One system call spares the reader one for each silent peer.
        while let Some((_, first)) = rest.clone().next() {
            let (mut sockets, mut len) = (std::array::repeat::<_, BATCH>(first.readiness()), 0);
            for (_, connection) in rest.clone().take(BATCH) {
                (sockets[len], len) = (connection.readiness(), len + 1);
            }
            let is_known =
                len > FEW && poll(&mut sockets[..len], Some(&Timespec::default())).is_ok();
            for (socket, (rank, connection)) in sockets.iter().zip(&mut rest) {
                if !is_known || connection.has_unread() || !socket.revents().is_empty() {
                    found.push(rank);
                }
            }
        }
        Ok(())
    }

    fn laggards(&self, found: &mut Vec<usize>) {
        found.extend(&self.backlogged);
    }

    /// A peer that may still send or wait needs the connection drained and ended.
    fn rest(&mut self, peers_are_done: bool) -> Option<u32> {
        let balance = self.links.iter().fold(0, |sum, link| link.balance().wrapping_add(sum));
        (peers_are_done && !self.has_lost_a_link && self.broken.is_empty()).then_some(balance)
    }
}

impl Drop for TcpLane {
    fn drop(&mut self) {
        for (peer, link) in std::mem::take(&mut self.links).into_iter().enumerate() {
            link.into_connections().for_each(|(one, by_lower)| self.retire(peer, one, by_lower));
        }
        self.switchboard.close(self.id);
    }
}
