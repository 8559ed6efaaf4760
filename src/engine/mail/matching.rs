//! Pairs messages with receives: by sender and tag, and then in order.

use super::queues::{Early, Id, Peer, Posted, Queues};
use super::transfer::{Piece, Route, tag_of};
use crate::Error;
use raben_transport::Header;

/// The most bytes of messages that a communicator keeps because it is stuck anyway. As many again are
/// for those that a receive has to get past.
const EARLY: usize = 1 << 30;
/// What keeping a message costs besides its bytes.
const OVERHEAD: usize = 128;

impl Queues {
    #[inline]
    pub fn post_held(&mut self) {
        while let Some(id) = self.held.pop_front() {
            self.post_receive(id);
        }
    }

    pub fn post_receive(&mut self, id: Id) {
        let Route { tag, from, .. } = self.transfers[id].route;
        let (from, known) = (from.and_then(|(from, _)| from), self.peers.len());
        let senders = from.map_or(0..known, |from| from..known.min(from + 1));
        let first_from = |from: usize| {
            let early = &self.peers[from].early;
            let at = early.iter().position(|early| tag_of(early.header) == tag)?;
            Some((early[at].number, from, at))
        };
        let Some((_, from, at)) = senders.filter_map(first_from).min() else {
            let expected = self.transfers[id].route.expected();
            let posted = Posted { tag, number: self.tick(), id, expected };
            return self.engage(from).receives.push_back(posted);
        };
        if let Err(misfit) = self.transfers[id].adopt(from, self.peers[from].early[at].header) {
            return self.end_half(id, Some(&misfit));
        }
        let Some(early) = self.peers[from].early.remove(at) else { return };
        self.early_bytes -= early.header[1] as usize + OVERHEAD;
        if let Err(error) = self.give(id, from, &early.bytes) {
            self.end_half(id, Some(&error));
        }
    }

    /// Returns whether it took the piece. One that no receive is for is kept if there is room and
    /// either a receive has to get past it or `eager` is set.
    pub fn sort(
        &mut self,
        from: usize,
        header: Header,
        piece: &[u8],
        eager: bool,
    ) -> Result<bool, Error> {
        let is_unfinished = |early: &&mut Early| early.bytes.len() < early.header[1] as usize;
        if let Some(early) = self.peer(from).early.back_mut().filter(is_unfinished) {
            let fits = early.bytes.len() + piece.len() <= early.header[1] as usize;
            return fits
                .then(|| early.bytes.extend_from_slice(piece))
                .map(|()| true)
                .ok_or_else(|| malformed(from));
        }
        if self.peers[from].unwanted > 0 {
            return self.discard(from, self.peers[from].unwanted, piece);
        } else if self.peers[from].taker.is_none() {
            self.find_taker(from, header);
        }
        if let Some(taker) = self.peers[from].taker {
            return self.give(taker, from, piece).map(|()| true);
        } else if self.is_closing {
            return self.discard(from, header[1] as usize, piece);
        }

        let is_in_the_way = self.peers[from].is_listened_to() || self.has_open_receives();
        let cost = (header[1] as usize).saturating_add(OVERHEAD);
        if piece.len() as u64 > header[1] {
            return Err(malformed(from));
        } else if is_in_the_way && cost > EARLY.min(2 * EARLY - self.early_bytes) {
            return Err(too_many_early(from));
        } else if !(is_in_the_way || eager && cost <= EARLY.saturating_sub(self.early_bytes)) {
            return Ok(false);
        }
        self.early_bytes += cost;
        let early = Early { number: self.tick(), header, bytes: piece.into() };
        self.peers[from].early.push_back(early);
        Ok(true)
    }

    /// `left` counts the piece and the rest of its message.
    fn discard(&mut self, from: usize, left: usize, piece: &[u8]) -> Result<bool, Error> {
        self.peers[from].unwanted = left.checked_sub(piece.len()).ok_or_else(|| malformed(from))?;
        Ok(true)
    }

    /// The earliest receive with the message's tag, of those that it fits. The others before it fail.
    fn find_taker(&mut self, from: usize, header: Header) {
        loop {
            let first = |peer: &Peer, source| {
                let at = peer.receives.iter().position(|posted| posted.tag == tag_of(header))?;
                Some((peer.receives[at].number, source, at))
            };
            let (source, at) =
                match (first(&self.peers[from], Some(from)), first(&self.anyone, None)) {
                    (Some(named), Some(open)) if open < named => (open.1, open.2),
                    (Some((_, source, at)), _) | (None, Some((_, source, at))) => (source, at),
                    (None, None) => return,
                };
            let Some(Posted { id, .. }) = self.peer(source).receives.remove(at) else { return };
            match self.transfers[id].adopt(from, header) {
                Ok(()) => return self.engage(Some(from)).taker = Some(id),
                Err(misfit) => self.end_half(id, Some(&misfit)),
            }
        }
    }

    /// Hands a receive the next piece of its message.
    fn give(&mut self, id: Id, from: usize, piece: &[u8]) -> Result<(), Error> {
        let place = self.transfers[id].take_piece(from, piece).ok_or_else(|| malformed(from))?;
        self.note_fault(id);
        match place {
            Piece::Earlier => self.engage(Some(from)).taker = Some(id),
            Piece::Last => {
                self.peers[from].taker.take_if(|taker| *taker == id);
                self.end_half(id, None);
            }
        }
        Ok(())
    }

    fn tick(&mut self) -> u64 {
        self.clock += 1;
        self.clock
    }
}

fn malformed(rank: usize) -> Error {
    raben_transport::Error::Malformed { rank }.into()
}

pub(super) fn too_many_early(from: usize) -> Error {
    let reason = format!(
        "over 1 GiB has come that no receive is waiting for, the latest from rank {from}: start those receives first"
    );
    Error::Unsupported { reason }
}
