//! Pairs messages with receives: by sender and tag, and then in order.

use super::transfer::Transfer;
use crate::Error;
use raben_transport::Header;
use std::collections::VecDeque;

/// The most bytes of messages that a communicator keeps for receives that have yet to come.
const EARLY: usize = 1 << 30;
/// What keeping a message costs besides its bytes.
const OVERHEAD: usize = 128;

#[derive(Default)]
pub(super) struct Matcher {
    /// In the order that they were started.
    pub transfers: Vec<Transfer>,
    early: VecDeque<Early>,
    early_bytes: usize,
}

/// A message, or as much as has come of it.
struct Early {
    from: usize,
    header: Header,
    bytes: Vec<u8>,
}

impl Matcher {
    pub fn post(&mut self, transfer: Transfer) {
        self.transfers.push(transfer);
        let [.., transfer] = &mut self.transfers[..] else { return };
        if let Some(at) =
            self.early.iter().position(|early| transfer.matches(early.from, early.header))
            && transfer.adopt(self.early[at].from, self.early[at].header)
            && let Some(early) = self.early.remove(at)
        {
            self.early_bytes -= early.header[1] as usize + OVERHEAD;
            transfer.take_piece(&early.bytes);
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
        let malformed = || raben_transport::Error::Malformed { rank: from }.into();
        let mut taker = self.transfers.iter().position(|transfer| transfer.is_taking_from(from));
        let latest = self.early.iter_mut().rfind(|early| taker.is_none() && early.from == from);
        if let Some(early) = latest.filter(|early| early.bytes.len() < early.header[1] as usize) {
            let fits = early.bytes.len() + piece.len() <= early.header[1] as usize;
            return fits
                .then(|| early.bytes.extend_from_slice(piece))
                .map(|()| true)
                .ok_or_else(malformed);
        }

        let mut candidates = self.transfers.iter_mut();
        taker = taker.or_else(|| {
            candidates.position(|one| one.matches(from, header) && one.adopt(from, header))
        });
        if let Some(taker) = taker {
            return self.transfers[taker].take_piece(piece).then_some(true).ok_or_else(malformed);
        }

        let is_in_the_way = self.transfers.iter().any(|transfer| transfer.is_unmatched(from));
        let cost = (header[1] as usize).saturating_add(OVERHEAD);
        if piece.len() as u64 > header[1] {
            return Err(malformed());
        } else if cost > EARLY - self.early_bytes && is_in_the_way {
            return Err(too_many_early(from));
        } else if cost > EARLY - self.early_bytes || !(is_in_the_way || eager) {
            return Ok(false);
        }
        self.early_bytes += cost;
        self.early.push_back(Early { from, header, bytes: piece.into() });
        Ok(true)
    }
}

pub(super) fn too_many_early(from: usize) -> Error {
    let reason = format!(
        "rank {from} has sent over 1 GiB that no receive is waiting for: start those receives first"
    );
    Error::Unsupported { reason }
}
