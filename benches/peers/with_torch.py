"""The contestant for a backend of torch.distributed: `with_torch.py HARNESS BACKEND`."""

import ctypes
import functools
import os
import sys
from collections.abc import Callable

import torch
import torch.distributed as dist

TYPES = [torch.float32, torch.float64, torch.int32, torch.uint8]


class Call(ctypes.Structure):
    _fields_ = (
        ("collective", ctypes.c_int),
        ("kind", ctypes.c_int),
        ("root", ctypes.c_int),
        ("count", ctypes.c_size_t),
        ("input", ctypes.c_void_p),
        ("output", ctypes.c_void_p),
    )


@functools.lru_cache(maxsize=512)
def prepare(fields: bytes) -> Callable[[], object]:
    """Makes the tensors once, as a program would have them already."""
    call, ranks = Call.from_buffer_copy(fields), dist.get_world_size()
    kind, root = TYPES[call.kind], call.root
    op, at_root = (
        dist.ReduceOp.MAX if call.kind == 2 else dist.ReduceOp.SUM,
        root == dist.get_rank(),
    )

    def tensor(address: int, blocks: int) -> torch.Tensor:
        memory = (ctypes.c_char * (blocks * call.count * kind.itemsize)).from_address(address)
        return torch.frombuffer(memory, dtype=kind)

    if call.collective == 2:
        return dist.barrier
    source = tensor(call.input, ranks if call.collective in (8, 12, 14) else 1)
    target = tensor(call.output, ranks if call.collective in (6, 10, 12) else 1)
    sources, targets = (list(one.chunk(ranks)) if at_root else None for one in (source, target))
    # Its reductions work only in place, so a separate output costs a copy.
    calls: dict[int, Callable[[], object]] = {
        0: lambda: dist.all_reduce(target.copy_(source), op),
        1: lambda: dist.reduce(target.copy_(source), root, op),
        3: lambda: dist.broadcast(target, root),
        6: lambda: dist.gather(source, targets, root),
        8: lambda: dist.scatter(target, sources, root),
        10: lambda: dist.all_gather_single(target, source),
        12: lambda: dist.all_to_all_single(target, source),
        14: lambda: dist.reduce_scatter_single(target, source, op),
    }
    return calls[call.collective]


def main() -> None:
    harness, backend = sys.argv[1:]
    rank, size = int(os.environ["RABEN_RANK"]), int(os.environ["RABEN_SIZE"])
    torch.set_num_threads(1)
    dist.init_process_group(backend, "tcp://127.0.0.1:29500", rank=rank, world_size=size)
    callback = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)

    def run(_: int, call: int) -> None:
        prepare(ctypes.string_at(call, ctypes.sizeof(Call)))()

    ctypes.CDLL(harness).harness(rank, size, None, callback(run))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
