"""PyTorch's handles on started calls."""

import contextlib
import itertools
import queue
import threading
from collections.abc import Callable, Sequence
from datetime import timedelta

import torch
import torch.distributed as dist
from torch.futures import Future

from .. import Error, Request, _native


def write_into(outputs: list[torch.Tensor], write: Callable[[], object]) -> None:
    """Whatever mode this thread is in, and whichever the outputs were made in."""
    with torch.inference_mode() if any(map(torch.is_inference, outputs)) else torch.no_grad():
        write()


class WaitTimedOut(TimeoutError, RuntimeError):
    """PyTorch's own backends raise the second."""


class Work(dist.Work):
    """Some requests, and what is left to do with their results."""

    def __init__(
        self,
        requests: Sequence[Request],
        outputs: list[torch.Tensor],
        finish: Callable[[], object] | None,
        completer: "Completer",
        source: int | None = None,
    ) -> None:
        super().__init__()
        self._requests, self._outputs, self._finish = requests, outputs, finish
        self._completer, self._lock = completer, threading.Lock()
        self._source, self._was_waited_for = source, False
        self._future: Future[list[torch.Tensor]] | None = None
        if finish is not None:
            completer.remember(self)

    def wait(self, timeout: timedelta | None = None) -> bool:
        try:
            self._was_waited_for = self._see_through(timeout.total_seconds() if timeout else None)
        except TimeoutError as error:
            raise WaitTimedOut(*error.args) from None
        return True

    def _see_through(self, seconds: float | None = None) -> bool:
        for request in self._requests:
            request.wait(seconds)
        with self._lock:
            finish, self._finish = self._finish, None
            if finish is not None:
                write_into(self._outputs, finish)
                # Whoever takes the result may be on another stream.
                if self._outputs and self._outputs[0].is_cuda:
                    torch.cuda.current_stream(self._outputs[0].device).synchronize()
                self._completer.unfinished.pop(self, None)
        return True

    def has_ended(self) -> bool:
        return all(request.test() for request in self._requests)

    def settle(self) -> None:
        """Like `wait`, but leaves a failure for whoever has the handle."""
        with contextlib.suppress(Error, TypeError, ValueError):
            self._see_through()
        self._completer.unfinished.pop(self, None)

    def is_completed(self) -> bool:
        return self.has_ended() and self._see_through()

    def result(self) -> list[torch.Tensor]:
        self._see_through()
        return self._outputs

    def _source_rank(self) -> int:
        return int(self._requests[0].wait()[1]) if self._source is None else self._source

    def get_future(self) -> Future[list[torch.Tensor]]:
        if self._future is None:
            outcome: Future[list[torch.Tensor]] = Future()
            # To C++, an exception that is set is a value. Only a callback can make a real failure.
            self._future = outcome.then(Future.value)
            if self._was_waited_for:
                outcome.set_result(self._outputs)
            else:
                self._completer.add(self, outcome)
        return self._future


class Completer:
    """Finishes a group's work. Its thread sets the futures in order, and starts with the first."""

    def __init__(self) -> None:
        self._queue: queue.SimpleQueue[tuple[Work, Future[list[torch.Tensor]]] | None] = (
            queue.SimpleQueue()
        )
        self._thread: threading.Thread | None = None
        self.unfinished: dict[Work, None] = {}
        """The work whose results are yet to be copied out, oldest first. Nobody may wait for it."""

    def remember(self, work: Work) -> None:
        for earlier in itertools.takewhile(Work.has_ended, list(self.unfinished)):
            earlier.settle()
        self.unfinished[work] = None

    def all_so_far(self) -> Callable[[], None]:
        """What finishes the work that has been started until now."""
        earlier = list(self.unfinished)

        def settle() -> None:
            for work in earlier:
                work.settle()

        return settle

    def add(self, work: Work, future: Future[list[torch.Tensor]]) -> None:
        if threading.current_thread() is self._thread:
            # A callback is asking, and may go on to wait for it.
            return self._complete(work, future)
        self._queue.put((work, future))
        if self._thread is None:
            self._thread = threading.Thread(target=self._run, name="raben futures", daemon=True)
            self._thread.start()

    def stop(self) -> None:
        if self._thread is not None:
            self._queue.put(None)
            # The thread may be waiting for the very call that a signal's handler holds up.
            if not _native.is_in_handler():
                self._thread.join()

    def _run(self) -> None:
        while entry := self._queue.get():
            self._complete(*entry)
            del entry

    @staticmethod
    def _complete(work: Work, future: Future[list[torch.Tensor]]) -> None:
        try:
            outputs = work.result()
        except Exception as error:
            future.set_exception(error)  # type: ignore[arg-type]
        else:
            future.set_result(outputs)
