"""limited_receiver.py KIND: a receiver with a limit, for receivers.py. It answers as a model API.

It prints its port, and then the time, status and tokens of each request. A refusal at random is
printed with the status 0. Every reply states the limit in headers, where the kind has any.
A request counts from when the kernel got it, so this program's own delays refuse none.
"""

import asyncio
import contextlib
import json
import math
import random
import socket
import struct
import sys
from collections import deque

RATE = 20
WINDOW = 10
LATENCY = 0.2  # seconds, which makes four slots worth RATE
SLOTS = 4
TOKEN_RATE = 10_000
ANSWER_TOKENS = 20
NOISE = 0.1
SO_TIMESTAMPNS = 35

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

    async def answer(self, body: bytes, arrived: float) -> tuple[int, Headers, object]:
        self.began = self.began or arrived
        now = arrived - self.began
        tokens = len(json.loads(body)["messages"][0]["content"]) // 4 + ANSWER_TOKENS
        by_chance = self.random.random() < self.noise
        status = 200 if not by_chance and self.limit.admit(now, tokens) else self.limit.refusal
        headers = self.limit.headers(now)
        print(arrived, 0 if by_chance else status, tokens, flush=True)
        if status != 200:
            return status, headers, {}
        await asyncio.sleep(LATENCY)
        self.limit.finish()
        return status, headers, {"choices": [], "usage": {"total_tokens": tokens}}

    async def serve(self, connection: socket.socket) -> None:
        with connection, contextlib.suppress(ConnectionError):
            while True:
                status, headers, reply = await self.answer(*await read_request(connection))
                body = json.dumps(reply)
                headers |= {"Content-Type": "application/json", "Content-Length": len(body)}
                lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
                connection.sendall(f"HTTP/1.1 {status} Status\r\n{lines}\r\n{body}".encode())


async def read_request(connection: socket.socket) -> tuple[bytes, float]:
    """Its body, and when the last of that arrived."""
    loop, request = asyncio.get_running_loop(), b""
    while True:
        readable = asyncio.Event()
        loop.add_reader(connection, readable.set)
        await readable.wait()
        loop.remove_reader(connection)
        data, notes, _, _ = connection.recvmsg(65536, 64)
        if not data:
            raise ConnectionError
        request += data
        head, ended, body = request.partition(b"\r\n\r\n")
        if ended and len(body) >= int(head.lower().partition(b"content-length:")[2].split()[0]):
            seconds, nanoseconds = struct.unpack("ll", notes[0][2])
            return body, seconds + nanoseconds / 1e9


async def main(kind: str) -> None:
    receiver, tasks = Receiver(kind), []
    server = socket.create_server(("127.0.0.1", 0))
    server.setsockopt(socket.SOL_SOCKET, SO_TIMESTAMPNS, 1)
    server.setblocking(False)
    print(server.getsockname()[1], flush=True)
    while True:
        connection, _ = await asyncio.get_running_loop().sock_accept(server)
        tasks.append(asyncio.create_task(receiver.serve(connection)))


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
