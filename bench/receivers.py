"""Receivers that allow 20 requests a second: with the limit set, announced, and unknown."""

from __future__ import annotations

import random
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from harness import TOOLS, Process, Sandbox, free_port, is_listening
from limited_receiver import NOISE, RATE, SLOTS, TOKEN_RATE
from rig import Bench

HERE = Path(__file__).resolve().parent
BODY = '{"model": "m", "messages": [{"role": "user", "content": "Classify: {{/text}}"}]}'

# Seconds to settle, and the seconds' worth of requests that are then timed.
SPAN, SHORT_SPAN = (60, 60), (20, 30)
OVERTIME = 1.2

NGINX = """
daemon off; master_process off; pid {port}.pid; error_log stderr crit;
events {{}}
http {{
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .;
    uwsgi_temp_path .; scgi_temp_path .;
    log_format brief "$msec $status 0";
    limit_req_zone $server_port zone=all:32k rate={rate}r/s;
    server {{
        listen 127.0.0.1:{port}; access_log {port}.log brief; keepalive_requests 100000;
        location / {{ limit_req zone=all {burst}; try_files /none @answer; }}
        location @answer {{ default_type application/json; return 200 '{{"choices": []}}'; }}
    }}
}}
"""


@dataclass
class Receiver:
    process: Process
    port: int
    read: Callable[[], list[str]]  # a line for each request: its time, status and tokens


def start_receiver(sandbox: Sandbox, kind: str) -> Receiver:
    if kind.startswith("nginx"):
        port = free_port()
        text = NGINX.format(port=port, rate=RATE, burst=kind.removeprefix("nginx"))
        path = sandbox.write(f"{port}.conf", text)
        nginx = sandbox.start("nginx", "-p", sandbox.path, "-c", path)
        nginx.wait_until(lambda: is_listening(port), "nginx to listen")
        return Receiver(nginx, port, lambda: sandbox.lines(f"{port}.log"))
    if kind == "express":
        process = sandbox.start(*sandbox.node(HERE / "peers/express_limit.mjs"))
    else:
        process = sandbox.start(sys.executable, HERE / "limited_receiver.py", kind)
    return Receiver(process, int(process.wait_for_output(r"\A(\d+)\n")[1]),
                    lambda: process.stdout.split("\n")[1:-1])


@dataclass
class Row:
    name: str
    kind: str
    weir: Sequence[object] | None  # what sets the limit, where anything can
    script: Sequence[object] | None
    announces: bool = True
    allows_burst: bool = True
    always: Sequence[object] = ()


EVENLY = ["--requests", 1, "--period", 1 / RATE]
A_SECOND = ["--requests", RATE, "--period", 1]
QUOTA = ["--rate", f"{10 * RATE}/10s quota"]
NO_BURST = ["--rate", "19/s burst 1"]

ROWS = [
    Row("bucket", "bucket", ["--rate", f"{RATE}/s"], A_SECOND),
    Row("no burst", "no-burst", NO_BURST, EVENLY, allows_burst=False),
    Row("fixed window", "fixed", QUOTA, EVENLY),
    Row("sliding window", "sliding", QUOTA, EVENLY),
    Row("requests with tokens", "tokens",
        ["--rate", f"{2 * RATE}/s and {TOKEN_RATE}/s burst {TOKEN_RATE} "
                   "cost result:/usage/total_tokens"],
        ["--requests", 2 * RATE, "--tokens", TOKEN_RATE, "--period", 1]),
    Row("load shedder", "shedder", ["--concurrency", SLOTS], ["--concurrency", SLOTS]),
    Row("a limit that changes", "changing", None, None),
    Row("10% refused at random", "random", ["--rate", f"{RATE}/s", "--concurrency", 10],
        [*A_SECOND, "--concurrency", 10], announces=False, always=["--concurrency", SLOTS]),
    Row("nginx limit_req", "nginx", NO_BURST, EVENLY, announces=False, allows_burst=False),
    Row("nginx limit_req, burst", f"nginx burst={RATE} nodelay", ["--rate", f"{RATE}/s"], A_SECOND,
        announces=False),
    Row("express-rate-limit", "express", QUOTA, EVENLY),
]


@dataclass
class Trial:
    row: Row
    mode: str
    options: Sequence[object]


def share_used(worths: list[tuple[float, float]], seconds: int) -> float:
    """`worths` has each accepted request's time, and the seconds of the limit that it used. Timing
    whole windows' worth of them does not depend on where in a window the span begins."""
    total = 0.0
    for at, worth in worths:
        if total > seconds - 1e-6:
            return total / (at - worths[0][0])
        total += worth
    return total / (seconds * OVERTIME)


def shares(trial: Trial, lines: list[str], span: tuple[int, int]) -> tuple[float, float]:
    """The percentages of the limit used, and of requests refused. A limit that is known has no time
    to settle, so then every refusal counts."""
    requests = sorted(tuple(map(float, line.split())) for line in lines)
    settle, seconds = span
    settled = [request for request in requests
               if 0 <= request[0] - requests[0][0] - settle < seconds * OVERTIME]
    rate = RATE * (1 - NOISE if (trial.row.kind, trial.mode) == ("random", "set") else 1)
    worths = [(at, tokens / TOKEN_RATE if trial.row.kind == "tokens" else 1 / rate)
              for at, status, tokens in settled if status == 200]
    counted = settled if trial.mode == "unknown" else requests
    refused = sum(status not in (0, 200) for _, status, _ in counted)
    return 100 * share_used(worths, seconds), 100 * refused / max(len(counted), 1)


def side_by_side(sandbox: Sandbox, trials: list[Trial], span: tuple[int, int],
                 command: Callable[[int], list[object]]) -> list[tuple[float, float]]:
    """Each trial has a receiver of its own."""
    receivers = [start_receiver(sandbox, trial.row.kind) for trial in trials]
    clients = []
    for trial, receiver in zip(trials, receivers):
        clients.append(sandbox.start(*command(receiver.port), *trial.row.always, *trial.options))
        clients[-1].wait_until(receiver.read, "a first request")
    time.sleep(span[0] + span[1] * OVERTIME)
    assert all(client.running for client in clients), clients
    for process in clients + [receiver.process for receiver in receivers]:
        process.kill()
    return [shares(trial, receiver.read(), span) for trial, receiver in zip(trials, receivers)]


def weir_command(port: int) -> list[object]:
    return ["weir", "run", "--source", "rows.csv", "--store", f"sqlite:{port}.db", "--body", BODY,
            "--sink", f"http://127.0.0.1:{port}/v1/chat/completions"]


def script_command(port: int) -> list[object]:
    return [TOOLS / "python-peers/bin/python", HERE / "peers/openai_export.py", port, "rows.csv",
            f"{port}.jsonl"]


def run(bench: Bench) -> None:
    lengths = random.Random(1).choices(range(300, 3500), k=5000)  # about 500 tokens a row
    bench.sandbox.write("rows.csv", "id,text\n" + "".join(f"{number},{'x' * length}\n"
                                                          for number, length in enumerate(lengths)))
    ours, theirs = [], []
    for row in ROWS:
        if row.weir and row.script:
            ours.append(Trial(row, "set", row.weir))
            theirs.append(Trial(row, "set", row.script))
        if row.announces:
            ours.append(Trial(row, "announced", ["--rate-headers"]))
        ours.append(Trial(row, "unknown", []))
        theirs.append(Trial(row, "unknown", []))

    # These depend on milliseconds, which the others' bursts would disturb.
    delicate = [trial for trial in ours if trial.row.kind in ("no-burst", "nginx", "shedder")]
    sturdy = [trial for trial in ours if trial not in delicate]
    results = side_by_side(bench.sandbox, sturdy, SHORT_SPAN if bench.quick else SPAN, weir_command)
    results += side_by_side(bench.sandbox, delicate, SHORT_SPAN, weir_command)
    peers = [] if bench.quick else side_by_side(bench.sandbox, theirs, SHORT_SPAN, script_command)
    beside = {(trial.row.name, trial.mode): [f"the asyncio script {share:.1f}" for share in peer]
              for trial, peer in zip(theirs, peers)}
    for trial, (used, refused) in zip(sturdy + delicate, results):
        least, most = (90, 3) if trial.mode == "unknown" else (
            (97, 0.1) if trial.row.allows_burst else (90, 1))
        details = beside.get((trial.row.name, trial.mode), ["", ""])
        what = f"{trial.row.name}, {trial.mode}"
        bench.figure(f"{what}: used", used, "%", at_least=least, detail=details[0])
        bench.figure(f"{what}: refused", refused, "%", at_most=most, detail=details[1])
