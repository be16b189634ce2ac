"""Becomes the program `weir`."""

import os
import signal
import sys

from ._native import FOLDER


def main() -> None:
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and exec would keep that
        signal.signal(number, signal.SIG_DFL)
    os.execv(FOLDER / "weir", ["weir", *sys.argv[1:]])


if __name__ == "__main__":
    main()
