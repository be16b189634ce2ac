"""What the tests of shared limits share: processes that draw on one, and bounds on their pace."""

import bisect
import subprocess
import time


class Store:
    def __init__(self, url, count_keys):
        self.url, self.count_keys = url, count_keys


class Limiter:
    def __init__(self, sandbox, limit, store, name="orders"):
        self.process = sandbox.start("limiter_driver", limit, store.url, name,
                                     stdin=subprocess.PIPE, bufsize=0)
        self.process.wait_for_output("ready")

    def ask(self, command):
        seen = self.process.stdout.count("\n")
        self.process.popen.stdin.write(f"{command}\n".encode())
        self.process.wait_until(lambda: self.process.stdout.count("\n") > seen, command)
        return float(self.process.stdout.split()[-1])

    def acquire(self, count, millis=60_000, tag=""):
        return self.ask(f"acquire {count} {millis} {tag}".strip())

    def close(self):
        self.process.popen.stdin.close()
        self.process.wait()


def consume(sandbox, store, receiver, lines, *options):
    path = sandbox.write(f"in-{len(sandbox.processes)}.jsonl", lines)
    return sandbox.start("weir", "run", "--source", path, "--store", "none", "--sink", receiver.url,
                         "--limit-store", store.url, "--limit-name", "orders", *options)


def await_more(process, receiver, count):
    goal = len(receiver.requests) + count
    process.wait_until(lambda: len(receiver.requests) >= goal, f"{count} more requests")


def since(receiver, moment):
    times = sorted(request.began for request in list(receiver.requests))
    return len(times) - bisect.bisect_left(times, moment)


def assert_bound_since(receiver, moment, rate, extra):
    assert since(receiver, moment) <= extra + rate * (time.monotonic() - moment)
