//! Tries a short transfer before it is queued. Where nothing is ahead of it, most end there.

use super::queues::Queues;
use super::{Mail, Route};
use crate::Error;
use crate::buffer::{Sink, Source};
use crate::control::Controller;
use crate::engine::Data;
use crate::engine::lane::AnyLane;
use raben_transport::{Lane, copy};

/// How far a transfer has got without a queue.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Headway {
    None,
    /// The lane has its message, and may have yet to flush it.
    Sent,
    /// With the bytes that it has received.
    Ended(usize),
}

struct Attempt<'a, L: ?Sized> {
    route: &'a Route,
    lane: &'a mut L,
    queues: &'a mut Queues,
    unheeded: &'a mut Option<(usize, Error)>,
}

impl Mail {
    /// It polls for a missing message so many more times.
    #[inline(always)]
    pub fn try_directly(
        &mut self,
        route: &Route,
        data: &mut Data,
        spins: u32,
        control: &Controller,
    ) -> Headway {
        let (Source::Plain(input), Sink::Plain(output), true) =
            (&data.input, &mut data.output, self.is_first(route, control))
        else {
            return Headway::None;
        };
        let Self { lane, queues, unheeded, .. } = self;
        match lane {
            AnyLane::Shared(lane) => Attempt { route, lane: &mut **lane, queues, unheeded }
                .make(input, output, spins, control),
            AnyLane::Other(lane) => Attempt { route, lane: &mut **lane, queues, unheeded }
                .make(input, output, spins, control),
        }
    }

    /// Whether it sends one piece, its peers are other ranks, and nothing queued comes before it.
    #[inline(always)]
    fn is_first(&self, route: &Route, control: &Controller) -> bool {
        let (me, peer) = (self.place.rank, |rank: usize| self.queues.peers.get(rank));
        let may_send = |(to, len)| {
            to != me
                && len <= self.piece
                && peer(to).is_none_or(|it| it.sends.is_empty())
                && !control.state.may_have_left(to)
        };
        let may_receive = |(from, _): (Option<usize>, _)| {
            from.is_some_and(|from| from != me && peer(from).is_none_or(|it| it.is_clear()))
                && !self.queues.has_open_receives()
        };
        route.to.is_none_or(may_send)
            && route.from.is_none_or(may_receive)
            && self.unheeded.is_none()
    }
}

impl<L: Lane + ?Sized> Attempt<'_, L> {
    #[inline(never)]
    fn make(
        mut self,
        input: &[u8],
        output: &mut [u8],
        spins: u32,
        control: &Controller,
    ) -> Headway {
        let mut headway = Headway::None;
        if let Some((to, len)) = self.route.to {
            let send = || self.lane.send(&[to], [self.route.label, len as u64], input);
            let sent = self.queues.peer(to).count_sent(to, control, send);
            if !self.is_done(to, sent) {
                return headway;
            }
            headway = Headway::Sent;
            let flushed = self.lane.flush();
            if !self.is_done(to, flushed) {
                return headway;
            }
        }
        match self.route.from {
            Some((Some(from), _)) => self.take(from, output, spins).map_or(headway, Headway::Ended),
            _ => Headway::Ended(0),
        }
    }

    /// Anything but its whole message is left for the queues, which will meet an error again.
    #[inline(always)]
    fn take(&mut self, from: usize, output: &mut [u8], spins: u32) -> Option<usize> {
        let (expected, mut polls) = (self.route.expected(), 0);
        let header = loop {
            match self.lane.receive(from, expected).ok()? {
                Some(header) => break header,
                None if polls < spins => polls += 1,
                None => return None,
            }
        };
        let payload = self.lane.payload(from);
        let len = self.route.len_of(header).filter(|&len| len == payload.len())?;
        copy(&mut output[..len], payload);
        self.lane.release(from);
        self.queues.note_taken(from);
        let flushed = self.lane.flush();
        self.is_done(from, flushed);
        Some(len)
    }

    #[inline(always)]
    fn is_done(&mut self, peer: usize, outcome: Result<bool, raben_transport::Error>) -> bool {
        outcome.unwrap_or_else(|error| {
            *self.unheeded = Some((peer, error.into()));
            false
        })
    }
}
