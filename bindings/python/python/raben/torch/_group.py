"""torch.distributed's calls, as raben's."""

import contextlib
import threading
from collections import deque
from collections.abc import Callable
from datetime import timedelta
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import torch
import torch.distributed as dist
from torch import Tensor

from .. import Collectives, Error, Operator, Request
from . import _meeting
from ._tensors import apart, joined, lent, plain, refuse, room_for, sparse_sum
from ._work import Completer, Work, write_into

# PyTorch's own stubs leave out most of what a backend overrides.
Base: Any = object if TYPE_CHECKING else dist.ProcessGroup

OPERATORS: dict[str, Operator] = {
    "SUM": "sum",
    "AVG": "mean",
    "PRODUCT": "product",
    "MIN": "min",
    "MAX": "max",
    "BAND": "bit-and",
    "BOR": "bit-or",
    "BXOR": "bit-xor",
}
BY_CODE = {int(getattr(dist.ReduceOp, name)): operator for name, operator in OPERATORS.items()}
ON_BOOL: dict[Operator, Operator] = {"sum": "or", "product": "and"}
DEVICES = ["cpu", "cuda"] if torch.backends.cuda.is_built() else ["cpu"]  # type: ignore[no-untyped-call]


Method = Callable[..., Work | None]


def untraced(method: Method) -> Method:
    """`torch.compile` cannot follow a call into raben. Disabling it outright would import it."""

    def call(*given: Any, **named: Any) -> Work | None:
        run = torch.compiler.disable(method) if torch.compiler.is_dynamo_compiling() else method  # type: ignore[no-untyped-call]
        return run(*given, **named)

    return call


def in_any_form(method: Method) -> Method:
    """PyTorch's own method turns a form such as `broadcast(tensor, 0)` into lists and options."""
    convert = getattr(dist.ProcessGroup, method.__name__)

    @untraced
    def call(group: Any, *given: Any, **named: Any) -> Work | None:
        every = (*given, *named.values()) if named else given or (None,)
        is_full = hasattr(every[-1], "asyncOp") and (
            type(every[0]) is list or not isinstance(every[0], Tensor)
        )
        return (method if is_full else convert)(group, *given, **named)

    return call


class ProcessGroup(Base):  # type: ignore[misc]
    """A process group. `communicator` is raben's own handle on it."""

    def __init__(self, store: Any, rank: int, size: int, timeout: timedelta) -> None:
        super().__init__(rank, size)
        self.communicator = _meeting.join(store, rank, size)
        self._store, self._completer, self._name, self._description = store, Completer(), "", ""
        self._start = self.communicator.start
        self._kept: deque[Work] = deque(maxlen=16)
        self.set_timeout(timeout)

    def allreduce(self, tensors: list[Tensor], opts: Any = None) -> Work | None:
        if tensors[0].is_sparse:
            requests, finish = sparse_sum(
                self.communicator, tensors[0], self._operator(opts, tensors[0])
            )
            return self._end(requests, tensors, opts, finish)
        done = [
            self._calls(opts).allreduce(lent(one), self._operator(opts, one)) for one in tensors
        ]
        work = self._end(done, tensors, opts)
        # DDP's `join` counts ranks with such a call, and keeps only the C++ half of its handle.
        if work is not None and tensors[0].numel() == 1 and not tensors[0].requires_grad:
            self._kept.append(work)
        return work

    allreduce_coalesced, allreduce = untraced(allreduce), in_any_form(allreduce)

    @in_any_form
    def reduce(self, tensors: list[Tensor], opts: Any) -> Work | None:
        operator = self._operator(opts, tensors[0])
        done = self._calls(opts).reduce(lent(tensors[0]), operator, root=opts.rootRank)
        return self._end([done], tensors, opts)

    @in_any_form
    def broadcast(self, tensors: list[Tensor], opts: Any) -> Work | None:
        done = self._calls(opts).broadcast(lent(tensors[0]), root=opts.rootRank)
        return self._end([done], tensors, opts)

    @in_any_form
    def barrier(self, opts: Any) -> Work | None:
        if not opts.asyncOp and opts.timeout > timedelta():
            self.monitored_barrier(opts.timeout)
            return None
        finish = self._completer.all_so_far() if self._completer.unfinished else None
        return self._end([self._calls(opts).barrier()], [], opts, finish)

    def monitored_barrier(self, timeout: timedelta, wait_all_ranks: bool = False) -> None:
        self.communicator.set_timeout(timeout.total_seconds())
        self._wait([self._start.barrier()])
        self.set_timeout(self._timeout)
        self._completer.all_so_far()()

    def all_gather_single(self, output: Tensor, input: Tensor, opts: Any = None) -> Work | None:
        return self.all_gather_single_coalesced([output], [input], opts)

    @untraced
    def all_gather_single_coalesced(
        self, outputs: list[Tensor], inputs: list[Tensor], opts: Any = None
    ) -> Work | None:
        done = []
        for output, input in zip(map(plain, outputs), map(plain, inputs), strict=True):
            # FSDP passes this rank's own part of the output.
            own = output.data_ptr() + self.communicator.rank * input.nbytes
            is_in_place = (
                input.data_ptr() == own and input.is_contiguous() and output.is_contiguous()
            )
            done.append(
                self._calls(opts).allgather(
                    None if is_in_place else apart(input, output), out=lent(output)
                )
            )
        return self._end(done, outputs, opts)

    @in_any_form
    def allgather(
        self, outputs: list[list[Tensor]], inputs: list[Tensor], opts: Any
    ) -> Work | None:
        flat, counts, spread = room_for(outputs[0], inputs[0])
        done = self._calls(opts).allgather(lent(inputs[0]), out=lent(flat), counts=counts)
        return self._end([done], outputs[0], opts, spread)

    @untraced
    def allgather_coalesced(
        self, outputs: list[list[Tensor]], inputs: list[Tensor], opts: Any = None
    ) -> Work | None:
        parts = [one for of_rank in outputs for one in of_rank]
        flat, _, spread = room_for(parts, inputs[0])
        done = self._calls(opts).allgather(lent(joined(inputs)), out=lent(flat))
        return self._end([done], parts, opts, spread)

    @in_any_form
    def gather(self, outputs: list[list[Tensor]], inputs: list[Tensor], opts: Any) -> Work | None:
        parts = outputs[0] if outputs else []
        flat, _, spread = room_for(parts, inputs[0])
        done = self._calls(opts).gather(lent(inputs[0]), root=opts.rootRank, out=lent(flat))
        return self._end([done], parts, opts, spread)

    @untraced
    def gather_single(self, output: Tensor, input: Tensor, opts: Any) -> Work | None:
        done = self._calls(opts).gather(apart(input, output), root=opts.rootRank, out=lent(output))
        return self._end([done], [output], opts)

    @in_any_form
    def scatter(self, outputs: list[Tensor], inputs: list[list[Tensor]], opts: Any) -> Work | None:
        flat = lent(joined(inputs[0])) if inputs and inputs[0] else None
        done = self._calls(opts).scatter(flat, root=opts.rootRank, out=lent(outputs[0]))
        return self._end([done], outputs, opts)

    @in_any_form
    def reduce_scatter(
        self, outputs: list[Tensor], inputs: list[list[Tensor]], opts: Any
    ) -> Work | None:
        flat, counts, operator = (
            joined(inputs[0]),
            [one.numel() for one in inputs[0]],
            self._operator(opts, outputs[0]),
        )
        done = self._calls(opts).reduce_scatter(
            lent(flat), operator, out=lent(outputs[0]), counts=counts
        )
        return self._end([done], outputs, opts)

    def reduce_scatter_single(self, output: Tensor, input: Tensor, opts: Any = None) -> Work | None:
        return self.reduce_scatter_single_coalesced([output], [input], opts)

    @untraced
    def reduce_scatter_single_coalesced(
        self, outputs: list[Tensor], inputs: list[Tensor], opts: Any = None
    ) -> Work | None:
        done = [
            self._calls(opts).reduce_scatter(
                apart(input, output), self._operator(opts, input), out=lent(output)
            )
            for output, input in zip(outputs, inputs, strict=True)
        ]
        return self._end(done, outputs, opts)

    @untraced
    def all_to_all_single(
        self, output: Tensor, input: Tensor, taken: list[int], sent: list[int], opts: Any = None
    ) -> Work | None:
        def counts(tensor: Tensor, rows: list[int]) -> list[int]:
            rows = rows or [len(tensor) // self.communicator.size] * self.communicator.size
            if sum(rows) != len(tensor):
                refuse(self.communicator, f"splits of {rows} do not add up to {len(tensor)} rows")
            return [count * tensor.shape[1:].numel() for count in rows]

        done = self._calls(opts).alltoall(
            apart(input, output),
            out=lent(output),
            counts=counts(input, sent),
            out_counts=counts(output, taken),
        )
        return self._end([done], [output], opts)

    @in_any_form
    def alltoall(self, outputs: list[Tensor], inputs: list[Tensor], opts: Any) -> Work | None:
        flat, taken, spread = room_for(outputs, inputs[0])
        sent = [one.numel() for one in inputs]
        done = self._calls(opts).alltoall(
            lent(joined(inputs)), out=lent(flat), counts=sent, out_counts=taken
        )
        return self._end([done], outputs, opts, spread)

    # PyTorch 2.11 calls these by other names.
    _allgather_base = all_gather_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    _reduce_scatter_base = reduce_scatter_single
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced
    alltoall_base = all_to_all_single

    @untraced
    def send(self, tensors: list[Tensor], to: int, tag: int) -> Work | None:
        return self._end([self._start.send(lent(tensors[0]), to, tag)], tensors, None)

    @untraced
    def recv(self, tensors: list[Tensor], source: int, tag: int) -> Work | None:
        request = self._start.receive(lent(tensors[0]), source, tag)
        return Work([request], tensors, None, self._completer, source)

    @untraced
    def recv_anysource(self, tensors: list[Tensor], tag: int) -> Work | None:
        request = self._start.receive_any(lent(tensors[0]), tag)
        return self._end([request], tensors, None)

    def set_timeout(self, timeout: timedelta) -> None:
        self._timeout = timeout
        self.communicator.set_timeout(timeout.total_seconds())

    def abort(self) -> None:
        self.communicator.abort("the process group was aborted")

    def shutdown(self) -> None:
        self.communicator.close(together=False)
        self._completer.stop()

    def get_group_store(self) -> Any:
        return self._store

    def getBackendName(self) -> str:
        return "raben"

    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description

    @property
    def _device_types(self) -> list[torch.device]:
        return [torch.device(name) for name in DEVICES]

    def _get_backend(self, device: torch.device) -> SimpleNamespace:
        """PyTorch asks this what the group can do, and a group in Python cannot register one."""
        return SimpleNamespace(
            name=self.getBackendName,
            supports_coalescing=False,
            supports_splitting=False,
            supports_time_estimate=False,
            supports_tensor_alloc=lambda _: False,
        )

    def _calls(self, opts: Any) -> Collectives[Any]:
        """A blocking call is the quickest, but would hold up other threads' sends."""
        may_block = not getattr(opts, "asyncOp", True) and threading.active_count() == 1
        return self.communicator if may_block else self._start

    def _operator(self, opts: Any, tensor: Tensor) -> Operator:
        # One that raben does not have is refused by name, so that the other ranks hear of it.
        operator: Any = "sum" if opts is None else BY_CODE.get(int(opts.reduceOp.op), "premul-sum")
        return ON_BOOL.get(operator, operator) if tensor.dtype is torch.bool else operator

    def _wait(self, requests: list[Request]) -> None:
        """As in a blocking call, an interrupt leaves nothing running that could write later."""
        try:
            for request in requests:
                request.wait()
        except BaseException:
            if not all(request.test() for request in requests):
                self.communicator.abort("it was interrupted")
                with contextlib.suppress(Error):
                    requests[-1].wait()
            raise

    def _end(
        self,
        done: list[Any],
        outputs: list[Tensor],
        opts: Any,
        finish: Callable[[], object] | None = None,
    ) -> Work | None:
        """A handle on the calls or, if the caller waits for them here, none."""
        if getattr(opts, "asyncOp", True):
            return Work(done, outputs, finish, self._completer)
        if Request in map(type, done):
            self._wait([one for one in done if type(one) is Request])
        if finish is not None:
            write_into(outputs, finish)
        return None
