//! The ways to wait for a started call: blocking, with a limit, by testing, and as a future.

use super::completion::Completion;
use crate::engine::{Channel, Holding, Standstill};
use crate::progress::{Look, Status, Turn, Wait};
use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

/// How long one poll of a future goes on, while it is getting somewhere.
const SLICE: Duration = Duration::from_micros(50);
/// One descriptor cannot be slept on for two worlds, so they take turns this long.
const TURN: Duration = Duration::from_millis(1);

pub(super) struct Watch {
    pub channel: Arc<Channel>,
    /// Carries over from one test or poll to the next.
    wait: Wait,
}

impl Watch {
    #[inline]
    pub fn new(channel: &Arc<Channel>) -> Self {
        Self { channel: Arc::clone(channel), wait: Wait::default() }
    }

    pub fn reset(&mut self) {
        self.wait = Wait::default();
    }

    pub fn wait(&self, call: &Completion) {
        if !call.is_done() {
            self.channel.wait_until(|| call.is_done());
        }
    }

    pub fn test(&mut self, call: &Completion) -> bool {
        self.turn(call).is_break()
    }

    /// The polling thread does the work, in slices, since that needs no wake-up and has the data
    /// in its cache. Once the call has been stuck for a while, it is left to the progress thread.
    pub fn poll(&mut self, call: &Completion, context: &mut Context) -> Poll<()> {
        let mut first_move = None;
        let turn = loop {
            self.channel.desk.visit();
            let Continue(turn) = self.turn(call) else {
                self.channel.hub.hand_over(&self.channel.desk, false);
                return Poll::Ready(());
            };
            if turn == Turn::Moved {
                first_move.get_or_insert_with(Instant::now);
            }
            if first_move.is_none_or(|first| first.elapsed() > SLICE) {
                break turn;
            }
        };
        let Channel { hub, desk, .. } = &*self.channel;
        if turn == Turn::Tired {
            hub.hand_over(desk, true);
        }
        if turn != Turn::Tired || !call.park(context.waker()) || !hub.is_attended() {
            context.waker().wake_by_ref();
        }
        Poll::Pending
    }

    fn turn(&mut self, call: &Completion) -> ControlFlow<(), Turn> {
        let (channel, hub) = (&self.channel, &self.channel.hub);
        let attempt = &mut |look| channel.attempt(look, &mut || call.is_done());
        let turn = hub.turn(&mut self.wait, attempt)?;
        // Nobody else will attend to bad news.
        if turn == Turn::Tired && !hub.is_attended() {
            hub.sleep(&mut self.wait, Some(Duration::ZERO), attempt)?;
        }
        Continue(turn)
    }
}

/// Advances the channels until `done`, or for `timeout`. Returns whether it is done. A slice of a
/// wait without limit brings the `standstill` of the whole.
pub(super) fn wait_on<'a>(
    channels: impl Iterator<Item = &'a Arc<Channel>> + Clone,
    (timeout, standstill): (Option<Duration>, Option<&mut Standstill>),
    mut done: impl FnMut() -> bool,
) -> bool {
    if done() {
        return true;
    } else if let (Some(first), None) = (channels.clone().next(), timeout)
        && channels.clone().all(|channel| Arc::ptr_eq(channel, first))
    {
        first.wait_until(done);
        return true;
    }
    let mut channels: Vec<_> = channels.collect();
    channels.sort_by_key(|channel| (Arc::as_ptr(&channel.hub), Arc::as_ptr(channel)));
    channels.dedup_by_key(|channel| Arc::as_ptr(channel));
    let worlds: Vec<_> = channels.chunk_by(|a, b| Arc::ptr_eq(&a.hub, &b.hub)).collect();
    let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
    let mut own = Standstill::default();
    let mut standstill = standstill.or(deadline.is_none().then_some(&mut own));

    let mut waits: Vec<_> = worlds.iter().map(|_| Wait::default()).collect();
    for (turn, world) in worlds.iter().enumerate().cycle() {
        let end_of_turn = (worlds.len() > 1).then(|| Instant::now() + TURN);
        let until = deadline.into_iter().chain(end_of_turn).min();
        let mut standstill = standstill.as_deref_mut().filter(|_| worlds.len() == 1);
        world[0].hub.resume(&mut waits[turn], |look: Look| {
            let due = standstill.as_mut().map(|it| it.check(world[0], look, Holding::Nothing));
            let mut status = due.unwrap_or(Status::STILL);
            for channel in *world {
                channel.desk.visit();
                status = status.and(channel.attempt(look, &mut done)?);
            }
            match until.map(|until| until.saturating_duration_since(Instant::now())) {
                Some(Duration::ZERO) => Break(()),
                due => Continue(status.and(Status::due_in(due))),
            }
        });
        if done() || deadline.is_some_and(|deadline| Instant::now() >= deadline) {
            break;
        }
    }
    worlds.iter().filter(|_| !done()).for_each(|world| world[0].hub.check());
    channels.iter().for_each(|channel| channel.hub.hand_over(&channel.desk, false));
    done()
}
