"""What the tests of table sources share: one face for both databases, and the bare source."""

import base64
import contextlib
import json
import sqlite3
import subprocess
import time
from collections import Counter

import pytest

from harness import PATIENCE, built

# A position that only other segments' rows have moved is stored on the heartbeat. On a busy machine
# a short claim may lapse, which repeats deliveries to any sink but SQL.
QUICK_HEARTBEAT = ["--claim-timeout", "1s"]
STEADY_HEARTBEAT = ["--claim-timeout", "3s"]


class Sqlite:
    """Like a Database of servers.postgres."""

    def __init__(self, path):
        self.path = path
        self.url = f"sqlite:{path}"

    def connect(self):
        return sqlite3.connect(self.path, timeout=PATIENCE, isolation_level=None)

    def execute(self, statements):
        with contextlib.closing(self.connect()) as connection:
            connection.execute("PRAGMA synchronous = OFF")
            if statements.startswith("SELECT"):
                return connection.execute(statements).fetchall()
            connection.executescript(statements)

    def value(self, query):
        return self.execute(query)[0][0]


@pytest.fixture(params=["sqlite", "postgres"])
def db(request, sandbox):
    if request.param == "sqlite":
        return Sqlite(sandbox.path / "app.db")
    return request.getfixturevalue("database")


def create(db, columns="account text, body text", table="events", id="id"):
    serial = "bigserial PRIMARY KEY"
    if isinstance(db, Sqlite):
        serial = "INTEGER PRIMARY KEY AUTOINCREMENT"
    db.execute(f"CREATE TABLE {table} ({id} {serial}, {columns})")


def fill(db, count, account="'a' || (n % 50)", body="'m' || n"):
    """Appends rows to `events`. The columns are SQL in which n counts from 1."""
    db.execute(f"WITH RECURSIVE s (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM s WHERE n < {count})"
               f" INSERT INTO events (account, body) SELECT {account}, {body} FROM s")


@contextlib.contextmanager
def open_transaction(database, statements="INSERT INTO events (body) VALUES ('late')"):
    """Gives a PostgreSQL connection that has run the statements and not committed."""
    with contextlib.closing(database.connect(autocommit=False)) as connection:
        connection.cursor().execute(statements)
        yield connection


@contextlib.contextmanager
def refusing_connections(database):
    """An outage of one database, on a server that other tests share."""
    admin = database.server.admin
    admin.execute(f"ALTER DATABASE {database.name} ALLOW_CONNECTIONS false")
    admin.execute("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = %s",
                  [database.name])
    yield
    admin.execute(f"ALTER DATABASE {database.name} ALLOW_CONNECTIONS true")


class Port:
    """A table source with no engine before it. It remembers where it has read to."""

    def __init__(self, sandbox, source, table="events", **options):
        options = {"source": source, "table": table, **options}
        words = [word for name, value in options.items() if value is not None
                 for word in (name.replace("_", "-"), value)]
        self.process = sandbox.start(built("table_port"), *words,
                                     stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        opened = self._answer()
        self.name, self.error = opened["name"], opened["error"]
        self.position = [0, 0, 0]

    def _answer(self):
        return json.loads(self.process.popen.stdout.readline())

    def _ask(self, *words):
        assert not self.error
        self.process.popen.stdin.write(" ".join(map(str, words)).encode() + b"\n")
        self.process.popen.stdin.flush()
        return self._answer()

    def try_fetch(self, most=1000, most_bytes=1 << 26):
        reply = self._ask("fetch", *self.position[:3], most, most_bytes, *self.position[3:])
        for message in reply["messages"]:
            self.position = message["position"]
            message["body"] = base64.b64decode(message["body"])
            message["attributes"] = {name: base64.b64decode(value)
                                     for name, value in message["attributes"].items()}
        return reply

    def fetch(self, **limits):
        reply = self.try_fetch(**limits)
        assert reply["outcome"] == "done", reply["error"]
        return reply["messages"]

    def ids(self, **limits):
        return [message["id"] for message in self.fetch(**limits)]

    def bodies(self):
        return [message["body"] for message in self.fetch()]

    def locate(self, target):
        return self._ask("locate", target)

    def blocker(self, after):
        return self._ask("blocker", after)["blocker"]

    def stirred(self, seconds=PATIENCE):
        return self._ask("await", int(seconds * 1000))["stirred"]

    def close(self):
        self.process.popen.stdin.close()
        self.process.wait()


@pytest.fixture
def port(sandbox):
    """Opens Ports, and checks at the end that each closes cleanly."""
    opened = []

    def open_port(*arguments, after=None, **options):
        opened.append(Port(sandbox, *arguments, **options))
        if after:
            opened[-1].position = after.position
        return opened[-1]

    yield open_port
    for each in opened:
        each.close()


class Consumer:
    """The program's commands, with one set of options. By default it copies each row of `events`
    to `effects`, whose own id tells the order."""

    def __init__(self, sandbox, db, *options, sink=None):
        self.sandbox, self.db = sandbox, db
        if not sink:
            create(db, "event integer, account text, body text", table="IF NOT EXISTS effects")
            sink = "sql:INSERT INTO effects (event, account, body) " \
                   "VALUES (CAST(:id AS integer), :key, :body)"
        self.options = ["--source", db.url, "--table", "events", "--key", "column:account",
                        "--sink", sink, "--poll-period", "20ms", *options]

    def command(self, *words, **options):
        return self.sandbox.run("weir", *words, *self.options, **options)

    def start(self, *options):
        return self.sandbox.start("weir", "run", *self.options, *options)

    def drain(self, *options):
        """Runs until every segment is at the table's end."""
        process = self.start(*options)
        self.wait_for_end(process)
        return process.stop(status=None)

    def wait_for_end(self, process):
        process.wait_until(lambda: {(s["lag"], bool(s["owner"])) for s in self.segments()}
                           == {(0, True)}, "the table's end")

    def status(self):
        return json.loads(self.command("status", "--json").stdout)

    def segments(self):
        time.sleep(0.1)  # tests poll this, and each call starts a process and two backends
        return self.status()["segments"]

    def shares(self):
        """How many segments each process owns, by its id."""
        owners = [segment["owner"] for segment in self.segments()]
        return Counter(owner and int(owner.partition("@")[0]) for owner in owners)

    def effects(self):
        return [event for event, in self.db.execute("SELECT event FROM effects ORDER BY id")]

    def assert_exact(self):
        """Each row took effect once, and each account's in order."""
        assert (self.db.execute("SELECT event, account, body FROM effects ORDER BY account, id")
                == self.db.execute("SELECT id, account, body FROM events ORDER BY account, id"))
