"""Ctrl-C and SIGTERM stop the runs of the main thread, and close its streams."""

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


def _exit(number: int, frame: FrameType | None) -> None:
    raise SystemExit(128 + number)


def _is_the_programs_own(handler: Any) -> bool:
    """Python's and asyncio's handlers of Ctrl-C would end the run in disorder."""
    module = getattr(getattr(handler, "func", None), "__module__", None)
    is_default = handler in (signal.default_int_handler, _exit) or module == "asyncio.runners"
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


def _restore_default() -> None:
    if signal.getsignal(signal.SIGTERM) is _exit:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


# Or a pool's workers could not be terminated.
os.register_at_fork(after_in_child=_restore)
os.register_at_fork(after_in_child=_restore_default)


@contextlib.contextmanager
def exiting_on_sigterm() -> Iterator[None]:
    """Where SIGTERM would kill the process, it unwinds the main thread instead, as Ctrl-C does."""
    on_main_thread = threading.current_thread() is threading.main_thread()
    if not on_main_thread or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGTERM, _exit)
    try:
        yield
    finally:
        if threading.current_thread() is threading.main_thread():
            _restore_default()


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
