"""The backend beside Gloo. Each test runs on all ranks: `raben run -n 3 python -m pytest`."""

import os
import signal
import threading
import time
from datetime import timedelta

import pytest
import raben.torch
import torch
import torch.distributed as dist
from torch.distributed import _functional_collectives as functional
from torch.distributed.algorithms.ddp_comm_hooks import powerSGD_hook as power
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor

torch.set_num_threads(1)
assert int(os.environ["LOCAL_RANK"]) <= int(os.environ["RANK"])
dist.init_process_group("raben")
ME, SIZE, Op = dist.get_rank(), dist.get_world_size(), dist.ReduceOp
OURS, GLOO = dist.group.WORLD, dist.new_group(backend="gloo")


def data(*shape, dtype=torch.float32, seed=0):
    dice = torch.Generator().manual_seed(100 * seed + ME)
    return torch.randint(0, 4, shape, generator=dice).to(dtype)


def many(*shape):
    return [data(*shape, seed=1 + rank) for rank in range(SIZE)]


def reducing(op, dtype):
    return lambda **how: (x := data(7, 3, dtype=dtype), dist.all_reduce(x, op, **how))


TYPES = [
    torch.uint8,
    torch.int8,
    torch.int32,
    torch.int64,
    torch.half,
    torch.bfloat16,
    torch.double,
]
ROWS = [ME + rank + 1 for rank in range(SIZE)]
CALLS = {
    **{f"sum {dtype}": reducing(Op.SUM, dtype) for dtype in [*TYPES, torch.bool, torch.cfloat]},
    **{
        f"{op}": reducing(op, torch.int32)
        for op in (Op.PRODUCT, Op.MIN, Op.MAX, Op.BAND, Op.BOR, Op.BXOR)
    },
    "transposed": lambda **how: (x := data(300, 400).t(), dist.all_reduce(x, **how)),
    "coalesced": lambda **how: (x := many(3), dist.all_reduce_coalesced(x, **how)),
    "reduce": lambda **how: (
        (x := data(9), dist.reduce(x, 1, **how))
        if ME == 1
        else ([], dist.reduce(data(9), 1, **how))
    ),
    "broadcast": lambda **how: (x := data(9), dist.broadcast(x, 1, **how)),
    "a method's short form": lambda group, async_op=False: (
        x := data(9),
        (work := group.broadcast(x, 1), work.wait())[0],
    ),
    "barrier": lambda **how: ([], dist.barrier(**how)),
    "allgather": lambda **how: (x := many(2, 2), dist.all_gather(x, data(2, 2), **how)),
    "allgather single": lambda **how: (
        x := data(2 * SIZE),
        dist.all_gather_single(x, data(2), **how),
    ),
    "gather": lambda **how: (x := many(3) * (ME == 1), dist.gather(data(3), x or None, 1, **how)),
    "scatter": lambda **how: (
        x := data(3),
        dist.scatter(x, many(3) if ME == 1 else None, 1, **how),
    ),
    "reduce scatter": lambda **how: (x := data(3), dist.reduce_scatter(x, many(3), **how)),
    "reduce scatter single": lambda **how: (
        x := data(3),
        dist.reduce_scatter_single(x, data(3 * SIZE), **how),
    ),
    "alltoall": lambda **how: (
        x := data(SIZE, 2),
        dist.all_to_all_single(x, data(SIZE, 2, seed=1), **how),
    ),
    "alltoall uneven": lambda **how: (
        x := data(sum(ROWS), 2),
        dist.all_to_all_single(x, data(sum(ROWS), 2, seed=1), ROWS, ROWS, **how),
    ),
}


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("async_op", [False, True])
@pytest.mark.parametrize("name", CALLS)
def test_each_collective_agrees_with_gloo(name, async_op):
    (ours, work), (gloos, _) = CALLS[name](group=OURS, async_op=async_op), CALLS[name](group=GLOO)
    if async_op:
        work.wait()
    torch.testing.assert_close(ours, gloos, rtol=0, atol=0)


def test_the_rest():
    mean, column = torch.tensor([float(ME)]), torch.ones(3, 2)
    dist.all_reduce(mean, Op.AVG), dist.all_reduce(column[:, 0])
    assert (mean.item(), column.tolist()) == ((SIZE - 1) / 2, [[SIZE, 1]] * 3)
    sparse, lists, objects = torch.eye(SIZE)[ME].to_sparse(), many(1), [None] * SIZE
    dist.all_reduce(sparse), dist.all_gather_object(objects, "x" * ME)
    dist.all_to_all(lists, [torch.tensor([float(ME)])] * SIZE), dist.monitored_barrier()
    assert (sparse.to_dense().tolist(), objects) == (
        [1] * SIZE,
        ["x" * rank for rank in range(SIZE)],
    )
    assert torch.cat(lists).tolist() == list(range(SIZE))
    sending = dist.isend(torch.tensor([float(ME)]), (ME + 1) % SIZE)
    dist.recv(mean, (ME - 1) % SIZE), sending.wait()
    assert mean.item() == (ME - 1) % SIZE


def test_a_sparse_sum_keeps_zeros_and_is_never_dense():
    entries = [[ME, 7, 10**14]], [[0.0, 0], [1, ME], [2, 2]], (10**15, 2)
    ours, gloos = (torch.sparse_coo_tensor(*entries, check_invariants=True) for _ in range(2))
    dist.all_reduce(ours, async_op=True).wait(), dist.all_reduce(gloos, group=GLOO)
    assert ours.coalesce().indices().tolist() == [[*range(SIZE), 7, 10**14]]
    assert torch.equal(ours.coalesce().values(), gloos.coalesce().values())


def test_the_result_of_a_functional_collective_is_taken():
    first, second = (functional.all_reduce(torch.ones(2), "sum", OURS) for _ in range(2))
    gathered = torch.empty(2 * SIZE)
    dist.all_reduce(first), dist.all_gather_single(gathered, second)
    assert (first.tolist(), gathered.tolist()) == ([SIZE**2] * 2, [SIZE] * 2 * SIZE)


@pytest.mark.parametrize(
    ("mistake", "text"),
    [
        (lambda: dist.all_reduce(torch.ones(2, dtype=torch.cfloat).conj().imag), "resolve_neg"),
        (
            lambda: dist.all_reduce(
                DTensor.from_local(torch.ones(2), DeviceMesh.from_group(OURS, "cpu"))
            ),
            "DTensor only wraps",
        ),
        (lambda: dist.all_to_all_single(data(SIZE + 1), data(SIZE + 1)), "do not add up"),
        (lambda: dist.all_reduce(data(2).to_sparse(), Op.MAX), "sparse"),
    ],
)
def test_what_would_go_wrong_is_refused(mistake, text):
    with pytest.raises((TypeError, ValueError), match=text):
        mistake()


def test_one_thread_sends_while_another_is_in_a_collective():
    value, total = torch.tensor([ME]), torch.ones(1)
    summing = threading.Thread(target=dist.all_reduce, args=(total,))
    if ME == 1:
        work = dist.irecv(value, 0)
        assert (work.wait(), work._source_rank(), value.item()) == (True, 0, 0)
    summing.start()
    if ME == 0:
        time.sleep(0.2), dist.send(value, 1)
    summing.join()
    assert total.item() == SIZE


def test_an_interrupt_aborts_the_group():
    group = dist.new_group()
    if ME == 0:
        previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.5), dist.all_reduce(torch.ones(1), group=group)
        signal.signal(signal.SIGALRM, previous)
        with pytest.raises(raben.Aborted):
            dist.barrier(group)
    dist.barrier()


def test_ddp_joins_uneven_inputs():
    model = ddp(torch.nn.Linear(2, 1), OURS)
    with model.join(divide_by_initial_world_size=False):
        for _ in range(1 + ME):
            model(torch.ones(2)).sum().backward()
    assert model.module.bias.grad.item() == pytest.approx(1 + ME)


def test_a_batch_of_sends_and_receives():
    own, taken = torch.tensor([ME]), torch.tensor([-1])
    both = [(dist.irecv, taken, (ME - 1) % SIZE), (dist.isend, own, (ME + 1) % SIZE)]
    for work in dist.batch_isend_irecv([dist.P2POp(*one) for one in both]):
        work.wait()
    assert taken.item() == (ME - 1) % SIZE


def test_a_barrier_completes_the_calls_before_it():
    with pytest.raises(ValueError, match="own block"):
        dist.all_gather(many(2), data(3), async_op=True).wait()
    with torch.inference_mode():
        parts = many(1)
        dist.all_gather(parts, torch.tensor([ME + 9.0]), async_op=True)
    dist.barrier()
    assert torch.cat(parts).tolist() == list(range(9, 9 + SIZE))


def test_a_receive_needs_no_source():
    value = torch.tensor([10 * ME])
    if ME > 0:
        return dist.send(value, 0, tag=3)
    taken = {dist.recv(value, tag=3): value.item() for _ in range(SIZE - 1)}
    assert taken == {rank: 10 * rank for rank in range(1, SIZE)}


def test_a_future_completes_while_nobody_waits():
    seen = []
    dist.all_reduce(torch.ones(1 << 20), async_op=True).get_future().then(
        lambda done: seen.append(done.value()[0][-1].item())
    )
    for _ in range(3000):
        time.sleep(0 if seen else 0.01)
    assert seen == [SIZE]


def test_a_new_group_has_its_own_timeout():
    pair = dist.new_group([0, 1], timeout=timedelta(seconds=60))
    if ME == 0:
        pair.set_timeout(timedelta(seconds=0.1))
        with pytest.raises(raben.TimedOut, match="rank 1"):
            dist.all_reduce(torch.ones(1), group=pair)
    dist.barrier()


def test_ranks_meet_in_a_store_that_a_failed_attempt_has_used():
    store = dist.PrefixStore("attempts", OURS.get_group_store())
    if ME == 1:
        store.set_timeout(timedelta(seconds=0.05))
        with pytest.raises(dist.DistStoreError):
            raben.torch.ProcessGroup(store, ME, SIZE, timedelta(seconds=60))
        store.set_timeout(timedelta(seconds=60))
    dist.barrier()
    group = raben.torch.ProcessGroup(store, ME, SIZE, timedelta(seconds=60))
    assert group.communicator.allreduce(1) == SIZE


def test_a_barrier_has_its_own_timeout():
    group = dist.new_group()
    if ME == 0:
        with pytest.raises(raben.TimedOut):
            dist.barrier(group, timeout=timedelta(seconds=0.1))
    dist.barrier()


def test_a_failure_reaches_the_backward_pass():
    group = dist.new_group()
    model = ddp(torch.nn.Linear(2, 2), group)
    loss = model(data(2)).sum()
    dist.barrier()
    if ME == 0:
        group.abort()
    else:
        with pytest.raises(RuntimeError, match=r"rank 0.*aborted"):
            loss.backward()
    dist.barrier()


def ddp(model, group):
    return torch.nn.parallel.DistributedDataParallel(model, process_group=group)


def compressed(model, group):
    """Its hook waits for calls within the callbacks of others."""
    model = ddp(model, group)
    state = power.PowerSGDState(group, start_powerSGD_iter=2, min_compression_rate=1)
    model.register_comm_hook(state, power.powerSGD_hook)
    return model


def train(wrap):
    torch.manual_seed(0)
    model = wrap(
        torch.nn.Sequential(torch.nn.Linear(8, 17), torch.nn.Tanh(), torch.nn.Linear(17, 1))
    )
    optimiser, losses = torch.optim.SGD(model.parameters(), lr=0.02), []
    # The loader's workers fork.
    loader = torch.utils.data.DataLoader(
        data(160, 8), 16, num_workers=1, multiprocessing_context="fork"
    )
    for batch in loader:
        optimiser.zero_grad()
        loss = (model(batch) - batch[:, :1]).square().mean()
        loss.backward(), optimiser.step(), losses.append(loss.item())
    weight = next(model.parameters())
    return losses, weight.full_tensor() if hasattr(weight, "full_tensor") else weight


@pytest.mark.filterwarnings("ignore:This process")
@pytest.mark.parametrize(
    "wrap",
    [
        ddp,
        compressed,
        lambda model, group: torch.compile(ddp(model, group), backend="eager"),
        lambda model, group: fully_shard(model, mesh=DeviceMesh.from_group(group, "cpu")),
    ],
    ids=["ddp", "powersgd", "compiled", "fsdp2"],
)
def test_training_gives_gloos_losses(wrap):
    ours, gloos = (train(lambda model, group=group: wrap(model, group)) for group in (OURS, GLOO))
    torch.testing.assert_close(ours, gloos, rtol=1e-5, atol=1e-6)
    assert sum(ours[0][-3:]) < sum(ours[0][:3])
