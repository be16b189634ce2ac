"""Takes messages from a queue or a log at the pace that the receiver can bear.

    def handle(message: weir.Message) -> None:
        ship(message.json())

    weir.run(handle, source="sqs:orders", rate="50/s")

The keywords are the options of the program, with underscores: `weir.options()` lists them.
"""

from ._config import Option, OptionValue, options
from ._consumer import Consumer, run, run_async
from ._limiter import Limiter
from ._message import Busy, Message, Reject, Retry
from ._native import Error, OptionError, version
from ._stats import Stats
from ._stream import Stream

__version__ = version()

__all__ = [
    "Busy",
    "Consumer",
    "Error",
    "Limiter",
    "Message",
    "Option",
    "OptionError",
    "OptionValue",
    "Reject",
    "Retry",
    "Stats",
    "Stream",
    "options",
    "run",
    "run_async",
]

for _public in (Busy, Error, OptionError, Reject, Retry):
    _public.__module__ = __name__  # as tracebacks name them
