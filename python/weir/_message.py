"""A message, and the verdicts that a handler can raise."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

from ._native import Seconds, address_of, decode, ffi, lib, message_unref, nanoseconds

if TYPE_CHECKING:
    from ._handle import Handle

_TRACE_HEADERS = ("traceparent", "tracestate", "X-Amzn-Trace-Id")


class Reject(Exception):
    """The message can never succeed: it becomes a dead letter, with this text as its error."""


class Retry(Exception):
    """The message failed, as with any exception, but no traceback is logged. A delay takes the
    place of the back-off."""

    def __init__(self, reason: str = "", *, delay: Seconds | None = None) -> None:
        super().__init__(reason)
        self.delay = None if delay is None else nanoseconds(delay) / 1e9


class Busy(Exception):
    """The receiver is throttling, or with `down`, out of service. Weir pauses, for `delay` if that
    is given, and the message spends no attempt."""

    def __init__(
        self, delay: Seconds | None = None, *, down: bool = False, reason: str = ""
    ) -> None:
        self.delay = None if delay is None else nanoseconds(delay) / 1e9
        self.down = down
        self.reason = reason


def _plain(value: Any) -> object:
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return dataclasses.asdict(value)
    if hasattr(value, "model_dump"):  # pydantic, in which most API clients answer
        return value.model_dump(mode="json")
    raise TypeError(f"a result of type {type(value).__name__} cannot be saved as JSON")


def _encode(result: object) -> bytes:
    if isinstance(result, bytes | bytearray | memoryview):
        return bytes(result)
    if not isinstance(result, str):
        result = json.dumps(
            result, default=_plain, ensure_ascii=False, allow_nan=False, separators=(",", ":")
        )
    return result.encode("utf-8", "backslashreplace")


class Message:
    """One delivery of a message. It stays readable for as long as it is kept.

    The first verdict counts. Each returns whether it did: False means that the message had one
    already, or that its stream has stopped and handed it back. Any thread may give it.
    """

    __slots__ = (
        "__weakref__",
        "_address",
        "_attributes",
        "_handle",
        "_pointer",
        "_unsettled",
        "_wants_result",
        "attempt",
        "body",
        "id",
        "key",
        "replay",
    )

    body: bytes
    id: str
    """The same on every delivery, and unique in its source."""
    key: str | None
    attempt: int
    """1 on the first try. A broker's earlier deliveries count."""
    replay: bool
    """It was consumed before a reset moved the position back."""

    def __init__(self, handle: Handle, view: Any) -> None:
        self._pointer = view.message
        self._address = address_of(self._pointer)
        self._handle = handle
        self._unsettled = [True]  # popping it is atomic, and needs no lock that a fork could catch
        self._wants_result = view.wants_result
        self._attributes: dict[str, str] | None = None
        body, key = view.body, view.key
        self.body = ffi.unpack(body.data, body.size)
        self.id = decode(view.id)
        self.key = decode(key) if key.size else None
        self.attempt = view.attempt
        self.replay = view.replay

    def __del__(self, unref: Callable[[int], None] = message_unref) -> None:  # bound for the exit
        unref(self._address)

    def __reduce__(self) -> NoReturn:
        raise TypeError("a weir.Message cannot be copied or pickled: pass on its body")

    def __repr__(self) -> str:
        return f"<weir.Message {self.id!r}, attempt {self.attempt}, {len(self.body)} bytes>"

    @property
    def text(self) -> str:
        """The body, as UTF-8."""
        return self.body.decode()

    def json(self) -> Any:
        return json.loads(self.body)

    @property
    def attributes(self) -> dict[str, str]:
        """`value.encode(errors="surrogateescape")` gives the bytes of one that is binary."""
        if self._attributes is None:
            found: dict[str, str] = {}
            name, value = ffi.new("weir_bytes *"), ffi.new("weir_bytes *")
            index = 0
            while lib.weir_message_attribute_at(self._pointer, index, name, value):
                found.setdefault(decode(name), decode(value))
                index += 1
            self._attributes = found
        return self._attributes

    @property
    def trace(self) -> dict[str, str]:
        """The trace context that it came with, as HTTP headers."""
        return {
            name: decode(value)
            for name in _TRACE_HEADERS
            if (value := lib.weir_message_trace(self._pointer, name.encode())).data
        }

    @property
    def cancelled(self) -> bool:
        """It has timed out, lost its lease or met the stop's deadline: give up on it."""
        return bool(lib.weir_message_cancelled(self._pointer))

    def ack(self, result: object = None) -> bool:
        """Done. The option `results` saves bytes and text as they are, and the rest as JSON."""
        data = _encode(result) if result is not None and self._wants_result else None
        if not self._claim():
            return False
        if data is not None:
            lib.weir_message_set_result(self._pointer, data, len(data))
        return self._handle.settle(self._address, lib.WEIR_ACK)

    def retry(self, reason: str = "", *, delay: Seconds | None = None) -> bool:
        """It failed: spend an attempt, and try again after the delay or the back-off."""
        return self._fail(lib.WEIR_RETRY, reason, delay)

    def reject(self, reason: str = "") -> bool:
        """It can never succeed: make it a dead letter."""
        return self._fail(lib.WEIR_REJECT, reason, None)

    def busy(self, delay: Seconds | None = None, *, down: bool = False, reason: str = "") -> bool:
        """The receiver is throttling, or down: pause, and spend no attempt."""
        return self._fail(lib.WEIR_BUSY, reason, delay, down)

    def _claim(self) -> bool:
        try:
            return self._unsettled.pop()
        except IndexError:
            return False

    def _fail(self, verdict: int, reason: str, delay: Seconds | None, down: bool = False) -> bool:
        text = str(reason).replace("\0", "\\0").encode("utf-8", "backslashreplace")
        wait = None if delay is None else nanoseconds(delay)
        if not self._claim():
            return False
        lib.weir_message_set_reason(self._pointer, text)
        if wait is not None:
            lib.weir_message_set_delay(self._pointer, wait)
        if down:
            lib.weir_message_set_down(self._pointer)
        return self._handle.settle(self._address, verdict)
