"""The backlog and its age on every source, and the saturation."""

import calendar
import json
import re
import time
import urllib.parse

import pytest

from each_source import SOURCES
from servers import pubsub as scripted_pubsub
from servers.kafka import QUICK
from servers.kafka_broker import Producer
from servers.sqs import GET_ATTRIBUTES, RECEIVE, refuse
from servers.web import HANG, Reply, WebServer
from tables import Sqlite, create, db, fill  # noqa: F401
from watch import Watched, write_messages

# flake8: noqa: F811

HOUR = 3600


@pytest.fixture
def lease():
    return 600


def status_of(sandbox, *options):
    status = json.loads(sandbox.run("weir", "status", "--json", *options).stdout)
    return status["backlog"], status["oldest_age"]


def metric(weir, name):
    found = re.search(rf"^weir_{name}{{.*}} (\S+)$", weir.request("/metrics").text, re.M)
    return found and float(found[1])


@pytest.mark.parametrize("kind", [
    "file", "sqs", "postgres",
    *(pytest.param(kind, marks=[pytest.mark.asan, pytest.mark.tsan])
      for kind in ("sqlite", "kafka"))])
def test_it_follows_the_source_while_the_receiver_is_down(request, sandbox, receiver, kind):
    source = SOURCES[kind](sandbox, request)
    slack = 10 if kind in ("sqlite", "postgres") else 0  # two segments' shares are estimated
    source.send(100)
    assert status_of(sandbox, *source.options)[0] == 100
    receiver.answer = 503
    weir = Watched(sandbox, *source.options, "--sink", receiver.url, "--max-in-flight", 10,
                   "--backoff", "10ms..50ms", "--max-waiting-bytes", 0)
    weir.wait_until(lambda now: now["backlog"] == pytest.approx(100, abs=slack) and now["busy"])
    source.send(50)
    weir.wait_until(lambda now: now["backlog"] == pytest.approx(150, abs=slack))
    assert metric(weir, "backlog_messages") == pytest.approx(150, abs=slack)
    receiver.answer = 200
    weir.wait_until(lambda status: (status["backlog"], status["oldest_age"]) == (0, 0))
    weir.process.stop()
    assert status_of(sandbox, *source.options) == (0, 0)


def test_a_table_is_dated_by_its_own_column_and_estimated_past_gaps(sandbox, db):
    kind = "text" if isinstance(db, Sqlite) else "timestamptz"
    create(db, f'account text, body text, "made at" {kind} DEFAULT CURRENT_TIMESTAMP')
    fill(db, 60000)
    db.execute("DELETE FROM events WHERE id % 2 = 1 OR id < 10000")
    then = time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(time.time() - HOUR))
    db.execute(f"""UPDATE events SET "made at" = '{then}+00:00' WHERE id = 10000""")
    backlog, age = status_of(sandbox, "--source", db.url, "--table", "events")
    assert backlog == pytest.approx(25000, rel=0.001) and HOUR <= age < HOUR + 300


def test_with_no_times_only_what_was_seen_to_come_has_an_age(sandbox, receiver):
    write_messages(sandbox, 5)
    options = ["--source", "in.jsonl", "--follow", "--sink", receiver.url]
    assert status_of(sandbox, *options) == (5, None)
    receiver.answer = 503
    weir = Watched(sandbox, *options, "--backoff", "10ms..50ms")
    assert weir.wait_until(lambda status: status["backlog"] == 5)["oldest_age"] is None
    assert metric(weir, "oldest_message_age_seconds") is None
    receiver.answer = 200
    weir.wait_until(lambda status: status["backlog"] == 0)
    receiver.answer = HANG
    began = time.time()
    with (sandbox.path / "in.jsonl").open("a") as file:
        file.write("{}\n")
    assert weir.wait_until(lambda now: (now["oldest_age"] or 0) > 0.5)["oldest_age"] \
        <= time.time() - began


def test_kafka_counts_every_partition_and_dates_records_that_nobody_reads(sandbox, broker):
    topic = broker.topic(partitions=2)
    with Producer(topic) as producer:
        producer.send(["done"], timestamp=int((time.time() - 5 * HOUR) * 1000))
        producer.send(["a"] * 3, timestamp=int((time.time() - HOUR) * 1000))
        producer.send(["b"] * 4, partition=1)
    topic.commit("late", 1, "")
    options = ["--source", topic.source, "--name", "late", *QUICK]
    backlog, age = status_of(sandbox, *options)
    assert backlog == 7 and HOUR <= age < HOUR + 300
    assert status_of(sandbox, "--source", topic.source, "--name", "new", "--start", "end") == (0, 0)


def test_sqs_is_asked_only_while_someone_looks_and_a_refusal_is_unknown(sandbox, sqs, receiver):
    queue = sqs.queue()
    queue.send("old")[0].sent -= HOUR * 1000
    options = ["--source", queue.source, "--sink", receiver.url, "--poll-time", "1s"]
    receiver.answer = 503
    unwatched = sandbox.start("weir", "run", *options)
    unwatched.wait_until(lambda: len(receiver.requests) > 1)
    unwatched.stop()
    assert len(sqs.calls(GET_ATTRIBUTES)) == 1

    sqs.always(RECEIVE, refuse("AccessDenied", 403))
    assert status_of(sandbox, *options) == (1, None)
    sqs.always(RECEIVE, None)

    sqs.always(GET_ATTRIBUTES, refuse("AccessDenied", 403))
    assert status_of(sandbox, *options) == (None, None)
    weir = Watched(sandbox, *options)
    status = weir.wait_until(lambda now: (now["oldest_age"] or 0) >= HOUR)
    assert status["backlog"] is None and metric(weir, "backlog_messages") is None


@pytest.mark.asan
def test_pubsub_is_measured_by_cloud_monitoring_if_that_is_allowed(sandbox, pubsub, receiver):
    subscription = pubsub.subscription()
    options = ["--source", subscription.source, "--sink", receiver.url, "--poll-time", "1s"]
    assert status_of(sandbox, *options) == (None, None)

    def read_series(request):
        path, _, query = request.target.partition("?")
        asked = dict(urllib.parse.parse_qsl(query))
        assert path == f"/v3/projects/{scripted_pubsub.PROJECT}/timeSeries"
        assert 'resource.labels.subscription_id="orders"' in asked["filter"]
        assert asked["interval.startTime"] < asked["interval.endTime"]
        values = [90, 30] if "oldest_unacked_message_age" in asked["filter"] else [1200, 7]
        return Reply(200, {"timeSeries": [
            {"points": [{"value": {"int64Value": str(value)}} for value in values]}]})

    with WebServer() as monitoring:
        sandbox.env["CLOUDSDK_API_ENDPOINT_OVERRIDES_MONITORING"] = monitoring.url
        monitoring.answer = read_series
        assert status_of(sandbox, *options) == (1200, pytest.approx(90, abs=5))

        monitoring.answer = Reply(403, {"error": {"status": "PERMISSION_DENIED", "message": "no"}})
        receiver.answer = 503
        subscription.send("old")
        weir = Watched(sandbox, *options)
        weir.process.wait_for_output("roles/monitoring.viewer")
        age = time.time() - calendar.timegm(
            time.strptime(scripted_pubsub.PUBLISH_TIME[:19], "%Y-%m-%dT%H:%M:%S"))
        status = weir.wait_until(lambda now: now["oldest_age"])
        assert (status["backlog"], status["oldest_age"]) == (None, pytest.approx(age, abs=100))
        assert len(monitoring.requests) == 3
        weir.process.stop()


def test_each_process_of_a_fleet_reports_the_whole_and_a_replica_helps_until_segments_run_out(
        sandbox, receiver):
    table = Sqlite(sandbox.path / "app.db")
    create(table)
    fill(table, 3000)
    receiver.answer = lambda request: 422 if request.body == b"m1" else Reply(stall=0.2)
    options = ["--source", table.url, "--table", "events", "--sink", receiver.url,
               "--segments", 2, "--concurrency", 2, "--claim-timeout", "3s"]
    first = Watched(sandbox, *options)
    first.wait_until(lambda status: status["saturation"] > 0.8)
    second = Watched(sandbox, *options)
    status = second.wait_until(lambda now: now["acked"] > 4 and now["hold"] == "concurrency")
    assert status["saturation"] == metric(second, "saturation") == 0
    assert 2500 < status["backlog"] <= 3000
    assert (metric(second, "dead_letters"), metric(second, "waiting_messages")) == (1, 0)


@pytest.mark.parametrize("answer, options, hold", [
    (Reply(stall=0.05), [], "concurrency"), (200, ["--rate", "10/s"], "rate"), (503, [], "receiver")])
def test_a_queues_replica_helps_only_when_slots_are_short(sandbox, sqs, receiver, answer, options,
                                                         hold):
    queue = sqs.queue()
    queue.send(*map(str, range(3000)))
    receiver.answer = answer
    weir = Watched(sandbox, "--source", queue.source, "--sink", receiver.url, "--concurrency", 2,
                   *options)
    status = weir.wait_until(lambda now: now["held_back"][hold] > max(now["elapsed"] * 0.8, 1))
    assert status["saturation"] == pytest.approx(int(hold == "concurrency"), abs=0.3)


@pytest.mark.parametrize("kind", ["postgres", "sqs", "kafka"])
def test_a_paused_consumer_still_sees_its_backlog_grow_and_age(request, sandbox, receiver, kind):
    source = SOURCES[kind](sandbox, request)
    options = [*source.options, "--store", "sqlite:weir.db", "--sink", receiver.url]
    weir = Watched(sandbox, *options)
    weir.wait_until(lambda status: status["backlog"] == 0)
    sandbox.run("weir", "pause", *options)
    weir.wait_until(lambda status: status["paused"])
    began = time.time()
    source.send(30)
    status = weir.wait_until(lambda now: now["backlog"] == 30 and (now["oldest_age"] or 0) > 1)
    assert status["oldest_age"] < time.time() - began + 15
    assert (status["saturation"], receiver.requests) == (pytest.approx(0, abs=0.5), [])
