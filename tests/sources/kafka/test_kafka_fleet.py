"""Members of one Kafka group come and go, and every event takes effect once and in order."""

import collections
import json
import random
import threading

import pytest

from fleet import ROUNDS, SEED, Fleet
from harness import wait_until
from manual import run_examples
from servers.kafka import QUICK
from servers.postgres import Postgres


class Producer:
    """Sends a little all the time, until it is stopped."""

    def __init__(self, topic):
        self.topic = topic
        self.expected = collections.defaultdict(lambda: (0, 0))
        self.bodies = []
        self._random = random.Random(SEED)
        self._stopping = threading.Event()
        self._failure = None
        self._thread = threading.Thread(target=self._produce, daemon=True)
        self._thread.start()

    def _event(self):
        account, amount = str(self._random.randrange(200)), self._random.randrange(1000)
        total, version = self.expected[account]
        self.expected[account] = total + amount, version + 1
        self.bodies.append(json.dumps({"version": version + 1, "amount": amount, "of": account}))
        return f"{account}\t{self.bodies[-1]}"

    def _produce(self):
        try:
            while not self._stopping.wait(0.2):
                self.topic.produce([self._event() for _ in range(100)], keyed=True)
        except AssertionError as failure:
            self._failure = failure

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stopping.set()
        self._thread.join()
        assert not self._failure


@pytest.mark.deadline(240 + 120 * ROUNDS)
def test_totals_and_order_are_exact_through_every_misfortune(sandbox, kafka):
    topic = kafka.topic(8)
    with Postgres() as server:
        with Producer(topic) as producer:
            fleet = Fleet(sandbox, server.create_database(), ["--source", topic.source, *QUICK])
            fleet.suffer(["kill", "leave", "freeze", "crash_database"])
            fleet.wait_for_progress()
        count = len(producer.bodies)
        fleet.assert_exact(producer.expected, lambda: sum(topic.committed("totals")) == count)


@pytest.mark.parametrize("assignor", ["range", pytest.param("cooperative-sticky",
                                                            marks=pytest.mark.tsan)])
def test_back_pressure_comes_and_goes_as_members_do(sandbox, kafka, database, assignor):
    """The engine has room for ten messages, and librdkafka's queues fill with every batch."""
    topic = kafka.topic(4)
    options = ["--source", topic.source, *QUICK, "--max-in-flight", 10,
               "--kafka.queued.min.messages", 10, "--kafka.partition.assignment.strategy", assignor]
    with Producer(topic) as producer:
        fleet = Fleet(sandbox, database, options, size=1)
        fleet.wait_for_progress()
        fleet.members.append(fleet.join())
        fleet.wait_for_everyone()
        fleet.wait_for_progress()
        fleet.members.pop(0).stop()
        fleet.wait_for_progress()
    fleet.assert_exact(producer.expected)


def test_with_no_store_members_share_the_partitions_and_lose_nothing(sandbox, kafka):
    topic = kafka.topic(4)

    def join():
        return sandbox.start("weir", "run", "--source", topic.source, "--name", "g", *QUICK)
    with Producer(topic) as producer:
        first = join()
        first.wait_for_output("version")
        second = join()
        second.wait_for_output("version")
        first.kill()
    wait_until(lambda: sum(topic.committed("g")) == len(producer.bodies), "the group to catch up")
    assert set(producer.bodies) <= {*first.stdout.splitlines(), *second.stop().stdout.splitlines()}


@pytest.mark.parametrize("assignor", ["range", "cooperative-sticky"])
def test_three_members_are_exact_through_a_real_brokers_rebalances(sandbox, broker, database,
                                                                   assignor):
    topic = broker.topic(8)
    with Producer(topic) as producer:
        fleet = Fleet(sandbox, database, ["--source", topic.source, *QUICK,
                                          "--kafka.partition.assignment.strategy", assignor],
                      name=topic.name)
        fleet.suffer(["kill", "leave", "freeze"])
        fleet.wait_for_progress()
    fleet.assert_exact(producer.expected)


def test_the_guide_works_as_written(sandbox, broker, database):
    broker.topic(3, name="payments")
    ours = {"localhost:9092": broker.address, "postgres://localhost/bank": database.url}
    run_examples(sandbox, "docs/guides/kafka.md", replace=ours)
