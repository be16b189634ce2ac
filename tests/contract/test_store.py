"""The store and its two sinks, on SQLite and PostgreSQL alike."""

import contextlib
import fcntl
import json
import re
import subprocess
import time

import pytest

import files
from stores import Projection
from tables import Sqlite, db, fill  # noqa: F401

NO_HEARTBEAT = ("--claim-timeout", "1h")


@pytest.fixture
def job(sandbox, db):  # noqa: F811
    return Projection(sandbox, db)


@pytest.fixture
def store(db):  # noqa: F811
    return db


def tables_of(store):
    query = "SELECT tablename FROM pg_tables WHERE schemaname = 'public'"
    if isinstance(store, Sqlite):
        query = "SELECT name FROM sqlite_master WHERE type = 'table'"
    return {name for name, in store.execute(query)}


def from_file(sandbox, store, *options, command="run", status=0):
    return sandbox.run("weir", *command.split(), "--source", "in.txt", "--format", "lines",
                       "--store", store.url, *options, status=status)


@pytest.mark.asan
@pytest.mark.tsan
def test_each_row_takes_effect_once_across_runs(job):
    fill(job.db, 300)
    job.drain("--segments", "3", "--batch", "40", "--claim-timeout", "1s")
    fill(job.db, 50)
    job.drain("--claim-timeout", "1s")
    job.assert_exact()
    assert job.positions() == {0: 350, 1: 350, 2: 350}


def test_a_message_is_bound_and_never_becomes_sql(sandbox, store):
    lines = ["'); DROP TABLE log; --", ":key $1 ?1 \\", "naïve ✓"]
    sandbox.write("in.txt", "\n".join(lines))
    from_file(sandbox, store, "--setup", "CREATE TABLE IF NOT EXISTS log (body text, note text)",
              "--sink", "sql:-- not :this; nor that\nINSERT INTO log /* ; */"
                        " VALUES (:body, ':body; ' || :KEY || '?');;")
    assert sorted(store.execute("SELECT * FROM log")) == sorted((n, ":body; ?") for n in lines)


@pytest.mark.parametrize("statement, words", [
    ("INSERT INTO log VALUES (:body); INSERT INTO nowhere VALUES (1)", "statement 2"),
    ("INSERT INTO log VALUES (:body) ON CONFLICT (body) DO NOTHING", "ON CONFLICT"),
    ("INSERT INTO log VALUES (:body); commit", "commit cannot be used"),
])
def test_a_statement_that_cannot_run_is_one_line_before_anything_is_consumed(
        sandbox, store, statement, words):
    sandbox.write("in.txt", "one\n")
    setup = ("--setup", "CREATE TABLE IF NOT EXISTS log (body text)")
    for command in ("check", "run"):
        refused = from_file(sandbox, store, *setup, "--sink", f"sql:{statement}", command=command,
                            status=None)
        assert refused.returncode in (1, 2)
        assert words in refused.stderr and refused.stderr.count("\n") == 1
    # The mended statement is not taken for a second job.
    from_file(sandbox, store, *setup, "--sink", "sql:INSERT INTO log VALUES (:body)")
    assert store.execute("SELECT * FROM log") == [("one",)]


def test_check_and_status_leave_nothing_behind(sandbox, store):
    sandbox.write("in.txt", "one\n")
    options = ("--setup", "CREATE TABLE log (body text)",
               "--sink", "sql:INSERT INTO log VALUES (:body)")

    def look():
        from_file(sandbox, store, *options, command="check")
        assert not from_file(sandbox, store, *options, command="dead list").stdout
        status = json.loads(from_file(sandbox, store, *options, command="status --json").stdout)
        assert (status["segments"], status["dead_letters"]) == ([], 0)

    look()
    assert [path.name for path in sandbox.path.iterdir()] == ["in.txt"]
    store.execute("CREATE TABLE mine (n integer)")
    look()
    assert tables_of(store) == {"mine"}


def test_a_failing_setup_is_named_and_undone(sandbox, store):
    sandbox.write("in.txt", "one\n")
    refused = from_file(sandbox, store, "--setup", "CREATE TABLE log (n integer); DROP TABLE gone",
                        status=None)
    assert refused.returncode and re.search("setup: .*DROP TABLE gone", refused.stderr)
    assert tables_of(store) == set()


def test_processes_that_start_together_make_one_store(job):
    fill(job.db, 200)
    processes = [job.start("--segments", "4", "--claim-timeout", "3s") for _ in range(4)]
    processes[0].wait_until(lambda: job.shares() == {p.pid: 1 for p in processes}, "even shares")
    job.wait_for_end(processes[0])
    for process in processes:
        process.stop()
    job.assert_exact()
    assert job.db.execute("SELECT version FROM weir_format") == [(1,)]


def test_a_waiting_writer_holds_the_queue_lock_and_one_frozen_there_stops_nobody(sandbox):
    def taken():
        try:
            fcntl.lockf(queue, fcntl.LOCK_EX | fcntl.LOCK_NB, 1)
        except OSError:
            return True
        fcntl.lockf(queue, fcntl.LOCK_UN, 1)

    job = Projection(sandbox, Sqlite(sandbox.path / "app.db"))
    job.drain()
    job.add("a1")
    with (sandbox.path / "app.db-weir").open("w") as queue:
        with contextlib.closing(job.db.connect()) as writer:
            writer.execute("BEGIN IMMEDIATE")
            waiter = job.start()
            waiter.wait_until(taken)
            waiter.kill()
        fcntl.lockf(queue, fcntl.LOCK_EX, 1)
        job.drain()
    job.assert_exact()


def test_the_lock_file_serves_whoever_may_use_the_database(sandbox):
    job = Projection(sandbox, Sqlite(sandbox.path / "app.db"))
    job.db.path.chmod(0o664)
    job.start(umask=0o077).wait_for_output("claimed")
    assert (sandbox.path / "app.db-weir").stat().st_mode == job.db.path.stat().st_mode


def test_a_newer_format_is_refused(job):
    job.drain()
    job.add("a1")
    job.db.execute("UPDATE weir_format SET version = 2")
    for command in ("run", "check", "status", "reset", "dead list", "dead retry", "split 0"):
        assert "has format 2" in job.command(*command.split(), status=1).stderr
    assert job.bodies() == []


def test_a_different_sink_under_a_derived_name_is_refused_with_remedies_that_work(sandbox, store):
    sandbox.write("in.txt", "one\n")
    from_file(sandbox, store, "--sink", "exec:cat >>first")
    sandbox.write("in.txt", "one\ntwo\n")
    refused = from_file(sandbox, store, "--sink", "exec:cat >>second", status=None)
    assert refused.returncode and "different sink" in refused.stderr
    assert not (sandbox.path / "second").exists()

    from_file(sandbox, store, "--sink", "exec:cat >>named", "--name", "other",
              "--concurrency", "1")
    from_file(sandbox, store, "--sink", "exec:cat >>second", "--name", refused.stderr.split('"')[1])
    from_file(sandbox, store, command="reset")
    from_file(sandbox, store, "--sink", "exec:cat >>third", "--concurrency", "1")
    assert [(sandbox.path / name).read_text().replace("\n", "")
            for name in ("named", "second", "third")] == ["onetwo", "two", "onetwo"]


def test_a_name_stays_with_its_kind_of_source(sandbox, job):
    job.options += ["--name", "orders"]
    job.drain()
    sandbox.write("in.txt", "one\n")
    refused = from_file(sandbox, job.db, "--name", "orders", status=None)
    assert "a consumer of a table, and this source is a file" in refused.stderr
    assert refused.returncode and not refused.stdout


@pytest.mark.parametrize("change, effects", [("epoch = epoch + 1", [1, 2, 3, 4]),
                                             ("position = 3, details = ''", [1, 4])])
def test_a_batch_commits_only_if_its_epoch_and_position_still_stand(job, change, effects):
    job.add("a1")
    process = job.start(*NO_HEARTBEAT)
    job.wait_for_end(process)
    job.db.execute(f"UPDATE weir_segments SET {change}")
    job.add("a2", "a3", "a4")
    process.wait_for_output("claimed or changed by another process")
    job.wait_for_end(process)
    assert job.effects() == effects


def test_an_old_owner_of_another_sink_cannot_store_its_position(sandbox, store):
    job = Projection(sandbox, store, sink="exec:cat >>out; echo >>out")
    process = job.start(*NO_HEARTBEAT)
    job.wait_for_end(process)
    job.db.execute("UPDATE weir_segments SET epoch = epoch + 1")
    job.add("a1")
    process.wait_for_output("claimed or changed by another process")
    job.wait_for_end(process)
    assert sandbox.lines("out") == ["a1", "a1"]


def test_a_handler_that_outlasts_three_claim_timeouts_changes_no_owner(sandbox, job):
    options = ("--segments", "4", "--concurrency", "1", "--claim-timeout", "1s")
    process = job.start_driver(*options)
    process.wait_until(lambda: job.shares() == {process.pid: 4})
    claims = "SELECT segment, epoch, owner FROM weir_segments JOIN weir_claims USING (segment)"
    before = sorted(job.db.execute(claims))
    job.add("wait go", *(f"{key}1" for key in "abcdefgh"))  # at once: the handler keeps writers out
    process.wait_for_output("^1$")
    for _ in range(7):
        assert job.shares() == {process.pid: 4}
        time.sleep(0.45)
    sandbox.write("go", "")
    job.wait_for_end(process)
    assert sorted(job.db.execute(claims)) == before
    job.assert_exact()


def test_a_locked_table_is_busy_and_spends_no_attempt(sandbox, store):
    store.execute("CREATE TABLE log (body text)")
    sandbox.write(files.INPUT, "1\n")
    process = files.start(sandbox, "--follow", "--store", store.url, "--attempts", "1",
                          "--timeout", "1s", "--sink", "sql:INSERT INTO log VALUES (:body)")
    process.wait_until(lambda: store.execute("SELECT * FROM log"))
    with contextlib.closing(store.connect()) as other:
        lock = "BEGIN IMMEDIATE" if isinstance(store, Sqlite) else "BEGIN; LOCK log"
        other.cursor().execute(lock)
        files.append(sandbox, "2\n")
        process.wait_for_output("the sink is busy.*lock")
    process.wait_until(lambda: store.execute("SELECT * FROM log") == [("1",), ("2",)])


@pytest.mark.asan
def test_a_statement_that_never_ends_is_timed_out(sandbox, store):
    endless = ("WITH RECURSIVE s (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM s WHERE :body = 'a1')"
               " INSERT INTO effects (body) SELECT max(:body) FROM s")
    job = Projection(sandbox, store, "--attempts", "1", "--timeout", "1s", "--batch", "1",
                     sink=f"sql:{endless}")
    job.add("a1", "b1")
    job.drain()
    assert job.bodies() == ["b1"]
    assert [(letter["body"], letter["error"]) for letter in job.letters()] \
        == [("a1", "timed out after 1s")]


def test_a_constraint_that_fails_only_at_the_commit_is_narrowed_to_its_message(sandbox, database):
    job = Projection(sandbox, database, "--attempts", "1")
    database.execute("ALTER TABLE effects ADD UNIQUE (body) DEFERRABLE INITIALLY DEFERRED")
    job.add_rows([("a", "x"), ("b", "y"), ("c", "x"), ("d", "z")])
    job.drain()
    assert job.effects() == [1, 2, 4]
    assert [letter["id"] for letter in job.letters()] == ["3"]


def test_a_read_only_store_is_refused_at_the_start(sandbox, store):
    sandbox.write("in.txt", "one\n")
    from_file(sandbox, store)
    sandbox.write("in.txt", "one\ntwo\n")
    if isinstance(store, Sqlite):
        # Root could write whatever the file's mode, so mark it as too new to write.
        with store.path.open("r+b") as file:
            file.seek(18)
            file.write(b"\3")
    else:
        store.execute(f"ALTER DATABASE {store.name} SET default_transaction_read_only = on")
    for command in ("check", "run"):
        refused = from_file(sandbox, store, command=command, status=1)
        assert "readonly" in refused.stderr.replace("-", "") and not refused.stdout
    assert json.loads(from_file(sandbox, store, command="status --json").stdout)["segments"]


def test_a_full_disk_ends_the_run_and_loses_nothing(sandbox, job):
    job.drain()
    fill(job.db, 2000, body=f"n || '{'x' * 500}'")
    if job.on_postgres:
        job.db.execute("CREATE FUNCTION no_room() RETURNS trigger LANGUAGE plpgsql AS"
                       " $$ BEGIN RAISE disk_full USING MESSAGE = 'no room on the disk'; END $$;"
                       " CREATE TRIGGER no_room BEFORE INSERT ON effects FOR EACH ROW"
                       " WHEN (NEW.event = 500) EXECUTE FUNCTION no_room()")
    limited = sandbox.run("sh", "-c", 'trap "" XFSZ; ulimit -f 600; exec weir run "$@"', "sh",
                          *job.options, "--batch", "100", status=1)
    assert "disk" in limited.stderr
    assert 0 < len(job.effects()) < 2000 and job.letters() == []
    if job.on_postgres:
        job.db.execute("DROP TRIGGER no_room ON effects")
    job.drain()
    job.assert_exact()


@pytest.mark.asan
@pytest.mark.tsan
def test_a_batch_handler_s_writes_commit_with_the_position_or_not_at_all(job):
    job.add("a1", "reject", "b1")
    process = job.start_driver()
    job.wait_for_end(process)
    process.stop()
    assert job.bodies() == ["a1", "b1"]
    assert [(letter["body"], letter["error"]) for letter in job.letters()] \
        == [("reject", "as it asked")]


def test_a_batch_handler_cannot_commit_unnoticed(job):
    job.add("sql COMMIT")
    process = job.start_driver("--attempts", "1")
    if job.on_postgres:
        assert "the handler ended its transaction" in process.wait(1).stderr
        assert job.positions() == {0: 0}
    else:
        job.wait_for_end(process)
        assert "must not commit" in job.letters()[0]["error"] and job.bodies() == []


def test_a_batch_handler_cannot_accept_what_the_database_has_rolled_back(job):
    conflict = "" if job.on_postgres else "OR ROLLBACK"
    job.add("a1", f"sql INSERT {conflict} INTO faults VALUES ('x'), ('x')", "b1")
    job.wait_for_end(job.start_driver("--attempts", "1"))
    assert job.bodies() == ["a1", "b1"] and len(job.letters()) == 1


def test_a_batch_handler_needs_no_store(sandbox, job):
    job.add("a1", "a2", "b1")
    process = job.start_driver("--store", "none")
    process.wait_for_output("^3$")
    assert process.stop().stdout.split() == ["1", "2", "3"] and job.bodies() == []
    assert "weir_format" not in tables_of(job.db)


@pytest.mark.tsan
def test_manual_progress_stores_checkpoints_and_nothing_more(job):
    def start():
        return job.start_driver("--progress", "manual", "--batch", "1", "--claim-timeout", timeout,
                                stdin=subprocess.PIPE, bufsize=0)

    def commit(number):
        process.popen.stdin.write(b"%d\n" % number)
        process.wait_for_output(f"committed {number}")

    timeout = "1h"  # no heartbeat comes, and no message: only the pending work can store it
    job.add("a1", "a2", "a3", "a4", "a5")
    process = start()
    process.wait_for_output("^5$")
    assert job.positions() == {0: 0}
    commit(3)
    process.wait_until(lambda: job.positions() == {0: 3})
    commit(2)
    process.popen.stdin.close()
    process.stop()
    assert job.positions() == {0: 3}

    process = start()
    process.wait_for_output("^5$")
    assert process.stdout.split() == ["4", "5"]
    commit(5)
    process.wait_until(lambda: job.positions() == {0: 5})
    process.popen.stdin.close()
    process.stop()


class Tally:
    """A queue whose bodies go into `log`."""

    def __init__(self, sandbox, store, sqs, *options, name="orders"):
        self.sandbox, self.store = sandbox, store
        self.queue = sqs.queue(name)
        self.options = ["--source", self.queue.source, "--store", store.url, "--poll-time", "1s",
                        "--setup", "CREATE TABLE IF NOT EXISTS log (body text CHECK (body <> 'x'))",
                        "--sink", "sql:INSERT INTO log VALUES (:body)", *options]

    def start(self):
        return self.sandbox.start("weir", "run", *self.options)

    def bodies(self):
        return sorted(body for body, in self.store.execute("SELECT body FROM log"))


@pytest.mark.asan
def test_a_queue_s_message_takes_effect_once_however_often_it_comes(sandbox, store, sqs):
    def lose_deletes(call, _):
        return {"Successful": [{"Id": entry["Id"]} for entry in call.request["Entries"]]}

    def twice(call, serve):
        return {"Messages": serve().get("Messages", []) * 2}

    tally = Tally(sandbox, store, sqs, "--attempts", "1")
    messages = tally.queue.send("a", "x", "b")
    sqs.script("ReceiveMessage", twice)
    sqs.always("DeleteMessageBatch", lose_deletes)
    process = tally.start()
    process.wait_for_output("is a dead letter")
    process.wait_until(lambda: tally.bodies() == ["a", "b"])
    process.stop()
    sandbox.run("weir", "dead", "drop", "--all", *tally.options)
    sqs.always("DeleteMessageBatch", None)
    tally.queue.expire_leases()
    process = tally.start()
    process.wait_until(lambda: len(tally.queue) == 0)
    assert all(len(message.receives) > 1 for message in messages)
    assert tally.bodies() == ["a", "b"]
    assert store.value("SELECT count(*) FROM weir_letters") == 0


def test_seen_ids_are_forgotten_after_their_retention_and_no_sooner(sandbox, store, sqs):
    tally = Tally(sandbox, store, sqs, "--seen-retention", "1h")
    tally.queue.send("a", "b")
    process = tally.start()
    process.wait_until(lambda: len(tally.queue) == 0)
    process.kill()
    store.execute("UPDATE weir_seen SET seen_at = seen_at - 59 * 60000;"
                  " INSERT INTO weir_seen SELECT consumer, 'old', min(seen_at) - 2 * 60000"
                  " FROM weir_seen GROUP BY consumer")
    process = tally.start()
    tally.queue.send("c")
    process.wait_until(lambda: tally.queue.expire_leases() or len(tally.queue) == 0)
    assert store.value("SELECT count(*) FROM weir_seen") == 3
