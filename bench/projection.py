"""A PostgreSQL table into a projection, against a bare pipelined libpq loop."""

from __future__ import annotations

import contextlib
import os
import random
import time
from pathlib import Path
from typing import NamedTuple

from harness import built, wait_until
from rig import LONGEST_RUN, Bench
from servers.postgres import Database, Postgres

UPSERT = """INSERT INTO totals VALUES (:key, CAST(CAST(:body AS json) ->> 'amount' AS bigint), 1)
    ON CONFLICT (account) DO UPDATE SET total = totals.total + excluded.total, n = totals.n + 1"""

STAMP = """INSERT INTO delays
    VALUES (1000 * extract(epoch FROM clock_timestamp() - CAST(:body AS timestamptz)))"""


def backlog(server: Postgres, rows: int) -> Database:
    database = server.create_database()
    database.execute(f"""
        CREATE TABLE events (id bigserial PRIMARY KEY, account text, body text);
        CREATE TABLE totals (account text PRIMARY KEY, total bigint, n bigint);
        CREATE TABLE place AS SELECT 0::bigint AS at;
        INSERT INTO events (account, body)
            SELECT 'account-' || n % 1000,
                json_build_object('amount', n % 100, 'note', md5(n::text))
            FROM generate_series(1, {rows}) AS n""")
    database.execute("VACUUM ANALYZE events")
    database.execute("CHECKPOINT")
    return database


def weir(database: Database, statement: str, *options: object) -> list[object]:
    return ["weir", "run", "--source", database.url, "--table", "events",
            "--key", "column:account", "--sink", f"sql:{statement}", *options]


class Cost(NamedTuple):
    pace: float  # rows a second, start-up included
    client: float  # microseconds of CPU a row
    server: float  # the same, of the server's backends
    rss: float


def ended_backends_seconds(server: Postgres) -> float:
    others = "SELECT count(*) FROM pg_stat_activity WHERE datname <> 'postgres'"
    wait_until(lambda: server.admin.value(others) == 0, "the backends to end")
    pid = (server.folder / "data/postmaster.pid").read_text().split()[0]
    ticks = Path(f"/proc/{pid}/stat").read_text().split()[15:17]
    return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")


def project(bench: Bench, server: Postgres, rows: int, segments: int | None) -> Cost:
    """Without `segments`, of the bare loop."""
    database = backlog(server, rows)
    before = ended_backends_seconds(server)
    bare = [built("bare_table"), database.url,
            UPSERT.replace(":key", "$1").replace(":body", "$2")]
    with contextlib.closing(database.connect()) as connection:
        cursor = connection.cursor()

        def applied() -> int:
            cursor.execute("SELECT coalesce(sum(n), 0) FROM totals")
            return int(cursor.fetchall()[0][0])

        began = time.monotonic()
        run = bench.start(*(weir(database, UPSERT, "--segments", segments) if segments else bare))
        run.process.wait_until(lambda: applied() >= rows, "the projection", LONGEST_RUN)
        pace = rows / (time.monotonic() - began)
        usage = run.stop() if segments else run.wait()
        assert applied() == rows
    spent = ended_backends_seconds(server) - before
    database.drop()
    return Cost(pace, usage.cpu / rows * 1e6, spent / rows * 1e6, usage.rss)


def measure_pace(bench: Bench, server: Postgres) -> None:
    rows = bench.size(200_000)
    runs = [[project(bench, server, rows, segments) for segments in (None, 1, 8)] for _ in range(3)]
    bare, one, eight = (max(column) for column in zip(*runs))
    for name, cost in [("one segment", one), ("eight segments", eight)]:
        bench.ratio(f"{name}: rows a second", cost.pace, bare.pace, "rows/s", at_least=0.7)
        bench.ratio(f"{name}: the client's CPU a row", cost.client, bare.client, "us")
        bench.ratio(f"{name}: the server's CPU a row", cost.server, bare.server, "us")
    large = project(bench, server, 10 * rows, 1)
    bench.ratio("ten times the backlog: memory", large.rss, one.rss, "MiB", at_most=1.2)
    bench.ratio("ten times the backlog: both sides' CPU a row", large.client + large.server,
                one.client + one.server, "us", at_most=1.25)


def measure_delay(bench: Bench, server: Postgres, how: str, after_insert: str) -> None:
    """From before the writer's commit, which it includes, to the sink's statement."""
    database = backlog(server, 0)
    database.execute("CREATE TABLE delays (milliseconds float)")
    run = bench.sandbox.start(*weir(database, STAMP))
    pauses = random.Random(1)
    with contextlib.closing(database.connect()) as connection:
        cursor = connection.cursor()

        def effects() -> int:
            cursor.execute("SELECT count(*) FROM delays")
            return int(cursor.fetchall()[0][0])

        count = bench.size(300)
        for n in range(count + 1):
            cursor.execute(f"INSERT INTO events (body) VALUES (clock_timestamp()); {after_insert}")
            if n == 0:
                run.wait_until(effects, "the first effect")
                cursor.execute("DELETE FROM delays")
            time.sleep(pauses.uniform(0.01, 0.05))
        run.wait_until(lambda: effects() == count, "every effect")
    run.stop()
    median, slow = database.value("SELECT percentile_disc(ARRAY[0.5, 0.99])"
                                  " WITHIN GROUP (ORDER BY milliseconds) FROM delays")
    bench.figure(f"commit to effect, {how}: median", median, "ms", detail=f"p99 {slow:.1f} ms")


def cpu_seconds(pids: list[int]) -> float:
    tasks = [task for pid in pids for task in Path(f"/proc/{pid}/task").iterdir()]
    return sum(int((task / "schedstat").read_text().split()[0]) for task in tasks) / 1e9


def measure_idling(bench: Bench, server: Postgres) -> None:
    database = backlog(server, 1000)
    run = bench.sandbox.start(*weir(database, UPSERT, "--segments", 8))
    run.wait_until(lambda: database.value("SELECT sum(n) FROM totals") == 1000, "the projection")
    time.sleep(bench.size(12))  # for the server's statistics to catch up
    backends = [pid for pid, in server.admin.execute(
        "SELECT pid FROM pg_stat_activity WHERE datname = %s AND application_name LIKE 'weir%%'",
        [database.name])]

    def counters() -> list[float]:
        transactions, wal = server.admin.execute(
            "SELECT xact_commit + xact_rollback, pg_current_wal_lsn() - '0/0'"
            " FROM pg_stat_database WHERE datname = %s", [database.name])[0]
        return [transactions, float(wal), cpu_seconds(backends), cpu_seconds([run.pid])]

    seconds = bench.size(20)
    before = counters()
    time.sleep(seconds)
    transactions, wal, theirs, ours = ((b - a) / seconds for a, b in zip(before, counters()))
    run.stop()
    bench.figure("idle, eight segments: connections", len(backends))
    bench.figure("idle: transactions", transactions, "/s")
    bench.figure("idle: write-ahead log", wal, "B/s")
    bench.figure("idle: the server's CPU", 100 * theirs, "%")
    bench.figure("idle: Weir's CPU", 100 * ours, "%")


def run(bench: Bench) -> None:
    with Postgres({"fsync": "on", "shared_buffers": "256MB", "autovacuum": "off"}) as server:
        measure_pace(bench, server)
        measure_delay(bench, server, "with NOTIFY", "NOTIFY events")
        measure_delay(bench, server, "by polling", "")
        measure_idling(bench, server)
