"""What every source promises. The sink is an HTTP receiver that the test controls."""

import signal
import threading
import time

import pytest

from each_source import SOURCES
from events import MOMENT, by_key, numbers_of, up_to
from harness import PATIENCE
from servers.web import HANG

COUNT = 300

# Far less than COUNT, so that each run fetches many times.
OPTIONS = ["--max-in-flight", 40, "--concurrency", 4, "--backoff", "10ms..50ms"]


@pytest.fixture
def lease():
    """Seconds. Longer than a test, so that what a stop strands does not come back by itself."""
    return 600


@pytest.fixture(params=SOURCES)
def source(request, sandbox, lease):
    return SOURCES[request.param](sandbox, request)


@pytest.fixture
def start(sandbox, source, receiver):
    return lambda: sandbox.start("weir", "run", *source.options, *OPTIONS, "--sink", receiver.url)


def accepted(receiver):
    return numbers_of(receiver.accepted())


def wait_for_all(weir, source, receiver):
    weir.wait_until(lambda: len(set(accepted(receiver))) == source.sent, "every message")


@pytest.mark.parametrize("lease", [2])
def test_a_kill_loses_nothing(source, start, receiver):
    stuck = 101
    receiver.answer = lambda request: HANG if request.json["n"] == stuck else 200
    source.send(COUNT)
    weir = start()
    weir.wait_until(lambda: stuck in numbers_of(receiver.bodies()), "the delivery that hangs")
    weir.wait_until(lambda: max(accepted(receiver)) > stuck, "a later message to pass it")
    weir.wait_until(source.has_progress, "some progress to be kept")
    time.sleep(MOMENT)
    weir.kill()

    before = accepted(receiver)
    receiver.answer = 200
    weir = start()
    wait_for_all(weir, source, receiver)
    weir.stop()
    assert set(before) - set(accepted(receiver)[len(before):]), "all progress was forgotten"


@pytest.mark.asan
@pytest.mark.tsan
def test_a_stop_strands_nothing(source, start, receiver):
    running, released = threading.Event(), threading.Event()

    def answer(request):
        if len(receiver.requests) > 100:
            running.set()
            released.wait(PATIENCE)
        return 200

    receiver.answer = answer
    source.send(COUNT)
    weir = start()
    weir.wait_until(running.is_set, "a delivery to be held up")
    weir.signal(signal.SIGTERM)
    weir.wait_for_output("stopping")
    released.set()
    weir.wait()
    assert len(accepted(receiver)) == len(receiver.requests) < COUNT
    assert source.stranded(accepted(receiver)) == []

    weir = start()
    wait_for_all(weir, source, receiver)
    weir.stop()


@pytest.mark.parametrize("source", [name for name, kind in SOURCES.items() if kind.ordered],
                         indirect=True)
def test_each_key_keeps_its_order_through_failures(source, start, receiver):
    failures = {7: [500], 12: [503], 150: [500, 503], COUNT: [500]}
    receiver.answer = lambda request: (failures.get(request.json["n"]) or [200]).pop(0)
    source.send(COUNT)
    weir = start()
    wait_for_all(weir, source, receiver)
    weir.stop()
    assert by_key(accepted(receiver)) == by_key(up_to(COUNT))
    assert by_key(numbers_of(receiver.bodies())) == by_key(sorted(numbers_of(receiver.bodies())))


@pytest.mark.asan
def test_an_outage_is_waited_out_and_repeats_nothing(source, start, receiver):
    source.send(50)
    weir = start()
    wait_for_all(weir, source, receiver)
    with source.outage(weir):
        time.sleep(MOMENT)
        assert weir.running
    source.send(50)
    wait_for_all(weir, source, receiver)
    weir.stop()
    assert sorted(accepted(receiver)) == up_to(100)
    assert source.stranded(accepted(receiver)) == []
