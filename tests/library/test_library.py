"""Consumers inside C programs, the examples, the demo, and the pages that describe them."""

import subprocess
import time

import pytest

from files import INPUT, append, dead_letters, jsonl, numbered, position, query
from harness import ROOT, built
from manual import run_examples


def embed(sandbox, scene, bodies, *options, **more):
    sandbox.write(INPUT, "\n".join(bodies))
    return sandbox.start("embedder", scene, f"source={INPUT}", "format=lines", *options, **more)


@pytest.mark.asan
@pytest.mark.tsan
def test_a_handlers_verdicts_are_obeyed_and_the_library_prints_nothing(sandbox):
    program = embed(sandbox, "plain", ["fine", "flaky", "reject", "zero"], "attempts=2",
                    "backoff=1ms").wait()
    assert sorted(program.stdout.splitlines()) == [
        "4 fetched, 2 acked, 2 rejected", "fine 1", "flaky 1", "flaky 2", "reject 1", "zero 1",
        "zero 2"]
    letters = {letter["body"]: letter["error"] for letter in dead_letters(sandbox)}
    assert set(letters) == {"reject", "zero"} and "first line\\nsecond line" in letters["reject"]
    assert program.stderr == ""


def test_a_handlers_own_delay_replaces_the_backoff(sandbox):
    assert "1 acked" in embed(sandbox, "plain", ["flaky"], "backoff=1h").wait().stdout


@pytest.mark.tsan
def test_a_handler_that_timed_out_is_told_and_keeps_its_slot(sandbox):
    program = embed(sandbox, "plain", ["hang", "next"], "concurrency=1", "timeout=200ms",
                    "attempts=1").wait()
    assert program.stdout.splitlines()[:3] == ["hang 1", "hang returns", "next 1"]


def test_a_handler_may_stop_its_consumer(sandbox):
    program = embed(sandbox, "plain", ["a", "stop", *["b"] * 5000], "order=all").wait()
    assert 2 <= position(sandbox) == program.stdout.count(" 1\n") < 5002


def test_a_stop_before_the_run_delivers_nothing(sandbox):
    assert embed(sandbox, "stopped", ["a"]).wait().stdout == "0 fetched, 0 acked, 0 rejected\n"


@pytest.mark.asan
@pytest.mark.tsan
def test_a_programs_own_gate_decides_what_is_fetched(sandbox):
    program = embed(sandbox, "gate", ["a"] * 20, "max-wait=1h", stdin=subprocess.PIPE)
    for more, total in ((5, 5), (0, 5), (2, 7)):
        program.popen.stdin.write(b"%d\n" % more)
        program.popen.stdin.flush()
        program.wait_until(lambda: program.stdout.count("a 1") >= total)
        time.sleep(0.05)
        assert program.stdout.count("a 1") == total
    program.popen.stdin.close()
    assert program.wait().stdout.endswith("7 processed, 0 left\n7 fetched, 7 acked, 0 rejected\n")


@pytest.mark.asan
def test_a_consumer_shares_a_programs_own_limiter_and_stops_from_a_signal_handler(sandbox):
    program = embed(sandbox, "limiter", ["a"] * 20)
    program.wait_until(lambda: program.stdout.count("a 1") >= 3)
    time.sleep(0.1)
    assert " 3 acked" in program.stop().stdout


@pytest.mark.asan
@pytest.mark.tsan
def test_a_batch_handler_commits_with_the_position_and_a_bad_order_stands_alone(sandbox):
    orders = [{"account": "ab"[n % 2], "cents": n} for n in range(100)]
    sandbox.write(INPUT, jsonl(orders[:37] + [{"cents": 1000000}] + orders[37:]))
    assert sandbox.run("project_orders", INPUT).stdout == "100 added, 1 rejected\n"
    append(sandbox, jsonl([{"account": "a", "cents": 50}]))
    assert sandbox.run("project_orders", INPUT).stdout == "1 added, 0 rejected\n"
    assert query(sandbox, "SELECT * FROM totals ORDER BY 1", "totals.db") == [
        ("a", 2500), ("b", 2500)]
    [letter] = dead_letters(sandbox, "--store", "sqlite:totals.db")
    assert letter["id"].endswith(":38") and "NOT NULL" in letter["error"]


def test_the_blocking_reader_takes_only_its_count_from_a_queue(sandbox, sqs):
    queue = sqs.queue()
    queue.send("a", "b", "c")
    assert sandbox.run("take_some", queue.source, 2).stdout == "a\nb\n"
    assert queue.deleted == ["a", "b"] and not queue.messages[2].receives


def test_the_poll_loop_shows_a_message_for_each_press(sandbox):
    sandbox.write(INPUT, numbered(5))
    assert sandbox.run("poll_loop", INPUT, input="\n\n").stdout == numbered(2)
    assert sandbox.run("poll_loop", INPUT, input="\n" * 9).stdout == numbered(3, first=3)


def test_the_demo_is_killed_twice_and_still_counts_right(sandbox):
    demo = sandbox.run(ROOT / "examples/demo.sh", built("weir"), 2)
    assert demo.stdout.count("Killed with") == 2 and "each counted exactly once" in demo.stdout


@pytest.mark.parametrize("page", ["files", "sinks", "streams", "api", "results",
                                  "guides/file-to-command"])
def test_the_examples_of_a_page_work(sandbox, page):
    assert run_examples(sandbox, f"docs/{page}.md", replace={"build/": ""})
