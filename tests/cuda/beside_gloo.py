"""Checks and times an allreduce of CUDA tensors beside Gloo's. Start it with `raben run`."""

import statistics
import time

import raben.torch  # noqa: F401
import torch
import torch.distributed as dist

dist.init_process_group("raben")
groups = {"raben": dist.group.WORLD, "gloo": dist.new_group(backend="gloo")}
rank, size = dist.get_rank(), dist.get_world_size()
torch.cuda.set_device(rank % torch.cuda.device_count())

for mebibytes in (16, 256):
    values = torch.empty(mebibytes << 18, device="cuda")
    times: dict[str, list[float]] = {name: [] for name in groups}
    for turn in range(9):
        for name, group in groups.items():
            dist.barrier()
            start = time.perf_counter()
            # The call must wait for this kernel by itself.
            values.fill_(turn + rank)
            dist.all_reduce(values, group=group)
            torch.cuda.synchronize()
            times[name].append(time.perf_counter() - start)
            assert (values == size * turn + size * (size - 1) // 2).all()
    ours, gloos = (1e3 * statistics.median(each) for each in times.values())
    if rank == 0:
        print(f"{mebibytes} MiB: {ours:.2f} ms, and Gloo {gloos:.2f} ms: {gloos / ours:.1f}x")
dist.destroy_process_group()
