"""PyTorch's CUDA tensors, held against its host tensors. Start it with `raben run`."""

from collections.abc import Callable

import raben.torch  # noqa: F401
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

dist.init_process_group("raben")
rank, size = dist.get_rank(), dist.get_world_size()
torch.cuda.set_device(rank % torch.cuda.device_count())
torch.manual_seed(rank)


def all_reduce(values: torch.Tensor) -> torch.Tensor:
    dist.all_reduce(values, dist.ReduceOp.AVG)
    return values


def columns(values: torch.Tensor) -> torch.Tensor:
    dist.all_reduce(values.view(-1, 8)[:, 1:6], async_op=True).get_future().wait()
    return values


def reduce(values: torch.Tensor) -> torch.Tensor:
    dist.reduce(values, 1, dist.ReduceOp.MAX)
    return values


def reduce_scatter(values: torch.Tensor) -> torch.Tensor:
    output = values.new_empty(len(values) // size)
    dist.reduce_scatter_tensor(output, values, async_op=True).wait()
    return output


def all_gather(values: torch.Tensor) -> torch.Tensor:
    outputs = [torch.empty_like(values) for _ in range(size)]
    dist.all_gather(outputs, values)
    return torch.cat(outputs)


def all_to_all(values: torch.Tensor) -> torch.Tensor:
    output = torch.empty_like(values)
    dist.all_to_all_single(output, values)
    return output


def broadcast(values: torch.Tensor) -> torch.Tensor:
    dist.broadcast(values, 1)
    return values


def compare(call: Callable[[torch.Tensor], torch.Tensor], values: torch.Tensor) -> None:
    expected, source = call(values.clone()), values.cuda()
    for stream in (torch.cuda.default_stream(), torch.cuda.Stream()):
        with torch.cuda.stream(stream):
            late = torch.zeros_like(source)
            # The call must wait for the stream by itself.
            torch.cuda._sleep(10_000_000)
            late.copy_(source)
            assert torch.equal(call(late).cpu(), expected), (call, values.dtype, len(values))


def trained(wrap: Callable[[torch.nn.Module], torch.nn.Module], parts: range) -> torch.Tensor:
    """What a model says after a few steps on some parts of a batch."""
    torch.manual_seed(0)
    layers = torch.nn.Linear(600, 900), torch.nn.Tanh(), torch.nn.Linear(900, 3)
    model = wrap(torch.nn.Sequential(*layers).double().cuda())
    batch = torch.randn(size, 8, 600).double().cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for _ in range(4):
        optimizer.zero_grad()
        model(batch[parts.start : parts.stop]).square().mean().backward()
        optimizer.step()
    return model(batch).detach()


calls = all_reduce, columns, reduce, reduce_scatter, all_gather, all_to_all, broadcast
for dtype in (torch.float32, torch.bfloat16):
    for length in (8 * size, 800_000 * size):
        for call in calls:
            compare(call, torch.randn(length).to(dtype))

alone, mesh = trained(lambda model: model, range(size)), init_device_mesh("cuda", (size,))
for wrap in (torch.nn.parallel.DistributedDataParallel, lambda one: fully_shard(one, mesh=mesh)):
    torch.testing.assert_close(trained(wrap, range(rank, rank + 1)), alone)
dist.barrier()
dist.destroy_process_group()
