"""Reset, split and merge, on SQLite and PostgreSQL alike."""

import pytest

from servers.kafka import QUICK
from stores import QUARTERS, Projection
from tables import db, fill  # noqa: F401

PATIENT = ("--backoff", "100ms..100ms", "--attempts", "1000000")  # a failing row stops its segment


@pytest.fixture
def job(sandbox, db):  # noqa: F811
    return Projection(sandbox, db)


def ranges(job):
    return [(segment["id"], segment["mask"]) for segment in job.segments()]


def run_until(job, positions, *options):
    process = job.start(*PATIENT, "--claim-timeout", "1s", *options)
    process.wait_until(lambda: job.segments() and job.positions() == positions, str(positions))
    return process


def test_the_first_segments_are_as_even_as_can_be(job):
    job.drain("--segments", "6")
    assert ranges(job) == [(0, 7), (1, 7), (2, 3), (3, 3), (4, 7), (5, 7)]


@pytest.mark.asan
def test_halves_at_100_and_40_merge_and_survive_a_kill_at_70(job):
    job.add_rows((QUARTERS[n % 2], f"m{n}") for n in range(1, 101))
    job.fail("m41")
    run_until(job, {0: 100, 1: 40}, "--segments", "2").stop()
    job.command("merge", "1")
    assert job.positions() == {0: 40}
    job.fail("m71")
    run_until(job, {0: 70}).kill()
    job.fail()
    job.add_rows((QUARTERS[n % 2], f"m{n}") for n in range(101, 111))
    job.drain()
    job.assert_exact()


def test_done_ranges_outlast_further_merges_and_splits(job):
    job.add_rows((QUARTERS[n % 4], f"m{n}") for n in range(1, 101))
    job.fail("m21", "m42", "m63")
    run_until(job, {0: 100, 1: 20, 2: 41, 3: 62}, "--segments", "4").stop()
    for change in ("merge 0", "merge 3", "merge 0", "split 0", "split 1"):
        job.command(*change.split())
    assert ranges(job) == [(0, 1), (1, 3), (3, 3)]
    job.fail()
    job.drain()
    job.assert_exact()
    job.command("merge", "1")
    assert job.db.value("SELECT count(*) FROM weir_head_starts") == 0


@pytest.mark.tsan
def test_segments_split_and_merge_under_running_consumers(job):
    fill(job.db, 3000)
    options = ("--claim-timeout", "1s", "--rate", "300/s", "--batch", "20")
    processes = [job.start(*options) for _ in range(2)]
    processes[0].wait_until(job.effects)
    for change in ("split 0", "split 1", "merge 3", "split 0"):
        job.command(*change.split())
    assert ranges(job) == [(0, 3), (1, 1), (2, 3)]
    for process in processes:
        process.stop()
    job.drain()
    job.assert_exact()


def test_what_cannot_split_or_merge_says_why(sandbox, job):
    def refusal(change):
        refused = job.command(*change.split(), status=None)
        assert refused.returncode
        return refused.stderr

    assert "has never run" in refusal("split 0")
    job.drain()
    assert "the only one" in refusal("merge 0")
    assert "has no segment 5" in refusal("split 5")
    job.command("split", "0")
    job.command("split", "1")
    assert "merge segment 1 first" in refusal("merge 0")
    assert "only a table's" in sandbox.run("weir", "split", "0", "--source", "in", status=2).stderr


def test_a_split_that_is_not_let_in_changes_nothing_and_holds_nothing_up(job):
    process = job.start("--claim-timeout", "1h")
    job.wait_for_end(process)
    refused = job.command("split", "0", "--claim-timeout", "1s", "--stop-timeout", "0s", status=1)
    assert "was not given up within 2s" in refused.stderr
    assert job.db.execute("SELECT segment, wanted_until FROM weir_claims") == [(0, 0)]


@pytest.mark.asan
def test_a_reset_flags_what_it_replays(job):
    def run(*bodies):
        job.add(*bodies)
        process = job.start_driver()
        job.wait_for_end(process)
        return sorted(process.stop().stdout.splitlines())

    run("a1", "b1", "c1")
    job.command("reset", "--to", "2")
    job.command("reset", "--to", "1")
    assert run("d1") == ["2 replay", "3 replay", "4"]
    job.add("e1")
    job.command("reset", "--to", "end")
    assert run("f1") == ["6"]


def test_a_reset_needs_a_stopped_consumer(job):
    job.add("a1")
    process = job.start()
    job.wait_for_end(process)
    assert f"is running, as {process.pid}@" in job.command("reset", status=1).stderr
    assert job.positions() == {0: 1}
    process.stop()
    job.command("reset")
    assert job.positions() == {0: 0}


def test_a_reset_before_the_first_run_says_where_to_begin(job):
    job.add("a1", "a2", "a3")
    job.command("reset", "--to", "2", "--segments", "2")
    job.drain("--claim-timeout", "1s")
    assert job.bodies() == ["a3"] and len(job.segments()) == 2


def test_a_reset_drops_done_ranges_but_never_a_letter(job):
    job.add("a1", "b1", "b2")
    job.fail("a1", "b1")
    job.drain("--attempts", "1")
    job.db.execute("INSERT INTO weir_head_starts SELECT consumer, 0, 0, 3 FROM weir_segments")
    assert "2 dead letters" in job.command("reset", "--to", "1", status=1).stderr
    assert (job.dead(), job.positions()) == (["a1", "b1", "b2"], {0: 3})
    job.command("dead", "drop", "--of-key", "b")
    job.command("reset", "--to", "1")
    assert job.dead() == ["a1"]
    job.fail()
    job.drain()
    assert job.bodies() == ["b1", "b2"]


def test_a_reset_goes_by_each_partition_s_own_position(sandbox, db, kafka):  # noqa: F811
    topic = kafka.topic(partitions=2)
    topic.produce(["ok"], partition=0)
    topic.produce(["ok", "ok", "ok", "bad"], partition=1)
    options = ["--source", topic.source, "--store", db.url, "--attempts", "1",
               "--setup", "CREATE TABLE IF NOT EXISTS got (body text CHECK (body = 'ok'))",
               "--sink", "sql:INSERT INTO got VALUES (:body)"]
    process = sandbox.start("weir", "run", *options, *QUICK)
    process.wait_for_output("is a dead letter")
    process.wait_until(lambda: db.value("SELECT count(*) FROM got") == 4)
    process.stop()
    sandbox.run("weir", "reset", "--to", "end", *options)
    assert db.value("SELECT count(*) FROM weir_letters") == 1
    assert "1 dead letter " in sandbox.run("weir", "reset", *options, status=1).stderr
    sandbox.run("weir", "dead", "drop", "--all", *options)
    sandbox.run("weir", "reset", *options)
    assert db.value("SELECT max(position) FROM weir_segments") == -1


def test_status_gives_positions_lag_and_letters(job):
    job.add("a1", "b1")
    job.fail("b1")
    job.drain("--attempts", "1")
    job.add("a2", "a3", "a4")
    status = job.status()
    assert status["segments"] == [{"id": 0, "mask": 0, "position": 2, "lag": 3, "owner": None}]
    assert (status["dead_letters"], status["blocker"]) == (1, None)
    job.db.execute("DROP TABLE events")
    assert job.segments() == [{"id": 0, "mask": 0, "position": 2, "lag": None, "owner": None}]
