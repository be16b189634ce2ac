"""The program on a table: each sink, where it starts, and what it refuses."""

import json

import pytest

import tables
from servers.postgres import Postgres, program
from streams import Stream
from tables import (QUICK_HEARTBEAT, STEADY_HEARTBEAT, Consumer, Sqlite, create, fill,
                    open_transaction)

db = tables.db

WORKER = """#!/bin/sh
while read -r line; do printf '%s\\n' "$line" >> got; echo ack; done
"""


@pytest.fixture
def events(db):
    create(db)
    fill(db, 20, account="'a' || (n % 3)")
    return db


def by_account(pairs):
    return sorted(pairs, key=lambda pair: pair[0])


def expected(db):
    return db.execute("SELECT account, body FROM events ORDER BY account, id")


@pytest.mark.asan
@pytest.mark.tsan
def test_sql_gets_each_row_once_across_runs(sandbox, events):
    consumer = Consumer(sandbox, events, "--segments", 3, "--batch", 7, *QUICK_HEARTBEAT)
    assert consumer.drain().returncode == 0
    fill(events, 10)
    assert consumer.drain().returncode == 0
    consumer.assert_exact()


def test_stdout_is_a_preview_that_stores_nothing(sandbox, events):
    for _ in range(2):
        run = sandbox.start("weir", "run", "--source", events.url, "--table", "events")
        run.wait_for_output("^m20$")
        assert run.stop().stdout.split() == [f"m{n}" for n in range(1, 21)]
    catalog = "sqlite_master WHERE name" if isinstance(events, Sqlite) else "pg_class WHERE relname"
    assert events.value(f"SELECT count(*) FROM {catalog} LIKE 'weir%'") == 0


def test_a_command_gets_the_id_the_key_and_the_selected_columns(sandbox, events):
    sink = 'exec:echo "$WEIR_MESSAGE_KEY $(cat) $WEIR_MESSAGE_ID $WEIR_MESSAGE_ATTR_ACCOUNT" >> got'
    Consumer(sandbox, events, sink=sink).drain()
    got = [line.split() for line in sandbox.lines("got")]
    assert by_account((key, body) for key, body, _, _ in got) == expected(events)
    assert all((body, key) == (f"m{id}", account) for key, body, id, account in got)


def test_a_reset_flags_what_comes_again_as_replays(sandbox, events):
    sandbox.write("worker", WORKER, executable=True)
    consumer = Consumer(sandbox, events, "--segments", 2, *STEADY_HEARTBEAT, sink="pipe:./worker")

    def delivered():
        consumer.drain()
        got = [json.loads(line) for line in sandbox.lines("got")]
        sandbox.write("got", "")
        return sorted((int(message["id"]), message.get("replay", False)) for message in got)

    assert delivered() == [(id, False) for id in range(1, 21)]
    fill(events, 2)
    consumer.command("reset", "--to", "start")
    assert delivered() == [(id, id <= 20) for id in range(1, 23)]
    consumer.command("reset", "--to", 19)
    assert delivered() == [(20, True), (21, True), (22, True)]
    fill(events, 2)
    consumer.command("reset", "--to", "end")
    fill(events, 1)
    assert delivered() == [(25, False)]


def test_a_stream_keeps_the_place_of_what_was_acknowledged(sandbox, events):
    for first in (1, 4):
        stream = Stream(sandbox, events.url, table="events", name="reader", key="column:account")
        stream.request(5)
        messages = stream.take(5)
        assert [message.body for message in messages] == [f"m{first + n}" for n in range(5)]
        for message in messages[:3]:
            stream.settle(message)
        stream.close()


def test_a_sink_may_delete_and_add_rows_in_the_table_that_is_read(sandbox, events):
    Consumer(sandbox, events)
    consumer = Consumer(sandbox, events, "--segments", 4, "--batch", 3, sink="""sql:
        INSERT INTO effects (event, body) VALUES (CAST(:id AS integer), :body);
        INSERT INTO events (account, body) SELECT :key, 'x' || :body WHERE length(:body) < 6;
        DELETE FROM events WHERE id = CAST(:id AS integer)""")
    run = consumer.start()
    run.wait_until(lambda: events.value("SELECT count(*) FROM events") == 0)
    assert "warning" not in run.stop().stderr
    assert sorted(events.execute("SELECT body FROM effects")) == sorted(
        (f"m{n}".rjust(size, "x"),) for n in range(1, 21) for size in range(len(f"m{n}"), 7))


def test_starting_at_the_end_applies_only_to_the_first_run(sandbox, events):
    consumer = Consumer(sandbox, events, "--start", "end", "--segments", 2, *QUICK_HEARTBEAT)
    consumer.drain()
    fill(events, 2)
    consumer.drain()
    assert sorted(consumer.effects()) == [21, 22]


def test_a_row_past_the_size_limit_is_a_dead_letter_and_stays_in_the_table(sandbox, events):
    events.execute(f"UPDATE events SET body = '{'x' * 2000}', account = 'large' WHERE id = 5")
    consumer = Consumer(sandbox, events, "--max-message-size", "1KiB")
    consumer.drain()
    assert consumer.effects() == [id for id in range(1, 21) if id != 5]
    letter = json.loads(consumer.command("dead", "list").stdout)
    assert (letter["id"], "max-message-size" in letter["error"]) == ("5", True)


def test_a_store_in_another_database_keeps_the_place(sandbox, events):
    consumer = Consumer(sandbox, events, "--store", "sqlite:weir.db", sink="stdout")
    assert len(consumer.drain().stdout.split()) == 20
    fill(events, 1, body="'new'")
    assert consumer.drain().stdout == "new\n"


def test_ids_that_start_again_end_the_run_until_it_is_reset(sandbox, events):
    consumer = Consumer(sandbox, events)
    consumer.drain()
    events.execute("DELETE FROM events; DELETE FROM sqlite_sequence" if isinstance(events, Sqlite)
                   else "TRUNCATE events RESTART IDENTITY")
    events.execute("DELETE FROM effects")
    fill(events, 3)
    assert "weir reset" in consumer.start().wait(status=1).stderr
    consumer.command("reset", "--to", "start")
    consumer.drain()
    consumer.assert_exact()


@pytest.mark.parametrize("command", ["run", "check"])
def test_bad_input_is_one_line_before_anything_is_consumed(sandbox, events, command):
    consumer = Consumer(sandbox, events)
    for options, words in [
        (["--table", "evnts"], "no table evnts"),
        (["--id-column", "seq"], 'no column "seq"'),
        (["--body-column", "payload"], 'no column "payload"'),
        (["--key", "column:tenant"], 'no column "tenant"'),
        (["--sink", "sql:INSERT INTO nowhere VALUES (:id)"], "nowhere"),
        (["--sink", "sql:INSRT INTO effects VALUES (:id)"], "syntax error"),
    ]:
        given = dict(zip(*[iter(consumer.options + options)] * 2))
        run = sandbox.run("weir", command, *sum(given.items(), ()), status=None)
        assert run.returncode in (1, 2)
        assert words in run.stderr and run.stderr.count("\n") == 1, run.stderr
    assert consumer.effects() == []
    assert all(segment["position"] == 0 for segment in consumer.segments())


def test_each_missing_privilege_is_one_line_and_the_password_is_nowhere(sandbox, database):
    create(database)
    fill(database, 3)
    role = f"app_{database.name}"
    database.execute(f"CREATE ROLE {role} LOGIN PASSWORD 'hunter2'")
    consumer = Consumer(sandbox, database)
    consumer.options[1] = database.url_for(role, "hunter2")
    for words, grant in [("table events", "SELECT ON events"),
                         ("schema public", "CREATE ON SCHEMA public"),
                         ("table effects", "INSERT ON effects")]:
        stderr = consumer.start().wait(status=1).stderr
        assert f"permission denied for {words}" in stderr and stderr.count("\n") == 1, stderr
        database.execute(f"GRANT {grant} TO {role}")
    database.execute(f"GRANT USAGE ON effects_id_seq TO {role}")
    consumer.drain("--log-level", "debug")
    consumer.assert_exact()
    consumer.command("status")
    sandbox.run(program("pg_dump"), database.url)
    assert not any("hunter2" in each.stdout + each.stderr for each in sandbox.processes)


def test_a_row_that_commits_late_comes_first_and_status_names_its_transaction(sandbox, database):
    create(database)
    fill(database, 3)
    consumer = Consumer(sandbox, database)
    run = consumer.start()
    with open_transaction(database) as late:
        fill(database, 1)
        named = f"backend {late.get_backend_pid()} "
        run.wait_for_output(named)
        assert named in consumer.status()["blocker"]
        assert named in consumer.command("status").stdout
        assert consumer.effects() == [1, 2, 3]
        late.commit()
    consumer.wait_for_end(run)
    assert (consumer.effects(), consumer.status()["blocker"]) == ([1, 2, 3, 4, 5], None)


def test_a_notification_or_a_hole_that_closes_needs_no_poll(sandbox, database):
    create(database)
    fill(database, 1)
    consumer = Consumer(sandbox, database)
    consumer.options[consumer.options.index("20ms")] = "10min"
    run = consumer.start()
    run.wait_until(lambda: consumer.effects() == [1])
    with open_transaction(database) as failing:
        fill(database, 1)
        database.execute("INSERT INTO events (body) VALUES ('told'); NOTIFY events")
        failing.rollback()
    run.wait_until(lambda: consumer.effects() == [1, 3, 4])


def test_after_a_restore_into_a_new_cluster_only_new_rows_come(sandbox, database):
    create(database)
    fill(database, 100)
    Consumer(sandbox, database, "--segments", 2, *QUICK_HEARTBEAT).drain()
    dump = sandbox.run(program("pg_dump"), database.url).stdout
    with Postgres() as server:
        sandbox.run(program("psql"), "-v", "ON_ERROR_STOP=1", server.admin.url, input=dump)
        fill(server.admin, 10)
        consumer = Consumer(sandbox, server.admin, *QUICK_HEARTBEAT)
        run = consumer.drain()
        assert (run.returncode, "reset" in run.stderr) == (0, False)
        assert sorted(consumer.effects()[100:]) == [*range(101, 111)]


def test_a_long_run_of_ignored_rows_moves_the_position_with_few_writes(sandbox, database):
    create(database)
    fill(database, 1, account="'wanted'")
    fill(database, 500_000, account="'other'", body="NULL")
    consumer = Consumer(sandbox, database, "--filter", "column:account=wanted", *STEADY_HEARTBEAT)
    first = consumer.start("--rate", "0/s")
    first.wait_until(consumer.segments)
    first.stop()
    database.execute("""
        CREATE TABLE writes (at timestamptz);
        CREATE FUNCTION count_write() RETURNS trigger LANGUAGE plpgsql AS
            'BEGIN INSERT INTO writes VALUES (now()); RETURN NULL; END';
        CREATE TRIGGER moved AFTER UPDATE ON weir_segments FOR EACH ROW
            WHEN (old.position <> new.position) EXECUTE FUNCTION count_write()""")
    consumer.drain()
    assert consumer.effects() == [1]
    writes, seconds = database.execute(
        "SELECT count(*), extract(epoch FROM max(at) - min(at)) FROM writes")[0]
    assert 1 <= writes <= 3 + seconds
