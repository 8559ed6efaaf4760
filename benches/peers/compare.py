#!/usr/bin/env python3
"""Times raben beside Open MPI, MPICH, Intel MPI and Gloo. docs/speed.md has the method.

It installs them on first use, which needs gcc and micromamba. Each job gets a network namespace of
its own, which needs root. Run nothing else meanwhile.

A machine's speed drifts within seconds. So all jobs are up at once and take turns of a few
milliseconds, and a ratio is the median of those within a turn.
"""

import argparse
import contextlib
import os
import random
import statistics
from collections import defaultdict

from job import Sample, running
from libraries import MESSAGES, Contestant, contestants

# In the order of harness.h.
COLLECTIVES = [
    *("allreduce", "reduce", "barrier", "broadcast", "scan", "exscan"),
    *("gather", "gatherv", "scatter", "scatterv", "allgather", "allgatherv"),
    *("alltoall", "alltoallv", "reduce-scatter-block", "reduce-scatter"),
    *MESSAGES,
    "duplicate",
]
KINDS = {"f32-sum": 4, "f64-sum": 8, "i32-max": 4, "u8-sum": 1, "i32-max-loc": 8}
LIBRARIES = ["openmpi", "mpich", "intel", "gloo"]
CORES = ("near", "far")
ENOUGH_PAIRS = 3
PATIENCE = 5
"""A case whose cores keep moving gets up to so many times its turns."""

Case = tuple[str, int]
"""A collective, and the bytes in its vector or in each block."""
Turn = dict[str, Sample]
"""By contestant."""
Turns = dict[Case, list[Turn]]


def measure(everyone: list[Contestant], args: argparse.Namespace, turns: Turns) -> None:
    facts: dict[str, object] = {
        "RANKS": args.ranks,
        "KIND": list(KINDS).index(args.kind),
        "OFFSET": int(args.unaligned),
        "CORES": ",".join(map(str, sorted(os.sched_getaffinity(0))[:2])),
    }
    with contextlib.ExitStack() as jobs:
        samplers = {who.name: jobs.enter_context(running(who, facts)) for who in everyone}
        for (name, size), taken in turns.items():
            present = [who.name for who in everyone if who.has(name)]
            for turn in range(PATIENCE * args.turns):
                if turn >= args.turns and any(over_raben(taken, cores) for cores in CORES):
                    break
                random.shuffle(present)
                taken.append({who: samplers[who](COLLECTIVES.index(name), size) for who in present})


def over_raben(turns: list[Turn], cores: str) -> dict[str, float] | None:
    """Each library's time over raben's at its best setting, if all settings have enough pairs."""
    best: dict[str, float] = defaultdict(lambda: float("inf"))
    for who in turns[0]:
        pairs = [(turn[who], turn["raben"]) for turn in turns]
        ratios = [it.micros / own.micros for it, own in pairs if it.cores == own.cores == cores]
        if len(ratios) < ENOUGH_PAIRS:
            return None
        library = who.split("/")[0]
        best[library] = min(best[library], statistics.median(ratios))
    del best["raben"]
    return best


def report(turns: Turns, peers: list[str]) -> None:
    print(f"{'':<21}{'bytes':>10} cores", *(f"{name:>10}" for name in ["raben µs", *peers]))
    ratios: dict[str, list[float]] = defaultdict(list)
    for (name, size), taken in turns.items():
        own = []
        for cores in CORES:
            if over := over_raben(taken, cores):
                own.append(min(over.values()))
                times = (turn["raben"].micros for turn in taken if turn["raben"].cores == cores)
                row = (f"{over[who]:>9.2f}x" if who in over else f"{'-':>10}" for who in peers)
                print(f"{name:<21}{size:>10} {cores:>5} {statistics.median(times):>10.2f}", *row)
        ratios[name] += [statistics.geometric_mean(own)] if own else []
    print("\nSpeed over the best peer at each size:")
    for name, values in ratios.items():
        missing = sum(case[0] == name for case in turns) - len(values)
        if values:
            mean = statistics.geometric_mean(values)
            print(f"{name:<21} mean {mean:.2f}x, worst {min(values):.2f}x")
        if missing:
            print(f"{name:<21} {missing} sizes have no peer, or too few steady samples")


def choose_cases(args: argparse.Namespace) -> list[Case]:
    element, dice = KINDS[args.kind], random.Random(args.seed)
    cases = []
    for name in args.collectives:
        # One from each equal part of the range, on a logarithmic scale.
        shares = ((part + dice.random()) / args.random for part in range(args.random))
        drawn = [int(4 * (args.largest / 4) ** share) for share in shares]
        sizes = [0] if name == "barrier" else drawn or args.sizes
        cases += [(name, -(-size // element) * element) for size in sizes]
    return list(dict.fromkeys(cases))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("collectives", nargs="*", default=COLLECTIVES, help="default: all")
    parser.add_argument("-n", "--ranks", type=int, default=2)
    parser.add_argument("--transport", choices=["shm", "tcp"], default="shm")
    parser.add_argument("--interface", choices=["rust", "c", "mpi"], default="rust", help="raben's")
    parser.add_argument("--kind", choices=list(KINDS), default="f32-sum")
    parser.add_argument(
        "--sizes", nargs="+", type=int, default=[8, 256, 4096, 65536, 1 << 20, 16 << 20]
    )
    parser.add_argument("--random", type=int, default=0, help="draw so many sizes instead")
    parser.add_argument("--largest", type=int, default=16 << 20, help="of the drawn sizes")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--unaligned", action="store_true", help="start buffers one element in")
    parser.add_argument("--peers", nargs="+", choices=LIBRARIES, default=LIBRARIES)
    parser.add_argument("--rounds", type=int, default=2, help="times that the jobs are started")
    parser.add_argument("--turns", type=int, default=5, help="for each case, in each round")
    args = parser.parse_args()
    for name in set(args.collectives) - set(COLLECTIVES):
        parser.error(f"{name!r} is not one of {', '.join(COLLECTIVES)}")
    if (args.interface, args.kind) == ("c", "i32-max-loc"):
        parser.error("the C library's located values have another layout than the harness's")
    if (args.interface, args.transport) == ("mpi", "tcp"):
        parser.error("within a host the accelerator always uses shared memory")

    peers = [peer for peer in args.peers if (peer, args.kind) != ("gloo", "i32-max-loc")]
    everyone = contestants(peers, args.ranks, args.transport, args.interface)
    turns: Turns = {case: [] for case in choose_cases(args) if everyone[0].has(case[0])}
    for _ in range(args.rounds):
        measure(everyone, args, turns)
    print(f"{args.kind}, {args.ranks} ranks, {args.transport}: each peer's time over raben's")
    report(turns, list(dict.fromkeys(who.library for who in everyone[1:])))


if __name__ == "__main__":
    main()
