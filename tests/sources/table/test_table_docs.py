"""The examples in the pages about tables."""

from manual import run_examples


def test_the_reference(sandbox):
    run_examples(sandbox, "docs/tables.md")
    assert (sandbox.path / "seen.jsonl").read_text().count('"account"') == 2


def test_the_reference_of_consume_delete(sandbox):
    assert run_examples(sandbox, "docs/outbox.md")[0].stdout.startswith("first\nsecond\n")


def test_relaying_an_outbox(sandbox, database, broker):
    broker.topic(partitions=3, name="events.order")
    _, _, reader, _ = run_examples(sandbox, "docs/guides/outbox.md", replace={
        "postgres:///shop": database.url, "localhost:9092": broker.address})
    assert reader.stdout.index('1 {"state": "placed"}') < reader.stdout.index("paid")


def test_keeping_a_projection(sandbox, database):
    run_examples(sandbox, "docs/guides/projection.md", replace={"postgres:///bank": database.url})
    assert database.execute("SELECT * FROM balances ORDER BY 1") == [("ada", 70), ("bob", 40)]
