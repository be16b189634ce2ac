"""The library's log reaches `logging` through a pipe, so that its threads never need the GIL."""

from __future__ import annotations

import contextlib
import fcntl
import logging
import os
import select
import threading
from typing import Any

from ._native import call, ffi, lib

logger = logging.getLogger("weir")

_LEVELS = {
    lib.WEIR_LOG_DEBUG: logging.DEBUG,
    lib.WEIR_LOG_INFO: logging.INFO,
    lib.WEIR_LOG_WARNING: logging.WARNING,
    lib.WEIR_LOG_ERROR: logging.ERROR,
}
_PIPE_SIZE = 1 << 20


class _Pipe:
    """One for each process. It is never closed, since a stream may write until the exit."""

    def __init__(self) -> None:
        self.reader, writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        with contextlib.suppress(OSError):
            fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, _PIPE_SIZE)
        self.writer = ffi.new("int *", writer)
        self.lock = threading.RLock()
        threading.Thread(target=self.follow, name="weir-log", daemon=True).start()

    def follow(self) -> None:
        poll = select.poll()
        poll.register(self.reader, select.POLLIN)
        while poll.poll():
            self.drain()

    def drain(self) -> None:
        with self.lock, contextlib.suppress(BlockingIOError):
            # Lines are written whole, and this takes all that there is.
            for line in os.read(self.reader, _PIPE_SIZE).splitlines():
                logger.log(_LEVELS[int(line[:1])], "%s", line[1:].decode(errors="replace"))


_pipes: dict[int, _Pipe] = {}  # by process
_making = threading.Lock()


def attach(config: Any) -> None:
    with _making:
        if os.getpid() not in _pipes:
            _pipes[os.getpid()] = _Pipe()
    call(lib.weir_config_set_logger, config, lib.weir_log_to_pipe, _pipes[os.getpid()].writer)


def flush() -> None:
    if pipe := _pipes.get(os.getpid()):
        pipe.drain()
