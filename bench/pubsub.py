"""Pub/Sub with a handler that does nothing, beside Google's Node client pulling by gRPC."""

from __future__ import annotations

from pathlib import Path

from rig import Bench
from servers.pstest import Pstest, Subscription

BODY = '{"padding":"' + "x" * 1010 + '"}'


def backlog(server: Pstest, count: int) -> Subscription:
    subscription: Subscription = server.subscription(deadline=600)
    subscription.send(*[BODY] * count)
    return subscription


def run(bench: Bench) -> None:
    server, count = Pstest(bench.sandbox), bench.size(100_000)

    ours = backlog(server, count)
    weir = bench.measure("pubsub_drain", ours.source, count, env=server.env)
    theirs = backlog(server, count)
    script = bench.sandbox.node(Path(__file__).with_name("pubsub_peer.mjs"))
    peer = bench.measure(*script, theirs.name, count, env=server.grpc_env)
    assert len(ours) == len(theirs) == 0

    bench.ratio("CPU a 1 KiB message, to Google's Node client", weir.cpu / count * 1e6,
                float(peer.process.stdout) / count * 1e6, "us", at_most=0.5)
    bench.figure("peak memory", weir.rss, "MiB", at_most=32, detail=f"the peer: {peer.rss:.0f}")
