//! Has a caller that waits without limit take part in roll calls, which find a deadlock.

use super::{Channel, Worker, World};
use crate::control::{ROLL_AFTER, RollCall, Stance};
use crate::progress::{Look, Status, Work};
use crate::signature::fingerprint;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// The most calls that are named for one rank.
const NAMED: usize = 4;

/// One for each wait.
#[derive(Default)]
pub(crate) struct Standstill {
    since: Option<Instant>,
    roll_call: Option<Box<RollCall>>,
}

/// What a caller holds while it waits.
pub(crate) enum Holding<'a> {
    Nothing,
    /// Its channel's worker.
    Desk(&'a mut Worker),
    /// The same, in a blocking collective, of which the worker keeps no record.
    Collective(&'a mut Worker),
}

impl Standstill {
    /// Comes before each look.
    #[inline]
    pub fn check(&mut self, channel: &Channel, look: Look, holding: Holding) -> Status {
        if look == Look::Thorough { self.attend(channel, holding) } else { Status::STILL }
    }

    #[cold]
    fn attend(&mut self, channel: &Channel, mut holding: Holding) -> Status {
        let World { rank, size, post, transport, .. } = &*channel.world;
        let Some(transit) = transport.longest_transit() else { return Status::STILL };
        let now = channel.world.now();
        let begins = *self.since.get_or_insert(now) + ROLL_AFTER;
        if now < begins {
            return Status::due_at(Some(begins), now);
        }
        let roll_call = self.roll_call.get_or_insert_with(|| {
            Box::new(RollCall::new([*rank, *size], transit, RandomState::new().hash_one(()), now))
        });
        match post.attend(roll_call, &**transport, now, || holding.stance(channel)) {
            Ok(due) => Status::due_at(due, now),
            Err(verdict) => {
                *self = Self::default();
                holding.visit(channel, |worker, is_driving| worker.break_off(&verdict, is_driving));
                post.let_it_spread(&**transport);
                Status::MOVED
            }
        }
    }
}

impl Holding<'_> {
    /// `None` if something here might yet act.
    fn stance(&mut self, channel: &Channel) -> Option<Stance> {
        let (mut position, mut calls) = (channel.hub.rest_of_threads()?, Vec::new());
        let mut may_time_out = false;
        let has_seen_all = self.visit(channel, |worker, is_driving| {
            position = fingerprint(worker.position().chain([position]));
            calls.extend(worker.waits(is_driving).take(NAMED + 1));
            may_time_out |= (is_driving || worker.is_busy()) && worker.has_timeout();
        });
        calls.iter_mut().skip(NAMED).for_each(|call| *call = "more".into());
        calls.truncate(NAMED + 1);
        (has_seen_all && !may_time_out).then(|| Stance { position, waits_for: calls.join("; ") })
    }

    /// Returns whether it could get at every communicator's worker. The channel's own comes first.
    fn visit(&mut self, channel: &Channel, mut action: impl FnMut(&mut Worker, bool)) -> bool {
        let Channel { hub, desk: own, .. } = channel;
        let mut desks = hub.desks().to_vec();
        desks.retain(|desk| !Arc::ptr_eq(desk, own));
        match self {
            Self::Nothing => desks.insert(0, Arc::clone(own)),
            Self::Desk(worker) => action(worker, false),
            Self::Collective(worker) => action(worker, true),
        }
        desks.iter().all(|desk| {
            // What woke this thread has woken the progress thread too.
            let pause = || std::thread::sleep(Duration::from_micros(100));
            let seat = (0..100).find_map(|_| hub.try_occupy(desk).ok_or_else(pause).ok());
            seat.map(|mut seat| {
                seat.work().advance(Look::Thorough);
                action(seat.work(), false);
            })
            .is_some()
        })
    }
}
