"""One result for each message, from every source and in every store.

RESULT_ROWS=100000 RESULT_KILLS=30 makes the export's test a long trial, and -s shows its figures.
"""

import bisect
import gzip
import json
import os
import random
import time

import pytest

from each_source import SOURCES
from events import numbers_of, up_to
from posting import Posting
from servers.sqs import DELETE, refuse
from servers.web import HANG, Reply
from tables import db  # noqa: F401

OUT = "out.jsonl"
ROWS = int(os.environ.get("RESULT_ROWS", 3000))
KILLS = int(os.environ.get("RESULT_KILLS", 5))
SLOTS = 10


def doubling(request):
    return Reply(200, {"double": 2 * request.json["n"]})


def saved_numbers(sandbox):
    lines = [json.loads(line) for line in sandbox.lines(OUT)]
    assert all(line["result"] == {"double": 2 * line["input"]["n"]} for line in lines)
    return sorted(line["input"]["n"] for line in lines)


@pytest.fixture
def lease():
    return 2


@pytest.mark.parametrize("kind", SOURCES)
def test_each_message_has_one_result_after_a_kill_and_a_retry(sandbox, request, receiver, kind):
    source = SOURCES[kind](sandbox, request)
    options = [*source.options, "--store", "sqlite:weir.db", "--sink", receiver.url,
               "--results", OUT, "--max-in-flight", 40, "--concurrency", 4]
    if kind.startswith("rabbitmq"):
        assert "set id-from" in sandbox.run("weir", "run", *options, status=2).stderr
        options += ["--id-from", "/n"]
    stuck, bad, count = 31, 100, 100
    receiver.answer = lambda r: {stuck: HANG, bad: 400}.get(r.json["n"], doubling(r))
    source.send(count)
    weir = sandbox.start("weir", "run", *options)
    weir.wait_until(lambda: stuck in numbers_of(receiver.bodies()) and sandbox.lines(OUT))
    weir.kill()

    receiver.answer = lambda r: 400 if r.json["n"] == bad else doubling(r)
    weir = sandbox.start("weir", "run", *options)
    weir.wait_until(lambda: len(set(saved_numbers(sandbox))) == count - 1, "every result")
    weir.wait_until(lambda: sandbox.run("weir", "dead", "list", *options).stdout, "the letter")
    weir.stop()
    assert saved_numbers(sandbox) == up_to(count - 1)

    receiver.answer = doubling
    sandbox.run("weir", "dead", "retry", *options)
    assert saved_numbers(sandbox) == up_to(count)


def test_a_message_that_the_broker_sends_again_has_one_result(sandbox, sqs, receiver):
    queue = sqs.queue("events", visibility=1)
    queue.send('{"n": 1}')

    def answer_and_fail_deletes(request):
        sqs.always(DELETE, refuse("ServiceUnavailable", 503))
        return doubling(request)

    receiver.script(answer_and_fail_deletes)
    receiver.answer = doubling
    options = ["--source", queue.source, "--poll-time", "1s", "--store", "sqlite:weir.db",
               "--sink", receiver.url, "--results", OUT]
    weir = sandbox.start("weir", "run", *options)
    weir.wait_until(lambda: sandbox.lines(OUT))
    weir.kill()

    sqs.always(DELETE, None)
    weir = sandbox.start("weir", "run", *options)
    weir.wait_until(lambda: queue.deleted)
    weir.stop()
    assert saved_numbers(sandbox) == [1]


@pytest.mark.asan
@pytest.mark.tsan
@pytest.mark.parametrize("place", ["file", "sql"])
def test_waiting_messages_and_their_keys_have_one_result_each(sandbox, db, receiver,  # noqa: F811
                                                              place):
    insert = "sql:INSERT INTO answers VALUES (:id, :body, :result)"
    posting = Posting(sandbox, receiver, "--store", db.url, "--key", "/key", "--backoff", "1h",
                      "--claim-timeout", "3s", "--results", OUT if place == "file" else insert,
                      "--setup", "CREATE TABLE IF NOT EXISTS answers (id text, body text,"
                      " result text CHECK (result LIKE '%double%'))")
    posting.write(60, key=lambda n: n % 3)
    receiver.answer = lambda request: 500 if request.json["n"] == 7 else doubling(request)
    weir = posting.start()
    weir.wait_until(lambda: len(receiver.accepted()) == 42 and len(posting.listed("waiting")) == 18)
    weir.stop()

    receiver.answer = lambda r: Reply(200, b"oops") if r.json["n"] == 58 else doubling(r)
    posting.command("waiting", "retry", "--all")
    weir = posting.run(status=0 if place == "file" else 3)
    posting.assert_each_once(60)
    if place == "file":
        rows = [(line["input"], line["result"]) for line in map(json.loads, sandbox.lines(OUT))]
        rows.remove(({"n": 58, "key": 1}, "oops"))
    else:
        rows = [tuple(map(json.loads, row))
                for row in db.execute("SELECT body, result FROM answers")]
        assert "it was delivered, but its result cannot be saved" in weir.stderr
        assert posting.listed("dead") == [58]
    assert sorted((body["n"], result["double"]) for body, result in rows) == [
        (n, 2 * n) for n in up_to(60) if n != 58]


def busiest(times, span):
    return max(bisect.bisect(times, at + span) - index for index, at in enumerate(times))


@pytest.mark.deadline(900)
def test_an_export_has_every_result_once_through_kills(sandbox, receiver):
    text = "n,text\n" + "".join(f'{n},"row {n}, ""quoted""\nover two lines"\n' for n in up_to(ROWS))
    sandbox.write("rows.csv.gz", gzip.compress(text.encode()))
    receiver.answer = lambda request: Reply(200, {"echo": request.json["prompt"]})
    command = ["weir", "run", "--source", "rows.csv.gz", "--sink", receiver.url, "--results", OUT,
               "--body", '{"prompt": "Classify: {{/text}}"}', "--concurrency", SLOTS]
    kills = []
    for after in sorted(random.Random(1).sample(range(ROWS * 4 // 5), KILLS)):
        weir = sandbox.start(*command, "--header", f"Run: {len(kills)}")
        before = len(receiver.requests)
        weir.wait_until(lambda: len(receiver.requests) > max(after, before) or not weir.running)
        weir.popen.kill()
        kills.append(time.monotonic())
        weir.wait(status=None)
    sandbox.run(*command, "--header", f"Run: {KILLS}", timeout=800)

    lines = [json.loads(line) for line in sandbox.lines(OUT)]
    assert sorted(int(line["input"]["n"]) for line in lines) == up_to(ROWS)
    assert all(line["result"] == {"echo": f'Classify: row {line["input"]["n"]}, "quoted"\n'
                                          "over two lines"} for line in lines)

    last_run = {}
    runs = [[] for _ in range(KILLS + 1)]
    for request in receiver.requests:
        run = int(request.headers["run"])
        runs[run].append(request)
        last_run[request.body] = max(run, last_run.get(request.body, 0))
    for run, killed in enumerate(kills):
        twice = [request for request in runs[run] if last_run[request.body] > run]
        recent = sum((request.ended or killed) > killed - 0.1 for request in runs[run])
        print(f"kill {run}: {len(twice)} paid twice; {recent} in flight or in the last 100 ms")
        # A busy machine may hold up a write, or a request on its way, for any length of time.
        began = sorted(request.began for request in runs[run])
        assert not twice or len(twice) <= busiest(began, 0.1) + 2 * SLOTS
