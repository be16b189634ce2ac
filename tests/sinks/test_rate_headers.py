"""`rate-headers`, against a receiver that counts. The arithmetic is tested in the simulator."""

import threading
import time

import pytest

from manual import run_examples
from posting import Posting
from servers.web import Reply

WINDOW = 0.3


class Window:
    """Lets in four requests, and four more from WINDOW after the first."""

    def __init__(self):
        self.left, self.ends, self.lock = 0, 0, threading.Lock()

    def __call__(self, _):
        with self.lock:
            now = time.monotonic()
            if now >= self.ends:
                self.left, self.ends = 4, now + WINDOW
            self.left -= 1
            headers = {"X-RateLimit-Limit": 4, "X-RateLimit-Remaining": max(self.left, 0),
                       "X-RateLimit-Reset-After": f"{self.ends - now + 0.001:.3f}"}
            return Reply(200 if self.left >= 0 else 429, headers=headers)


@pytest.mark.asan
def test_each_limit_key_keeps_within_its_headers_and_is_never_refused(sandbox, receiver):
    windows = [Window(), Window()]
    posting = Posting(sandbox, receiver, "--rate-headers", "--limit-key", "/tenant")
    sandbox.write(posting.options[1], "".join(f'{{"n": {n}, "tenant": {n % 2}}}\n'
                                              for n in range(1, 17)))
    posting.answer(lambda message: windows[message["tenant"]](message))
    weir = posting.run()
    assert [request.status for request in receiver.requests] == [200] * 16
    assert "set rate-headers" not in weir.stderr


def test_without_the_switch_weir_says_once_that_it_has_seen_them(sandbox, receiver):
    posting = Posting(sandbox, receiver)
    posting.write(12)
    posting.answer(Window())
    assert posting.run().stderr.count("set rate-headers") == 1
    posting.assert_each_once(12)


def test_the_examples_of_the_page_run(sandbox, receiver):
    run_examples(sandbox, "docs/receivers.md", replace={"https://api.example": receiver.url})
    assert len(receiver.accepted()) == 12
