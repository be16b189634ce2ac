"""What only a real broker does: transactions, compaction, retention, changed topics and logins."""

import re
import shlex
import time

import pytest

from harness import wait_until
from kafka_runs import INTO_SQLITE, numbers, printed, project, refusal, rows, start
from servers.kafka import BEGINNING, END
from servers.kafka_broker import PASSWORD, START_TIMEOUT, USER, Producer, java

HOUR = 3_600_000


def follow_advice(sandbox, topic, failed):
    """Runs the command that an error names, and returns its text."""
    advice = re.search(r"use: (.*)", failed.stderr)[1]
    program, *words = shlex.split(advice)
    if program == "weir":
        sandbox.run("weir", *words, "--source", topic.source, *INTO_SQLITE)
    else:
        assert program == "kafka-consumer-groups.sh"
        sandbox.run(*java("org.apache.kafka.tools.consumer.group.ConsumerGroupCommand", *words),
                    timeout=START_TIMEOUT)
    return advice


def expire(topic, partition):
    """Has the broker delete a partition's records, all of which are over an hour old."""
    topic.configure("retention.ms", HOUR)
    wait_until(lambda: topic.offsets(BEGINNING)[partition] == topic.offsets(END)[partition],
               "retention")


def long_ago():
    return int(time.time() * 1000) - 2 * HOUR


@pytest.mark.asan
def test_aborted_transactions_are_passed_and_an_open_one_holds_back_what_follows(sandbox, broker):
    topic = broker.topic()
    group = f"weir-{topic.name}"
    with Producer(topic, transactional=True) as producer:
        for first in (0, 1000):
            producer.begin()
            producer.send(numbers(first, first + 1000))
            producer.commit()
            producer.begin()
            producer.send(["aborted" * 100] * 5000)
            producer.abort()
        producer.begin()
        producer.send(numbers(2000, 2010))
        topic.produce(numbers(2010, 2020))

        weir = start(sandbox, topic, *INTO_SQLITE, "--claim-timeout", "1s", "--max-bytes", "1MiB")
        weir.wait_until(lambda: topic.committed(group) == [12004], "the open transaction's start")
        weir.stop()
        assert rows(sandbox) == numbers(0, 2000)
        weir = start(sandbox, topic, *INTO_SQLITE, "--claim-timeout", "1s")
        weir.wait_for_output("claimed segment 0")
        producer.commit()
    weir.wait_until(lambda: topic.committed(group) == [12025], "the last marker")
    weir.stop()
    assert rows(sandbox) == numbers(0, 2020)


def test_start_end_does_not_skip_a_transaction_that_is_still_open(sandbox, broker):
    topic = broker.topic()
    topic.produce(["old"])
    with Producer(topic, transactional=True) as producer:
        producer.begin()
        producer.send(numbers(0, 3))
        weir = start(sandbox, topic, "--name", topic.name, "--start", "end")
        weir.wait_until(lambda: topic.committed(topic.name) != [-1])
        producer.commit()
    assert printed(weir, 3) == numbers(0, 3)


def test_compaction_that_removes_the_last_record_read_is_passed(sandbox, broker):
    topic = broker.topic(configs={"cleanup.policy": "compact", "min.cleanable.dirty.ratio": 0,
                                  "segment.ms": HOUR})

    def left():
        return sandbox.run("kcat", "-C", "-e", "-b", broker.address, "-t", topic.name,
                           "-X", "fetch.wait.max.ms=10").stdout.split()
    with Producer(topic) as producer:
        then = long_ago()
        producer.send([(str(n % 10), str(n)) for n in range(100)], timestamp=then)
        project(sandbox, topic, 100)
        producer.send([(str(n % 10), str(n)) for n in range(100, 1000)], timestamp=then)
        producer.send([("in a new segment", "1000")])
    wait_until(lambda: left() == numbers(990, 1001), "compaction")
    assert project(sandbox, topic, 111) == numbers(0, 100) + numbers(990, 1001)


def test_retention_of_what_was_read_stops_nothing(sandbox, broker):
    topic = broker.topic(configs={"retention.ms": -1})
    with Producer(topic) as producer:
        producer.send(numbers(0, 5), timestamp=long_ago())
        project(sandbox, topic, 5)
        expire(topic, 0)
        producer.send(numbers(5, 10))
    assert project(sandbox, topic, 10) == numbers(0, 10)
    assert "warning" not in sandbox.processes[-1].stderr


@pytest.mark.parametrize("kept", [pytest.param("store", marks=pytest.mark.asan), "group"])
def test_retention_past_the_position_stops_the_run_and_its_advice_moves_one_partition(
        sandbox, broker, kept):
    topic = broker.topic(2, configs={"retention.ms": -1})
    group = f"weir-{topic.name}"
    options = INTO_SQLITE if kept == "store" else ["--name", group]

    def read_up_to(offsets):
        before = len(rows(sandbox))
        weir = start(sandbox, topic, *options)
        weir.wait_until(lambda: topic.committed(group) == offsets)
        return sorted(weir.stop().stdout.split() + rows(sandbox)[before:], key=int)
    with Producer(topic) as producer:
        producer.send(numbers(0, 5), partition=0)
        producer.send(numbers(5, 10), partition=1, timestamp=long_ago())
        assert read_up_to([5, 5]) == numbers(0, 10)
        producer.send(["expired"] * 3, partition=1, timestamp=long_ago())
        expire(topic, 1)
        producer.send(numbers(10, 15), partition=1)
    failed = start(sandbox, topic, *options).wait(1)
    assert "offset 5 is out of range in partition 1" in failed.stderr
    follow_advice(sandbox, topic, failed)
    assert read_up_to([5, 13]) == numbers(10, 15)
    assert "offsets up to 7 have expired unread" in failed.stderr


@pytest.mark.parametrize("count", [3, 30], ids=["shorter", "grown past the position"])
def test_a_topic_that_was_made_anew_stops_the_run_until_it_is_reset(sandbox, broker, count):
    topic = broker.topic(2)
    topic.produce(numbers(0, 10), partition=0)
    project(sandbox, topic, 10)
    topic.delete()
    topic = broker.topic(1, name=topic.name)
    topic.produce(numbers(10, 10 + count))
    failed = start(sandbox, topic, *INTO_SQLITE, "--until-idle", "30s").wait(1)
    assert "the topic was made anew" in failed.stderr and rows(sandbox) == numbers(0, 10)
    assert follow_advice(sandbox, topic, failed) == "weir reset --to start"
    assert project(sandbox, topic, 10 + count) == numbers(0, 10 + count)


@pytest.mark.parametrize("count", [3, 30], ids=["shorter", "grown past the position"])
def test_a_topic_that_is_made_anew_under_a_running_consumer_stops_it(sandbox, broker, count):
    topic = broker.topic()
    topic.produce(numbers(0, 10))
    weir = start(sandbox, topic, *INTO_SQLITE, "--log-level", "debug",
                 "--kafka.topic.metadata.refresh.interval.ms", "500")
    weir.wait_until(lambda: len(rows(sandbox)) == 10)
    topic.delete()
    if count > 10:
        weir.wait_for_output("revokes 1 ")
    topic.create()
    topic.produce(numbers(10, 10 + count))
    assert "the topic was made anew" in weir.wait(1).stderr
    assert rows(sandbox) == numbers(0, 10)


@pytest.mark.parametrize("kept", ["group", "store", "store, and the group has expired"])
def test_a_partition_that_was_added_during_a_stop_is_read_whole_under_start_end(
        sandbox, broker, kept):
    topic = broker.topic()
    topic.produce(["old"])
    options = ["--name", topic.name, "--start", "end", *(INTO_SQLITE if kept != "group" else [])]
    first = start(sandbox, topic, *options)
    first.wait_until(lambda: topic.committed(topic.name) == [1] or "claimed" in first.stderr)
    topic.produce(["0"])
    first.wait_until(lambda: topic.committed(topic.name) == [2])
    got = first.stop().stdout.split()
    if "expired" in kept:
        broker.delete_group(topic.name)
    topic.grow(2)
    topic.produce(numbers(1, 5), partition=1)
    weir = start(sandbox, topic, *options)
    weir.wait_until(lambda: topic.committed(topic.name)[1] == 4 or "segment 1" in weir.stderr)
    topic.produce(["5"], partition=1)
    weir.wait_until(lambda: topic.committed(topic.name)[1] == 5)
    assert got + weir.stop().stdout.split() + rows(sandbox) == numbers(0, 6)


def test_a_partition_that_is_added_during_a_run_is_read_whole_under_start_end(sandbox, broker):
    """The first member hears of it from the group, long before it would ask for metadata."""
    topic = broker.topic()
    topic.produce(["old"])
    options = ["--name", topic.name, "--start", "end", "--log-level", "debug"]
    first = start(sandbox, topic, *options)
    first.wait_for_output("assigns 1 ")
    topic.grow(4)
    for partition in range(4):
        topic.produce([partition], partition=partition)
    second = start(sandbox, topic, *options)
    second.wait_for_output("assigns ")
    second.stop()
    first.wait_until(lambda: topic.committed(topic.name) == [2, 1, 1, 1])
    assert set(first.stop().stdout.split() + second.stdout.split()) == set(numbers(0, 4))


@pytest.mark.tsan
def test_members_that_start_together_at_the_end_replay_nothing(sandbox, broker):
    topic = broker.topic(6)
    for partition in range(6):
        topic.produce(["old"], partition=partition)
    members = [start(sandbox, topic, "--name", topic.name, "--start", "end") for _ in range(3)]
    wait_until(lambda: topic.committed(topic.name) == [1] * 6)
    wait_until(lambda: broker.count_members(topic.name) == 3, "a stable group of three")
    for partition in range(6):
        topic.produce([partition], partition=partition)
    wait_until(lambda: topic.committed(topic.name) == [2] * 6)
    got = {line for member in members for line in member.stop().stdout.split()}
    assert got == set(numbers(0, 6))


def test_binary_records_and_tombstones_reach_postgresql(sandbox, broker, database):
    topic = broker.topic()
    records = [(b"\0\0\0\0\7\xff", b"\0\0\0\0\1\x02\xfe\x80"), (b"gone", None), (b"empty", b""),
               (None, b"no key")]
    with Producer(topic) as producer:
        producer.send(records)
    database.execute("CREATE TABLE got (id text, key bytea, body bytea)")
    weir = start(sandbox, topic, "--store", database.url,
                 "--sink", "sql:INSERT INTO got VALUES (:id, :key_bytes, :body_bytes)")
    weir.wait_until(lambda: topic.committed(f"weir-{topic.name}") == [4])
    weir.stop()
    assert [tuple(value if value is None else bytes(value) for value in row)
            for row in database.execute("SELECT key, body FROM got ORDER BY id")] == records


def login(broker, mechanism, password):
    return ["--kafka.security.protocol", "SASL_SSL", "--kafka.ssl.ca.location", broker.ca,
            "--kafka.sasl.mechanism", mechanism, "--kafka.sasl.username", USER,
            "--kafka.sasl.password", password]


def test_tls_with_a_plain_login(sandbox, broker):
    topic = broker.topic()
    topic.produce(numbers(0, 3))
    topic.source = f"kafka://{broker.secure_address}/{topic.name}"
    weir = start(sandbox, topic, "--name", topic.name, *login(broker, "PLAIN", PASSWORD))
    assert printed(weir, 3) == numbers(0, 3)
    assert topic.committed(topic.name) == [3]
    said = refusal(sandbox, topic.source, *login(broker, "PLAIN", "guess"))
    assert "Invalid username or password" in said and "guess" not in said


def test_scram_works_or_names_the_library_that_is_too_old(sandbox, broker, librdkafka):
    topic = broker.topic()
    topic.produce(numbers(0, 3))
    topic.source = f"kafka://{broker.secure_address}/{topic.name}"
    right = login(broker, "SCRAM-SHA-512", PASSWORD)
    if librdkafka < (2, 6, 1):
        assert "use librdkafka 2.6.1 or later" in refusal(sandbox, topic.source, *right)
    else:
        assert printed(start(sandbox, topic, *right), 3) == numbers(0, 3)
        said = refusal(sandbox, topic.source, *login(broker, "SCRAM-SHA-512", "guess"))
        assert "invalid credentials" in said and "2.6.1" not in said


@pytest.mark.deadline(600)
def test_a_restart_of_the_broker_loses_and_repeats_nothing(sandbox, own_broker):
    """The rate spreads the topic, which is far more than is read ahead, around the restart."""
    topic = own_broker.topic()
    lines = [f"{n:01000}" for n in range(5000)]
    topic.produce(lines[:4000], "-X", "batch.num.messages=20")
    weir = start(sandbox, topic, *INTO_SQLITE, "--max-bytes", "1MiB", "--rate", "1000/s",
                 "--kafka.reconnect.backoff.max.ms", "500")
    weir.wait_until(lambda: rows(sandbox))
    own_broker.node.stop()
    weir.wait_for_output("Kafka: .*Connection refused")
    own_broker.node.start()
    topic.produce(lines[4000:])
    weir.wait_until(lambda: topic.committed(f"weir-{topic.name}") == [5000])
    weir.stop()
    assert rows(sandbox) == lines
