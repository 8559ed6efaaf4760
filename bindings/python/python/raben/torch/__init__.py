"""The `raben` backend of torch.distributed.

import raben.torch

torch.distributed.init_process_group("raben")
"""

import torch.distributed as dist

from . import _meeting
from ._group import DEVICES, ProcessGroup

__all__ = ["ProcessGroup", "register"]


def register() -> None:
    """Makes the backend known to PyTorch. Importing this module does so."""
    if not hasattr(dist.Backend, "RABEN"):
        dist.Backend.register_backend("raben", ProcessGroup, devices=DEVICES)
        _meeting.serve_raben_run()


register()
