//! Started calls that borrow their buffers.

#![allow(unsafe_code)]

use super::{Request, run};
use crate::Error;
use crate::call::Call;
use crate::engine::{Channel, Form, Job, Place};
use std::fmt;
use std::marker::PhantomData;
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
        Request::start_as(self.channel, self.place, call, Form::Scoped, |task| unsafe {
            lend(task)
        })
    }

    /// Like [`Communicator::run`](crate::Communicator::run).
    pub fn run<C: Call>(&self, call: C) -> Result<C::Buffers, Error> {
        // Other threads may have the scope too.
        run(self.channel, self.place, call, Form::Started)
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

/// # Safety
/// The engine must be done with what the job borrows before the borrow ends.
#[inline]
pub(super) unsafe fn lend<'a>(job: Arc<dyn Job + 'a>) -> Arc<dyn Job> {
    // SAFETY: only the lifetime changes, which the caller vouches for.
    unsafe { std::mem::transmute(job) }
}

/// Only a user's transport or buffer can panic in here, and then nothing could end the borrows.
#[inline]
pub(super) fn without_unwinding<T>(action: impl FnOnce() -> T) -> T {
    catch_unwind(AssertUnwindSafe(action)).unwrap_or_else(|_| std::process::abort())
}

impl fmt::Debug for Scope<'_, '_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Scope").finish_non_exhaustive()
    }
}
