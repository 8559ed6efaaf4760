"""PyTorch's tensors, as the arrays that raben takes."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._C import _to_dlpack

from .. import Communicator, Operator, Request


def plain(tensor: Tensor) -> Tensor:
    """What a functional collective's result stands for. Tensor parallelism hands those out."""
    wait = None if type(tensor) is Tensor else getattr(tensor, "trigger_wait", None)
    return tensor if wait is None else wait()


def lent(tensor: Tensor) -> Any:
    """A capsule is the quickest, but says nothing of a stream, a wrapper or a change of sign."""
    tensor = plain(tensor)
    is_odd = tensor.is_cuda or tensor._python_dispatch or tensor.is_neg() or tensor.is_conj()  # type: ignore[attr-defined]
    return tensor.detach() if is_odd else _to_dlpack(tensor)


def joined(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cat([tensor.detach().reshape(-1) for tensor in tensors])


def apart(input: Tensor, output: Tensor) -> Any:
    """The input, or a copy if it shares its storage with the output, as PyTorch allows."""
    input, output = plain(input), plain(output)
    shares = input.untyped_storage().data_ptr() == output.untyped_storage().data_ptr()
    return lent(input.clone() if shares else input)


def room_for(parts: Sequence[Tensor], like: Tensor) -> tuple[Tensor, list[int], Callable[[], None]]:
    """One tensor as long as all the parts, their counts, and what copies it out to them."""
    counts = [part.numel() for part in parts]
    flat = like.new_empty(sum(counts))
    return flat, counts, functools.partial(copy_out, flat, counts, parts)


def copy_out(flat: Tensor, counts: list[int], parts: Sequence[Tensor]) -> None:
    for part, values in zip(parts, torch.split(flat, counts) if parts else [], strict=True):
        part.copy_(values.view(part.shape))


def refuse(world: Communicator, problem: str) -> None:
    """Raises, and tells the other ranks that this one leaves the collective out."""
    world._caller.refuse(ValueError(problem))


def sparse_sum(
    world: Communicator, tensor: Tensor, operator: Operator
) -> tuple[list[Request], Callable[[], object]]:
    """Waits for all ranks' counts of entries, and starts to gather those. Then it can add them."""
    if operator not in ("sum", "or"):
        refuse(world, f"`{operator}` is not an operator on sparse tensors")
    own, counted = (
        tensor.detach().coalesce(),
        torch.empty(world.size, dtype=torch.int64, device="cpu"),
    )
    own_count = torch.tensor([len(own.values())], device="cpu")
    counts = world.start.allgather(lent(own_count), out=counted).wait().tolist()
    parts = [own.indices().t(), own.values()]
    indices, values = gathered = [part.new_empty(sum(counts), *part.shape[1:]) for part in parts]
    requests = [
        world.start.allgather(
            lent(part), out=lent(whole), counts=[count * part.shape[1:].numel() for count in counts]
        )
        for part, whole in zip(parts, gathered, strict=True)
    ]

    def add() -> None:
        entries = torch.sparse_coo_tensor(indices.t(), values, tensor.shape, check_invariants=True)
        tensor.copy_(entries.coalesce())

    return requests, add
