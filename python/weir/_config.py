"""From keywords to a weir_config. Their names, values and errors are all the library's."""

from __future__ import annotations

import itertools
import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from . import _logs
from ._limiter import Limiter
from ._native import OptionError, call, ffi, from_c, lib, to_c

Scalar = str | int | float | timedelta | os.PathLike[str] | None
OptionValue = Scalar | Sequence[Scalar] | Mapping[str, Scalar] | Limiter


@dataclass(frozen=True)
class Option:
    name: str
    value: str | None
    """What it takes, such as "DURATION"; None for a switch."""
    default: str | None
    help: str


def options() -> list[Option]:
    """All of Weir's options, by their keywords."""
    entries = itertools.takewhile(bool, map(lib.weir_option_at, itertools.count()))
    return [
        Option(
            from_c(entry.name).removesuffix(".*").replace("-", "_"),
            from_c(entry.value) if entry.value else None,
            from_c(entry.initial) if entry.initial else None,
            from_c(entry.help),
        )
        for entry in entries
    ]


_DURATIONS = {option.name for option in options() if (option.value or "").startswith("DURATION")}


def text_of(keyword: str, value: object) -> str | None:
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, timedelta):
        return f"{value / timedelta(milliseconds=1):.3f}ms"
    if isinstance(value, int | float):
        return f"{value * 1000:.3f}ms" if keyword in _DURATIONS else str(value)
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    raise OptionError(f"{keyword}: takes text or a number, not {type(value).__name__}")


def _settings(keyword: str, value: object) -> Iterator[tuple[str, str | None]]:
    """Each option and text that a keyword stands for."""
    option = keyword.replace("_", "-")
    if isinstance(value, Mapping):
        for name, item in value.items():
            text = text_of(keyword, item)
            if keyword != "header":
                yield f"{option}.{name}", text
            elif text is not None:
                yield option, f"{name}: {text}"
    elif isinstance(value, list | tuple):
        yield from ((option, text_of(keyword, item)) for item in value)
    else:
        yield option, text_of(keyword, value)


def make_config(keywords: Mapping[str, OptionValue]) -> Any:
    config = lib.weir_config_new()
    if not config:
        raise MemoryError
    config = ffi.gc(config, lib.weir_config_free)
    if _logs.logger.isEnabledFor(logging.DEBUG):
        keywords = {"log_level": "debug", **keywords}
    for keyword, value in keywords.items():
        if keyword == "rate" and isinstance(value, Limiter):
            call(lib.weir_config_set_limiter, config, value._resource.live_pointer())
            continue
        for option, text in _settings(keyword, value):
            place = option if "." in option else keyword
            call(lib.weir_config_set_from, config, to_c(place), to_c(option), to_c(text))
            if isinstance(value, list | tuple) and len(value) > 1:
                kept = lib.weir_config_get(config, to_c(option), 1)
                if not kept and text != text_of(keyword, value[0]):
                    raise OptionError(f"{keyword}: takes one value; join the parts as text")
    return config
