"""Every call, written once for both the blocking form and the started one."""

from collections.abc import Callable, Sequence
from typing import Any, Generic, Literal, NamedTuple, TypeVar

from ._native import Caller, Channel, Edges, Kind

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

ALLREDUCE, REDUCE, BROADCAST, SCAN, EXSCAN = map(
    Kind, ("allreduce", "reduce", "broadcast", "scan", "exscan")
)
GATHER, SCATTER, ALLGATHER, ALLTOALL = (
    Kind(name, f"{name}v") for name in ("gather", "scatter", "allgather", "alltoall")
)
REDUCE_SCATTER = Kind("reduce-scatter-block", "reduce-scatter")
NEIGHBOR_ALLGATHER, NEIGHBOR_ALLTOALL = map(Kind, ("neighbor-allgather", "neighbor-alltoall"))


class Collectives(Generic[Result]):
    """The calls of a communicator. All ranks must make the same ones, in the same order.

    An array is anything with the buffer protocol or DLPack, in any layout. Its elements are taken
    in row-major order. A call returns `out` or, if there is none, works in place and returns
    `values`. Those on whole vectors also take a number, and return one.

    Blocks are equal, unless there are `counts`. In place, a rank's own block stays where it lies
    among the others. An array that a rank has no use for may be `None`.
    """

    def __init__(self, channel: Channel, starts: bool) -> None:
        self._caller = caller = Caller(channel, starts)
        self._call: Callable[..., Result] = caller.call
        self._barrier: Callable[[], Result] = caller.barrier
        self._send: Callable[..., Result] = caller.send
        self._receive: Callable[..., Result] = caller.receive
        self._sendrecv: Callable[..., Result] = caller.sendrecv

    def allreduce(self, values: Any, op: Operator = "sum", *, out: Any = None) -> Result:
        """Every rank gets the element-wise reduction of all ranks' values."""
        return self._call(ALLREDUCE, op, values, out, 0)

    def reduce(
        self, values: Any, op: Operator = "sum", *, root: int = 0, out: Any = None
    ) -> Result:
        """The root gets the reduction. Elsewhere nothing is written."""
        return self._call(REDUCE, op, values, out, root)

    def broadcast(self, values: Any, *, root: int = 0, out: Any = None) -> Result:
        """Every rank gets the root's values."""
        return self._call(BROADCAST, None, values, out, root)

    def scan(self, values: Any, op: Operator = "sum", *, out: Any = None) -> Result:
        """Each rank gets the reduction of the values of the ranks up to it, and its own."""
        return self._call(SCAN, op, values, out, 0)

    def exscan(self, values: Any, op: Operator = "sum", *, out: Any = None) -> Result:
        """Like `scan`, without the rank's own values. On rank 0 nothing is written."""
        return self._call(EXSCAN, op, values, out, 0)

    def barrier(self) -> Result:
        """Ends once every rank has begun it."""
        return self._barrier()

    def gather(
        self, values: Any, *, root: int = 0, out: Any = None, counts: Counts = None
    ) -> Result:
        """The root gets every rank's block. If there are counts, the other ranks pass `[]`."""
        return self._call(GATHER, None, values, out, root, None, counts)

    def scatter(
        self, values: Any, *, root: int = 0, out: Any = None, counts: Counts = None
    ) -> Result:
        """Each rank gets its block of the root's. If there are counts, the others pass `[]`."""
        return self._call(SCATTER, None, values, out, root, counts, None)

    def allgather(self, values: Any, *, out: Any = None, counts: Counts = None) -> Result:
        """Every rank gets every rank's block."""
        return self._call(ALLGATHER, None, values, out, 0, None, counts)

    def alltoall(
        self, values: Any, *, out: Any = None, counts: Counts = None, out_counts: Counts = None
    ) -> Result:
        """Block j of rank i becomes block i of rank j. `out_counts` are `counts` by default."""
        out_counts = counts if out_counts is None else out_counts
        return self._call(ALLTOALL, None, values, out, 0, counts, out_counts)

    def reduce_scatter(
        self, values: Any, op: Operator = "sum", *, out: Any = None, counts: Counts = None
    ) -> Result:
        """Each rank gets its block of what `allreduce` would give, with the same bits."""
        return self._call(REDUCE_SCATTER, op, values, out, 0, counts)

    def neighbor_allgather(
        self, values: Any, graph: Graph, *, out: Any, counts: Counts = None
    ) -> Result:
        """Each rank gets the values of each of its sources."""
        return self._call(NEIGHBOR_ALLGATHER, None, values, out, 0, None, counts, graph)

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
        return self._call(NEIGHBOR_ALLTOALL, None, values, out, 0, counts, out_counts, graph)

    def send(self, values: Any, to: int, tag: int = 0) -> Result:
        """Sends `values` to one rank, which must receive them with the same dtype."""
        return self._send(values, to, tag)

    def receive(self, out: Any, source: int, tag: int = 0) -> Result:
        """Takes the earliest message from a rank that has this tag, and returns its length."""
        return self._receive(out, source, tag)

    def receive_any(self, out: Any, tag: int = 0) -> Result:
        """Takes a message with this tag from any rank, and returns its length and that rank."""
        return self._receive(out, None, tag)

    def sendrecv(self, values: Any, to: int, out: Any, source: int, tag: int = 0) -> Result:
        """A `send` and a `receive` at the same time. It returns the length that it received."""
        return self._sendrecv(values, to, out, source, tag)
