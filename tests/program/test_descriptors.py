"""A `concurrency` that the limit on open files has no room for."""

import resource
import time

import pytest

from files import INPUT, numbered, run


def open_files(count):
    return lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (count, count))


def slowly(_):
    time.sleep(0.2)
    return 200


def test_connections_leave_descriptors_for_the_store(sandbox, receiver):
    receiver.answer = slowly
    sandbox.write(INPUT, numbered(600))
    weir = run(sandbox, "--sink", receiver.url, "--concurrency", "252", "--max-outage", "5s",
               preexec_fn=open_files(256))
    assert "room for only 192 deliveries" in weir.stderr and "600 acked in" in weir.stderr
    assert len(receiver.requests) == 600


@pytest.mark.tsan
def test_the_consumers_of_a_process_share_the_limit(sandbox, receiver):
    receiver.answer = slowly
    sandbox.write(INPUT, numbered(100))
    sandbox.write("weir.yaml", f"""
        source: {INPUT}
        concurrency: 100
        consumers:
          posts: {{sink: "{receiver.url}"}}
          commands: {{sink: "exec:sleep 0.1"}}
          workers: {{sink: "pipe:while read -r m; do sleep 0.1; echo ack; done"}}
        """)
    weir = sandbox.run("weir", "run", "weir.yaml", preexec_fn=open_files(384))
    assert weir.stderr.count("room for only 20 deliveries") == 3
    assert weir.stderr.count("100 acked in") == 3 and "Too many open files" not in weir.stderr
