"""Times the Python package beside its peers. Rank 0 prints the peer's time over raben's.

raben run -n 2 python benches/python.py torch    # beside Gloo, with a DDP step
mpiexec -n 2 python benches/python.py numpy      # beside mpi4py

A second argument is a seed, from which six sizes of up to 4 MiB are drawn instead.
"""

import functools
import importlib
import os
import random
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy
import raben

Call = Callable[[int], object]
"""Takes the root."""
Pairs = dict[str, tuple[Call, Call]]
"""raben's call and the peer's, by name."""
Cases = Callable[[int], tuple[Pairs, Call]]
"""For so many floats in a block: the calls, and what writes their input."""

SIZES = [8, 256, 4096, 65536, 1 << 20, 16 << 20]
if seed := sys.argv[2:]:
    dice = random.Random(seed[0])
    SIZES = [4 * int(2 ** ((part + dice.random()) * 20 / 6)) for part in range(6)]


def compare(world: raben.Communicator, calls: tuple[Call, Call], around: Call) -> float:
    """The two calls take turns. The time of what goes around them is subtracted."""

    def seconds(call: Call, laps: int) -> float:
        roots = list(range(world.size)) * laps
        world.barrier()
        start = time.perf_counter()
        for root in roots:
            around(root)
            call(root)
        return float(world.allreduce((time.perf_counter() - start) / laps, "max"))

    turns: list[Call] = [*calls, lambda _: None]
    laps = [1 + int(0.01 / min(seconds(call, 2) for _ in range(2))) for call in turns]
    rounds = [list(map(seconds, turns, laps)) for _ in range(9)]
    return statistics.median((theirs - idle) / (ours - idle) for ours, theirs, idle in rounds)


def sweep(world: raben.Communicator, cases: Cases) -> None:
    ratios = defaultdict(list)
    for size in SIZES:
        pairs, around = cases(size // 4)
        for name, calls in pairs.items():
            ratios[name].append(compare(world, calls, around))
    if world.rank == 0:
        print(f"{'bytes in a block':<22}", *(f"{size:>9}" for size in SIZES))
        for name, row in ratios.items():
            print(f"{name:<22}", *(f"{ratio:8.2f}x" for ratio in row))


def beside_mpi4py() -> None:
    mpi = importlib.import_module("mpi4py.MPI").COMM_WORLD
    world = raben.Communicator.join(mpi.rank, mpi.size, mpi.allgather)
    me, before, after = ((world.rank + ahead) % world.size for ahead in (0, -1, 1))

    def cases(count: int) -> tuple[Pairs, Call]:
        whole, into = (numpy.ones(world.size * count, "f4") for _ in range(2))
        own, out, counts = whole[:count], into[:count], [count] * world.size

        def take(root: int, receive: Callable[[Any, int], object]) -> object:
            return root == before and receive(out, root)

        pairs: Pairs = {
            "allreduce": (
                lambda _: world.allreduce(own, out=out),
                lambda _: mpi.Allreduce(own, out),
            ),
            "started allreduce": (
                lambda _: world.start.allreduce(own, out=out).wait(),
                lambda _: mpi.Iallreduce(own, out).Wait(),
            ),
            "reduce": (
                lambda root: world.reduce(own, root=root, out=out),
                lambda root: mpi.Reduce(own, out, root=root),
            ),
            "broadcast": (
                lambda root: world.broadcast(own, root=root),
                lambda root: mpi.Bcast(own, root),
            ),
            "scan": (lambda _: world.scan(own, out=out), lambda _: mpi.Scan(own, out)),
            "gather": (
                lambda root: world.gather(own, root=root, out=into),
                lambda root: mpi.Gather(own, into, root),
            ),
            "scatter": (
                lambda root: world.scatter(whole, root=root, out=out),
                lambda root: mpi.Scatter(whole, out, root),
            ),
            "allgather": (
                lambda _: world.allgather(own, out=into),
                lambda _: mpi.Allgather(own, into),
            ),
            "alltoall": (
                lambda _: world.alltoall(whole, out=into),
                lambda _: mpi.Alltoall(whole, into),
            ),
            "alltoallv": (
                lambda _: world.alltoall(whole, out=into, counts=counts),
                lambda _: mpi.Alltoallv([whole, counts], [into, counts]),
            ),
            "reduce-scatter-block": (
                lambda _: world.reduce_scatter(whole, out=out),
                lambda _: mpi.Reduce_scatter_block(whole, out),
            ),
            "send": (
                lambda root: world.send(own, after) if root == me else take(root, world.receive),
                lambda root: mpi.Send(own, after) if root == me else take(root, mpi.Recv),
            ),
            "sendrecv": (
                lambda _: world.sendrecv(own, after, out, before),
                lambda _: mpi.Sendrecv(own, after, 0, out, before),
            ),
        }
        if 4 * count == SIZES[0]:
            pairs["barrier"] = (lambda _: world.barrier(), lambda _: mpi.Barrier())
        return pairs, whole.fill

    sweep(world, cases)


def beside_gloo() -> None:
    import torch
    import torch.distributed as dist

    importlib.import_module("raben.torch")
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    torch.set_num_threads(1)
    dist.init_process_group("raben")
    groups: list[Any] = [dist.group.WORLD, dist.new_group(backend="gloo")]
    world = groups[0].communicator

    def on_both(call: Callable[[Any, int], object]) -> tuple[Call, Call]:
        return functools.partial(call, groups[0]), functools.partial(call, groups[1])

    def cases(count: int) -> tuple[Pairs, Call]:
        whole, into = (torch.ones(world.size * count) for _ in range(2))
        own, out = whole[:count], into[:count]
        bf16, f16 = own.view(torch.bfloat16), own.view(torch.float16)
        before, after = ((world.rank + ahead) % world.size for ahead in (-1, 1))

        def send(group: Any, root: int) -> None:
            if root == world.rank:
                dist.send(own, after, group)
            elif root == before:
                dist.recv(out, before, group)

        calls: dict[str, Callable[[Any, int], object]] = {
            "all_reduce": lambda group, _: dist.all_reduce(own, group=group),
            "all_reduce of bf16": lambda group, _: dist.all_reduce(bf16, group=group),
            "all_reduce of f16": lambda group, _: dist.all_reduce(f16, group=group),
            "reduce": lambda group, root: dist.reduce(own, root, group=group),
            "broadcast": lambda group, root: dist.broadcast(own, root, group),
            "all_gather": lambda group, _: dist.all_gather_single(into, own, group),
            "all_to_all": lambda group, _: dist.all_to_all_single(into, whole, group=group),
            "reduce_scatter": lambda group, _: dist.reduce_scatter_single(out, whole, group=group),
            "send": send,
        }
        return {name: on_both(call) for name, call in calls.items()}, whole.fill_

    def model(group: Any) -> torch.nn.Module:
        layers = torch.nn.Sequential(*(torch.nn.Linear(512, 512) for _ in range(8)))
        return torch.nn.parallel.DistributedDataParallel(layers, process_group=group)

    sweep(world, cases)
    models = {group: model(group) for group in groups}
    steps = on_both(lambda group, _: models[group](torch.ones(1, 512)).sum().backward())
    ratio = compare(world, steps, int)
    if world.rank == 0:
        print(f"a DDP step {ratio:.2f}x")
    dist.destroy_process_group()


if __name__ == "__main__":
    {"numpy": beside_mpi4py, "torch": beside_gloo}[sys.argv[1]]()
