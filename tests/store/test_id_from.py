"""`id-from`: a message's id is the one that it states."""

import json

from files import INPUT, append
from tables import Sqlite

RUN = ["--source", INPUT, "--store", "sqlite:weir.db", "--name", "sales", "--id-from", "/id",
       "--setup", "CREATE TABLE IF NOT EXISTS sales (id text)",
       "--sink", "sql:INSERT INTO sales VALUES (:id)"]


def lines(*ids):
    return "".join(json.dumps({"id": each}) + "\n" for each in ids)


def test_sql_skips_what_was_sent_twice_and_a_reset_replays_it_once(sandbox):
    db = Sqlite(sandbox.path / "weir.db")
    ids = [f"sale.{n}" for n in range(1500)]
    append(sandbox, lines(*ids, *ids[::2], None, "x" * 201))
    sandbox.run("weir", "run", *RUN, status=3)
    append(sandbox, lines(ids[0], "last"))
    sandbox.run("weir", "run", *RUN, status=None)
    assert [id for id, in db.execute("SELECT id FROM sales")] == [*ids, "last"]
    letters = sandbox.run("weir", "dead", "list", *RUN).stdout
    assert letters.count("no id of 1 to 200 bytes at /id") == 2

    sandbox.run("weir", "dead", "drop", "--all", *RUN)
    sandbox.run("weir", "reset", "--to", "start", *RUN)
    db.execute("DELETE FROM sales")
    sandbox.run("weir", "run", *RUN, status=3)
    assert [id for id, in db.execute("SELECT id FROM sales")] == [*ids, "last"]


def test_a_dead_letter_keeps_the_id_that_it_stated(sandbox, receiver):
    append(sandbox, lines("order.7"))
    options = ["--source", INPUT, "--id-from", "/id", "--sink", receiver.url]
    receiver.script(400)
    sandbox.run("weir", "run", *options, status=3)
    sandbox.run("weir", "dead", "retry", "--id", "order.7", *options)
    assert [request.headers["weir-message-id"] for request in receiver.requests] == ["order.7"] * 2
