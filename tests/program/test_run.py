"""The engine as a whole, between a file and a command: flow, failure and stopping."""

import json
import os
import random
import signal
import sqlite3
import time
from collections import Counter, defaultdict

import pytest

from files import (INPUT, QUICKLY, append, dead_letters, is_alive, numbered, numbers, position,
                   python, query, run, start)
from harness import wait_until

NOTE = 'read -r m; echo "$m" >>seen'
WAIT_FOR_GO = "until [ -e go ]; do sleep 0.02; done"
TOTALS = (
    "--setup", "CREATE TABLE IF NOT EXISTS totals (account TEXT PRIMARY KEY, count, sum)",
    "--key", "/account",
    "--sink", "sql:INSERT INTO totals VALUES (:key, 1, json_extract(:body, '$.n')) "
              "ON CONFLICT (account) DO UPDATE SET count = count + 1, sum = sum + excluded.sum")


def seen(sandbox):
    return numbers(sandbox.lines("seen"))


def seconds_for(sandbox, *words):
    """A whole run. Load can only lengthen it, so it serves for lower bounds."""
    began = time.monotonic()
    weir = run(sandbox, *words)
    assert weir.stdout == (sandbox.path / INPUT).read_text()
    return time.monotonic() - began


@pytest.mark.parametrize("options", [
    ("--rate", "40/s"),
    ("--rate", "40000/s burst 1", "--cost", "1000"),
    ("--rate", "40000/s burst 1", "--cost", "/weight"),
    ("--rate", "40KB/s burst 1", "--cost", "bytes"),
    ("--rate", "40000/s burst 1", "--tasks", "1000"),
    ("--rate", "slow=40/s, quick=100000/s", "--tag", "/kind"),
], ids=" ".join)
def test_each_way_to_ask_for_forty_a_second_is_a_bound(sandbox, options):
    sandbox.write(INPUT, numbered(22, weight=lambda n: 1000, kind=lambda n: "slow",
                                  pad=lambda n: "x" * 1000))
    assert seconds_for(sandbox, *options) >= 0.5


def test_a_burst_passes_at_once_and_no_more(sandbox):
    sandbox.write(INPUT, numbered(9))
    weir = start(sandbox, "--rate", "1/h burst 5")
    weir.wait_for_output('"n": 5')
    assert weir.stop().stdout == numbered(5)


def test_an_exhausted_tag_delays_no_other(sandbox):
    sandbox.write(INPUT, numbered(8, kind=lambda n: "write" if n <= 3 else "read"))
    weir = start(sandbox, "--rate", "write=1/h, read=1000/s", "--tag", "/kind",
                 "--sink", f"exec:{NOTE}")
    weir.wait_until(lambda: len(seen(sandbox)) == 6)
    weir.stop()
    assert sorted(seen(sandbox)) == [1, 4, 5, 6, 7, 8]


def test_a_message_with_no_usable_tag_or_cost_is_rejected(sandbox):
    sandbox.write(INPUT, '{"kind": "other", "cost": 1}\n{"kind": "read", "cost": "much"}\n'
                         '{"kind": "read", "cost": -1}\n{"kind": "read", "cost": 2, "n": 4}\n')
    weir = run(sandbox, "--rate", "read=1000/s", "--tag", "/kind", "--cost", "/cost", status=3)
    assert numbers(weir.stdout.splitlines()) == [4]
    assert all(f"line {line}" in weir.stderr for line in (1, 2, 3))


def test_retries_draw_on_the_rate(sandbox):
    sandbox.write(INPUT, numbered(1))
    weir = start(sandbox, "--rate", "1/h burst 3", *QUICKLY, "--sink", f"exec:{NOTE}; exit 1")
    weir.wait_until(lambda: len(seen(sandbox)) == 3)
    time.sleep(0.2)
    weir.stop()
    assert seen(sandbox) == [1, 1, 1]


@pytest.mark.parametrize("options", [("--concurrency", "3"), ("--max-in-flight", "3")])
def test_so_many_run_at_once_and_no_more(sandbox, options):
    sandbox.write(INPUT, numbered(9))
    weir = start(sandbox, *options, "--sink", f"exec:{NOTE}; {WAIT_FOR_GO}")
    weir.wait_until(lambda: len(seen(sandbox)) >= 3)
    time.sleep(0.2)
    assert sorted(seen(sandbox)) == [1, 2, 3]
    sandbox.write("go", "")
    weir.wait()
    assert sorted(seen(sandbox)) == list(range(1, 10))


@pytest.mark.parametrize("options", [
    ("--mode", "ALWAYS_POLL_MAX_MESSAGES", "--batch", "7"),
    ("--mode", "always-poll-max-messages", "--batch", "50", "--rate", "5000/s"),
    ("--mode", "fixed-high-throughput"),
    ("--max-bytes", "1B"),
    ("--max-in-flight", "1"),
    ("--batch", "1000000"),
    ("--concurrency", "auto"),
], ids=" ".join)
def test_every_way_to_fetch_reaches_the_end_in_order(sandbox, options):
    sandbox.write(INPUT, numbered(503))
    assert run(sandbox, *options).stdout == numbered(503)


def test_a_slow_message_holds_back_the_position_and_nothing_else(sandbox):
    sandbox.write(INPUT, numbered(90))
    weir = start(sandbox, "--sink", f'exec:{NOTE}; case $m in *" 3}}") {WAIT_FOR_GO};; esac')
    weir.wait_until(lambda: len(seen(sandbox)) == 90 and position(sandbox) == 2)
    sandbox.write("go", "")
    weir.wait()
    assert position(sandbox) == 90


def test_a_filter_passes_over_other_messages(sandbox):
    sandbox.write(INPUT, numbered(9, kind=lambda n: "abc"[n % 3]) + '{"n": 10}\n')
    assert numbers(run(sandbox, "--filter", "/kind=a,c").stdout.splitlines()) == [2, 3, 5, 6, 8, 9]


def test_half_a_million_ignored_lines_are_stored_as_progress_in_few_writes(sandbox):
    def commits():
        log = (sandbox.path / "weir.db-wal").read_bytes()
        frame = 24 + int.from_bytes(log[8:12], "big")
        return sum(log[at + 4:at + 8] != bytes(4) for at in range(32, len(log), frame))

    sandbox.write(INPUT, '{"kind": "other"}\n' * 500000)
    began = time.monotonic()
    weir = start(sandbox, *TOTALS, "--filter", "/kind=order", "--follow", "--claim-timeout", "1.5s")
    weir.wait_until(lambda: (sandbox.path / "weir.db").exists() and position(sandbox) == 500000)
    heartbeats = (time.monotonic() - began) / 0.5
    assert commits() <= 15 + 2 * heartbeats
    weir.stop()


def test_until_idle_ends_a_followed_file(sandbox):
    sandbox.write(INPUT, numbered(2))
    assert seconds_for(sandbox, "--follow", "--until-idle", "300ms") >= 0.3


def test_check_takes_no_message_and_offline_opens_nothing(sandbox):
    sink = ("--sink", f"exec:{NOTE}")
    run(sandbox, *sink, "--offline", command="check")
    assert INPUT in run(sandbox, *sink, command="check", status=1).stderr
    sandbox.write(INPUT, numbered(1))
    run(sandbox, *sink, command="check")
    assert os.listdir(sandbox.path) == [INPUT]


def test_another_sink_does_not_inherit_the_position(sandbox):
    sandbox.write(INPUT, numbered(2))
    run(sandbox, "--sink", "exec:true")
    weir = run(sandbox, "--sink", f"exec:{NOTE}", status=2)
    assert "name" in weir.stderr and seen(sandbox) == []
    run(sandbox, "--sink", f"exec:{NOTE}", "--name", "second")
    assert sorted(seen(sandbox)) == [1, 2]


@pytest.mark.parametrize("choice, kept", [("store", [2]), ("none", []), ("drop", [])])
def test_dead_letter_says_what_becomes_of_a_reject(sandbox, choice, kept):
    sandbox.write(INPUT, numbered(3))
    options = ("--dead-letter", choice, "--sink", f"exec:{NOTE}; case $m in *2*) exit 65;; esac")
    assert "line 2" in run(sandbox, *options, status=3).stderr
    run(sandbox, *options)
    assert sorted(seen(sandbox)) == [1, 2, 3]
    assert numbers(letter["body"] for letter in dead_letters(sandbox)) == kept


@pytest.mark.asan
def test_only_its_own_key_parks_behind_a_dead_letter_even_in_a_later_run(sandbox):
    options = ("--key", "/key", "--sink", f'exec:{NOTE}; case $m in *" 2,"*) exit 65;; esac')
    sandbox.write(INPUT, numbered(6, key=lambda n: n % 2))
    run(sandbox, *options, status=3)
    append(sandbox, numbered(2, first=7, key=lambda n: n % 2))
    run(sandbox, *options, status=3)
    assert sorted(seen(sandbox)) == [1, 2, 3, 5, 7]
    assert numbers(letter["body"] for letter in dead_letters(sandbox)) == [2, 4, 6, 8]


def test_the_backoff_doubles(sandbox):
    sandbox.write(INPUT, numbered(1))
    weir = run(sandbox, "--sink", "exec:date +%s.%N; exit 1", "--attempts", "4",
               "--backoff", "50ms..1min", status=3)
    times = list(map(float, weir.stdout.split()))
    assert len(times) == 4
    assert all(times[i + 1] - times[i] >= 0.05 * 2**i for i in range(3))


@pytest.mark.parametrize("code", [1, 75])
def test_an_outage_makes_no_dead_letters_and_max_outage_ends_it(sandbox, code):
    sandbox.write(INPUT, numbered(60))
    options = ("--sink", f"exec:[ -e up ] || exit {code}; {NOTE}", "--backoff", "100ms")
    assert "max-outage" in run(sandbox, *options, "--max-outage", "700ms", status=1).stderr
    sandbox.write("up", "")
    run(sandbox, *options)
    assert sorted(seen(sandbox)) == list(range(1, 61)) and dead_letters(sandbox) == []


def test_bad_lines_in_a_row_are_no_outage(sandbox):
    sandbox.write(INPUT, "oops\n" * 15 + numbered(5))
    run(sandbox, "--sink", f"exec:{NOTE}", "--backoff", "1h", status=3)
    assert sorted(seen(sandbox)) == [1, 2, 3, 4, 5] and len(dead_letters(sandbox)) == 15


@pytest.mark.tsan
def test_ctrl_c_lets_running_commands_finish_and_the_next_run_repeats_nothing(sandbox):
    sandbox.write(INPUT, numbered(20))
    options = ("--sink", f"exec:echo up; {WAIT_FOR_GO}; {NOTE}", "--concurrency", "4")
    weir = start(sandbox, *options)
    weir.wait_until(lambda: weir.stdout.count("up") == 4)
    os.killpg(weir.pid, signal.SIGINT)
    weir.wait_for_output("stopping")
    sandbox.write("go", "")
    weir.wait()
    assert sorted(seen(sandbox)) == [1, 2, 3, 4] and position(sandbox) == 4
    run(sandbox, *options)
    assert sorted(seen(sandbox)) == list(range(1, 21))


@pytest.mark.asan
def test_a_signal_to_weirs_process_group_spares_a_command_that_is_just_starting(sandbox):
    """SIGHUP stands for Ctrl-C, since Weir runs on through any number of them."""
    sandbox.write(INPUT, numbered(200))
    weir = start(sandbox, "--sink", f"exec:{NOTE}", "--follow", "--attempts", "1")
    weir.wait_until(lambda: seen(sandbox))

    def all_ran_despite_signals():
        for _ in range(100):
            os.killpg(weir.pid, signal.SIGHUP)
            time.sleep(0.0001)
        assert "killed by signal" not in weir.stderr
        return len(seen(sandbox)) == 200
    weir.wait_until(all_ran_despite_signals)
    weir.stop()
    assert sorted(seen(sandbox)) == list(range(1, 201)) and dead_letters(sandbox) == []


@pytest.mark.asan
@pytest.mark.parametrize("scheme", ["exec", "pipe"])
@pytest.mark.parametrize("timeout, signals", [("100ms", 1), ("1h", 2)])
def test_the_deadline_or_a_second_signal_ends_commands_and_keeps_their_messages(
        sandbox, scheme, timeout, signals):
    sandbox.write(INPUT, numbered(2))
    weir = start(sandbox, "--sink", f"{scheme}:echo $$ >>pids; exec sleep 600", "--attempts", "1",
                 "--stop-timeout", timeout)
    weir.wait_until(lambda: len(sandbox.lines("pids")) == 2)
    for _ in range(signals):
        weir.signal(signal.SIGTERM)
        weir.wait_for_output("stopping")
    weir.wait(1)
    wait_until(lambda: not any(map(is_alive, sandbox.lines("pids"))))
    assert position(sandbox) == 0 and dead_letters(sandbox) == []


def test_a_second_process_waits_and_takes_over_when_the_first_dies(sandbox):
    sandbox.write(INPUT, numbered(2))
    options = ("--name", "pair", "--follow", "--claim-timeout", "300ms")
    first = start(sandbox, *options)
    first.wait_until(lambda: first.stdout and position(sandbox, "--name", "pair") == 2)
    second = start(sandbox, *options)
    append(sandbox, numbered(1, first=3))
    first.wait_until(lambda: position(sandbox, "--name", "pair") == 3)
    first.kill()
    append(sandbox, numbered(1, first=4))
    second.wait_for_output('"n": 4')
    assert first.stdout + second.stop().stdout == numbered(4)


def test_after_a_death_in_mid_run_every_event_has_run_and_each_key_in_order(sandbox):
    sandbox.write(INPUT, numbered(150, key=lambda n: n % 5))
    worker = python(sandbox, "worker.py", """
for line in sys.stdin:
    body = json.loads(line)["body"]
    if json.loads(body)["n"] == 40 and sys.argv[1] == "first":
        print("at 40", file=sys.stderr)
        sys.stdin.read()
        break
    with open(sys.argv[1], "a") as out:
        out.write(body + "\\n")
    print("ack")
""")
    options = ("--key", "/key", "--concurrency", "5", "--sink", f"pipe:{worker} $RUN")
    weir = start(sandbox, *options, env={"RUN": "first"})
    weir.wait_for_output("at 40")
    weir.kill()
    run(sandbox, *options, env={"RUN": "second"})
    runs = [numbers(sandbox.lines(name)) for name in ("first", "second")]
    assert set(runs[0] + runs[1]) == set(range(1, 151))
    for events in runs:
        for key in range(5):
            own = [n for n in events if n % 5 == key]
            assert not own or own == list(range(own[0], own[-1] + 1, 5))


def test_a_projection_of_200000_lines_is_exact_after_30_kills(sandbox):
    """Each kill waits for progress, which a restart that waited out an hour's claim would lack."""
    def applied():
        try:
            return query(sandbox, "SELECT total(count) FROM totals")[0][0]
        except sqlite3.OperationalError:
            return 0

    chance = random.Random(2)
    sandbox.write(INPUT, numbered(200000, account=lambda n: f"a{chance.randrange(500)}"))
    options = (*TOTALS, "--claim-timeout", "1h")
    for kill in range(30):
        before = applied()
        weir = start(sandbox, *options, "--follow", "--rate", "50000/s",
                     "--batch", chance.choice([10, 100, 1000]))
        if kill % 5 != 0 and before < 200000:
            weir.wait_until(lambda: applied() > before)
        time.sleep(chance.uniform(0, 0.03))
        assert weir.kill().returncode == -signal.SIGKILL
    assert applied() > 0
    run(sandbox, *options)
    counts, sums = Counter(), defaultdict(int)
    for record in map(json.loads, sandbox.lines(INPUT)):
        counts[record["account"]] += 1
        sums[record["account"]] += record["n"]
    assert sorted(query(sandbox, "SELECT * FROM totals")) == sorted(
        (account, counts[account], sums[account]) for account in counts)
