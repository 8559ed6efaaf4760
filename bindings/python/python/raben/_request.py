"""Calls that go on while their caller does other things."""

import math
from collections.abc import Callable, Generator
from typing import Any

from ._errors import Error
from ._native import Pending


class Request:
    """A call that has been started. Wait for it, or await it in asyncio.

    It keeps its arrays alive, and the call runs on if the request is dropped. Leave the arrays
    alone until it has ended.
    """

    __slots__ = ("_pending", "_result")

    def __init__(self, pending: Pending, result: Callable[[tuple[int, int]], object]) -> None:
        self._pending, self._result = pending, result

    def wait(self, timeout: float | None = None) -> Any:
        """Returns what the blocking call would have.

        After a `TimeoutError`, or Ctrl-C, the call goes on and can be waited for again.
        """
        taken = self._pending.wait(math.inf if timeout is None else timeout)
        if taken is None:
            raise TimeoutError(f"the call has not ended within {timeout} s")
        return self._result(taken)

    def test(self) -> bool:
        """Advances the call a little, and says whether `wait` would return or raise at once."""
        try:
            return self._pending.wait(0) is not None
        except (Error, ValueError):
            return True

    def __await__(self) -> Generator[Any, None, Any]:
        return self._finish().__await__()

    async def _finish(self) -> Any:
        # They take longer to import than all of raben.
        import asyncio
        import socket

        if not self.test():
            bell, ringer = socket.socketpair()
            with bell, ringer:
                bell.setblocking(False)
                ringer.setblocking(False)
                while self._pending.poll(ringer.fileno()) is None:
                    await asyncio.sleep(0)
                    await asyncio.get_running_loop().sock_recv(bell, 4096)
        return self.wait()
