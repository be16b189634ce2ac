"""`weir reset --segment`, on SQLite and PostgreSQL alike."""

import json

import pytest

from servers.kafka import QUICK
from stores import QUARTERS, Projection
from tables import db  # noqa: F401


@pytest.fixture
def job(sandbox, db):  # noqa: F811
    return Projection(sandbox, db)


def add_quarters(job, count):
    """Row n has the body mN, and is in quarter n % 4."""
    job.add_rows((QUARTERS[n % 4], f"m{n}") for n in range(1, count + 1))


def test_one_segment_is_replayed_and_the_others_keep_their_done_ranges(job):
    add_quarters(job, 40)
    job.fail("m10")
    process = job.start("--backoff", "100ms..100ms", "--attempts", "1000000", "--segments", "2")
    process.wait_until(lambda: job.segments() and job.positions() == {0: 9, 1: 40})
    process.stop()
    for change in ("merge 0", "split 0", "split 1"):  # one done range now spans segments 1 and 3
        job.command(*change.split())
    job.command("reset", "--segment", "3", "--to", "20")
    assert job.positions() == {0: 9, 1: 9, 3: 20}
    job.fail()
    job.drain()
    assert sorted(job.bodies()) == sorted(f"m{n}" for n in [*range(1, 41), *range(23, 41, 4)])


def test_only_a_segment_s_own_dead_letters_stand_in_its_way(job):
    add_quarters(job, 4)
    job.fail("m3")
    job.drain("--attempts", "1")
    job.command("split", "0")
    assert "1 dead letter " in job.command("reset", "--segment", "1", status=1).stderr
    job.command("reset", "--segment", "0")
    assert job.positions() == {0: 0, 1: 4}
    assert "has no segment 2" in job.command("reset", "--segment", "2", status=1).stderr
    assert "is a number" in job.command("reset", "--segment", "-1", status=2).stderr


def test_one_partition_moves_alone(sandbox, kafka):
    topic = kafka.topic(partitions=2)
    topic.produce(["a0"], partition=0)
    topic.produce(["b0", "b1", "b2", "b3"], partition=1)
    options = ["--source", topic.source, "--store", "sqlite:weir.db"]
    process = sandbox.start("weir", "run", *options, *QUICK)
    process.wait_until(lambda: len(process.stdout.split()) == 5)
    process.stop()
    sandbox.run("weir", "reset", "--segment", "1", "--to", "1", *options)  # 0 has no offset 1
    segments = json.loads(sandbox.run("weir", "status", "--json", *options).stdout)["segments"]
    assert [(segment["position"], segment["lag"]) for segment in segments] == [(0, 0), (1, 2)]
