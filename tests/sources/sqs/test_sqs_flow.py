"""Polls, leases, order and stopping, as SQS sees them.

Slow handlers wait for the test and not for a clock, so what is asserted is order and counts.
"""

import signal
import subprocess
import threading
import time

import pytest

from harness import PATIENCE
from servers.sqs import CHANGE, DELETE, RECEIVE, cut_short, fail_entries, refuse, silence


@pytest.fixture
def start(sandbox, receiver):
    def run(queue, *options):
        return sandbox.start("weir", "run", "--source", queue.source, "--sink", receiver.url,
                             "--poll-time", "1s", *options)

    return run


@pytest.fixture
def hold(receiver):
    """hold(prefix) keeps those deliveries running until the event that it returns is set."""
    event = threading.Event()

    def holding(prefix=""):
        def answer(request):
            if request.body.decode().startswith(prefix):
                event.wait(PATIENCE)
            return 200

        receiver.answer = answer
        return event

    yield holding
    event.set()


def numbered(prefix, count):
    return [f"{prefix}{number}" for number in range(count)]


def finish(weir, queue, status=0):
    weir.wait_until(lambda: len(queue) == 0, "the queue to be empty")
    queue.server.hurry()
    return weir.stop(status)


def await_empty_polls(weir, sqs, count=1):
    since = time.monotonic()
    weir.wait_until(lambda: count <= sum(call.began > since and bool(call.ended) and not call.bodies
                                         for call in sqs.calls(RECEIVE)), "empty polls")


def sizes(sqs):
    return [call.request["MaxNumberOfMessages"] for call in sqs.calls(RECEIVE)]


def test_a_long_message_and_an_empty_poll_do_not_slow_what_follows(sqs, start, hold):
    queue, release = sqs.queue(), hold("long")
    queue.send("long")
    weir = start(queue, "--concurrency", 20)
    await_empty_polls(weir, sqs)
    queue.send(*numbered("quick", 50))
    weir.wait_until(lambda: len(queue.deleted) == 50, "the quick ones")
    assert queue.hidden() == ["long"]
    release.set()
    finish(weir, queue)


def test_no_batch_waits_for_its_slowest_message(sqs, start, hold):
    queue, release = sqs.queue(), hold("long")
    queue.send("long", *numbered("quick", 90))
    weir = start(queue, "--concurrency", 10)
    weir.wait_until(lambda: len(queue.deleted) == 90, "the quick ones")
    release.set()
    finish(weir, queue)
    assert queue.deleted[-1] == "long"


def test_messages_that_cannot_be_decoded_are_kept_and_use_up_no_permit(sqs, start, receiver):
    queue = sqs.queue()
    bad = queue.send(*numbered("bad", 15), spoil={"Body": None})
    queue.send(*numbered("good", 5))
    weir = start(queue, "--max-in-flight", 10, "--backoff", "10min..10min")
    weir.wait_until(lambda: len(queue.deleted) == 5 and all(m.changes for m in bad), "all 20")
    await_empty_polls(weir, sqs)
    assert sizes(sqs)[-1] == 10
    weir.stop()
    assert sorted(receiver.bodies()) == numbered("good", 5) and len(queue) == 15


class Gated:
    def __init__(self, sandbox, queue, limit):
        self.process = sandbox.start("sqs_gated", queue.source, limit, stdin=subprocess.PIPE)

    def set(self, limit):
        self.process.popen.stdin.write(b"%d\n" % limit)
        self.process.popen.stdin.flush()
        self.process.wait_for_output(f"^limit {limit}$")

    def end(self):
        self.process.popen.stdin.close()
        self.process.wait()


def test_a_users_gate_sizes_stops_and_restarts_the_fetches(sandbox, sqs):
    queue = sqs.queue()
    gated = Gated(sandbox, queue, 5)
    gated.process.wait_until(sqs.open_polls, "a poll")
    gated.set(0)
    gated.process.wait_for_output("^refused$")
    gated.process.wait_until(lambda: not sqs.open_polls(), "the poll to end")
    before = sizes(sqs)
    queue.send("one", "two", "three")
    time.sleep(0.3)
    assert sizes(sqs) == before and set(before) == {5}
    gated.set(2)
    gated.process.wait_until(lambda: len(queue.hidden()) == 3, "all three to be fetched")
    assert max(sizes(sqs)[len(before):]) == 2
    gated.end()


def test_a_refusal_behind_the_throughput_gate_does_not_end_polling(sandbox, sqs):
    queue = sqs.queue()
    queue.send("one")
    gated = Gated(sandbox, queue, 0)
    gated.process.wait_for_output("^refused$")
    assert sizes(sqs) == []
    gated.set(10)
    gated.process.wait_until(queue.hidden, "a fetch")
    gated.end()


def test_a_full_first_poll_is_followed_by_more_before_any_handler_ends(
    sqs, start, hold, receiver
):
    queue, release = sqs.queue(), hold()
    queue.send(*numbered("m", 50))
    weir = start(queue, "--concurrency", 50, "--batch", 25)
    weir.wait_until(lambda: len(receiver.requests) == 50, "all 50 to be running")
    release.set()
    finish(weir, queue)
    assert max(sizes(sqs)) == 10


def test_a_rate_holds_back_the_fetch_so_that_each_message_is_received_once(sqs, start, receiver):
    queue = sqs.queue(visibility=2)
    queue.send(*numbered("m", 500))
    began = time.monotonic()
    finish(start(queue, "--rate", "200/s burst 1", "--concurrency", 300), queue)
    assert queue.receive_counts() == [1] * 500 and len(receiver.requests) == 500
    assert receiver.requests[-1].began - began >= 499 / 200
    assert queue.messages[-1].receives[0] > receiver.requests[300].began


def test_idle_polls_earn_no_credit_for_a_flood(sqs, start, receiver):
    queue = sqs.queue()
    weir = start(queue, "--rate", "40/s burst 10", "--concurrency", 100,
                 "--mode", "fixed-high-throughput")
    await_empty_polls(weir, sqs, 2)
    flooded = time.monotonic()
    queue.send(*numbered("m", 60))
    finish(weir, queue)
    for count, began in enumerate(sorted(request.began for request in receiver.requests), 1):
        assert count <= 10 + 40 * (began - flooded)


@pytest.mark.parametrize("mode, polls", [
    ("auto", 1), ("always-poll-max-messages", 1), ("fixed-high-throughput", 3),
])
def test_an_idle_queue_has_the_polls_of_its_mode_open(sqs, start, mode, polls):
    queue = sqs.queue()
    queue.send(*numbered("m", 25))
    weir = start(queue, "--mode", mode, "--concurrency", 30, "--max-in-flight", 30)
    weir.wait_until(lambda: len(queue) == 0, "the queue to be empty")
    await_empty_polls(weir, sqs)
    idle = time.monotonic()
    await_empty_polls(weir, sqs, polls)
    weir.stop()
    assert sqs.most_open_polls(since=idle) == polls
    assert {call.request["WaitTimeSeconds"] for call in sqs.calls(RECEIVE)} == {1}


@pytest.mark.parametrize("mode, asked", [("auto", [10, 5]), ("always-poll-max-messages", [10])])
def test_only_auto_polls_for_part_of_a_batch(sqs, start, hold, receiver, mode, asked):
    queue, release = sqs.queue(visibility=2), hold()
    (first, *_) = queue.send(*numbered("m", 20))
    weir = start(queue, "--mode", mode, "--concurrency", 15, "--max-in-flight", 15)
    weir.wait_until(lambda: first.changes and len(receiver.requests) == sum(asked), "a renewal")
    assert sizes(sqs) == asked
    release.set()
    finish(weir, queue)


@pytest.mark.asan
def test_one_message_twice_in_a_reply_is_settled_under_two_entry_ids(sqs, start):
    queue = sqs.queue()
    queue.send("one")

    def twice(call, serve):
        (earlier,) = serve()["Messages"]
        queue.expire_leases()
        return {"Messages": [earlier, *serve()["Messages"]]}

    sqs.script(RECEIVE, twice)
    finish(start(queue), queue)
    handles = {e["ReceiptHandle"] for call in sqs.calls(DELETE) for e in call.request["Entries"]}
    assert len(handles) == 2 and {call.status for call in sqs.calls(DELETE)} == {200}


@pytest.mark.asan
@pytest.mark.parametrize("fault", [
    fail_entries("InternalError", False, lambda index: index % 2 == 0),
    fail_entries("RequestThrottled", True),
    lambda call, serve: {"Successful": [{"Id": "77"}], "Failed": [{"Id": "x"}]},
    refuse("ServiceUnavailable", 503),
    cut_short,
], ids=["server", "throttled", "unmentioned", "whole", "cut"])
def test_deletes_that_fail_for_now_are_retried(sqs, start, receiver, fault):
    queue = sqs.queue()
    queue.send(*numbered("m", 10))
    sqs.script(DELETE, fault)
    weir = finish(start(queue), queue)
    assert len(receiver.requests) == 10 and len(sqs.calls(DELETE)) > 1
    assert "not acknowledged" not in weir.stderr


def test_a_delete_that_fails_for_good_is_reported_and_not_retried(sqs, start):
    queue = sqs.queue()
    queue.send(*numbered("m", 10))
    sqs.script(DELETE, fail_entries("ReceiptHandleIsInvalid", True, lambda index: index == 0))
    weir = start(queue, "--poll-time", 0)
    weir.wait_for_output("not acknowledged.*ReceiptHandleIsInvalid")
    weir.wait_until(lambda: len(queue) == 1, "the other nine")
    (left,) = [message for message in queue.messages if message.body not in queue.deleted]
    assert left.id in weir.stop().stderr and len(queue) == 1


def test_a_stop_confirms_every_acknowledgement(sqs, start, hold, receiver):
    queue, release = sqs.queue(), hold()
    queue.send(*numbered("m", 15))
    sqs.latency = 0.1
    weir = start(queue, "--concurrency", 15, "--max-in-flight", 15)
    weir.wait_until(lambda: len(receiver.requests) == 15, "all 15 to be running")
    release.set()
    weir.stop()
    assert len(queue.deleted) == 15


@pytest.mark.asan
def test_a_stop_says_how_many_acknowledgements_it_could_not_confirm(sqs, start, receiver):
    queue = sqs.queue()
    queue.send(*numbered("m", 15))
    sqs.script(DELETE, refuse("InternalError", 500), times=1000)
    weir = start(queue, "--concurrency", 15, "--stop-timeout", "1s")
    weir.wait_until(lambda: len(receiver.accepted()) == 15, "all 15 to be handled")
    assert "15 acknowledgements" in weir.stop(1).stderr


@pytest.mark.asan
def test_what_a_poll_brings_after_a_stop_is_handed_back(sqs, start, receiver):
    queue = sqs.queue()
    weir = start(queue, "--poll-time", "20s")
    weir.wait_until(sqs.open_polls, "a poll")
    weir.signal(signal.SIGTERM)
    weir.wait_for_output("stopping")
    (message,) = queue.send("late")
    weir.wait()
    assert (receiver.requests, queue.hidden(), len(message.receives)) == ([], [], 1)


@pytest.mark.asan
def test_a_second_signal_abandons_an_open_poll(sqs, start):
    sqs.script(RECEIVE, silence)
    weir = start(sqs.queue(), "--poll-time", "20s", "--stop-timeout", "1h")
    weir.wait_until(sqs.open_polls, "a poll")
    weir.signal(signal.SIGTERM)
    weir.wait_for_output("stopping")
    assert weir.stop(None, timeout=15).returncode in (0, 1)


def test_a_silent_server_costs_a_time_out_and_a_connection(sqs, start):
    queue = sqs.queue()
    queue.send("one")
    sqs.script(RECEIVE, silence)
    weir = finish(start(queue, "--poll-time", 0, "--max-in-flight", 10), queue)
    silent, second = sqs.calls(RECEIVE)[:2]
    assert "timed out" in weir.stderr
    assert second.connection != silent.connection and second.request["MaxNumberOfMessages"] == 10


def test_fifo_groups_run_side_by_side_and_each_in_order(sqs, start, receiver):
    queue = sqs.queue("orders.fifo")
    queue.send("a1", "a2", "a3", group="a")
    queue.send("b1", "b2", group="b")
    both = threading.Barrier(2, timeout=PATIENCE)
    receiver.answer = lambda request: 200 if request.body == b"a3" or both.wait() >= 0 else 500
    finish(start(queue), queue)
    assert len(sqs.calls(RECEIVE)[0].bodies) == 5
    done = {request.body.decode(): request for request in receiver.requests}
    for earlier, later in [("a1", "a2"), ("a2", "a3"), ("b1", "b2")]:
        assert done[earlier].ended <= done[later].began


@pytest.mark.asan
def test_a_fifo_group_keeps_its_order_through_a_failure_and_a_hand_back(sqs, start, receiver):
    queue = sqs.queue("orders.fifo")
    queue.send("a1", "a2", "a3", group="a")
    queue.send("b1", "b2", group="b")
    receiver.answer = lambda r: 500 if (r.body, r.headers["weir-attempt"]) == (b"a2", "1") else 200
    finish(start(queue, "--backoff", "1s..1s"), queue)
    assert [body for body in receiver.bodies() if body < "b"] == ["a1", "a2", "a2", "a3"]
    assert queue.receive_counts() == [1, 2, 2, 1, 1]


def test_a_fifo_receive_whose_answer_is_lost_is_repeated_at_once(sqs, start):
    queue = sqs.queue("orders.fifo", visibility=3600)
    queue.send("a1", "a2", group="a")
    sqs.script(RECEIVE, cut_short)
    weir = start(queue, "--poll-time", 0)
    weir.wait_until(lambda: len(sqs.calls(RECEIVE)) > 3, "later polls")
    finish(weir, queue)
    first, *others = [call.request["ReceiveRequestAttemptId"] for call in sqs.calls(RECEIVE)]
    assert others[0] == first and len(set(others)) == len(others)


def test_a_group_on_a_standard_queue_implies_no_order(sqs, start, hold, receiver):
    queue, release = sqs.queue(), hold()
    queue.send(*numbered("m", 5), group="tenant")
    weir = start(queue)
    weir.wait_until(lambda: len(receiver.requests) == 5, "all five to be running")
    release.set()
    finish(weir, queue)
    assert {request.headers["weir-key"] for request in receiver.requests} == {"tenant"}


def test_held_messages_are_renewed_in_batches_and_never_for_less(sqs, start, hold):
    queue, release = sqs.queue(visibility=4), hold()
    messages = queue.send(*numbered("m", 300))
    weir = start(queue, "--concurrency", 5, "--max-in-flight", 300)
    weir.wait_until(lambda: all(len(m.changes) >= 2 for m in messages), "two renewals of each")
    renewals = sqs.calls(CHANGE)
    release.set()
    finish(weir, queue)
    assert queue.receive_counts() == [1] * 300
    assert {seconds for message in messages for _, seconds in message.changes} == {4}
    assert sum(len(call.request["Entries"]) for call in renewals) >= 8 * len(renewals)


def test_a_lease_is_renewed_until_its_delete_is_confirmed(sqs, start, receiver):
    queue = sqs.queue(visibility=3)
    (message,) = queue.send("one")
    failing = refuse("InternalError", 500)
    sqs.script(DELETE, lambda c, serve: serve() if message.changes else failing(c, serve), 100)
    finish(start(queue), queue)
    assert len(message.receives) == len(receiver.requests) == 1


def test_a_renewal_that_hangs_is_sent_again_within_the_lease(sqs, start, hold):
    queue, release = sqs.queue(visibility=8), hold()
    (message,) = queue.send("one")
    sqs.script(CHANGE, silence)
    weir = start(queue)
    weir.wait_until(lambda: message.changes or len(message.receives) > 1, "the lease's fate")
    release.set()
    finish(weir, queue)
    assert len(message.receives) == 1


def test_no_late_renewal_overrides_the_delay_of_a_hand_back(sqs, start, receiver):
    queue = sqs.queue(visibility=4)
    (message,) = queue.send("one")
    renewing = threading.Event()

    def slowly(call, serve):
        renewing.set()
        time.sleep(0.5)
        return serve()

    sqs.script(CHANGE, slowly)
    receiver.answer = lambda request: renewing.wait(PATIENCE) and 500
    weir = start(queue, "--backoff", "10min..10min")
    weir.wait_until(lambda: len(message.changes) == 2, "the renewal and the hand-back")
    weir.stop()
    assert [seconds for _, seconds in message.changes] == [4, 600]


def test_nothing_asks_past_twelve_hours_from_receipt(sqs, start, receiver):
    queue = sqs.queue(visibility=43200)
    (message,) = queue.send("one")
    receiver.answer = 500
    weir = start(queue, "--backoff", "24h..24h", "--poll-time", 0)
    weir.wait_until(lambda: message.changes, "a hand-back that SQS accepts")
    weir.stop()
    assert 43000 < message.changes[0][1] < 43200


@pytest.mark.asan
def test_the_lost_lease_of_a_hung_handler_is_reported_once(sqs, start, hold):
    queue, release = sqs.queue(visibility=2), hold()
    queue.send("one")
    sqs.script(CHANGE, fail_entries("InvalidParameterValue", True))
    weir = start(queue, "--concurrency", 1, "--max-in-flight", 1)
    weir.wait_until(lambda: sqs.calls(CHANGE) and not queue.hidden(), "the lease to run out")
    assert len(sqs.calls(CHANGE)) == 1
    release.set()
    assert finish(weir, queue).stderr.count("lost its lease") == 1


@pytest.mark.asan
@pytest.mark.tsan
def test_a_stop_in_mid_run_leaves_nothing_hidden_and_nothing_undeleted(sqs, start, receiver):
    queue = sqs.queue(visibility=300)
    queue.send(*numbered("m", 5000))
    sqs.latency = 0.01
    receiver.answer = lambda request: time.sleep(0.02) or 200
    weir = start(queue, "--concurrency", 20)
    weir.wait_until(lambda: len(queue.deleted) > 200, "the run to be under way")
    weir.stop()
    assert len(queue) > 0 and queue.hidden() == []
    assert sorted(receiver.bodies()) == sorted(queue.deleted)
