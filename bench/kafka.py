"""Kafka into a handler that does nothing, against a bare librdkafka loop."""

import contextlib

from rig import Bench, Usage
from servers.kafka import Cluster, Topic

PARTITIONS = 64  # the mock keeps only 5 MB of each
ROUNDS = 3


def fill(cluster: Cluster, each: int, size: int) -> Topic:
    topic = cluster.topic(PARTITIONS)
    for partition in range(PARTITIONS):
        topic.produce((f"{partition}-{n % 100}\t{n:0{size}}" for n in range(each)),
                      "-X", "batch.size=200000", partition=partition, keyed=True)
    return topic


def drain(bench: Bench, how: str, topic: Topic, count: int, rounds: int = ROUNDS) -> Usage:
    runs = [bench.measure("kafka_drain", how, topic.cluster.address, topic.name, count)
            for _ in range(rounds)]
    return sorted(runs, key=lambda usage: usage.cpu)[rounds // 2]


def run(bench: Bench) -> None:
    with contextlib.closing(Cluster(bench.sandbox)) as cluster:
        each = bench.size(4000)
        count = each * PARTITIONS
        topic = fill(cluster, each, 1024)
        bare = drain(bench, "bare", topic, count)
        handler = drain(bench, "handler", topic, count)
        bench.ratio("CPU of a 1 KiB message, handler / bare loop", handler.cpu / count * 1e6,
                    bare.cpu / count * 1e6, "us", at_most=1.5)
        bench.ratio("peak memory, handler / bare loop", handler.rss, bare.rss, "MiB")

        tenth = drain(bench, "handler", fill(cluster, each // 10, 1024), count // 10, rounds=1)
        bench.ratio("CPU of a message, whole backlog / a tenth", handler.cpu / count * 1e6,
                    tenth.cpu / (count // 10) * 1e6, "us", at_most=1.2)
