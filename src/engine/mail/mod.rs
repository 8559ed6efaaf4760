//! Sends and receives, which have a lane of their own and end in any order.
//!
//! A message goes at once, in pieces. Its receiver takes it straight into the buffer of the receive
//! that it matches, and keeps a copy only if it must get past the message, or is stuck anyway.

mod direct;
mod judge;
mod matching;
mod queues;
mod transfer;

pub(super) use direct::{Headway, Retry};
pub use transfer::Route;
pub(crate) use transfer::Transfer;

use super::lane::AnyLane;
use super::{Form, Place, Submission, World};
use crate::control::{Controller, Stall};
use crate::progress::{Look, Status};
use crate::{Departure, Error};
use queues::{Id, Peer, Queues, Waiting};
use transfer::{Piece, tag_of};

/// The pieces to or from one peer after which a look gives way.
const BATCH: usize = 8;

pub(super) struct Mail {
    pub lane: AnyLane,
    place: Place,
    /// The bytes in a piece that goes one way, and in one that crosses another.
    pieces: [usize; 2],
    /// The most bytes of buffers for which an output goes through the caches.
    cached: usize,
    queues: Queues,
    /// What the lane has said once, to a transfer with this peer that was not yet queued.
    unheeded: Option<(usize, Error)>,
    /// The peer of the send that has just been queued, which is all that a glance is for.
    latest: Option<usize>,
    /// The transfers whose buffers may hold up the thread.
    slow: usize,
    /// The peer that a piece was last taken from. The others come first next time.
    last_served: usize,
    /// Whether its caller has been blocked in a receive that only this rank could serve.
    awaits_itself: bool,
    stall: Stall,
    /// The peers that the current look is for.
    ranks: Vec<usize>,
    own_piece: Vec<u8>,
}

impl Mail {
    pub fn new(lane: AnyLane, place: Place, pieces: [usize; 2], world: &World) -> Self {
        let (queues, unheeded, ranks, own_piece) = Default::default();
        Self {
            lane,
            place,
            pieces,
            cached: world.cached_bytes(),
            queues,
            unheeded,
            latest: None,
            slow: 0,
            last_served: 0,
            awaits_itself: false,
            stall: Stall::new(world.now(), place.size),
            ranks,
            own_piece,
        }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.queues.transfers.len()
    }

    /// Whether such a look could come to anything.
    #[inline]
    pub fn is_worth(&self, look: Look) -> bool {
        match look {
            Look::Glance => {
                self.latest.is_some()
                    || !self.queues.ended.is_empty()
                    || self.queues.fault.is_some()
            }
            Look::Quick => self.len() > 0,
            Look::Thorough => true,
        }
    }

    #[inline]
    pub fn post(&mut self, mut transfer: Transfer, is_sent: bool) {
        let Route { to, from, .. } = transfer.route;
        transfer.streams = transfer.call.bytes > self.cached;
        self.slow += usize::from(transfer.may_wait);
        let may_be_held = transfer.call.form != Form::Blocking && !transfer.may_wait;
        let id = self.queues.transfers.insert(transfer);
        match (to, from) {
            (None, Some((Some(_), _))) if may_be_held => self.queues.held.push_back(id),
            _ => self.enqueue(id, is_sent),
        }
    }

    #[inline(never)]
    fn enqueue(&mut self, id: Id, is_sent: bool) {
        let Transfer { route, call: Submission { form, .. }, .. } = self.queues.transfers[id];
        let (to, from) = (route.to.map(|(to, _)| to), route.from.and_then(|(from, _)| from));
        self.queues.post_held();
        self.queues.transfers[id].piece = self.piece_for(&route);
        // A receive has just been tried, and one more poll would only take the line from its sender.
        self.latest = to;
        let lone = (self.place.size == 1).then_some(0);
        if form == Form::Blocking {
            self.awaits_itself = route.from.is_some() && from.or(lone) == Some(self.place.rank);
        }
        match to {
            None => {}
            _ if is_sent => self.queues.engage(to).handed_over.push(id),
            _ => self.queues.engage(to).sends.push_back(id),
        }
        if route.from.is_some() {
            self.queues.post_receive(id);
        }
    }

    /// It polls so many more times for a message, if that is all that it waits for.
    #[inline]
    pub fn advance(&mut self, control: &mut Controller, look: Look, spins: u32) -> Status {
        if look == Look::Quick && self.try_held(spins, control) {
            return Status::MOVED;
        }
        self.advance_queues(control, look)
    }

    fn advance_queues(&mut self, control: &mut Controller, look: Look) -> Status {
        self.queues.post_held();
        let status = self.move_pieces(control, look);
        for &id in &self.queues.ended {
            let transfer = &mut self.queues.transfers[id];
            transfer.settle();
            // The end of a connection can be seen before the reason that its peer gave.
            if let Some(failure) = transfer.failure.as_deref_mut()
                && let Error::RankLost { rank, how: Departure::Vanished } = *failure
            {
                control.read();
                control.state.farewell_of(rank).into_iter().for_each(|reason| *failure = reason);
            }
        }
        status
    }

    pub fn fail(&mut self, error: &Error) {
        self.queues.fail_all(error);
    }

    pub fn cancel_unmatched(&mut self, chosen: impl Fn(&Submission) -> bool, error: &Error) {
        self.queues.post_held();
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
        let mut transfers = Vec::from_iter(self.queues.transfers.iter().map(|(_, one)| one));
        transfers.sort_by_key(|one| one.call.form != Form::Blocking);
        transfers.into_iter().map(move |Transfer { route, .. }| {
            let what = match (route.from, route.to) {
                (Some((Some(from), _)), _) => format!("a receive from {}", rank(from)),
                (None, Some((to, _))) => format!("a send to {}", rank(to)),
                _ => "a receive from any rank".into(),
            };
            let sender = route.from.and_then(|(from, _)| self.queues.peers.get(from?));
            let other = sender.and_then(|peer| peer.early.front());
            let hint =
                other.map(|it| format!(", where one with tag {} has come", tag_of(it.header)));
            let name = control.state.name();
            format!("{what} with tag {} on `{name}`{}", route.tag, hint.unwrap_or_default())
        })
    }

    /// The peers that may have sent something, or been sent it.
    pub fn correspondents(&mut self) -> &[usize] {
        let peers = &self.queues.peers;
        self.ranks.clear();
        self.ranks
            .extend((0..peers.len()).filter(|&rank| peers[rank].sent > 0 || peers[rank].taken > 0));
        let _ = self.lane.get().senders(&mut self.ranks);
        &self.ranks
    }

    /// Takes out the transfers that have ended.
    pub fn ended(&mut self) -> impl Iterator<Item = (Submission, Option<Box<Error>>)> {
        self.queues.ended.drain(..).map(|id| {
            let transfer = self.queues.transfers.remove(id);
            self.slow -= usize::from(transfer.may_wait);
            (transfer.call, transfer.fault.or(transfer.failure))
        })
    }

    #[inline]
    fn piece_for(&self, route: &Route) -> usize {
        let peer = route.to.and_then(|(to, _)| self.queues.peers.get(to));
        self.pieces[usize::from(route.from.is_some() || peer.is_some_and(Peer::is_listened_to))]
    }

    fn move_pieces(&mut self, control: &mut Controller, look: Look) -> Status {
        let (latest, thorough) = (std::mem::take(&mut self.latest), look == Look::Thorough);
        self.ranks.clear();
        if look != Look::Glance {
            self.queues.forget_the_idle();
            self.ranks.extend(&self.queues.busy);
        } else if self.slow == 0 {
            self.ranks.extend(latest);
        }
        let mut moved = thorough && control.listen(&mut self.stall);
        if let Some((peer, error)) = self.unheeded.take() {
            self.queues.fail_peer(error.culprit().unwrap_or(peer), &error);
            moved = true;
        }
        for at in 0..self.ranks.len() {
            moved |= self.send(self.ranks[at], control);
        }
        if self.awaits_itself && self.queues.peer(self.place.rank).sends.is_empty() {
            let futile = Error::argument("only this rank could send the message, and it has not");
            self.queues.cancel_unmatched(|call| call.form == Form::Blocking, &futile);
            self.awaits_itself = false;
        }
        // A rank that is stuck takes whatever has come, so that no sender is stuck on it in turn.
        if thorough || look == Look::Quick && self.queues.has_open_receives() {
            self.add_senders();
        }
        for at in 0..self.ranks.len() {
            moved |= self.ranks[at] != self.place.rank && self.receive(self.ranks[at], thorough);
        }
        moved |= self.flush();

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
                Status::still(
                    control.company_unasked(self.queues.busy.iter().copied().chain(others)),
                )
            }
            Look::Thorough if self.len() > 0 => self.judge(control),
            _ => Status::STILL,
        }
    }

    /// Adds the peers that may have sent something to `ranks`, and puts all in their turn.
    fn add_senders(&mut self) {
        let _ = self.lane.get().senders(&mut self.ranks);
        self.ranks.sort_unstable();
        self.ranks.dedup();
        let served = self.ranks.partition_point(|&rank| rank <= self.last_served);
        self.ranks.rotate_left(served);
    }

    /// Ends the sends to `ranks` that the lane has finished with. Returns whether it has failed.
    fn flush(&mut self) -> bool {
        let concerned = self.ranks.len();
        match self.lane.get().flush().map_err(Error::from) {
            Ok(true) => {}
            Ok(false) => self.lane.get().laggards(&mut self.ranks),
            Err(error) => {
                match error {
                    Error::RankLost { rank, .. } => self.queues.fail_sends(rank, &error),
                    _ => self.fail(&error),
                }
                return true;
            }
        }
        let (ranks, unflushed) = self.ranks.split_at_mut(concerned);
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
                _ => self.send_piece(id, to, control),
            };
            self.queues.note_fault(id);
            let peer = self.queues.peer(to);
            match sent {
                Ok(None) => break,
                Ok(Some(Piece::Earlier)) => {}
                Ok(Some(Piece::Last)) => peer.handed_over.extend(peer.sends.pop_front()),
                Err(error) => {
                    self.queues.fail_peer(to, &error);
                    return true;
                }
            }
            (peer.waiting, moved) = (Waiting::default(), true);
        }
        moved
    }

    fn send_piece(
        &mut self,
        id: Id,
        to: usize,
        control: &Controller,
    ) -> Result<Option<Piece>, Error> {
        let Queues { transfers, peers, .. } = &mut self.queues;
        let transfer = &mut transfers[id];
        if to != self.place.rank {
            return transfer.send_piece(|header, piece| {
                Ok(peers[to]
                    .count_sent(to, control, || self.lane.get().send(&[to], header, piece))?)
            });
        }
        let mut header = [0; 2];
        let sent = transfer.send_piece(|its_header, piece| {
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
        let (queues, lane) = (&mut self.queues, self.lane.get());
        let is_wanted = queues.peer(from).is_listened_to() || eager || queues.has_open_receives();
        let expected = queues.peers[from].expected();
        let header = if is_wanted { lane.receive(from, expected)? } else { None };
        let Some(header) = header else { return Ok(false) };
        let taken = queues.sort(from, header, lane.payload(from), eager)?;
        if taken {
            lane.release(from);
            queues.note_taken(from);
            self.last_served = from;
        }
        Ok(taken)
    }
}
