//! A communicator: making it, ending it, and reaching it without the GIL.

use crate::process::{
    INTERRUPTED, Unforked, blocking, exception, is_in_handler, is_interrupted, lock,
};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use raben::transport::rendezvous;
use raben::{AbortHandle, Communicator, Error, Graph, Settings};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Mutex, TryLockError};
use std::time::Duration;

#[pyclass(frozen, module = "raben._native")]
pub struct Channel {
    /// The communicator is `None` once it has been closed.
    inner: Unforked<(Mutex<Option<Communicator>>, AbortHandle)>,
    #[pyo3(get)]
    pub rank: usize,
    #[pyo3(get)]
    pub members: Vec<usize>,
}

#[pyclass(frozen, module = "raben._native")]
pub struct Edges(pub Graph);

/// Anything with `set` and `get`, as PyTorch's stores have.
struct Store(Py<PyAny>);

impl rendezvous::Store for Store {
    type Error = PyErr;

    fn set(&mut self, key: &str, value: &[u8]) -> PyResult<()> {
        Python::attach(|py| self.0.call_method1(py, "set", (key, value)).map(drop))
    }

    fn get(&mut self, key: &str) -> PyResult<Vec<u8>> {
        Python::attach(|py| self.0.call_method1(py, "get", (key,))?.extract(py))
    }
}

#[pymethods]
impl Channel {
    /// Another thread joins, so that this one can take signals meanwhile.
    #[staticmethod]
    fn from_env(py: Python) -> PyResult<Self> {
        let ((sender, joined), settings) = (mpsc::channel::<()>(), settings()?);
        let joined = Mutex::new(joined);
        let joining = std::thread::spawn(move || (settings.world(), drop(sender)).0);
        let slice =
            || joined.lock().map(|joined| joined.recv_timeout(Duration::from_millis(50))).ok();
        while py.detach(slice) == Some(Err(RecvTimeoutError::Timeout)) {
            py.check_signals()?;
        }
        let world = joining.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        world.map(Self::new).map_err(exception)
    }

    #[staticmethod]
    fn join(py: Python, rank: usize, size: usize, allgather: Py<PyAny>) -> PyResult<Self> {
        let exchange = |own: &[u8]| {
            Python::attach(|py| allgather.call1(py, (own,))?.extract::<Vec<Vec<u8>>>(py))
        };
        let settings = settings()?;
        blocking(py, || settings.join(&mut rendezvous::allgather(rank, size, exchange)))
            .map(Self::new)
    }

    #[staticmethod]
    fn meet_in(
        py: Python,
        store: Py<PyAny>,
        name: &str,
        rank: usize,
        size: usize,
    ) -> PyResult<Self> {
        let (mut store, settings) = (Store(store), settings()?);
        blocking(py, || settings.join(&mut rendezvous::store(rank, size, &mut store, name)))
            .map(Self::new)
    }

    fn duplicate(&self, py: Python) -> PyResult<Self> {
        self.with(py, Communicator::duplicate).map(Self::new)
    }

    fn split(&self, py: Python, colour: &Bound<PyAny>, key: &Bound<PyAny>) -> PyResult<Self> {
        let numbers = colour.extract().and_then(|colour: i64| Ok((colour, key.extract()?)));
        let (colour, key) = numbers.map_err(|error| self.refuse(py, error))?;
        self.with(py, |world| world.split(colour as usize, key)).map(Self::new)
    }

    fn split_by_host(&self, py: Python) -> PyResult<Self> {
        self.with(py, Communicator::split_by_host).map(Self::new)
    }

    fn graph(
        &self,
        py: Python,
        sources: &Bound<PyAny>,
        destinations: &Bound<PyAny>,
    ) -> PyResult<Edges> {
        let edges = naturals(sources, "neighbour")
            .and_then(|sources| Ok((sources, naturals(destinations, "neighbour")?)));
        let (sources, destinations) = edges.map_err(|error| self.refuse(py, error))?;
        self.with(py, |world| world.graph(&sources, &destinations)).map(Edges)
    }

    fn address_of(&self, py: Python, rank: usize) -> PyResult<Option<String>> {
        self.with(py, |world| Ok(world.address_of(rank).map(|address| address.to_string())))
    }

    fn shrink(&self, py: Python) -> PyResult<Self> {
        self.with(py, Communicator::shrink).map(Self::new)
    }

    fn agree(&self, py: Python, flag: bool) -> PyResult<bool> {
        self.with(py, |world| world.agree(flag))
    }

    pub fn abort(&self, py: Python, reason: &str) -> PyResult<()> {
        let (_, handle) = self.inner.get()?;
        py.detach(|| handle.abort(reason));
        Ok(())
    }

    fn set_timeout(&self, py: Python, seconds: Option<f64>) -> PyResult<()> {
        let timeout = seconds
            .map(Duration::try_from_secs_f64)
            .transpose()
            .map_err(|error| PyValueError::new_err(error.to_string()))?;
        self.with(py, |world| {
            world.set_timeout(timeout);
            Ok(())
        })
    }

    /// On all ranks `together`, or without waiting for them, and then perhaps for a `failure`.
    #[pyo3(signature = (together, failure = None))]
    fn close(&self, py: Python, together: bool, failure: Option<&str>) -> PyResult<()> {
        let Ok((world, handle)) = self.inner.get() else { return Ok(()) };
        blocking(py, || {
            // The call that holds it may be waiting for other ranks.
            let is_held = matches!(world.try_lock(), Err(TryLockError::WouldBlock));
            if is_held && (failure.is_some() || is_in_handler()) {
                handle.abort(failure.unwrap_or(INTERRUPTED));
            }
            match (lock(world).ok().and_then(|mut world| world.take()), failure) {
                (Some(world), _) if together => return world.close(),
                (Some(world), Some(failure)) => world.abandon(failure),
                _ => {}
            }
            Ok(())
        })
    }
}

impl Channel {
    fn new(world: Communicator) -> Self {
        let (rank, members, handle) = (world.rank(), world.members().into(), world.abort_handle());
        Self { inner: Unforked::new((Mutex::new(Some(world)), handle)), rank, members }
    }

    #[inline]
    pub fn with<T: std::marker::Send>(
        &self,
        py: Python,
        action: impl FnOnce(&mut Communicator) -> Result<T, Error> + std::marker::Send,
    ) -> PyResult<T> {
        let (world, _) = self.inner.get()?;
        blocking(py, || action(lock(world)?.as_mut().ok_or(Error::Closed)?))
    }

    #[cold]
    pub fn refuse(&self, py: Python, error: PyErr) -> PyErr {
        self.with(py, |world| Ok(world.refuse("an argument"))).err().unwrap_or(error)
    }
}

fn settings() -> PyResult<Settings> {
    Settings::from_env().map(|settings| settings.interrupted_if(is_interrupted)).map_err(exception)
}

pub fn naturals(numbers: &Bound<PyAny>, name: &str) -> PyResult<Vec<usize>> {
    numbers.try_iter()?.map(|number| natural(number?.extract()?, name)).collect()
}

#[inline]
pub fn natural(number: i64, name: &str) -> PyResult<usize> {
    number.try_into().map_err(|_| {
        PyValueError::new_err(format!("a {name} is {number}, and may not be negative"))
    })
}
