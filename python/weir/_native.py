"""The C library, its errors, and its values in Python's terms.

No Python code ever runs on one of the library's threads, so they go on whatever the interpreter
does.
"""

from __future__ import annotations

import contextlib
import ctypes
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ._declarations import ffi as ffi

if TYPE_CHECKING:
    from ._stats import Stats

# Two copies of SQLite would undo each other's file locks. With Python's loaded, Weir shares it.
with contextlib.suppress(ImportError):
    import _sqlite3  # noqa: F401

FOLDER = Path(__file__).parent / "native"
lib: Any = ffi.dlopen(str(FOLDER / "libweir.so"))

# cffi releases the GIL for every call. These two are made for each message and never block, and to
# pass the GIL round the handlers' threads would cost far more than they do. They take addresses.
_holding_the_gil = ctypes.PyDLL(str(FOLDER / "libweir.so"))
stream_settle = _holding_the_gil.weir_stream_settle
stream_settle.argtypes = (ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p)
message_unref = _holding_the_gil.weir_message_unref
message_unref.argtypes, message_unref.restype = (ctypes.c_void_p,), None

FOREVER = 2**63 - 1
SECOND = 1_000_000_000

Seconds = float | timedelta


class Error(Exception):
    """What Weir could not do, in its own words."""

    status: str = "io"
    """One of timeout, closed, invalid, no_memory, io, denied, not_found and unsupported."""
    stats: Stats | None = None
    """What the run had done, if this ended one."""


class OptionError(Error, ValueError):
    """An option or an argument is unknown, wrong, or does not fit the others."""

    status = "invalid"


def make_error(status: int, text: str) -> Error:
    error = OptionError(text) if status == lib.WEIR_INVALID else Error(text)
    error.status = ffi.string(ffi.cast("weir_status", status)).removeprefix("WEIR_").lower()
    return error


def call(function: Callable[..., int], *arguments: object, allow: tuple[int, ...] = ()) -> int:
    """Calls a function that ends in a weir_error, and raises that unless its status is allowed."""
    error = ffi.new("weir_error *")
    status = function(*arguments, error)
    if status and status not in allow:
        raise make_error(status, from_c(error.message))
    return status


_ADDRESS = ffi.typeof("uintptr_t")


def address_of(pointer: Any) -> int:
    return int(ffi.cast(_ADDRESS, pointer))


def from_c(text: Any) -> str:
    return str(ffi.string(text), "utf-8", "replace")


def to_c(text: str | None) -> Any:
    if text is None:
        return ffi.NULL
    if "\0" in text:
        raise OptionError("text for Weir cannot hold a NUL character")
    return text.encode("utf-8", "surrogateescape")


def decode(value: Any) -> str:
    """Of a weir_bytes. What is not UTF-8 is kept, as os.fsdecode keeps it."""
    return str(ffi.unpack(value.data, value.size), "utf-8", "surrogateescape")


def nanoseconds(duration: Seconds | None) -> int:
    if duration is None:
        return FOREVER
    seconds = duration.total_seconds() if isinstance(duration, timedelta) else float(duration)
    return int(min(max(seconds * SECOND, 0), FOREVER))


def version() -> str:
    return from_c(lib.weir_version())
