"""The sinks stdout, exec: and pipe:."""

import base64
import json
import resource
import signal
import subprocess

import pytest

from files import (INPUT, QUICKLY, dead_letters, is_alive, jsonl, numbered, numbers, position,
                   python, run, start)
from harness import wait_until

KEPT = ("--name", "kept")
ALONE = ("--concurrency", "1")
ONCE = ("--attempts", "1")
HOSTILE = "$(touch pwned) `touch pwned` '; touch pwned; \"\nPATH=x"


def errors(sandbox):
    return [letter["error"] for letter in dead_letters(sandbox)]


def test_a_closed_pipe_ends_the_run_and_the_next_goes_on_from_a_written_line(sandbox):
    sandbox.write(INPUT, numbered(100000))
    weir = start(sandbox, *KEPT, stdout=subprocess.PIPE)
    assert numbers([weir.popen.stdout.readline()]) == [1]
    weir.popen.stdout.close()
    assert "Broken pipe" in weir.wait(1).stderr
    stored = position(sandbox, *KEPT)
    assert stored < 20000 and dead_letters(sandbox, *KEPT) == []
    assert run(sandbox, *KEPT).stdout == numbered(100000 - stored, first=stored + 1)


def test_an_output_file_that_fills_up_ends_with_a_whole_line_and_is_continued_exactly(sandbox):
    def small_disk():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000003, 1000003))

    text = numbered(3000, pad=lambda n: "x" * 500)
    sandbox.write(INPUT, text)
    with (sandbox.path / "out").open("ab") as out:
        weir = run(sandbox, *KEPT, stdout=out, preexec_fn=small_disk, restore_signals=False,
                   status=1)
        assert "cannot write to standard output" in weir.stderr
        run(sandbox, *KEPT, stdout=out)
    assert (sandbox.path / "out").read_text() == text


def test_a_full_device_acknowledges_nothing(sandbox):
    sandbox.write(INPUT, numbered(3))
    with open("/dev/full", "wb") as full:
        assert "No space left" in run(sandbox, *KEPT, stdout=full, status=1).stderr
    assert run(sandbox, *KEPT).stdout == numbered(3)


@pytest.mark.tsan
def test_a_reader_that_stalls_past_the_timeout_gets_each_line_once_and_whole(sandbox):
    text = numbered(6, pad=lambda n: "x" * 50000)
    sandbox.write(INPUT, text)
    weir = start(sandbox, "--timeout", "50ms", *ONCE, *QUICKLY, stdout=subprocess.PIPE)
    weir.wait_for_output("nothing reads standard output")
    assert weir.popen.stdout.read().decode() == text
    weir.wait()


def test_a_stop_does_not_wait_for_a_reader_that_never_reads(sandbox):
    sandbox.write(INPUT, numbered(100000))
    weir = start(sandbox, *KEPT, "--stop-timeout", "100ms", stdout=subprocess.PIPE)
    first = weir.popen.stdout.readline()
    weir.stop(status=None)
    written = (first + weir.popen.stdout.read()).decode()
    assert written == numbered(written.count("\n"))
    assert position(sandbox, *KEPT) <= written.count("\n")


@pytest.mark.asan
@pytest.mark.tsan
def test_exit_statuses_are_verdicts(sandbox):
    sandbox.write(INPUT, "0\n65\n75\n1\n9\n")
    command = """read -r s; echo "$s $WEIR_MESSAGE_ATTEMPT"
        case $s in 9) kill -9 $$;; 75) [ -e again ] && exit 0; touch again;; esac; exit $s"""
    weir = run(sandbox, "--sink", f"exec:{command}", "--attempts", "2", *QUICKLY, status=3)
    assert sorted(weir.stdout.splitlines()) == ["0 1", "1 1", "1 2", "65 1", "75 1", "75 1",
                                                "9 1", "9 2"]
    letters = {letter["body"]: letter for letter in dead_letters(sandbox)}
    assert {body: letter["attempts"] for body, letter in letters.items()} == {
        "65": 1, "1": 2, "9": 2}
    assert "exit status 65" in letters["65"]["error"] and "signal 9" in letters["9"]["error"]


def test_a_message_stays_text(sandbox):
    body = json.dumps({"key": HOSTILE})
    sandbox.write(INPUT, body)
    weir = run(sandbox, "--key", "/key", "--sink", 'exec:printf %s "$WEIR_MESSAGE_KEY"; cat')
    assert weir.stdout == HOSTILE + body and not (sandbox.path / "pwned").exists()


@pytest.mark.asan
def test_attributes_of_any_name_content_and_size_reach_a_command(sandbox, pubsub):
    subscription = pubsub.subscription()
    subscription.send(b"\0\xff", attributes={"trace-id": HOSTILE, "a=b": "c", "nul": "x\0y",
                                             "huge": "x" * 200000})
    weir = sandbox.run("weir", "run", "--source", subscription.source, "--sink",
                       "exec:cat >body; env -0", "--until-idle", "200ms",
                       env={"WEIR_MESSAGE_ATTR_STALE": "1", "MINE": "kept"})
    variables = dict(pair.split("=", 1) for pair in weir.stdout.split("\0")[:-1])
    assert {name: value for name, value in variables.items() if "_ATTR_" in name} == {
        "WEIR_MESSAGE_ATTR_TRACE_ID": HOSTILE,
        "WEIR_MESSAGE_ATTR_A_B": "c",
        "WEIR_MESSAGE_ATTR_NUL_BASE64": base64.b64encode(b"x\0y").decode()}
    assert variables["MINE"] == "kept" and "too large" in weir.stderr
    assert (sandbox.path / "body").read_bytes() == b"\0\xff" and len(subscription) == 0


def test_a_command_inherits_no_descriptor_and_no_signal_setting(sandbox, pubsub):
    subscription = pubsub.subscription()
    subscription.send("1")
    weir = sandbox.run("weir", "run", "--source", subscription.source, "--until-idle", "200ms",
                       "--sink", "exec:grep ^Sig[BI] /proc/self/status; ls /proc/$$/fd")
    _, blocked, _, ignored, *descriptors = weir.stdout.split()
    reserved_by_libc = 0b11 << 31
    assert int(blocked, 16) == int(ignored, 16) & ~reserved_by_libc == 0
    assert descriptors == ["0", "1", "2"]


def test_a_command_that_leaves_its_group_gets_its_whole_body_though_weir_is_killed(sandbox):
    sandbox.write(INPUT, json.dumps("x" * 3000000))
    survivor = "echo up; until [ -e go ]; do sleep 0.02; done; wc -c >size"
    weir = start(sandbox, "--sink", f"exec:setsid -w sh -c '{survivor}'")
    weir.wait_for_output("^up")
    weir.kill()
    sandbox.write("go", "")
    assert wait_until(lambda: sandbox.lines("size")) == ["3000002"]


@pytest.mark.parametrize("scheme", ["exec", "pipe"])
@pytest.mark.parametrize("trap", ["exit 0", ""], ids=["exits with 0", "ignores SIGTERM"])
def test_a_timeout_ends_all_that_the_command_started(sandbox, scheme, trap):
    sandbox.write(INPUT, "1\n")
    command = f"trap '{trap}' TERM; read -r m; (trap '' TERM; exec sleep 600) & echo $! >pid; wait"
    run(sandbox, "--sink", f"{scheme}:{command}", "--timeout", "500ms", *ONCE, status=3)
    assert "time" in errors(sandbox)[0]
    wait_until(lambda: not any(map(is_alive, sandbox.lines("pid"))))


@pytest.mark.parametrize("scheme", ["exec", "pipe"])
@pytest.mark.parametrize("command, cause", [
    ("no-such-program --token hunter2", "no-such-program was not found"),
    ("./missing.sh", "./missing.sh: No such file"),
    ("./plain.sh", "./plain.sh: Permission denied"),
    ("./crlf.sh", "CRLF"),
    ("MODE=x ./missing.sh", "not found"),
    ("echo 'unclosed", "sink: "),
    (" ", "needs a command"),
])
def test_a_command_that_cannot_run_makes_no_dead_letters(sandbox, scheme, command, cause):
    sandbox.write(INPUT, numbered(3))
    sandbox.write("plain.sh", "#!/bin/sh\n")
    sandbox.write("crlf.sh", "#!/bin/sh\r\ntrue\r\n", executable=True)
    weir = run(sandbox, *KEPT, "--sink", f"{scheme}:{command}", *ONCE, status=None)
    assert weir.returncode in (1, 2) and cause in weir.stderr and "hunter2" not in weir.stderr
    assert run(sandbox, *KEPT).stdout == numbered(3)


@pytest.mark.asan
def test_a_shell_that_the_kernel_will_not_start_is_reported_with_the_reason(sandbox):
    sandbox.write(INPUT, numbered(1))
    sandbox.write("weir.yaml", f"source: {INPUT}\nsink: exec:true {'x' * 200000}")
    weir = sandbox.run("weir", "run", "weir.yaml", status=1)
    assert "cannot run /bin/sh: Argument list too long" in weir.stderr


def test_a_command_that_goes_missing_for_a_while_is_an_outage(sandbox):
    sandbox.write(INPUT, numbered(4))
    script = sandbox.write("ship.sh", "#!/bin/sh\ncat; echo; [ -e back ] || mv ship.sh away\n",
                           executable=True)
    weir = start(sandbox, "--sink", "exec:./ship.sh", *ALONE, *ONCE, "--backoff", "20ms")
    weir.wait_for_output("not found")
    sandbox.write("back", "")
    (sandbox.path / "away").rename(script)
    assert sorted(numbers(weir.wait().stdout.splitlines())) == [1, 2, 3, 4]


def worker(sandbox, each, before="", after=""):
    """`each` runs with m, the request, and n, the number in its body."""
    loop = f"for line in sys.stdin:\n m = json.loads(line); n = json.loads(m['body'])['n']\n {each}"
    return "--sink", "pipe:" + python(sandbox, "worker.py", f"{before}\n{loop}\n{after}\n")


@pytest.mark.asan
@pytest.mark.tsan
def test_a_few_workers_take_every_message_and_see_the_end_of_their_input(sandbox):
    sandbox.write(INPUT, numbered(300, pad=lambda n: "é\n" * (100000 if n == 7 else 1)))
    sink = worker(sandbox, "seen.append(n); print('ack')", before="seen = []",
                  after="open('seen', 'a').write(json.dumps(seen) + '\\n')")
    run(sandbox, *sink, "--concurrency", "3")
    shares = [json.loads(line) for line in sandbox.lines("seen")]
    assert len(shares) <= 3 and sorted(sum(shares, [])) == list(range(1, 301))


def test_a_request_is_one_json_object(sandbox):
    sandbox.write(INPUT, b'say "hi"\n\xff\x00\n')
    run(sandbox, "--format", "lines", *ALONE, "--sink",
        'pipe:while read -r m; do printf "%s\\n" "$m" >>seen; echo ack; done')
    text, binary = map(json.loads, sandbox.lines("seen"))
    assert text.pop("id").endswith(":1") and binary["body_base64"] == "/wA="
    assert text == {"key": "", "attempt": 1, "attributes": {}, "body": 'say "hi"'}


@pytest.mark.asan
def test_answers_are_verdicts_in_any_case_and_line_ending(sandbox):
    answers = ["ack", "ACK\r", "  Ack \n", "ack ID", "Reject no such user\r", "retry: later",
               "ack someone-else", "acknowledged", "x" * 100000]
    sandbox.write(INPUT, numbered(len(answers), say=lambda n: answers[n - 1]))
    sink = worker(sandbox, "print(json.loads(m['body'])['say'].replace('ID', m['id']))")
    run(sandbox, *sink, *ALONE, *ONCE, status=3)
    assert numbers(letter["body"] for letter in dead_letters(sandbox)) == [5, 6, 7, 8, 9]
    for error, words in zip(errors(sandbox), ["no such user", "later", "someone-else",
                                              "acknowledged", "4 KiB"]):
        assert words in error


@pytest.mark.parametrize("delay", ["300ms", "0.3"])
def test_busy_waits_as_told_and_spends_no_attempt(sandbox, delay):
    sandbox.write(INPUT, numbered(1))
    sink = worker(sandbox, "t.append(time.monotonic()); "
                  f"print('busy {delay}' if len(t) < 2 else 'ack')", before="t = []",
                  after="print(t[1] - t[0], m['attempt'], file=open('gap', 'w'))")
    run(sandbox, *sink, *ALONE, *ONCE, *QUICKLY)
    gap, attempt = sandbox.lines("gap")[0].split()
    assert float(gap) >= 0.29 and attempt == "1"


@pytest.mark.asan
def test_a_worker_that_dies_is_replaced_and_only_its_message_pays(sandbox):
    sandbox.write(INPUT, numbered(9))
    sink = worker(sandbox, "n == 4 and os._exit(7); print(n, file=open('seen', 'a')); print('ack')")
    run(sandbox, *sink, "--concurrency", "2", "--attempts", "2", *QUICKLY, status=3)
    assert sorted(sandbox.lines("seen")) == list("12356789")
    assert len(errors(sandbox)) == 1 and "exit status 7" in errors(sandbox)[0]


def test_a_worker_that_leaves_after_each_answer_costs_no_attempt(sandbox):
    sandbox.write(INPUT, numbered(40))
    run(sandbox, "--sink", "pipe:read -r m; echo >>seen; echo ack", *ALONE, *ONCE)
    assert len(sandbox.lines("seen")) == 40


@pytest.mark.parametrize("command", ["yes ack", "echo ack; exec sleep 600", "exit 1"])
def test_a_worker_that_reads_nothing_acknowledges_nothing(sandbox, command):
    sandbox.write(INPUT, numbered(3))
    run(sandbox, *KEPT, "--sink", f"pipe:{command}", *ONCE, *QUICKLY, "--max-outage", "200ms",
        status=1)
    assert run(sandbox, *KEPT).stdout == numbered(3)


def test_a_second_answer_does_not_acknowledge_the_next_message(sandbox):
    sandbox.write(INPUT, jsonl([{"n": 1}, {"n": 2}]))
    sink = worker(sandbox, "os.write(1, b'ack\\nack\\n' if n == 1 else b'reject mine\\n')")
    run(sandbox, *sink, *ALONE, *ONCE, status=3)
    assert "mine" in errors(sandbox)[-1]


def test_a_late_second_answer_does_not_either(sandbox):
    sandbox.write(INPUT, jsonl([{"n": 1}, {"n": 2}]))
    sink = worker(sandbox, "os.write(1, b'ack\\n' if n == 1 else b'reject mine\\n'); n == 1 and "
                  "(select.select([0], [], []), os.write(1, b'ack\\n'), time.sleep(600))",
                  before="import select")
    weir = run(sandbox, *sink, *ALONE, *ONCE, status=3)
    assert "out of turn" in weir.stderr and len(errors(sandbox)) == 1
    assert "mine" in errors(sandbox)[0]
