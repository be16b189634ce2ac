"""Large requests to pipe: workers, and workers that keep their answers back."""

import hashlib
import re
from pathlib import Path

import pytest

from files import INPUT, numbered, python, run, start

DIGESTS = """import base64, hashlib
for line in sys.stdin.buffer:
    m = json.loads(line)
    body = m["body"].encode() if "body" in m else base64.b64decode(m["body_base64"], validate=True)
    print(hashlib.sha256(body).hexdigest(), file=open("seen", "a"))
    print("ack")
"""


@pytest.mark.asan
def test_a_long_body_of_any_bytes_reaches_a_worker_whole(sandbox):
    bodies = [b"x" * shift + 'é€𝄞"\1\\'.encode() * 9000 for shift in range(12)]
    bodies += [b"x" * shift + b"\xff" * 49152 for shift in range(3)]
    bodies += [b"\1" * size for size in (24575, 24576, 24577, 49152)]
    sandbox.write(INPUT, b"\n".join(bodies))
    run(sandbox, "--format", "lines", "--concurrency", "1",
        "--sink", "pipe:" + python(sandbox, "worker.py", DIGESTS))
    assert sandbox.lines("seen") == [hashlib.sha256(body).hexdigest() for body in bodies]


def test_escapes_do_not_multiply_the_memory_that_a_body_takes(sandbox):
    sandbox.write(INPUT, (b"\1" * 15_000_000 + b"\n") * 4)
    sandbox.write("read", "")
    weir = start(sandbox, "--format", "lines", "--sink", "pipe:head -c 1 >>read; sleep 600")
    weir.wait_until(lambda: (sandbox.path / "read").read_text() == "{{{{")
    status = Path(f"/proc/{weir.pid}/status").read_text()
    assert int(re.search(r"VmHWM:\s*(\d+) kB", status)[1]) < 2 * 64 * 1024  # twice max-bytes


UNFLUSHED = "pipe:sed s/.*/ack/"


def test_a_worker_that_does_not_flush_draws_a_hint_long_before_the_timeout(sandbox):
    sandbox.write(INPUT, numbered(3))
    start(sandbox, "--sink", UNFLUSHED).wait_for_output("warning: no worker has answered.* flush")


def test_so_does_one_that_times_out_sooner(sandbox):
    sandbox.write(INPUT, numbered(1))
    weir = run(sandbox, "--sink", UNFLUSHED, "--timeout", "2s", "--attempts", "1", status=3)
    assert weir.stderr.count("must flush") == 1
