"""What a consumer or a stream has done, and what holds it back."""

from __future__ import annotations

from dataclasses import dataclass, field, fields
from typing import Any

from ._native import SECOND, ffi, from_c, lib


@dataclass(frozen=True, kw_only=True)
class Stats:
    """The members of weir_stats. Times are in seconds, and None means unknown or unlimited."""

    # Since the start.
    elapsed: float = 0
    fetched: int = 0
    acked: int = 0
    retried: int = 0
    rejected: int = 0
    busy: int = 0
    skipped: int = 0
    returned: int = 0
    renewed: int = 0
    lost_leases: int = 0
    fetches: int = 0
    fetch_errors: int = 0
    held_back: dict[str, float] = field(default_factory=dict)
    """How `elapsed` divides among the causes that `hold` names."""

    # Now.
    ready: bool = False
    paused: bool = False
    stopped: bool = False
    """A signal or a call asked for a stop, so the input may not have been finished."""
    held: int = 0
    held_bytes: int = 0
    running: int = 0
    parked: int = 0
    waiting: int = 0
    concurrency: int = 0
    segments: int = 0
    input_done: int = 0
    input_total: int = 0
    hold: str = ""
    """Why the next message is not starting, such as "rate"."""
    advice: str = ""
    hold_detail: str = ""
    rate_limit: float | None = None
    learned_rate: float | None = None
    backlog: int | None = None
    oldest_age: float | None = None
    dead_letters: int | None = None
    saturation: float = 0


def read_stats(stream: Any, stopped: bool) -> Stats:
    raw = ffi.new("weir_stats *", {"size": ffi.sizeof("weir_stats")})
    lib.weir_stream_stats(stream, raw)
    values: dict[str, Any] = {
        "elapsed": raw.elapsed / SECOND,
        "oldest_age": raw.oldest_age / SECOND if raw.oldest_age >= 0 else None,
        "held_back": {
            from_c(name): time / SECOND
            for hold, time in enumerate(raw.held_back)
            if (name := lib.weir_hold_name(hold))
        },
        "hold": from_c(lib.weir_hold_name(raw.hold)),
        "advice": from_c(lib.weir_hold_advice(raw.hold)),
        "hold_detail": from_c(raw.hold_detail),
        "stopped": stopped,
    }
    for member in fields(Stats):
        if member.name not in values:
            value = getattr(raw, member.name)
            values[member.name] = value if value >= 0 else None
    return Stats(**values)
