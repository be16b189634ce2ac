"""What the `sql:` sink binds: text, bytes and NULL."""

import pytest

import tables
from tables import Consumer, Sqlite, create

db = tables.db


def binary_type(db):
    return "blob" if isinstance(db, Sqlite) else "bytea"


def literal(db, data):
    if data is None:
        return "NULL"
    return f"x'{data.hex()}'" if isinstance(db, Sqlite) else f"'\\x{data.hex()}'::bytea"


@pytest.mark.asan
@pytest.mark.parametrize("through_letters", [False, True])
def test_bytes_and_null_reach_the_statement_as_they_are(sandbox, db, through_letters):
    rows = [(b"\0\xffkey", b"\0\0\0\0\x07\xfeavro"), (b"gone", None), (None, b"")]
    columns = f"account {binary_type(db)}, body {binary_type(db)}"
    create(db, columns)
    db.execute(f"CREATE TABLE copies (id integer PRIMARY KEY, {columns})")
    for key, body in rows:
        db.execute("INSERT INTO events (account, body)"
                   f" VALUES ({literal(db, key)}, {literal(db, body)})")
    consumer = Consumer(sandbox, db, "--attempts", 1, sink="""sql:
        INSERT INTO copies VALUES (CAST(:id AS integer), :key_bytes, :body_bytes)""")
    if through_letters:
        db.execute("INSERT INTO copies (id) VALUES (1), (2), (3)")
    consumer.drain()
    if through_letters:
        db.execute("DELETE FROM copies")
        consumer.command("dead", "retry")
    assert [tuple(None if cell is None else bytes(cell) for cell in row)
            for row in db.execute("SELECT account, body FROM copies ORDER BY id")] == rows


def test_as_text_a_missing_key_or_body_is_empty(sandbox, db):
    create(db)
    db.execute("INSERT INTO events DEFAULT VALUES")
    Consumer(sandbox, db).drain()
    assert db.execute("SELECT account, body FROM effects") == [("", "")]
