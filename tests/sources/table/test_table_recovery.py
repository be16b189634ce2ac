"""A table whose server crashes, fails over or becomes a standby while it is read."""

import contextlib
import signal

import pytest

import tables
from harness import wait_until
from servers.pgbouncer import start_pgbouncer
from servers.postgres import Postgres
from tables import Consumer, create, fill

port = tables.port


@pytest.fixture
def server():
    with Postgres() as own:
        yield own


@contextlib.contextmanager
def frozen(process):
    """So that it sees only how things end up."""
    process.signal(signal.SIGSTOP)
    yield
    process.signal(signal.SIGCONT)


def outcome_after_reconnecting(source):
    """A direct connection fails once first, and a pooler may for a moment."""
    return wait_until(lambda: (reply := source.try_fetch())["outcome"] != "again" and reply)


def test_behind_a_pooler_a_server_that_becomes_a_standby_is_waited_for(sandbox, server, port):
    events = server.admin
    create(events)
    fill(events, 3)
    source = port(start_pgbouncer(sandbox, events, "transaction"))
    assert source.ids() == [1, 2, 3]
    fill(events, 3)
    events.execute("DELETE FROM events WHERE id = 4")  # on a standby, as if it were still to come
    server.restart_as_standby()
    while "this server is a standby" not in (reply := source.try_fetch())["error"]:
        assert reply["outcome"] == "again"
    assert reply["outcome"] == "again"
    server.promote()
    assert [message["id"] for message in outcome_after_reconnecting(source)["messages"]] == [5, 6]


@pytest.mark.asan
def test_behind_a_pooler_a_failover_that_lost_rows_is_noticed(sandbox, server, port):
    create(server.admin)
    fill(server.admin, 3)
    url = start_pgbouncer(sandbox, server.admin, "transaction")
    with Postgres(standby_of=server) as standby:
        standby.stop()
        fill(server.admin, 100)
        source, two_segments = port(url), port(url)
        assert source.ids()[-1] == 103
        assert two_segments.ids(most=3) == [1, 2, 3]
        behind = two_segments.position
        assert two_segments.ids()[-1] == 103
        standby.take_over_from(server)
        fill(standby.admin, 200, body="'after the failover'")
        two_segments.position = behind
        for each in (source, two_segments):
            reply = outcome_after_reconnecting(each)
            assert reply["outcome"] == "fatal" and "read up to id 103" in reply["error"]


def test_a_failover_between_runs_is_noticed_by_the_segment_that_was_furthest(sandbox, server):
    create(server.admin)
    fill(server.admin, 3)
    consumer = Consumer(sandbox, server.admin, "--store", "sqlite:weir.db", "--segments", 2,
                        sink="stdout")
    store = tables.Sqlite(sandbox.path / "weir.db")

    def run_to(id):
        run = consumer.start("--claim-timeout", "1s")
        run.wait_for_output("claimed segment 1")
        run.wait_until(lambda: store.value("SELECT min(position) FROM weir_segments") == id)
        run.stop()

    run_to(3)
    early = store.value("SELECT hex(details) FROM weir_segments")
    with Postgres(standby_of=server) as standby:
        standby.stop()
        fill(server.admin, 100)
        run_to(103)
        store.execute(f"UPDATE weir_segments SET position = 3, details = x'{early}'"
                      " WHERE segment = 0")
        standby.take_over_from(server)
        fill(standby.admin, 200, body="'after the failover'")
        run = consumer.start("--max-segments", 1, "--until-idle", "1s").wait(status=1)
        assert "read up to id 103" in run.stderr and not run.stdout


@pytest.mark.parametrize("pooler", [None, "transaction"])
def test_ids_that_a_crash_gives_out_again_are_noticed(sandbox, server, port, pooler):
    events = server.admin
    create(events)
    url = start_pgbouncer(sandbox, events, pooler) if pooler else events.url
    source = port(url)
    with server.losing_asynchronous_commits():
        events.execute("SET synchronous_commit = off;"
                       " INSERT INTO events (body) SELECT 'lost' FROM generate_series(1, 5)")
        assert source.ids() == [1, 2, 3, 4, 5]
    fill(events, 8)
    assert events.value("SELECT max(id) FROM events") == 8
    for each in (source, port(url, after=source)):
        reply = outcome_after_reconnecting(each)
        assert reply["outcome"] == "fatal" and "read up to id 5" in reply["error"]


def test_an_unlogged_table_is_read_across_a_restart_and_not_across_a_crash(server, port):
    events = server.admin
    events.execute("CREATE UNLOGGED TABLE events (id bigserial PRIMARY KEY, account text,"
                   " body text)")
    fill(events, 4)
    source = port(events.url)
    source.fetch()
    events.execute("UPDATE events SET body = 'edited'")
    server.restart()
    fill(events, 1)
    assert [message["id"] for message in outcome_after_reconnecting(source)["messages"]] == [5]
    server.restart(crash=True)
    fill(events, 8, body="'m1'")  # even the body at the position is the same
    reply = outcome_after_reconnecting(source)
    if events.value("SELECT min(id) FROM events") == 1:
        assert reply["outcome"] == "fatal" and "UNLOGGED" in reply["error"]
    else:  # before version 15 its sequence is logged
        assert len(reply["messages"]) == 8


def test_a_crash_that_lost_nothing_stops_nothing(server, port):
    events = server.admin
    create(events)
    fill(events, 3)
    kept, cleared = port(events.url), port(events.url)
    kept.fetch(most=2)
    cleared.fetch()
    events.execute("UPDATE events SET body = NULL WHERE id = 3")
    server.restart(crash=True)
    fill(events, 1)
    assert len(outcome_after_reconnecting(kept)["messages"]) == 2
    assert len(outcome_after_reconnecting(cleared)["messages"]) == 1
    assert kept.process.stderr == ""


@pytest.mark.tsan
@pytest.mark.parametrize("pooler", [None, "transaction"])
def test_with_its_store_beside_it_a_table_is_read_on_after_a_failover(sandbox, server, pooler):
    create(server.admin)
    fill(server.admin, 3)
    consumer = Consumer(sandbox, server.admin, "--segments", 2, "--claim-timeout", "6s")
    if pooler:
        consumer.options[1] = start_pgbouncer(sandbox, server.admin, pooler)
    run = consumer.start()
    run.wait_until(lambda: len(consumer.effects()) == 3)
    with Postgres(standby_of=server) as standby:
        standby.stop()
        fill(server.admin, 100)
        run.wait_until(lambda: len(consumer.effects()) == 103)
        with frozen(run):
            standby.take_over_from(server)
            fill(standby.admin, 150, body="'after the failover'")
        run.wait_until(lambda: len(consumer.effects()) >= 153)
        run.stop()
        consumer.assert_exact()
    assert "weir reset" not in run.stderr


def test_rows_that_were_in_hand_at_a_crash_do_not_move_the_position(sandbox, server):
    """They are gone from the table, and new rows have their ids."""
    events = server.admin
    create(events)
    events.execute("ALTER DATABASE postgres SET synchronous_commit = off")
    sink = "exec:echo $(cat) >> got; until [ -e go ]; do sleep 0.05; done"
    run = Consumer(sandbox, events, "--claim-timeout", "6s", sink=sink).start()
    run.wait_for_output("claimed segment")
    with server.losing_asynchronous_commits():
        fill(events, 5, account="'a'", body="'lost'")
        run.wait_until(lambda: sandbox.lines("got"))
    fill(events, 8, account="'a'")
    sandbox.write("go", "")
    run.wait_until(lambda: "m8" in sandbox.lines("got"))
    run.stop()
    assert set(sandbox.lines("got")) == {"lost", *(f"m{n}" for n in range(1, 9))}
