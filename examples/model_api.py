#!/usr/bin/python3
"""A stand-in for a model API, on this machine: it calls a text positive, negative or neutral.

POST /v1/chat/completions takes any bearer token. Like a real one it limits both requests and
tokens, reports those limits in headers, and answers 429 beyond them. GET /usage counts its answers.
"""

import argparse
import json
import re
import threading
import time
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

GOOD = {"good", "great", "love", "quick", "perfect"}
BAD = {"bad", "broken", "late", "never", "slow"}
MAX_PROMPT_TOKENS = 500
THINKING_SECONDS = 0.02


class Limit:
    """A bucket that fills at `size` in a period."""

    def __init__(self, size: int, period: float) -> None:
        self.size, self.rate = size, size / period
        self.level, self.filled_at = float(size), time.monotonic()

    def wait_for(self, amount: int) -> float:
        now = time.monotonic()
        self.level = min(self.size, self.level + (now - self.filled_at) * self.rate)
        self.filled_at = now
        return max(0, amount - self.level) / self.rate


class Api(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, options: argparse.Namespace) -> None:
        super().__init__(("127.0.0.1", options.port), Handler)
        self.limits = {"requests": Limit(options.requests, options.period),
                       "tokens": Limit(options.tokens, options.period)}
        self.usage = Counter(answered=0, refused=0)
        self.lock = threading.Lock()

    def charge(self, tokens: int) -> dict[str, str]:
        """Returns the reply's headers, which have a retry-after if the request is refused."""
        costs = {"requests": 1, "tokens": tokens}
        with self.lock:
            wait = max(limit.wait_for(costs[name]) for name, limit in self.limits.items())
            headers = {"retry-after": f"{wait:.3f}"} if wait else {}
            self.usage["refused" if wait else "answered"] += 1
            for name, limit in self.limits.items():
                limit.level -= 0 if wait else costs[name]
                until_full = (limit.size - limit.level) / limit.rate
                headers[f"x-ratelimit-limit-{name}"] = str(limit.size)
                headers[f"x-ratelimit-remaining-{name}"] = str(int(limit.level))
                headers[f"x-ratelimit-reset-{name}"] = f"{until_full:.3f}s"
        return headers


def classify(words: list[str]) -> str:
    score = len(GOOD.intersection(words)) - len(BAD.intersection(words))
    return "positive" if score > 0 else "negative" if score < 0 else "neutral"


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Api

    def reply(self, status: int, body: object, headers: dict[str, str] | None = None) -> None:
        text = json.dumps(body, indent=2).encode() + b"\n"
        self.send_response(status)
        for name, value in {"content-type": "application/json", "content-length": str(len(text)),
                            **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(text)

    def refuse(self, status: int, code: str, headers: dict[str, str] | None = None) -> None:
        self.reply(status, {"error": {"code": code}}, headers)

    def do_GET(self) -> None:
        self.reply(200, self.server.usage)

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        if self.path != "/v1/chat/completions":
            return self.refuse(404, "unknown_url")
        if not self.headers.get("authorization", "").startswith("Bearer "):
            return self.refuse(401, "invalid_api_key")
        try:
            words = re.findall(r"\w+", json.loads(body)["messages"][-1]["content"].lower())
        except (ValueError, LookupError, TypeError, AttributeError):
            return self.refuse(400, "invalid_request")
        if len(words) > MAX_PROMPT_TOKENS:
            return self.refuse(400, "context_length_exceeded")
        headers = self.server.charge(len(words) + 1)
        if "retry-after" in headers:
            return self.refuse(429, "rate_limit_exceeded", headers)
        time.sleep(THINKING_SECONDS)
        self.reply(200, {"choices": [{"message": {"content": classify(words)}}],
                         "usage": {"total_tokens": len(words) + 1}}, headers)

    def handle(self) -> None:
        try:
            super().handle()
        except ConnectionError:
            pass  # a client may be killed

    def log_message(self, format: str, *arguments: object) -> None:
        pass


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=8080, help="0 for any that is free")
    parser.add_argument("--requests", type=int, default=500, help="the most in a period")
    parser.add_argument("--tokens", type=int, default=200000, help="the most in a period")
    parser.add_argument("--period", type=float, default=60, help="in seconds")
    api = Api(parser.parse_args())
    print(f"http://127.0.0.1:{api.server_port}", flush=True)
    api.serve_forever()
