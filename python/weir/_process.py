"""What the library's objects need of the process: threads to wait on, a fork, and the exit."""

from __future__ import annotations

import atexit
import contextlib
import os
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from ._native import Error, ffi, lib, make_error

T = TypeVar("T")

_resources: weakref.WeakValueDictionary[int, Resource] = weakref.WeakValueDictionary()
_forked_while_busy = False


class Resource:
    """Owns a pointer to one of the library's objects.

    Each call holds a reference to the pointer, and the object is freed with the last reference.
    So a close on one thread cannot free it under a call on another.

    A forked child has none of the library's threads, and may have its locks as they held them. It
    never touches what it inherits, not even to free it.
    """

    def __init__(self, kind: str, has_threads: bool) -> None:
        if _forked_while_busy and has_threads:
            raise make_error(
                lib.WEIR_UNSUPPORTED,
                "this process was forked while Weir was running, so it cannot use Weir: fork "
                'first, or use multiprocessing\'s "spawn" method',
            )
        self.kind = kind
        self.has_threads = has_threads
        self.inherited = False
        self.pointer: Any = None
        _resources[id(self)] = self

    def adopt(self, pointer: Any, free: Callable[[Any], object]) -> None:
        getpid, owner = os.getpid, os.getpid()
        self.pointer = ffi.gc(pointer, lambda unused: getpid() == owner and free(unused))

    def live_pointer(self) -> Any:
        pointer = self.pointer
        if pointer is None:
            state = "belongs to the process that forked this one" if self.inherited else "is closed"
            raise make_error(lib.WEIR_CLOSED, f"the {self.kind} {state}")
        return pointer

    def close(self) -> None:
        self.pointer = None
        _resources.pop(id(self), None)


def _all_resources() -> list[Resource]:
    return [resource for ref in _resources.valuerefs() if (resource := ref()) is not None]


def _disown() -> None:
    global _forked_while_busy
    for resource in _all_resources():
        _forked_while_busy |= resource.has_threads
        resource.inherited = True
        Resource.close(resource)


def _close_all() -> None:
    """The library's threads must be gone before the libraries that they use are torn down."""
    for resource in reversed(_all_resources()):
        with contextlib.suppress(Error):
            resource.close()


os.register_at_fork(after_in_child=_disown)
atexit.register(_close_all)


def fulfil(future: Future[T], work: Callable[[], T]) -> None:
    try:
        future.set_result(work())
    except BaseException as error:
        future.set_exception(error)


def in_background(work: Callable[[], T]) -> Future[T]:
    """Makes a call that cannot be interrupted on a thread of its own, so that waiting for it can
    be. An executor would not do: it may be full, and the exit waits for it."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()
    threading.Thread(target=fulfil, args=(future, work), name="weir-call", daemon=True).start()
    return future
