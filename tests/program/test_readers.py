"""Readers of standard error and standard output that stall or leave."""

import os
import re
import socket
import subprocess

import pytest

from files import INPUT, numbered, position, run, start
from tables import db  # noqa: F401

KEPT = ("--name", "kept")
REPORTED = ("--dead-letter", "none")  # so that each reject gets a line of its own
BAD_LINES = 3000  # whose warnings fill any pipe or socket


@pytest.fixture(params=["pipe", "socket", "terminal"])
def unread(request):
    """A descriptor whose other end stays open."""
    make = {"pipe": os.pipe, "terminal": os.openpty,
            "socket": lambda: [end.detach() for end in socket.socketpair()]}
    ends = make[request.param]()
    yield ends[1]
    for end in ends:
        os.close(end)


def write_bad_lines(sandbox):
    sandbox.write(INPUT, numbered(2) + "oops\n" * BAD_LINES)


@pytest.mark.tsan
def test_a_run_goes_on_and_stops_though_nothing_reads_its_log(sandbox, unread):
    write_bad_lines(sandbox)
    weir = start(sandbox, *KEPT, *REPORTED, "--follow", stdout=subprocess.DEVNULL,
                 stderr=unread, env={"TERM": "xterm"})
    weir.wait_until(lambda: position(sandbox, *KEPT) == 2 + BAD_LINES)
    weir.stop()


@pytest.mark.asan
def test_dropped_lines_are_counted_once_the_log_is_read_again(sandbox):
    write_bad_lines(sandbox)
    weir = start(sandbox, *KEPT, *REPORTED, "--follow", stderr=subprocess.PIPE)
    weir.wait_until(lambda: position(sandbox, *KEPT) == 2 + BAD_LINES)
    read = dropped = 0
    while read + dropped < BAD_LINES:
        line = weir.popen.stderr.readline().decode()
        if count := re.search(r"dropped (\d+) log line", line):
            dropped += int(count[1])
        else:
            assert "not JSON" in line
            read += 1
    assert dropped > 0 and read + dropped == BAD_LINES


@pytest.mark.asan
@pytest.mark.tsan
@pytest.mark.parametrize("sink", ["exec:{}", "pipe:while read -r m; do {}; echo ack; done"],
                         ids=["exec", "pipe"])
def test_commands_are_not_held_up_either(sandbox, sink):
    sandbox.write(INPUT, numbered(20))
    run(sandbox, "--sink", sink.format("seq 20000 >&2"), "--attempts", "1", stderr=subprocess.PIPE)
    assert position(sandbox) == 20


def test_a_list_that_cannot_be_written_says_why_unless_its_reader_left(sandbox, db):  # noqa: F811
    sandbox.write(INPUT, numbered(2) + ("oops" * 1000 + "\n") * 100)
    store = ("--store", db.url)
    run(sandbox, *store, status=3)
    listing = start(sandbox, *store, command="dead list", stdout=subprocess.PIPE)
    assert b"oops" in listing.popen.stdout.readline()
    listing.popen.stdout.close()
    assert listing.wait().stderr == ""
    with open("/dev/full", "wb") as full:
        failed = run(sandbox, *store, command="dead list", stdout=full, status=1)
    assert "No space left" in failed.stderr
