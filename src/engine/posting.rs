//! A transfer's way into the engine: tried directly, and queued only if it does not end there.

use super::mail::{Headway, Transfer};
use super::worker::Order;
use super::{Channel, Data, Operation, Route, Submission, Worker};
use crate::Error;
use crate::progress::{Look, Seat, Status, Work};
use std::ops::ControlFlow::{Break, Continue};

/// After so many looks, what it costs to queue a transfer is small beside the wait.
const TRIES: u32 = 64;

/// A transfer that has to be queued. If it has been tried at the desk, it still has that.
pub(crate) struct Posting<'a> {
    channel: &'a Channel,
    seat: Option<Seat<'a, Worker>>,
    route: Result<Route, Box<Error>>,
    is_sent: bool,
    may_wait: bool,
}

impl Channel {
    /// Returns what is left to do, unless the transfer has ended. With a quick look, it waits a little.
    #[inline(always)]
    pub fn try_transfer(&self, call: &mut impl Operation, look: Look) -> Option<Posting<'_>> {
        let (mut seat, mut is_sent, mut may_wait) = (None, false, false);
        let route = call.route(self.place).map_err(Box::new);
        if let Ok(route) = &route {
            let data = &mut call.data(self.place);
            may_wait = data.may_wait();
            // The message of a receive that is being started has seldom come yet.
            if look == Look::Quick || route.to.is_some() {
                let headway = self.try_directly((route, data), look, &mut seat);
                headway.tell(call, route);
                if let Headway::Ended(..) = headway {
                    std::mem::forget(seat);
                    return None;
                }
                is_sent = headway == Headway::Sent;
            }
        }
        Some(Posting { channel: self, seat, route, is_sent, may_wait })
    }

    /// The seat is `kept` only if the transfer has not ended.
    fn try_directly<'a>(
        &'a self,
        (route, data): (&Route, &mut Data),
        look: Look,
        kept: &mut Option<Seat<'a, Worker>>,
    ) -> Headway {
        // It is no visit, since the progress thread would then leave started calls to this one.
        let Some(mut seat) = self.hub.try_occupy(&self.desk) else { return Headway::None };
        let mut headway = Headway::None;
        let retry = seat.work().try_directly((route, data, &mut headway), look);
        if look == Look::Quick && retry.is_continue() {
            keep_trying(&mut seat, (route, data, &mut headway));
        }
        if let Headway::Ended(..) = headway {
            seat.leave();
            std::mem::forget(seat);
        } else {
            std::mem::forget(kept.replace(seat));
        }
        headway
    }
}

impl Posting<'_> {
    pub fn start(self, call: Submission) {
        let Self { channel: channel @ Channel { hub, desk, .. }, .. } = self;
        // A transfer may wait for long, so it does not count as heavy work after its start.
        let is_long = call.bytes >= channel.heavy_bytes;
        let order = self.order(call);
        match self.seat {
            Some(seat) => seat.submit(order),
            None => hub.submit(desk, order),
        }
        if is_long {
            hub.hand_over(desk, true);
        }
        channel.bound_backlog();
    }

    /// Keeps the desk until the transfer is `done`.
    pub fn see_through(self, call: Submission, done: impl Fn() -> bool) {
        let (order, channel @ Channel { hub, desk, .. }) = (self.order(call), self.channel);
        desk.visit();
        let mut seat = self.seat.unwrap_or_else(|| hub.occupy(desk));
        seat.work().accept(order);
        channel.wait_while(&mut seat, |_| !done());
    }

    #[inline(always)]
    fn order(&self, call: Submission) -> Order {
        let Self { channel, is_sent, may_wait, .. } = *self;
        match &self.route {
            Ok(route) => {
                Order::Transfer(Transfer::new(call, *route, channel.place, may_wait), is_sent)
            }
            Err(refusal) => Order::Refuse(call, refusal.clone()),
        }
    }
}

/// Waits for a transfer that has had its first try. Other calls go on meanwhile.
#[inline(never)]
fn keep_trying(seat: &mut Seat<Worker>, (route, data, headway): (&Route, &mut Data, &mut Headway)) {
    let peer = route.from.and_then(|(from, _)| from).or(route.to.map(|(to, _)| to));
    let mut tries = 0;
    seat.wait(|worker, look| {
        match tries {
            0 => {}
            1..TRIES => worker.try_directly((route, data, headway), look)?,
            _ => return Break(()),
        }
        tries += 1;
        let others = if worker.is_busy() { worker.advance_calls(look, 0) } else { Status::STILL };
        Continue(others.and(Status::still(worker.driver.control.company_unasked(peer.into_iter()))))
    });
}
