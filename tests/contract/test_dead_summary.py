"""`weir dead summary`, and the filters of the lists, on SQLite and PostgreSQL alike."""

import json
import re
import time

import pytest

from store_port import DEAD, HOUR, WAITING, message, open_store  # noqa: F401
from tables import db  # noqa: F401

# flake8: noqa: F811


@pytest.fixture
def weir(sandbox, db):
    def run(command, *options, **how):
        return sandbox.run("weir", *command.split(), "--source", "in.txt", "--store", db.url,
                           "--name", "job", *options, **how)
    return run


def add_letters(db, count, key, error, state="failed", age=0):
    """`key` and `error` are SQL, in which n counts from 1."""
    def as_bytes(text):
        return f"CAST({text} AS blob)" if "sqlite" in db.url else f"convert_to({text}, 'UTF8')"

    first = db.value("SELECT max(number) FROM weir_letters")
    db.execute(
        f"WITH RECURSIVE s (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM s WHERE n < {count})"
        f" INSERT INTO weir_letters SELECT consumer, {first} + n,"
        f" {as_bytes(f'CAST({first} + n AS text)')}, {as_bytes(key)}, n, 0, 0, '{state}', 1,"
        f" {int((time.time() - age) * 1000)}, {as_bytes(error)}, attributes, body"
        " FROM s, weir_letters WHERE number = 1")


@pytest.mark.asan
def test_letters_are_counted_by_error_and_key_and_chosen_by_time_and_text(db, open_store, weir):
    open_store().write(message("a1", DEAD, reason="HTTP 404: gone"),
                       message("b2", WAITING, delay=HOUR, reason="HTTP 500: Oops"))
    add_letters(db, 4500, "'k' || (n % 30)", "'HTTP 422: order ord_' || n || ' is void'", age=7200)
    add_letters(db, 3, "''", "'HTTP 409: order ord_' || n || ' is void'", age=600)
    add_letters(db, 200, "'a'", "'parked behind'", state="parked")

    summary = json.loads(weir("dead summary --json").stdout)
    assert (summary["count"], summary["parked"], summary["more_keys"]) == (4704, 200, 11)
    assert [(each["count"], each["error"], each["oldest_age"] // 600)
            for each in summary["errors"]] == [(4500, "HTTP 422: order ord_1 is void", 12),
                                               (3, "HTTP 409: order ord_1 is void", 1),
                                               (1, "HTTP 404: gone", 0)]
    assert [(each["key"], each["count"], each["parked"], each["error"][:8])
            for each in summary["keys"][:2]] == [("a", 201, 200, "HTTP 404"),
                                                 ("k1", 150, 0, "HTTP 422")]
    text = weir("dead summary").stdout
    assert text.startswith("4704 dead letters, of which 200 parked") and "and 11 more" in text
    assert re.search(r"^ +4500 +2h \w+ +2h \w+ +HTTP 422: order", text, re.M)

    def count(*options):
        return len(weir("dead list", *options).stdout.splitlines())

    an_hour_ago = time.strftime("%Y-%m-%d %H:%M", time.gmtime(time.time() - 3600))
    assert count("--since", "1h", "--error", "IS VOID") == 3
    assert count("--since", an_hour_ago) == 204
    assert count("--since", "2001-01-01", "--error", "ord_4500 ") == 1
    assert json.loads(weir("dead summary --json --since 1h --of-key a").stdout)["count"] == 201
    assert '"b2"' in weir("waiting list --error oops --since 5min").stdout
    assert weir("waiting list --error gone").stdout == ""
    assert "such as 2h" in weir("dead list --since yesterday", status=2).stderr
