//! Sends and receives, which have a lane of their own and end in any order.
//!
//! A message goes at once, in pieces. Its receiver takes it straight into the buffer of the receive
//! that it matches, and keeps a copy only if it must get past the message, or is stuck anyway.

mod judge;
mod matching;
mod queues;
mod transfer;

pub use transfer::Route;

use super::{Form, Place, Submission};
use crate::control::{Controller, Stall};
use crate::progress::{Look, Status};
use crate::{Departure, Error};
use queues::{Peer, Queues, Waiting};
use raben_transport::Lane;
use raben_transport::logbook::Page;
use transfer::{Piece, Transfer};

/// The pieces to or from one peer after which a look gives way.
const BATCH: usize = 8;

pub(super) struct Mail {
    lane: Box<dyn Lane>,
    place: Place,
    /// The bytes in a piece.
    piece: usize,
    queues: Queues,
    /// The peers of the transfer that has just been started, which are all that a glance is for.
    latest: [Option<usize>; 2],
    /// The transfers whose buffers may hold up the thread.
    slow: usize,
    /// The peer that a piece was last taken from. The others come first next time.
    last_served: usize,
    /// Whether its caller has been blocked in a receive that only this rank could serve.
    awaits_itself: bool,
    stall: Stall,
    ranks: Vec<usize>,
    own_piece: Vec<u8>,
}

impl Mail {
    pub fn new(lane: Box<dyn Lane>, place: Place, piece: usize, stall: Stall) -> Self {
        let (queues, ranks, own_piece) = Default::default();
        Self {
            lane,
            place,
            piece,
            queues,
            latest: [None; 2],
            slow: 0,
            last_served: 0,
            awaits_itself: false,
            stall,
            ranks,
            own_piece,
        }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.queues.transfers.len()
    }

    pub fn post(&mut self, call: Submission, route: Route) {
        let transfer = Transfer::new(call, route, self.place);
        let (to, from) = (route.to.map(|(to, _)| to), route.from.and_then(|(from, _)| from));
        self.latest = [to, from.filter(|&from| Some(from) != to)];
        let lone = (self.place.size == 1).then_some(0);
        if transfer.call.form == Form::Blocking {
            self.awaits_itself = route.from.is_some() && from.or(lone) == Some(self.place.rank);
        }
        self.slow += usize::from(transfer.may_wait);
        let id = self.queues.transfers.insert(transfer);
        if to.is_some() {
            self.queues.engage(to).sends.push_back(id);
        }
        if route.from.is_some() {
            self.queues.post_receive(id, from);
        }
    }

    pub fn advance(&mut self, control: &mut Controller, look: Look) -> Status {
        let status = self.move_pieces(control, look);
        for &id in &self.queues.ended {
            let transfer = &mut self.queues.transfers[id];
            transfer.settle();
            // The end of a connection can be seen before the reason that its peer gave.
            if let Some(Error::RankLost { rank, how: Departure::Vanished }) = transfer.failure {
                control.read();
                transfer.failure = control.state.farewell_of(rank).or(transfer.failure.take());
            }
        }
        status
    }

    pub fn fail(&mut self, error: &Error) {
        self.queues.fail_all(error);
    }

    pub fn cancel_unmatched(&mut self, chosen: impl Fn(&Submission) -> bool, error: &Error) {
        self.queues.cancel_unmatched(chosen, error);
    }

    /// From now on, it discards what no receive is for.
    pub fn close(&mut self) {
        self.queues.is_closing = true;
    }

    pub fn is_closing(&self) -> bool {
        self.queues.is_closing
    }

    /// Whether it has more to send, and the pieces that it has sent and taken.
    pub fn tally(&self) -> [u64; 3] {
        let sum = |count: fn(&Peer) -> u64| self.queues.peers.iter().map(count).sum();
        [self.queues.has_sends().into(), sum(|peer| peer.sent), sum(|peer| peer.taken)]
    }

    pub fn calls(&self) -> impl Iterator<Item = &Submission> {
        self.queues.transfers.iter().map(|(_, transfer)| &transfer.call)
    }

    /// The transfers in words, with ranks by their numbers in the world.
    pub fn waits(&self, control: &Controller) -> impl Iterator<Item = String> {
        let rank = |rank: usize| format!("rank {}", control.members[rank]);
        self.queues.transfers.iter().map(move |(_, Transfer { route, .. })| {
            let what = match (route.from, route.to) {
                (Some((Some(from), _)), _) => format!("a receive from {}", rank(from)),
                (None, Some((to, _))) => format!("a send to {}", rank(to)),
                _ => "a receive from any rank".into(),
            };
            format!("{what} with tag {} on `{}`", route.tag, control.state.name())
        })
    }

    /// The peers that may have sent something, or been sent it.
    pub fn correspondents(&mut self) -> &[usize] {
        let peers = &self.queues.peers;
        self.ranks.clear();
        self.ranks
            .extend((0..peers.len()).filter(|&rank| peers[rank].sent > 0 || peers[rank].taken > 0));
        let _ = self.lane.senders(&mut self.ranks);
        &self.ranks
    }

    /// Takes out the transfers that have ended.
    pub fn ended(&mut self) -> impl Iterator<Item = (Submission, Option<Error>)> {
        self.queues.ended.drain(..).map(|id| {
            let transfer = self.queues.transfers.remove(id);
            self.slow -= usize::from(transfer.may_wait);
            (transfer.call, transfer.fault.or(transfer.failure))
        })
    }

    fn move_pieces(&mut self, control: &mut Controller, look: Look) -> Status {
        let (latest, thorough) = (std::mem::take(&mut self.latest), look == Look::Thorough);
        let mut ranks = std::mem::take(&mut self.ranks);
        ranks.clear();
        if look != Look::Glance {
            self.queues.forget_the_idle();
            ranks.extend(self.queues.busy.iter().copied());
        } else if self.slow == 0 {
            latest.into_iter().flatten().for_each(|rank| ranks.push(rank));
        }
        let mut moved = thorough && control.listen(&mut self.stall);
        for &to in &ranks {
            moved |= self.send(to, control);
        }
        if self.awaits_itself && self.queues.peer(self.place.rank).sends.is_empty() {
            let futile = Error::argument("only this rank could send the message, and it has not");
            self.queues.cancel_unmatched(|call| call.form == Form::Blocking, &futile);
            self.awaits_itself = false;
        }
        // A rank that is stuck takes whatever has come, so that no sender is stuck on it in turn.
        if thorough || look == Look::Quick && self.queues.has_open_receives() {
            let _ = self.lane.senders(&mut ranks);
            ranks.sort_unstable();
            ranks.dedup();
            let served = ranks.partition_point(|&rank| rank <= self.last_served);
            ranks.rotate_left(served);
        }
        for &from in &ranks {
            moved |= from != self.place.rank && self.receive(from, thorough);
        }
        moved |= self.flush(&mut ranks);
        self.ranks = ranks;

        if thorough && self.queues.is_closing && !self.queues.has_sends() {
            control.state.tell_watchers_of_closing(|rank| self.queues.peer(rank).sent);
            control.write();
        }
        if let Some(fault) = self.queues.fault.take() {
            control.give_up(Departure::Failed { cause: fault.to_string() });
            return self.take_news(control);
        }
        match look {
            _ if moved => Status::MOVED,
            Look::Quick => {
                let others = self.place.others().take_while(|_| self.queues.has_open_receives());
                Status::still(control.company(self.queues.busy.iter().copied().chain(others)))
            }
            Look::Thorough if self.len() > 0 => self.judge(control),
            _ => Status::STILL,
        }
    }

    /// Ends the sends to `ranks` that the lane has finished with. Returns whether it has failed.
    fn flush(&mut self, ranks: &mut Vec<usize>) -> bool {
        let concerned = ranks.len();
        match self.lane.flush().map_err(Error::from) {
            Ok(true) => {}
            Ok(false) => self.lane.laggards(ranks),
            Err(error) => {
                match error {
                    Error::RankLost { rank, .. } => self.queues.fail_sends(rank, &error),
                    _ => self.fail(&error),
                }
                return true;
            }
        }
        let (ranks, unflushed) = ranks.split_at_mut(concerned);
        unflushed.sort_unstable();
        for &to in ranks.iter().filter(|to| unflushed.binary_search(to).is_err()) {
            self.queues.note_flush(to);
        }
        false
    }

    fn send(&mut self, to: usize, control: &Controller) -> bool {
        let mut moved = false;
        for _ in 0..BATCH {
            let Some(&id) = self.queues.peer(to).sends.front() else { break };
            // A transport may go on taking what is sent to a peer that has left.
            let sent = match control.state.farewell_of(to) {
                Some(left @ Error::RankLost { how: Departure::Left { .. }, .. }) => {
                    control.blame(&left);
                    Err(left)
                }
                _ => self.send_piece(id, to, control.page.as_ref()),
            };
            self.queues.note_fault(id);
            let peer = self.queues.peer(to);
            match sent {
                Ok(None) => break,
                Ok(Some(Piece::Earlier)) => {}
                Ok(Some(Piece::Last)) => peer.handed_over.extend(peer.sends.pop_front()),
                Err(error) => {
                    self.queues.fail_sends(to, &error);
                    // What a lost peer has sent can still be received.
                    if !matches!(error, Error::RankLost { .. }) {
                        self.queues.fail_receives(Some(to), &error);
                    }
                    return true;
                }
            }
            (peer.waiting, moved) = (Waiting::default(), true);
        }
        moved
    }

    fn send_piece(
        &mut self,
        id: queues::Id,
        to: usize,
        page: Option<&Page>,
    ) -> Result<Option<Piece>, Error> {
        let transfer = &mut self.queues.transfers[id];
        if to != self.place.rank {
            // Counted first, so that a rank which dies here has never counted too few.
            page.inspect(|page| page.count_sent(to, 1));
            let sent = transfer.send_piece(self.piece, |header, piece| {
                Ok(self.lane.send(&[to], header, piece)?)
            });
            match sent {
                Ok(Some(_)) => self.queues.peer(to).sent += 1,
                _ => page.into_iter().for_each(|page| page.count_sent(to, -1)),
            }
            return sent;
        }
        let mut header = [0; 2];
        let sent = transfer.send_piece(self.piece, |its_header, piece| {
            piece.clone_into(&mut self.own_piece);
            header = its_header;
            Ok(true)
        })?;
        let is_refused = sent.is_some() && !self.queues.sort(to, header, &self.own_piece, true)?;
        if is_refused { Err(matching::too_many_early(to)) } else { Ok(sent) }
    }

    fn receive(&mut self, from: usize, eager: bool) -> bool {
        for taken in 0..BATCH {
            match self.receive_piece(from, eager) {
                Ok(true) => {}
                Ok(false) => return taken > 0,
                Err(error) => {
                    self.queues.fail_receives(Some(from), &error);
                    // A peer whose connection has ended may have left in good order.
                    if !matches!(error, Error::RankLost { .. }) {
                        self.queues.fail_receives(None, &error);
                    }
                    return taken > 0;
                }
            }
        }
        true
    }

    fn receive_piece(&mut self, from: usize, eager: bool) -> Result<bool, Error> {
        let Self { queues, lane, .. } = self;
        let is_wanted = eager || queues.peer(from).is_listened_to() || queues.has_open_receives();
        let Some(header) = is_wanted.then(|| lane.receive(from, 0)).transpose()?.flatten() else {
            return Ok(false);
        };
        let taken = queues.sort(from, header, lane.payload(from), eager)?;
        if taken {
            lane.release(from);
            let peer = queues.peer(from);
            (peer.taken, peer.waiting) = (peer.taken + 1, Waiting::default());
            queues.anyone.waiting = Waiting::default();
            self.last_served = from;
        }
        Ok(taken)
    }
}
