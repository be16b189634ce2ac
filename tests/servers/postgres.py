"""A real PostgreSQL, on a loopback port and in a folder of its own.

    with Postgres() as server:
        database = server.create_database()
        database.execute("CREATE TABLE events (id bigserial PRIMARY KEY)")
        ... --source database.url ...

A server costs about a second and a database a few hundredths, so tests share a server unless they
stop it. The role `postgres` needs no password; every other role does.
"""

import contextlib
import itertools
import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import psycopg2
import pytest

from harness import wait_until

DEADLINE = 60

# Without fsync a killed server still loses nothing: only the machine's crash would.
SETTINGS = {
    "listen_addresses": "127.0.0.1",
    "unix_socket_directories": "",
    "fsync": "off",
    "shared_buffers": "32MB",
    "dynamic_shared_memory_type": "mmap",
    "max_connections": "150",
    "max_prepared_transactions": "4",
    "jit": "off",
    "password_encryption": "scram-sha-256",
}

ACCESS = """\
host all,replication postgres 127.0.0.1/32 trust
host all all 127.0.0.1/32 scram-sha-256
"""


def program(name):
    """The path of one of PostgreSQL's programs: in POSTGRES_BIN, or Debian's newest, or on PATH."""
    folders = sorted(Path("/usr/lib/postgresql").glob("*/bin"), key=lambda p: float(p.parent.name))
    chosen = os.environ.get("POSTGRES_BIN")
    path = chosen or os.pathsep.join(map(str, reversed(folders)))
    initdb = shutil.which("initdb", path=path) or shutil.which("initdb")
    if not initdb:
        raise RuntimeError("the PostgreSQL server is not installed")
    return str(Path(initdb).resolve().with_name(name))


def _owner():
    """Who runs the server, as arguments for subprocess: it refuses to run as root."""
    if os.geteuid() != 0:
        return {}
    user = pwd.getpwnam("nobody")
    return {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}


class Database:
    def __init__(self, server, name):
        self.server = server
        self.name = name
        self.url = self.url_for("postgres")

    def url_for(self, role, password=None):
        login = f"{role}:{password}" if password else role
        return f"postgres://{login}@127.0.0.1:{self.server.port}/{self.name}"

    def connect(self, autocommit=True):
        """A psycopg2 connection, which the caller closes."""
        connection = psycopg2.connect(self.url, connect_timeout=DEADLINE)
        connection.autocommit = autocommit
        return connection

    def execute(self, statements, parameters=None):
        """Runs and commits them. Returns the last one's rows, if it has any."""
        with contextlib.closing(self.connect()) as connection:
            cursor = connection.cursor()
            cursor.execute(statements, parameters)
            return cursor.fetchall() if cursor.description else []

    def value(self, query, parameters=None):
        return self.execute(query, parameters)[0][0]

    def drop(self):
        self.server.admin.execute(f"DROP DATABASE {self.name} WITH (FORCE)")


class Postgres:
    """Running once it is made. `settings` are the server's own; `standby_of` is a Postgres."""

    def __init__(self, settings=None, standby_of=None):
        self._settings = SETTINGS | (settings or {})
        self._numbers = itertools.count(1)
        self._process = None
        # Bound and never listening: no one else is given the port while the server is down.
        self._reservation = socket.socket()
        self._reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._reservation.bind(("127.0.0.1", 0))
        self.port = self._reservation.getsockname()[1]
        self.admin = Database(self, "postgres")
        # Not below pytest's own folder, which only its user can enter.
        self.folder = Path(tempfile.mkdtemp(prefix="weir-postgres-"))
        try:
            self._make_cluster(standby_of)
            self.start()
        except BaseException:
            self.close()
            raise

    def _make_cluster(self, primary):
        if owner := _owner():
            os.chown(self.folder, owner["user"], owner["group"])
        if primary:
            command = [program("pg_basebackup"), "-R", "-c", "fast", "-d", primary.admin.url]
        else:
            command = [program("initdb"), "-Upostgres", "-Atrust", "-EUTF8", "--no-locale"]
        command += ["--no-sync", "-D", "data"]
        subprocess.run(command, cwd=self.folder, check=True, stdout=subprocess.DEVNULL, **owner)
        (self.folder / "data/pg_hba.conf").write_text(ACCESS)

    def create_database(self, options=""):
        name = f"test_{next(self._numbers)}"
        self.admin.execute(f"CREATE DATABASE {name} TEMPLATE template0 {options}")
        database = Database(self, name)
        database.execute("REVOKE CREATE ON SCHEMA public FROM PUBLIC")  # the default from 15 on
        return database

    def log(self):
        return (self.folder / "log").read_text(errors="replace")

    def start(self):
        """Returns when it takes connections. The port stays the same."""
        command = [program("postgres"), "-D", "data", "-p", str(self.port)]
        command += [f"--{name}={value}" for name, value in self._settings.items()]
        with open(self.folder / "log", "ab") as log:
            self._process = subprocess.Popen(
                command, cwd=self.folder, stdout=log, stderr=log, **_owner()
            )
        self._await_connections()

    def _await_connections(self):
        deadline = time.monotonic() + DEADLINE
        while self._process.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(psycopg2.OperationalError):
                self.admin.connect().close()
                return
            time.sleep(0.02)
        raise RuntimeError(f"PostgreSQL did not start:\n{self.log()}")

    def _end(self, how):
        if self._process:
            self._process.send_signal(how)
            self._process.wait(DEADLINE)
            self._process = None

    def stop(self):
        """A clean shutdown, which rolls back open transactions and tells their clients."""
        self._end(signal.SIGINT)

    def kill(self):
        """A crash: every process exits where it stands, and the next start recovers."""
        self._end(signal.SIGQUIT)

    def restart(self, crash=False):
        if crash:
            self.kill()
        else:
            self.stop()
        self.start()

    def restart_as_standby(self):
        """Of no primary: it serves reads until it is promoted."""
        self.stop()
        (self.folder / "data/standby.signal").touch()
        self.start()

    def promote(self):
        assert self.admin.value("SELECT pg_promote()")

    def take_over_from(self, primary):
        """A failover: the primary crashes, and this standby, which is stopped, is promoted before
        it comes up at the primary's address."""
        primary.kill()
        self.start()
        self.promote()
        self.stop()
        self.port = primary.port
        self.admin = Database(self, "postgres")
        self.start()

    @contextlib.contextmanager
    def losing_asynchronous_commits(self):
        """Ends in a crash that the server recovers from by itself. Until then nothing writes out
        the commits that were made with synchronous_commit off."""
        self.admin.execute("CHECKPOINT")
        writer = self.admin.value(
            "SELECT pid FROM pg_stat_activity WHERE backend_type = 'walwriter'")
        ready = "ready to accept connections"
        starts = self.log().count(ready)
        os.kill(writer, signal.SIGSTOP)
        try:
            yield
        finally:
            os.kill(writer, signal.SIGKILL)
        wait_until(lambda: self.log().count(ready) > starts, "the server to recover")
        self._await_connections()

    def close(self):
        self.kill()
        self._reservation.close()
        shutil.rmtree(self.folder)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


@pytest.fixture(scope="session")
def postgres():
    """Shared by a worker's tests. One that stops a server makes its own."""
    with Postgres() as server:
        yield server


@pytest.fixture
def database(postgres):
    fresh = postgres.create_database()
    yield fresh
    fresh.drop()
