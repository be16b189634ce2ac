"""The progress line on a terminal, and the summary."""

from __future__ import annotations

import contextlib
import logging
import os
import shutil
import sys
import time
from collections import deque
from collections.abc import Callable
from datetime import timedelta

from ._logs import logger
from ._stats import Stats

_PERIOD = 0.5  # seconds between two drawings
_SAMPLES = 20  # over which the pace is judged
_ERASE = "\r\x1b[K"


def on_terminal() -> bool:
    return bool(sys.stderr and sys.stderr.isatty() and os.environ.get("TERM") != "dumb")


def _counts(stats: Stats) -> str:
    others = {"rejected": stats.rejected, "waiting": stats.waiting}
    return f"{stats.acked} acked" + "".join(f", {n} {word}" for word, n in others.items() if n)


def summary(stats: Stats) -> str:
    return f"{_counts(stats)} in {stats.elapsed:.1f}s"


def _describe(then: Stats, now: Stats) -> str:
    parts = [_counts(now)]
    span, done = now.elapsed - then.elapsed, min(now.input_done, now.input_total)
    if now.input_total:
        parts.insert(0, f"{100 * done // now.input_total}%")
    if span > 0:
        parts.append(f"{(now.acked - then.acked) / span:,.1f}/s")
    if then.input_total and done > then.input_done:
        left = (now.input_total - done) * span / (done - then.input_done)
        parts.append(f"{timedelta(seconds=round(left))} left")
    return "  ".join([*parts, now.advice])


class Progress:
    def __init__(self, stats: Callable[[], Stats]) -> None:
        self._stats = stats
        self._samples: deque[Stats] = deque(maxlen=_SAMPLES)
        self._due = 0.0
        logger.addFilter(self._make_room)

    def update(self) -> None:
        if time.monotonic() >= self._due:
            self._due = time.monotonic() + _PERIOD
            self._samples.append(self._stats())
            line = _describe(self._samples[0], self._samples[-1])
            self._write(line[: shutil.get_terminal_size().columns - 1] + "\r")

    def close(self) -> None:
        logger.removeFilter(self._make_room)
        self._write(summary(self._stats()) + "\n")

    def _make_room(self, record: logging.LogRecord) -> bool:
        self._write("")
        return True

    def _write(self, text: str) -> None:
        with contextlib.suppress(OSError):  # a terminal that has gone must not end the run
            sys.stderr.write(_ERASE + text)
            sys.stderr.flush()
