//! Has a caller that waits without limit take part in roll calls, which find a deadlock.

use super::{Channel, Worker};
use crate::control::{ROLL_AFTER, RollCall, Stance};
use crate::progress::{Look, Status, Work};
use crate::signature::fingerprint;
use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};

/// The most calls that are named for one rank.
const NAMED: usize = 4;

/// One for each wait.
pub(crate) struct Vigil<'a> {
    channel: &'a Channel,
    /// Whether the caller is in a blocking collective, of which the worker keeps no record.
    is_driving: bool,
    since: Option<Instant>,
    roll_call: Option<Box<RollCall>>,
}

impl<'a> Vigil<'a> {
    #[inline]
    pub fn new(channel: &'a Channel) -> Self {
        Self { channel, is_driving: false, since: None, roll_call: None }
    }

    #[inline]
    pub(super) fn in_a_collective(channel: &'a Channel) -> Self {
        Self { is_driving: true, ..Self::new(channel) }
    }

    /// Comes before each look. `seated` is the channel's worker, if the caller holds it.
    #[inline]
    pub fn keep(&mut self, look: Look, seated: Option<&mut Worker>) -> Status {
        if look == Look::Thorough { self.attend(seated) } else { Status::STILL }
    }

    #[cold]
    fn attend(&mut self, mut seated: Option<&mut Worker>) -> Status {
        let world = &self.channel.world;
        let Some(transit) = world.transport.longest_transit() else { return Status::STILL };
        let now = world.now();
        let begins = *self.since.get_or_insert(now) + ROLL_AFTER;
        if now < begins {
            return Status::due_at(Some(begins), now);
        }
        let mut roll_call = self.roll_call.take().unwrap_or_else(|| {
            let lap = RandomState::new().hash_one(());
            Box::new(RollCall::new([world.rank, world.size], transit, lap, now))
        });
        let stance = || self.stance(seated.as_deref_mut());
        match world.post.attend(&mut roll_call, &*world.transport, now, stance) {
            Ok(due) => {
                self.roll_call = Some(roll_call);
                Status::due_at(due, now)
            }
            Err(verdict) => {
                self.since = None;
                self.visit(seated, |worker, is_driving| worker.break_off(&verdict, is_driving));
                Status::MOVED
            }
        }
    }

    /// `None` if something here might yet act.
    fn stance(&self, seated: Option<&mut Worker>) -> Option<Stance> {
        let (mut position, mut calls) = (self.channel.hub.rest_of_threads()?, Vec::new());
        let has_seen_all = self.visit(seated, |worker, is_driving| {
            position = fingerprint(worker.position().chain([position]));
            calls.extend(worker.waits(is_driving).take(NAMED + 1));
        });
        calls.iter_mut().skip(NAMED).for_each(|call| *call = "more".into());
        calls.truncate(NAMED + 1);
        has_seen_all.then(|| Stance { position, waits_for: calls.join("; ") })
    }

    /// Returns whether it could get at every communicator's worker.
    fn visit(
        &self,
        seated: Option<&mut Worker>,
        mut action: impl FnMut(&mut Worker, bool),
    ) -> bool {
        let Channel { hub, desk: own, .. } = self.channel;
        let is_seated = seated.map(|worker| action(worker, self.is_driving)).is_some();
        let desks = hub.desks();
        desks.iter().filter(|&desk| !(is_seated && std::ptr::eq(&**desk, &**own))).all(|desk| {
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
