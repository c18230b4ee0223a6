"""The `costate` command."""

import os
import signal
import sys

from .lib import _core


def main() -> int:
    # Python's own handlers would outlast Ctrl-C and a closed pipe.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    return _core.run_program([os.fsencode(word) for word in sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
