"""What the reader assumes of a table, at the start and when it changes during a run."""

import contextlib
import os
import shutil

import psycopg2
import pytest

import tables
from harness import wait_until
from servers.pgbouncer import start_pgbouncer
from servers.postgres import Postgres
from tables import Sqlite, create, fill

port = tables.port

PARTITIONED = """
    CREATE TABLE events (id bigserial PRIMARY KEY, account text, body text) PARTITION BY RANGE (id);
    CREATE TABLE early PARTITION OF events FOR VALUES FROM (1) TO (100)"""


def assert_stops(source, words):
    reply = wait_until(lambda: (reply := source.try_fetch())["outcome"] != "done" and reply)
    assert reply["outcome"] == "fatal" and words in reply["error"]


def next_warning(source):
    return wait_until(lambda: source.try_fetch() and source.process.stderr)


@pytest.mark.parametrize("via_root", [False, True])
def test_a_partitioned_subscriber_of_logical_replication_is_refused(port, via_root):
    with Postgres({"wal_level": "logical"}) as server:
        publisher, subscriber = server.create_database(), server.create_database()
        for each in (publisher, subscriber):
            each.execute(PARTITIONED)
        running = [port(subscriber.url, table) for table in ("events", "early")]
        publisher.execute("CREATE PUBLICATION p FOR TABLE events"
                          f" WITH (publish_via_partition_root = {via_root})")
        publisher.execute("SELECT pg_create_logical_replication_slot('s', 'pgoutput')")
        fill(publisher, 3)
        subscriber.execute(f"CREATE SUBSCRIPTION s CONNECTION '{publisher.url}' PUBLICATION p"
                           " WITH (create_slot = false)")
        wait_until(lambda: subscriber.value("SELECT count(*) FROM events") == 3)
        for source, table in zip(running, ("events", "early")):
            assert_stops(source, "filled from another server")
            assert "filled from another server" in port(subscriber.url, table).error


@pytest.mark.asan
@pytest.mark.parametrize("change, words", [
    ("ALTER TABLE events ALTER id DROP DEFAULT", "is not filled by a sequence"),
    ("CREATE SEQUENCE cached CACHE 9 START 4; ALTER TABLE events ALTER id"
     " SET DEFAULT nextval('cached')", "is cached"),
    ("CREATE FOREIGN DATA WRAPPER w; CREATE SERVER s FOREIGN DATA WRAPPER w;"
     " CREATE FOREIGN TABLE far () INHERITS (events) SERVER s", "filled from another server"),
])
def test_what_is_refused_at_the_start_is_refused_when_it_comes_about(database, port, change, words):
    create(database)
    fill(database, 3)
    source = port(database.url)
    assert source.ids(most=1) == [1]
    database.execute(change)
    assert_stops(source, words)


def test_the_fence_follows_the_column_to_another_sequence(database, port):
    create(database)
    source = port(database.url)
    database.execute("CREATE SEQUENCE new; ALTER TABLE events ALTER id SET DEFAULT nextval('new')")
    with tables.open_transaction(database) as late:
        fill(database, 1)
        assert source.ids() == []
        late.commit()
    assert source.ids() == [1, 2]


def test_a_body_whose_type_changes_is_read_as_the_new_type(database, port):
    create(database)
    source = port(database.url)
    database.execute("ALTER TABLE events ALTER body TYPE bytea USING body::bytea;"
                     r" INSERT INTO events (body) VALUES ('\x00ff')")
    assert source.bodies() == [b"\0\xff"]


def test_row_level_security_draws_one_warning(database, port):
    create(database)
    fill(database, 3)
    role = f"reader_{database.name}"
    database.execute(f"CREATE ROLE {role} LOGIN PASSWORD 'x'; GRANT SELECT ON events TO {role}")
    running = port(database.url_for(role, "x"))
    assert running.ids() == [1, 2, 3]
    database.execute("ALTER TABLE events ENABLE ROW LEVEL SECURITY")
    for source in (running, port(database.url_for(role, "x"))):
        assert next_warning(source)
        assert source.ids() == []
        assert source.process.stderr.count("has row-level security") == 1
    exempt = port(database.url)
    assert (exempt.ids(), exempt.process.stderr) == ([1, 2, 3], "")


@pytest.mark.parametrize("id", ["bigserial", "bigint NOT NULL DEFAULT 150"])
def test_a_partition_with_ids_of_its_own_draws_a_warning(database, port, id):
    database.execute(PARTITIONED)
    source = port(database.url)
    database.execute("CREATE TABLE next PARTITION OF events FOR VALUES FROM (200) TO (300)")
    assert (source.ids(), source.process.stderr) == ([], "")
    database.execute(f"CREATE TABLE odd (id {id}, account text, body text);"
                     " ALTER TABLE events ATTACH PARTITION odd FOR VALUES FROM (100) TO (200)")
    assert "does not draw its \"id\" from the table's sequence" in next_warning(source)


def test_a_sequence_that_is_set_back_behind_rows_draws_a_warning(database, port):
    create(database)
    fill(database, 5)
    source = port(database.url)
    source.fetch()
    database.execute("DELETE FROM events WHERE id < 5; SELECT setval('events_id_seq', 1)")
    source.fetch()
    assert "read up to id 5, but its sequence is only at 1" in source.process.stderr


@pytest.mark.parametrize("round_robin", [False, True])
def test_a_pooler_s_other_clients_are_not_left_listening(sandbox, database, port, round_robin):
    create(database)
    url = start_pgbouncer(sandbox, database, "transaction", round_robin)
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(contextlib.closing(psycopg2.connect(url)))
                   for _ in range(2)]

        def channels():
            cursors = [client.cursor() for client in clients]  # each keeps a process of the pool
            for cursor in cursors:
                cursor.execute("SELECT pg_listening_channels()")
            found = [row for cursor in cursors for row in cursor.fetchall()]
            for client in clients:
                client.rollback()
            return found

        channels()
        port(url).fetch()
        assert channels() == []


def test_a_pooler_in_session_mode_passes_notifications_on(sandbox, database, port):
    create(database)
    source = port(start_pgbouncer(sandbox, database, "session"))
    source.fetch()
    database.execute("NOTIFY events")
    assert source.stirred()


@pytest.mark.parametrize("how", ["rename", "link"])
def test_a_sqlite_file_that_is_replaced_stops_the_reader(sandbox, port, how):
    old, new = Sqlite(sandbox.path / "old.db"), Sqlite(sandbox.path / "new.db")
    create(old)
    shutil.copy(old.path, new.path)
    fill(old, 3)
    fill(new, 5, body="'new'")
    if how == "link":
        os.symlink(old.path, sandbox.path / "app.db")
        os.symlink(new.path, sandbox.path / "next.db")
    else:
        old.path.rename(sandbox.path / "app.db")
        new.path.rename(sandbox.path / "next.db")
    source = port("sqlite:app.db")
    assert source.ids() == [1, 2, 3]
    (sandbox.path / "next.db").rename(sandbox.path / "app.db")
    assert_stops(source, "sqlite:app.db was replaced or removed")
    again = port("sqlite:app.db", after=source)
    assert again.ids() == [4, 5]
    assert "that row has changed, and this is another file" in again.process.stderr


def test_an_id_of_sqlite_that_stops_being_unique_stops_the_reader(sandbox, port):
    events = Sqlite(sandbox.path / "app.db")
    events.execute("CREATE TABLE events (id bigint, body text);"
                   " CREATE UNIQUE INDEX i ON events (id); INSERT INTO events VALUES (1, 'a')")
    source = port(events.url)
    assert source.ids() == [1]
    events.execute("DROP INDEX i; INSERT INTO events VALUES (2, 'b'), (2, 'c')")
    assert_stops(source, "is not a unique integer")
