"""A process that is frozen for longer than `timeout`."""

import signal
import threading
import time

import pytest

from files import INPUT, numbered, start
from harness import wait_until
from servers.web import Reply

COUNT = 20
TIMEOUT = 3
OPTIONS = ("--concurrency", COUNT, "--attempts", "1", "--timeout", f"{TIMEOUT}s")


def freeze_while_all_answer(weir, started, release, answered):
    weir.wait_until(lambda: started() == COUNT)
    time.sleep(0.4)  # past libcurl's own timers, so that the loop waits for the time-out alone
    weir.signal(signal.SIGSTOP)
    release()
    wait_until(lambda: answered() == COUNT)
    time.sleep(TIMEOUT)
    weir.signal(signal.SIGCONT)
    assert f"{COUNT} acked in" in weir.wait().stderr


def test_replies_that_arrived_meanwhile_count(sandbox, receiver):
    released = threading.Event()
    receiver.answer = lambda _: released.wait() and Reply(body=b"x" * 40000)
    sandbox.write(INPUT, numbered(COUNT))
    weir = start(sandbox, "--sink", receiver.url, *OPTIONS)
    freeze_while_all_answer(weir, lambda: len(receiver.requests), released.set,
                            lambda: len(receiver.accepted()))


@pytest.mark.parametrize("sink", ["exec:{}", "pipe:read -r m; {}; echo ack; read -r m"],
                         ids=["exec", "pipe"])
def test_commands_that_finished_meanwhile_count(sandbox, sink):
    work = "echo >>started; until [ -e go ]; do sleep 0.1; done; echo >>answered"
    sandbox.write(INPUT, numbered(COUNT))
    weir = start(sandbox, "--sink", sink.format(work), *OPTIONS)
    freeze_while_all_answer(weir, lambda: len(sandbox.lines("started")),
                            lambda: sandbox.write("go", ""), lambda: len(sandbox.lines("answered")))
