"""Large requests to pipe: workers, and workers that keep their answers back."""

import hashlib
import re
from pathlib import Path

import pytest

from files import INPUT, python, run, start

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
