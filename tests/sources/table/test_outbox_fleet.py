"""Eight writers and three relays, which are killed again and again.

With FLEET_ROUNDS above 1 the database and the Kafka broker are the test's own, and restart as well.
"""

import contextlib
import json
import random
import threading
import time

import psycopg2
import pytest

from fleet import ROUNDS, SEED
from harness import PATIENCE, wait_until
from servers.postgres import Postgres

WRITERS, RELAYS, KEYS = 8, 3, 40
FULL = ROUNDS > 1

TABLES = f"""
    CREATE TABLE orders AS SELECT 'o' || n AS id, 0 AS version FROM generate_series(1, {KEYS}) n;
    CREATE TABLE outbox (id uuid PRIMARY KEY DEFAULT gen_random_uuid(), aggregatetype text,
        aggregateid text, payload jsonb, created_at timestamptz DEFAULT clock_timestamp());
    CREATE INDEX ON outbox (created_at)"""

WRITE = """
    WITH changed AS (UPDATE orders SET version = version + 1 WHERE id = %s RETURNING *)
    INSERT INTO outbox (aggregatetype, aggregateid, payload)
        SELECT %s, id, jsonb_build_array(id, version) FROM changed"""


@pytest.fixture
def shop(request):
    if FULL:
        with Postgres() as server:
            yield server.create_database()
    else:
        yield request.getfixturevalue("database")


def write(database, kind, pause, seed, stopped):
    """Some transactions stay open while others overtake them, and some roll back."""
    chance = random.Random(seed)
    while not stopped.wait(0.05):
        with contextlib.suppress(psycopg2.Error), \
                contextlib.closing(database.connect(autocommit=False)) as connection:
            while not stopped.wait(pause):
                connection.cursor().execute(WRITE, [f"o{chance.randint(1, KEYS)}", kind])
                time.sleep(0.1 if chance.random() < 0.02 else 0)
                connection.rollback() if chance.random() < 0.05 else connection.commit()


def relay_through_trouble(sandbox, database, sink, kind, pause, misfortunes=()):
    """Returns each order's last version, once the table is empty."""
    database.execute(TABLES)
    chance, stopped = random.Random(SEED), threading.Event()

    def start():
        return sandbox.start(
            "weir", "run", "--source", database.url, "--table", "outbox", "--consume", "delete",
            "--order-column", "created_at", "--key", "column:aggregateid",
            "--body-column", "payload", "--sink", sink, "--claim-timeout", "1s")

    def kill():
        victim = chance.randrange(RELAYS)
        assert relays[victim].running, relays[victim]
        relays[victim].kill()
        relays[victim] = start()

    def disconnect():
        database.execute("SELECT pg_terminate_backend(pid) FROM pg_stat_activity"
                         " WHERE datname = current_database() AND application_name = 'weir'")

    def await_progress():
        """Until all that was committed a moment ago has left the table."""
        time.sleep(chance.uniform(0.2, 0.5))
        now = database.value("SELECT clock_timestamp()")
        older = "SELECT EXISTS (SELECT FROM outbox WHERE created_at < %s)"
        wait_until(lambda: time.sleep(0.1) or not database.value(older, [now]), "the relays")
        wait_until(lambda: time.sleep(0.1) or database.value(
            "SELECT count(*) FROM weir_members") == RELAYS, "every relay to have started")

    relays = [start() for _ in range(RELAYS)]
    writers = [threading.Thread(target=write, args=(database, kind, pause, SEED * 100 + n, stopped))
               for n in range(WRITERS)]
    for writer in writers:
        writer.start()
    try:
        for misfortune in [kill, disconnect, kill, *misfortunes] * ROUNDS:
            await_progress()
            misfortune()
    finally:
        stopped.set()
        for writer in writers:
            writer.join(PATIENCE)
    wait_until(lambda: time.sleep(0.1) or not database.value(
        "SELECT (SELECT count(*) FROM outbox) + (SELECT count(*) FROM weir_letters)"),
        "an empty table, and no letters")
    for relay in relays:
        relay.stop()
    return dict(database.execute("SELECT id, version FROM orders WHERE version > 0"))


def assert_each_came_in_order(events, versions):
    assert sorted(events, key=lambda event: event[0]) == [
        (order, version) for order in sorted(versions) for version in range(1, versions[order] + 1)]


@pytest.mark.deadline(240 * ROUNDS)
def test_every_committed_row_reaches_kafka_with_its_first_copy_in_order(sandbox, shop, request):
    broker = request.getfixturevalue("own_broker" if FULL else "broker")
    topic = broker.topic(partitions=4)
    prefix, _, kind = topic.name.partition("-")

    def restart_broker():
        broker.node.stop()
        broker.node.start()

    crashes = [lambda: shop.server.restart(crash=True), restart_broker] if FULL else []
    sink = f"kafka://{broker.address}/{prefix}-{{{{column:aggregatetype}}}}"
    versions = relay_through_trouble(sandbox, shop, sink, kind, 0.005 if FULL else 0.03, crashes)

    lines = sandbox.run("kcat", "-Ceq", "-b", broker.address, "-t", topic.name).stdout.splitlines()
    events = [tuple(json.loads(line)) for line in lines]
    assert_each_came_in_order(dict.fromkeys(events), versions)
    print(f"{sum(versions.values())} rows, {len(events)} copies")


@pytest.mark.deadline(240 * ROUNDS)
def test_every_committed_row_reaches_a_fifo_queue_once(sandbox, shop, fauxqs):
    queue = fauxqs.queue(fifo=True)
    crashes = [lambda: shop.server.restart(crash=True)] if FULL else []
    versions = relay_through_trouble(sandbox, shop, queue.source, "order", 0.1, crashes)

    events = []
    while messages := queue.call("ReceiveMessage", MaxNumberOfMessages=10).get("Messages"):
        events += [tuple(json.loads(message["Body"])) for message in messages]
        queue.call("DeleteMessageBatch", Entries=[
            {"Id": str(n), "ReceiptHandle": message["ReceiptHandle"]}
            for n, message in enumerate(messages)])
    assert_each_came_in_order(events, versions)
    print(f"{len(events)} rows")
