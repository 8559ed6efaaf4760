"""Fast, reproducible collective communication, for NumPy arrays and anything like them.

import numpy, raben

world = raben.Communicator.from_env()
total = world.allreduce(numpy.ones(1000))
"""

import atexit
import sys

from . import _native
from ._collectives import Blocks, Collectives, Graph, Operator
from ._communicator import Communicator
from ._errors import Aborted, Deadlock, Disagreement, Error, RankLost, TimedOut
from ._native import Request

__all__ = [
    "Aborted",
    "Blocks",
    "Collectives",
    "Communicator",
    "Deadlock",
    "Disagreement",
    "Error",
    "Graph",
    "Operator",
    "RankLost",
    "Request",
    "TimedOut",
]


@atexit.register
def _note_a_crash() -> None:
    # Prompts and test runners record exceptions too, which the process has survived.
    latest = getattr(sys, "last_traceback", None)
    if latest and not latest.tb_frame.f_back and not hasattr(sys, "ps1"):
        _native.crashed()
