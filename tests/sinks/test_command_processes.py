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
