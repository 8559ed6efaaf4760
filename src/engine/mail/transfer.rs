//! One started send, receive, or both.

use crate::Error;
use crate::buffer::{Pack, Sink, Source};
use crate::engine::{Place, Submission};
use crate::signature::{fingerprint, short};
use raben_transport::Header;
use std::time::Instant;

/// Where a transfer's message goes, and where its own comes from.
#[derive(Clone, Copy)]
pub struct Route {
    /// Each with the bytes that its buffer has.
    pub(crate) to: Option<(usize, usize)>,
    /// A receive from any rank has no peer until it has a message.
    pub(crate) from: Option<(Option<usize>, usize)>,
    pub(crate) tag: u32,
    pub(crate) element: &'static str,
    pub(crate) element_size: usize,
}

pub(super) struct Transfer {
    pub call: Submission,
    pub failure: Option<Error>,
    /// The error of one of its own buffers, which may have left a message half moved.
    pub fault: Option<Error>,
    /// Whether reaching its buffers may hold up the thread.
    pub may_wait: bool,
    pub waiting: Waiting,
    route: Route,
    place: Place,
    /// The tag and the element type, as the first word of a header.
    label: u64,
    sending: Half,
    receiving: Half,
    /// The next piece of an input that has to be packed, once it has been.
    packed: Vec<u8>,
}

/// The time since a transfer last got anywhere.
#[derive(Default)]
pub(super) struct Waiting {
    pub since: Option<Instant>,
    /// Since when a peer that it needs has been known to send no more.
    pub missed_since: Option<Instant>,
    pub is_reported: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Half {
    /// A receive that has no message yet, or a send that waits for the lane's flush.
    Pending,
    Moving {
        at: usize,
        total: usize,
    },
    Done,
}

impl Transfer {
    pub fn new(call: Submission, route: Route, place: Place) -> Self {
        let label =
            u64::from(route.tag) << 32 | fingerprint(route.element.bytes().map(u64::from)) >> 32;
        let sending = route.to.map_or(Half::Done, |(_, total)| Half::Moving { at: 0, total });
        let receiving = route.from.map_or(Half::Done, |_| Half::Pending);
        let mut may_wait = false;
        call.job.with(&mut |call| may_wait = call.data(place).may_wait());
        Self {
            call,
            may_wait,
            failure: None,
            fault: None,
            packed: Vec::new(),
            waiting: Waiting::default(),
            route,
            place,
            label,
            sending,
            receiving,
        }
    }

    pub fn has_ended(&self) -> bool {
        self.sending == Half::Done && self.receiving == Half::Done
    }

    /// The peer that it has yet to finish sending to.
    pub fn destination(&self) -> Option<usize> {
        self.route.to.filter(|_| self.sending != Half::Done).map(|(peer, _)| peer)
    }

    pub fn source(&self) -> Option<usize> {
        self.route.from.filter(|_| self.receiving != Half::Done).and_then(|(peer, _)| peer)
    }

    /// Whether it is waiting for a message from any rank.
    pub fn is_open(&self) -> bool {
        self.receiving == Half::Pending && self.source().is_none()
    }

    pub fn listens_to(&self, peer: usize) -> bool {
        self.source() == Some(peer) || self.is_open()
    }

    pub fn peers(&self) -> impl Iterator<Item = usize> + use<> {
        let Place { rank, size, .. } = self.place;
        let others = (0..if self.is_open() { size } else { 0 }).filter(move |&peer| peer != rank);
        self.source().into_iter().chain(self.destination()).chain(others)
    }

    /// Gives up the halves whose peers are `lost`, or could be.
    pub fn fail(&mut self, lost: impl Fn(usize) -> bool, error: &Error) {
        let peers = [self.destination(), self.source()];
        for (peer, half) in peers.into_iter().zip([&mut self.sending, &mut self.receiving]) {
            if *half != Half::Done && peer.is_none_or(&lost) {
                *half = Half::Done;
                self.failure.get_or_insert_with(|| error.clone());
            }
        }
    }

    pub fn cancel_unmatched(&mut self) {
        if self.receiving == Half::Pending {
            (self.receiving, self.failure) = (Half::Done, Some(Error::Closed));
        }
    }

    pub fn has_more_to_send(&self) -> bool {
        matches!(self.sending, Half::Moving { .. })
    }

    /// Offers the next piece of at most about `most` bytes to `carry`, which says if it took it.
    pub fn send_piece(
        &mut self,
        most: usize,
        mut carry: impl FnMut(Header, &[u8]) -> Result<bool, Error>,
    ) -> Result<bool, Error> {
        let (Half::Moving { at, total }, None) = (self.sending, &self.fault) else {
            return Ok(false);
        };
        let (size, header) = (self.route.element_size.max(1), [self.label, total as u64]);
        let (len, mut taken) = ((total - at).min((most / size).max(1) * size), Ok(false));
        self.call.job.with(&mut |call| match call.data(self.place).input {
            Source::Plain(bytes) => taken = carry(header, &bytes[at..at + len]),
            Source::Packed(buffer) => {
                if self.packed.is_empty() {
                    self.packed.resize(len, 0);
                    let settled = if at == 0 { buffer.end_copies() } else { Ok(()) };
                    self.fault = settled.and_then(|()| buffer.copy_out(at, &mut self.packed)).err();
                }
                if self.fault.is_none() {
                    taken = carry(header, &self.packed);
                }
            }
            Source::InPlace => {}
        });
        if taken == Ok(true) {
            self.packed.clear();
            self.waiting = Waiting::default();
            self.sending =
                if at + len < total { Half::Moving { at: at + len, total } } else { Half::Pending };
        }
        taken
    }

    pub fn note_flush(&mut self, unflushed: &[usize]) {
        if self.sending == Half::Pending
            && self.destination().is_none_or(|to| !unflushed.contains(&to))
        {
            self.sending = Half::Done;
        }
    }

    pub fn is_unmatched(&self, from: usize) -> bool {
        self.receiving == Half::Pending && self.listens_to(from)
    }

    pub fn is_taking_from(&self, from: usize) -> bool {
        matches!(self.receiving, Half::Moving { .. }) && self.source() == Some(from)
    }

    pub fn matches(&self, from: usize, header: Header) -> bool {
        self.is_unmatched(from) && header[0] >> 32 == self.label >> 32
    }

    /// Takes on a message that matches, or fails if it does not fit.
    pub fn adopt(&mut self, from: usize, [label, total]: Header) -> bool {
        let (Route { tag, element, .. }, size) = (self.route, self.route.element_size.max(1));
        let (total, room) = (total as usize, self.route.from.map_or(0, |(_, room)| room));
        if label == self.label && total <= room {
            self.receiving = Half::Moving { at: 0, total };
            self.route.from = Some((Some(from), room));
            self.call.job.with(&mut |call| call.received(total / size, from));
            return true;
        }
        let of = |bytes: usize| format!("{} x {}", short(element), bytes / size);
        let sent =
            if label == self.label { of(total) } else { format!("{total} bytes of another type") };
        self.failure.get_or_insert(Error::UnexpectedMessage { from, tag, sent, buffer: of(room) });
        self.receiving = Half::Done;
        false
    }

    /// Returns `false` if the piece cannot be part of the message.
    pub fn take_piece(&mut self, piece: &[u8]) -> bool {
        let (Half::Moving { at, total }, size) = (self.receiving, self.route.element_size.max(1))
        else {
            return false;
        };
        let end = at + piece.len();
        if end > total || !piece.len().is_multiple_of(size) {
            return false;
        }
        self.call.job.with(&mut |call| match call.data(self.place).output {
            Sink::Plain(bytes) => raben_transport::copy(&mut bytes[at..end], piece),
            Sink::Packed(buffer) if self.fault.is_none() => {
                let settle =
                    |buffer: &dyn Pack, due| if due { buffer.end_copies() } else { Ok(()) };
                let copied = settle(buffer, at == 0).and_then(|()| buffer.copy_in(at, piece));
                self.fault = copied.and_then(|()| settle(buffer, end == total)).err();
            }
            Sink::Packed(_) => {}
        });
        self.waiting = Waiting::default();
        self.receiving = if end < total { Half::Moving { at: end, total } } else { Half::Done };
        true
    }
}
