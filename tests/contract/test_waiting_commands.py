"""`weir waiting`, and what the other commands make of waiting messages."""

import calendar
import json
import re
import time

import pytest

from manual import run_examples
from store_port import (DEAD, HOUR, RUNNING, WAITING, assert_nothing_is_left, message, names,
                        open_store, queue_of, states)  # noqa: F401
from tables import db  # noqa: F401

# flake8: noqa: F811


@pytest.fixture
def store(open_store):
    return open_store("claim-timeout", "1h")


@pytest.fixture
def weir(sandbox, db):
    sandbox.write("in.txt", "line\n" * 9)

    def run(command, *options, sink="exec:cat >>out; echo >>out", **how):
        return sandbox.run("weir", *command.split(), "--source", "in.txt", "--format", "lines",
                           "--store", db.url, "--name", "job", "--sink", sink, *options, **how)
    return run


def listed(weir, what, *options):
    return list(map(json.loads, weir(f"{what} list", *options).stdout.splitlines()))


def hours_until_due(each):
    due_at = calendar.timegm(time.strptime(each["due_at"], "%Y-%m-%dT%H:%M:%SZ"))
    return round((due_at - time.time()) / 3600)


@pytest.mark.asan
def test_waiting_messages_are_listed_and_counted_apart_from_dead_letters(store, weir):
    store.write(*queue_of("a", 2, delay=HOUR, failures=2, reason="it is down"), message("b3", DEAD),
                message("c4", WAITING, group=1, group_delay=3 * HOUR, ordered=False))
    waiting = listed(weir, "waiting")
    assert [(each["id"], each["attempts"], hours_until_due(each)) for each in waiting] \
        == [("a1", 2, 1), ("a2", 0, 1), ("c4", 0, 3)]
    assert (waiting[0]["error"], waiting[0]["body"]) == ("it is down", "a1")
    assert names(listed(weir, "waiting", "--of-key", "c")) == ["c4"]
    assert names(listed(weir, "waiting", "--id", "a2")) == ["a2"]
    dead, = listed(weir, "dead")
    assert dead["id"] == "b3" and "due_at" not in dead
    status = json.loads(weir("status --json").stdout)
    assert (status["dead_letters"], status["waiting"]) == (1, 3)
    assert re.search(r"^waiting +3$", weir("status").stdout, re.M)


def test_the_commands_for_dead_letters_leave_waiting_messages_alone(sandbox, db, store, weir):
    store.write(*queue_of("a", 2, delay=HOUR), message("a3", DEAD), message("a4"),
                message("b5", DEAD))
    weir("dead retry")
    assert sandbox.lines("out") == ["b5"]  # a3 is not yet in turn
    assert "behind the waiting message a1" in weir("dead retry", "--id", "a4", status=2).stderr
    assert "dropped 2 dead letters" in weir("dead drop", "--all").stderr
    assert states(db) == {"a1": "waiting", "a2": "waiting"}


def test_a_retry_makes_them_due_ends_their_pause_and_delivers_nothing(sandbox, store, weir):
    store.write(*queue_of("a", 2, delay=HOUR, group=1, group_delay=HOUR),
                *queue_of("b", 2, delay=HOUR, group=2), *queue_of("c", 2, delay=HOUR, group=3))
    assert "ended the wait of 2 messages" in weir("waiting retry", "--of-key", "a").stderr
    assert store.drain() == ["a1", "a2"]
    weir("waiting retry", "--id", "b2")
    assert store.drain() == []
    weir("waiting retry", "--id", "b1")
    assert store.drain() == ["b1", "b2"]
    weir("waiting retry", "--all")
    assert store.drain() == ["c1", "c2"]
    assert "no waiting message was found" in weir("waiting retry").stderr
    assert sandbox.lines("out") == []


def test_a_retry_frees_a_running_copy_only_when_no_process_is_left(open_store, store, weir):
    store.claim()
    store.write(message("a1", RUNNING, delay=HOUR), message("a2"))
    assert "ended the wait of 1 message\n" in weir("waiting retry").stderr
    assert store.drain() == []
    store.close()
    assert "ended the wait of 2 messages" in weir("waiting retry").stderr
    assert open_store().drain() == ["a1", "a2"]


@pytest.mark.asan
def test_a_drop_must_say_which_and_frees_those_behind(db, store, weir):
    store.write(*queue_of("a", 3, delay=HOUR), *queue_of("b", 2100, delay=HOUR),
                message("c1", WAITING, delay=HOUR, ordered=False), message("d1", DEAD))
    assert "waiting drop deletes for good" in weir("waiting drop", status=2).stderr
    assert "dropped 1 waiting message\n" in weir("waiting drop", "--id", "a1").stderr
    assert store.drain() == ["a2", "a3"]
    assert "dropped 2100 waiting messages" in weir("waiting drop", "--of-key", "b").stderr
    weir("waiting drop", "--all")
    assert states(db) == {"d1": "failed"}
    assert_nothing_is_left(db)


def test_a_reset_does_not_go_back_past_a_waiting_message(store, weir):
    store.write(message("a5", WAITING))
    assert "1 waiting message past that position" in weir("reset", "--to", "4", status=1).stderr
    weir("reset", "--to", "5")


@pytest.mark.parametrize("sink, options, cause", [
    ("exec:true", ["--dead-letter", "none"], "`dead-letter none`"),
    ("exec:true", ["--order", "all"], "`order all`"),
    ("stdout", [], "a sink that keeps a log's order"),
    ("sql:SELECT 1", [], "a sink that keeps a log's order"),
])
def test_a_run_that_could_not_deliver_them_is_refused(store, weir, sink, options, cause):
    store.write(message("a5", WAITING))
    for command in ("check", "run"):
        refused = weir(command, *options, sink=sink, status=2).stderr
        assert "1 waiting message in the store" in refused and cause in refused
    weir("waiting drop", "--all")
    weir("run", *options, sink=sink)


def test_the_example_in_the_manual(sandbox):
    run_examples(sandbox, "docs/waiting.md")[0].wait()
    assert [json.loads(line)["order"] for line in sandbox.lines("sent.jsonl")] == [2, 1, 3]
