"""Back-offs: how long they are, when they end, and that a restart keeps them."""

import json
import re
import subprocess
import time

import pytest

import files
from posting import Posting, messages
from servers.kafka import QUICK
from servers.web import HANG

ENVELOPES = ["raw", "sqsd", "pubsub", "cloudevents", "lambda"]


def wait_for_waiting(job, weir, count):
    def are_stored():
        time.sleep(0.05)  # each call starts a process
        return len(job.command("waiting", "list").stdout.splitlines()) == count
    weir.wait_until(are_stored, f"{count} waiting messages")


@pytest.fixture
def failing(sandbox, receiver):
    """Twenty lines of one key, of which the fifth fails."""
    job = Posting(sandbox, receiver, "--key", "/key")
    job.write(20, key=lambda n: "k")
    job.answer(lambda message: 500 if message["n"] == 5 else 200)
    return job


def gaps(requests):
    return [later.began - earlier.began for earlier, later in zip(requests, requests[1:])]


def test_a_restart_keeps_the_count_of_attempts_and_the_time_of_the_next(failing):
    weir = failing.start("--backoff", "3s")
    weir.wait_for_output("attempt 1 of 5")
    weir.stop()
    failing.heal()
    failing.run()
    assert failing.attempts_of(5) == [1, 2]
    assert gaps(failing.requests_of(5))[0] >= 2.9
    assert failing.accepted() == list(range(1, 21))


def test_a_list_gives_each_wait_and_its_last_entry_repeats(failing):
    weir = failing.run("--backoff", "10ms,500ms,100ms", status=3)
    assert re.findall(r"the next in (\w+)", weir.stderr) == ["10ms", "500ms", "100ms", "100ms"]
    for gap, wait in zip(gaps(failing.requests_of(5)), [0.01, 0.5, 0.1, 0.1], strict=True):
        assert gap >= wait * 0.95


def test_retry_for_gives_up_by_time_and_not_by_count(failing):
    failing.run("--backoff", "1ms,1ms,1ms,1ms,1ms,1ms,1h", "--retry-for", "3s", status=3)
    assert failing.attempts_of(5) == list(range(1, 9))
    assert sum(gaps(failing.requests_of(5))) >= 2.9
    assert failing.listed("dead") == list(range(5, 21))


@pytest.mark.asan
def test_a_piped_line_that_was_running_at_a_kill_does_not_hold_up_its_key(sandbox, receiver):
    job = Posting(sandbox, receiver, "--store", "sqlite:p.db", "--name", "x", "--key", "/key",
                  "--max-bytes", "200KiB", source="-")
    receiver.answer = HANG
    weir = sandbox.start("weir", "run", *job.options, stdin=subprocess.PIPE)
    weir.popen.stdin.write(files.numbered(2000, key=lambda n: "k").encode())
    weir.popen.stdin.flush()
    weir.wait_until(lambda: receiver.requests and job.listed("waiting"), "a waiting message")
    weir.kill()
    stored = job.listed("waiting")
    assert stored[0] == 1
    job.heal()
    sandbox.run("weir", "run", *job.options, stdin=subprocess.DEVNULL, timeout=15)
    assert job.accepted() == stored


@pytest.mark.asan
def test_a_long_wait_is_spent_in_the_store_and_outlasts_a_kill(failing):
    weir = failing.start("--backoff", "10ms,2h")
    wait_for_waiting(failing, weir, 16)
    weir.kill()
    failing.heal()
    weir = failing.start()
    assert failing.listed("waiting") == list(range(5, 21))
    failing.command("waiting", "retry")
    assert "waiting" not in weir.wait().stderr
    assert failing.attempts_of(5) == [1, 2, 3]
    assert failing.accepted() == list(range(1, 21))


@pytest.mark.parametrize("log_format", ["text", "json"])
def test_a_stop_says_how_many_messages_it_leaves_waiting(failing, log_format):
    weir = failing.start("--backoff", "2h", "--log-format", log_format)
    wait_for_waiting(failing, weir, 16)
    notice, summary = weir.stop().stderr.splitlines()[-2:]
    assert "16 messages wait in the store, and the next run takes them" in notice
    assert "4 acked, 16 waiting, 1 failed attempt" in summary
    assert log_format == "text" or json.loads(summary)["waiting"] == 16


def from_sqs(fixture):
    queue = fixture("sqs").queue("orders.fifo")
    queue.send(*messages(1), group="g", attributes={"text": "é", "count": 7, "blob": b"\0\xff"})
    return queue.source, ["--poll-time", "1s"]


def from_pubsub(fixture):
    server = fixture("pubsub")
    server.longest_pull = 0.2
    subscription = server.subscription(ordered=True, counts_attempts=True)
    subscription.send(*messages(1), key="g", attributes={"text": "é", "empty": ""})
    return subscription.source, []


def from_kafka(fixture):
    topic = fixture("kafka").topic()
    topic.produce([f"g\t{messages(1)[0]}"], "-H", "trace=a b", "-H", "empty", keyed=True)
    return topic.source, QUICK


def from_table(fixture):
    database = fixture("database")
    database.execute("CREATE TABLE events (id bigserial PRIMARY KEY, account text, tenant text);"
                     "INSERT INTO events (account, tenant) VALUES ('g', 'é')")
    return database.url, ["--table", "events", "--key", "column:account",
                          "--limit-key", "column:tenant"]


def from_file(fixture):
    fixture("sandbox").write(files.INPUT, files.numbered(1))
    return files.INPUT, ["--key", "/n", "--follow"]


def lasting_part(request, source):
    """Leaves out what belongs to one delivery. Only SQS says when it was first received."""
    names = ["content-length", "weir-attempt", "x-aws-sqsd-receive-count", "deliveryAttempt",
             "ApproximateReceiveCount", "receiptHandle"]
    if source is not from_sqs:
        names += ["x-aws-sqsd-first-received-at", "ApproximateFirstReceiveTimestamp"]

    def lasting(members):
        return {name: value for name, value in members.items() if name not in names}

    return lasting(request.headers), json.loads(request.body, object_hook=lasting)


@pytest.mark.parametrize("source, envelope", [
    *((source, envelope) for source in (from_sqs, from_pubsub) for envelope in ENVELOPES),
    (from_kafka, "cloudevents"), (from_table, "raw"), (from_file, "raw")])
def test_a_message_that_has_waited_is_sent_as_it_was_at_first(sandbox, request, receiver, source,
                                                              envelope):
    address, options = source(request.getfixturevalue)
    job = Posting(sandbox, receiver, *options, "--envelope", envelope, "--store", "sqlite:weir.db",
                  "--backoff", "2h", "--retry-for", "1d", source=address)
    receiver.script(500)
    weir = job.start()
    wait_for_waiting(job, weir, 1)
    job.command("waiting", "retry")
    job.wait_for_accepted(weir, 1)
    assert "waiting" not in weir.stop().stderr.splitlines()[-1]
    first, second = receiver.requests
    assert lasting_part(second, source) == lasting_part(first, source)
    if envelope == "lambda":
        record, = second.json["Records"]
        assert record["receiptHandle"] == record["messageId"]
