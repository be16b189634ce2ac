"""Every source behind one face, for test_source_contract.py."""

import contextlib
import json
import time

from events import KEYS, MOMENT, body_of, key_of, numbers_of
from files import append
from harness import wait_until
from servers import kafka, pubsub, sqs
from tables import Sqlite, create, refusing_connections


class Source:
    """`options` are Weir's, to read it by key. `request` is pytest's, to ask for servers."""

    ordered = True

    def __init__(self, sandbox, request):
        self.sandbox, self.sent = sandbox, 0
        self.options = self.make(request.getfixturevalue)

    def make(self, fixture):
        """Makes an empty one, and returns the options."""
        raise NotImplementedError

    def put(self, numbers):
        raise NotImplementedError

    def has_progress(self):
        """Whether any message is durably done with."""
        raise NotImplementedError

    def stranded(self, accepted):
        """What a consumer that is gone still holds, or has delivered and not settled."""
        raise NotImplementedError

    def outage(self, weir):
        """A context in which the source fails, entered once `weir` has met the failure."""
        raise NotImplementedError

    def send(self, count):
        self.put(range(self.sent + 1, self.sent + count + 1))
        self.sent += count


class StoredLog(Source):
    """The store is a file of its own, so that it stays up when the source does not."""

    STORED = ["--store", "sqlite:weir.db", "--name", "contract", "--poll-period", "20ms"]

    def segments(self):
        time.sleep(0.1)  # it is polled, and each call starts a process
        status = self.sandbox.run("weir", "status", "--json", *self.options)
        return json.loads(status.stdout)["segments"]

    def has_progress(self):
        return any(segment["position"] for segment in self.segments())

    def stranded(self, accepted):
        return [segment for segment in self.segments() if segment["owner"]]


class File(StoredLog):
    def make(self, fixture):
        self.path = self.sandbox.write("events.jsonl", "")
        return ["--source", self.path, "--follow", "--key", "/key", *self.STORED]

    def put(self, numbers):
        append(self.sandbox, "".join(body_of(n) + "\n" for n in numbers), self.path.name)

    @contextlib.contextmanager
    def outage(self, weir):
        away = self.path.rename(self.sandbox.home / "away")
        time.sleep(MOMENT)  # a followed file may be missing, so Weir says nothing
        yield
        away.rename(self.path)


class Table(StoredLog):
    def open(self, db):
        self.db = db
        create(db)
        return ["--source", db.url, "--table", "events", "--key", "column:account",
                "--segments", 2, *self.STORED]

    def put(self, numbers):
        rows = ", ".join(f"('{key_of(n)}', '{body_of(n)}')" for n in numbers)
        self.db.execute(f"INSERT INTO events (account, body) VALUES {rows}")


class SqliteTable(Table):
    def make(self, fixture):
        return self.open(Sqlite(self.sandbox.path / "app.db"))

    @contextlib.contextmanager
    def outage(self, weir):
        with contextlib.closing(self.db.connect()) as writer:
            writer.execute("BEGIN EXCLUSIVE")
            weir.wait_for_output("warning.*locked")
            yield


class PostgresTable(Table):
    def make(self, fixture):
        return self.open(fixture("database"))

    @contextlib.contextmanager
    def outage(self, weir):
        with refusing_connections(self.db):
            weir.wait_for_output("warning")
            yield


class Outbox:
    """Comes before a Table among the bases."""

    def open(self, db):
        self.db = db
        db.execute("CREATE TABLE events (id text PRIMARY KEY, n integer, account text, body text)")
        return ["--source", db.url, "--table", "events", "--key", "column:account",
                "--consume", "delete", "--order-column", "n", *self.STORED]

    def put(self, numbers):
        rows = ", ".join(f"('e{n}', {n}, '{key_of(n)}', '{body_of(n)}')" for n in numbers)
        self.db.execute(f"INSERT INTO events VALUES {rows}")

    def deleted(self):
        return set(range(1, self.sent + 1)) - {n for n, in self.db.execute("SELECT n FROM events")}

    def has_progress(self):
        return bool(self.deleted())

    def stranded(self, accepted):
        return super().stranded(accepted) + sorted(self.deleted() ^ set(accepted))


class SqliteOutbox(Outbox, SqliteTable):
    pass


class PostgresOutbox(Outbox, PostgresTable):
    pass


class Queue(Source):
    """A subclass sets `server`, `queue` and `settled`, and names a `FETCH` and its `FAULT`."""

    def has_progress(self):
        return bool(self.settled)

    def stranded(self, accepted):
        return self.queue.hidden() + sorted(set(accepted) ^ set(numbers_of(self.settled)))

    @contextlib.contextmanager
    def outage(self, weir):
        self.server.always(self.FETCH, self.FAULT)
        weir.wait_for_output("warning")
        yield
        self.server.always(self.FETCH, None)


class SqsStandard(Queue):
    ordered = False
    NAME = "events"
    FETCH, FAULT = sqs.RECEIVE, staticmethod(sqs.refuse("ServiceUnavailable", 503))

    def make(self, fixture):
        self.server = fixture("sqs")
        self.queue = self.server.queue(self.NAME, visibility=fixture("lease"))
        self.settled = self.queue.deleted
        return ["--source", self.queue.source, "--poll-time", "1s"]

    def put(self, numbers):
        for n in numbers:
            self.queue.send(body_of(n), group=key_of(n) if self.ordered else None)


class SqsFifo(SqsStandard):
    ordered = True
    NAME = "events.fifo"


class Pubsub(Queue):
    FETCH, FAULT = pubsub.PULL, staticmethod(pubsub.refuse("UNAVAILABLE"))

    def make(self, fixture):
        self.server = fixture("pubsub")
        self.queue = self.server.subscription(deadline=fixture("lease"), ordered=True)
        self.settled = self.queue.acked
        return ["--source", self.queue.source, "--poll-time", "1s"]

    def put(self, numbers):
        for n in numbers:
            self.queue.send(body_of(n), key=key_of(n))


class Kafka(Source):
    """With no store, so that the group's offsets are all the progress. A partition has one key."""

    def make(self, fixture):
        self.cluster = fixture("kafka")
        self.topic = self.cluster.topic(partitions=KEYS)
        return ["--source", self.topic.source, "--name", "contract", *kafka.QUICK]

    def put(self, numbers):
        for partition in range(KEYS):
            lines = [f"{key_of(n)}\t{body_of(n)}" for n in numbers if n % KEYS == partition]
            self.topic.produce(lines, partition=partition, keyed=True)

    def has_progress(self):
        return max(self.topic.committed("contract")) > 0

    def stranded(self, accepted):
        return [partition for partition, offset in enumerate(self.topic.committed("contract"))
                if max(offset, 0) != sum(n % KEYS == partition for n in accepted)]

    @contextlib.contextmanager
    def outage(self, weir):
        self.cluster.set_up(False)
        weir.wait_for_output("warning")
        yield
        self.cluster.set_up(True)


class Rabbitmq(Source):
    KIND = "classic"

    def make(self, fixture):
        self.queue = fixture("rabbitmq").queue(self.KIND)
        self.relay = fixture("rabbitmq_relay")
        return ["--source", self.queue.source_at(self.relay.url), "--key", "/key"]

    def put(self, numbers):
        self.queue.send(*map(body_of, numbers))

    def has_progress(self):
        return True  # the broker does not tell, and an acknowledgement follows its delivery at once

    def stranded(self, accepted):
        wait_until(lambda: len(self.queue) >= self.sent - len(accepted), "the messages to return")
        return [None] * (len(self.queue) - self.sent + len(accepted))

    @contextlib.contextmanager
    def outage(self, weir):
        time.sleep(1 + MOMENT)  # for the last acknowledgement, of which the broker tells nobody
        with self.relay.cut():
            weir.wait_for_output("warning")
            yield


class RabbitmqQuorum(Rabbitmq):
    KIND = "quorum"


SOURCES = {"file": File, "sqlite": SqliteTable, "postgres": PostgresTable, "sqs": SqsStandard,
           "sqs-fifo": SqsFifo, "pubsub": Pubsub, "kafka": Kafka,
           "rabbitmq": Rabbitmq, "rabbitmq-quorum": RabbitmqQuorum,
           "sqlite-outbox": SqliteOutbox, "postgres-outbox": PostgresOutbox}
