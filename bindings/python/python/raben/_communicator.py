"""A group of ranks."""

from collections.abc import Callable, Sequence
from typing import Any, Self

from ._collectives import Collectives, Graph
from ._native import Channel, Request


class Communicator(Collectives[Any]):
    """One rank's handle on a group of ranks. Its calls block, and release the GIL meanwhile.

    Ctrl-C in a blocking collective aborts the communicator, so that no other rank is left waiting.
    """

    rank: int
    """This rank's number, from 0."""
    size: int
    """The number of ranks."""
    members: list[int]
    """For each rank, its rank in the world that this communicator comes from."""
    start: Collectives[Request]
    """The same calls, started: `request = world.start.allreduce(values)`."""

    def __init__(self, channel: Channel) -> None:
        super().__init__(channel, starts=False)
        self.rank, self.members, self.size = channel.rank, channel.members, len(channel.members)
        self._channel, self.start = channel, Collectives(channel, starts=True)

    @classmethod
    def from_env(cls) -> Self:
        """Joins the job that a launcher started. A process that runs alone is a world of one."""
        return cls(Channel.from_env())

    @classmethod
    def join(cls, rank: int, size: int, allgather: Callable[[bytes], Sequence[bytes]]) -> Self:
        """Forms a world through a function that returns every rank's bytes, in rank order."""
        return cls(Channel.join(rank, size, allgather))

    def address_of(self, rank: int) -> str | None:
        """The IP address at which other hosts reach that of `rank`, if raben uses TCP."""
        return self._channel.address_of(rank)

    def duplicate(self) -> Self:
        """Another communicator of the same ranks, whose calls never wait for this one's."""
        return type(self)(self._channel.duplicate())

    def split(self, colour: int, key: int = 0) -> Self:
        """The ranks that give the same colour as this one, in the order of their keys."""
        return type(self)(self._channel.split(colour, key))

    def split_by_host(self) -> Self:
        """The ranks on this one's host."""
        return type(self)(self._channel.split_by_host())

    def graph(self, sources: Sequence[int], destinations: Sequence[int]) -> Graph:
        """A graph in which this rank takes from `sources` and gives to `destinations`."""
        return self._channel.graph(sources, destinations)

    def shrink(self) -> Self:
        """A working communicator of the ranks that are left after a failure."""
        return type(self)(self._channel.shrink())

    def agree(self, flag: bool) -> bool:
        """Whether all ranks that are left have set the flag. It works despite failures."""
        return self._channel.agree(bool(flag))

    def abort(self, reason: str = "") -> None:
        """Fails the communicator on all ranks. Any thread may call it, at any time."""
        self._channel.abort(reason)

    def set_timeout(self, seconds: float | None) -> None:
        """Makes a call raise `TimedOut` if it gets nowhere for so long. `None` lifts the limit."""
        self._channel.set_timeout(seconds)

    def close(self, *, together: bool = True) -> None:
        """Ends the communicator. On all ranks `together`, it reports any late disagreement."""
        self._channel.close(together)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, raised: BaseException | None, __: object) -> None:
        status = raised.code if isinstance(raised, SystemExit) else None
        is_failure = status or isinstance(raised, Exception | KeyboardInterrupt)
        self._channel.close(raised is None, repr(raised) if is_failure else None)

    def __repr__(self) -> str:
        return f"<raben.Communicator, rank {self.rank} of {self.size}>"
