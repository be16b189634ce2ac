"""Every event takes effect in its account's order, and in SQL once, whoever dies or freezes."""

import pytest

from fleet import ROUNDS, SEED, Fleet, WebhookFleet
from servers.postgres import Postgres, program

SCHEMA = """
CREATE TABLE accounts AS SELECT generate_series(1, 200) AS id, 0 AS version, 0::bigint AS balance;
ALTER TABLE accounts ADD PRIMARY KEY (id);
CREATE TABLE events (id bigserial PRIMARY KEY, account int, body jsonb)"""

# The lock on an account's row makes its events' ids rise with their versions. A writer dawdles
# after it draws an id, and again before it commits, which 15 in 100 never do.
WRITER = r"""
\set account random(1, 200)
\set amount random(1, 1000)
\set before_insert random(0, 20) * random(0, 1)
\set before_commit random(0, 40)
BEGIN;
UPDATE accounts SET version = version + 1, balance = balance + :amount WHERE id = :account
    RETURNING version, nextval('events_id_seq') AS id \gset
\sleep :before_insert ms
INSERT INTO events
    VALUES (:id, :account, json_build_object('version', :version, 'amount', :amount));
\sleep :before_commit ms
\if random(1, 100) <= 15
ROLLBACK;
\else
COMMIT;
\endif
"""

MISFORTUNES = ["kill", "leave", "freeze", "freeze", "split", "merge",
               "restart_database", "crash_database"]


class Writers:
    def __init__(self, sandbox, database):
        self.sandbox, self.database = sandbox, database
        self.process, self.started = None, None
        sandbox.write("writer.sql", WRITER)

    def keep_writing(self):
        """pgbench ends with the server."""
        started = self.database.value("SELECT pg_postmaster_start_time()")
        if started != self.started:
            self.started = started
            self.process = self.sandbox.start(
                program("pgbench"), "--no-vacuum", "--client=16", "--time=86400",
                f"--random-seed={SEED + len(self.sandbox.processes)}", "--file=writer.sql",
                self.database.url)

    def stop(self):
        self.process.kill()
        self.database.execute("BEGIN; LOCK accounts, events; COMMIT")


@pytest.mark.deadline(240 + 60 * ROUNDS)
def test_totals_and_order_are_exact_through_every_misfortune(sandbox):
    with Postgres() as server:
        database = server.create_database()
        database.execute(SCHEMA)
        writers = Writers(sandbox, database)
        writers.keep_writing()
        fleet = Fleet(sandbox, database, ["--source", database.url, "--table", "events",
                                          "--key", "column:account", "--segments", 8])
        fleet.suffer(MISFORTUNES, after_each=writers.keep_writing)
        fleet.wait_for_progress()
        writers.stop()

        rows = database.execute("SELECT id::text, balance, version FROM accounts WHERE version > 0")
        end, count = database.execute("SELECT max(id), count(*) FROM events")[0]
        assert count < end, "some ids were rolled back"
        fleet.assert_exact({account: tuple(rest) for account, *rest in rows},
                           lambda: all(s["position"] == end for s in fleet.segments()))


@pytest.mark.deadline(240 + 60 * ROUNDS)
def test_waiting_events_are_not_lost_or_overtaken_through_every_misfortune(sandbox, receiver):
    with Postgres() as server:
        database = server.create_database()
        database.execute(SCHEMA)
        writers = Writers(sandbox, database)
        writers.keep_writing()
        fleet = WebhookFleet(sandbox, database, ["--source", database.url, "--table", "events",
                                                 "--key", "column:account", "--segments", 8],
                             receiver)
        fleet.suffer(MISFORTUNES, after_each=writers.keep_writing)
        writers.stop()

        rows = database.execute("SELECT id::text, version FROM accounts WHERE version > 0")
        end = database.value("SELECT max(id) FROM events")
        fleet.assert_in_order(dict(rows),
                              lambda: all(s["position"] == end for s in fleet.segments()))
