"""The NumPy interface. Each test runs on all ranks: `raben run -n 3 python -m pytest`."""

import asyncio
import contextlib
import decimal
import gc
import os
import signal
import subprocess
import sys
import threading
import time
import weakref

import numpy as np
import pytest
import raben

WORLD = raben.Communicator.from_env()
ME, SIZE = WORLD.rank, WORLD.size


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__ = array.__dlpack__


@pytest.fixture
def world():
    return WORLD.duplicate()


def data(rank, count):
    return np.arange(count, dtype=np.int64) * 3 + rank * 1000


@pytest.mark.parametrize("form", ["blocking", "started", "awaited"])
@pytest.mark.parametrize("count", [0, 5, 70_001])
def test_every_collective(world, form, count):
    def make(name, values, room, *arguments, **options):
        out = np.full(2 * room, -1)[::-2]
        calls = world if form == "blocking" else world.start
        done = getattr(calls, name)(values, *arguments, out=out, **options)

        async def later():
            return await done

        done = (
            done.wait()
            if form == "started"
            else asyncio.run(later())
            if form == "awaited"
            else done
        )
        assert done is out
        return out.tolist()

    def blocks(parts):
        return np.concatenate(list(parts)).tolist()

    own, long, ranks = data(ME, count), data(ME, SIZE * count), range(SIZE)
    mine, untouched = slice(ME * count, (ME + 1) * count), [-1] * count
    total, everyone = (
        sum(data(r, count) for r in ranks).tolist(),
        blocks(data(r, count) for r in ranks),
    )
    assert make("allreduce", own, count) == total
    assert make("reduce", own, count, root=1) == (total if ME == 1 else untouched)
    assert make("broadcast", own, count, root=1) == data(1, count).tolist()
    assert make("scan", own, count, "max") == own.tolist()
    assert make("exscan", own, count, "max") == (data(ME - 1, count).tolist() if ME else untouched)
    assert make("gather", own, SIZE * count) == (untouched * SIZE if ME else everyone)
    assert make("scatter", long, count) == data(0, SIZE * count)[mine].tolist()
    assert make("allgather", OnlyDLPack(own), SIZE * count) == everyone
    assert make("alltoall", long, SIZE * count) == blocks(
        data(r, SIZE * count)[mine] for r in ranks
    )
    assert make("reduce_scatter", long, count, "min") == data(0, SIZE * count)[mine].tolist()
    assert make("allgather", data(ME, ME), sum(ranks), counts=list(ranks)) == blocks(
        data(r, r) for r in ranks
    )
    ring = world.graph([(ME - 1) % SIZE], [(ME + 1) % SIZE])
    for name in ("neighbor_allgather", "neighbor_alltoall"):
        assert make(name, own, count, ring) == data((ME - 1) % SIZE, count).tolist()


@pytest.mark.parametrize("dtype", ["u1", "i2", "u4", "i8", "f2", "f4", "f8", "c8", "c16"])
def test_types_and_layouts(world, dtype):
    cube = np.ones((40, 50, 60), dtype)
    view = cube[::-3, 5:45, ::2].transpose(2, 0, 1) if ME else cube[:30, :14, :40]
    assert (world.allreduce(view) == SIZE).all()
    assert np.count_nonzero(cube != 1) == view.size
    world.allreduce(np.broadcast_to(np.ones(1, dtype), 40), out=cube[:, 0, 0])
    world.allreduce(cube[:, 0, 0], out=cube[:, 0, 1])
    assert (cube[:, 0, 1] == SIZE * SIZE).all()


def test_numbers_and_messages(world):
    assert [world.allreduce(1), world.allreduce(ME, "mean"), world.allreduce(ME > 0, "and")] == [
        SIZE,
        (SIZE - 1) / 2,
        False,
    ]
    assert world.start.allreduce(np.float32(0.5)).wait() == SIZE / 2
    assert world.broadcast(ME + 1j, root=1) == 1 + 1j
    assert world.allreduce(decimal.Decimal(ME) / 2, "max") == (SIZE - 1) / 2
    assert world.allreduce(np.any([ME == 1]), "or") is True
    assert world.broadcast(np.full(1, ME, [("Omega", "f8")]), root=1)["Omega"] == 1
    sending, room = world.start.send(b"abc", (ME + 1) % SIZE), bytearray(9)
    assert room[: world.receive(room, (ME - 1) % SIZE)] == b"abc"
    sending.wait()
    assert world.split(ME % 2, -ME).members == list(range(ME % 2, SIZE, 2))[::-1]


@pytest.mark.parametrize("count", [0, 3, 1 << 20])
def test_sendrecv_goes_round_a_ring(world, count):
    own, room = np.full(count, ME, "i2"), np.full(count + 1, -1, "i2")
    after, before = (ME + 1) % SIZE, (ME - 1) % SIZE
    assert world.sendrecv(own, after, room, before) == count
    assert room.tolist() == [before] * count + [-1]
    assert world.start.sendrecv(own, before, room, after, tag=4).wait() == count
    assert room.tolist() == [after] * count + [-1]
    with pytest.raises(TypeError, match="different dtypes"):
        world.sendrecv(own, after, np.zeros(count), before)
    with pytest.raises(ValueError, match="overlap"):
        world.sendrecv(room, after, room, before)


def test_a_message_of_another_dtype_is_refused(world):
    sending, room = world.start.send(np.ones(3, "f4"), (ME + 1) % SIZE), np.zeros(2, "i8")
    with pytest.raises(ValueError, match="12 bytes of another type"):
        world.receive(room, (ME - 1) % SIZE)
    assert (sending.wait(), room.tolist()) == (None, [0, 0])


def frozen():
    values = np.ones(4)
    values.flags.writeable = False
    return values


@pytest.mark.parametrize(
    ("mistake", "kind", "text"),
    [
        (lambda world: world.allreduce(frozen()), ValueError, "read-only"),
        (lambda world: world.allreduce(OnlyDLPack(frozen())), ValueError, "read-only"),
        (lambda world: world.allreduce(np.ones(4, np.longdouble)), TypeError, "dtype"),
        (lambda world: world.allreduce(np.ones(4, ">f8")), TypeError, "dtype"),
        (lambda world: world.broadcast(np.array([None])), TypeError, "Python objects"),
        (lambda world: world.broadcast(np.zeros(1, "f8,O")), TypeError, "Python objects"),
        (lambda world: world.allreduce([1.0]), TypeError, "expected an array"),
        (lambda world: world.allreduce((a := np.ones(5))[1:], out=a[:4]), ValueError, "overlap"),
        (lambda world: world.allreduce(np.ones(4), "total"), ValueError, "not a valid operator"),
        (lambda world: world.allgather(np.ones(4), counts=[-1] * SIZE), ValueError, "negative"),
        (
            lambda world: world.allgather(np.ones(4), counts=raben.Blocks([1] * SIZE, [-1] * SIZE)),
            ValueError,
            "negative",
        ),
        (
            lambda world: world.neighbor_allgather(np.ones(4), [1], out=np.ones(4)),
            TypeError,
            "Edges",
        ),
        (
            lambda world: world.start.reduce(np.ones(4), root=SIZE).wait(),
            ValueError,
            "out of range",
        ),
    ],
)
def test_one_ranks_mistake_is_an_error_on_all(world, mistake, kind, text):
    with pytest.raises(
        kind if ME == 1 else raben.Disagreement, match=text if ME == 1 else "bad arguments"
    ):
        mistake(world) if ME == 1 else world.allreduce(np.ones(4))
    assert world.shrink().allreduce(1) == SIZE


def test_an_array_that_holds_its_own_request_is_collected(world):
    values = np.ones(4).view(type("Tagged", (np.ndarray,), {}))
    values.request, watched = world.start.allreduce(values), weakref.ref(values)
    values.request.wait()
    del values
    world.barrier()
    gc.collect()
    assert watched() is None


def test_a_request_keeps_its_array_for_just_as_long_as_it_needs(world):
    values, out = np.ones(1 << 20), np.zeros(1 << 20)
    watched, request = weakref.ref(values), world.start.allreduce(values, out=out)
    del values
    gc.collect()
    assert (request.wait() == SIZE).all()
    world.barrier()
    assert watched() is None


@pytest.mark.parametrize(
    ("wait", "handle", "raised"),
    [
        (lambda world: world.barrier(), lambda world: sys.exit(), SystemExit),
        (lambda world: world.receive(bytearray(1), 1), lambda world: sys.exit(), SystemExit),
        (lambda world: world.barrier(), lambda world: world.barrier(), raben.Error),
        (lambda world: world.barrier(), lambda world: world.close(), raben.Aborted),
    ],
)
def test_other_threads_run_during_a_wait_and_a_signal_ends_it(world, wait, handle, raised):
    if ME == 0:
        previous = signal.signal(signal.SIGINT, lambda *_: handle(world))
        with pytest.raises(raised):
            threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
            wait(world)
        signal.signal(signal.SIGINT, previous)
    WORLD.barrier()
    with pytest.raises(raben.Aborted, match="interrupted") as caught:
        # Rank 0 may have done its part in the first.
        for _ in range(2):
            world.barrier()
    assert caught.value.rank == 0


def test_the_event_loop_runs_while_a_call_is_awaited(world):
    async def both():
        request = world.start.barrier() if ME else None
        waiting = request and asyncio.ensure_future(request)
        await asyncio.sleep(0.05)
        WORLD.barrier()
        await (waiting or world.start.barrier())

    asyncio.run(both())


def test_a_request_can_be_awaited_twice_and_tested_meanwhile(world):
    async def meddle():
        request = world.start.barrier() if ME else None
        waiting = [asyncio.ensure_future(request) for _ in range(2) if request]
        for _ in range(20):
            await asyncio.sleep(0.005)
            assert not (request and request.test())
        WORLD.barrier()
        await asyncio.wait_for(asyncio.gather(*waiting or [world.start.barrier()]), 30)

    asyncio.run(meddle())


def test_timeouts_and_departures(world):
    if ME == 0:
        WORLD.barrier()
        return world.close(together=False)
    request = world.start.barrier()
    with pytest.raises(TimeoutError):
        request.wait(0.01)
    WORLD.barrier()
    with pytest.raises(raben.RankLost, match="rank 0 left"):
        request.wait()
    assert world.shrink().members == list(range(1, SIZE))


@pytest.mark.filterwarnings("ignore:This process")
def test_a_forked_child_is_refused_and_does_no_harm():
    world = WORLD.duplicate()
    request = world.start.allreduce(np.ones(9))
    if (child := os.fork()) == 0:
        try:
            world.barrier()
        except raben.Error:
            del world, request
            gc.collect()
            time.sleep(0.01)
            os._exit(7)
        os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
    assert request.wait()[8] == world.allreduce(1) == SIZE


def test_a_lone_rank_may_receive_ahead_but_not_wait_for_nothing(world):
    alone, room = world.split(ME), bytearray(1)
    with pytest.raises(ValueError, match="only this rank could send"):
        alone.receive_any(room)
    with pytest.raises(ValueError, match="only this rank could send"):
        world.receive(room, ME)
    ahead = alone.start.receive_any(room)
    alone.send(b"x", 0)
    assert ahead.wait() == (1, 0)
    alone.send(b"y", 0)
    assert (alone.receive_any(room), room) == ((1, 0), b"y")


def test_a_cancelled_await_leaves_its_message_to_the_next_receive(world):
    async def impatient(room):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(world.start.receive(bytearray(1), (ME - 1) % SIZE), 0.01)
        world.barrier()
        world.send(b"x", (ME + 1) % SIZE)
        await world.start.receive(room, (ME - 1) % SIZE)
        return room

    assert asyncio.run(impatient(bytearray(1))) == b"x"


def test_awaits_share_their_descriptors(world):
    async def many():
        before = len(os.listdir("/proc/self/fd"))
        requests = [world.start.receive(bytearray(1), ME) for _ in range(400)]
        lengths = asyncio.gather(*requests)
        await asyncio.sleep(0.05)
        assert len(os.listdir("/proc/self/fd")) < before + 10
        for _ in requests:
            world.send(b"x", ME)
        return await lengths

    assert asyncio.run(many()) == [1] * 400


@pytest.mark.parametrize("is_busy", [False, True])
def test_an_exception_in_a_with_block_reaches_a_receive_from_any_rank(world, is_busy):
    def blocked():
        with contextlib.suppress(raben.Error):
            world.barrier()

    if ME == 1:
        with pytest.raises(KeyError), world:
            if is_busy:
                threading.Thread(target=blocked).start()
                time.sleep(0.1)
            raise KeyError("bad task")
    else:
        with pytest.raises(raben.Error, match="bad task"):
            world.receive_any(bytearray(1))
    WORLD.barrier()


def output_of(program):
    launcher = [os.path.join(os.path.dirname(sys.executable), "raben"), "run", "--keep-going"]
    command = [*launcher, "-n", "3", sys.executable, "-c", program]
    return subprocess.run(command, capture_output=True, text=True, timeout=60, env={}).stdout


def test_a_rank_that_ends_by_an_exception_is_lost():
    program = """if True:
        import raben
        world = raben.Communicator.from_env()
        world.barrier()
        assert world.rank != 1
        try:
            world.receive_any(bytearray(1))
        except raben.RankLost as lost:
            print("lost", lost.rank)
    """
    if ME == 0:
        assert output_of(program) == "lost 1\n" * 2


def test_ranks_that_all_receive_first_are_told():
    program = """if True:
        import numpy, raben
        world, room = raben.Communicator.from_env(), numpy.zeros(1)
        try:
            world.receive(room, 0) if world.rank else world.start.receive(room, 1).wait()
        except raben.Deadlock as deadlock:
            print(str(deadlock).splitlines()[-1])
    """
    if ME == 0:
        assert (
            output_of(program) == "  ranks 1-2: a receive from rank 0 with tag 0 on `world`\n" * 3
        )


def test_a_colour_that_is_no_number_fails_the_split_on_all_ranks(world):
    with pytest.raises(TypeError if ME == 1 else raben.Error):
        world.split(None if ME == 1 else 0)
