"""Times the Python package beside its peers. Rank 0 prints microseconds.

raben run -n 2 python benches/python.py torch    # beside Gloo, with a DDP step
mpiexec -n 2 python benches/python.py numpy      # beside mpi4py
"""

import functools
import importlib
import os
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy
import raben

Call = Callable[[], object]


def compare(world: raben.Communicator, name: str, calls: Sequence[Call], around: Call) -> None:
    """The two calls take turns. The time of what goes around them is subtracted."""

    def seconds(call: Call, iterations: int) -> float:
        world.barrier()
        start = time.perf_counter()
        for _ in range(iterations):
            around()
            call()
        return float(world.allreduce((time.perf_counter() - start) / iterations, "max"))

    turns: list[Call] = [*calls, lambda: None]
    iterations = [2 + int(0.02 / min(seconds(call, 3) for _ in range(2))) for call in turns]
    rounds = [list(map(seconds, turns, iterations)) for _ in range(9)]
    ours, theirs, idle = (statistics.median(times) * 1e6 for times in zip(*rounds, strict=True))
    if world.rank == 0:
        ours, theirs = ours - idle, theirs - idle
        print(f"{name:>10} raben {ours:10.2f}   peer {theirs:10.2f} {theirs / ours:8.2f}x")


def beside_mpi4py() -> None:
    mpi = importlib.import_module("mpi4py.MPI").COMM_WORLD
    world = raben.Communicator.join(mpi.rank, mpi.size, mpi.allgather)
    for size in (8, 256, 4096, 65536, 1 << 20, 16 << 20):
        values, out = numpy.ones(size // 4, "f4"), numpy.ones(size // 4, "f4")

        def ours(values: Any = values, out: Any = out) -> None:
            world.allreduce(values, out=out)

        def theirs(values: Any = values, out: Any = out) -> None:
            mpi.Allreduce(values, out)

        compare(world, str(size), [ours, theirs], functools.partial(values.fill, 1))


def beside_gloo() -> None:
    import torch
    import torch.distributed as dist

    importlib.import_module("raben.torch")
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    torch.set_num_threads(1)
    dist.init_process_group("raben")
    groups: list[Any] = [dist.group.WORLD, dist.new_group(backend="gloo")]
    world = groups[0].communicator
    for size in (8, 4096, 65536, 1 << 20, 25 << 20):
        values = torch.ones(size // 4)
        calls = [functools.partial(dist.all_reduce, values, group=group) for group in groups]
        compare(world, str(size), calls, functools.partial(values.fill_, 1))

    def step(model: torch.nn.Module) -> None:
        model(torch.ones(1, 512)).sum().backward()

    def model(group: Any) -> torch.nn.Module:
        layers = torch.nn.Sequential(*(torch.nn.Linear(512, 512) for _ in range(8)))
        return torch.nn.parallel.DistributedDataParallel(layers, process_group=group)

    compare(world, "DDP step", [functools.partial(step, model(group)) for group in groups], int)
    dist.destroy_process_group()


if __name__ == "__main__":
    {"numpy": beside_mpi4py, "torch": beside_gloo}[sys.argv[1]]()
