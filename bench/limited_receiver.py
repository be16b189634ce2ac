"""limited_receiver.py KIND: a receiver with a limit, for receivers.py. It answers as a model API.

It prints its port, and then the time, status and tokens of each request. A refusal at random is
printed with the status 0. Every reply states the limit in headers, where the kind has any.
"""

import asyncio
import json
import math
import random
import sys
import time
from collections import deque

RATE = 20
WINDOW = 10
LATENCY = 0.2  # seconds, which makes four slots worth RATE
SLOTS = 4
TOKEN_RATE = 10_000
ANSWER_TOKENS = 20
NOISE = 0.1

Headers = dict[str, object]


class Limit:
    """No limit at all, and what the others must offer."""

    refusal = 429

    def admit(self, now: float, tokens: int) -> bool:
        return True

    def finish(self) -> None:
        pass

    def headers(self, now: float) -> Headers:
        return {}


class Bucket(Limit):
    def __init__(self, rate: float, size: int, unit: str = "requests") -> None:
        self.rate, self.size, self.unit = rate, size, unit
        self.level, self.at = float(size), 0.0

    def has(self, now: float, amount: int) -> bool:
        self.level, self.at = min(self.level + (now - self.at) * self.rate, self.size), now
        return self.level >= amount

    def admit(self, now: float, tokens: int) -> bool:
        if admitted := self.has(now, 1):
            self.level -= 1
        return admitted

    def headers(self, now: float) -> Headers:
        until_full = math.ceil(1000 * (self.size - self.level) / self.rate)
        return {f"x-ratelimit-limit-{self.unit}": self.size,
                f"x-ratelimit-remaining-{self.unit}": int(self.level),
                f"x-ratelimit-reset-{self.unit}": f"{until_full}ms"}


class Changing(Bucket):
    """Half as much again for 15 s, half for 15 s, and then RATE."""

    def admit(self, now: float, tokens: int) -> bool:
        self.rate = RATE * (1.5 if now < 15 else 0.5 if now < 30 else 1)
        return super().admit(now, tokens)


class WithTokens(Limit):
    def __init__(self) -> None:
        self.requests = Bucket(2 * RATE, 2 * RATE)
        self.tokens = Bucket(TOKEN_RATE, 5 * TOKEN_RATE, "tokens")

    def admit(self, now: float, tokens: int) -> bool:
        if admitted := all([self.requests.has(now, 1), self.tokens.has(now, tokens)]):
            self.requests.level -= 1
            self.tokens.level -= tokens
        return admitted

    def headers(self, now: float) -> Headers:
        return self.requests.headers(now) | self.tokens.headers(now)


class Window(Limit):
    def __init__(self, slides: bool) -> None:
        self.slides = slides
        self.returns: deque[float] = deque()

    def admit(self, now: float, tokens: int) -> bool:
        while self.returns and self.returns[0] <= now:
            self.returns.popleft()
        if admitted := len(self.returns) < RATE * WINDOW:
            self.returns.append(now + WINDOW - (0 if self.slides else now % WINDOW))
        return admitted

    def headers(self, now: float) -> Headers:
        return {"X-RateLimit-Limit": RATE * WINDOW,
                "X-RateLimit-Remaining": RATE * WINDOW - len(self.returns),
                "X-RateLimit-Reset": math.ceil(self.returns[0] - now)}


class Shedder(Limit):
    refusal = 503
    running = 0

    def admit(self, now: float, tokens: int) -> bool:
        if admitted := self.running < SLOTS:
            self.running += 1
        return admitted

    def finish(self) -> None:
        self.running -= 1

    def headers(self, now: float) -> Headers:
        return {"RateLimit-Policy": f'"slots";q={SLOTS};qu="concurrent-requests"'}


KINDS = {"bucket": Bucket(RATE, RATE), "no-burst": Bucket(RATE, 1), "fixed": Window(False),
         "sliding": Window(True), "tokens": WithTokens(), "shedder": Shedder(),
         "changing": Changing(RATE, RATE), "random": Limit()}


class Receiver:
    def __init__(self, kind: str) -> None:
        self.limit = KINDS[kind]
        self.noise = NOISE if kind == "random" else 0
        self.random = random.Random(1)
        self.began = 0.0

    async def answer(self, body: bytes) -> tuple[int, Headers, object]:
        self.began = self.began or time.monotonic()
        now = time.monotonic() - self.began
        tokens = len(json.loads(body)["messages"][0]["content"]) // 4 + ANSWER_TOKENS
        by_chance = self.random.random() < self.noise
        status = 200 if not by_chance and self.limit.admit(now, tokens) else self.limit.refusal
        headers = self.limit.headers(now)
        print(time.time(), 0 if by_chance else status, tokens, flush=True)
        if status != 200:
            return status, headers, {}
        await asyncio.sleep(LATENCY)
        self.limit.finish()
        return status, headers, {"choices": [], "usage": {"total_tokens": tokens}}

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            while True:
                head = (await reader.readuntil(b"\r\n\r\n")).lower()
                size = int(head.partition(b"content-length:")[2].split()[0])
                status, headers, reply = await self.answer(await reader.readexactly(size))
                body = json.dumps(reply)
                headers |= {"Content-Type": "application/json", "Content-Length": len(body)}
                lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
                writer.write(f"HTTP/1.1 {status} Status\r\n{lines}\r\n{body}".encode())
        except (asyncio.IncompleteReadError, ConnectionError):
            writer.close()


async def main(kind: str) -> None:
    server = await asyncio.start_server(Receiver(kind).serve, "127.0.0.1", 0)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
