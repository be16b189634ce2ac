"""Pub/Sub with a handler that does nothing, beside Google's Node client pulling by gRPC."""

from __future__ import annotations

from pathlib import Path

from harness import wait_until
from rig import Bench, Usage
from servers.pstest import Pstest

BODY = '{"padding":"' + "x" * 1010 + '"}'
ROUND = 10_000  # pstest walks its whole backlog at each call, so it is fed in rounds


def drain(bench: Bench, rounds: int, peer: bool) -> Usage:
    server = Pstest(bench.sandbox)
    subscription = server.subscription(deadline=600)
    subscription.send(*[BODY] * ROUND)
    if peer:
        script = bench.sandbox.node(Path(__file__).with_name("pubsub_peer.mjs"))
        reader = bench.start(*script, subscription.name, rounds * ROUND, env=server.grpc_env)
    else:
        reader = bench.start("pubsub_drain", subscription.source, rounds * ROUND, env=server.env)
    for _ in range(rounds - 1):
        wait_until(lambda: len(subscription) == 0, "an empty subscription")
        subscription.ids.clear()
        subscription.send(*[BODY] * ROUND)
    usage = reader.wait()
    assert len(subscription) == 0
    server.process.kill()
    return usage


def run(bench: Bench) -> None:
    rounds = bench.size(10)
    weir, peer = drain(bench, rounds, peer=False), drain(bench, rounds, peer=True)
    each = 1e6 / (rounds * ROUND)
    bench.ratio("CPU a 1 KiB message, to Google's Node client", weir.cpu * each,
                float(peer.process.stdout) * each, "us", at_most=0.5)
    bench.figure("peak memory", weir.rss, "MiB", at_most=32, detail=f"the peer: {peer.rss:.0f}")
