//! What the Python process does to a communicator: errors, signals and forks.

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use raben::Error;
use std::cell::{Cell, RefCell};
use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

mod exceptions {
    pyo3::import_exception!(raben._errors, Error);
    pyo3::import_exception!(raben._errors, Disagreement);
    pyo3::import_exception!(raben._errors, RankLost);
    pyo3::import_exception!(raben._errors, TimedOut);
    pyo3::import_exception!(raben._errors, Aborted);
}

static FORKS: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static IS_BLOCKED: Cell<bool> = const { Cell::new(false) };
    /// What a signal's handler has raised during the blocking call.
    static RAISED: RefCell<Option<PyErr>> = const { RefCell::new(None) };
}

/// A value that a forked child may neither use nor drop.
pub struct Parents<T>(ManuallyDrop<T>, usize);

/// Called in a forked child.
#[pyfunction]
pub fn forked() {
    FORKS.fetch_add(1, Relaxed);
}

impl<T> Parents<T> {
    pub fn new(value: T) -> Self {
        Self(ManuallyDrop::new(value), FORKS.load(Relaxed))
    }

    #[inline]
    pub fn get(&self) -> PyResult<&T> {
        let refusal =
            || exceptions::Error::new_err("a forked child cannot use its parent's communicator");
        (self.1 == FORKS.load(Relaxed)).then_some(&*self.0).ok_or_else(refusal)
    }
}

impl<T> Drop for Parents<T> {
    fn drop(&mut self) {
        if self.1 == FORKS.load(Relaxed) {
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
    IS_BLOCKED.set(true);
    let outcome = py.detach(call);
    IS_BLOCKED.set(false);
    RAISED.take().map_or_else(|| outcome.map_err(exception), Err)
}

pub fn is_interrupted() -> bool {
    if IS_BLOCKED.get() && RAISED.with_borrow(Option::is_none) {
        RAISED.set(Python::attach(|py| py.check_signals().err()));
    }
    RAISED.with_borrow(Option::is_some)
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
        Error::RankLost { rank, .. } => exceptions::RankLost::new_err((message, rank)),
        Error::TimedOut { rank, .. } => exceptions::TimedOut::new_err((message, rank)),
        Error::Aborted { rank, .. } => exceptions::Aborted::new_err((message, rank)),
        _ => exceptions::Error::new_err(message),
    }
}
