"""An outbox in PostgreSQL to a real Kafka broker, against a bare libpq and librdkafka loop."""

from __future__ import annotations

import contextlib
import time

from harness import built
from projection import Cost, ended_backends_seconds
from rig import LONGEST_RUN, Bench
from servers.kafka import END
from servers.kafka_broker import Broker, start_shared
from servers.postgres import Database, Postgres


def backlog(server: Postgres, rows: int) -> Database:
    database = server.create_database()
    database.execute(f"""
        CREATE TABLE outbox AS SELECT gen_random_uuid() AS id, 'order-' || n % 1000 AS aggregateid,
            jsonb_build_object('n', n, 'note', repeat(md5(n::text), 6)) AS payload,
            now() + n * interval '1 microsecond' AS created_at FROM generate_series(1, {rows}) AS n;
        ALTER TABLE outbox ADD PRIMARY KEY (id);
        CREATE INDEX ON outbox (created_at)""")
    database.execute("VACUUM ANALYZE outbox")
    database.execute("CHECKPOINT")
    return database


def relay(bench: Bench, server: Postgres, broker: Broker, rows: int, *, bare: bool = False,
          old_snapshot: bool = False) -> Cost:
    database, topic = backlog(server, rows), broker.topic(partitions=8)
    weir = ["weir", "run", "--source", database.url, "--table", "outbox", "--consume", "delete",
            "--order-column", "created_at", "--key", "column:aggregateid",
            "--body-column", "payload", "--sink", topic.source, "--max-messages", rows]
    before = ended_backends_seconds(server)
    with contextlib.closing(database.connect()) as connection:
        if old_snapshot:
            connection.cursor().execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        began = time.monotonic()
        run = bench.start(*([built("bare_outbox"), database.url, broker.address, topic.name]
                            if bare else weir))
        usage = run.wait(timeout=LONGEST_RUN)
        pace = rows / (time.monotonic() - began)
    spent = ended_backends_seconds(server) - before
    assert database.value("SELECT count(*) FROM outbox") == 0 and sum(topic.offsets(END)) == rows
    topic.delete()
    database.drop()
    return Cost(pace, usage.cpu / rows * 1e6, spent / rows * 1e6, usage.rss)


def compare(bench: Bench, what: str, cost: Cost, usual: Cost) -> None:
    bench.ratio(f"{what}: rows a second", cost.pace, usual.pace, "rows/s")
    bench.ratio(f"{what}: both sides' CPU a row", cost.client + cost.server,
                usual.client + usual.server, "us", at_most=1.25)
    bench.ratio(f"{what}: memory", cost.rss, usual.rss, "MiB")


def run(bench: Bench) -> None:
    rows = bench.size(100_000)
    broker = Broker(bench.sandbox, *start_shared(bench.sandbox))
    with Postgres({"fsync": "on", "shared_buffers": "512MB", "autovacuum": "off"}) as server:
        runs = [[relay(bench, server, broker, rows, bare=bare) for bare in (True, False)]
                for _ in range(3)]
        loop, weir = (max(column) for column in zip(*runs))
        bench.figure("rows a second", weir.pace, at_least=min(20_000, 0.7 * loop.pace),
                     detail=f"{weir.pace / loop.pace:.2f} of the bare loop's {loop.pace:,.0f}")
        bench.ratio("the client's CPU a row", weir.client, loop.client, "us")
        bench.ratio("the server's CPU a row", weir.server, loop.server, "us")
        compare(bench, "ten times the backlog", relay(bench, server, broker, 10 * rows), weir)
        compare(bench, "the same, with an old snapshot",
                relay(bench, server, broker, 10 * rows, old_snapshot=True), weir)
