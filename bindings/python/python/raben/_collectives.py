"""Every call, written once for both the blocking form and the started one."""

import array
from collections.abc import Callable, Sequence
from numbers import Integral, Number, Real
from typing import Any, Generic, Literal, NamedTuple, TypeVar, cast

from ._native import Channel, Edges, Kind, Pending
from ._request import Request

Result = TypeVar("Result")
Graph = Edges
Operator = Literal[
    "sum", "product", "min", "max", "mean", "bit-and", "bit-or", "bit-xor", "and", "or", "xor"
]


class Blocks(NamedTuple):
    """Blocks that start at `displacements`, in any order and with any gaps."""

    counts: Sequence[int]
    displacements: Sequence[int]


Counts = Sequence[int] | Blocks | None


class Kinds(dict[tuple[str, str | None], Kind]):
    def __missing__(self, names: tuple[str, str | None]) -> Kind:
        return self.setdefault(names, Kind(*names))


KINDS = Kinds()
NOTHING = bytearray()


class Collectives(Generic[Result]):
    """The calls of a communicator. All ranks must make the same ones, in the same order.

    An array is anything with the buffer protocol or DLPack, in any layout. Its elements are taken
    in row-major order. A call returns `out` or, if there is none, works in place and returns
    `values`. Those on whole vectors also take a number, and return one.

    Blocks are equal, unless there are `counts`. In place, a rank's own block stays where it lies
    among the others. An array that a rank has no use for may be `None`.
    """

    def __init__(self, channel: Channel, starts: bool) -> None:
        self._channel, self._starts = channel, starts

    def allreduce(self, values: Any, op: Operator = "sum", *, out: Any = None) -> Result:
        """Every rank gets the element-wise reduction of all ranks' values."""
        return self._vector("allreduce", op, values, out, 0)

    def reduce(
        self, values: Any, op: Operator = "sum", *, root: int = 0, out: Any = None
    ) -> Result:
        """The root gets the reduction. Elsewhere nothing is written."""
        return self._vector("reduce", op, values, out, root)

    def broadcast(self, values: Any, *, root: int = 0, out: Any = None) -> Result:
        """Every rank gets the root's values."""
        return self._vector("broadcast", None, values, out, root)

    def scan(self, values: Any, op: Operator = "sum", *, out: Any = None) -> Result:
        """Each rank gets the reduction of the values of the ranks up to it, and its own."""
        return self._vector("scan", op, values, out, 0)

    def exscan(self, values: Any, op: Operator = "sum", *, out: Any = None) -> Result:
        """Like `scan`, without the rank's own values. On rank 0 nothing is written."""
        return self._vector("exscan", op, values, out, 0)

    def barrier(self) -> Result:
        """Ends once every rank has begun it."""
        pending = self._channel.call(self._starts, KINDS["barrier", None], NOTHING, None, 0)
        return self._give(pending, lambda _: None)

    def gather(
        self, values: Any, *, root: int = 0, out: Any = None, counts: Counts = None
    ) -> Result:
        """The root gets every rank's block. If there are counts, the other ranks pass `[]`."""
        return self._blocks("gather", "gatherv", None, values, out, root, (None, counts))

    def scatter(
        self, values: Any, *, root: int = 0, out: Any = None, counts: Counts = None
    ) -> Result:
        """Each rank gets its block of the root's. If there are counts, the others pass `[]`."""
        return self._blocks("scatter", "scatterv", None, values, out, root, (counts, None))

    def allgather(self, values: Any, *, out: Any = None, counts: Counts = None) -> Result:
        """Every rank gets every rank's block."""
        return self._blocks("allgather", "allgatherv", None, values, out, 0, (None, counts))

    def alltoall(
        self, values: Any, *, out: Any = None, counts: Counts = None, out_counts: Counts = None
    ) -> Result:
        """Block j of rank i becomes block i of rank j. `out_counts` are `counts` by default."""
        sides = counts, counts if out_counts is None else out_counts
        return self._blocks("alltoall", "alltoallv", None, values, out, 0, sides)

    def reduce_scatter(
        self, values: Any, op: Operator = "sum", *, out: Any = None, counts: Counts = None
    ) -> Result:
        """Each rank gets its block of what `allreduce` would give, with the same bits."""
        return self._blocks(
            "reduce-scatter-block", "reduce-scatter", op, values, out, 0, (counts, None)
        )

    def neighbor_allgather(
        self, values: Any, graph: Graph, *, out: Any, counts: Counts = None
    ) -> Result:
        """Each rank gets the values of each of its sources."""
        name = "neighbor-allgather"
        return self._blocks(name, name, None, values, out, 0, (None, counts), graph)

    def neighbor_alltoall(
        self,
        values: Any,
        graph: Graph,
        *,
        out: Any,
        counts: Counts = None,
        out_counts: Counts = None,
    ) -> Result:
        """Each rank gives a block to each of its destinations, and gets one from each source."""
        name = "neighbor-alltoall"
        return self._blocks(name, name, None, values, out, 0, (counts, out_counts), graph)

    def send(self, values: Any, to: int, tag: int = 0) -> Result:
        """Sends the bytes of `values` to one rank."""
        return self._give(self._channel.send(values, to, tag), lambda _: None)

    def receive(self, out: Any, source: int, tag: int = 0) -> Result:
        """Takes the earliest message from a rank that has this tag, and returns its length."""
        return self._give(self._channel.receive(out, source, tag), lambda taken: taken[0])

    def receive_any(self, out: Any, tag: int = 0) -> Result:
        """Takes a message with this tag from any rank, and returns its length and that rank."""
        return self._give(self._channel.receive(out, None, tag), lambda taken: taken)

    def _vector(self, name: str, op: str | None, values: Any, out: Any, root: int) -> Result:
        # Arrays have no hash, which spares them the slow test.
        if values.__hash__ is not None and out is None and isinstance(values, Number):
            return self._number(name, op, values, root)
        try:
            kind = KINDS[name, op]
        except (TypeError, ValueError) as error:
            self._channel.refuse(error)
        pending = self._channel.call(self._starts, kind, values, out, root)
        result = values if out is None else out
        return result if pending is None else Request(pending, constant(result))  # type: ignore[return-value]

    def _number(self, name: str, op: str | None, value: Any, root: int) -> Result:
        try:
            kind, is_whole = KINDS[name, op], isinstance(value, Integral) and op != "mean"
            parts: list[Any] = [value] if isinstance(value, Real) else [value.real, value.imag]
            if len(parts) > 1 and op not in (None, "sum", "mean"):
                raise TypeError(f"`{op}` takes complex numbers only in an array")
            cells = array.array("q" if is_whole else "d", parts)
        except (TypeError, ValueError, OverflowError) as error:
            self._channel.refuse(error)
        is_truth = isinstance(value, bool) and op not in ("sum", "mean")
        convert: Any = complex if len(parts) > 1 else bool if is_truth else type(cells[0])
        pending = self._channel.call(self._starts, kind, cells, None, root)
        return self._give(pending, lambda _: convert(*cells))

    def _blocks(
        self,
        equal: str,
        uneven: str,
        op: str | None,
        values: Any,
        out: Any,
        root: int,
        counts: tuple[Counts, Counts],
        graph: Graph | None = None,
    ) -> Result:
        is_equal = counts[0] is None and counts[1] is None
        try:
            kind = KINDS[equal if is_equal else uneven, op]
            sides = None if is_equal else [side(one) for one in counts]
        except (TypeError, ValueError) as error:
            self._channel.refuse(error)
        pending = self._channel.call(self._starts, kind, values, out, root, sides, graph)
        result = values if out is None else out
        return result if pending is None else Request(pending, constant(result))  # type: ignore[return-value]

    def _give(self, pending: Pending | None, result: Callable[[tuple[int, int]], object]) -> Result:
        if pending is None:
            return cast(Result, result((0, 0)))
        request = Request(pending, result)
        return cast(Result, request if self._starts else request.wait())


def constant(result: object) -> Callable[[tuple[int, int]], object]:
    return lambda _: result


def side(counts: Counts) -> tuple[list[int], list[int] | None] | None:
    if isinstance(counts, Blocks):
        return list(counts.counts), list(counts.displacements)
    return None if counts is None else (list(counts), None)
