"""RabbitMQ into a handler that does nothing, against a bare rabbitmq-c loop."""

import contextlib
from functools import partial
from operator import attrgetter

from rig import Bench, Usage
from servers.rabbitmq import Broker, Node, details_of

ROUNDS = 3


def drain(bench: Bench, broker: Broker, how: str, count: int) -> Usage:
    queue = broker.queue()
    for _ in range(count // 1000):
        queue.send(*["x" * 1024] * 1000)
    usage = bench.measure("rabbitmq_drain", how, broker.port, queue.name, count)
    assert len(queue) == 0
    return usage


def run(bench: Bench) -> None:
    count = bench.size(50_000)
    with contextlib.closing(Broker(*details_of(Node(bench.sandbox)))) as broker:
        bare, handler = bench.medians(
            ROUNDS, attrgetter("cpu"),
            *(partial(drain, bench, broker, how, count) for how in ("bare", "handler")))
    bench.ratio("CPU of a 1 KiB message, handler / bare loop", handler.cpu / count * 1e6,
                bare.cpu / count * 1e6, "us", at_most=1.5)
    bench.ratio("messages a second, handler / bare loop", count / handler.wall, count / bare.wall)
    bench.figure("peak memory", handler.rss, "MiB", at_most=25)
