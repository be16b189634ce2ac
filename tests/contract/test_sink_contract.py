"""What every sink promises. The source is a followed file that the test adds to."""

import signal
import time

import pytest

from each_sink import SINKS
from events import MOMENT, body_of, by_key, numbers_of, up_to
from files import INPUT, append

FIRST, COUNT = 10, 70
PADDING = 1000  # so that the rest fills a pipe and its reader's buffer

OPTIONS = ["--source", INPUT, "--follow", "true", "--poll-period", "20ms", "--name", "contract",
           "--key", "/key", "--backoff", "10ms..50ms"]


@pytest.fixture(params=SINKS)
def sink(request, sandbox):
    return SINKS[request.param](sandbox, request)


def received(sink):
    return numbers_of(sink.received())


def send(sandbox, numbers):
    append(sandbox, "".join(body_of(n, PADDING) + "\n" for n in numbers))


def begin(sandbox, sink, *options):
    """Returns a consumer that has delivered the first messages."""
    send(sandbox, up_to(FIRST))
    weir = sink.start(*OPTIONS, *options)
    weir.wait_until(lambda: len(received(sink)) == FIRST, "the first messages")
    return weir


def send_the_rest(sandbox, sink, weir):
    """For a sink that is held or down."""
    send(sandbox, range(FIRST + 1, COUNT + 1))
    sink.wait_until_met(weir)


def finish(sink, weir, count=COUNT):
    weir.wait_until(lambda: len(set(received(sink))) == count, "every message")
    weir.stop()


def test_a_kill_loses_nothing(sandbox, sink):
    weir = begin(sandbox, sink)
    with sink.held():
        send_the_rest(sandbox, sink, weir)
        time.sleep(1 + MOMENT)  # in which a position that is too far on would be stored
        weir.kill()
    assert len(received(sink)) < COUNT
    finish(sink, sink.start(*OPTIONS))
    assert not sink.transactional or sorted(received(sink)) == up_to(COUNT)


@pytest.mark.asan
@pytest.mark.tsan
def test_a_stop_finishes_what_has_begun_and_the_next_run_repeats_nothing(sandbox, sink):
    weir = begin(sandbox, sink, "--order", "all")
    with sink.held():
        send_the_rest(sandbox, sink, weir)
        weir.signal(signal.SIGTERM)
        time.sleep(MOMENT)
    weir.wait()
    send(sandbox, [COUNT + 1])
    finish(sink, sink.start(*OPTIONS, "--order", "all"), COUNT + 1)
    assert received(sink) == up_to(COUNT + 1)


def test_each_key_keeps_its_order_when_all_wait_at_once(sandbox, sink):
    weir = begin(sandbox, sink, "--concurrency", "8")
    with sink.held():
        send_the_rest(sandbox, sink, weir)
    finish(sink, weir)
    assert by_key(received(sink)) == by_key(up_to(COUNT))


@pytest.mark.asan
def test_an_outage_spends_no_attempt_and_repeats_nothing(sandbox, sink):
    weir = begin(sandbox, sink, "--attempts", "1")
    with sink.down():
        send_the_rest(sandbox, sink, weir)
        time.sleep(MOMENT)
    finish(sink, weir)
    assert by_key(received(sink)) == by_key(up_to(COUNT))
