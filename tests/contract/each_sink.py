"""Every sink behind one face, for test_sink_contract.py."""

import contextlib
import fcntl
import os
import threading
import time

from each_source import refusing_connections
from events import MOMENT
from files import position, python
from harness import PATIENCE, wait_until
from servers.pubsub import Failure
from servers.sqs import Refusal
from tables import Sqlite, create


class Sink:
    """`options` are Weir's, to deliver to it. `request` is pytest's, to ask for servers."""

    program = ["weir", "run"]
    transactional = False

    def __init__(self, sandbox, request):
        self.sandbox = sandbox
        self.options = self.make(request.getfixturevalue)

    def make(self, fixture):
        """Makes the receiver, and returns the options."""
        raise NotImplementedError

    def received(self):
        """The bodies that have taken effect, in that order."""
        raise NotImplementedError

    def held(self):
        """A context in which deliveries begin and do not end."""
        raise NotImplementedError

    def down(self):
        """A context in which the receiver takes nothing, through no fault of any message."""
        raise NotImplementedError

    def wait_until_met(self, weir):
        """Returns once a delivery has run into one of those two."""
        raise NotImplementedError

    def start(self, *options, **how):
        return self.sandbox.start(*self.program, *self.options, *options, **how)


class Flagged(Sink):
    """Its receiver obeys the files `hold` and `down`, and makes the file `met` when it does."""

    @contextlib.contextmanager
    def flag(self, name):
        path = self.sandbox.write(name, "")
        yield
        path.unlink()

    def held(self):
        return self.flag("hold")

    def down(self):
        return self.flag("down")

    def wait_until_met(self, weir):
        weir.wait_until((self.sandbox.path / "met").exists, "a delivery to begin")

    def meets(self, name):
        return (self.sandbox.path / name).exists() and self.sandbox.write("met", "")

    def received(self):
        return self.sandbox.lines("received")


class Exec(Flagged):
    def make(self, fixture):
        return ["--sink", """exec:
            while [ -e hold ]; do : >met; sleep 0.02; done
            if [ -e down ]; then : >met; exit 75; fi
            read -r body; echo "$body" >>received"""]


class Pipe(Flagged):
    def make(self, fixture):
        return ["--sink", "pipe:" + python(self.sandbox, "worker.py", """
def meets(name):
    return os.path.exists(name) and not open("met", "w").close()

for line in sys.stdin:
    while meets("hold"):
        time.sleep(0.02)
    if meets("down"):
        print("busy")
        continue
    with open("received", "a") as out:
        out.write(json.loads(line)["body"] + "\\n")
    print("ack")
""")]


class Http(Flagged):
    def make(self, fixture):
        self.receiver = fixture("receiver")
        self.receiver.answer = self.answer
        return ["--sink", self.receiver.url]

    def answer(self, request):
        wait_until(lambda: not self.meets("hold"))
        return 503 if self.meets("down") else 200

    def received(self):
        return self.receiver.accepted()


class Handler(Flagged):
    program = ["sink_driver", "handler"]

    def make(self, fixture):
        return []

    def start(self, *options):
        with (self.sandbox.path / "received").open("a") as out:
            return super().start(*options, stdout=out)


class BatchHandler(Handler):
    program = ["sink_driver", "batch"]


class Stdout(Sink):
    """A small pipe, whose reader can stop reading."""

    def make(self, fixture):
        self.lines, self.reader, self.reading = [], None, threading.Event()
        self.reading.set()
        return []

    def read(self, descriptor):
        with open(descriptor, buffering=1) as pipe:
            for line in pipe:
                self.reading.wait(PATIENCE)
                if line.endswith("\n"):
                    self.lines.append(line)

    def start(self, *options):
        if self.reader:
            self.reader.join()
        reading_end, writing_end = os.pipe()
        fcntl.fcntl(writing_end, fcntl.F_SETPIPE_SZ, 4096)
        self.reader = threading.Thread(target=self.read, args=[reading_end], daemon=True)
        self.reader.start()
        with open(writing_end) as out:
            return super().start(*options, stdout=out)

    def received(self):
        return list(self.lines)

    @contextlib.contextmanager
    def held(self):
        self.reading.clear()
        yield
        self.reading.set()

    down = held

    def wait_until_met(self, weir):
        time.sleep(MOMENT)


class Sql(Sink):
    """Its database is the store too, so these are also the contract of each store."""

    transactional = True

    def open(self, db):
        self.db = db
        create(db, "body text", table="received")
        return ["--store", db.url, "--claim-timeout", "3s",
                "--sink", "sql:INSERT INTO received (body) VALUES (:body)"]

    def received(self):
        return [body for body, in self.db.execute("SELECT body FROM received ORDER BY id")]

    @contextlib.contextmanager
    def held(self):
        with contextlib.closing(self.db.connect()) as rival:
            rival.cursor().execute(self.LOCK)
            yield

    def wait_until_met(self, weir):
        time.sleep(MOMENT)


class SqlOnSqlite(Sql):
    LOCK = "BEGIN IMMEDIATE"

    def make(self, fixture):
        return self.open(Sqlite(self.sandbox.path / "app.db"))

    down = Sql.held


class SqlOnPostgres(Sql):
    LOCK = "BEGIN; LOCK received IN EXCLUSIVE MODE"

    def make(self, fixture):
        return self.open(fixture("database"))

    def down(self):
        return refusing_connections(self.db)


class Kafka(Sink):
    """librdkafka's mock, which cannot take a record and keep back the answer."""

    def make(self, fixture):
        self.cluster = fixture("kafka")
        self.topic = self.cluster.topic()
        return ["--sink", self.topic.source]

    def received(self):
        return [record["payload"] for record in self.topic.records()]

    @contextlib.contextmanager
    def down(self):
        self.cluster.set_up(False)
        yield
        self.cluster.set_up(True)

    held = down

    def wait_until_met(self, weir):
        time.sleep(MOMENT)


class Guarded(Flagged):
    """A scripted service, whose guard sees each call first."""

    def guard(self, call):
        wait_until(lambda: not self.meets("hold"))
        if self.meets("down"):
            raise self.outage()


class Sqs(Guarded):
    def make(self, fixture):
        server = fixture("sqs")
        server.guard, self.queue = self.guard, server.queue("orders.fifo")
        return ["--sink", self.queue.source]

    def outage(self):
        return Refusal("ServiceUnavailable", 503)

    def received(self):
        return [message.body for message in list(self.queue.messages)]


class Pubsub(Guarded):
    def make(self, fixture):
        server = fixture("pubsub")
        server.guard, self.topic = self.guard, server.topic()
        return ["--sink", self.topic.sink, "--batch", "5"]  # so that not all are under way at once

    def outage(self):
        return Failure("UNAVAILABLE")

    def received(self):
        return self.topic.bodies()


class Rabbitmq(Sink):
    def make(self, fixture):
        self.queue, self.relay = fixture("rabbitmq").queue(), fixture("rabbitmq_relay")
        self.bodies = []
        return ["--sink", f"{self.relay.url}?routing-key={self.queue.name}"]

    def received(self):
        self.bodies += [body for _, _, body in self.queue.take_all()]
        return self.bodies

    def held(self):
        return self.relay.silent()

    def down(self):
        """Once all that has arrived is confirmed too, which the stored position shows."""
        wait_until(lambda: position(self.sandbox, "--name", "contract") == len(self.bodies))
        return self.relay.cut()

    def wait_until_met(self, weir):
        time.sleep(MOMENT)


SINKS = {"stdout": Stdout, "exec": Exec, "pipe": Pipe, "http": Http, "handler": Handler,
         "batch": BatchHandler, "sqlite": SqlOnSqlite, "postgres": SqlOnPostgres,
         "kafka": Kafka, "sqs": Sqs, "pubsub": Pubsub, "rabbitmq": Rabbitmq}
