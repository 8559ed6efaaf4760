//! Tries a short transfer before it is queued. Where nothing is ahead of it, most end there.
//!
//! A started receive is *held* for its try until the next look, since its message comes later.

use super::queues::Queues;
use super::{Mail, Route, Transfer};
use crate::Error;
use crate::buffer::{Sink, Source};
use crate::control::Controller;
use crate::engine::lane::AnyLane;
use crate::engine::{Data, Operation};
use raben_transport::{Lane, copy};
use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;

/// How far a transfer has got without a queue.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Headway {
    None,
    /// The lane has its message, and may have yet to flush it.
    Sent,
    /// With the bytes that it has received, and their sender.
    Ended(usize, usize),
}

impl Headway {
    /// Tells a receive that has ended what came.
    #[inline(always)]
    pub fn tell(self, call: &mut (impl Operation + ?Sized), route: &Route) {
        if let (Self::Ended(bytes, from), Some(_)) = (self, route.from) {
            call.received(bytes / route.element_size, from);
        }
    }
}

/// It breaks once the transfer has ended, or has to be queued. Until then it can be tried again.
pub(crate) type Retry = ControlFlow<()>;

struct Attempt<'a> {
    route: &'a Route,
    input: &'a [u8],
    output: &'a mut [u8],
    headway: &'a mut Headway,
    spins: u32,
    queues: &'a mut Queues,
    unheeded: &'a mut Option<(usize, Error)>,
}

impl Mail {
    /// It polls for a missing message so many more times.
    #[inline(always)]
    pub fn try_directly(
        &mut self,
        transfer: (&Route, &mut Data, &mut Headway),
        spins: u32,
        control: &Controller,
    ) -> Retry {
        match transfer.0.from {
            Some((None, room)) => return self.try_anyone(transfer, room, spins, control),
            Some(_) => self.queues.post_held(),
            None => {}
        }
        self.attempt(transfer, spins, control)
    }

    /// With nothing else under way, a receive from any rank is one from the first that has sent.
    #[inline(never)]
    fn try_anyone(
        &mut self,
        (route, data, headway): (&Route, &mut Data, &mut Headway),
        room: usize,
        spins: u32,
        control: &Controller,
    ) -> Retry {
        if self.len() > 0 || self.queues.early_bytes > 0 || self.place.size == 1 {
            return Break(());
        }
        self.ranks.clear();
        self.add_senders();
        let (lane, polls) = (self.lane.get(), self.ranks.len().max(spins as usize));
        let has_sent = |&&from: &&usize| !matches!(lane.receive(from, route.expected()), Ok(None));
        let Some(&from) = self.ranks.iter().cycle().take(polls).find(has_sent) else {
            return Continue(());
        };
        let route = &Route { from: Some((Some(from), room)), ..*route };
        let retry = self.attempt((route, data, headway), 0, control);
        if let Headway::Ended(..) = headway {
            self.last_served = from;
        }
        retry
    }

    /// Tries the held receives in turn. Returns whether some have ended, and nothing else is waiting.
    #[inline(always)]
    pub(super) fn try_held(&mut self, mut spins: u32, control: &Controller) -> bool {
        let are_all = self.queues.held.len() == self.len();
        spins *= u32::from(are_all);
        let mut any = false;
        while let Some(&id) = self.queues.held.front() {
            let Transfer { ref call, route, .. } = self.queues.transfers[id];
            let (job, mut headway) = (Arc::clone(&call.job), Headway::None);
            job.with(&mut |call| {
                let data = &mut call.data(self.place);
                let _ = self.attempt((&route, data, &mut headway), spins, control);
                headway.tell(call, &route);
            });
            let Headway::Ended(..) = headway else { break };
            self.queues.held.pop_front();
            self.queues.end_half(id, None);
            (any, spins) = (true, 0);
        }
        any && are_all
    }

    #[inline(always)]
    fn attempt(
        &mut self,
        (route, data, headway): (&Route, &mut Data, &mut Headway),
        spins: u32,
        control: &Controller,
    ) -> Retry {
        let (Source::Plain(input), Sink::Plain(output), true) =
            (&data.input, &mut data.output, self.is_first(route, control))
        else {
            return Break(());
        };
        let Self { lane, queues, unheeded, .. } = self;
        let mut attempt = Attempt { route, input, output, headway, spins, queues, unheeded };
        match lane {
            AnyLane::Shared(lane) => attempt.make(&mut **lane, control),
            AnyLane::Other(lane) => attempt.make(&mut **lane, control),
        }
    }

    /// Whether it sends one piece, its peers are other ranks, and nothing queued comes before it.
    #[inline(always)]
    fn is_first(&self, route: &Route, control: &Controller) -> bool {
        let (me, peer) = (self.place.rank, |rank: usize| self.queues.peers.get(rank));
        let may_send = |(to, len)| {
            to != me
                && len <= self.piece_for(route)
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

impl Attempt<'_> {
    #[inline(never)]
    fn make(&mut self, lane: &mut (impl Lane + ?Sized), control: &Controller) -> Retry {
        // An exchange that cannot send is queued, since its peer may be waiting for room too.
        if let Some((to, len)) = self.route.to {
            if *self.headway == Headway::None {
                let send = || lane.send(&[to], [self.route.label, len as u64], self.input);
                let sent = self.queues.peer(to).count_sent(to, control, send);
                if !self.heed(to, sent)? {
                    return if self.route.from.is_some() { Break(()) } else { Continue(()) };
                }
                *self.headway = Headway::Sent;
            }
            if !self.heed(to, lane.flush())? {
                return Break(());
            }
        }
        match self.route.from {
            Some((Some(from), _)) => self.take(from, lane),
            _ => {
                *self.headway = Headway::Ended(0, 0);
                Break(())
            }
        }
    }

    /// Anything but its whole message is left for the queues, which will meet an error again.
    #[inline(always)]
    fn take(&mut self, from: usize, lane: &mut (impl Lane + ?Sized)) -> Retry {
        let (expected, mut polls) = (self.route.expected(), 0);
        let header = loop {
            match lane.receive(from, expected) {
                Ok(Some(header)) => break header,
                Ok(None) if polls < self.spins => polls += 1,
                Ok(None) => return Continue(()),
                Err(_) => return Break(()),
            }
        };
        let payload = lane.payload(from);
        let is_whole = payload.len().is_multiple_of(self.route.element_size);
        if is_whole && self.route.len_of(header) == Some(payload.len()) {
            copy(&mut self.output[..payload.len()], payload);
            *self.headway = Headway::Ended(payload.len(), from);
            lane.release(from);
            self.queues.note_taken(from);
            self.heed(from, lane.flush())?;
        }
        Break(())
    }

    #[inline(always)]
    fn heed(
        &mut self,
        peer: usize,
        outcome: Result<bool, raben_transport::Error>,
    ) -> ControlFlow<(), bool> {
        let outcome = outcome.map_err(|error| *self.unheeded = Some((peer, error.into())));
        outcome.map_or_else(Break, Continue)
    }
}
