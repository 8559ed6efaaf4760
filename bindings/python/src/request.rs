//! A call that has been started, which any number of threads may wait for.

use crate::export::Loan;
use crate::process::{Parents, exception};
use pyo3::prelude::*;
use raben::call::Call;
use raben::{Error, Request};
use std::io::Write;
use std::os::fd::{BorrowedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::pin::Pin;
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

/// How often a wait looks for signals.
const SLICE: Duration = Duration::from_millis(50);

/// The loans of a call's arrays. As a Python object, it is dropped with the GIL.
#[pyclass(frozen)]
pub struct Keeper(#[expect(dead_code, reason = "they are only held")] pub Vec<Loan>);

#[pyclass(frozen, module = "raben._native")]
pub struct Pending(Parents<Mutex<State>>);

/// The elements that a receive has taken, and the rank that sent them.
type Taken = (usize, usize);

enum State {
    Running(Box<dyn Running>),
    Ended(Result<Taken, Error>),
}

trait Running: Send {
    fn wait(&mut self, timeout: Duration) -> bool;

    fn poll(&mut self, waker: &Waker) -> Poll<Result<Taken, Error>>;
}

impl<C: Call> Running for (Request<C>, fn(C::Buffers) -> Taken) {
    fn wait(&mut self, timeout: Duration) -> bool {
        self.0.wait_timeout(timeout)
    }

    fn poll(&mut self, waker: &Waker) -> Poll<Result<Taken, Error>> {
        Pin::new(&mut self.0).poll(&mut Context::from_waker(waker)).map_ok(self.1)
    }
}

struct Bell(UnixStream);

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        let _ = (&self.0).write(&[0]);
    }
}

impl Pending {
    pub fn new<C: Call + 'static>(request: Request<C>, taken: fn(C::Buffers) -> Taken) -> Self {
        Self(Parents::new(Mutex::new(State::Running(Box::new((request, taken))))))
    }

    fn advance(&self, py: Python, timeout: Duration, waker: &Waker) -> PyResult<Option<Taken>> {
        let state = self.0.get()?;
        let outcome = py.detach(|| {
            let mut state = match state.try_lock() {
                Ok(state) => state,
                // Another thread is waiting, and a mere test must not wait for that.
                Err(_) if timeout.is_zero() => {
                    waker.wake_by_ref();
                    return None;
                }
                Err(_) => state.lock().unwrap_or_else(PoisonError::into_inner),
            };
            if let State::Running(request) = &mut *state
                && (timeout.is_zero() || request.wait(timeout))
                && let Poll::Ready(outcome) = request.poll(waker)
            {
                *state = State::Ended(outcome);
            }
            if let State::Ended(outcome) = &*state { Some(outcome.clone()) } else { None }
        });
        outcome.transpose().map_err(exception)
    }
}

#[pymethods]
impl Pending {
    /// `None` if the call has not ended within so many seconds.
    fn wait(&self, py: Python, seconds: f64) -> PyResult<Option<Taken>> {
        let (start, timeout) = (
            Instant::now(),
            Duration::try_from_secs_f64(seconds.max(0.0)).unwrap_or(Duration::MAX),
        );
        loop {
            let left = timeout.saturating_sub(start.elapsed());
            match self.advance(py, left.min(SLICE), Waker::noop())? {
                None if left > SLICE => py.check_signals()?,
                outcome => return Ok(outcome),
            }
        }
    }

    /// Never waits. If the call has not ended, a byte comes on the socket when it is worth asking again.
    fn poll(&self, py: Python, socket: RawFd) -> PyResult<Option<Taken>> {
        // SAFETY: it is not -1, and is borrowed only to be duplicated.
        let socket = unsafe { BorrowedFd::borrow_raw(socket.max(0)) }.try_clone_to_owned()?;
        self.advance(py, Duration::ZERO, &Arc::new(Bell(socket.into())).into())
    }
}
