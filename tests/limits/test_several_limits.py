"""Joined limits, quotas and costs from results, where only the whole program shows them."""

import contextlib
import json
import sqlite3
import time

import pytest

import files
from files import numbered
from limiters import Limiter, Store, await_more, consume
from manual import run_examples
from old_release import old_weir  # noqa: F401
from servers.web import DROP, Reply
from watch import Watched


def test_the_examples_of_the_page_work(sandbox, redis):
    run_examples(sandbox, "docs/limits.md", replace={"localhost:6379": f"127.0.0.1:{redis.port}"})


@pytest.mark.asan
def test_tokens_from_replies_are_settled_and_the_next_run_has_only_what_is_left(sandbox, receiver):
    receiver.answer = lambda request: Reply(200, {"usage": {"total_tokens": 100}})
    options = ("--sink", receiver.url, "--rate",
               "6000/min and 2050/d quota cost result:/usage/total_tokens")
    sandbox.write("in.jsonl", numbered(12))
    files.run(sandbox, *options)
    files.append(sandbox, numbered(30, first=13))
    weir = Watched(sandbox, "--source", "in.jsonl", *options)
    weir.wait_until(lambda status: status["acked"] >= 8 and "quota" in json.dumps(status))
    weir.process.stop()
    assert len(receiver.requests) == 20


@pytest.mark.parametrize("limit", ["--rate=1/h burst 6", "--key-rate=1/h burst 3",
                                   "--key-rate=3/h quota"])
@pytest.mark.asan
def test_a_crash_loop_gains_nothing(sandbox, receiver, limit):
    sandbox.write("in.jsonl", numbered(20, k=lambda n: n % 2))
    for _ in range(2):
        weir = Watched(sandbox, "--source", "in.jsonl", "--sink", receiver.url, "--key", "/k",
                       limit)
        weir.process.wait_until(lambda: len(receiver.requests) >= 6)
        weir.wait_until(lambda status: status["fetched"] > 0)
        time.sleep(0.2)
        weir.process.kill()
    assert len(receiver.requests) == 6


def test_consumers_of_one_file_keep_their_common_quota_in_their_store(sandbox, receiver):
    sandbox.write("in.jsonl", numbered(4))
    sandbox.write("weir.yaml", json.dumps({
        "source": "in.jsonl", "sink": receiver.url, "limit-name": "api",
        "limits": {"api": "10/h quota"}, "consumers": {"a": {}, "b": {}}}))
    sandbox.run("weir", "run", "weir.yaml")
    assert Limiter(sandbox, "10/h quota", Store("sqlite:weir.db", None), "api").acquire(9, 50) == 2


def test_a_column_states_a_cost_and_one_that_can_never_fit_is_a_dead_letter(sandbox, receiver):
    with contextlib.closing(sqlite3.connect(sandbox.path / "shop.db")) as shop:
        shop.executescript("CREATE TABLE t (id INTEGER PRIMARY KEY AUTOINCREMENT, body, weight);"
                           "INSERT INTO t (body, weight) VALUES ('1', 4), ('2', 11), ('3', 6)")
    options = ("--source", "sqlite:shop.db", "--table", "t", "--sink", receiver.url,
               "--rate", "50/s and 10/h quota cost column:weight")
    sandbox.run("weir", "run", *options, "--until-idle", "100ms", status=None)
    assert sorted(receiver.accepted()) == ["1", "3"]
    letter = json.loads(sandbox.run("weir", "dead", "list", *options).stdout)
    assert letter["error"] == ('its cost of 11 can never fit in the 10 that '
                               '"10/h quota cost column:weight" allows')


def test_a_request_on_a_connection_that_died_is_not_sent_again_past_the_quota(sandbox, receiver):
    sandbox.write("in.jsonl", numbered(3))
    receiver.script(200, DROP)
    weir = Watched(sandbox, "--source", "in.jsonl", "--sink", receiver.url, "--concurrency", 1,
                   "--attempts", 1, "--rate", "3/h quota")
    status = weir.wait_until(lambda status: status["acked"] >= 2 and status["running"] == 0)
    assert files.numbers(receiver.bodies()) == [1, 2, 2] and status["retried"] == 0


def test_a_retry_of_dead_letters_leaves_a_paused_fleet_paused(sandbox, redis, receiver):
    sandbox.write("in.jsonl", numbered(1))
    options = ("--sink", receiver.url, "--rate", "100/s", "--limit-store", redis.url,
               "--limit-name", "orders", "--attempts", 1)
    receiver.script(500)
    files.run(sandbox, *options, status=3)
    operator = Limiter(sandbox, "0/s", redis)
    retry = files.start(sandbox, *options, command="dead retry")
    retry.wait_for_output("another process has set the limit to 0/s")
    assert operator.acquire(1, 50) == 0 and len(receiver.requests) == 1
    assert operator.ask("set 100/s") == 0
    retry.wait()


def test_release_1_0_shares_the_plain_rate_of_joined_limits(
        sandbox, database, receiver, old_weir):  # noqa: F811
    new = consume(sandbox, database, receiver, numbered(4),
                  "--rate", "99/h quota and 500/s cost /n and 1/h burst 10").wait()
    assert "4 acked" in new.stderr
    sandbox.write("in.jsonl", numbered(20))
    old = sandbox.start(old_weir, "run", "--source", "in.jsonl", "--sink", receiver.url, "--rate",
                        "1/h burst 10", "--limit-store", database.url, "--limit-name", "orders")
    await_more(old, receiver, 10 - len(receiver.requests))
    time.sleep(0.2)
    assert len(receiver.requests) == 10


def test_a_flag_given_twice_keeps_the_last_and_warns_unless_its_values_add_up(sandbox, receiver):
    sandbox.write("in.jsonl", numbered(3))
    said = files.run(sandbox, "--sink", receiver.url, "--rate", "0/s", "--RATE", "500/s",
                     "--header", "A: 1", "--header", "B: 2", "--batch", 5, "--batch", 5).stderr
    assert "--rate: is given twice, and only the last counts; to keep both limits, join" in said
    assert said.count("twice") == 1 and len(receiver.requests) == 3
