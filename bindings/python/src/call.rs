//! Turns Python's arguments into a call, and makes or starts it.

use crate::array::Array;
use crate::communicator::{Channel, Edges, natural, naturals};
use crate::export::{Loan, borrow};
use crate::process::{INTERRUPTED, exception};
use crate::request::{Answer, Keeper, Request};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyList;
use raben::algorithms::Collective::{self, *};
use raben::algorithms::Unit;
use raben::call::{self, Call, Dynamic, Receive, Send};
use raben::op::{BuiltIn, Reduction};
use raben::{Buffers, Counts, Graph};

/// A communicator's calls in one form. A call that `starts` returns a request.
#[pyclass(frozen, module = "raben._native")]
pub struct Caller {
    channel: Py<Channel>,
    starts: bool,
}

/// A collective, and the one that it becomes with counts.
#[pyclass(frozen, module = "raben._native")]
pub struct Kind(Collective, Collective);

/// All of a call but its arrays.
struct Details<'a> {
    collective: Collective,
    reduction: Reduction,
    root: usize,
    counts: [Option<Counts>; 2],
    graph: Option<&'a Graph>,
}

#[pymethods]
impl Kind {
    #[new]
    #[pyo3(signature = (equal, uneven = None))]
    fn new(equal: &str, uneven: Option<&str>) -> PyResult<Self> {
        let named = |name: &str| {
            let unknown = || PyValueError::new_err(format!("`{name}` is not a collective"));
            Collective::named(&name.replace('_', "-")).ok_or_else(unknown)
        };
        Ok(Self(named(equal)?, named(uneven.unwrap_or(equal))?))
    }
}

#[pymethods]
impl Caller {
    #[new]
    fn new(channel: Py<Channel>, starts: bool) -> Self {
        Self { channel, starts }
    }

    /// With no output it works in place. The result is the array that it wrote.
    #[pyo3(signature = (kind, op, input, output, root, counts = None, out_counts = None, graph = None, /))]
    #[expect(clippy::too_many_arguments, reason = "positional arguments are the quickest")]
    fn call(
        this: &Bound<Self>,
        kind: &Bound<Kind>,
        op: Option<&Bound<PyAny>>,
        input: &Bound<PyAny>,
        output: &Bound<PyAny>,
        root: &Bound<PyAny>,
        counts: Option<&Bound<PyAny>>,
        out_counts: Option<&Bound<PyAny>>,
        graph: Option<&Bound<PyAny>>,
    ) -> PyResult<Py<PyAny>> {
        let (py, caller, &Kind(equal, uneven)) = (this.py(), this.get(), kind.get());
        let (channel, result) =
            (caller.channel.get(), if output.is_none() { input } else { output });
        let borrowed = borrow(if input.is_none() { output } else { input });
        // No number can be written, which spares most arrays the slow test.
        if output.is_none()
            && !borrowed.as_ref().is_ok_and(|first| first.0.is_writable)
            && equal.unit() == Unit::Element
            && is_number(input)?
        {
            static CALL: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
            return Ok(CALL
                .import(py, "raben._numbers", "call")?
                .call1((this, kind, op, input, root))?
                .unbind());
        }
        let prepare = || {
            let is_in_place = input.is_none() || output.is_none() || input.is(output);
            let (first, second) = (borrowed?, (!is_in_place).then(|| borrow(output)).transpose()?);
            let collective = if counts.or(out_counts).is_some() { uneven } else { equal };
            let operator =
                op.map(|op| op.extract::<&str>()?.parse().map_err(exception)).transpose()?;
            let root = natural(root.extract()?, "root")?;
            let reduction = check(
                channel,
                (collective, operator),
                root,
                &first.0,
                second.as_ref().map(|second| &second.0),
            )?;
            let counts = [counts.map(blocks).transpose()?, out_counts.map(blocks).transpose()?];
            let graph = graph.map(Bound::cast::<Edges>).transpose()?.map(|graph| &graph.get().0);
            PyResult::Ok((first, second, Details { collective, reduction, root, counts, graph }))
        };
        let ((mut first, loan), second, details) =
            prepare().map_err(|error| channel.refuse(py, error))?;
        let result = result.clone().unbind();
        match second {
            None if caller.starts => {
                caller.start(py, details.call(keep(py, first, vec![loan])?), result)
            }
            Some((second, other)) if caller.starts => caller.start(
                py,
                details.call((keep(py, first, vec![loan, other])?, second)),
                result,
            ),
            None => channel.with(py, |world| world.run(details.call(&mut first))).map(|_| result),
            Some((mut second, _loan)) => channel
                .with(py, |world| world.run(details.call((&mut first, &mut second))))
                .map(|_| result),
        }
    }

    fn barrier(&self, py: Python) -> PyResult<Py<PyAny>> {
        match self.starts {
            true => self.start(py, call::Barrier::new(), py.None()),
            false => self.channel.get().with(py, |world| world.barrier()).map(|()| py.None()),
        }
    }

    fn send(&self, values: &Bound<PyAny>, to: i64, tag: u32) -> PyResult<Py<PyAny>> {
        let ((array, loan), py) = (borrow(values)?, values.py());
        let (element, array) = (moving(&array), keep(py, array, vec![loan])?);
        self.start(py, Send::new(array, natural(to, "peer")?, tag).of(&element), py.None())
    }

    /// The result is the number of elements and, if they could come `from` any rank, the rank.
    fn receive(&self, values: &Bound<PyAny>, from: Option<i64>, tag: u32) -> PyResult<Py<PyAny>> {
        let ((array, loan), py) = (borrow(values)?, values.py());
        check_output(&array)?;
        let (element, array) = (moving(&array), keep(py, array, vec![loan])?);
        let (call, answer) = match from {
            Some(from) => (Receive::new(array, natural(from, "peer")?, tag), Answer::Length),
            None => (Receive::from_any(array, tag), Answer::LengthAndRank),
        };
        let (call, channel) = (call.of(&element), self.channel.get());
        // With no other thread to send, it could wait for ever, which only a blocking call finds out.
        let is_alone = || py.import("threading")?.call_method0("active_count")?.eq(1);
        let is_futile = match from {
            Some(from) => from as usize == channel.rank && is_alone()?,
            None => channel.members.len() == 1,
        };
        if !self.starts && is_futile {
            let taken = channel.with(py, |world| world.run(call).map(|it| (it.len, it.from)))?;
            return answer.given(py, taken);
        }
        let started = channel.with(py, |world| Ok(world.start(call)))?;
        self.give(py, Request::new(started, |taken| (taken.len, taken.from), answer))
    }

    /// Tells the other ranks that this one will not make the next collective, and raises `error`.
    fn refuse(&self, error: Bound<PyAny>) -> PyResult<()> {
        Err(self.channel.get().refuse(error.py(), PyErr::from_value(error)))
    }
}

impl Caller {
    fn start(
        &self,
        py: Python,
        call: impl Call + 'static,
        result: Py<PyAny>,
    ) -> PyResult<Py<PyAny>> {
        let start = |world: &mut raben::Communicator| {
            let mut started = world.start(call);
            Ok((!self.starts && started.test(), started))
        };
        let (has_ended, started) = self.channel.get().with(py, start)?;
        if has_ended {
            return started.wait().map(|_| result).map_err(exception);
        }
        self.give(py, Request::new(started, |_| (0, 0), Answer::Fixed(result)))
    }

    fn give(&self, py: Python, request: Request) -> PyResult<Py<PyAny>> {
        if self.starts {
            return Ok(Py::new(py, request)?.into_any());
        }
        request.wait(py, None).inspect_err(|_| {
            // A receive that was left behind would take the message of the next.
            if !request.test(py) && self.channel.get().abort(py, INTERRUPTED).is_ok() {
                let _ = request.wait(py, None);
            }
        })
    }
}

impl Details<'_> {
    #[inline(always)]
    fn call<B: Buffers<Element = u8>>(self, buffers: B) -> Dynamic<B> {
        let mut call = Dynamic::new(self.collective, buffers, self.reduction).with_root(self.root);
        if let [input @ Some(_), output] | [input, output @ Some(_)] = self.counts {
            call = call.with_counts(input, output);
        }
        match self.graph {
            Some(graph) => call.on(graph),
            None => call,
        }
    }
}

fn is_number(value: &Bound<PyAny>) -> PyResult<bool> {
    static NUMBER: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    Ok(value.is_instance(NUMBER.import(value.py(), "numbers", "Number")?)?
        || matches!(value.get_type().name()?.to_str()?, "bool" | "bool_"))
}

#[inline]
fn check(
    channel: &Channel,
    (collective, operator): (Collective, Option<BuiltIn>),
    root: usize,
    first: &Array,
    second: Option<&Array>,
) -> PyResult<Reduction> {
    let is_read_only = match collective {
        Broadcast | Scatter | Scatterv => channel.rank == root && second.is_none(),
        _ => {
            !collective.has_neighbours()
                && collective.blocks(channel.rank, channel.members.len(), root)[1] == 0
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
        (_, None) => Ok(moving(first)),
    }
}

#[inline]
fn moving(array: &Array) -> Reduction {
    array.element.map_or_else(|| Reduction::opaque(array.element_size), Reduction::moving)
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

/// From counts, or from `Blocks`.
fn blocks(given: &Bound<PyAny>) -> PyResult<Counts> {
    let starts = match given.is_exact_instance_of::<PyList>() {
        true => None,
        false => given.getattr_opt(intern!(given.py(), "displacements"))?,
    };
    let Some(starts) = starts else { return Ok(Counts::new(&naturals(given, "count")?)) };
    let counts = naturals(&given.getattr(intern!(given.py(), "counts"))?, "count")?;
    Ok(Counts::with_displacements(&counts, &naturals(&starts, "displacement")?))
}
