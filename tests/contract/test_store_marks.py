"""Done marks as the store keeps them, on SQLite and PostgreSQL alike."""

import pytest

from store_port import marks_of, open_store, section  # noqa: F401
from stores import Projection
from tables import Sqlite, db, fill  # noqa: F401

# flake8: noqa: F811

NAME = ("--name", "job")


@pytest.fixture
def job(sandbox, db):
    job = Projection(sandbox, db, *NAME)
    fill(db, 40)
    return job


def leave_marks(open_store, *marks):
    """As a process would that had so many segments, and had not moved their positions."""
    store = open_store("segments", len(marks), shape="table")
    for segment, each in enumerate(marks):
        store.advance(store.claim(segment=segment, mask=len(marks) - 1), 0, marks=each)
    store.close()


def claim_all(open_store, count):
    store = open_store(shape="table")
    claims = [store.claim(segment=segment, mask=count - 1) for segment in range(count)]
    store.close()
    return claims


@pytest.mark.asan
def test_marks_are_written_under_the_fence_and_outlive_claims(open_store):
    store = open_store()
    first = store.claim()
    assert (marks_of(first), first["previous_epoch"]) == (b"", 0)
    store.advance(first, 0, marks=b"\0one")
    store.advance(first, 3)  # which leaves them as they are
    second = store.claim()
    assert (marks_of(second), second["previous_epoch"]) == (b"\0one", first["epoch"])
    store.ask("write", "fenced", **{**first, "position": 3}, to=3, marks=b"stale")
    third = store.claim()
    assert (marks_of(third), third["previous_epoch"]) == (b"\0one", second["epoch"])
    store.advance(third, 4, marks=b"")
    assert marks_of(store.claim()) == b""


def test_marks_commit_with_a_delivery_or_not_at_all(open_store):
    store = open_store("setup", "CREATE TABLE log (body text CHECK (body <> 'bad'))",
                       "sink", "sql:INSERT INTO log VALUES (:body)")
    claim = store.claim()
    for body in ("good", "bad"):
        store.ask("deliver", **claim, to=0, marks=body.encode(), message={"id": "2", "body": body})
    assert marks_of(store.claim()) == b"good"


def test_a_split_narrows_them_and_a_merge_joins_them(job, open_store):
    leave_marks(open_store, section(9))
    job.command("split", "0")
    halves = claim_all(open_store, 2)
    assert list(map(marks_of, halves)) == [section(9, 0, 1), section(9, 1, 1)]
    job.command("merge", "1")
    whole, = claim_all(open_store, 1)
    assert marks_of(whole) == section(9, 0, 1) + section(9, 1, 1)
    assert [claim["previous_epoch"] for claim in (*halves, whole)] == [0, 0, 0]


def test_a_reset_deletes_its_segments_marks_and_what_they_covered_is_a_replay(job, open_store):
    leave_marks(open_store, section(9, 0, 1), section(7, 1, 1))
    job.command("reset", "--segment", "1")
    kept, moved = claim_all(open_store, 2)
    assert (marks_of(kept), kept["replay_until"] < 0) == (section(9, 0, 1), True)
    assert (marks_of(moved), moved["replay_until"], moved["previous_epoch"]) == (b"", 7, 0)
    job.command("reset")
    assert [(marks_of(each), each["replay_until"]) for each in claim_all(open_store, 2)] \
        == [(b"", 9), (b"", 7)]


def test_marks_alone_count_as_progress_against_a_different_sink(sandbox, db, open_store):
    job = Projection(sandbox, db)
    store = open_store(shape="table", name="table:events")
    claim = store.claim()
    store.advance(claim, 0, release=True)
    job.command("check")
    store.advance(store.claim(), 0, marks=section(9), release=True)
    assert "into a different sink" in job.command("check", status=2).stderr


def test_ids_that_begin_again_below_a_mark_are_not_taken_for_done(job, open_store):
    leave_marks(open_store, section(30))
    job.db.execute("DELETE FROM events; DELETE FROM sqlite_sequence" if isinstance(job.db, Sqlite)
                   else "TRUNCATE events RESTART IDENTITY")
    job.add("a1", "a2")
    assert "weir reset" in job.command("run", status=None).stderr
    job.command("reset")
    job.drain()
    assert job.bodies() == ["a1", "a2"]
