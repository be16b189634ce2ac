"""An open weir_stream, on which both a Stream and a Consumer are built."""

from __future__ import annotations

import asyncio
import os
import select
from collections.abc import Callable
from typing import Any

from . import _logs
from ._config import Scalar, text_of
from ._message import Message
from ._native import SECOND, address_of, call, ffi, lib, make_error, stream_settle, to_c
from ._process import Resource
from ._stats import Stats, read_stats

_VIEW_SIZE = ffi.sizeof("weir_message_view")
_NOTHING = (lib.WEIR_TIMEOUT, lib.WEIR_CLOSED)
_MOST_AT_ONCE = 256

# Seconds. Python runs a signal's handler on the main thread, which is not woken if the signal
# falls on another. So no wait lasts longer than this.
TICK = 0.2


class Handle(Resource):
    def __init__(self, opener: Callable[..., int], config: Any, *arguments: object) -> None:
        super().__init__("stream", has_threads=True)
        self.ended = self.stopped = False
        self._last_stats = Stats()
        out = ffi.new("weir_stream **")
        try:
            _logs.attach(config)
            call(opener, out, config, *arguments)
        except BaseException:
            super().close()
            _logs.flush()
            raise
        close, null = lib.weir_stream_close, ffi.NULL
        self.adopt(out[0], lambda stream: close(stream, null))
        self.fd: int = lib.weir_stream_fd(out[0])  # open while a reference to `pointer` is held
        self._address = address_of(out[0])

    def take(
        self, most: int, timeout: float = 0, cancel: Callable[[int], object] | None = None
    ) -> list[Message]:
        """What is ready by then. `cancel` gets the address of each earlier one to give up."""
        pointer = self.live_pointer() if self.inherited else self.pointer
        if pointer is None:
            self.ended = True
            return []
        most = min(most, _MOST_AT_ONCE)
        views, count = ffi.new("weir_message_view[]", most), ffi.new("size_t *")
        arguments = (pointer, views, _VIEW_SIZE, most, count, int(timeout * SECOND))
        self.ended = call(lib.weir_stream_next_batch, *arguments, allow=_NOTHING) == lib.WEIR_CLOSED
        messages = []
        for view in ffi.unpack(views, count[0]):
            if not view.cancelled:
                messages.append(Message(self, view))
                continue
            if cancel:
                cancel(address_of(view.message))
            lib.weir_message_unref(view.message)
        return messages

    def wait(self, timeout: float) -> None:
        """Until there may be something to take."""
        pointer = self.pointer  # keeps the descriptor open
        if pointer is not None:
            poll = select.poll()
            poll.register(self.fd, select.POLLIN)
            poll.poll(timeout * 1000)

    async def wait_async(self, timeout: float) -> None:
        pointer = self.pointer
        if pointer is None:
            return
        loop, ready = asyncio.get_running_loop(), asyncio.Event()
        fd = os.dup(self.fd)  # a loop has one reader for a descriptor, and others may be waiting
        timer = loop.call_later(timeout, ready.set)
        try:
            loop.add_reader(fd, ready.set)
            await ready.wait()
        finally:
            timer.cancel()
            loop.remove_reader(fd)
            os.close(fd)

    def request(self, count: int) -> None:
        if (pointer := self.pointer) is not None:
            lib.weir_stream_request(pointer, count, ffi.NULL)

    def settle(self, message: int, verdict: int) -> bool:
        pointer = self.pointer  # keeps the address valid
        return pointer is not None and not stream_settle(self._address, message, verdict, None)

    def settle_all(self, messages: list[Any], verdict: int) -> bool:
        pointer, count = self.pointer, len(messages)
        return pointer is not None and not lib.weir_stream_settle_batch(
            pointer, messages, [verdict] * count, count, ffi.NULL
        )

    def stats(self) -> Stats:
        pointer = self.pointer
        return self._last_stats if pointer is None else read_stats(pointer, self.stopped)

    def stop(self) -> None:
        self.stopped = True
        if (pointer := self.pointer) is not None:
            lib.weir_stream_stop(pointer)

    def close(self) -> None:
        pointer = self.pointer
        if pointer is None:
            return
        lib.weir_stream_cancel(pointer)
        try:
            call(lib.weir_stream_wait, pointer)
        finally:
            self._last_stats = read_stats(pointer, self.stopped)
            super().close()
            del pointer  # or a traceback would keep it from being freed
            _logs.flush()


class Controls:
    """What any thread may ask of a running Consumer or an open Stream."""

    _handle: Handle | None = None

    def _pointer(self) -> Any:
        if self._handle is None:
            raise make_error(lib.WEIR_CLOSED, f"the {type(self).__name__.lower()} has not started")
        return self._handle.live_pointer()

    def stats(self) -> Stats:
        """As of now, or of the end."""
        return self._handle.stats() if self._handle else Stats()

    def set(self, **options: Scalar) -> None:
        """Changes `rate`, `key_rate`, `concurrency` or `max_in_flight`. None is the default."""
        for keyword, value in options.items():
            option, text = keyword.replace("_", "-"), text_of(keyword, value)
            call(lib.weir_stream_set, self._pointer(), to_c(option), to_c(text))

    def pause(self, key: str | None = None) -> None:
        """Starts no more deliveries in this process, or none of one limit key."""
        call(lib.weir_stream_pause, self._pointer(), to_c(key))

    def resume(self, key: str | None = None) -> None:
        call(lib.weir_stream_resume, self._pointer(), to_c(key))
