"""A stream: the program asks for messages, and settles each when it likes."""

from __future__ import annotations

import asyncio
import contextlib
import threading
import time
from collections.abc import Iterable
from concurrent.futures import Future

from ._config import OptionValue, make_config
from ._handle import TICK, Controls, Handle
from ._message import Message
from ._native import SECOND, Error, OptionError, Seconds, lib, make_error, nanoseconds
from ._process import in_background
from ._signals import exiting_on_sigterm


class Stream(Controls):
    """Iterate over it, with `for` or `async for`, inside `with` or `async with`.

    It connects when it is entered or first read, and asks for up to `prefetch` messages ahead of
    the reader. Leases are renewed until a message is settled. Closing hands back the rest.
    """

    def __init__(self, *, prefetch: int = 10, **options: OptionValue) -> None:
        if prefetch < 1:
            raise OptionError("prefetch: must be at least 1")
        self._config = make_config(options)
        self._prefetch = prefetch
        self._asked = 0  # and not yet taken
        self._lock = threading.RLock()
        self._opening: Future[Handle] | None = None
        self._closed = self._stopped = False
        self._entered = contextlib.ExitStack()

    @property
    def ended(self) -> bool:
        """The input has ended, or the stream was stopped or closed."""
        return self._closed or bool(self._handle and self._handle.ended)

    def receive(self, count: int = 1, timeout: Seconds | None = None) -> list[Message]:
        """Up to `count` messages; it waits only for the first. Empty if the time runs out, or the
        stream has `ended`. After an Error it may be read on."""
        handle = self._handle or self._opened(self._open().result())
        deadline = time.monotonic() + nanoseconds(timeout) / SECOND
        while not (messages := self._take(handle, count)) and not handle.ended:
            if (left := deadline - time.monotonic()) <= 0:
                break
            handle.wait(min(left, TICK))
        return messages

    async def receive_async(self, count: int = 1, timeout: Seconds | None = None) -> list[Message]:
        handle = self._handle or self._opened(await asyncio.wrap_future(self._open()))
        deadline = time.monotonic() + nanoseconds(timeout) / SECOND
        await asyncio.sleep(0)  # a stream that is never empty must not starve other tasks
        while not (messages := self._take(handle, count)) and not handle.ended:
            if (left := deadline - time.monotonic()) <= 0:
                break
            await handle.wait_async(min(left, TICK))
        return messages

    def ack(self, messages: Iterable[Message]) -> bool:
        """Acknowledges several in one call. True if that was the verdict of each."""
        messages = list(messages)
        if any(message._handle is not self._handle for message in messages):
            raise OptionError("a message is not this stream's")
        claimed = [message._pointer for message in messages if message._claim()]
        settled = not self._handle or self._handle.settle_all(claimed, lib.WEIR_ACK)
        return settled and len(claimed) == len(messages)

    def stop(self) -> None:
        """Ends the iteration. What the reader holds can still be settled, for `stop_timeout`.
        Any thread, or a signal's handler."""
        self._stopped = True
        if self._handle:
            self._handle.stop()

    def close(self) -> None:
        """Hands back what is unsettled. Raises unless every acknowledgement was confirmed."""
        self._closed, self._opening = True, None
        if self._handle:
            self._handle.close()

    async def aclose(self) -> None:
        await asyncio.wrap_future(in_background(self.close))

    def __enter__(self) -> Stream:
        if not self._handle:
            self._opened(self._open().result())
        self._entered.enter_context(exiting_on_sigterm())
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        with self._entered, contextlib.suppress(Error) if kind else contextlib.nullcontext():
            self.close()

    async def __aenter__(self) -> Stream:
        if not self._handle:
            self._opened(await asyncio.wrap_future(self._open()))
        self._entered.enter_context(exiting_on_sigterm())
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        with self._entered, contextlib.suppress(Error) if kind else contextlib.nullcontext():
            await self.aclose()

    def __iter__(self) -> Stream:
        return self

    def __next__(self) -> Message:
        for message in self.receive():
            return message
        raise StopIteration

    def __aiter__(self) -> Stream:
        return self

    async def __anext__(self) -> Message:
        for message in await self.receive_async():
            return message
        raise StopAsyncIteration

    def _open(self) -> Future[Handle]:
        with self._lock:
            if self._closed:
                raise make_error(lib.WEIR_CLOSED, "the stream is closed")
            if not self._opening or (self._opening.done() and self._opening.exception()):
                config = self._config
                self._opening = in_background(lambda: Handle(lib.weir_stream_open, config))
            return self._opening

    def _opened(self, handle: Handle) -> Handle:
        self._handle = handle
        if self._closed:
            handle.close()
        elif self._stopped and not handle.stopped:
            handle.stop()
        return handle

    def _take(self, handle: Handle, count: int) -> list[Message]:
        if count < 1:
            raise OptionError("count: must be at least 1")
        if handle.inherited:
            handle.live_pointer()  # raises, before the lock, which the fork may have caught held
        with self._lock:
            wanted = max(self._prefetch, count)
            if self._asked < count or self._asked <= wanted // 2:
                handle.request(wanted - self._asked)
                self._asked = wanted
            messages = handle.take(count)
            self._asked -= len(messages)
            return messages
