//! What the Python process does to a communicator: errors, signals and forks.

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use raben::Error;
use raben::transport::Process;
use std::cell::{Cell, RefCell};
use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError, TryLockError};

mod exceptions {
    pyo3::import_exception!(raben._errors, Error);
    pyo3::import_exception!(raben._errors, Disagreement);
    pyo3::import_exception!(raben._errors, Deadlock);
    pyo3::import_exception!(raben._errors, RankLost);
    pyo3::import_exception!(raben._errors, TimedOut);
    pyo3::import_exception!(raben._errors, Aborted);
}

pub const INTERRUPTED: &str = "it was interrupted";

static HAS_CRASHED: AtomicBool = AtomicBool::new(false);

thread_local! {
    static IS_BLOCKED: Cell<bool> = const { Cell::new(false) };
    static IS_IN_HANDLER: Cell<bool> = const { Cell::new(false) };
    /// What a signal's handler has raised during the blocking call.
    static RAISED: RefCell<Option<PyErr>> = const { RefCell::new(None) };
}

/// A value that a forked child may neither use nor drop.
pub struct Unforked<T>(ManuallyDrop<T>, Process);

/// Called as the process ends by an exception. A drop would then tell peers that all is well.
#[pyfunction]
pub fn crashed() {
    HAS_CRASHED.store(true, Relaxed);
}

impl<T> Unforked<T> {
    pub fn new(value: T) -> Self {
        Self(ManuallyDrop::new(value), Process::current())
    }

    #[inline]
    pub fn get(&self) -> PyResult<&T> {
        let refusal =
            || exceptions::Error::new_err("a forked child cannot use its parent's communicator");
        self.1.is_current().then_some(&*self.0).ok_or_else(refusal)
    }
}

impl<T> Drop for Unforked<T> {
    fn drop(&mut self) {
        if self.1.is_current() && !HAS_CRASHED.load(Relaxed) {
            // SAFETY: it is not used again.
            unsafe { ManuallyDrop::drop(&mut self.0) }
        }
    }
}

/// Releases the GIL for a call, which a signal's handler can end by raising.
#[inline]
pub fn blocking<T: Send>(
    py: Python,
    call: impl FnOnce() -> Result<T, Error> + Send,
) -> PyResult<T> {
    let was_blocked = IS_BLOCKED.replace(true);
    let outcome = py.detach(call);
    IS_BLOCKED.set(was_blocked);
    RAISED.take().map_or_else(|| outcome.map_err(exception), Err)
}

pub fn is_interrupted() -> bool {
    if IS_BLOCKED.get() && RAISED.with_borrow(Option::is_none) {
        let was_in_handler = IS_IN_HANDLER.replace(true);
        RAISED.set(Python::attach(|py| py.check_signals().err()));
        IS_IN_HANDLER.set(was_in_handler);
    }
    RAISED.with_borrow(Option::is_some)
}

/// Whether this thread is running a signal's handler in the middle of a blocking call.
#[pyfunction]
pub fn is_in_handler() -> bool {
    IS_IN_HANDLER.get()
}

/// Fails where the call that holds it may be this thread's own.
#[inline]
pub fn lock<T>(mutex: &Mutex<T>) -> Result<MutexGuard<'_, T>, Error> {
    match mutex.try_lock() {
        Ok(guard) => Ok(guard),
        Err(TryLockError::Poisoned(poisoned)) => Ok(poisoned.into_inner()),
        Err(TryLockError::WouldBlock) if is_in_handler() => Err(Error::Unsupported {
            reason: "a signal's handler cannot make a call within the one that it interrupts"
                .into(),
        }),
        Err(TryLockError::WouldBlock) => Ok(mutex.lock().unwrap_or_else(PoisonError::into_inner)),
    }
}

#[cold]
pub fn exception(error: Error) -> PyErr {
    let message = error.to_string();
    match error {
        Error::InvalidRoot { .. }
        | Error::LengthMismatch { .. }
        | Error::InvalidArgument { .. }
        | Error::UnexpectedMessage { .. }
        | Error::InvalidSetting { .. } => PyValueError::new_err(message),
        Error::Disagreement { .. } => exceptions::Disagreement::new_err(message),
        Error::Deadlock { .. } => exceptions::Deadlock::new_err(message),
        Error::RankLost { rank, .. } => exceptions::RankLost::new_err((message, rank)),
        Error::TimedOut { rank, .. } => exceptions::TimedOut::new_err((message, rank)),
        Error::Aborted { rank, .. } => exceptions::Aborted::new_err((message, rank)),
        _ => exceptions::Error::new_err(message),
    }
}
