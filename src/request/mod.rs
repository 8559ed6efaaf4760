//! Calls that go on while their caller does other things.

mod blocking;
mod completion;
mod plan;
mod scope;
mod task;
mod watch;

pub(crate) use blocking::run;
pub use plan::Plan;
pub use scope::Scope;

use crate::Error;
use crate::call::Call;
use crate::engine::{Channel, Form, Job, Place, Prepared, Queued, Standstill, Submission};
use crate::progress::Look;
use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;
use task::Task;
use watch::{Watch, wait_on};

/// A call that has been started. It is also a future, on any executor.
///
/// Dropping or forgetting it lets the call run on. So under `select!` or a timeout, await
/// `&mut request`, and the request is still there afterwards. [Cancel](Self::cancel) a receive that
/// you give up on, or it will take the next one's message.
#[must_use = "the call runs anyway, but its result would be lost"]
pub struct Request<C> {
    task: Arc<Task<C>>,
    watch: Watch,
    /// Carries over from one slice of a wait to the next.
    standstill: Standstill,
}

/// A request's error, and its buffers.
#[derive(thiserror::Error)]
#[error("{error}")]
pub struct Failed<Buffers> {
    /// Why the call failed.
    pub error: Error,
    /// `None` only if an earlier `await` succeeded, and took them.
    pub buffers: Option<Buffers>,
}

impl<C: Call> Request<C> {
    /// Advances the call a little, and returns whether it has ended. Never waits.
    pub fn test(&mut self) -> bool {
        self.watch.test(&self.task.completion)
    }

    /// Waits for at most `timeout`, and returns whether the call has ended. If not, it goes on.
    pub fn wait_timeout(&mut self, timeout: Duration) -> bool {
        wait_on([&self.watch.channel].into_iter(), (Some(timeout), None), || self.is_done())
    }

    /// One slice of a wait that has no limit, for a runtime that looks for signals in between. Unlike
    /// [`wait_timeout`](Self::wait_timeout), it takes part in finding a [deadlock](Error::Deadlock).
    pub fn wait_a_while(&mut self, slice: Duration) -> bool {
        let (Self { task, watch, standstill }, slice) = (self, Some(slice));
        wait_on([&watch.channel].into_iter(), (slice, Some(standstill)), || {
            task.completion.is_done()
        })
    }

    /// Ends a receive that has no message yet, with [`Error::Cancelled`]. Any other call goes on, so
    /// wait for the request to find out which it was.
    pub fn cancel(&self) {
        self.watch.channel.cancel(Arc::as_ptr(&self.task).addr());
    }

    /// Waits for the call, and gives back its buffers.
    #[inline]
    pub fn wait(self) -> Result<C::Buffers, Error> {
        self.watch.wait(&self.task.completion);
        self.claim()
    }

    /// Like [`wait`](Self::wait), and gives back the buffers on failure too.
    pub fn finish(self) -> Result<C::Buffers, Failed<C::Buffers>> {
        self.watch.wait(&self.task.completion);
        self.claim().map_err(|error| Failed {
            error,
            buffers: self.task.slot().call.take().map(C::into_buffers),
        })
    }

    #[inline]
    pub(crate) fn start(channel: &Arc<Channel>, place: Place, call: C) -> Self
    where
        C: 'static,
    {
        Self::start_as(channel, place, call, Form::Started, |task| task)
    }

    #[inline]
    fn start_as(
        channel: &Arc<Channel>,
        place: Place,
        call: C,
        form: Form,
        erase: impl FnOnce(Arc<Task<C>>) -> Arc<dyn Job>,
    ) -> Self {
        let (mut idle, mut shared) = (Some(call), None);
        let share = |call| erase(Arc::clone(shared.insert(Arc::new(Task::new(call)))));
        launch(channel, place, &mut idle, (form, None), share);
        let task = shared.unwrap_or_else(|| Arc::new(Task::ended(idle)));
        Self { task, watch: Watch::new(channel), standstill: Standstill::default() }
    }

    fn is_done(&self) -> bool {
        self.task.completion.is_done()
    }

    /// A failure leaves the buffers where they are.
    #[inline]
    fn claim(&self) -> Result<C::Buffers, Error> {
        let mut slot = self.task.slot();
        slot.claim()?;
        let Some(call) = slot.call.take() else { return Err(Error::Claimed) };
        Ok(call.into_buffers())
    }
}

/// Takes a call out of `idle` and sets it going, as the job that `share` makes of it. A short transfer
/// may end at once instead, and then stays there.
#[inline(always)]
fn launch<C: Call>(
    channel: &Channel,
    place: Place,
    idle: &mut Option<C>,
    (form, prepared): (Form, Option<&Arc<Prepared>>),
    share: impl FnOnce(Option<C>) -> Arc<dyn Job>,
) {
    let Some(call) = idle else { return };
    let bytes = call.bytes();
    if const { !C::IS_TRANSFER } {
        let (signature, prepared) = (call.signature(place).map_err(Box::new), prepared.cloned());
        let call = Submission { job: share(idle.take()), bytes, form };
        channel.start(Queued { call, signature, prepared });
    } else if let Some(posting) = channel.try_transfer(call, Look::Glance) {
        posting.start(Submission { job: share(idle.take()), bytes, form });
    }
}

/// Waits for all of the requests, and gives back their buffers in order, or the first failure.
pub fn wait_all<C: Call>(
    requests: impl IntoIterator<Item = Request<C>>,
) -> Result<Vec<C::Buffers>, Error> {
    let (requests, mut ended): (Vec<_>, _) = (requests.into_iter().collect(), 0);
    wait_on(requests.iter().map(|request| &request.watch.channel), (None, None), || {
        ended += requests[ended..].iter().take_while(|request| request.is_done()).count();
        ended == requests.len()
    });
    requests.into_iter().map(Request::wait).collect()
}

/// Waits until one of the requests has ended, and returns its index, or `None` if there are none.
/// Take that request out and [`wait`](Request::wait) on it for the result.
pub fn wait_any<C: Call>(requests: &[Request<C>]) -> Option<usize> {
    let ended = || requests.iter().position(Request::is_done);
    ended().or_else(|| {
        let channels = requests.iter().map(|request| &request.watch.channel);
        wait_on(channels, (None, None), || ended().is_some());
        ended()
    })
}

impl<C: Call> Future for Request<C> {
    type Output = Result<C::Buffers, Error>;

    fn poll(self: Pin<&mut Self>, context: &mut Context) -> Poll<Self::Output> {
        let request = self.get_mut();
        ready!(request.watch.poll(&request.task.completion, context));
        Poll::Ready(request.claim())
    }
}

impl<C> fmt::Debug for Request<C> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Request").field("done", &self.task.completion.is_done()).finish()
    }
}

impl<Buffers> fmt::Debug for Failed<Buffers> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Failed").field("error", &self.error).finish_non_exhaustive()
    }
}

impl<Buffers> From<Failed<Buffers>> for Error {
    fn from(failed: Failed<Buffers>) -> Self {
        failed.error
    }
}
