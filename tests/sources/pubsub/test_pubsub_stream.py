"""What a stream's demand looks like on the wire to Pub/Sub."""

import time

import pytest

from harness import wait_until
from servers.pubsub import PULL, give, refuse
from streams import UNLIMITED, Stream

A_MOMENT = 0.3  # in which a pull that should not be made would be


@pytest.fixture
def orders(pubsub):
    pubsub.longest_pull = 0.2
    subscription = pubsub.subscription(deadline=600)
    subscription.send(*"abcdefgh")
    return subscription


def bodies(stream, count):
    return "".join(message.body for message in stream.take(count))


def assert_no_more(stream):
    stream.next(A_MOMENT, status="timeout")


def test_a_batch_of_none_is_refused(sandbox, orders):
    assert "batch" in Stream(sandbox, orders.source, status="invalid", batch=0).opened.error


@pytest.mark.asan
@pytest.mark.tsan
def test_each_demand_is_pulled_as_it_is_made_and_no_more(sandbox, pubsub, orders):
    stream = Stream(sandbox, orders.source)
    assert_no_more(stream)
    stream.request(1)
    assert bodies(stream, 1) == "a"
    stream.request(3)
    assert bodies(stream, 3) == "bcd"
    assert_no_more(stream)
    assert pubsub.asked() == [1, 3]
    stream.close()
    assert not orders.hidden()


@pytest.mark.parametrize("first, asked", [(give(1), [4, 3]), (give(0), [4, 4]),
                                          (refuse("DEADLINE_EXCEEDED"), [4, 4]),
                                          (refuse("UNAVAILABLE"), [4, 4])],
                         ids=["partial", "empty", "q11-deadline", "passing-error"])
def test_what_is_left_of_the_demand_is_pulled_again_unseen(sandbox, pubsub, orders, first, asked):
    pubsub.script(PULL, first)
    stream = Stream(sandbox, orders.source, poll_period="1h")
    stream.request(4)
    assert bodies(stream, 4) == "abcd"
    assert_no_more(stream)
    assert pubsub.asked() == asked
    stream.close()


@pytest.mark.asan
def test_a_refusal_is_told_once_and_reading_on_resumes_the_demand(sandbox, pubsub, orders):
    stream = Stream(sandbox, orders.source)
    stream.request(2)
    assert bodies(stream, 2) == "ab"
    pubsub.script(PULL, refuse("PERMISSION_DENIED"))
    stream.request(2)
    assert "roles/pubsub.subscriber" in stream.next(status="denied").error
    assert pubsub.asked() == [2, 2]
    assert bodies(stream, 2) == "cd"
    assert pubsub.asked() == [2, 2, 2]
    stream.close()


def test_an_error_that_persists_reaches_the_reader(sandbox, pubsub, orders):
    pubsub.always(PULL, refuse("UNAVAILABLE"))
    stream = Stream(sandbox, orders.source)
    stream.request(2)
    assert "UNAVAILABLE" in stream.next(status="io").error and len(pubsub.asked()) > 1
    pubsub.always(PULL, None)
    assert bodies(stream, 2) == "ab"
    stream.close()


def test_a_thousand_demands_of_one_are_not_a_thousand_pulls(sandbox, pubsub, orders):
    orders.send(*["x"] * 1200)
    pubsub.always(PULL, lambda call, serve: time.sleep(0.1) or serve())
    stream = Stream(sandbox, orders.source)
    for _ in range(1000):
        stream.request(1)
    stream.take(1000)
    assert_no_more(stream)
    assert sum(pubsub.asked()) == 1000 and len(pubsub.asked()) < 250
    stream.close()


def test_instant_empty_answers_do_not_make_it_spin(sandbox, pubsub, orders):
    pubsub.always(PULL, give(0))
    stream = Stream(sandbox, orders.source)
    stream.request(1)
    stream.next(1, status="timeout")
    stream.close()
    pulls = pubsub.calls(PULL)
    assert len(pulls) < 10 + 50 * (pulls[-1].began - pulls[0].began)


@pytest.mark.parametrize("options, most, answers",
                         [({}, 1000, [2, 2, 1]), ({"batch": 2}, 2, [2, 0, 1, 2, 1])])
def test_unlimited_demand_polls_each_period_for_all_it_may(
        sandbox, pubsub, orders, options, most, answers):
    for count in answers:
        pubsub.script(PULL, give(count))
    pubsub.always(PULL, give(0))
    stream = Stream(sandbox, orders.source, poll_period="200ms", **options)
    began = time.monotonic()
    stream.request(UNLIMITED)
    assert sorted(bodies(stream, sum(answers))) == list("abcdefgh"[:sum(answers)])
    stream.close()
    assert set(pubsub.asked()) == {most}
    for tick, call in enumerate(pubsub.calls(PULL)):
        assert call.began >= began + 0.2 * tick - 0.01


def test_unlimited_demand_hides_a_deadline_and_tells_a_failure(sandbox, pubsub, orders):
    for fault in (give(2), refuse("DEADLINE_EXCEEDED"), refuse("NOT_FOUND")):
        pubsub.script(PULL, fault)
    pubsub.always(PULL, give(0))
    stream = Stream(sandbox, orders.source, poll_period="200ms")
    stream.request(UNLIMITED)
    assert bodies(stream, 2) == "ab"
    assert "does not exist" in stream.next(status="not_found").error
    stream.close()


@pytest.mark.asan
@pytest.mark.tsan
def test_what_arrives_after_a_cancel_is_handed_back_unseen(sandbox, pubsub):
    orders = pubsub.subscription(deadline=600)
    stream = Stream(sandbox, orders.source, poll_time="20s")
    stream.request(10)
    wait_until(pubsub.open_polls)
    stream.cancel()
    late = orders.send(*"abcd")
    stream.next(status="closed")
    wait_until(lambda: all(message.changes for message in late))
    stream.close()
    assert [[seconds for _, seconds in message.changes] for message in late] == [[0]] * 4
    assert pubsub.asked() == [10]
