"""The harness itself: every other test relies on these."""

import socket
from pathlib import Path

import pytest

from harness import Sandbox, free_port, wait_until
from manual import run_examples


def test_a_program_sees_nothing_of_the_developers_environment(monkeypatch, tmp_path):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "secret")
    box = Sandbox(tmp_path)
    variables = box.run("env").stdout.splitlines()
    assert "AWS_SECRET_ACCESS_KEY=secret" not in variables
    assert {"AWS_EC2_METADATA_DISABLED=true", "NO_GCE_CHECK=true"} <= set(variables)
    assert box.run("sh", "-c", "ls -A ~").stdout == ""


def test_closing_ends_the_children_of_a_killed_program(tmp_path):
    box = Sandbox(tmp_path)
    parent = box.start("sh", "-c", "setsid sleep 600 & echo $!; wait")
    child = Path("/proc", parent.wait_for_output(r"^(\d+)\n")[1], "cmdline")
    parent.kill()
    wait_until(lambda: b"sleep" in child.read_bytes())
    box.close()

    def has_ended():
        try:
            return not child.read_bytes()
        except OSError:
            return True
    wait_until(has_ended)


def test_a_sanitizer_report_fails_the_test_whatever_the_exit_status(tmp_path):
    box = Sandbox(tmp_path)
    box.write("leak.c", "#include <stdlib.h>\nint main(void) { return !malloc(7); }\n")
    box.run("gcc", "-fsanitize=address", "leak.c", "-o", "leak")
    box.run("./leak", status=None)
    with pytest.raises(AssertionError, match="LeakSanitizer"):
        box.close()


def test_a_free_port_can_be_bound():
    port = free_port()
    with socket.create_server(("127.0.0.1", port)) as server:
        assert server.getsockname()[1] == port


def test_an_example_whose_output_differs_fails(sandbox):
    page = sandbox.write("page.md", "```text file=a\none 2\n```\n```sh\ncat a\n```\n"
                                    "```text output\none ...\nthree\n```\n")
    with pytest.raises(AssertionError, match="three"):
        run_examples(sandbox, page)
