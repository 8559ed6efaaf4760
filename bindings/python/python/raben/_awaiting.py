"""A request, in asyncio. It is loaded late, since that takes longer to import than all of raben."""

import asyncio
import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ._native import Bell, Request

_numbers = itertools.count()
_loops: dict[asyncio.AbstractEventLoop, tuple[Bell, dict[int, asyncio.Event]]] = {}
"""Each loop that has tasks waiting: their one bell, and their events by number."""


async def finish(request: Request) -> Any:
    if not request.test():
        rung = asyncio.Event()
        with _listening(rung) as (bell, number):
            try:
                while not request._poll(bell, number):
                    await rung.wait()
                    rung.clear()
            except asyncio.CancelledError:
                request.cancel()
                raise
    return request.wait()


@contextmanager
def _listening(rung: asyncio.Event) -> Iterator[tuple[Bell, int]]:
    loop, number = asyncio.get_running_loop(), next(_numbers)
    if loop not in _loops:
        _loops[loop] = Bell(), {}
        loop.add_reader(_loops[loop][0].fileno(), _answer, *_loops[loop])
    bell, events = _loops[loop]
    events[number] = rung
    try:
        yield bell, number
    finally:
        del events[number]
        if not events:
            loop.remove_reader(bell.fileno())
            del _loops[loop]


def _answer(bell: Bell, events: dict[int, asyncio.Event]) -> None:
    for number in bell.take():
        if number in events:
            events[number].set()
