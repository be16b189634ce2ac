"""Kafka into a handler that does nothing, against a bare librdkafka loop."""

import contextlib
from functools import partial

from rig import Bench, Usage
from servers.kafka import Cluster, Topic

PARTITIONS = 64  # the mock keeps only 5 MB of each
ROUNDS = 21


def fill(cluster: Cluster, each: int, size: int) -> Topic:
    topic = cluster.topic(PARTITIONS)
    for partition in range(PARTITIONS):
        topic.produce((f"{partition}-{n % 100}\t{n:0{size}}" for n in range(each)),
                      "-X", "batch.size=200000", partition=partition, keyed=True)
    return topic


def drain(bench: Bench, how: str, topic: Topic, count: int) -> Usage:
    return bench.measure("kafka_drain", how, topic.cluster.address, topic.name, count)


def run(bench: Bench) -> None:
    with contextlib.closing(Cluster(bench.sandbox)) as cluster:
        each = bench.size(4000)
        count = each * PARTITIONS
        topic = fill(cluster, each, 1024)
        bare, tuned, handler = bench.medians(
            ROUNDS, lambda usage: usage.cpu,
            *(partial(drain, bench, how, topic, count) for how in ("bare", "tuned", "handler")))
        bench.ratio("CPU of a 1 KiB message, handler / bare loop", handler.cpu / count * 1e6,
                    bare.cpu / count * 1e6, "us", at_most=1.5)
        bench.ratio("the same, with Weir's size of reply in the bare loop too",
                    handler.cpu / count * 1e6, tuned.cpu / count * 1e6, "us")
        bench.ratio("peak memory, handler / bare loop", handler.rss, bare.rss, "MiB")

        tenth = drain(bench, "handler", fill(cluster, each // 10, 1024), count // 10)
        bench.ratio("CPU of a message, whole backlog / a tenth", handler.cpu / count * 1e6,
                    tenth.cpu / (count // 10) * 1e6, "us", at_most=1.2)
        bench.ratio("peak memory, whole backlog / a tenth", handler.rss, tenth.rss, "MiB")
