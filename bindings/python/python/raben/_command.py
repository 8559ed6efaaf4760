"""The `raben` command."""

import os
import signal
import sys

from . import _native


def main() -> int:
    # Ranks would inherit what Python has done to these.
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    return _native.command([os.path.abspath(sys.argv[0]), *sys.argv[1:]])
