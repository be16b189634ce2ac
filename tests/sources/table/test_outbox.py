"""`consume delete`: which rows are taken, in what order, and when they are deleted."""

import json
import threading
import time

import pytest

import tables
from harness import PATIENCE
from servers.pgbouncer import start_pgbouncer
from servers.web import HANG, Reply
from tables import Sqlite, open_transaction

db = tables.db

TRACE = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"


def create(db):
    db.execute("CREATE TABLE outbox (id text PRIMARY KEY, n integer, account text, body text);"
               "CREATE INDEX by_n ON outbox (n)")


def insert(first, last, account="'a' || (n % 7)", body="'m' || n"):
    """The ids do not sort as the numbers do."""
    return f"""WITH RECURSIVE s (n) AS
                   (SELECT {first} UNION ALL SELECT n + 1 FROM s WHERE n < {last})
               INSERT INTO outbox (id, n, account, body)
                   SELECT 'e' || n, n, {account}, {body} FROM s"""


def left(db):
    return db.value("SELECT count(*) FROM outbox")


def options(db, sink, *more):
    return ["--source", db.url, "--table", "outbox", "--consume", "delete", "--order-column", "n",
            "--key", "column:account", "--poll-period", "20ms", "--sink", sink, *more]


def drain(sandbox, db, *arguments):
    weir = sandbox.start("weir", "run", *arguments)
    weir.wait_until(lambda: left(db) == 0, "an empty table")
    return weir.stop(status=None)


def assert_in_order(pairs):
    """They are (key, number), as they arrived."""
    assert sorted(pairs, key=lambda pair: pair[0]) == sorted(pairs)


class Gate:
    """An answer that holds up the first request with that body."""

    def __init__(self, body):
        self.body, self.reached, self.opened = body, threading.Event(), threading.Event()

    def __call__(self, request):
        if request.body == self.body and not self.reached.is_set():
            self.reached.set()
            self.opened.wait(PATIENCE)
        return 200


@pytest.mark.asan
def test_any_primary_key_serves_and_columns_reach_the_request(sandbox, db, receiver):
    blob, value = ("blob", "x'00ff'") if isinstance(db, Sqlite) else ("bytea", r"'\x00ff'")
    db.execute(f'''CREATE TABLE "Out?{{box}}" ("a""b" text, b {blob}, c real, n integer, kind text,
                   traceparent text, PRIMARY KEY (c, "a""b", b));
                   INSERT INTO "Out?{{box}}" VALUES ('it''s "\\ é', {value}, 0.1, 2, 'y', NULL),
                                                   ('', {value}, 1e30, 1, 'x', '{TRACE}')''')
    command = ["weir", "run", "--source", db.url, "--table", '"Out?{box}"', "--consume", "delete",
               "--order-column", "n", "--order", "all", "--sink", receiver.url + "/{{column:kind}}",
               "--until-idle", "100ms"]
    assert sandbox.run(*command, "--dry-run").stdout.count("POST") == 2
    assert not receiver.requests

    receiver.answer = lambda request: Reply(body={"got": request.json["n"]})
    sandbox.run(*command, "--results", "results.jsonl")
    assert [request.target[-2:] for request in receiver.requests] == ["/x", "/y"]
    assert receiver.requests[0].headers["traceparent"][:35] == TRACE[:35]
    assert receiver.requests[1].json['a"b'] == "it's \"\\ é"
    assert [json.loads(line)["result"]["got"] for line in sandbox.lines("results.jsonl")] == [1, 2]
    assert db.value('SELECT count(*) FROM "Out?{box}"') == 0


def test_a_row_that_is_updated_meanwhile_comes_again_under_a_new_id(sandbox, db, receiver):
    create(db)
    db.execute(insert(1, 1))
    receiver.answer = gate = Gate(b"m1")
    weir = sandbox.start("weir", "run", *options(db, receiver.url))
    weir.wait_until(gate.reached.is_set, "the delivery")
    db.execute("UPDATE outbox SET body = 'changed'")  # it would wait for any lock of Weir's
    gate.opened.set()
    weir.wait_until(lambda: left(db) == 0, "an empty table")
    weir.stop()
    assert receiver.accepted() == ["m1", "changed"]
    assert len({request.headers["idempotency-key"] for request in receiver.requests}) == 2


def test_a_late_commit_comes_before_what_its_key_commits_afterwards(sandbox, database, receiver):
    create(database)
    with open_transaction(database, insert(1, 1, account="'late'")) as late:
        database.execute(insert(2, 40))
        receiver.answer = gate = Gate(b"m20")
        weir = sandbox.start("weir", "run", *options(database, receiver.url, "--max-in-flight", 1))
        weir.wait_until(gate.reached.is_set, "the rows behind the open transaction")
        late.commit()
    database.execute(insert(41, 41, account="'late'"))
    gate.opened.set()
    weir.wait_until(lambda: left(database) == 0, "an empty table")
    weir.stop()
    assert len(receiver.accepted()) == 41
    assert receiver.accepted().index("m1") < receiver.accepted().index("m41")


def test_a_locked_row_keeps_no_other_in_the_table(sandbox, database, receiver):
    create(database)
    database.execute(insert(1, 50))
    with open_transaction(database, "SELECT FROM outbox WHERE n = 3 FOR UPDATE"):
        weir = sandbox.start("weir", "run", *options(database, receiver.url))
        weir.wait_until(lambda: left(database) == 1, "all but the locked row to go")
    weir.wait_until(lambda: left(database) == 0, "an empty table")
    weir.stop()
    assert len(receiver.requests) == 50


@pytest.mark.asan
def test_a_letter_keeps_all_of_the_row_that_it_replaces(sandbox, db, receiver):
    create(db)
    large = "x" * 3000
    db.execute(f"{insert(1, 14)}; UPDATE outbox SET body = '{large}' WHERE n = 2")
    receiver.answer = lambda request: 400 if request.body == b"m1" else 200
    relay = options(db, receiver.url)
    drain(sandbox, db, *relay, "--max-message-size", "1KiB")
    assert len(receiver.accepted()) == 10

    receiver.answer = 200
    sandbox.run("weir", "dead", "retry", *relay)
    assert sorted(receiver.accepted()[10:]) == ["m1", "m8", "m9", large]


def test_text_that_is_not_utf8_is_a_letter_and_stops_no_other_row(sandbox, postgres, receiver):
    db = postgres.create_database("ENCODING 'SQL_ASCII'")
    create(db)
    db.execute(insert(1, 30, account="'a' || n"))
    db.execute(r"UPDATE outbox SET body = convert_from('\xff', 'SQL_ASCII') WHERE n IN (1, 9);"
               r"UPDATE outbox SET account = convert_from('\xff', 'SQL_ASCII') WHERE n = 20")
    drain(sandbox, db, *options(db, receiver.url))
    assert len(receiver.accepted()) == 27
    assert db.value("SELECT count(*) FROM weir_letters") == 3
    db.drop()


@pytest.mark.parametrize("answer, more", [(500, []), (HANG, []), (400, ["--store", "none"])])
def test_a_stuck_keys_backlog_beyond_memory_stops_no_other(sandbox, db, receiver, answer, more):
    create(db)
    db.execute(f"""{insert(1, 3000, "'stuck'", "'s' || n")}; {insert(3001, 3050)}""")
    receiver.answer = lambda request: answer if request.body.startswith(b"s") else 200
    weir = sandbox.start("weir", "run", *options(
        db, receiver.url, "--max-bytes", "512KiB", "--backoff", "1h", "--timeout", "1h", *more))
    weir.wait_until(lambda: len(receiver.accepted()) == 50, "the other keys")
    assert [body for body in receiver.bodies() if body.startswith("s")] == ["s1"]


def test_other_keys_do_not_wait_for_a_stuck_keys_backlog_to_reach_the_store(sandbox, receiver):
    db = Sqlite(sandbox.path / "app.db")
    create(db)
    db.execute(f"""{insert(1, 30000, "'stuck'")}; {insert(30001, 30001)}""")
    in_table = []

    def answer(request):
        if request.body == b"m1":
            return 500
        in_table.append(left(db))
        return 200

    receiver.answer = answer
    weir = sandbox.start("weir", "run", *options(db, receiver.url), "--max-bytes", "1MiB",
                         "--backoff", "1h")
    weir.wait_until(lambda: in_table, "the other key")
    assert in_table[0] > 15000


@pytest.mark.tsan
def test_sql_deletes_each_row_in_the_transaction_of_its_effect(sandbox, db):
    create(db)
    serial = "INTEGER PRIMARY KEY" if isinstance(db, Sqlite) else "bigserial"
    db.execute(f"{insert(1, 200, body='n')};"
               f"CREATE TABLE effects (id {serial}, account text, n integer, still_there integer)")
    sink = ("sql:INSERT INTO effects (account, n, still_there)"
            " SELECT :key, CAST(:body AS integer), count(*) FROM outbox WHERE body = :body")
    assert drain(sandbox, db, *options(db, sink)).returncode == 0
    assert db.execute("SELECT count(*), count(DISTINCT n), sum(still_there) FROM effects") \
        == [(200, 200, 0)]
    assert_in_order(db.execute("SELECT account, n FROM effects ORDER BY id"))


def test_sql_leaves_no_deletion_that_could_outlast_a_lost_effect(sandbox, database):
    create(database)
    database.execute(f"""{insert(1, 20)};
        CREATE TABLE done (what text, transaction xid8 DEFAULT pg_current_xact_id());
        CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN INSERT INTO done VALUES (''delete''); RETURN NULL; END';
        CREATE TRIGGER note AFTER DELETE ON outbox EXECUTE FUNCTION note()""")
    drain(sandbox, database, *options(database, "sql:INSERT INTO done VALUES ('effect')"))
    assert database.execute(
        "SELECT DISTINCT count(DISTINCT what) FROM done GROUP BY transaction") == [(2,)]


@pytest.mark.parametrize("key", ["column:account", "/account"])
def test_processes_share_the_keys_and_repeat_nothing(sandbox, db, key):
    create(db)
    relay = options(db, "stdout", "--key", key, "--claim-timeout", "3s")
    fleet = [sandbox.start("weir", "run", *relay) for _ in range(2)]

    def is_shared():
        time.sleep(0.2)  # it is polled, and each call starts a process
        status = json.loads(sandbox.run("weir", "status", "--json", *relay).stdout)
        owners = [segment["owner"] for segment in status["segments"]]
        return [owners.count(owner) for owner in set(owners) if owner] == [8, 8]

    fleet[0].wait_until(is_shared, "even shares")
    body = """'{"account": "a' || (n % 50) || '", "n": ' || n || '}'"""
    db.execute(insert(1, 5000, "'a' || (n % 50)", body))
    fleet[0].wait_until(lambda: left(db) == 0, "an empty table")
    shares = [[tuple(json.loads(line).values()) for line in weir.stop().stdout.splitlines()]
              for weir in fleet]
    assert all(shares) and not dict(shares[0]).keys() & dict(shares[1]).keys()
    assert len(shares[0] + shares[1]) == len(set(shares[0] + shares[1])) == 5000
    assert_in_order(shares[0] + shares[1])


def test_one_transactions_rows_keep_their_order_and_the_tie_is_reported(sandbox, db):
    db.execute("CREATE TABLE outbox (id text PRIMARY KEY, n timestamp DEFAULT CURRENT_TIMESTAMP,"
               " account text, body text);"
               + "".join(f"INSERT INTO outbox VALUES ('{9 - n}', '2020-01-01', 'a', '{n}');"
                         for n in range(9)))
    relay = options(db, "stdout")
    status = json.loads(sandbox.run("weir", "status", "--json", *relay).stdout)
    assert status["backlog"] == 9 and status["oldest_age"] > 365 * 86400
    weir = drain(sandbox, db, *relay)
    assert weir.stdout.split() == list("012345678")
    assert weir.stderr.count('have the same "n"') == 1


def test_a_pause_leaves_rows_in_the_table_and_a_new_column_stops_nothing(sandbox, db):
    create(db)
    relay = options(db, "stdout")
    weir = sandbox.start("weir", "run", *relay)
    db.execute(insert(1, 1))
    weir.wait_until(lambda: left(db) == 0, "the first row")
    sandbox.run("weir", "pause", *relay)
    weir.wait_for_output("paused")
    db.execute(f"ALTER TABLE outbox ADD COLUMN note text; {insert(2, 2)}")
    assert json.loads(sandbox.run("weir", "status", "--json", *relay).stdout)["backlog"] == 1
    sandbox.run("weir", "resume", *relay)
    weir.wait_until(lambda: left(db) == 0, "the second row")
    assert weir.stop().stdout.split() == ["m1", "m2"]


def test_a_partitioned_table_behind_a_pooler_is_emptied_through_a_split(sandbox, database):
    database.execute("""
        CREATE TABLE outbox (id text, n integer, account text, body text,
            day timestamptz DEFAULT clock_timestamp(), PRIMARY KEY (id, day))
            PARTITION BY HASH (id);
        CREATE TABLE even PARTITION OF outbox FOR VALUES WITH (MODULUS 2, REMAINDER 0);
        CREATE TABLE odd PARTITION OF outbox FOR VALUES WITH (MODULUS 2, REMAINDER 1)""")
    database.execute(insert(1, 100))
    relay = options(database, "stdout", "--segments", 1, "--claim-timeout", "3s",
                    "--source", start_pgbouncer(sandbox, database, "transaction"))
    weir = sandbox.start("weir", "run", *relay)
    weir.wait_until(lambda: left(database) == 0, "an empty table")
    sandbox.run("weir", "split", 0, *relay)
    database.execute(insert(101, 200))
    weir.wait_until(lambda: left(database) == 0, "an empty table again")
    numbers = [int(body[1:]) for body in weir.stop().stdout.split()]
    assert len(numbers) == len(set(numbers)) == 200
    assert_in_order([(n % 7, n) for n in numbers])


def test_notify_wakes_it_and_unmatched_rows_hold_up_no_key(sandbox, database):
    create(database)
    database.execute(insert(1, 2, "'a'"))
    weir = sandbox.start("weir", "run", *options(database, "stdout"), "--poll-period", "1h",
                         "--poll-time", "10min", "--backoff", "1h",
                         "--filter", "column:n=2,3", "--unmatched", "return")
    weir.wait_until(lambda: left(database) == 1, "the row that matches")
    database.execute(insert(3, 3, "'a'") + "; NOTIFY outbox")
    weir.wait_until(lambda: left(database) == 1, "the row that was announced")
    assert weir.stop().stdout.split() == ["m2", "m3"]


def test_what_cannot_serve_is_refused_before_any_delivery(sandbox, db):
    db.execute("CREATE TABLE keyless (body text); INSERT INTO keyless VALUES ('m');"
               "CREATE TABLE named (id text PRIMARY KEY, body text);"
               "INSERT INTO named VALUES ('a', 'm');"
               "CREATE TABLE numbered (id integer PRIMARY KEY, body text)")
    cases = [(["keyless"], "has no primary key"),
             (["named", "--key", "column:body"], "order-column: is missing"),
             (["named", "--order-column", "when"], 'no column "when"'),
             (["named", "--id-column", "id"], "goes by the primary key"),
             (["named", "--filter", "column:body=x"], "set unmatched")]
    if isinstance(db, Sqlite):
        cases.append((["numbered"], "AUTOINCREMENT"))
    else:
        role = f"reader_{db.name}"
        db.execute(f"CREATE ROLE {role} LOGIN PASSWORD 'p'; GRANT SELECT ON named TO {role};"
                   f"GRANT ALL ON numbered TO {role};"
                   "ALTER TABLE numbered ENABLE ROW LEVEL SECURITY")
        url = db.url_for(role, "p")
        cases += [(["named", "--source", url], "GRANT SELECT, DELETE ON public.named"),
                  (["numbered", "--source", url], "no policy for DELETE")]
    for words, complaint in cases:
        weir = sandbox.run("weir", "run", "--source", db.url, "--consume", "delete",
                           "--sink", "stdout", "--table", *words, status=None)
        assert weir.returncode != 0 and complaint in weir.stderr and not weir.stdout


def test_rows_that_a_trigger_keeps_end_the_run(sandbox, db):
    create(db)
    db.execute(insert(1, 1))
    db.execute("CREATE TRIGGER keep BEFORE DELETE ON outbox BEGIN SELECT RAISE(IGNORE); END"
               if isinstance(db, Sqlite) else
               "CREATE RULE keep AS ON DELETE TO outbox DO INSTEAD NOTHING")
    weir = sandbox.run("weir", "run", *options(db, "stdout"), status=1)
    assert "keeps its rows" in weir.stderr and weir.stdout == "m1\n"
