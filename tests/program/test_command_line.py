"""The program's arguments, options, exit statuses, signals and log."""

import json
import re
import signal
import socket

import pytest
from servers.sqs import RECEIVE, refuse
from watch import Watched, write_messages

FILE = ("--source", "in.jsonl")
REJECTS_ONE = "exec:! grep -q '\"n\": 1}' || exit 65"
# Says that it has started, and then waits to be let go.
WAITS = "exec:echo >> started; until [ -e go ]; do sleep 0.02; done"


def test_help_and_version_go_to_standard_output(sandbox):
    for arguments in (["--help"], ["help"], ["run", "-h"], ["help", "all"]):
        process = sandbox.run("weir", *arguments)
        assert "--max-in-flight" in process.stdout and process.stderr == ""
        assert max(map(len, process.stdout.splitlines())) <= 80
    assert re.fullmatch(r"weir \d+\.\d+\.\d+\n", sandbox.run("weir", "--version").stdout)


def test_the_help_of_a_command_or_an_option_shows_that_alone(sandbox):
    run, pause = (sandbox.run("weir", name, "--help").stdout for name in ("run", "pause"))
    assert run.index("--source ADDRESS") < run.index("--poll-time") and "--of-key" not in run
    assert "--of-key KEY" in pause and "--rate" not in pause and "split" not in pause
    assert len(run.splitlines()) < 80 and len(pause.splitlines()) < 30
    dead = sandbox.run("weir", "dead", "--help").stdout
    assert "dead retry" in dead and "waiting list" not in dead
    assert sandbox.run("weir", "help", "poll_time").stdout.startswith("--poll-time DURATION\n")


@pytest.mark.asan
@pytest.mark.parametrize("arguments, message", [
    ([], "a command is missing: give one of run, check"),
    (["rnu"], "rnu is no command"),
    (["dead"], "dead list, dead summary, dead retry, dead drop"),
    (["run"], "source"),
    (["run", "--raet", "5/s"], "--raet: no such option; did you mean --rate?"),
    (["run", "--rate"], "--rate: needs a value"),
    (["run", "--rate", "--follow"], "--rate: needs a value"),
    (["run", "--rate=50"], '--rate: "50" needs a period, such as 50/s'),
    (["run", "--rate", "50/s", "burst", "10"], "put quotes round a value that has spaces"),
    (["run", "-r", "5/s"], "-r: write a flag as --NAME VALUE"),
    (["run", "--json"], "--json: run does not take it"),
    (["run", "missing.yaml"], "cannot open missing.yaml"),
    (["run", "in.jsonl"], "write --source in.jsonl"),
    (["run", "postgres://me:hunter2@127.0.0.1/shop"], "name a source with --source"),
    (["run", "--store:postgres://me:hunter2@127.0.0.1"], "--store: write a flag as"),
    (["run", "--header", "Bearer hunter2"], "--header: needs a name, a colon and a value"),
    (["split"], "split needs its SEGMENT"),
    (["set", "rate"], "set needs its OPTION VALUE"),
    (["merge", "half", *FILE], "a segment is a number"),
    (["dead", "drop", *FILE], "say which with --id or --of-key, or else give --all"),
    (["dead", "drop", *FILE, "--all", "--id", "1"], "or else give --all"),
    (["dead", "drop", *FILE, "--id", "1", "--id", "2"], "--id: give it only once"),
    (["dead", "list", *FILE, "--key", "acme"], "write --of-key"),
])
def test_wrong_usage_exits_2_with_one_line_that_gives_the_remedy(sandbox, arguments, message):
    write_messages(sandbox, 2)
    process = sandbox.run("weir", *arguments, status=2)
    assert message in process.stderr and "hunter2" not in process.stderr
    assert process.stdout == "" and process.stderr.count("\n") == 1


def test_a_flag_beats_the_environment_which_beats_the_file(sandbox):
    for name in ("file", "variable", "flag"):
        sandbox.write(name, f'"{name}"\n')
    sandbox.write("weir.yaml", "source: file\nfollow: true\n")
    run = ("weir", "run", "weir.yaml", "--no-follow")
    variable = {"WEIR_SOURCE": "variable"}
    assert sandbox.run(*run).stdout == '"file"\n'
    assert sandbox.run(*run, env=variable).stdout == '"variable"\n'
    assert sandbox.run(*run, "--source=flag", env=variable).stdout == '"flag"\n'


def test_options_that_clash_are_named_where_they_were_given(sandbox):
    sandbox.write("weir.yaml", "source: in.jsonl\nbatch: 50\n")
    process = sandbox.run("weir", "check", "--offline", "weir.yaml",
                          env={"WEIR_MAX_IN_FLIGHT": 5}, status=2)
    assert re.search("WEIR_MAX_IN_FLIGHT|weir.yaml:2: batch", process.stderr)


def test_a_command_can_run_weir_itself(sandbox):
    write_messages(sandbox, 1)
    sandbox.run("weir", "run", *FILE, "--key", "/n", "--sink", "exec:weir run --source - > inner",
                env={"WEIR_HOME": "/opt/weir"})
    assert sandbox.lines("inner") == ['{"n": 0}']


def test_a_header_takes_its_secret_from_the_environment(sandbox, receiver):
    write_messages(sandbox, 1)
    process = sandbox.run("weir", "run", *FILE, "--sink", receiver.url, "--log-level", "debug",
                          "--header", "Authorization: Bearer ${TOKEN}",
                          env={"TOKEN": "hunter2", "WEIR_HEADER": "X-Team: shop"})
    assert receiver.requests[0].headers["authorization"] == "Bearer hunter2"
    assert receiver.requests[0].headers["x-team"] == "shop"
    assert "hunter2" not in process.stderr


def test_check_tries_the_connections_unless_offline_and_takes_nothing(sandbox):
    check = ("weir", "check", *FILE, "--sink", "exec:touch delivered")
    sandbox.run(*check, "--offline")
    assert "in.jsonl" in sandbox.run(*check, status=1).stderr
    write_messages(sandbox, 1)
    assert "each connection works" in sandbox.run(*check).stderr
    assert [path.name for path in sandbox.path.iterdir()] == ["in.jsonl"]


@pytest.mark.asan
def test_a_reject_exits_3_and_can_be_listed_retried_and_replayed(sandbox):
    write_messages(sandbox, 3)
    sandbox.write("weir.yaml", json.dumps({"name": "a", "source": "in.jsonl", "sink": REJECTS_ONE}))
    summary = sandbox.run("weir", "run", "weir.yaml", status=3).stderr.splitlines()[-1]
    assert summary.startswith("weir: 2 acked, 1 rejected in ")
    assert re.search(r"^dead letters +1$", sandbox.run("weir", "status", "weir.yaml").stdout, re.M)
    letter = json.loads(sandbox.run("weir", "dead", "list", "weir.yaml").stdout)
    assert letter["body"] == '{"n": 1}'

    sandbox.run("weir", "dead", "retry", "weir.yaml", status=3)
    sandbox.run("weir", "dead", "retry", "weir.yaml", "--id", letter["id"], "--sink", "exec:true")
    status = json.loads(sandbox.run("weir", "status", "--json", "weir.yaml").stdout)
    assert status["dead_letters"] == 0

    sandbox.run("weir", "reset", "weir.yaml")
    assert "2 acked, 1 rejected" in sandbox.run("weir", "run", "weir.yaml", status=3).stderr
    drop = ("weir", "dead", "drop", "weir.yaml")
    assert "dropped 0 dead letters" in sandbox.run(*drop, "--of-key", "other").stderr
    assert "dropped 1 dead letter\n" in sandbox.run(*drop, "--all").stderr


def test_a_run_that_is_stopped_exits_0_even_after_a_reject(sandbox):
    write_messages(sandbox, 3)
    weir = Watched(sandbox, *FILE, "--follow", "--sink", REJECTS_ONE)
    weir.wait_until(lambda status: (status["acked"], status["rejected"]) == (2, 1))
    assert "2 acked, 1 rejected" in weir.process.stop(status=0).stderr


@pytest.mark.tsan
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_lets_the_running_delivery_finish(sandbox, number):
    write_messages(sandbox, 5)
    process = sandbox.start("weir", "run", *FILE, "--sink", WAITS, "--concurrency", 1)
    process.wait_until(lambda: sandbox.lines("started"))
    process.signal(number)
    process.wait_for_output("a second signal")
    sandbox.write("go", "")
    assert "weir: 1 acked" in process.wait(status=0).stderr


def test_a_second_signal_ends_the_running_delivery_and_loses_nothing(sandbox):
    write_messages(sandbox, 2)
    run = ("weir", "run", *FILE, "--sink", WAITS, "--stop-timeout", "1h")
    process = sandbox.start(*run)
    process.wait_until(lambda: len(sandbox.lines("started")) == 2)
    process.signal(signal.SIGTERM)
    process.wait_for_output("a second signal")
    assert "weir: 0 acked" in process.stop(status=1).stderr
    sandbox.write("go", "")
    assert "weir: 2 acked" in sandbox.run(*run).stderr


def test_a_signal_does_not_wait_for_a_connection_that_hangs(sandbox):
    write_messages(sandbox, 1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        store = f"postgres://127.0.0.1:{silent.getsockname()[1]}/shop?connect_timeout=600"
        process = sandbox.start("weir", "run", *FILE, "--store", store)
        with silent.accept()[0]:
            assert process.stop(status=0).stdout == ""


def test_a_low_soft_limit_on_descriptors_is_raised(sandbox):
    write_messages(sandbox, 1)
    sandbox.run("sh", "-c", 'ulimit -n 512; ulimit -Sn 64; exec "$@"', "sh", "weir", "run", *FILE,
                "--sink", "exec:ulimit -Sn > limit")
    assert sandbox.lines("limit") == ["512"]


def test_output_that_cannot_be_written_is_a_failure(sandbox):
    with open("/dev/full", "wb") as full:
        process = sandbox.run("weir", "--help", stdout=full, status=1)
    assert "cannot write to standard output: No space left" in process.stderr


def test_with_standard_error_closed_the_log_does_not_land_in_the_store(sandbox):
    write_messages(sandbox, 3)
    sandbox.run("sh", "-c", 'exec "$@" 2>&- >&-', "sh", "weir", "run", *FILE, "--sink", REJECTS_ONE,
                status=3)
    assert not [path for path in sandbox.path.iterdir() if b"weir: " in path.read_bytes()]


def test_a_json_log_is_an_object_a_line_and_ends_with_the_totals(sandbox):
    sandbox.write("in.jsonl", '{"n": 0}\n"<b>\\\n')
    process = sandbox.run("weir", "run", *FILE, "--log-format", "json", status=3)
    *entries, summary = map(json.loads, process.stderr.splitlines())
    assert any(entry["level"] in ("warning", "error") for entry in entries)
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z", summary["time"])
    assert (summary["acked"], summary["rejected"]) == (1, 1)
    assert sum(summary["held_back"].values()) == pytest.approx(summary["elapsed"], abs=0.001)

    refused = sandbox.run("weir", "run", "missing\n.yaml", "--log-format", "json", status=2)
    assert json.loads(refused.stderr)["level"] == "error"


@pytest.mark.asan
@pytest.mark.parametrize("log_format", ["text", "json"])
def test_an_error_that_repeats_is_logged_once_and_then_counted(sandbox, sqs, log_format):
    queue = sqs.queue("orders")
    process = sandbox.start("weir", "run", "--source", queue.source, "--sink", "exec:true",
                            "--poll-time", "0", "--log-format", log_format)
    for outages in (1, 2, 3):
        sqs.script(RECEIVE, refuse("InternalError", 500))
        process.wait_until(lambda: process.stderr.count("the source is back") == outages)
    *lines, _summary = process.stop().stderr.splitlines()
    first, count = [line for line in lines if "InternalError" in line]
    if log_format == "json":
        assert json.loads(count)["message"] == json.loads(first)["message"]
        assert json.loads(count)["repeated"] == 2
    else:
        assert count == first + " (2 more times)"


def test_errors_that_differ_are_all_logged(sandbox):
    sandbox.write("in.jsonl", "{}\n" + "not JSON\n" * 100)
    stderr = sandbox.run("weir", "run", *FILE, status=3).stderr
    assert sorted(map(int, re.findall(r"line (\d+)", stderr))) == list(range(2, 102))


def test_the_summary_is_written_whatever_the_log_level(sandbox):
    write_messages(sandbox, 1)
    stderr = sandbox.run("weir", "run", *FILE, "--log-level", "error").stderr
    assert re.fullmatch(r"weir: 1 acked in .*/s\)(; held back \d+% by \w+: .+)?\n", stderr)
