"""Bad messages end as dead letters, good ones do not, and a refusing receiver is left in peace."""

import itertools
import json
import time

import pytest

import files
from posting import Posting, messages
from servers.web import DROP, Reply
from streams import Stream


@pytest.mark.parametrize("every", [200, 10])
def test_scattered_bad_lines_become_dead_letters_however_many(sandbox, receiver, every):
    job = Posting(sandbox, receiver, "--backoff", "200ms", "--max-outage", "10s")
    job.write(2000)
    bad = list(range(1, 2000, every))
    job.answer(lambda message: 500 if message["n"] in bad else 200)
    job.run(status=3)
    assert job.listed("dead") == bad
    job.run()
    job.assert_each_once(2000, but=bad)


def test_a_clump_of_bad_messages_in_a_queue_is_crossed(sandbox, fauxqs, receiver):
    queue = fauxqs.queue()
    queue.send(*messages(35))
    job = Posting(sandbox, receiver, "--poll-time", "1s", source=queue.source)
    job.answer(lambda message: 500 if message["n"] <= 35 else 200)
    weir = job.start()
    weir.wait_for_output("looks like an outage")
    queue.send(*messages(1, first=36))
    job.wait_for_accepted(weir, 1)
    for n in range(37, 60):
        queue.send(*messages(1, first=n))
        job.wait_for_accepted(weir, n - 35)
    weir.stop()
    assert job.accepted() == list(range(36, 60)) and len(queue) == 35


def test_one_message_that_takes_down_each_lambda_batch_alone_goes_back(sandbox, sqs, receiver):
    queue = sqs.queue()
    sent = queue.send("0", "1", "2", "bad", *map(str, range(3, 200)))
    receiver.answer = lambda request: (
        502 if "bad" in [record["body"] for record in request.json["Records"]] else 200)
    weir = Posting(sandbox, receiver, "--envelope", "lambda", "--poll-time", "1s",
                   source=queue.source).start()
    bad = sent.pop(3)

    def has_come_again():
        sent.extend(queue.send(str(len(sent))))
        return len(bad.receives) > 1

    weir.wait_until(has_come_again, "the bad message to go back")
    weir.wait_until(lambda: len(queue) == 1, "the good messages")
    sqs.hurry()
    weir.stop()
    assert sorted(map(int, queue.deleted)) == list(range(len(sent)))
    assert {len(message.receives) for message in sent} == {1}


def test_refused_credentials_make_no_dead_letters_though_few_keys_can_be_tried(sandbox, receiver):
    job = Posting(sandbox, receiver, "--key", "/key", "--backoff", "10ms", "--attempts", 3)
    job.write(300, key=lambda n: n % 3)
    receiver.script(*[401] * 20)
    job.run()
    job.assert_each_once(300)


def test_a_message_that_crashes_the_receiver_takes_no_neighbour_with_it(sandbox, receiver):
    job = Posting(sandbox, receiver, "--backoff", "50ms", "--attempts", 2)
    job.write(8)
    crashes = []

    def work(message):
        before = len(crashes)
        if message["n"] == 1:
            while len(receiver.requests) < 8:
                time.sleep(0.01)
            time.sleep(0.1)
            crashes.append(message)
            receiver.drop_connections()
        else:
            time.sleep(0.5)
        return DROP if len(crashes) > before else 200

    job.answer(work)
    job.run(status=3)
    assert job.listed("dead") == [1]
    job.assert_each_once(8, but=[1])


def test_a_receiver_that_throttles_every_key_is_left_in_peace(sandbox, receiver):
    job = Posting(sandbox, receiver, "--key", "/n", "--key-rate", "5/s", "--max-outage", "3s")
    job.write(2000)
    receiver.answer = 429
    assert "max-outage" in job.run(status=1).stderr
    assert len(receiver.requests) < 100
    assert job.listed("dead") == []


def test_a_line_that_is_always_throttled_waits_alone_after_two_pauses(sandbox, receiver):
    job = Posting(sandbox, receiver, "--follow", "--poll-period", "20ms")
    job.write(2000)
    waits = itertools.chain([1, 1], itertools.repeat(3600))
    job.answer(lambda message: Reply(429, headers={"Retry-After": next(waits)})
               if message["n"] == 1 else 200)
    weir = job.start()
    weir.wait_until(lambda: [r.status for r in job.requests_of(1)] == [429] * 3, "three refusals")
    files.append(sandbox, files.numbered(1000, 2001))
    job.wait_for_accepted(weir, 2999)
    weir.stop()
    job.assert_each_once(3000, but=[1])


def test_where_nothing_can_tell_the_error_names_the_lines_and_its_remedy_works(sandbox, receiver):
    job = Posting(sandbox, receiver, "--backoff", "300ms", "--attempts", 3, "--concurrency", 1)
    job.write(120)
    job.answer(lambda message: Reply(500, b"no such order") if message["n"] > 100 else 200)
    error = job.run("--max-outage", "2s", status=1).stderr.partition("error: ")[2]
    assert "no such order" in error and "line 101" in error and "outage-after to never" in error
    assert job.listed("dead") == []
    job.run("--outage-after", "never", status=3)
    assert job.listed("dead") == list(range(101, 121))
    job.assert_each_once(100)


def read_stream(sandbox, backoff, verdict_of):
    """Returns the numbers that were acknowledged, and those of the dead letters."""
    stream = Stream(sandbox, files.INPUT, backoff=backoff, attempts=3)
    stream.request(1)
    acked = []
    while (message := stream.next(status=None)).status == "ok":
        n = json.loads(message.body)["n"]
        verdict = verdict_of(n)
        stream.settle(message, verdict)
        stream.call("request", 1, status=None)
        if verdict == "ack":
            acked.append(n)
    assert message.status == "closed"
    stream.close()
    letters = files.dead_letters(sandbox, "--store", "sqlite:weir.db")
    return sorted(acked), sorted(files.numbers(letter["body"] for letter in letters))


def test_a_streams_scattered_bad_lines_become_dead_letters(sandbox):
    """The good lines are done before the first retry, so only bad ones are left."""
    sandbox.write(files.INPUT, files.numbered(1200))
    acked, dead = read_stream(sandbox, "1s", lambda n: "retry" if n % 40 == 1 else "ack")
    assert dead == list(range(1, 1201, 40))
    assert acked == [n for n in range(1, 1201) if n % 40 != 1]


def test_a_streams_outage_makes_no_dead_letters(sandbox):
    sandbox.write(files.INPUT, files.numbered(12))
    tries = itertools.count()
    acked, dead = read_stream(sandbox, "200ms", lambda n: "retry" if next(tries) < 40 else "ack")
    assert (acked, dead) == (list(range(1, 13)), [])
