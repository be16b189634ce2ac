"""What only a store in PostgreSQL meets: frozen owners, clocks, lost connections and poolers."""

import contextlib
import glob
import select
import signal
import socket
import socketserver
import threading

import pytest

from harness import wait_until
from servers.pgbouncer import start_pgbouncer
from servers.postgres import Postgres
from stores import Projection
from tables import fill

QUICK_CLAIMS = ("--claim-timeout", "1s")


@pytest.fixture
def job(sandbox, database):
    return Projection(sandbox, database)


@pytest.mark.asan
@pytest.mark.parametrize("pooler", [None, "transaction"])
def test_an_owner_that_froze_in_a_batch_cannot_commit_it(sandbox, job, pooler):
    if pooler:
        job.options += ["--store", start_pgbouncer(sandbox, job.db, pooler)]
    job.db.execute("CREATE UNIQUE INDEX ON effects (event)")  # so its locks are in the way too
    job.add("a1", "wait go", "a2")
    frozen = job.start_driver(*QUICK_CLAIMS)
    frozen.wait_for_output("^2$")
    frozen.signal(signal.SIGSTOP)
    sandbox.write("go", "")
    successor = job.start_driver(*QUICK_CLAIMS)
    successor.wait_until(lambda: job.positions() == {0: 3})
    successor.stop()
    job.db.execute("DROP INDEX effects_event_idx")
    frozen.signal(signal.SIGCONT)
    job.add("a3")
    job.wait_for_end(frozen)
    frozen.stop()
    job.assert_exact()


def test_a_process_whose_clock_is_an_hour_ahead_takes_no_live_claim(sandbox, job):
    faketime, = glob.glob("/usr/lib/*/faketime/libfaketimeMT.so.1")
    ahead = {"LD_PRELOAD": faketime, "FAKETIME": "+1h", "FAKETIME_DONT_FAKE_MONOTONIC": 1}
    assert int(sandbox.run("date", "+%s", env=ahead).stdout) \
        > job.db.value("SELECT extract(epoch FROM now())") + 3500
    owner = job.start()
    job.wait_for_end(owner)
    other = job.start(env=ahead)
    other.wait_for_output(f"standing by: {owner.pid}@")
    assert job.db.value("SELECT max(expires_at) - extract(epoch FROM now()) * 1000"
                        " FROM weir_members") <= 10001
    assert job.db.value("SELECT epoch FROM weir_segments") == 1
    owner.stop()
    other.wait_until(lambda: job.shares() == {other.pid: 1})


def test_a_run_goes_on_through_a_crash_of_the_server(sandbox):
    with Postgres() as server:
        job = Projection(sandbox, server.create_database(), "--attempts", "1", "--backoff", "50ms")
        fill(job.db, 1000)
        process = job.start("--segments", "2", "--batch", "5", "--rate", "500/s", *QUICK_CLAIMS)
        process.wait_until(job.effects)
        server.restart(crash=True)
        job.db.connection = None
        job.wait_for_end(process)
        process.stop()
        job.assert_exact()


class Cutter(socketserver.ThreadingTCPServer):
    """A proxy that hangs up in place of the reply to the first commit of the text `mark`.
    Counting up `era` silences the connections that it has, and `frozen` all."""

    daemon_threads = True

    def __init__(self, database, mark=b"cut here"):
        super().__init__(("127.0.0.1", 0), None)
        self.target = ("127.0.0.1", database.server.port)
        self.url = f"postgres://postgres@127.0.0.1:{self.server_address[1]}/{database.name}"
        self.mark = mark
        self.has_cut = self.frozen = False
        self.era = 0
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def finish_request(self, client, _):
        delivers, era = False, self.era
        with socket.create_connection(self.target) as server, contextlib.suppress(OSError):
            while data := (ready := select.select([client, server], [], [])[0][0]).recv(1 << 16):
                delivers |= self.mark in data
                if delivers and ready is server and b"COMMIT\0" in data and not self.has_cut:
                    self.has_cut = True
                    return
                if era == self.era and not self.frozen:
                    (client if ready is server else server).sendall(data)

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


@pytest.mark.asan
def test_after_a_commit_with_an_unknown_result_a_log_reads_its_position(job):
    job.add("a1", "cut here", "a2")
    with Cutter(job.db) as proxy:
        job.options += ["--store", proxy.url]
        process = job.start()
        process.wait_for_output("result is unknown")
        job.add("a3")
        job.wait_for_end(process)
        process.stop()
    assert proxy.has_cut
    job.assert_exact()


def test_after_a_commit_with_an_unknown_result_a_queue_asks_its_seen_ids(sandbox, database, sqs):
    database.execute("CREATE TABLE log (body text)")
    queue = sqs.queue("orders")
    queue.send("cut here")
    with Cutter(database) as proxy:
        process = sandbox.start("weir", "run", "--source", queue.source, "--store", proxy.url,
                                "--attempts", "1", "--sink", "sql:INSERT INTO log VALUES (:body)")
        process.wait_until(lambda: len(queue) == 0)
    assert proxy.has_cut and database.execute("SELECT * FROM log") == [("cut here",)]


def test_after_a_commit_with_an_unknown_result_a_file_gets_its_results_once(sandbox, database):
    sandbox.write("in.txt", "first\ncut here\nlast\n")
    with Cutter(database) as proxy:
        sandbox.run("weir", "run", "--source", "in.txt", "--format", "lines", "--store", proxy.url,
                    "--order", "all", "--sink", "exec:tee -a paid", "--results", "out.jsonl")
    assert proxy.has_cut and (sandbox.path / "paid").read_text() == "firstcut herelast"
    assert [line.split('"')[-2] for line in sandbox.lines("out.jsonl")] == ["first", "cut here",
                                                                            "last"]


def test_a_split_whose_commit_is_not_answered_says_that_it_may_be_done(job):
    job.options += ["--name", "copies"]
    job.drain()
    with Cutter(job.db, mark=b"INSERT INTO weir_segments") as proxy:
        job.options += ["--store", proxy.url]
        assert "may have taken effect" in job.command("split", "0", status=1).stderr
    assert len(job.positions()) == 2


@pytest.mark.asan
def test_a_server_that_freezes_in_a_batch_does_not_hang_the_stop(sandbox, database):
    sandbox.write("in.jsonl", "1\n")
    with Cutter(database) as proxy:
        process = sandbox.start("weir", "run", "--source", "in.jsonl", "--store", proxy.url,
                                "--sink", "sql:SELECT pg_sleep(600)", "--stop-timeout", "100ms",
                                *QUICK_CLAIMS)
        process.wait_until(lambda: database.value(
            "SELECT count(*) FROM pg_stat_activity"
            " WHERE wait_event = 'PgSleep' AND datname = current_database()"))
        proxy.frozen = True
        process.stop(status=1, timeout=30)


def test_a_connection_that_goes_silent_is_replaced(job):
    with Cutter(job.db) as proxy:
        job.options += ["--store", proxy.url]
        process = job.start(*QUICK_CLAIMS)
        job.wait_for_end(process)
        proxy.era += 1
        process.wait_for_output("the server does not answer")
        expiry = job.db.value("SELECT expires_at FROM weir_claims")
        process.wait_until(lambda: job.db.value("SELECT expires_at FROM weir_claims") > expiry)


@pytest.mark.parametrize("failure, times", [("deadlock_detected", 2), ("serialization_failure", 7)])
def test_conflicts_are_tried_again_and_spend_no_attempt(job, failure, times):
    job.db.execute(f"CREATE SEQUENCE tries; CREATE FUNCTION clash() RETURNS trigger AS $$ BEGIN"
                   f" IF nextval('tries') <= {times} THEN RAISE {failure}; END IF; RETURN NEW;"
                   " END $$ LANGUAGE plpgsql; CREATE TRIGGER clash BEFORE INSERT ON effects"
                   " FOR EACH ROW EXECUTE FUNCTION clash()")
    job.add("a1", "a2")
    job.drain("--attempts", "1")
    job.assert_exact()


def test_segments_that_fight_over_rows_at_the_strictest_isolation_stay_exact(sandbox, database):
    database.execute(f"ALTER DATABASE {database.name} SET default_transaction_isolation ="
                     f" serializable; ALTER DATABASE {database.name} SET deadlock_timeout = 10;"
                     " CREATE TABLE totals (name text PRIMARY KEY, n integer)")
    job = Projection(sandbox, database, "--attempts", "1", "--segments", "4", "--batch", "20",
                     sink="sql:INSERT INTO totals VALUES (:body, 1)"
                          " ON CONFLICT (name) DO UPDATE SET n = totals.n + 1")
    fill(database, 600, body="'t' || (n % 3)")
    job.drain()
    assert sorted(database.execute("SELECT * FROM totals")) == [(f"t{n}", 200) for n in range(3)]


def test_postgres_s_own_quotes_and_casts_are_left_alone(sandbox, database):
    job = Projection(sandbox, database, sink=r"""sql:INSERT INTO effects (event, account, body)
        VALUES (:id::integer, $x$ :key; $1 $x$ || E'\';' || (ARRAY['p', 'q'])[1:length(:key)]::text,
                /* a /* nested; */ :comment */ (:body::jsonb ? 'n')::text)""")
    job.add('{"n": 1}')
    job.drain()
    assert database.execute("SELECT event, account, body FROM effects") \
        == [(1, " :key; $1 ';{p}", "true")]


def test_a_body_that_postgres_cannot_take_as_text_is_a_dead_letter(sandbox, database):
    sandbox.write("in.txt", b"one\nt\0o\nthr\xffe\nfour\n")
    database.execute("CREATE TABLE log (body text)")
    sandbox.run("weir", "run", "--source", "in.txt", "--format", "lines", "--store", database.url,
                "--attempts", "1", "--sink", "sql:INSERT INTO log VALUES (:body)", status=3)
    assert database.execute("SELECT * FROM log") == [("one",), ("four",)]
    assert database.value("SELECT count(*) FROM weir_letters") == 2


@pytest.mark.parametrize("mode", ["session", "transaction"])
def test_everything_works_behind_pgbouncer(sandbox, job, mode):
    job.options += ["--store", start_pgbouncer(sandbox, job.db, mode), "--attempts", "1"]
    fill(job.db, 1000)
    job.fail("m7")
    job.command("check")
    process = job.start("--segments", "3", "--batch", "30", *QUICK_CLAIMS)
    job.wait_for_end(process)
    job.command("split", "1")
    job.fail()
    job.command("dead", "retry")
    fill(job.db, 100)
    job.wait_for_end(process)
    process.stop()
    job.assert_exact()


def test_a_missing_privilege_is_one_line_and_none_but_the_documented_is_needed(sandbox, job):
    role = f"worker_{job.db.name}"
    job.db.execute(f"CREATE ROLE {role} LOGIN PASSWORD 'hunter2'")
    job.options += ["--name", "orders"]
    as_role = ("--store", job.db.url_for(role, "hunter2"))

    def refusal():
        lines = {job.command(command, *as_role, status=1).stderr.partition(": ")[2]
                 for command in ("check", "run")}
        assert all(line.count("\n") == 1 and "hunter2" not in line for line in lines)
        return lines.pop()

    assert "permission denied for schema public" in refusal()
    job.drain()
    job.add("a1")
    job.db.execute(f"GRANT SELECT ON ALL TABLES IN SCHEMA public TO {role}")
    assert "may not INSERT on weir_" in refusal()
    for table, in job.db.execute("SELECT tablename FROM pg_tables WHERE tablename LIKE 'weir%'"):
        job.db.execute(f"GRANT INSERT, UPDATE, DELETE ON {table} TO {role}")
    assert "permission denied for table effects" in refusal()
    job.db.execute(f"GRANT INSERT ON effects, faults TO {role};"
                   f" GRANT USAGE ON effects_id_seq TO {role}")
    job.options += as_role
    job.drain()
    job.assert_exact()


@pytest.mark.parametrize("url", [
    "postgres://nobody:hunter2@127.0.0.1:{port}/postgres",
    "postgres://nobody@127.0.0.1:{port}/postgres?password=hunter2",
    "postgres://nobody:x@hunter2@127.0.0.1:{port}/postgres",
    "postgres://nobody:1/hunter2@127.0.0.1:{port}/postgres",
    "postgres://nobody:hunter2%zz@127.0.0.1:{port}/postgres",
    "postgres://nobody:hunter2@127.0.0.1:{port}/postgres?nonsense=1",
    "postgres://nobody:hunter2@[127.0.0.1:{port}/postgres",
    "postgress://nobody:hunter2@127.0.0.1:{port}/postgres",
])
def test_no_refusal_shows_the_password(sandbox, postgres, url):
    sandbox.write("in.jsonl", "1\n")
    for command in ("run", "status"):
        refused = sandbox.run("weir", command, "--source", "in.jsonl", "--log-level", "debug",
                              "--store", url.format(port=postgres.port), status=None)
        assert refused.returncode and "hunter2" not in refused.stdout + refused.stderr


def test_no_secret_is_stored_or_shown_by_a_run(sandbox, database):
    job = Projection(sandbox, database, "--log-level", "debug", sink="exec:true hunter2")
    job.options[1] = database.url_for("postgres", "hunter2")
    job.add("a1")
    said = job.drain().stderr + job.command("status", "--json").stdout
    for table, in database.execute("SELECT tablename FROM pg_tables WHERE tablename LIKE 'weir%'"):
        said += str(database.execute(f"SELECT t::text FROM {table} t"))
    assert database.name in said and "hunter2" not in said


def test_a_stop_at_its_deadline_ends_the_statement_on_the_server(sandbox, database):
    job = Projection(sandbox, database, sink="sql:SELECT pg_sleep(600), :body")
    job.add("a1")
    process = job.start("--stop-timeout", "100ms")

    def sleepers():
        return database.value("SELECT count(*) FROM pg_stat_activity"
                              " WHERE wait_event = 'PgSleep' AND datname = current_database()")

    process.wait_until(sleepers)
    process.stop(status=1)
    wait_until(lambda: sleepers() == 0)
    assert [(segment["position"], segment["owner"]) for segment in job.segments()] == [(0, None)]
