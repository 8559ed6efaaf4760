//! Where each transfer waits: by peer, so that a look costs the same however many there are.

use super::transfer::Transfer;
use crate::Error;
use crate::control::Controller;
use crate::engine::Submission;
use raben_transport::Header;
use slab::Slab;
use std::collections::VecDeque;
use std::mem::take;
use std::time::Instant;

/// A transfer's key.
pub(super) type Id = usize;

#[derive(Default)]
pub(super) struct Queues {
    pub transfers: Slab<Transfer>,
    /// By rank, up to the highest that has had anything to do with this one.
    pub peers: Vec<Peer>,
    /// The latest receives, which are in no peer's queue until they have been tried directly.
    pub held: VecDeque<Id>,
    /// The receives from any rank that have no message yet.
    pub anyone: Peer,
    /// The ranks that transfers may be waiting for.
    pub busy: Vec<usize>,
    pub ended: Vec<Id>,
    /// The first error of a transfer's own buffer, until it has been acted on.
    pub fault: Option<Box<Error>>,
    pub early_bytes: usize,
    /// Numbers receives and early messages, whose order counts across peers.
    pub clock: u64,
    /// Whether no more transfers will be started.
    pub is_closing: bool,
}

/// Each queue has its oldest first.
#[derive(Default)]
pub(super) struct Peer {
    pub sends: VecDeque<Id>,
    /// The sends that the lane has all of, and has yet to flush.
    pub handed_over: Vec<Id>,
    pub receives: VecDeque<Posted>,
    /// The receive whose message is coming in.
    pub taker: Option<Id>,
    pub early: VecDeque<Early>,
    /// The pieces that have been sent to it, and taken from it.
    pub sent: u64,
    pub taken: u64,
    /// The bytes yet to come of a message that no receive will ever be for.
    pub unwanted: usize,
    /// Whether receives from any rank have failed for its loss.
    pub is_mourned: bool,
    pub waiting: Waiting,
    is_listed: bool,
}

/// A receive that has no message yet.
#[derive(Clone, Copy)]
pub(super) struct Posted {
    pub tag: u32,
    pub number: u64,
    pub id: Id,
    pub expected: usize,
}

/// A message that has no receive yet, or as much as has come of it.
pub(super) struct Early {
    pub number: u64,
    pub header: Header,
    pub bytes: Vec<u8>,
}

/// The time since anything last moved to or from a peer.
#[derive(Default)]
pub(super) struct Waiting {
    pub since: Option<Instant>,
    /// Since when it has been known to send no more.
    pub missed_since: Option<Instant>,
    pub is_reported: bool,
}

impl Peer {
    /// Whether its next message is free for a new receive.
    #[inline]
    pub fn is_clear(&self) -> bool {
        !self.is_listened_to() && self.early.is_empty() && self.unwanted == 0
    }

    /// Counts a piece before it is sent, so that a rank which dies has never counted too few.
    #[inline(always)]
    pub fn count_sent<E>(
        &mut self,
        rank: usize,
        control: &Controller,
        send: impl FnOnce() -> Result<bool, E>,
    ) -> Result<bool, E> {
        control.page.iter().for_each(|page| page.count_sent(rank, 1));
        let sent = send();
        match sent {
            Ok(true) => (self.sent, self.waiting) = (self.sent + 1, Waiting::default()),
            _ => control.page.iter().for_each(|page| page.count_sent(rank, -1)),
        }
        sent
    }

    #[inline]
    pub fn is_listened_to(&self) -> bool {
        self.taker.is_some() || !self.receives.is_empty()
    }

    #[inline]
    pub fn is_awaited(&self) -> bool {
        self.is_listened_to() || self.has_sends()
    }

    #[inline]
    pub fn has_sends(&self) -> bool {
        !self.sends.is_empty() || !self.handed_over.is_empty()
    }

    /// A guess at the bytes in its next piece.
    #[inline]
    pub fn expected(&self) -> usize {
        self.receives.front().map_or(0, |posted| posted.expected)
    }
}

impl Queues {
    /// With no rank, it stands for any.
    #[inline]
    pub fn peer(&mut self, rank: impl Into<Option<usize>>) -> &mut Peer {
        let Some(rank) = rank.into() else { return &mut self.anyone };
        if rank >= self.peers.len() {
            self.peers.resize_with(rank + 1, Peer::default);
        }
        &mut self.peers[rank]
    }

    /// Like `peer`, for a transfer that is about to wait for it.
    #[inline]
    pub fn engage(&mut self, rank: Option<usize>) -> &mut Peer {
        let peer = self.peer(rank);
        if !peer.is_awaited() {
            peer.waiting = Waiting::default();
        }
        if !std::mem::replace(&mut peer.is_listed, true) {
            self.busy.extend(rank);
        }
        self.peer(rank)
    }

    #[inline]
    pub fn forget_the_idle(&mut self) {
        self.busy.retain(|&rank| {
            let peer = &mut self.peers[rank];
            peer.is_listed = peer.is_awaited();
            peer.is_listed
        });
    }

    #[inline]
    pub fn has_open_receives(&self) -> bool {
        !self.anyone.receives.is_empty()
    }

    pub fn has_sends(&self) -> bool {
        self.busy.iter().any(|&rank| self.peers[rank].has_sends())
    }

    #[inline]
    pub fn end_half(&mut self, id: Id, failure: Option<&Error>) {
        let transfer = &mut self.transfers[id];
        if let Some(failure) = failure {
            transfer.fail(failure);
        }
        transfer.halves -= 1;
        if transfer.halves == 0 {
            self.ended.push(id);
        }
    }

    #[inline]
    pub fn note_fault(&mut self, id: Id) {
        if let Some(fault) = &self.transfers[id].fault {
            self.fault.get_or_insert_with(|| fault.clone());
        }
    }

    #[inline]
    pub fn note_taken(&mut self, from: usize) {
        let peer = self.peer(from);
        (peer.taken, peer.waiting) = (peer.taken + 1, Waiting::default());
        self.anyone.waiting = Waiting::default();
    }

    #[inline]
    pub fn note_flush(&mut self, to: usize) {
        while let Some(id) = self.peer(to).handed_over.pop() {
            self.end_half(id, None);
        }
    }

    /// What a lost peer has sent can still be received.
    pub fn fail_peer(&mut self, rank: usize, error: &Error) {
        self.fail_sends(rank, error);
        if !matches!(error, Error::RankLost { .. }) {
            self.fail_receives(Some(rank), error);
        }
    }

    pub fn fail_sends(&mut self, to: usize, error: &Error) {
        let peer = self.peer(to);
        for id in take(&mut peer.handed_over).into_iter().chain(take(&mut peer.sends)) {
            self.end_half(id, Some(error));
        }
    }

    pub fn fail_receives(&mut self, from: Option<usize>, error: &Error) {
        let peer = self.peer(from);
        for id in take(&mut peer.receives).into_iter().map(|one| one.id).chain(peer.taker.take()) {
            self.end_half(id, Some(error));
        }
    }

    pub fn fail_all(&mut self, error: &Error) {
        self.held.clear();
        for peer in self.peers.iter_mut().chain([&mut self.anyone]) {
            (peer.sends, peer.handed_over, peer.receives, peer.taker) = Default::default();
        }
        // After a panic, one may be in no queue.
        for (id, transfer) in self.transfers.iter_mut().filter(|(_, one)| one.halves > 0) {
            transfer.halves = 0;
            transfer.fail(error);
            self.ended.push(id);
        }
    }

    /// Ends the chosen receives that no message has come for.
    pub fn cancel_unmatched(&mut self, chosen: impl Fn(&Submission) -> bool, error: &Error) {
        for from in (0..self.peers.len()).map(Some).chain([None]) {
            for posted in take(&mut self.peer(from).receives) {
                match chosen(&self.transfers[posted.id].call) {
                    true => self.end_half(posted.id, Some(error)),
                    false => self.peer(from).receives.push_back(posted),
                }
            }
        }
    }
}
