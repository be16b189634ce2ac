"""A rate limiter, for a program's own calls or to share among consumers."""

from __future__ import annotations

import asyncio
import functools
import threading
from collections import deque
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from typing import Any

from ._native import OptionError, Seconds, call, ffi, from_c, lib, nanoseconds, to_c
from ._process import Resource, fulfil, in_background

Credits = int | Mapping[str, int]


class _LimiterResource(Resource):
    def close(self) -> None:
        if (pointer := self.pointer) is not None:
            lib.weir_limiter_close(pointer)
        super().close()


class _Waiters:
    """Serves tasks in turn from one thread, which lasts while any is waiting."""

    def __init__(self) -> None:
        self.queue: deque[tuple[Future[bool], Callable[[], bool]]] = deque()
        self._lock = threading.Lock()

    def add(self, work: Callable[[], bool]) -> Future[bool]:
        future: Future[bool] = Future()
        with self._lock:
            self.queue.append((future, work))
            if len(self.queue) == 1:
                in_background(self._serve)
        return future

    def _serve(self) -> None:
        while True:
            future, work = self.queue[0]
            if future.set_running_or_notify_cancel():
                fulfil(future, work)
            with self._lock:
                self.queue.popleft()
                if not self.queue:
                    return


class Limiter:
    """Grants credits within a limit such as "50/s", "100/10s quota" or "read=100/s, write=5/s".

    With a `store`, all who use that `name` in it share the limit. Any thread or task may call.
    Credits are a number, or for a limit with tags, a number for each tag.
    """

    def __init__(self, limit: str, *, store: str | None = None, name: str | None = None) -> None:
        if (store is None) != (name is None):
            raise OptionError("a shared limiter needs both a store and a name")
        self._resource = _LimiterResource("limiter", has_threads=store is not None)
        self._waiters: dict[frozenset[str], _Waiters] = {}  # by tags, so none waits for another
        out = ffi.new("weir_limiter **")
        if store is None:
            call(lib.weir_limiter_new, out, to_c(limit))
        else:
            call(lib.weir_limiter_new_shared, out, to_c(limit), to_c(store), to_c(name))
        self._resource.adopt(out[0], lib.weir_limiter_unref)

    @property
    def limit(self) -> str:
        """As it was last set."""
        pointer = self._resource.live_pointer()
        text = ffi.new("char[]", 1)
        while (size := lib.weir_limiter_text(pointer, text, len(text))) >= len(text):
            text = ffi.new("char[]", size + 1)
        return from_c(text)

    def set(self, limit: str) -> None:
        """Changes the limit at once, for those who wait too."""
        call(lib.weir_limiter_set, self._resource.live_pointer(), to_c(limit))

    def try_acquire(self, credits: Credits = 1) -> bool:
        """All or nothing, without waiting."""
        return self._call(credits, None)

    def acquire(self, credits: Credits = 1, *, timeout: Seconds | None = None) -> bool:
        """Waits for the credits. False if the time ran out; those it had by then are spent."""
        wait = functools.partial(self._call, credits, nanoseconds(timeout))
        if threading.current_thread() is not threading.main_thread():
            return wait()
        return self.try_acquire(credits) or in_background(wait).result()  # open to Ctrl-C

    async def acquire_async(self, credits: Credits = 1) -> None:
        """Waits for the credits, in turn. Use asyncio.wait_for for a time-out."""
        self._resource.live_pointer()
        tags = frozenset(credits if isinstance(credits, Mapping) else ())
        waiters = self._waiters.get(tags) or self._waiters.setdefault(tags, _Waiters())
        asks_a_store = self._resource.has_threads  # and even a try would block the loop
        if waiters.queue or asks_a_store or not self.try_acquire(credits):
            await asyncio.wrap_future(waiters.add(lambda: self._call(credits, nanoseconds(None))))

    def close(self) -> None:
        """Ends every wait with an Error."""
        self._resource.close()

    def __enter__(self) -> Limiter:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _call(self, credits: Credits, timeout: int | None) -> bool:
        """With no time-out it tries."""
        arguments: tuple[Any, ...]
        if isinstance(credits, Mapping):
            tags = [ffi.new("char[]", to_c(tag)) for tag in credits]
            array = ffi.new("weir_credit[]", list(zip(tags, credits.values(), strict=True)))
            function, arguments = lib.weir_limiter_try_tagged, (array, len(tags), ffi.NULL)
            if timeout is not None:
                function, arguments = lib.weir_limiter_acquire_tagged, (array, len(tags), timeout)
        elif timeout is None:
            function, arguments = lib.weir_limiter_try, (credits, ffi.NULL)
        else:
            function, arguments = lib.weir_limiter_acquire, (credits, timeout, ffi.NULL)
        pointer = self._resource.live_pointer()
        return not call(function, pointer, *arguments, allow=(lib.WEIR_TIMEOUT,))
