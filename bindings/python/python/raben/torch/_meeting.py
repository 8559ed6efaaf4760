"""How a group's ranks meet: through PyTorch's store, which under `raben run` is made here."""

import itertools
import os
import socket
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from torch._C._distributed_c10d import Store, TCPStore
from torch.distributed.rendezvous import _rendezvous_handlers

from .. import Communicator

LONGEST_ADDRESS = 300


def join(store: Any, rank: int, size: int) -> Communicator:
    # A store can outlive a group, and the next has the same name.
    generation, rounds = store.add(f"raben/generation/{rank}", 1), itertools.count()

    def allgather(own: bytes) -> list[bytes]:
        prefix = f"raben/{generation}/{next(rounds)}"
        store.set(f"{prefix}/{rank}", own)
        return [store.get(f"{prefix}/{peer}") for peer in range(size)]

    return Communicator.join(rank, size, allgather)


def serve_raben_run() -> None:
    """Lets `env://`, which is the default, work where only `raben run` has set its variables."""
    usual = _rendezvous_handlers["env"]

    def meet(url: str, **options: Any) -> Iterator[tuple[Store, int, int]]:
        if "RABEN_LAUNCHER" not in os.environ:
            return usual(url, **options)
        os.environ.setdefault("RANK", os.environ["RABEN_RANK"])
        os.environ.setdefault("WORLD_SIZE", os.environ["RABEN_SIZE"])
        if "MASTER_PORT" in os.environ:
            return usual(url, **options)
        return iter([open_store(options.get("timeout") or timedelta(minutes=5))])

    _rendezvous_handlers["env"] = meet


def open_store(timeout: timedelta) -> tuple[Store, int, int]:
    with Communicator.from_env() as world:
        neighbours = world.split_by_host()
        os.environ.setdefault("LOCAL_RANK", str(neighbours.rank))
        is_one_host, address, listener = neighbours.size == world.size, "", None
        if world.rank == 0:
            server = socket.create_server(("127.0.0.1" if is_one_host else "", 0))
            host = "127.0.0.1" if is_one_host else os.environ.get("MASTER_ADDR", socket.getfqdn())
            address, listener = f"{host} {server.getsockname()[1]}", server.detach()
        host, port = (
            world.broadcast(bytearray(address.ljust(LONGEST_ADDRESS).encode())).decode().split()
        )
    store = TCPStore(
        host, int(port), world.size, world.rank == 0, timeout, master_listen_fd=listener
    )
    return store, world.rank, world.size
