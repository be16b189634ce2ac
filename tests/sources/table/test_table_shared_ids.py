"""Rows of PostgreSQL that have the same id."""

import json

import pytest

import tables
from tables import Consumer

port = tables.port


def share_ids(database, ids, rows_each):
    database.execute(f"""
        CREATE TABLE events (id bigserial, account text, body text);
        CREATE INDEX ON events (id);
        INSERT INTO events SELECT id, 'a' || id % 50, id || '-' || part
            FROM (SELECT nextval('events_id_seq') id FROM generate_series(1, {ids})) ids,
                 generate_series(1, {rows_each}) part ORDER BY id, part""")


def copied(database):
    return sorted(database.execute("SELECT body FROM effects"))


def test_all_the_rows_of_an_id_are_delivered(sandbox, database):
    share_ids(database, 5000, 3)
    run = Consumer(sandbox, database).drain()
    assert copied(database) == sorted(database.execute("SELECT body FROM events"))
    assert run.stderr.count("has several rows with the id") == 1


@pytest.mark.asan
def test_a_fetch_goes_past_its_limits_to_the_end_of_an_id(database, port):
    share_ids(database, 3, 3)
    source = port(database.url)
    assert source.ids(most=1) == [1, 1, 1]
    assert source.ids(most_bytes=0) == [2, 2, 2]


def test_too_many_rows_of_one_id_are_refused(database, port):
    share_ids(database, 1, 10_001)
    reply = port(database.url).try_fetch()
    assert reply["outcome"] == "fatal" and "name a unique column" in reply["error"]


def test_each_row_of_an_id_has_a_dead_letter_of_its_own(sandbox, database):
    share_ids(database, 1, 3)
    consumer = Consumer(sandbox, database, "--attempts", 1)
    database.execute("ALTER TABLE effects ADD CONSTRAINT never CHECK (false)")
    run = consumer.start()
    run.wait_until(lambda: len(consumer.command("dead", "list").stdout.splitlines()) == 3)
    run.stop(status=None)
    letters = map(json.loads, consumer.command("dead", "list").stdout.splitlines())
    assert [(letter["id"], letter["body"]) for letter in letters] \
        == [("1", "1-1"), ("1.2", "1-2"), ("1.3", "1-3")]
    database.execute("ALTER TABLE effects DROP CONSTRAINT never")
    consumer.command("dead", "retry")
    assert database.execute("SELECT event, body FROM effects ORDER BY id") \
        == [(1, "1-1"), (1, "1-2"), (1, "1-3")]
    assert consumer.command("dead", "list").stdout == ""


def test_a_stop_among_the_rows_of_an_id_loses_none(sandbox, database):
    share_ids(database, 2, 3)
    sink = ("exec:b=$(cat); [ $b != 1-2 ] || [ -e go ] || { touch stuck; sleep 600; };"
            " echo $b >> got")
    consumer = Consumer(sandbox, database, "--stop-timeout", "100ms", sink=sink)
    run = consumer.start()
    run.wait_until((sandbox.path / "stuck").exists)
    run.stop(status=None)
    sandbox.write("go", "")
    consumer.drain()
    assert set(sandbox.lines("got")) == {f"{id}-{part}" for id in (1, 2) for part in (1, 2, 3)}


@pytest.mark.parametrize("end", ["stop", "kill"])
def test_rows_take_effect_once_though_a_run_ends_among_those_of_an_id(sandbox, database, end):
    share_ids(database, 1000, 3)
    consumer = Consumer(sandbox, database, "--batch", 100, "--backoff", "200ms",
                        "--attempts", 1000, *tables.QUICK_HEARTBEAT)
    for last, failing in [("400-1", "400-2"), ("400-2", "400-3"), ("900-2", "900-3")]:
        database.execute(f"ALTER TABLE effects ADD CONSTRAINT fault CHECK (body <> '{failing}')")
        run = consumer.start()
        run.wait_until(lambda: (last,) in copied(database), f"the row {last}")
        getattr(run, end)()
        database.execute("ALTER TABLE effects DROP CONSTRAINT fault")
    consumer.drain()
    assert copied(database) == sorted(database.execute("SELECT body FROM events"))
