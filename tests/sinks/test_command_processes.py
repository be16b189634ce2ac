"""What becomes of a command's processes and of its standard error."""

import ctypes
import os
import subprocess

import pytest

from files import INPUT, dead_letters, is_alive, numbered, run, start
from harness import wait_until

ONCE = ("--attempts", "1")
PR_SET_CHILD_SUBREAPER = 36

both_schemes = pytest.mark.parametrize("scheme", ["exec", "pipe"])


@pytest.mark.tsan
@both_schemes
def test_all_that_commands_started_ends_when_weir_is_killed(sandbox, scheme):
    sandbox.write(INPUT, numbered(3))
    command = "trap '' TERM HUP IO; read -r m; (sleep 600 & echo $! >>pids; wait) & " \
              "echo $$ >>pids; wait"
    weir = start(sandbox, "--sink", f"{scheme}:{command}")
    weir.wait_until(lambda: len(sandbox.lines("pids")) == 6)
    weir.kill()
    wait_until(lambda: not any(map(is_alive, sandbox.lines("pids"))), "the commands to end")


def test_what_a_finished_command_left_behind_runs_on_and_is_heard(sandbox):
    sandbox.write(INPUT, numbered(1))
    wait = "until [ -e {} ]; do sleep 0.02; done"
    command = f"({wait.format('speak')}; echo late >&2; {wait.format('go')}; echo >alive) &"
    weir = start(sandbox, "--follow", "--sink", f"exec:{command}")
    weir.wait_until(lambda: '"position":1' in run(sandbox, "--json", command="status").stdout)
    sandbox.write("speak", "")
    weir.wait_for_output("^late")
    weir.kill()
    sandbox.write("go", "")
    wait_until(lambda: sandbox.lines("alive"))


def test_the_orphans_that_come_to_weir_are_reaped(sandbox):
    """They come to a subreaper as they do to a container's first process."""
    sandbox.write(INPUT, numbered(20))
    prctl = ctypes.CDLL(None).prctl
    weir = start(sandbox, "--follow", "--sink", "exec:sleep 0.1 & echo $! >>pids",
                 preexec_fn=lambda: prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0))
    weir.wait_until(lambda: len(sandbox.lines("pids")) == 20)
    weir.wait_until(lambda: not any(os.path.exists(f"/proc/{p}") for p in sandbox.lines("pids")))
    assert "20 acked" in weir.stop().stderr


@pytest.mark.asan
@both_schemes
def test_a_dead_letter_ends_with_what_its_command_last_wrote_to_standard_error(sandbox, scheme):
    sandbox.write(INPUT, numbered(1))
    command = r"read -r m; seq 50000 >&2; printf 'no such\033 user\n\n' >&2; exit 1"
    weir = run(sandbox, "--sink", f"{scheme}:{command}", *ONCE, status=3)
    error = dead_letters(sandbox)[0]["error"]
    assert "exit status 1: 49" in error and error.endswith(r"\n50000\nno such\x1b user")
    assert weir.stderr.startswith("".join(f"{n}\n" for n in range(1, 50001)))


def test_a_worker_s_words_about_one_message_are_not_charged_to_the_next(sandbox):
    sandbox.write(INPUT, numbered(2))
    command = "read -r m; echo first >&2; echo ack; read -r m; echo second >&2; exit 1"
    run(sandbox, "--sink", f"pipe:{command}", "--concurrency", "1", *ONCE, status=3)
    assert dead_letters(sandbox)[0]["error"].endswith("exit status 1: second")


@pytest.mark.tsan
def test_a_pipe_that_is_read_gets_all_that_workers_write_even_as_they_leave(sandbox):
    sandbox.write(INPUT, numbered(1))
    command = "read -r m; seq 50000 >&2; echo ack; read -r m; seq 50000 >&2"
    weir = start(sandbox, "--sink", f"pipe:{command}", stderr=subprocess.PIPE)
    lines = weir.popen.stderr.read().decode().splitlines()
    assert lines[:-1] == 2 * [str(n) for n in range(1, 50001)] and "1 acked" in lines[-1]


def test_running_commands_take_no_thread_each(sandbox):
    sandbox.write(INPUT, numbered(50))
    weir = start(sandbox, "--concurrency", "50", "--sink", "exec:echo >>started; exec sleep 600")
    weir.wait_until(lambda: len(sandbox.lines("started")) == 50)
    assert len(os.listdir(f"/proc/{weir.pid}/task")) < 10
