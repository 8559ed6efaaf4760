"""A contestant's running job, which sleeps until it is asked for a sample."""

import contextlib
import os
import select
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from libraries import Contestant

ISOLATED = ["unshare", "-nu", "sh", "-c", 'hostname localhost; ip link set lo up; exec "$@"', "-"]
FAR_HOP_MICROS = 0.08
PATIENCE_SECONDS = 300


class Sample(NamedTuple):
    micros: float
    cores: str | None
    """`near` or `far`, if they stayed so."""


Sampler = Callable[[int, int], Sample]
"""Takes a collective's number in harness.h, and bytes."""


@contextlib.contextmanager
def running(who: Contestant, facts: dict[str, object]) -> Iterator[Sampler]:
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as files:
        paths = {name: Path(folder, name) for name in ("PAGE", "ORDERS", "SAMPLES")}
        paths["PAGE"].write_bytes(bytes(8192))
        for name in ("ORDERS", "SAMPLES"):
            os.mkfifo(paths[name])
        # Open both ways, a pipe does not wait for its other end.
        orders, samples = (
            files.enter_context(paths[name].open("r+b", buffering=0))
            for name in ("ORDERS", "SAMPLES")
        )
        env = {f"PEERS_{key}": str(value) for key, value in (facts | paths).items()}
        job = subprocess.Popen(
            ISOLATED + who.command,
            env=os.environ | who.env | env,
            stdin=subprocess.DEVNULL,
            start_new_session=True,
        )

        def sample(collective: int, size: int) -> Sample:
            orders.write(f"{collective} {size}\n".encode())
            deadline = time.monotonic() + PATIENCE_SECONDS
            while not select.select([samples], [], [], 1)[0]:
                if job.poll() is not None or time.monotonic() > deadline:
                    sys.exit(f"{who.name} gave no sample, and has status {job.returncode}")
            micros, *hops = map(float, samples.read(100).split())
            before, after = ("far" if hop > FAR_HOP_MICROS else "near" for hop in hops)
            return Sample(micros, before if before == after and micros > 0 else None)

        try:
            # It has started once it answers.
            sample(0, 8)
            yield sample
            orders.write(b"-1 0\n")
            job.wait(PATIENCE_SECONDS)
        finally:
            if job.poll() is None:
                os.killpg(job.pid, signal.SIGTERM)
