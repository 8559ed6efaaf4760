//! Started calls that borrow their buffers.

#![allow(unsafe_code)]

use super::Request;
use crate::Error;
use crate::call::Call;
use crate::engine::{Channel, Job, Place};
use std::fmt;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;

/// Starts calls whose buffers need only outlive the scope.
///
/// ```
/// use raben::{call::Allreduce, op::Sum};
///
/// raben::threads(2, |mut world| {
///     let mut values = [1, 2, 3, 4];
///     world.scope(|scope| {
///         for half in values.chunks_mut(2) {
///             let _ = scope.start(Allreduce::in_place(half, Sum));
///         }
///         Ok(())
///     })?;
///     assert_eq!(values, [2, 4, 6, 8]);
///     Ok(())
/// })?;
/// # Ok::<(), raben::Error>(())
/// ```
///
/// A buffer stays borrowed until the scope ends, whatever becomes of the request:
///
/// ```compile_fail,E0506
/// # let mut world = raben::Communicator::from_env().unwrap();
/// let mut values = [1, 2];
/// world.scope(|scope| {
///     drop(scope.start(raben::call::Allreduce::in_place(&mut values, raben::op::Sum)));
///     values[0] = 7;
///     Ok(())
/// });
/// ```
///
/// And it cannot be one that the scope outlives:
///
/// ```compile_fail,E0597
/// # let mut world = raben::Communicator::from_env().unwrap();
/// world.scope(|scope| {
///     let mut values = [1, 2];
///     drop(scope.start(raben::call::Allreduce::in_place(&mut values, raben::op::Sum)));
///     Ok(())
/// });
/// ```
pub struct Scope<'scope, 'env> {
    channel: &'scope Arc<Channel>,
    place: Place,
    /// Invariant, so that the borrows cannot be shortened to end within the scope.
    borrows: PhantomData<&'scope mut &'env ()>,
}

impl<'env> Scope<'_, 'env> {
    /// Like [`Communicator::start`](crate::Communicator::start).
    #[inline]
    pub fn start<C: Call + 'env>(&self, call: C) -> Request<C> {
        // SAFETY: `enter` does not end, by any path, until the engine has dropped every job that
        // is marked as scoped, and `'env` outlives `enter`.
        Request::start_as(self.channel, self.place, call, true, |task| unsafe { lend(task) })
    }

    /// Like [`Communicator::run`](crate::Communicator::run).
    pub fn run<C: Call>(&self, call: C) -> Result<C::Buffers, Error> {
        run(self.channel, self.place, call)
    }

    #[inline]
    pub(crate) fn enter<R>(
        channel: &Arc<Channel>,
        place: Place,
        body: impl FnOnce(&Scope<'_, 'env>) -> Result<R, Error>,
    ) -> Result<R, Error> {
        let scope = Scope { channel, place, borrows: PhantomData };
        let outcome = catch_unwind(AssertUnwindSafe(|| body(&scope)));
        let failed = without_unwinding(|| channel.drain_scope(!matches!(outcome, Ok(Ok(_)))));
        let result = outcome.unwrap_or_else(|panic| resume_unwind(panic))?;
        failed.iter().find_map(|job| job.unclaimed_failure()).map_or(Ok(result), Err)
    }
}

/// Makes a blocking call.
#[inline(always)]
pub(crate) fn run<C: Call>(
    channel: &Arc<Channel>,
    place: Place,
    call: C,
) -> Result<C::Buffers, Error> {
    let mut held = Held(ManuallyDrop::new(Some(call)));
    let call = held.0.as_mut().expect("the call is held");
    let is_transfer = match call.signature(place) {
        Some(Ok(signature)) => channel.run(&signature, &mut call.data(place)).map(|()| false)?,
        Some(Err(refusal)) => return Err(channel.refuse(refusal)),
        None => true,
    };
    let call = held.0.take().expect("the call is still held");
    if is_transfer { run_transfer(channel, place, call) } else { Ok(call.into_buffers()) }
}

/// Drops a call by value. Dropping it where it lies takes its address, if only while unwinding, and
/// then the compiler forgets all that it knows of the call: about 100 instructions' worth.
struct Held<C>(ManuallyDrop<Option<C>>);

impl<C> Drop for Held<C> {
    #[inline(always)]
    fn drop(&mut self) {
        #[inline(never)]
        fn dispose<C>(_: C) {}
        if let Some(call) = self.0.take() {
            dispose(call);
        }
    }
}

/// A transfer has to queue with those that were started.
fn run_transfer<C: Call>(
    channel: &Arc<Channel>,
    place: Place,
    call: C,
) -> Result<C::Buffers, Error> {
    without_unwinding(|| {
        // SAFETY: this ends only once the job has finished, and the call has been taken from it.
        Request::start_as(channel, place, call, false, |task| unsafe { lend(task) }).finish()
    })
    .map_err(Error::from)
}

/// # Safety
/// The engine must be done with what the job borrows before the borrow ends.
#[inline]
unsafe fn lend<'a>(job: Arc<dyn Job + 'a>) -> Arc<dyn Job> {
    // SAFETY: only the lifetime changes, which the caller vouches for.
    unsafe { std::mem::transmute(job) }
}

/// Only a user's transport or buffer can panic in here, and then nothing could end the borrows.
#[inline]
fn without_unwinding<T>(action: impl FnOnce() -> T) -> T {
    catch_unwind(AssertUnwindSafe(action)).unwrap_or_else(|_| std::process::abort())
}

impl fmt::Debug for Scope<'_, '_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Scope").finish_non_exhaustive()
    }
}
