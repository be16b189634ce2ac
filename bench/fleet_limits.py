"""Four processes share two rates and a quota through each limit store, under kills."""

from __future__ import annotations

import threading
import time
from collections import deque

from files import numbered
from harness import Process
from rig import Bench
from servers.postgres import Postgres
from servers.redis import Redis
from servers.web import Request, WebServer

REQUESTS, REQUEST_BURST = 100, 40
TOKENS, TOKEN_BURST = 9000, 4000
QUOTA, WINDOW = 600, 10
RATE = (f"{REQUESTS}/s burst {REQUEST_BURST // 2} and "
        f"{TOKENS}/s burst {TOKEN_BURST // 2} cost /tokens and {QUOTA}/{WINDOW}s quota")
WINDOWS = 4
BETWEEN_KILLS = 2


class Api:
    """Its buckets are twice the bursts that Weir is given, for a block in each process."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.requests, self.tokens, self.at = float(REQUEST_BURST), float(TOKEN_BURST), 0.0
        self.window: deque[float] = deque()

    def __call__(self, request: Request) -> int:
        cost = request.json["tokens"]
        with self.lock:
            now = time.monotonic()
            self.requests = min(self.requests + (now - self.at) * REQUESTS, REQUEST_BURST)
            self.tokens = min(self.tokens + (now - self.at) * TOKENS, TOKEN_BURST)
            self.at = now
            while self.window and self.window[0] <= now - WINDOW:
                self.window.popleft()
            if self.requests < 1 or self.tokens < cost or len(self.window) == QUOTA:
                return 429
            self.requests -= 1
            self.tokens -= cost
            self.window.append(now)
            return 200


def share(bench: Bench, name: str, store: str) -> None:
    windows = bench.size(WINDOWS)
    with WebServer() as receiver:
        receiver.answer = Api()

        def start() -> Process:
            return bench.sandbox.start("weir", "run", "--source", "calls.jsonl", "--store", "none",
                                       "--sink", receiver.url, "--rate", RATE,
                                       "--limit-store", store)
        fleet = deque(start() for _ in range(4))
        for _ in range(windows * WINDOW // BETWEEN_KILLS):
            time.sleep(BETWEEN_KILLS)
            fleet.popleft().kill()
            fleet.append(start())
        for process in fleet:
            process.kill()
    accepted = len(receiver.accepted())
    refused = sum(request.status == 429 for request in receiver.requests)
    bench.figure(f"{name}: refused", refused, at_most=0,
                 detail=f"{accepted} accepted, of {windows * QUOTA} in {windows} windows")


def run(bench: Bench) -> None:
    bench.sandbox.write("calls.jsonl", numbered(5000, tokens=lambda n: 1 + n * 37 % 180))
    share(bench, "Redis", Redis(bench.sandbox).url)
    with Postgres({"fsync": "on"}) as server:
        share(bench, "PostgreSQL", server.create_database().url)
    share(bench, "SQLite", "sqlite:limits.db")
