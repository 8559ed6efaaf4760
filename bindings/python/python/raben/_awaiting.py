"""A request, in asyncio. It is loaded late, since that takes longer to import than all of raben."""

import asyncio
import socket
from typing import Any

from ._native import Request


async def finish(request: Request) -> Any:
    if not request.test():
        bell, ringer = socket.socketpair()
        with bell, ringer:
            bell.setblocking(False)
            ringer.setblocking(False)
            while not request._poll(ringer.fileno()):
                await asyncio.sleep(0)
                await asyncio.get_running_loop().sock_recv(bell, 4096)
    return request.wait()
