//! Turns Python's arguments into a call, and makes or starts it.

use crate::array::Array;
use crate::communicator::{Channel, Edges, natural, naturals};
use crate::export::{Loan, borrow};
use crate::process::{INTERRUPTED, exception};
use crate::request::{Answer, Keeper, Request, Taken};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyList;
use raben::algorithms::Collective::{self, *};
use raben::algorithms::Unit;
use raben::call::{self, Call, Dynamic, Receive, Received, Send, SendReceive};
use raben::op::{BuiltIn, Reduction};
use raben::{Buffers, Counts, Graph};

/// Most short transfers end within so many tests, and then need no request of Python's.
const TESTS: usize = 16;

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
            let operator = op.map(operator).transpose()?;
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

    /// The result is the number of elements and, if they could come from any rank, the rank.
    fn receive(&self, values: &Bound<PyAny>, source: Option<i64>, tag: u32) -> PyResult<Py<PyAny>> {
        let ((array, loan), py) = (borrow(values)?, values.py());
        check_output(&array)?;
        let (element, array) = (moving(&array), keep(py, array, vec![loan])?);
        let from = source.map(|from| natural(from, "peer")).transpose()?;
        let call = match from {
            Some(from) => Receive::new(array, from, tag),
            None => Receive::from_any(array, tag),
        };
        self.take(py, call.of(&element), from)
    }

    fn sendrecv(
        &self,
        values: &Bound<PyAny>,
        to: i64,
        out: &Bound<PyAny>,
        source: i64,
        tag: u32,
    ) -> PyResult<Py<PyAny>> {
        let ((input, loan), (output, other), py) = (borrow(values)?, borrow(out)?, out.py());
        check_output(&output).and_then(|()| check_pair(&input, &output))?;
        let (to, from, element) = (natural(to, "peer")?, natural(source, "peer")?, moving(&input));
        let call = SendReceive::new(keep(py, input, vec![loan, other])?, to, output, from, tag);
        self.take(py, call.of(&element), Some(from))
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
        self.launch(py, call, |_| (0, 0), Answer::Fixed(result))
    }

    fn take<B>(
        &self,
        py: Python,
        call: impl Call<Buffers = Received<B>> + 'static,
        from: Option<usize>,
    ) -> PyResult<Py<PyAny>> {
        let (channel, taken) = (self.channel.get(), |it: Received<B>| (it.len, it.from));
        // With no other thread to send, it could wait for ever, which only a blocking call finds out.
        let is_alone = || py.import("threading")?.call_method0("active_count")?.eq(1);
        let (is_futile, answer) = match from {
            Some(from) => (from == channel.rank && is_alone()?, Answer::Length),
            None => (channel.members.len() == 1, Answer::LengthAndRank),
        };
        if !self.starts && is_futile {
            return answer.given(py, channel.with(py, |world| world.run(call).map(taken))?);
        }
        self.launch(py, call, taken, answer)
    }

    /// Even a blocking transfer is started, so that other threads can make calls while it waits.
    fn launch<C: Call + 'static>(
        &self,
        py: Python,
        call: C,
        taken: fn(C::Buffers) -> Taken,
        answer: Answer,
    ) -> PyResult<Py<PyAny>> {
        let (has_ended, started) = self.channel.get().with(py, |world| {
            let mut started = world.start(call);
            Ok((!self.starts && (0..TESTS).any(|_| started.test()), started))
        })?;
        if has_ended {
            return answer.given(py, started.wait().map(taken).map_err(exception)?);
        }
        let request = Request::new(started, taken, answer);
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
        let Self { collective, reduction, root, counts: [sent, taken], graph } = self;
        Dynamic::new(collective, buffers, reduction)
            .with_root(root)
            .with_counts(sent, taken)
            .on(graph)
    }
}

#[inline]
fn operator(name: &Bound<PyAny>) -> PyResult<BuiltIn> {
    let mistaken =
        |_| PyTypeError::new_err("`op` is a name such as \"sum\": an output goes in `out=`");
    name.extract::<&str>().map_err(mistaken)?.parse().map_err(exception)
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
    second.map_or(Ok(()), |second| check_pair(first, second))?;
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
fn check_pair(input: &Array, output: &Array) -> PyResult<()> {
    if (input.element, input.element_size) != (output.element, output.element_size) {
        let [input, output] = [input, output].map(|array| match array.element {
            Some(element) => element.to_string(),
            None => format!("{} bytes", array.element_size),
        });
        Err(PyTypeError::new_err(format!(
            "the input and the output have different dtypes: {input} and {output}"
        )))
    } else if input.overlaps(output) {
        Err(PyValueError::new_err("the input and the output overlap"))
    } else {
        Ok(())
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
