"""Ctrl-C and SIGTERM stop the runs of the main thread, for as long as there are any."""

from __future__ import annotations

import contextlib
import os
import signal
import threading
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

_stops: list[Callable[[], None]] = []
_before: dict[int, Any] = {}


def _is_the_programs_own(handler: Any) -> bool:
    """Python's and asyncio's handlers of Ctrl-C would end the run in disorder."""
    module = getattr(getattr(handler, "func", None), "__module__", None)
    is_default = handler is signal.default_int_handler or module == "asyncio.runners"
    return callable(handler) and not is_default


def _on_signal(number: int, frame: FrameType | None) -> None:
    for stop in _stops:
        stop()
    if _is_the_programs_own(_before.get(number)):
        _before[number](number, frame)


def _install() -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        if (before := signal.getsignal(number)) not in (signal.SIG_IGN, None, _on_signal):
            _before[number] = before
            signal.signal(number, _on_signal)


def _restore() -> None:
    _stops.clear()
    for number, before in _before.items():
        if signal.getsignal(number) is _on_signal:
            signal.signal(number, before)
    _before.clear()


os.register_at_fork(after_in_child=_restore)  # or a pool's workers could not be terminated


@contextlib.contextmanager
def stopping_on_signals(stop: Callable[[], None]) -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    _stops.append(stop)
    _install()
    try:
        yield
    finally:
        if stop in _stops:
            _stops.remove(stop)
        if not _stops:
            _restore()
