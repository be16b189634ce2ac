"""A store whose database is changed under a run: made read-only, migrated, locked or replaced."""

import pytest

from servers.postgres import Postgres
from stores import Projection
from tables import Sqlite, fill, open_transaction


def make_read_only(server, setting):
    server.admin.execute(f"ALTER SYSTEM SET default_transaction_read_only = {setting}")
    server.admin.execute("SELECT pg_reload_conf()")


@pytest.mark.asan
@pytest.mark.parametrize("how", ["read-only", "standby"])
def test_a_server_that_takes_no_writes_for_a_while_is_waited_for(sandbox, how):
    with Postgres() as server:
        job = Projection(sandbox, server.create_database(), "--attempts", "1")
        fill(job.db, 300)
        process = job.start("--batch", "5", "--rate", "200/s")
        process.wait_until(job.effects)
        if how == "standby":
            server.restart_as_standby()
        else:
            make_read_only(server, "on")
        process.wait_for_output("in a read-only transaction")
        if how == "standby":
            server.promote()
        else:
            make_read_only(server, "off")
        job.db.connection = None
        job.wait_for_end(process)
        process.stop()
        job.assert_exact()


def test_a_server_that_stays_read_only_ends_the_run_after_max_outage(sandbox):
    with Postgres() as server:
        job = Projection(sandbox, server.admin, "--claim-timeout", "1s", "--max-outage", "1s")
        process = job.start()
        process.wait_for_output("claimed segment")
        make_read_only(server, "on")
        last_words = process.wait(status=1).stderr.rpartition("(max-outage)")
        assert last_words[1] and "read-only" in last_words[2]


def test_effects_that_a_crash_undid_are_done_again_with_no_new_message(sandbox):
    with Postgres() as server:
        server.admin.execute("CREATE TABLE log (body text);"
                             " ALTER DATABASE postgres SET synchronous_commit = off")
        sandbox.write("in.jsonl", "1\n")
        process = sandbox.start("weir", "run", "--source", "in.jsonl", "--follow", "--store",
                                server.admin.url, "--sink", "sql:INSERT INTO log VALUES (:body)")

        def logged():
            return server.admin.execute("SELECT * FROM log ORDER BY 1")

        process.wait_until(logged)
        with server.losing_asynchronous_commits():
            with (sandbox.path / "in.jsonl").open("a") as file:
                file.write("2\n")
            process.wait_until(lambda: len(logged()) == 2)
        process.wait_until(lambda: logged() == [("1",), ("2",)])
        process.stop()


@pytest.mark.asan
def test_a_statement_whose_columns_a_migration_changes_is_prepared_again(sandbox, database):
    job = Projection(sandbox, database, "--attempts", "1", sink="""sql:INSERT INTO effects
        (event, account, body) VALUES (CAST(:id AS integer), :key, :body) RETURNING *""")
    job.add("a1")
    process = job.start()
    job.wait_for_end(process)
    database.execute("ALTER TABLE effects ADD COLUMN note text")
    job.add("a2", "b1")
    job.wait_for_end(process)
    assert "warning" not in process.stop().stderr
    job.assert_exact()


def test_under_a_statement_timeout_a_lock_is_waited_for_and_a_slow_message_fails(sandbox, database):
    job = Projection(sandbox, database, "--attempts", "1", sink="""sql:INSERT INTO effects (body)
        SELECT :body FROM pg_sleep(CASE :body WHEN 'slow' THEN 600 ELSE 0 END)""")
    job.options += ["--store", database.url + "?options=-cstatement_timeout%3D900ms"]
    process = job.start()
    process.wait_for_output("claimed segment")
    with open_transaction(database, "LOCK effects"):
        job.add("a1")
        process.wait_for_output("timeout")
    job.add("slow")
    job.wait_for_end(process)
    process.stop(status=None)
    assert (job.bodies(), job.dead()) == (["a1"], ["slow"])


def test_a_sqlite_store_may_be_in_utf16(sandbox):
    store = Sqlite(sandbox.path / "app.db")
    store.execute("PRAGMA encoding = 'UTF-16le'; CREATE TABLE first (x)")
    job = Projection(sandbox, store, "--attempts", "1", "--name", "café")
    job.fail("é1")
    job.add("é1", "b1")
    process = job.start()
    job.wait_for_end(process)
    assert job.shares() == {process.pid: 1}
    process.stop(status=None)
    assert job.dead() == ["é1"]
    job.fail()
    job.command("dead", "retry")
    job.assert_exact()


def test_nothing_is_committed_to_a_sqlite_store_that_was_removed(sandbox):
    sandbox.write("in.jsonl", "1\n")
    process = sandbox.start("weir", "run", "--source", "in.jsonl", "--follow", "--setup",
                            "CREATE TABLE log (body)",
                            "--sink", "sql:INSERT INTO log VALUES (:body)",
                            "--log-level", "debug")
    process.wait_for_output("claimed segment")
    (sandbox.path / "weir.db").unlink()
    with (sandbox.path / "in.jsonl").open("a") as file:
        file.write("2\n")
    assert "sqlite:weir.db was replaced or removed" in process.wait(status=1).stderr
