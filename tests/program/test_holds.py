"""Each stage at which a message can wait is produced, and found in /status and the metrics."""

import contextlib
import json
import re

import pytest
from servers.sqs import RECEIVE, refuse
from servers.web import Reply
from watch import Watched, write_messages

FILE = ("--source", "in.jsonl")
SLOW = Reply(stall=0.3)  # one that hangs would be blamed itself


def assert_held_back(weir, cause, advice=""):
    """In /status, the metrics and the summary. Returns the status."""
    status = weir.wait_until(lambda now: now["hold"] == cause and
                             now["held_back"][cause] > max(0.2, 0.6 * now["elapsed"]))
    assert advice in json.loads(weir.request("/status").text)["advice"][cause]
    metric = re.search(rf'^weir_held_back_seconds_total{{.*cause="{cause}"}} (.+)$',
                       weir.request("/metrics").text, re.M)
    assert float(metric[1]) >= 0.2
    summary = weir.process.stop(status=None).stderr.splitlines()[-1]
    assert re.search(rf"held back \d+% by {cause}: .*{advice}", summary)
    return status


def watch(sandbox, *arguments):
    return Watched(sandbox, *arguments, "--stop-timeout", "0")


def test_an_empty_source(sandbox):
    write_messages(sandbox, 0)
    assert_held_back(watch(sandbox, *FILE, "--follow"), "empty")


def test_a_source_that_fails_which_also_makes_it_unready(sandbox, sqs):
    queue = sqs.queue("orders")
    sqs.always(RECEIVE, refuse("InternalError", 500))
    weir = watch(sandbox, "--source", queue.source, "--sink", "exec:true")
    weir.wait_until(lambda status: status["fetch_errors"] and not status["ready"])
    assert weir.request("/readyz").status == 503
    assert weir.request("/healthz").status == 200
    assert "InternalError" in assert_held_back(weir, "fetch")["hold_detail"]


def test_a_gate(sandbox, receiver):
    write_messages(sandbox, 5000)
    receiver.answer = SLOW
    weir = watch(sandbox, *FILE, "--sink", receiver.url, "--max-in-flight", 2)
    assert assert_held_back(weir, "gate", "max-in-flight")["hold_detail"]


def test_the_rate(sandbox):
    write_messages(sandbox, 50)
    assert_held_back(watch(sandbox, *FILE, "--sink", "exec:true", "--rate", "1/h"), "rate", "rate")


def test_a_key(sandbox):
    write_messages(sandbox, 50, tenant="acme")
    weir = watch(sandbox, *FILE, "--sink", "exec:true", "--key", "/tenant", "--key-rate", "1/h")
    weir.wait_until(lambda status: any(key["throttled"] for key in status["keys"]))
    assert_held_back(weir, "key", "key-rate")


def test_the_concurrency(sandbox, receiver):
    write_messages(sandbox, 5000)
    receiver.answer = SLOW
    weir = watch(sandbox, *FILE, "--sink", receiver.url, "--concurrency", 2)
    assert assert_held_back(weir, "concurrency", "concurrency")["running"] == 2


def test_memory(sandbox, receiver):
    write_messages(sandbox, 500, padding="x" * 30000)
    receiver.answer = SLOW
    weir = watch(sandbox, *FILE, "--sink", receiver.url, "--concurrency", 50,
                 "--max-bytes", "64KiB", "--max-message-size", "32KiB")
    assert_held_back(weir, "memory", "max-bytes")


def test_a_busy_receiver(sandbox, receiver):
    write_messages(sandbox, 50)
    receiver.answer = Reply(429, headers={"Retry-After": 60})
    assert_held_back(watch(sandbox, *FILE, "--sink", receiver.url), "receiver")


@pytest.fixture
def events(database):
    database.execute("CREATE TABLE events (id bigserial PRIMARY KEY, body text DEFAULT '{}')")
    return ("--source", database.url, "--table", "events", "--sink", "exec:true")


def test_a_store_in_which_another_process_holds_every_segment(sandbox, events):
    watch(sandbox, *events).wait_until(lambda status: status["segments"])
    assert_held_back(watch(sandbox, *events), "store")


def test_an_open_transaction(sandbox, database, events):
    with contextlib.closing(database.connect(autocommit=False)) as slow:
        slow.cursor().execute("INSERT INTO events DEFAULT VALUES")
        database.execute("INSERT INTO events DEFAULT VALUES")
        status = assert_held_back(watch(sandbox, *events), "transaction")
        assert str(slow.get_backend_pid()) in status["hold_detail"]
