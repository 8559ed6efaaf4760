//! The hand-over between callers and the progress thread, under loom.
//!
//! The hub and a request's completion are the real source files. The clock, the bell and the work
//! are models in which nothing times out but a nap, so a lost wake-up is a deadlock here.

#![allow(dead_code, reason = "the real files are here whole")]

#[path = "../../src/request/completion.rs"]
mod completion;
mod progress;

use completion::Completion;
use loom::sync::{Condvar, Mutex};
use progress::desk::Desk;
use progress::hub::Hub;
use progress::work::{Bell, Load, Look, Status, Work};
use std::collections::VecDeque;
use std::ops::ControlFlow::{Break, Continue};
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::time::Duration;

/// A peer's messages, and a bell that they ring only while it is armed.
#[derive(Default)]
struct Line(Mutex<Signals>, Condvar);

#[derive(Default)]
struct Signals {
    messages: usize,
    armed: bool,
    rung: bool,
}

/// Each job takes one message. `None` is the communicator's end.
struct Calls(Arc<Line>, VecDeque<Arc<Completion>>, bool);

struct Rank {
    line: Arc<Line>,
    hub: Arc<Hub<Calls>>,
    desk: Arc<Desk<Calls>>,
}

impl Line {
    fn deliver(&self) {
        let mut signals = self.0.lock().unwrap();
        signals.messages += 1;
        signals.rung |= std::mem::take(&mut signals.armed);
        self.1.notify_all();
    }

    fn await_ring(&self) {
        let mut signals = self.0.lock().unwrap();
        while !signals.rung {
            signals = self.1.wait(signals).unwrap();
        }
    }
}

impl Bell for Line {
    fn arm(&self) {
        self.0.lock().unwrap().armed = true;
    }

    fn sleep(&self, timeout: Option<Duration>) {
        if timeout.is_none() {
            self.await_ring();
        }
        let mut signals = self.0.lock().unwrap();
        (signals.armed, signals.rung) = (false, false);
    }

    fn wake(&self) {
        self.0.lock().unwrap().rung = true;
        self.1.notify_all();
    }
}

impl Wake for Line {
    fn wake(self: Arc<Self>) {
        Bell::wake(&*self);
    }
}

impl Work for Calls {
    type Job = Option<Arc<Completion>>;

    fn accept(&mut self, job: Self::Job) {
        self.2 |= job.is_none();
        self.1.extend(job);
    }

    fn advance(&mut self, _: Look) -> Status {
        let mut signals = self.0.0.lock().unwrap();
        let Some(call) = self.1.pop_front_if(|_| signals.messages > 0) else {
            return Status::STILL;
        };
        signals.messages -= 1;
        drop(signals);
        call.complete();
        Status::MOVED
    }

    fn load(&self) -> Load {
        Load { jobs: self.1.len(), heavy: false, over: self.2 && self.1.is_empty() }
    }
}

impl Rank {
    fn start(&self) -> Arc<Completion> {
        let call = Arc::new(Completion::new());
        self.hub.submit(&self.desk, Some(Arc::clone(&call)));
        call
    }

    fn wait(&self, call: &Completion) {
        self.hub.wait(|look| {
            self.desk.visit();
            if call.is_done() { Break(()) } else { Continue(self.hub.look(&self.desk, look)) }
        });
        self.hub.hand_over(&self.desk, false);
    }

    /// As a future that has given up polling, on an executor with nothing else to do.
    fn park(&self, call: &Completion) {
        let executor = Arc::new(Line::default());
        if call.park(&Waker::from(Arc::clone(&executor))) {
            executor.await_ring();
        }
        assert!(call.is_done());
    }
}

/// Runs `caller` beside a peer that sends so many messages.
fn model(thread: bool, messages: usize, preemptions: usize, caller: fn(&Arc<Rank>)) {
    let mut builder = loom::model::Builder::new();
    (builder.preemption_bound, builder.max_branches) = (Some(preemptions), 10_000);
    builder.check(move || {
        let line = Arc::new(Line::default());
        let hub = Hub::new(Arc::clone(&line) as _, thread);
        let desk = hub.add(Calls(Arc::clone(&line), VecDeque::new(), false));
        let rank = Arc::new(Rank { line: Arc::clone(&line), hub, desk });
        let peer = loom::thread::spawn(move || (0..messages).for_each(|_| line.deliver()));
        caller(&rank);
        peer.join().unwrap();
        rank.hub.occupy(&rank.desk).work().accept(None);
        rank.hub.join_if_over();
    });
}

#[test]
fn a_caller_and_the_thread_race_for_a_call() {
    model(true, 1, 2, |rank| rank.wait(&rank.start()));
}

#[test]
fn the_thread_finishes_a_call_for_a_caller_that_never_returns_to_it() {
    model(true, 1, 3, |rank| rank.park(&rank.start()));
}

#[test]
fn a_start_is_not_lost_on_a_thread_that_is_busy_or_parking() {
    model(true, 2, 2, |rank| {
        rank.park(&rank.start());
        rank.park(&rank.start());
    });
}

#[test]
fn what_a_waiter_leaves_goes_back_to_the_thread() {
    model(true, 2, 1, |rank| {
        let (first, second) = (rank.start(), rank.start());
        rank.wait(&first);
        rank.park(&second);
    });
}

#[test]
fn two_callers_share_the_bell() {
    model(false, 2, 2, |rank| {
        let (first, second, other) = (rank.start(), rank.start(), Arc::clone(rank));
        let other = loom::thread::spawn(move || other.wait(&second));
        rank.wait(&first);
        other.join().unwrap();
    });
}

#[test]
fn an_event_loop_sleeps_safely_beside_a_waiter() {
    model(false, 2, 2, |rank| {
        rank.hub.attach_event_loop();
        let (first, second, other) = (rank.start(), rank.start(), Arc::clone(rank));
        let other = loom::thread::spawn(move || other.wait(&first));
        loop {
            let timeout = rank.hub.poll();
            if second.is_done() {
                break other.join().unwrap();
            }
            if timeout.is_none() {
                rank.line.await_ring();
            }
            loom::thread::yield_now();
        }
    });
}
