//! A call that is prepared once and made many times.

use super::launch;
use super::task::{Slot, Task};
use super::watch::{Watch, wait_on};
use crate::Error;
use crate::call::Call;
use crate::engine::{Channel, Form, Place, Prepared};
use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

/// A persistent call, which keeps its buffers. From its second start on it allocates nothing.
///
/// Each start counts as one of its communicator's calls. To await a run, await `&mut plan`.
///
/// ```
/// use raben::{call::Allreduce, op::Sum};
///
/// raben::threads(2, |mut world| {
///     let mut plan = world.plan(Allreduce::in_place(vec![0; 100], Sum))?;
///     for step in 0..10 {
///         plan.buffers()?.fill(step);
///         plan.start()?;
///         plan.wait()?;
///         assert_eq!(plan.buffers()?[99], 2 * step);
///     }
///     Ok(())
/// })?;
/// # Ok::<(), raben::Error>(())
/// ```
pub struct Plan<C> {
    /// `None` from a start until the wait that follows it.
    idle: Option<C>,
    task: Arc<Task<C>>,
    watch: Watch,
    place: Place,
    prepared: Option<Arc<Prepared>>,
}

impl<C: Call + 'static> Plan<C> {
    /// Starts a run. The one before must have been waited for.
    pub fn start(&mut self) -> Result<(), Error> {
        self.buffers()?;
        let Self { idle, task, watch, place, prepared } = self;
        let keep = |call| *task.slot() = Slot { call, failure: None, claimed: false };
        let share = |call| {
            keep(call);
            task.completion.reset();
            Arc::clone(task) as _
        };
        watch.reset();
        launch(&watch.channel, *place, idle, (Form::Started, prepared.as_ref()), share);
        if idle.is_some() {
            keep(idle.take());
        }
        Ok(())
    }

    /// Advances the run a little, and returns whether `wait` would return at once.
    pub fn test(&mut self) -> bool {
        self.watch.test(&self.task.completion)
    }

    /// Waits for at most `timeout`, and returns whether `wait` would return at once.
    pub fn wait_timeout(&mut self, timeout: Duration) -> bool {
        wait_on([&self.watch.channel].into_iter(), (Some(timeout), None), || {
            self.task.completion.is_done()
        })
    }

    /// Waits for the latest run, if there has been one, and says how it ended.
    pub fn wait(&mut self) -> Result<(), Error> {
        self.watch.wait(&self.task.completion);
        let mut slot = self.task.slot();
        if let Some(call) = slot.call.take() {
            self.idle = Some(call);
        }
        slot.claim()
    }

    /// The buffers, between runs.
    pub fn buffers(&mut self) -> Result<&mut C::Buffers, Error> {
        self.idle.as_mut().map(C::buffers).ok_or(Error::Running)
    }

    /// Gives up the buffers, between runs.
    pub fn into_buffers(self) -> Result<C::Buffers, Error> {
        self.idle.map(C::into_buffers).ok_or(Error::Running)
    }

    pub(crate) fn new(channel: &Arc<Channel>, place: Place, call: C) -> Result<Self, Error> {
        let prepared = match C::IS_TRANSFER {
            true => call.route(place).map(|_| None)?,
            false => Some(channel.prepare(&call.signature(place)?)?),
        };
        let (task, watch) = (Arc::new(Task::ended(None)), Watch::new(channel));
        Ok(Self { idle: Some(call), task, watch, place, prepared })
    }
}

/// Nothing in a plan is ever pinned.
impl<C> Unpin for Plan<C> {}

impl<C: Call + 'static> Future for Plan<C> {
    type Output = Result<(), Error>;

    fn poll(self: Pin<&mut Self>, context: &mut Context) -> Poll<Self::Output> {
        let plan = self.get_mut();
        ready!(plan.watch.poll(&plan.task.completion, context));
        Poll::Ready(plan.wait())
    }
}

impl<C> fmt::Debug for Plan<C> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Plan").field("running", &self.idle.is_none()).finish()
    }
}
