"""Flow control from SQS to HTTP, beside sqs-consumer with bottleneck where that can do the job."""

from __future__ import annotations

import contextlib
import heapq
import itertools
import json
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from harness import Process, wait_until
from rig import Bench
from servers.redis import Redis
from servers.sqs import ScriptedSqs
from servers.web import Reply, Request, WebServer

PEER = Path(__file__).resolve().parent / "peers/sqs_bottleneck.mjs"
VISIBILITY = 10


class TokenBucket:
    def __init__(self, rate: float, burst: float) -> None:
        self.rate, self.burst, self.level, self.at = rate, burst, burst, time.monotonic()
        self.lock = threading.Lock()

    def __call__(self, _: Request) -> Reply:
        with self.lock:
            now = time.monotonic()
            self.level, self.at = min(self.level + (now - self.at) * self.rate, self.burst), now
            if self.level < 1:
                return Reply(429)
            self.level -= 1
            return Reply()


class Workers:
    """Serves in order of arrival, so many at a time."""

    def __init__(self, count: int, seconds: float) -> None:
        self.free_at, self.seconds, self.lock = [0.0] * count, seconds, threading.Lock()

    def __call__(self, request: Request) -> Reply:
        with self.lock:
            done = max(request.began, self.free_at[0]) + self.seconds
            heapq.heapreplace(self.free_at, done)
        time.sleep(max(done - time.monotonic(), 0))
        return Reply()


class Course:
    """A queue service, a receiver, and the consumers between them."""

    def __init__(self, bench: Bench, sqs: ScriptedSqs, receiver: WebServer) -> None:
        self.sandbox, self.sqs, self.receiver = bench.sandbox, sqs, receiver
        self.consumers: list[Process] = []
        self.numbers = itertools.count()

    def queue(self, backlog: int = 0) -> Any:
        queue = self.sqs.queue(f"queue-{next(self.numbers)}", visibility=VISIBILITY)
        queue.send(*["{}"] * backlog)
        return queue

    def weir(self, queue: Any, *options: object) -> None:
        self.consumers.append(self.sandbox.start("weir", "run", "--source", queue.source, "--sink",
                                                 self.receiver.url, *options, env=self.sqs.env))

    def peer(self, queue: Any, *words: object) -> None:
        node = self.sandbox.start(*self.sandbox.node(PEER), queue.url, self.receiver.url, *words,
                                  env=self.sqs.env)
        self.consumers.append(node)
        node.wait_for_output("started")

    def watch(self, seconds: float, after: float = 0) -> list[Request]:
        """The requests that were answered in a span which starts `after` the first one."""
        began = wait_until(lambda: self.receiver.requests, "a first request")[0].began + after
        time.sleep(max(began + seconds - time.monotonic(), 0))
        assert all(consumer.running for consumer in self.consumers), self.consumers
        return [request for request in list(self.receiver.requests)
                if request.status and began <= request.ended <= began + seconds]


@contextlib.contextmanager
def course_to(bench: Bench, answer: Callable[[Request], Reply]) -> Iterator[Course]:
    with ScriptedSqs() as sqs, WebServer() as receiver:
        receiver.answer = answer
        course = Course(bench, sqs, receiver)
        try:
            yield course
        finally:
            for consumer in course.consumers:
                consumer.kill()


def refused(requests: list[Request]) -> int:
    return sum(request.status == 429 for request in requests)


def flood(bench: Bench, weir: bool) -> tuple[float, int]:
    """The quiet tenants' p99 in seconds, and how many messages were received twice. A message that
    has not arrived by the end counts with its wait so far."""
    with course_to(bench, lambda _: Reply()) as course:
        queue = course.queue()
        if weir:
            course.weir(queue, "--key", "/tenant", "--key-rate", "20/s")
        else:
            course.peer(queue, 30, 20, "by-tenant")
        wait_until(course.sqs.open_polls, "a poll")
        messages = queue.send(*[json.dumps({"tenant": "loud"})] * 1000)
        sent = []
        for number in range(max(bench.size(1000), 200)):
            sent.append(time.monotonic())
            messages += queue.send(json.dumps({"tenant": f"quiet-{number % 9}", "n": number}))
            time.sleep(0.025)
        time.sleep(1)
        arrived = {request.json.get("n"): request.began
                   for request in list(course.receiver.requests)}
        now = time.monotonic()
        waits = sorted(arrived.get(number, now) - at for number, at in enumerate(sent))
        return waits[len(waits) * 99 // 100], sum(len(message.receives) > 1 for message in messages)


def compare_tenants(bench: Bench) -> None:
    (p99, twice), (peer_p99, peer_twice) = flood(bench, True), flood(bench, False)
    bench.figure("one tenant of ten sends 1,000: the quiet tenants' p99", p99, "s", at_most=0.5,
                 detail=f"sqs-consumer with bottleneck {peer_p99:.1f} or more")
    bench.figure("the same: messages received twice", twice, at_most=0,
                 detail=f"sqs-consumer with bottleneck {peer_twice}")


def fleet(bench: Bench, busy: int, redis: Redis | None) -> tuple[float, int]:
    """The percentage of 200/s that four processes use, and the 429s. Without a store each has a
    quarter. The percentage leaves out the first seconds, in which they start."""
    seconds = max(bench.size(15), 3)
    with course_to(bench, TokenBucket(200, 20)) as course:
        # Filling a queue stalls the receiver, which shares this process, so it comes first.
        queues = [course.queue(200 * (seconds + 10) * (number < busy)) for number in range(4)]
        for queue in queues:
            if redis:
                course.weir(queue, "--rate", "200/s", "--limit-store", redis.url,
                            "--limit-name", "bench")
            else:
                course.peer(queue, 3, 50)
        requests = course.watch(seconds, after=3)
        return (len(requests) - refused(requests)) / seconds / 2, refused(course.receiver.requests)


def compare_fleets(bench: Bench) -> None:
    redis = Redis(bench.sandbox)
    for busy, how in ((4, "evenly"), (1, "three idle")):
        used, refusals = fleet(bench, busy, redis)
        peer_used, peer_refusals = fleet(bench, busy, None)
        bench.figure(f"four processes share 200/s, {how}: used", used, "%", at_least=95,
                     at_most=100.5, detail=f"bottleneck at a quarter each {peer_used:.0f}")
        bench.figure("the same: answers of 429", refusals, at_most=0,
                     detail=f"bottleneck {peer_refusals}")


def measure_auto(bench: Bench) -> None:
    seconds = max(bench.size(30), 10)
    for workers, latency in ((8, 0.05), (200, 0.2)):
        capacity = workers / latency
        with course_to(bench, Workers(workers, latency)) as course:
            course.weir(course.queue(int(capacity * (seconds + 1))), "--concurrency", "auto")
            requests = course.watch(seconds)
        waited = sum(request.ended - request.began for request in requests) / len(requests)
        bench.figure(f"concurrency auto, {workers} workers, from a cold start: capacity used",
                     100 * len(requests) / seconds / capacity, "%", at_least=85)
        bench.figure("the same: mean latency, to the unloaded", waited / latency, "x", at_most=2)


def run(bench: Bench) -> None:
    compare_tenants(bench)
    compare_fleets(bench)
    measure_auto(bench)
