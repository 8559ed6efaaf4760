"""How a group's ranks meet: through PyTorch's store, which under `raben run` is made here."""

import contextlib
import ipaddress
import os
import secrets
import socket
import time
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from torch._C._distributed_c10d import Store, TCPStore
from torch.distributed.rendezvous import _rendezvous_handlers

from .. import Communicator
from .._native import Channel

TORCHRUNS_VARIABLES = {
    "RANK": "RABEN_RANK",
    "WORLD_SIZE": "RABEN_SIZE",
    "LOCAL_RANK": "RABEN_LOCAL_RANK",
}


def join(store: Any, rank: int, size: int) -> Communicator:
    name = ask_name(store, rank) if rank else give_name(store, size)
    return Communicator(Channel.meet_in(store, f"raben/{name}", rank, size))


def give_name(store: Any, size: int) -> str:
    """A store outlives groups and restarts, so each meeting needs keys of its own.

    A question that is there may be an old one, so rank 0 answers until each rank has heard.
    """
    name, waiting, start = secrets.token_hex(), list(range(1, size)), time.monotonic()
    while waiting := [one for one in waiting if not store.check([f"raben/{name}/heard/{one}"])]:
        if (waited := time.monotonic() - start) > store.timeout.total_seconds():
            raise TimeoutError(f"ranks {waiting} have not joined the group in {waited:.0f} s")
        for question in (f"raben/question/{one}" for one in waiting):
            if store.check([question]):
                store.set(f"raben/answer/{store.get(question).decode()}", name)
        time.sleep(min(waited / 10, 0.1))
    return name


def ask_name(store: Any, rank: int) -> str:
    store.set(f"raben/question/{rank}", nonce := secrets.token_hex())
    name: str = store.get(f"raben/answer/{nonce}").decode()
    store.set(f"raben/{name}/heard/{rank}", "")
    return name


def serve_raben_run() -> None:
    """Lets a script for torchrun, and its `env://`, work under `raben run`."""
    if "RABEN_LAUNCHER" not in os.environ or "TORCHELASTIC_RUN_ID" in os.environ:
        return
    os.environ.update({theirs: os.environ[ours] for theirs, ours in TORCHRUNS_VARIABLES.items()})
    usual = _rendezvous_handlers["env"]

    def meet(url: str, **options: Any) -> Iterator[tuple[Store, int, int]]:
        if "MASTER_PORT" in os.environ:
            return usual(url, **options)
        return iter([open_store(options.get("timeout") or timedelta(minutes=5))])

    _rendezvous_handlers["env"] = meet


def open_store(timeout: timedelta) -> tuple[Store, int, int]:
    with Communicator.from_env() as world:
        host = world.address_of(0) or "127.0.0.1"
        server = listen(host) if world.rank == 0 else None
        port = world.broadcast(server.getsockname()[1] if server else 0)
    listener = server.detach() if server else None
    store = TCPStore(host, port, world.size, world.rank == 0, timeout, master_listen_fd=listener)
    return store, world.rank, world.size


def listen(host: str) -> socket.socket:
    """On one of raben's own ports if one is free, since a firewall may pass only those."""
    address = ipaddress.ip_address(host)
    # An address that is advertised may be none of this host's.
    local = host if address.is_loopback else ""
    family = socket.AF_INET6 if address.version == 6 else socket.AF_INET
    ports = [int(port) for port in os.environ.get("RABEN_PORTS", "").split("-") if port.strip()]
    for port in range(ports[-1], ports[0] - 1, -1) if ports else []:
        with contextlib.suppress(OSError):
            return socket.create_server((local, port), family=family)
    return socket.create_server((local, 0), family=family)
