//! Wakes the tasks of one asyncio loop from any thread, without the GIL.

use pyo3::prelude::*;
use std::io::{Read, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::task::Wake;

/// Its descriptor is readable while any task has been rung for.
#[pyclass(frozen, module = "raben._native")]
pub struct Bell(Arc<Line>);

struct Line {
    ringer: UnixStream,
    listener: UnixStream,
    rung: Mutex<Vec<u64>>,
}

/// The tasks that await one call, which itself keeps only one waker.
#[derive(Default)]
pub struct Awaiters(Mutex<Vec<(Weak<Line>, u64)>>);

#[pymethods]
impl Bell {
    #[new]
    fn new() -> PyResult<Self> {
        let (ringer, listener) = UnixStream::pair()?;
        listener.set_nonblocking(true)?;
        Ok(Self(Arc::new(Line { ringer, listener, rung: Mutex::default() })))
    }

    fn fileno(&self) -> RawFd {
        self.0.listener.as_raw_fd()
    }

    /// The tasks that have been rung for since the last time.
    fn take(&self) -> Vec<u64> {
        let mut rung = lock(&self.0.rung);
        let _ = (&self.0.listener).read(&mut [0]);
        std::mem::take(&mut rung)
    }
}

impl Awaiters {
    pub fn add(&self, bell: &Bell, task: u64) {
        let mut all = lock(&self.0);
        all.retain(|(line, other)| line.strong_count() > 0 && *other != task);
        all.push((Arc::downgrade(&bell.0), task));
    }
}

impl Wake for Awaiters {
    fn wake(self: Arc<Self>) {
        for (line, task) in lock(&self.0).drain(..) {
            let Some(line) = line.upgrade() else { continue };
            let mut rung = lock(&line.rung);
            if rung.is_empty() {
                let _ = (&line.ringer).write(&[0]);
            }
            rung.push(task);
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
