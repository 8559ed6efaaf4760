"""What a call raises, besides `TypeError` and `ValueError` for its own arguments."""


class Error(RuntimeError):
    """A call has failed. `rank` is the rank at fault, where there is one."""

    def __init__(self, message: str, rank: int | None = None) -> None:
        super().__init__(message)
        self.rank = rank


class Disagreement(Error):
    """Ranks made different calls. The message shows each."""


class Deadlock(Error):
    """All ranks wait for each other. The message shows what each waits for."""


class RankLost(Error):
    """A rank has died, or has left too soon."""


class TimedOut(Error):
    """A rank held a call up for longer than the communicator's timeout."""


class Aborted(Error):
    """A rank has aborted the communicator, or was interrupted in a blocking call."""
