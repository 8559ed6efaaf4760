//! A call that has been started, which any number of threads may wait for.

use crate::bell::{Awaiters, Bell};
use crate::export::Loan;
use crate::process::{Unforked, exception};
use pyo3::exceptions::PyTimeoutError;
use pyo3::prelude::*;
use pyo3::{IntoPyObjectExt, PyTraverseError, PyVisit};
use raben::Error;
use raben::call::Call;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

/// How often a wait looks for signals.
const SLICE: Duration = Duration::from_millis(50);

/// The loans of a call's arrays. As a Python object, it is dropped with the GIL.
#[pyclass(frozen)]
pub struct Keeper(#[expect(dead_code, reason = "they are only held")] pub Vec<Loan>);

/// A call that has been started. Wait for it, or await it in asyncio.
///
/// It keeps its arrays alive, and the call runs on if the request is dropped. Leave the arrays
/// alone until it has ended.
#[pyclass(frozen, module = "raben")]
pub struct Request {
    state: Unforked<Mutex<State>>,
    answer: Answer,
    /// What the answer goes through before it is given.
    conversion: OnceLock<Py<PyAny>>,
    awaiters: OnceLock<Arc<Awaiters>>,
    is_to_cancel: AtomicBool,
}

/// What a call gives once it has ended.
pub enum Answer {
    Fixed(Py<PyAny>),
    Length,
    LengthAndRank,
}

/// The elements that a receive has taken, and the rank that sent them.
pub type Taken = (usize, usize);

impl Answer {
    pub fn given(&self, py: Python, (len, rank): Taken) -> PyResult<Py<PyAny>> {
        match self {
            Self::Fixed(answer) => Ok(answer.clone_ref(py)),
            Self::Length => len.into_py_any(py),
            Self::LengthAndRank => (len, rank).into_py_any(py),
        }
    }
}

enum State {
    Running(Box<dyn Running>),
    Ended(Result<Taken, Error>),
}

trait Running: Send {
    /// With no limit, it waits for one slice.
    fn wait(&mut self, limit: Option<Duration>) -> bool;

    fn cancel(&self);

    fn poll(&mut self, waker: &Waker) -> Poll<Result<Taken, Error>>;
}

impl<C: Call> Running for (raben::Request<C>, fn(C::Buffers) -> Taken) {
    fn wait(&mut self, limit: Option<Duration>) -> bool {
        match limit {
            None => self.0.wait_a_while(SLICE),
            Some(Duration::ZERO) => self.0.test(),
            Some(limit) => self.0.wait_timeout(limit.min(SLICE)),
        }
    }

    fn cancel(&self) {
        self.0.cancel();
    }

    fn poll(&mut self, waker: &Waker) -> Poll<Result<Taken, Error>> {
        Pin::new(&mut self.0).poll(&mut Context::from_waker(waker)).map_ok(self.1)
    }
}

impl Request {
    pub fn new<C: Call + 'static>(
        request: raben::Request<C>,
        taken: fn(C::Buffers) -> Taken,
        answer: Answer,
    ) -> Self {
        let state = Unforked::new(Mutex::new(State::Running(Box::new((request, taken)))));
        Self {
            state,
            answer,
            conversion: OnceLock::new(),
            awaiters: OnceLock::new(),
            is_to_cancel: false.into(),
        }
    }

    /// Without a waker it polls only a call that has ended, and so leaves any other's in place.
    fn advance(
        &self,
        py: Python,
        limit: Option<Duration>,
        waker: Option<&Waker>,
    ) -> PyResult<Option<Taken>> {
        let state = self.state.get()?;
        let outcome = py.detach(|| {
            let mut state = match state.try_lock() {
                Ok(state) => state,
                // Another thread is waiting, and a mere test must not wait for that.
                Err(_) if limit == Some(Duration::ZERO) => {
                    waker.into_iter().for_each(Waker::wake_by_ref);
                    return None;
                }
                Err(_) => state.lock().unwrap_or_else(PoisonError::into_inner),
            };
            if let State::Running(request) = &*state
                && self.is_to_cancel.swap(false, Relaxed)
            {
                request.cancel();
            }
            if let State::Running(request) = &mut *state
                && (waker.is_some() || request.wait(limit))
                && let Poll::Ready(outcome) = request.poll(waker.unwrap_or(Waker::noop()))
            {
                *state = State::Ended(outcome);
            }
            if let State::Ended(outcome) = &*state { Some(outcome.clone()) } else { None }
        });
        outcome.transpose().map_err(exception)
    }
}

#[pymethods]
impl Request {
    /// Returns what the blocking call would have.
    ///
    /// After a `TimeoutError`, or Ctrl-C, the call goes on and can be waited for again.
    #[pyo3(signature = (timeout = None))]
    pub fn wait(&self, py: Python, timeout: Option<f64>) -> PyResult<Py<PyAny>> {
        let limit = timeout.and_then(|seconds| Duration::try_from_secs_f64(seconds.max(0.0)).ok());
        let deadline = limit.and_then(|limit| Instant::now().checked_add(limit));
        let taken = loop {
            let left = deadline.map(|end| end.duration_since(Instant::now()));
            match self.advance(py, left, None)? {
                Some(taken) => break taken,
                None if left.is_none_or(|left| left > SLICE) => py.check_signals()?,
                None => {
                    let seconds = timeout.unwrap_or_default();
                    return Err(PyTimeoutError::new_err(format!(
                        "the call has not ended within {seconds} s"
                    )));
                }
            }
        };
        let answer = self.answer.given(py, taken)?;
        match self.conversion.get() {
            Some(conversion) => conversion.call1(py, (answer,)),
            None => Ok(answer),
        }
    }

    /// Advances the call a little, and says whether `wait` would return or raise at once.
    pub fn test(&self, py: Python) -> bool {
        !matches!(self.advance(py, Some(Duration::ZERO), None), Ok(None))
    }

    /// Ends a receive that has no message yet, whose `wait` then raises. Any other call goes on.
    pub fn cancel(&self, py: Python) {
        // Another thread may be waiting, and then that one does it.
        self.is_to_cancel.store(true, Relaxed);
        self.test(py);
    }

    fn __await__<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        this.py()
            .import("raben._awaiting")?
            .call_method1("finish", (this,))?
            .call_method0("__await__")
    }

    fn __traverse__(&self, visit: PyVisit) -> Result<(), PyTraverseError> {
        if let Answer::Fixed(answer) = &self.answer {
            visit.call(answer)?;
        }
        visit.call(self.conversion.get())
    }

    fn _convert_with(&self, conversion: Py<PyAny>) {
        self.conversion.get_or_init(|| conversion);
    }

    /// Never waits. If the call has not ended, the bell rings for the task when it is worth asking again.
    fn _poll(&self, py: Python, bell: &Bell, task: u64) -> bool {
        let awaiters = Arc::clone(self.awaiters.get_or_init(Arc::default));
        awaiters.add(bell, task);
        let waker = Waker::from(awaiters);
        let has_ended = !matches!(self.advance(py, Some(Duration::ZERO), Some(&waker)), Ok(None));
        if has_ended {
            waker.wake();
        }
        has_ended
    }
}
