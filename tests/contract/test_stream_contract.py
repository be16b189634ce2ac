"""One suite for weir_stream, on a file, SQS and Pub/Sub alike. Bodies are the numbers from 1."""

import time

import pytest

from files import append
from harness import PATIENCE, wait_until
from servers import pubsub as scripted_pubsub
from servers import sqs as scripted_sqs
from streams import UNLIMITED, Stream
from tables import Sqlite, create

pytestmark = pytest.mark.tsan

MOMENT = 0.15  # long enough for what must not happen to have happened


class Feed:
    """A source that a test can add to. left() is what a later reader would be given."""

    def __init__(self, sandbox, source, **options):
        self.sandbox, self.source, self.options, self.sent = sandbox, source, options, 0

    def send(self, count):
        self.put([str(self.sent + n + 1) for n in range(count)])
        self.sent += count

    def open(self, count=0, **options):
        self.send(count)
        return Stream(self.sandbox, self.source, **{**self.options, **options})


class FileFeed(Feed):
    def __init__(self, sandbox):
        super().__init__(sandbox, "feed", follow="true", store="sqlite:weir.db")
        sandbox.write("feed", "")

    def put(self, bodies):
        append(self.sandbox, "".join(body + "\n" for body in bodies), "feed")

    def left(self):
        stream, bodies = self.open(follow="false"), []
        stream.request(UNLIMITED)
        while (message := stream.next(status=None)).status == "ok":
            bodies.append(int(message.body))
        stream.close()
        return bodies


class QueueFeed(Feed):
    def __init__(self, sandbox, server, queue, fetch, denial):
        super().__init__(sandbox, queue.source, poll_time="1s")
        self.server, self.queue, self.fetch, self.denial = server, queue, fetch, denial

    def put(self, bodies):
        self.queue.send(*bodies)

    def left(self):
        assert not self.queue.hidden()
        done = self.queue.deleted if hasattr(self.queue, "deleted") else self.queue.acked
        return sorted(set(range(1, self.sent + 1)) - set(map(int, done)))


class OutboxFeed(Feed):
    def __init__(self, sandbox):
        self.db = Sqlite(sandbox.path / "app.db")
        super().__init__(sandbox, self.db.url, table="events", consume="delete", poll_period="20ms")
        create(self.db)

    def put(self, bodies):
        self.db.execute("".join(f"INSERT INTO events (body) VALUES ({body});" for body in bodies))

    def left(self):
        return [int(body) for body, in self.db.execute("SELECT body FROM events ORDER BY id")]


@pytest.fixture
def outbox_feed(sandbox):
    return OutboxFeed(sandbox)


@pytest.fixture
def file_feed(sandbox):
    return FileFeed(sandbox)


@pytest.fixture
def sqs_feed(sandbox, sqs):
    return QueueFeed(sandbox, sqs, sqs.queue(visibility=2), scripted_sqs.RECEIVE,
                     scripted_sqs.refuse("AccessDenied", 403))


@pytest.fixture
def pubsub_feed(sandbox, pubsub):
    return QueueFeed(sandbox, pubsub, pubsub.subscription(deadline=2), scripted_pubsub.PULL,
                     scripted_pubsub.refuse("PERMISSION_DENIED"))


@pytest.fixture(params=["file", "sqs", "pubsub", "outbox"])
def feed(request):
    return request.getfixturevalue(f"{request.param}_feed")


@pytest.fixture(params=["sqs", "pubsub"])
def queue_feed(request):
    return request.getfixturevalue(f"{request.param}_feed")


def bodies(messages):
    return sorted(int(message.body) for message in messages)


@pytest.mark.asan
def test_nothing_is_fetched_before_demand_nor_beyond_it(feed):
    stream = feed.open(30)
    stream.next(MOMENT, status="timeout")
    assert stream.stats().fetches == 0
    stream.request(1)
    stream.request(3)
    messages = stream.take(4)
    for message in messages:
        stream.settle(message)
    stream.next(MOMENT, status="timeout")
    assert bodies(messages) == [1, 2, 3, 4] and stream.stats().fetched == 4
    stream.close()
    assert feed.left() == list(range(5, 31))


def test_what_is_there_comes_at_once_and_the_rest_when_it_arrives(feed):
    stream = feed.open(2)
    stream.request(5)
    assert bodies(stream.take(2)) == [1, 2]
    feed.send(9)
    assert len(set(bodies(stream.take(3)))) == 3 and stream.stats().fetched == 5


def test_a_thousand_requests_of_one_are_not_a_thousand_calls(feed):
    stream = feed.open()
    for _ in range(1000):
        stream.request(1)
    feed.send(1000)
    assert bodies(stream.take(1000)) == list(range(1, 1001))
    assert stream.stats().fetches < 400


def test_unlimited_demand_keeps_polling_and_stays_unlimited(feed):
    stream = feed.open(25, poll_period="20ms")
    stream.request(UNLIMITED)
    stream.request(2)
    assert bodies(stream.take(25)) == list(range(1, 26))
    feed.send(5)
    assert bodies(stream.take(5)) == list(range(26, 31))


def test_max_bytes_bounds_unlimited_demand(feed):
    stream = feed.open(3000, max_bytes="1KiB", batch=10, poll_period="1ms")
    stream.request(UNLIMITED)
    first = stream.next()
    time.sleep(MOMENT)
    assert stream.stats().fetched < 500
    stream.settle(first)
    for _ in range(100):
        stream.settle(stream.next())


@pytest.mark.parametrize("limit", [{"max_in_flight": 3}, {"rate": "1/h burst 3"}], ids=str)
def test_a_limit_that_was_asked_for_applies(feed, limit):
    stream = feed.open(20, **limit)
    stream.request(20)
    messages = stream.take(3)
    stream.next(MOMENT, status="timeout")
    if "max_in_flight" in limit:
        stream.settle(messages[1])
        assert bodies([stream.next()]) == [4]


@pytest.mark.asan
def test_settling_in_any_order_loses_nothing(feed):
    stream = feed.open(6)
    stream.request(6)
    messages = {int(message.body): message for message in stream.take(6)}
    for n in (5, 2, 1, 4):
        stream.settle(messages[n])
    stream.close()
    assert feed.left() == [3, 6]


def test_threads_share_a_stream(feed):
    stream = feed.open(200)
    assert sorted(map(int, stream.call("share", 6, 200).bodies)) == list(range(1, 201))
    stream.close()
    assert feed.left() == []


@pytest.mark.parametrize("verdict", ["retry", "busy", "nonsense"])
def test_a_message_that_failed_comes_again_when_there_is_demand(feed, verdict):
    stream = feed.open(1, attempts=3, backoff="1ms")
    stream.request(1)
    first = stream.next()
    stream.settle(first, verdict)
    stream.next(MOMENT, status="timeout")
    stream.request(1)
    again = stream.next()
    assert (again.id, again.attempt) == (first.id, 1 if verdict == "busy" else 2)


def test_a_reject_becomes_a_dead_letter(feed):
    kept = {"store": "sqlite:weir.db", "name": "feed"}
    stream = feed.open(1, **kept)
    stream.request(1)
    stream.settle(stream.next(), "reject")
    stream.close()
    letters = feed.sandbox.run("weir", "dead", "list", "--name", "feed", "--store",
                               kept["store"]).stdout
    feed.options |= kept
    assert "the reader said so" in letters and feed.left() == []


def test_the_descriptor_is_readable_just_when_next_would_not_wait(feed):
    stream = feed.open(2)
    assert not stream.readable(MOMENT)
    stream.request(2)
    for _ in range(2):
        assert stream.readable(PATIENCE)
        stream.next(0)
    assert not stream.readable()
    stream.cancel()
    assert stream.readable(PATIENCE)


@pytest.mark.asan
def test_cancel_hands_back_all_that_is_unsettled(feed):
    stream = feed.open(5)
    stream.request(5)
    first, second = stream.take(2)
    stream.settle(first)
    stream.cancel()
    stream.next(status="closed")
    stream.request(1, status="closed")
    if isinstance(feed, QueueFeed):
        wait_until(lambda: not feed.queue.hidden())
    assert stream.call("body", second.number).body == second.body
    stream.settle(second, status="closed")
    stream.close()
    assert feed.left() == [2, 3, 4, 5]


def test_cancel_wakes_a_waiting_reader(feed):
    stream = feed.open()
    stream.call("cancel", 50)
    stream.next(status="closed")
    stream.close()


def test_what_arrives_after_a_cancel_is_handed_back(queue_feed):
    stream = queue_feed.open(poll_time="20s")
    stream.request(4)
    wait_until(queue_feed.server.open_polls)
    stream.cancel()
    queue_feed.send(4)
    stream.next(status="closed")
    stream.close()
    assert queue_feed.left() == [1, 2, 3, 4]


def test_leases_are_renewed_while_the_reader_is_busy(queue_feed):
    stream = queue_feed.open(2)
    stream.request(2)
    stream.next()
    time.sleep(2)  # the first lease
    wait_until(lambda: len(queue_feed.queue.hidden()) == 2 and stream.stats().renewed >= 2)


def test_an_error_is_told_once_and_reading_on_keeps_the_demand(queue_feed):
    stream = queue_feed.open(1, backoff="1ms")
    stream.request(1)
    stream.next()
    queue_feed.server.always(queue_feed.fetch, queue_feed.denial)
    stream.request(2)
    assert stream.next(status="denied").error
    queue_feed.server.always(queue_feed.fetch, None)
    queue_feed.send(5)
    assert bodies(stream.take(2)) == [2, 3]
    stream.next(MOMENT, status="timeout")


def test_a_file_that_ends_closes_the_stream_without_further_demand(file_feed):
    stream = file_feed.open(2, follow="false")
    stream.request(2)
    for message in stream.take(2):
        stream.settle(message)
    stream.next(status="closed")
    stream.close()
    assert file_feed.left() == []


def test_the_end_may_be_seen_before_the_last_messages_are_settled(file_feed):
    stream = file_feed.open(3, follow="false")
    stream.request(10)
    messages = stream.take(3)
    stream.next(status="closed")
    for message in messages:
        stream.settle(message)
    stream.close()
    assert file_feed.left() == []


def test_lines_that_the_reader_never_sees_use_up_no_demand(file_feed):
    file_feed.put(['{"k": "a"}', "oops", '{"k": "b"}', '{"k": "a", "last": 1}'])
    stream = file_feed.open(filter="/k=a")
    stream.request(2)
    assert "last" in stream.take(2)[1].body


def test_a_stream_takes_no_sink(file_feed):
    assert "sink" in file_feed.open(sink="stdout", status="invalid").opened.error
