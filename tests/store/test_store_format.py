"""A store that an earlier release wrote is resumed. formats/ holds one for each database."""

import json

import pytest

from harness import ROOT
from manual import run_examples
from stores import Projection
from tables import Sqlite, db  # noqa: F401


@pytest.fixture
def old(db):  # noqa: F811
    kind = "sqlite" if isinstance(db, Sqlite) else "postgres"
    db.execute((ROOT / f"tests/formats/1-{kind}.sql").read_text())
    return db


def test_a_table_resumes_with_its_done_range_replay_and_dead_letters(sandbox, old):
    job = Projection(sandbox, old)
    assert job.segments() == [{"id": 0, "mask": 0, "position": 8, "lag": 4, "owner": None}]
    assert job.dead() == ["m4", "m8", "m12"]
    job.command("check")  # its sink is known by the stored digest
    job.add_rows([("cy", "m13"), ("ann", "m14")])
    process = job.start_driver("--name", "table:events")
    job.wait_for_end(process)
    assert process.stop().stdout.splitlines() == ["9 replay", "11 replay", "14"]
    job.command("dead", "retry")
    job.assert_exact()


def test_a_file_resumes_after_its_last_line(sandbox, old):
    sandbox.write("in.txt", "one\ntwo\nthree\n")
    assert sandbox.run("weir", "run", "--source", "in.txt", "--format", "lines", "--name", "lines",
                       "--store", old.url).stdout == "three\n"


def test_a_queue_remembers_its_seen_ids_and_dead_letters(sandbox, old, sqs):
    old.execute("UPDATE weir_seen SET seen_at = 9000000000000")  # so that they never age
    queue = sqs.queue("orders")
    queue.send("paid")[0].spoil = {"MessageId": "id-paid"}
    queue.send("new")
    options = ["--source", queue.source, "--name", "orders", "--store", old.url,
               "--sink", "sql:INSERT INTO orders VALUES (:body)"]
    sandbox.start("weir", "run", *options).wait_until(lambda: len(queue) == 0)
    assert sorted(old.execute("SELECT * FROM orders")) == [("new",), ("paid",)]
    letter = json.loads(sandbox.run("weir", "dead", "list", *options).stdout)
    assert (letter["id"], letter["body"], letter["attributes"]) \
        == ("id-bad", "bad", {"tenant": "acme"})


def test_the_manual_describes_every_column(sandbox):
    run_examples(sandbox, "docs/store.md")
    rows = (ROOT / "docs/store.md").read_text().splitlines()
    columns = Sqlite(sandbox.path / "weir.db").execute(
        "SELECT t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c"
        " WHERE t.type = 'table' AND t.name LIKE 'weir%' AND c.name <> 'consumer'")
    assert columns
    for table, column in columns:
        assert any(row.startswith(f"| `{table}`") and f"`{column}`" in row for row in rows), column
