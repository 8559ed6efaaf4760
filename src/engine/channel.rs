//! A communicator's way into the engine, which its requests share.

use super::driver::{Driver, Ended};
use super::mail::Mail;
use super::worker::{Order, Parting};
use super::world::LINGER;
use super::{Data, Form, Holding, Job, Kit, Place, Prepared, Queued, Standstill, Worker, World};
use crate::control::Controller;
use crate::progress::{Desk, Hub, Look, Seat, Status, Work};
use crate::signature::{Description, Purpose, Signature};
use crate::{Departure, Error};
use raben_algorithms::Neighbours;
use raben_transport::LaneId;
use std::ops::ControlFlow::{self, Break, Continue};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

/// A start waits while its communicator has more unfinished calls than this.
const BACKLOG: usize = 1 << 16;
/// How long a rank that leaves waits for its desk. In a waker, its own thread may be what holds it.
const PARTING: Duration = Duration::from_secs(1);
/// The nanoseconds of work that make a thread worth waking.
const HEAVY: f64 = 100_000.0;

pub(crate) struct Channel {
    pub hub: Arc<Hub<Worker>>,
    pub desk: Arc<Desk<Worker>>,
    pub world: Arc<World>,
    pub name: Arc<str>,
    /// Each rank's number in the world.
    pub members: Arc<[usize]>,
    pub place: Place,
    pub(super) heavy_bytes: usize,
}

/// How a rank has done with a communicator.
#[derive(Default)]
pub(crate) enum Ending {
    #[default]
    Dropped,
    Closed,
    Abandoned(String),
}

impl Channel {
    pub fn open(
        hub: &Arc<Hub<Worker>>,
        world: &Arc<World>,
        lane: LaneId,
        spare: Option<Kit>,
        name: Arc<str>,
        members: Arc<[usize]>,
    ) -> Result<Self, Error> {
        let Kit { lanes: [collectives, transfers], plans } =
            spare.map_or_else(|| Kit::new(world, lane, &members), Ok)?;
        let rank = world.rank_among(&members);
        let (size, identity) = (members.len(), name.as_ptr().addr());
        let place = Place { rank, size, algorithm: None, purpose: Purpose::Itself, identity };
        let (placement, machine) = (world.placement(&members), world.machine);
        let pieces =
            [true, false].map(|is_one_way| machine.best_message(&placement, 1, is_one_way));
        let mail = Mail::new(transfers, place, pieces, world);
        let network = if placement.runs() > 1 { machine.link } else { machine.network };
        let heavy_bytes = (HEAVY / network.per_byte_taken) as usize;
        let control = Controller::new(world, lane, &name, &members, rank);
        let desk = hub.add(Worker::new(
            Driver::new(collectives, plans, place, control),
            mail,
            heavy_bytes,
        ));
        Ok(Self {
            hub: Arc::clone(hub),
            desk,
            world: Arc::clone(world),
            name,
            members,
            place,
            heavy_bytes,
        })
    }

    /// Makes a collective call on this thread, after those that were started before it.
    pub fn run(&self, signature: &Signature, data: &mut Data) -> Result<(), Error> {
        let mut seat = self.hub.occupy(&self.desk);
        self.wait_while(&mut seat, Worker::has_calls);
        let driver = &mut seat.work().driver;
        if !driver.begin(signature, None) {
            return Err(driver.failure());
        }
        let ended = match driver.set_off(data) {
            Break(ended) => ended,
            Continue(status) => self.see_through(&mut seat, data, status),
        };
        if ended == Ended::Badly {
            return Err(tell_peers(&mut seat));
        }
        seat.leave();
        std::mem::forget(seat);
        Ok(())
    }

    #[cold]
    pub fn refuse(&self, refusal: Error) -> Error {
        let mut seat = self.take_turn();
        seat.work().driver.refuse(refusal);
        seat.work().driver.failure()
    }

    #[inline]
    pub fn skip(&self) {
        static DESCRIPTION: OnceLock<Description> = OnceLock::new();
        self.count(&Signature::bare(Purpose::Skipped), &DESCRIPTION);
    }

    pub fn adjourn(&self) {
        static DESCRIPTION: OnceLock<Description> = OnceLock::new();
        self.count(&Signature::bare(Purpose::Adjourned), &DESCRIPTION);
    }

    /// A call that sends nothing.
    #[inline(always)]
    fn count(&self, call: &Signature, description: &OnceLock<Description>) {
        let mut seat = self.take_turn();
        let control = &mut seat.work().driver.control;
        control.begin(call, description.get_or_init(|| Description::of(call)));
        control.finish();
        seat.leave();
        std::mem::forget(seat);
    }

    /// Waits for the calls that were started before.
    #[inline(always)]
    fn take_turn(&self) -> Seat<'_, Worker> {
        let mut seat = self.hub.occupy(&self.desk);
        self.wait_while(&mut seat, Worker::has_calls);
        seat
    }

    #[inline(always)]
    pub(super) fn wait_while(&self, seat: &mut Seat<Worker>, is_busy: impl Fn(&Worker) -> bool) {
        if is_busy(seat.work()) {
            let mut standstill = Standstill::default();
            seat.wait(move |worker, look| {
                is_busy(worker).then_some(()).map_or(Break(()), Continue)?;
                Continue(
                    standstill.check(self, look, Holding::Desk(worker)).and(worker.advance(look)),
                )
            });
        }
    }

    /// Waits for a blocking collective that has had its first look.
    #[inline(never)]
    fn see_through(&self, seat: &mut Seat<Worker>, data: &mut Data, status: Status) -> Ended {
        let (mut first, mut standstill) = (Some(status), Standstill::default());
        let look = |worker: &mut Worker, look| match first.take() {
            Some(status) => Continue(status),
            None => {
                let due = standstill.check(self, look, Holding::Collective(worker));
                Continue(due.and(worker.drive(data, look)?))
            }
        };
        // A wait runs users' code, such as a wire's, and unwinding may free the buffers.
        catch_unwind(AssertUnwindSafe(|| seat.wait(look))).unwrap_or_else(|panic| {
            seat.work().driver.recall_loans();
            resume_unwind(panic)
        })
    }

    pub fn start(&self, collective: Queued) {
        self.hub.submit(&self.desk, Order::Collective(collective));
        self.bound_backlog();
    }

    #[inline]
    pub(super) fn bound_backlog(&self) {
        if self.desk.backlog() > BACKLOG {
            self.wait_until(|| self.desk.backlog() <= BACKLOG);
        }
    }

    /// Ends a job if it is a receive that has no message yet.
    pub fn cancel(&self, job: usize) {
        self.hub.submit(&self.desk, Order::Cancel(job));
    }

    /// Advances this communicator's calls, and any others, until `done`.
    #[inline]
    pub fn wait_until(&self, mut done: impl FnMut() -> bool) {
        let mut standstill = Standstill::default();
        self.hub.wait(|look| {
            self.desk.visit();
            Continue(
                standstill.check(self, look, Holding::Nothing).and(self.attempt(look, &mut done)?),
            )
        });
        self.hub.hand_over(&self.desk, false);
    }

    /// Breaks if `done`, before or after one look.
    #[inline]
    pub fn attempt(&self, look: Look, done: &mut impl FnMut() -> bool) -> ControlFlow<(), Status> {
        if done() {
            return Break(());
        }
        let status = self.hub.look(&self.desk, look);
        if status.moved && done() { Break(()) } else { Continue(status) }
    }

    /// Waits until the engine holds nothing of a scope's, but for the failed calls that it returns.
    pub fn drain_scope(&self, has_failed: bool) -> Vec<Arc<dyn Job>> {
        let mut seat = self.hub.occupy(&self.desk);
        if has_failed {
            // The send that a receive was to answer may be what the scope never got to.
            seat.work().cancel_receives(|call| call.form == Form::Scoped);
        }
        self.wait_while(&mut seat, Worker::has_scoped_calls);
        std::mem::take(&mut seat.work().scope.failed)
    }

    pub fn prepare(&self, signature: &Signature) -> Result<Arc<Prepared>, Error> {
        self.hub.occupy(&self.desk).work().driver.plans.find(signature)
    }

    pub fn add_graph(&self, number: usize, edges: &Arc<Neighbours>) {
        self.hub.occupy(&self.desk).work().driver.plans.add_graph(number, edges);
    }

    pub fn set_timeout(&self, timeout: Option<Duration>) {
        self.hub.occupy(&self.desk).work().set_timeout(timeout);
    }

    /// The collectives that have begun.
    pub fn calls(&self) -> u64 {
        self.hub.occupy(&self.desk).work().driver.control.state.sequence()
    }

    pub fn abort(&self, reason: &str) {
        let (rank, reason) = (self.place.rank, reason.into());
        self.hub.submit(&self.desk, Order::Abort(Box::new(Error::Aborted { rank, reason })));
    }

    /// Like `fail`, and names this rank as the cause.
    pub fn give_up(&self, cause: &Error) {
        let (rank, how) = (self.place.rank, Departure::Failed { cause: cause.to_string() });
        let names_it = matches!(cause, Error::RankLost { rank: lost, .. } if *lost == rank);
        self.fail(if names_it { cause.clone() } else { Error::RankLost { rank, how } });
    }

    /// Fails all later calls, on every rank.
    pub fn fail(&self, error: Error) {
        let mut seat = self.take_turn();
        let control = &mut seat.work().driver.control;
        control.state.fail_after(control.state.sequence(), error);
        control.write();
    }

    /// One step towards the end of the transfers. None can be started after it. Returns their
    /// [tally](Mail::tally).
    pub fn wind_up(&self) -> [u64; 3] {
        self.take_turn().work().close()
    }

    /// Makes the next call fail if a message from an earlier one lies unread.
    pub fn look_for_strays(&self) {
        self.take_turn().work().driver.look_for_strays();
    }

    /// Takes in what control has sent, so that goodbyes do not pile up at their senders.
    pub fn listen(&self) {
        self.take_turn().work().driver.control.read();
    }

    /// Takes no more calls. Those under way run on, if anything will run them.
    pub fn leave(&self, ending: Ending) {
        let order = match ending {
            _ if std::thread::panicking() => Order::Abandon(Box::new(Departure::Panicked)),
            Ending::Abandoned(cause) => Order::Abandon(Box::new(Departure::Failed { cause })),
            Ending::Closed => Order::Leave(Parting::Agreed),
            Ending::Dropped if self.hub.has_background_thread() => Order::Leave(Parting::WhenDone),
            Ending::Dropped => Order::Leave(Parting::Now),
        };
        self.hub.submit(&self.desk, order);
        // The process may be about to end, and its goodbye must not be left in the tray.
        let since = Instant::now();
        while self.hub.try_look(&self.desk, Look::Glance).is_none() && since.elapsed() < PARTING {
            std::thread::yield_now();
        }
        self.hub.join_if_over();
    }
}

/// Why a blocking call has failed. Its caller may exit at once, and peers on connections that were
/// still opening would then take that for the cause.
#[cold]
fn tell_peers(seat: &mut Seat<Worker>) -> Error {
    let (failure, deadline) = (seat.work().driver.failure(), Instant::now() + LINGER);
    seat.wait(|worker, look| match Instant::now() {
        now if now < deadline && worker.driver.control.has_more_to_say() => {
            Continue(worker.advance(look).and(Status::due_at(Some(deadline), now)))
        }
        _ => Break(failure.clone()),
    })
}

#[cfg(test)]
mod tests {
    use crate::call::Allreduce;
    use crate::op::Sum;

    /// Sequence numbers have 64 bits, so these are the only limits that a job can reach.
    #[test]
    fn calls_are_counted_past_16_and_32_bits() {
        for calls in [u16::MAX.into(), i32::MAX as u64, u32::MAX.into()] {
            let sums = crate::threads(3, |mut world| {
                world.channel.take_turn().work().driver.control.state.repeat(calls - 2);
                crate::wait_all((0..5).map(|n| world.start(Allreduce::in_place([n], Sum))))
            });
            assert_eq!(sums, Ok(vec![vec![[0], [3], [6], [9], [12]]; 3]));
        }
    }
}
