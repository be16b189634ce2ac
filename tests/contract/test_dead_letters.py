"""Dead letters in sequence, on SQLite and PostgreSQL alike."""

import base64
import json
import re

import pytest

import files
from manual import run_examples
from stores import Projection
from tables import db, fill  # noqa: F401


@pytest.fixture
def job(sandbox, db):  # noqa: F811
    return Projection(sandbox, db, "--attempts", "1")


def retry(job, *options, status=0):
    return job.command("dead", "retry", *options, status=status)


def bury(job, failing, *bodies):
    job.fail(*failing.split())
    job.add(*bodies)
    job.drain()


@pytest.mark.asan
@pytest.mark.tsan
def test_a_failing_message_leaves_no_row_and_takes_only_its_own_key_with_it(job):
    bury(job, "a1", "a1", "b1", "a2", "b2")
    assert job.bodies() == ["b1", "b2"]
    first, second = job.letters()
    assert [first[name] for name in ("id", "key", "body", "attempts")] == ["1", "a", "a1", 1]
    assert "faults" in first["error"]
    assert re.fullmatch(r"20\d\d-\d\d-\d\dT\d\d:\d\d:\d\dZ", first["failed_at"])
    assert (second["body"], second["attempts"]) == ("a2", 0) and "parked" in second["error"]

    bury(job, "", "a3", "b3")  # a later run knows of the letters too
    assert job.dead() == ["a1", "a2", "a3"]
    retry(job)
    assert job.dead() == []
    bury(job, "", "a4")
    job.assert_exact()


@pytest.mark.parametrize("batch", ["1", "100"])
def test_a_letter_that_fails_again_keeps_its_key_s_later_ones_waiting(job, batch):
    bury(job, "a1 b1", "a1", "b1", "a2", "a3", "b2")
    job.fail("a2")
    retry(job, "--batch", batch, status=3)
    assert sorted(job.bodies()) == ["a1", "b1", "b2"]
    retry(job, "--batch", batch, status=3)
    assert [(letter["body"], letter["attempts"], "faults" in letter["error"])
            for letter in job.letters()] == [("a2", 2, True), ("a3", 0, False)]


def test_letters_are_chosen_by_id_or_key_but_never_out_of_turn(job):
    bury(job, "a1 b1 c1", "a1", "a2", "b1", "b2", "c1", "c2")
    job.fail()
    assert [letter["body"] for letter in job.letters("--of-key", "b")] == ["b1", "b2"]
    assert [letter["body"] for letter in job.letters("--id", "2")] == ["a2"]
    assert "parked behind the dead letter 1" in retry(job, "--id", "2", status=2).stderr
    retry(job, "--of-key", "b")
    assert "dropped 1 dead letter" in job.command("dead", "drop", "--id", "1").stderr
    retry(job, "--id", "2")
    assert "dropped 2 dead letters" in job.command("dead", "drop", "--of-key", "c").stderr
    assert job.bodies() == ["b1", "b2", "a2"] and job.dead() == []


def test_a_message_without_a_key_never_parks(job):
    job.fail("x1")
    job.add("x1", "x2", account="")
    job.drain()
    assert (job.dead(), job.bodies()) == (["x1"], ["x2"])


def test_consumers_of_one_store_keep_their_letters_apart(sandbox, job):
    bury(job, "a1", "a1")
    other = Projection(sandbox, job.db, "--name", "other")
    job.fail()
    process = other.start()
    process.wait_until(other.bodies)
    process.stop()
    retry(other)
    other.command("dead", "drop", "--all")
    assert (other.dead(), job.dead(), job.bodies()) == ([], ["a1"], ["a1"])


def test_a_retry_frees_a_busy_key_beside_a_running_consumer(job):
    job.fail("m1")
    fill(job.db, 900, account="'a'")
    process = job.start("--max-in-flight", "5")
    process.wait_until(lambda: job.status()["dead_letters"] > 5)
    job.fail()
    retry(job)
    job.wait_for_end(process)
    assert job.dead() == []
    job.assert_exact()


def test_a_key_that_is_full_waits_until_its_letters_are_dropped(job):
    job.fail("m1")
    fill(job.db, 1005, account="'a'")
    process = job.start("--max-waiting-bytes", "0")
    process.wait_for_output("no room for more messages of key")
    process.wait_until(lambda: job.positions() == {0: 1001})
    assert (len(job.letters()), job.bodies()) == (1001, [])
    job.command("dead", "drop", "--of-key", "a")
    job.wait_for_end(process)
    assert job.effects() == [1002, 1003, 1004, 1005]


def test_a_retry_that_is_killed_repeats_no_effect_and_a_second_is_kept_out(sandbox, job):
    job.fail("m1", "m2")
    fill(job.db, 300, account="'a' || (n % 2)")
    job.drain()
    job.fail()
    first = sandbox.start("weir", "dead", "retry", *job.options, "--rate", "10/s")
    first.wait_until(job.effects)
    assert "being retried already" in retry(job, status=1).stderr
    first.kill()
    assert 0 < len(job.effects()) < 300
    while "being retried already" in retry(job, status=None).stderr:
        pass  # the server has yet to see that it has gone
    job.assert_exact()


def test_a_letter_that_is_dropped_during_a_retry_has_no_effect(sandbox, job):
    bury(job, "a1", "a1", "a2")
    job.fail()
    process = sandbox.start("weir", "dead", "retry", *job.options, "--rate", "1/2s")
    process.wait_until(job.effects)
    dropped = job.command("dead", "drop", "--all").stderr
    process.wait()
    assert job.bodies() == (["a1"] if "dropped 1" in dropped else ["a1", "a2"])


@pytest.mark.asan
def test_a_letter_keeps_its_bytes_and_attributes_for_any_sink(sandbox, db, sqs):  # noqa: F811
    queue = sqs.queue("orders")
    queue.send("one", attributes={"tenant": "näme", "blob": b"\0\xff"})
    sandbox.write("in.txt", b"a\0\xffb\n")
    options = ["--store", db.url, "--sink", "exec:exit 65"]
    of_queue = ["--source", queue.source, "--poll-time", "1s", *options]
    of_file = ["--source", "in.txt", "--format", "lines", *options]
    process = sandbox.start("weir", "run", *of_queue)
    sandbox.run("weir", "run", *of_file, status=3)
    process.wait_until(lambda: len(queue) == 0)

    letter = json.loads(sandbox.run("weir", "dead", "list", *of_queue).stdout)
    assert letter["attributes"] == {"tenant": "näme", "blob": "AP8="}
    letter = json.loads(sandbox.run("weir", "dead", "list", *of_file).stdout)
    assert base64.b64decode(letter["body_base64"]) == b"a\0\xffb"
    sandbox.run("weir", "dead", "retry", *of_file[:-1], "exec:cat >file")
    sandbox.run("weir", "dead", "retry", *of_queue[:-1],
                "exec:echo $(cat) $WEIR_MESSAGE_ATTR_TENANT $WEIR_MESSAGE_ATTEMPT >queue")
    assert (sandbox.path / "file").read_bytes() == b"a\0\xffb"
    assert sandbox.lines("queue") == ["one näme 2"]
    assert db.value("SELECT count(*) FROM weir_letters") == 0


def test_what_was_never_a_whole_message_is_not_retried(sandbox):
    sandbox.write(files.INPUT, f'{{"n": 1}}\n{{"n": "{"x" * 2000}"}}\n{{"n": 3\n')
    sink = ("--sink", "exec:cat >>out; echo >>out")
    files.run(sandbox, *sink, "--max-message-size", "1KiB", status=3)
    before = files.dead_letters(sandbox)
    retried = files.run(sandbox, *sink, command="dead retry", status=3)
    assert "cannot be retried" in retried.stderr
    assert sandbox.lines("out") == ['{"n": 1}']
    assert files.dead_letters(sandbox)[0] == before[0] and len(files.dead_letters(sandbox)) == 2


def test_the_examples_in_the_manual(sandbox):
    run_examples(sandbox, "docs/dead-letters.md")
