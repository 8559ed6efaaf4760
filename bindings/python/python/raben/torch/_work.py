"""PyTorch's handles on started calls."""

import queue
import threading
from collections.abc import Callable, Sequence
from datetime import timedelta

import torch
import torch.distributed as dist
from torch.futures import Future

from .. import Request


class Work(dist.Work):
    """Some requests, and what is left to do with their results."""

    def __init__(
        self,
        requests: Sequence[Request],
        outputs: list[torch.Tensor],
        finish: Callable[[], object] | None,
        completer: "Completer",
    ) -> None:
        super().__init__()
        self._requests, self._outputs, self._finish = requests, outputs, finish
        self._completer, self._lock = completer, threading.Lock()
        self._future: Future[list[torch.Tensor]] | None = None

    def wait(self, timeout: timedelta | None = None) -> bool:
        for request in self._requests:
            request.wait(timeout.total_seconds() if timeout else None)
        with self._lock:
            finish, self._finish = self._finish, None
            if finish is not None:
                with torch.no_grad():
                    finish()
                # Whoever takes the result may be on another stream.
                if self._outputs and self._outputs[0].is_cuda:
                    torch.cuda.current_stream(self._outputs[0].device).synchronize()
        return True

    def is_completed(self) -> bool:
        return all(request.test() for request in self._requests) and self.wait()

    def result(self) -> list[torch.Tensor]:
        self.wait()
        return self._outputs

    def _source_rank(self) -> int:
        _, source = self._requests[0].wait()
        return int(source)

    def get_future(self) -> Future[list[torch.Tensor]]:
        if self._future is None:
            self._future = Future()
            self._completer.add(self, self._future)
        return self._future


class Completer:
    """A thread that sets a group's futures, in order. It starts with the first of them."""

    def __init__(self) -> None:
        self._queue: queue.SimpleQueue[tuple[Work, Future[list[torch.Tensor]]] | None] = (
            queue.SimpleQueue()
        )
        self._thread: threading.Thread | None = None

    def add(self, work: Work, future: Future[list[torch.Tensor]]) -> None:
        self._queue.put((work, future))
        if self._thread is None:
            self._thread = threading.Thread(target=self._run, name="raben futures", daemon=True)
            self._thread.start()

    def stop(self) -> None:
        if self._thread is not None:
            self._queue.put(None)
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
