"""A granted acquire, reading the clock included, beside Guava's RateLimiter."""

from __future__ import annotations

from pathlib import Path

from rig import Bench

GUAVA = ["java", "-cp", "/usr/share/java/guava.jar",
         Path(__file__).resolve().parent / "peers/GuavaAcquire.java"]


def run(bench: Bench) -> None:
    count = bench.size(5_000_000)
    for threads, where in ((1, "one thread"), (2, "two threads")):
        weir = float(bench.sandbox.run("acquire_loop", threads, count).stdout)
        guava = float(bench.sandbox.run(*GUAVA, threads, count).stdout)
        bench.ratio(f"a granted acquire on {where}, to Guava", weir, guava, "ns", at_most=1)
