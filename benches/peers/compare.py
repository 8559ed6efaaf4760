#!/usr/bin/env python3
"""Times raben beside Open MPI, MPICH, Intel MPI and Gloo. docs/speed.md has the method.

It installs them on first use, which needs gcc and micromamba. Each job gets a network namespace of
its own, which needs root. Run nothing else meanwhile.
"""

import argparse
import os
import random
import signal
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict

from libraries import Contestant, contestants

# In the order of harness.h.
COLLECTIVES = [
    *("allreduce", "reduce", "barrier", "broadcast", "scan", "exscan"),
    *("gather", "gatherv", "scatter", "scatterv", "allgather", "allgatherv"),
    *("alltoall", "alltoallv", "reduce-scatter-block", "reduce-scatter"),
]
KINDS = {"f32-sum": 4, "f64-sum": 8, "i32-max": 4, "u8-sum": 1, "i32-max-loc": 8}
LIBRARIES = ["openmpi", "mpich", "intel", "gloo"]
ISOLATED = ["unshare", "-nu", "sh", "-c", 'hostname localhost; ip link set lo up; exec "$@"', "-"]
FAR_HOP_MICROS = 0.08
ENOUGH_SAMPLES = 3

Case = tuple[str, int]
"""A collective, and the bytes in its vector or in each block."""
Samples = dict[tuple[Case, str], dict[str, list[float]]]
"""By case and by how far apart the cores were, and then by contestant."""
Cells = dict[tuple[Case, str], dict[str, float]]


def measure(who: Contestant, cases: list[Case], args: argparse.Namespace, samples: Samples) -> None:
    cases = [case for case in cases if who.has(case[0])]
    if not cases:
        return
    with tempfile.NamedTemporaryFile() as page:
        page.truncate(8192)
        facts = {
            "PAGE": page.name,
            "RANKS": args.ranks,
            "KIND": list(KINDS).index(args.kind),
            "OFFSET": int(args.unaligned),
            "CASES": " ".join(f"{COLLECTIVES.index(name)} {size}" for name, size in cases),
            "CORES": ",".join(map(str, sorted(os.sched_getaffinity(0))[:2])),
        }
        env = os.environ | who.env | {f"PEERS_{key}": str(value) for key, value in facts.items()}
        job = subprocess.Popen(
            ISOLATED + who.command,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        try:
            output, _ = job.communicate(timeout=60 + 10 * len(cases))
        except (subprocess.TimeoutExpired, KeyboardInterrupt):
            os.killpg(job.pid, signal.SIGTERM)
            sys.exit(f"{who.name} did not finish")
    if job.returncode:
        sys.exit(f"{who.name} failed with status {job.returncode}")
    for line in output.splitlines():
        if "sample " in line:
            collective, size, cost, *hops = line.split("sample ")[1].split()
            before, after = ("far" if float(hop) > FAR_HOP_MICROS else "near" for hop in hops)
            if before == after and float(cost) > 0:
                case = COLLECTIVES[int(collective)], int(size)
                samples[case, before][who.name].append(float(cost))


def complete(samples: Samples, everyone: list[Contestant]) -> Cells:
    """Each library's best median, where all of its settings have enough samples."""
    cells: Cells = {}
    for (case, cores), times in samples.items():
        present = [who for who in everyone if who.has(case[0])]
        if all(len(times[who.name]) >= ENOUGH_SAMPLES for who in present):
            best: dict[str, float] = defaultdict(lambda: float("inf"))
            for who in present:
                best[who.library] = min(best[who.library], statistics.median(times[who.name]))
            cells[case, cores] = dict(best)
    return cells


def report(cells: Cells, cases: list[Case], libraries: list[str]) -> None:
    print(f"{'':<21}{'bytes':>10} cores", *(f"{name:>10}" for name in libraries), "best peer/raben")
    ratios: dict[str, list[float]] = defaultdict(list)
    for name, size in cases:
        own = []
        for cores in ("near", "far"):
            times = cells.get(((name, size), cores), {})
            if len(times) > 1:
                own.append(min(t for who, t in times.items() if who != "raben") / times["raben"])
                row = (
                    f"{times[who]:>10.2f}" if who in times else f"{'-':>10}" for who in libraries
                )
                print(f"{name:<21}{size:>10} {cores:>5}", *row, f"{own[-1]:>10.2f}")
        ratios[name] += [statistics.geometric_mean(own)] if own else []
    print("\nSpeed over the best peer at each size:")
    for name, values in ratios.items():
        missing = sum(case[0] == name for case in cases) - len(values)
        if values:
            mean = statistics.geometric_mean(values)
            print(f"{name:<21} mean {mean:.2f}x, worst {min(values):.2f}x")
        if missing:
            print(f"{name:<21} {missing} sizes have no peer, or too few steady samples")


def choose_cases(args: argparse.Namespace) -> list[Case]:
    element, dice = KINDS[args.kind], random.Random(args.seed)
    cases = []
    for name in args.collectives:
        drawn = sorted(
            int(2 ** dice.uniform(2, args.largest.bit_length() - 1)) for _ in range(args.random)
        )
        sizes = [0] if name == "barrier" else drawn or args.sizes
        cases += [(name, -(-size // element) * element) for size in sizes]
    return list(dict.fromkeys(cases))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("collectives", nargs="*", default=COLLECTIVES, help="default: all")
    parser.add_argument("-n", "--ranks", type=int, default=2)
    parser.add_argument("--transport", choices=["shm", "tcp"], default="shm")
    parser.add_argument("--kind", choices=list(KINDS), default="f32-sum")
    parser.add_argument(
        "--sizes", nargs="+", type=int, default=[8, 256, 4096, 65536, 1 << 20, 16 << 20]
    )
    parser.add_argument("--random", type=int, default=0, help="draw so many sizes instead")
    parser.add_argument("--largest", type=int, default=16 << 20, help="of the drawn sizes")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--unaligned", action="store_true", help="start buffers one element in")
    parser.add_argument("--peers", nargs="+", choices=LIBRARIES, default=LIBRARIES)
    parser.add_argument("--rounds", type=int, default=2, help="more follow for cases with no row")
    args = parser.parse_args()
    for name in set(args.collectives) - set(COLLECTIVES):
        parser.error(f"{name!r} is not one of {', '.join(COLLECTIVES)}")

    peers = [peer for peer in args.peers if (peer, args.kind) != ("gloo", "i32-max-loc")]
    everyone, cases = contestants(peers, args.ranks, args.transport), choose_cases(args)
    samples: Samples = defaultdict(lambda: defaultdict(list))
    for finished in range(args.rounds + 4):
        done = (
            {case for case, _ in complete(samples, everyone)} if finished >= args.rounds else set()
        )
        for who in everyone:
            measure(who, [case for case in cases if case not in done], args, samples)
    print(f"{args.kind}, {args.ranks} ranks, {args.transport}: microseconds a call")
    report(complete(samples, everyone), cases, list(dict.fromkeys(who.library for who in everyone)))


if __name__ == "__main__":
    main()
