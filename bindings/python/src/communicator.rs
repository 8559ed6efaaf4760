//! A communicator, and the one method that makes every collective.

use crate::array::Array;
use crate::export::{Loan, borrow};
use crate::process::{Parents, blocking, exception, is_interrupted};
use crate::request::{Keeper, Pending};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use raben::algorithms::Collective::{self, *};
use raben::call::{Dynamic, Receive, Send};
use raben::op::{BuiltIn, Reduction};
use raben::transport::rendezvous;
use raben::{AbortHandle, Buffers, Communicator, Counts, Error, Graph, Settings};
use std::sync::{Mutex, PoisonError, mpsc};
use std::time::Duration;

#[pyclass(frozen, module = "raben._native")]
pub struct Channel {
    /// The communicator is `None` once it has been closed.
    inner: Parents<(Mutex<Option<Communicator>>, AbortHandle)>,
    #[pyo3(get)]
    rank: usize,
    #[pyo3(get)]
    members: Vec<usize>,
}

/// A collective with its operator, made once so that no call reads a name.
#[pyclass(frozen, module = "raben._native")]
pub struct Kind(Collective, Option<BuiltIn>);

#[pyclass(frozen, module = "raben._native")]
pub struct Edges(Graph);

/// The counts and the displacements of the input's blocks, and of the output's.
type Sides = [Option<(Vec<i64>, Option<Vec<i64>>)>; 2];

/// All of a call but its arrays.
struct Details<'a> {
    collective: Collective,
    reduction: Reduction,
    root: usize,
    counts: Option<[Option<Counts>; 2]>,
    graph: Option<&'a Graph>,
}

#[pymethods]
impl Kind {
    #[new]
    fn new(collective: &str, operator: Option<&str>) -> PyResult<Self> {
        let collective = crate::model::collective(collective)
            .map_err(|error| PyValueError::new_err(error.to_string()))?;
        Ok(Self(collective, operator.map(str::parse).transpose().map_err(exception)?))
    }
}

#[pymethods]
impl Channel {
    /// Another thread joins, so that this one can take signals meanwhile.
    #[staticmethod]
    fn from_env(py: Python) -> PyResult<Self> {
        let ((sender, joined), settings) = (mpsc::channel(), settings()?);
        let joined = Mutex::new(joined);
        std::thread::spawn(move || sender.send(settings.world()));
        loop {
            match py.detach(|| joined.lock().ok()?.recv_timeout(Duration::from_millis(50)).ok()) {
                Some(world) => return world.map(Self::new).map_err(exception),
                None => py.check_signals()?,
            }
        }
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

    /// With no output it works in place. It returns a request if `starts`, and otherwise blocks.
    #[pyo3(signature = (starts, kind, input, output, root, sides = None, graph = None, /))]
    #[expect(clippy::too_many_arguments, reason = "positional arguments are the quickest")]
    fn call(
        &self,
        starts: bool,
        kind: &Kind,
        input: &Bound<PyAny>,
        output: &Bound<PyAny>,
        root: &Bound<PyAny>,
        sides: Option<&Bound<PyAny>>,
        graph: Option<&Edges>,
    ) -> PyResult<Option<Pending>> {
        let py = input.py();
        let prepare = || {
            let (given, is_in_place) = (
                if input.is_none() { output } else { input },
                input.is_none() || output.is_none() || input.is(output),
            );
            let (first, second) =
                (borrow(given)?, (!is_in_place).then(|| borrow(output)).transpose()?);
            let root = natural(root.extract()?, "root")?;
            let reduction =
                self.check(kind, root, &first.0, second.as_ref().map(|second| &second.0))?;
            let counts = sides.map(|sides| counts(sides.extract()?)).transpose()?;
            PyResult::Ok((
                first,
                second,
                Details {
                    collective: kind.0,
                    reduction,
                    root,
                    counts,
                    graph: graph.map(|graph| &graph.0),
                },
            ))
        };
        let ((mut first, loan), second, details) =
            prepare().map_err(|error| self.refuse(py, error))?;
        match second {
            None if starts => self.start(py, keep(py, first, vec![loan])?, details),
            Some((second, other)) if starts => {
                self.start(py, (keep(py, first, vec![loan, other])?, second), details)
            }
            None => self.with(py, |world| world.run(details.call(&mut first)).map(|_| None)),
            Some((mut second, _loan)) => self
                .with(py, |world| world.run(details.call((&mut first, &mut second))).map(|_| None)),
        }
    }

    /// Tells the other ranks that this one will not make the next collective, and gives `error` back.
    #[pyo3(name = "refuse")]
    fn refuse_with(&self, error: Bound<PyAny>) -> PyResult<()> {
        Err(self.refuse(error.py(), PyErr::from_value(error)))
    }

    fn send(&self, values: &Bound<PyAny>, to: i64, tag: u32) -> PyResult<Pending> {
        let ((array, loan), py) = (borrow(values)?, values.py());
        let call = Send::new(keep(py, array, vec![loan])?, natural(to, "peer")?, tag);
        self.with(py, |world| Ok(Pending::new(world.start(call), |_| (0, 0))))
    }

    fn receive(&self, values: &Bound<PyAny>, from: Option<i64>, tag: u32) -> PyResult<Pending> {
        let ((array, loan), py) = (borrow(values)?, values.py());
        check_output(&array)?;
        let array = keep(py, array, vec![loan])?;
        let call = match from {
            Some(from) => Receive::new(array, natural(from, "peer")?, tag),
            None => Receive::from_any(array, tag),
        };
        self.with(py, |world| {
            Ok(Pending::new(world.start(call), |received| {
                (received.len / received.buffers.element_size.max(1), received.from)
            }))
        })
    }

    fn duplicate(&self, py: Python) -> PyResult<Self> {
        self.with(py, Communicator::duplicate).map(Self::new)
    }

    /// With no colour, by host.
    fn split(&self, py: Python, colour: Option<i64>, key: i64) -> PyResult<Self> {
        self.with(py, |world| match colour {
            Some(colour) => world.split(colour as usize, key),
            None => world.split_by_host(),
        })
        .map(Self::new)
    }

    fn graph(&self, py: Python, sources: Vec<i64>, destinations: Vec<i64>) -> PyResult<Edges> {
        let edges = naturals(&sources, "neighbour")
            .and_then(|sources| Ok((sources, naturals(&destinations, "neighbour")?)));
        let (sources, destinations) = edges.map_err(|error| self.refuse(py, error))?;
        self.with(py, |world| world.graph(&sources, &destinations)).map(Edges)
    }

    fn shrink(&self, py: Python) -> PyResult<Self> {
        self.with(py, Communicator::shrink).map(Self::new)
    }

    fn agree(&self, py: Python, flag: bool) -> PyResult<bool> {
        self.with(py, |world| world.agree(flag))
    }

    fn abort(&self, py: Python, reason: &str) -> PyResult<()> {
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

    /// On all ranks `together`, or without waiting for them.
    fn close(&self, py: Python, together: bool) -> PyResult<()> {
        let (world, _) = self.inner.get()?;
        blocking(py, || {
            let world = world.lock().unwrap_or_else(PoisonError::into_inner).take();
            world.filter(|_| together).map_or(Ok(()), Communicator::close)
        })
    }
}

impl Channel {
    fn new(world: Communicator) -> Self {
        let (rank, members, handle) = (world.rank(), world.members().into(), world.abort_handle());
        Self { inner: Parents::new((Mutex::new(Some(world)), handle)), rank, members }
    }

    #[inline]
    fn with<T: std::marker::Send>(
        &self,
        py: Python,
        action: impl FnOnce(&mut Communicator) -> Result<T, Error> + std::marker::Send,
    ) -> PyResult<T> {
        let (world, _) = self.inner.get()?;
        blocking(py, || {
            action(
                world
                    .lock()
                    .unwrap_or_else(PoisonError::into_inner)
                    .as_mut()
                    .ok_or(Error::Closed)?,
            )
        })
    }

    fn start<B: Buffers<Element = u8> + 'static>(
        &self,
        py: Python,
        buffers: B,
        details: Details,
    ) -> PyResult<Option<Pending>> {
        self.with(py, |world| {
            Ok(Some(Pending::new(world.start(details.call(buffers)), |_| (0, 0))))
        })
    }

    #[cold]
    fn refuse(&self, py: Python, error: PyErr) -> PyErr {
        self.with(py, |world| Ok(world.refuse("an argument"))).err().unwrap_or(error)
    }

    #[inline]
    fn check(
        &self,
        &Kind(collective, operator): &Kind,
        root: usize,
        first: &Array,
        second: Option<&Array>,
    ) -> PyResult<Reduction> {
        let is_read_only = match collective {
            Broadcast | Scatter | Scatterv => self.rank == root && second.is_none(),
            _ => {
                !collective.has_neighbours()
                    && collective.blocks(self.rank, self.members.len(), root)[1] == 0
            }
        };
        if !is_read_only {
            check_output(second.unwrap_or(first))?;
        }
        if let Some(second) = second {
            if (first.element, first.element_size) != (second.element, second.element_size) {
                return Err(PyTypeError::new_err("the input and the output have different dtypes"));
            } else if first.overlaps(second) {
                return Err(PyValueError::new_err("the input and the output overlap"));
            }
        }
        match (first.element, operator) {
            (Some(element), Some(operator))
                if !matches!(operator, BuiltIn::MinLoc | BuiltIn::MaxLoc) =>
            {
                Reduction::new(element, operator)
                    .map_err(|error| PyTypeError::new_err(error.to_string()))
            }
            (_, Some(operator)) => {
                Err(PyTypeError::new_err(format!("`{operator}` is not an operator on this dtype")))
            }
            (element, None) => {
                Ok(element.map_or_else(|| Reduction::opaque(first.element_size), Reduction::moving))
            }
        }
    }
}

impl Details<'_> {
    #[inline(always)]
    fn call<B: Buffers<Element = u8>>(self, buffers: B) -> Dynamic<B> {
        let mut call = Dynamic::new(self.collective, buffers, self.reduction).with_root(self.root);
        if let Some([input, output]) = self.counts {
            call = call.with_counts(input, output);
        }
        match self.graph {
            Some(graph) => call.on(graph),
            None => call,
        }
    }
}

fn settings() -> PyResult<Settings> {
    Settings::from_env().map(|settings| settings.interrupted_if(is_interrupted)).map_err(exception)
}

fn keep(py: Python, array: Array, loans: Vec<Loan>) -> PyResult<Array> {
    Ok(Array { _keeper: Some(Py::new(py, Keeper(loans))?.into_any()), ..array })
}

#[inline]
fn check_output(array: &Array) -> PyResult<()> {
    match array.is_writable {
        false => Err(PyValueError::new_err("the output is read-only")),
        true if !array.axes.is_empty() && array.overlaps_itself() => {
            Err(PyValueError::new_err("the output's own elements overlap"))
        }
        true => Ok(()),
    }
}

fn counts([input, output]: Sides) -> PyResult<[Option<Counts>; 2]> {
    let side = |(counts, starts): (Vec<i64>, Option<Vec<i64>>)| {
        let (counts, starts) = (
            naturals(&counts, "count")?,
            starts.map(|starts| naturals(&starts, "displacement")).transpose()?,
        );
        PyResult::Ok(starts.map_or_else(
            || Counts::new(&counts),
            |starts| Counts::with_displacements(&counts, &starts),
        ))
    };
    Ok([input.map(side).transpose()?, output.map(side).transpose()?])
}

fn naturals(numbers: &[i64], name: &str) -> PyResult<Vec<usize>> {
    numbers.iter().map(|&number| natural(number, name)).collect()
}

#[inline]
fn natural(number: i64, name: &str) -> PyResult<usize> {
    number.try_into().map_err(|_| {
        PyValueError::new_err(format!("a {name} is {number}, and may not be negative"))
    })
}
