"""The Python package: SQS beside a boto3 loop, a thousand tasks, and a million messages.

CPU a message is the difference between a small backlog and one ten times as large.
"""

from __future__ import annotations

import json
from collections.abc import Callable
from pathlib import Path

from harness import TOOLS
from package import PYTHON, assemble
from rig import Bench
from servers.sqs_emulators import Fauxqs

BOTO3 = [TOOLS / "python/bin/python", Path(__file__).parent / "peers/sqs_boto3.py"]  # moto's

EMPTY = """
import sys, weir
def plain(message): pass
async def in_task(message): pass
weir.run(globals()[sys.argv[1]], source="sqs:" + sys.argv[2], until_idle=1, poll_time=1)
"""

# The share of the slots' time that handlers fill, from when all have started to the last start.
TASKS = """
import asyncio, random, time, weir
spans = []
async def wait(message):
    began = time.monotonic()
    await asyncio.sleep(random.uniform(0.25, 0.75))
    spans.append((began, time.monotonic()))
weir.run(wait, source="tasks.jsonl", concurrency=1000)
starts = sorted(began for began, _ in spans)
first, last = starts[999], starts[-1]
print(sum(max(0, min(end, last) - max(began, first)) for began, end in spans) / (last - first) / 10)
"""

MEMORY = """
import itertools, sys, weir
count, total = itertools.count(1), int(sys.argv[2])
def plain(message):
    if next(count) in (total // 5, total * 99 // 100):
        print(int(open("/proc/self/statm").read().split()[1]) / 256)
    return message.attributes
async def in_task(message): plain(message)
weir.run(globals()[sys.argv[1]], source="many.jsonl", name=sys.argv[1])
"""

HANDLERS = {"plain": "a plain handler", "in_task": "an async handler"}


def sqs_beside_boto3(bench: Bench) -> None:
    server = Fauxqs(bench.sandbox)
    bench.sandbox.env.update(server.env)

    def drain(command: Callable[[str, int], list[object]], count: int) -> float:
        queue = server.queue(visibility=300)
        queue.send(*(json.dumps({"order": n}).ljust(1024) for n in range(count)))
        usage = bench.measure(*command(queue.url, count))
        assert len(queue) == 0, usage.process
        return usage.cpu

    def micros(command: Callable[[str, int], list[object]]) -> float:
        count = bench.size(2000)
        drain(command, 1)  # compiles the modules
        return (drain(command, 10 * count) - drain(command, count)) / (9 * count) * 1e6

    peer = micros(lambda url, count: [*BOTO3, server.url, url, count])
    for handler, what in HANDLERS.items():
        own = micros(lambda url, _: [PYTHON, "-c", EMPTY, handler, url])
        bench.ratio(f"SQS, {what}: CPU a message over boto3's", own, peer, "us", at_most=0.25)


def run(bench: Bench) -> None:
    sandbox = bench.sandbox
    sandbox.env.update(assemble(sandbox))
    sqs_beside_boto3(bench)

    sandbox.write("tasks.jsonl", "{}\n" * max(bench.size(20_000), 4000))
    busy = float(bench.measure(PYTHON, "-c", TASKS).process.stdout)
    bench.figure("1,000 async handlers: slots busy", busy, "%", at_least=95)

    total = bench.size(1_000_000)
    sandbox.write("many.jsonl", (json.dumps({"text": "x" * 100}) + "\n") * total)
    for handler, what in HANDLERS.items():
        usage = bench.measure(PYTHON, "-c", MEMORY, handler, total)
        early, late = map(float, usage.process.stdout.split())
        bench.figure(f"{total:,} lines, {what}: memory gained", late - early, "MiB", at_most=2,
                     detail=f"from {early:.0f} MiB, at {usage.cpu / total * 1e6:.0f} us a line")
