"""How a table's rows become messages, on both databases."""

import json
import re
from pathlib import Path

import pytest

import tables
from tables import Sqlite, create, fill

db, port = tables.db, tables.port


@pytest.fixture
def sqlite(sandbox):
    return Sqlite(sandbox.path / "app.db")


@pytest.mark.asan
def test_rows_come_in_order_from_any_position(db, port):
    create(db)
    fill(db, 50)
    db.execute("DELETE FROM events WHERE id IN (1, 20, 21)")
    source = port(db.url)
    source.position = source.locate("start")["position"]
    assert source.ids(most=30) == [*range(2, 20), *range(22, 34)]
    assert source.ids() == [*range(34, 51)]
    assert source.ids() == []
    source.position = source.locate("18")["position"]
    assert source.ids(most=2) == [19, 22]
    source.position = source.locate("end")["position"]
    fill(db, 1)
    assert source.ids() == [51]
    assert "write start, end, or the id" in source.locate("12x")["error"]


def test_the_start_is_before_ids_of_zero_and_less(db, port):
    create(db)
    db.execute("INSERT INTO events (id) VALUES (-5), (0), (9223372036854775807)")
    source = port(db.url)
    source.position = source.locate("start")["position"]
    assert source.ids() == [-5, 0, 2**63 - 1]
    assert source.ids() == []


@pytest.mark.asan
def test_a_fetch_stops_at_its_bytes_and_a_row_past_the_limit_is_a_defect(db, port):
    create(db)
    fill(db, 40, body=f"'{'x' * 1000}' || CASE WHEN n = 12 THEN 'y' ELSE '' END")
    source = port(db.url, max_message_size="1000B", key="column:account")
    assert source.ids(most_bytes=9500) == [*range(1, 11)]
    assert source.ids(most_bytes=0) == [11]
    large, *rest = source.fetch()
    assert "larger than max-message-size" in large["defect"]
    assert (large["body"], large["attributes"]) == (b"", {"account": b"a12"})
    assert [(m["defect"], len(m["body"])) for m in rest] == [(None, 1000)] * 28


@pytest.mark.asan
def test_selected_columns_become_attributes_unless_they_are_null(db, port):
    create(db, 'account text, kind text, "Weight" integer, other text, body text')
    db.execute("""INSERT INTO events (account, kind, "Weight", other, body)
                  VALUES ('é', '', 3, 'o', 'one'), (NULL, 'k', NULL, 'o', NULL)""")
    one, two = port(db.url, key="column:account", tag="attr:kind", cost="column:Weight",
                    filter="column:kind=k").fetch()
    assert one["attributes"] == {"account": "é".encode(), "kind": b"", "Weight": b"3"}
    assert (two["attributes"], two["body"]) == ({"kind": b"k"}, b"")


@pytest.mark.asan
def test_each_type_of_postgres_gives_its_text_and_bytea_its_bytes(database, port):
    database.execute("CREATE DOMAIN picture AS bytea")
    database.execute(f"ALTER DATABASE {database.name} SET bytea_output = escape")
    create(database, "raw bytea, pic picture, doc json, docb jsonb, u uuid, n numeric, t text[]")
    database.execute(r"""INSERT INTO events VALUES (DEFAULT, '\x00ff5c', '\x', '{"b":1,  "a":2}',
        '{"b":1,  "a":"é"}', 'A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11', 1.50, '{x,y}');
        INSERT INTO events DEFAULT VALUES""")
    for column, body in {"raw": b"\0\xff\\", "pic": b"", "doc": b'{"b":1,  "a":2}',
                         "docb": '{"a": "é", "b": 1}'.encode(), "n": b"1.50", "t": b"{x,y}",
                         "u": b"a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"}.items():
        full, null = port(database.url, body_column=column, key=f"column:{column}").fetch()
        assert (full["body"], full["attributes"]) == (body, {column: body})
        assert (null["body"], null["attributes"]) == (b"", {})


def test_a_database_in_another_encoding_gives_utf8(postgres, port):
    database = postgres.create_database("ENCODING LATIN1")
    create(database)
    database.execute("INSERT INTO events (body) VALUES (chr(233))")
    assert port(database.url).bodies() == ["é".encode()]


def test_a_blob_of_sqlite_gives_its_bytes_and_a_number_its_text(sqlite, port):
    create(sqlite, "body")
    sqlite.execute("INSERT INTO events (body) VALUES (x'00ff'), (x''), (7), (1.5), ('é'), (NULL)")
    assert port(sqlite.url).bodies() == [b"\0\xff", b"", b"7", b"1.5", "é".encode(), b""]


@pytest.mark.asan
def test_without_a_body_column_the_body_is_the_row_as_json(db, port):
    blob, value = ("blob", "x'00ff'") if isinstance(db, Sqlite) else ("bytea", r"'\x00ff'")
    create(db, f't text, "a ""b" real, raw {blob}, doc jsonb, plain text, gone integer')
    db.execute(f"""INSERT INTO events VALUES (1, 'say "é"\n', 1.5, {value}, '{{"a": [1]}}',
                   '{{"a": 1}}', NULL)""")
    source = port(db.url, key="column:t")
    assert json.loads(source.bodies()[0]) == {
        "id": 1, "t": 'say "é"\n', 'a "b': 1.5, "raw": r"\x00ff", "doc": {"a": [1]},
        "plain": '{"a": 1}', "gone": None}
    db.execute("ALTER TABLE events ADD COLUMN added integer; "
               "INSERT INTO events (id, added) VALUES (2, 5)")
    assert json.loads(source.bodies()[0])["added"] == 5


def test_values_of_sqlite_that_json_cannot_hold_become_strings(sqlite, port):
    create(sqlite, "doc json, x real")
    sqlite.execute("INSERT INTO events VALUES (1, '{broken', 9e999)")
    assert json.loads(port(sqlite.url).bodies()[0]) == {"id": 1, "doc": "{broken", "x": "Inf"}


def test_names_are_found_quoted_or_as_a_shell_leaves_them(db, port):
    schema = "main" if isinstance(db, Sqlite) else "public"
    create(db, '''"select" text''', table='"Order Events"', id='"Seq No"')
    create(db, "body text", table='''"it's; ""a.b"" %s\\"''')
    create(db)
    db.execute('''INSERT INTO "Order Events" ("select") VALUES ('spaced');
                  INSERT INTO "it's; ""a.b"" %s\\" (body) VALUES ('odd');
                  INSERT INTO events (body) VALUES ('plain')''')
    for table, id in [('"Order Events"', '"Seq No"'), (f"{schema}.Order Events", "Seq No")]:
        assert port(db.url, table, id_column=id, body_column="SELECT").bodies() == [b"spaced"]
    assert port(db.url, '''"it's; ""a.b"" %s\\"''').bodies() == [b"odd"]
    for table in ["EVENTS", f' "{schema}" . "events" ', f"{schema.upper()}.Events"]:
        source = port(db.url, table, id_column="ID")
        assert (source.name, source.bodies()) == ("table:events", [b"plain"])


def test_postgres_prefers_the_name_that_sql_would_mean(database, port):
    database.execute('CREATE SCHEMA "Shop"')
    for table in ["events", '"Events"', '"Shop".events']:
        create(database, table=table)
        database.execute(f"INSERT INTO {table} (body) VALUES ('{table}')")
    assert port(database.url, "Events").bodies() == [b"events"]
    assert port(database.url, '"Events"').bodies() == [b'"Events"']
    assert port(database.url, "Shop.events").bodies() == [b'"Shop".events']


def test_with_a_store_elsewhere_the_name_tells_databases_apart(database, port):
    create(database)
    name = port(database.url_for("postgres", "hunter2"), store="sqlite:weir.db").name
    assert name == f"postgres://127.0.0.1:{database.server.port}/{database.name}/events"


def test_the_table_s_own_database_is_known_by_its_other_spellings(db, port):
    create(db)
    if isinstance(db, Sqlite):
        source, store = "sqlite:app.db", "SQLite:./app.db"
    else:
        source, store = db.url, db.url_for("other", "hunter2") + "?sslmode=disable"
    assert port(source, store=store).name == "table:events"


@pytest.mark.asan
def test_what_is_missing_or_misspelt_is_named(db, port):
    create(db)
    for options, words in [
        ({"table": None}, "needs the table to read"),
        ({"table": "event"}, "has no table event:"),
        ({"table": "other.events"}, "has no table other.events:"),
        ({"table": "events; DROP TABLE events"}, "has no table"),
        ({"table": '"events'}, "is not a table's name"),
        ({"table": "a.b.c"}, "is not a table's name"),
        ({"id_column": "seq"}, 'no column "seq": name one of its columns in id-column'),
        ({"id_column": "account"}, "integer"),
        ({"id_column": '"id"x'}, "id-column: \"id\"x is not a name"),
        ({"body_column": "payload"}, 'no column "payload": name one of its columns in body-column'),
        ({"key": "column:tenant"}, 'no column "tenant": name one of its columns in key'),
        ({"filter": "column:kind=a"}, 'no column "kind": name one of its columns in filter'),
    ]:
        assert words in port(db.url, **options).error


def test_a_file_that_is_missing_or_no_database_is_refused_and_left_alone(sandbox, port):
    assert "No such file" in port("sqlite:none.db").error
    assert not (sandbox.path / "none.db").exists()
    sandbox.write("notes.txt", "not a database, but long enough to be taken for one\n" * 10)
    assert "not a database" in port("sqlite:notes.txt").error


def test_sqlite_needs_an_id_that_is_a_unique_integer(sqlite, port):
    sqlite.execute("CREATE TABLE events (id integer, seq bigint UNIQUE, a integer, body text,"
                   " UNIQUE (id, a)); INSERT INTO events VALUES (1, 7, 1, 'x'), (1, 8, 2, 'y')")
    assert "is not a unique integer" in port(sqlite.url).error
    assert port(sqlite.url, id_column="rowid").ids() == [1, 2]
    source = port(sqlite.url, id_column="seq")
    assert source.ids() == [7, 8]
    sqlite.execute("INSERT INTO events (seq) VALUES ('nine')")
    reply = source.try_fetch()
    assert (reply["outcome"], '"nine", is not an integer' in reply["error"]) == ("fatal", True)


def test_a_table_that_is_dropped_ends_the_run(db, port):
    create(db)
    source = port(db.url)
    assert source.ids() == []
    db.execute("DROP TABLE events")
    reply = source.try_fetch()
    assert (reply["outcome"], "events" in reply["error"]) == ("fatal", True)


def test_sqlite_is_read_beside_a_writer_and_keeps_no_lock(sqlite, port):
    create(sqlite)
    fill(sqlite, 5)
    source = port(sqlite.url)
    writer = sqlite.connect()
    writer.executescript("BEGIN; INSERT INTO events (body) VALUES ('open')")
    assert source.ids(most=3) == [1, 2, 3]
    for statement in ["PRAGMA busy_timeout = 0", "COMMIT", "PRAGMA journal_mode = WAL"]:
        writer.execute(statement).fetchall()
    writer.close()
    assert source.ids() == [4, 5, 6]


def test_sqlite_stops_when_a_purge_makes_ids_come_round_again(sqlite, port):
    sqlite.execute("CREATE TABLE events (id INTEGER PRIMARY KEY, account text, body text)")
    fill(sqlite, 5)
    source = port(sqlite.url)
    source.fetch()
    sqlite.execute("DELETE FROM events WHERE id < 5")
    assert source.ids() == []
    sqlite.execute("DELETE FROM events")
    reply = source.try_fetch()
    assert reply["outcome"] == "fatal"
    assert "its next row will get id 1" in reply["error"] and "AUTOINCREMENT" in reply["error"]
    assert source.process.stderr == ""
    fill(sqlite, 6, body="'new'")
    assert source.ids() == [6]
    assert "that row has changed" in source.process.stderr


def test_with_autoincrement_only_a_counter_that_went_back_is_an_alarm(sqlite, port):
    create(sqlite)
    fill(sqlite, 5)
    source = port(sqlite.url)
    source.fetch()
    for change in ["UPDATE events SET body = 'sent'", "DELETE FROM events; VACUUM"]:
        sqlite.execute(change)
        assert (source.ids(), source.process.stderr) == ([], "")
    sqlite.execute("UPDATE sqlite_sequence SET seq = 2")
    assert "read up to id 5, but its next row will get id 3" in source.try_fetch()["error"]


@pytest.mark.asan
@pytest.mark.parametrize("encoding, byte", [("SQL_ASCII", b"\xe9"), ("WIN1252", b"\x81")])
def test_a_row_with_no_form_in_utf8_is_a_defect_and_keeps_its_bytes(postgres, port, encoding, byte):
    database = postgres.create_database(f"ENCODING '{encoding}'")
    create(database)
    fill(database, 100, account="convert_from('\\xc3a9', getdatabaseencoding())")
    bad = f"convert_from('\\x{byte.hex()}', getdatabaseencoding())"
    database.execute(f"UPDATE events SET body = body || {bad} WHERE id IN (1, 40, 41, 100);"
                     f" UPDATE events SET account = {bad} WHERE id = 70")
    source = port(database.url, key="column:account")
    messages = source.fetch(most=39) + source.fetch()
    assert [message["id"] for message in messages] == [*range(1, 101)]
    defects = {message["id"]: message for message in messages if message["defect"]}
    assert [*defects] == [1, 40, 41, 70, 100]
    assert "cannot be converted" in defects[40]["defect"]
    assert (defects[40]["body"], defects[40]["attributes"]) \
        == (b"m40" + byte, messages[1]["attributes"])
    assert defects[70]["attributes"] == {"account": byte}


def test_the_row_as_json_does_not_depend_on_the_server_s_settings(database, port):
    for setting in ("bytea_output = escape", "extra_float_digits = 0"):
        database.execute(f"ALTER DATABASE {database.name} SET {setting}")
    create(database, "raw bytea, x float8")
    database.execute(r"INSERT INTO events VALUES (DEFAULT, '\x00ff', 0.30000000000000004)")
    assert json.loads(port(database.url).bodies()[0]) == {"id": 1, "raw": r"\x00ff", "x": 0.1 + 0.2}


def peak_memory(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024


@pytest.mark.parametrize("body", ["body", "payload"])
def test_a_huge_value_is_a_defect_and_is_never_loaded(db, port, body):
    size = 40_000_000
    huge = f"hex(zeroblob({size // 2}))" if isinstance(db, Sqlite) else f"repeat('0', {size})"
    create(db, f"account text, {body} text, other text")
    db.execute(f"INSERT INTO events (account, {body}) VALUES"
               f" ('a', 'small'), ('b', {huge}), ({huge}, 'small'), ('d', 'small')")
    source = port(db.url, key="column:account", max_message_size="1KiB")
    before = peak_memory(source.process)
    messages = source.fetch()
    assert [(m["id"], m["attributes"].get("account"), "max-message-size" in (m["defect"] or ""))
            for m in messages] == [(1, b"a", False), (2, b"b", True), (3, None, True),
                                   (4, b"d", False)]
    assert peak_memory(source.process) - before < size / 4


def test_a_huge_value_in_a_column_that_is_not_read_is_no_defect(sqlite, port):
    create(sqlite, "other blob, body text")
    sqlite.execute("INSERT INTO events (other, body) VALUES (zeroblob(5000000), 'small')")
    assert port(sqlite.url, max_message_size="1KiB").bodies() == [b"small"]
