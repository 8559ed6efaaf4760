//! Sends and receives, which have a lane of their own and end in any order.
//!
//! A message goes at once, in pieces. Its receiver takes it straight into the buffer of the receive
//! that it matches, and keeps a copy only if it must get past the message, or is stuck anyway.

mod judge;
mod matching;
mod transfer;

pub use transfer::Route;

use super::{Place, Submission};
use crate::control::{Controller, Stall};
use crate::progress::{Look, Status};
use crate::{Departure, Error};
use matching::Matcher;
use raben_transport::Lane;
use raben_transport::logbook::Page;
use transfer::Transfer;

/// The pieces to or from one peer after which a look gives way.
const BATCH: usize = 8;

pub(super) struct Mail {
    lane: Box<dyn Lane>,
    place: Place,
    /// The bytes in a piece.
    piece: usize,
    matcher: Matcher,
    stall: Stall,
    peers: Vec<usize>,
    /// The pieces that have been taken from each peer.
    taken: Vec<u64>,
    /// Whether each peer has been sent anything.
    written_to: Vec<bool>,
    own_piece: Vec<u8>,
}

impl Mail {
    pub fn new(lane: Box<dyn Lane>, place: Place, piece: usize, stall: Stall) -> Self {
        Self {
            lane,
            place,
            piece,
            matcher: Matcher::default(),
            stall,
            peers: Vec::new(),
            taken: vec![0; place.size],
            written_to: vec![false; place.size],
            own_piece: Vec::new(),
        }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.matcher.transfers.len()
    }

    pub fn post(&mut self, call: Submission, route: Route) {
        route.to.into_iter().for_each(|(peer, _)| self.written_to[peer] = true);
        self.matcher.post(Transfer::new(call, route, self.place));
        let latest = self.matcher.transfers.last_mut();
        if let Some(futile) = latest.filter(|latest| self.place.size == 1 && latest.is_open()) {
            futile.fail(|_| true, &Error::argument("there is no other rank to receive from"));
        }
    }

    pub fn advance(&mut self, control: &mut Controller, look: Look) -> Status {
        let status = self.move_pieces(control, look);
        // The end of a connection can be seen before the reason that its peer gave.
        for failure in self.matcher.transfers.iter_mut().filter_map(|one| one.failure.as_mut()) {
            if let Error::RankLost { rank, how: Departure::Vanished } = *failure {
                control.read();
                *failure = control.state.farewell_of(rank).unwrap_or_else(|| failure.clone());
            }
        }
        status
    }

    fn move_pieces(&mut self, control: &mut Controller, look: Look) -> Status {
        if look == Look::Glance && self.matcher.transfers.iter().any(|one| one.may_wait) {
            return Status::STILL;
        }
        let thorough = look == Look::Thorough;
        let moved = (thorough && control.listen(&mut self.stall))
            | self.send(control.page.as_ref())
            | self.receive(thorough);
        if let Some(fault) = self.matcher.transfers.iter().find_map(|one| one.fault.as_ref()) {
            control.give_up(Departure::Failed { cause: fault.to_string() });
            return self.take_news(control);
        }

        self.peers.clear();
        match self.lane.flush().map_err(Error::from) {
            Ok(true) => {}
            Ok(false) => self.lane.laggards(&mut self.peers),
            Err(error) => {
                let is_lost = |peer| !matches!(error, Error::RankLost { rank, .. } if rank != peer);
                self.fail(is_lost, &error);
                return Status::MOVED;
            }
        }
        self.matcher.transfers.iter_mut().for_each(|transfer| transfer.note_flush(&self.peers));
        match look {
            _ if moved => Status::MOVED,
            Look::Quick => Status::still(
                control.company(self.matcher.transfers.iter().take(1).flat_map(Transfer::peers)),
            ),
            Look::Thorough if self.len() > 0 => self.judge(control),
            _ => Status::STILL,
        }
    }

    pub fn fail(&mut self, lost: impl Fn(usize) -> bool, error: &Error) {
        self.matcher.transfers.iter_mut().for_each(|transfer| transfer.fail(&lost, error));
    }

    pub fn cancel_unmatched(&mut self, chosen: fn(&Submission) -> bool) {
        let transfers = self.matcher.transfers.iter_mut();
        transfers.filter(|transfer| chosen(&transfer.call)).for_each(Transfer::cancel_unmatched);
    }

    pub fn calls(&self) -> impl Iterator<Item = &Submission> {
        self.matcher.transfers.iter().map(|transfer| &transfer.call)
    }

    /// The peers that may have sent something, or been sent it.
    pub fn correspondents(&mut self) -> &[usize] {
        self.peers.clear();
        self.peers.extend((0..self.place.size).filter(|&peer| self.written_to[peer]));
        let _ = self.lane.senders(&mut self.peers);
        &self.peers
    }

    /// Takes out the transfers that have ended.
    pub fn ended(&mut self) -> impl Iterator<Item = (Submission, Option<Error>)> {
        let ended = self.matcher.transfers.extract_if(.., |transfer| transfer.has_ended());
        ended.map(|transfer| (transfer.call, transfer.fault.or(transfer.failure)))
    }

    /// Messages to one peer go in order, so one that is held up holds up those after it.
    fn send(&mut self, page: Option<&Page>) -> bool {
        let mut moved = false;
        self.peers.clear();
        for at in 0..self.len() {
            let Some(to) =
                self.matcher.transfers[at].destination().filter(|to| !self.peers.contains(to))
            else {
                continue;
            };
            for _ in 0..BATCH {
                match self.send_piece(at, to, page) {
                    Ok(true) => moved = true,
                    Ok(false) => break,
                    Err(error) => self.matcher.transfers[at].fail(|peer| peer == to, &error),
                }
            }
            self.peers.extend(self.matcher.transfers[at].has_more_to_send().then_some(to));
        }
        moved
    }

    fn send_piece(&mut self, at: usize, to: usize, page: Option<&Page>) -> Result<bool, Error> {
        let transfer = &mut self.matcher.transfers[at];
        if to != self.place.rank {
            // Counted first, so that a rank which dies here has never counted too few.
            page.inspect(|page| page.count_sent(to, 1));
            let sent = transfer.send_piece(self.piece, |header, piece| {
                Ok(self.lane.send(&[to], header, piece)?)
            });
            page.filter(|_| sent != Ok(true)).inspect(|page| page.count_sent(to, -1));
            return sent;
        }
        let mut sent = None;
        transfer.send_piece(self.piece, |header, piece| {
            piece.clone_into(&mut self.own_piece);
            sent = Some(header);
            Ok(true)
        })?;
        let Some(header) = sent else { return Ok(false) };
        let taken = self.matcher.sort(to, header, &self.own_piece, true)?;
        taken.then_some(true).ok_or_else(|| matching::too_many_early(to))
    }

    /// A rank that is stuck takes whatever has come, so that no sender is stuck on it in turn.
    fn receive(&mut self, is_stuck: bool) -> bool {
        let (mut peers, mut moved) = (std::mem::take(&mut self.peers), false);
        peers.clear();
        peers.extend(self.matcher.transfers.iter().filter_map(Transfer::source));
        if is_stuck || self.matcher.transfers.iter().any(Transfer::is_open) {
            let _ = self.lane.senders(&mut peers);
        }
        peers.sort_unstable();
        peers.dedup();
        peers.retain(|&from| from != self.place.rank);
        for &from in &peers {
            for _ in 0..BATCH {
                match self.receive_piece(from, is_stuck) {
                    Ok(true) => moved = true,
                    Ok(false) => break,
                    Err(error) => {
                        // A peer whose connection has ended may have left in good order.
                        let is_end = matches!(error, Error::RankLost { .. });
                        (self.matcher.transfers.iter_mut())
                            .filter(|one| one.listens_to(from) && !(is_end && one.is_open()))
                            .for_each(|transfer| transfer.fail(|peer| peer == from, &error));
                        break;
                    }
                }
            }
        }
        self.peers = peers;
        moved
    }

    fn receive_piece(&mut self, from: usize, eager: bool) -> Result<bool, Error> {
        let is_wanted =
            eager || self.matcher.transfers.iter().any(|transfer| transfer.listens_to(from));
        let Some(header) = is_wanted.then(|| self.lane.receive(from, 0)).transpose()?.flatten()
        else {
            return Ok(false);
        };
        let taken = self.matcher.sort(from, header, self.lane.payload(from), eager)?;
        if taken {
            self.lane.release(from);
            self.taken[from] += 1;
        }
        Ok(taken)
    }
}
