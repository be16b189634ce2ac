"""A weir_stream as a Python object, through programs/stream_driver.c."""

import json
import subprocess
from types import SimpleNamespace

from harness import PATIENCE

UNLIMITED = 2**64 - 1


class Stream:
    """Options are keywords, with _ for -. Each answer has a `status` such as "ok" or "timeout",
    and an `error` unless it is "ok". Times are seconds."""

    def __init__(self, sandbox, source, status="ok", **options):
        words = [f"{name.replace('_', '-')}={value}" for name, value in options.items()]
        self.process = sandbox.start("stream_driver", f"source={source}", *words,
                                     stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.opened = self._answer(status)

    def _answer(self, status):
        line = self.process.popen.stdout.readline()
        assert line, f"the driver ended\n{self.process.wait(None)}"
        answer = SimpleNamespace(**json.loads(line))
        assert status in (None, answer.status), f"expected {status}: {answer}"
        return answer

    def call(self, *words, status="ok"):
        self.process.popen.stdin.write(" ".join(map(str, words)).encode() + b"\n")
        self.process.popen.stdin.flush()
        return self._answer(status)

    def request(self, count, status="ok"):
        return self.call("request", count, status=status)

    def next(self, timeout=PATIENCE, status="ok"):
        """A message has a body, id, key, attempt and attributes. A status of None allows any."""
        return self.call("next", int(timeout * 1000), status=status)

    def take(self, count):
        return [self.next() for _ in range(count)]

    def settle(self, message, verdict="ack", delay=None, status="ok"):
        millis = "" if delay is None else int(delay * 1000)
        return self.call("settle", message.number, verdict, millis, status=status)

    def readable(self, timeout=0):
        return self.call("readable", int(timeout * 1000), status=None).status == "ok"

    def stats(self):
        return self.call("stats")

    def cancel(self):
        self.call("cancel")

    def close(self, status="ok"):
        answer = self.call("close", status=status)
        self.process.wait()
        return answer
