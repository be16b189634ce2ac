"""The instructions that a healthy message costs, against release 1.0.0."""

import json
import re
from pathlib import Path

from harness import built
from old_release import old_program
from rig import Bench

SETUP = "CREATE TABLE calls (key, body)"
FLOWS = {
    "lines to standard output": ["--format", "lines"],
    "JSON with a key to standard output": ["--key", "/key"],
    "JSON with a key into SQLite": ["--key", "/key", "--setup", SETUP,
                                    "--sink", "sql:INSERT INTO calls VALUES (:key, :body)"],
}


def count(bench: Bench, program: Path, lines: int, options: list[str]) -> int:
    run_number = len(bench.sandbox.processes)
    bench.sandbox.write("calls.jsonl", "".join(
        json.dumps({"key": f"c{n % 1000}", "n": n, "note": "x" * 180}) + "\n"
        for n in range(lines)))
    bench.measure("/usr/bin/valgrind", "--tool=callgrind", "--callgrind-out-file=profile", program,
                  "run", "--source", "calls.jsonl", "--name", "calls",
                  "--store", f"sqlite:{run_number}.db", *options)
    summary = re.search(r"^summary: (\d+)", (bench.sandbox.path / "profile").read_text(), re.M)
    assert summary
    return int(summary[1])


def per_message(bench: Bench, program: Path, options: list[str]) -> float:
    """The difference between two runs leaves out the cost of starting."""
    few, many = bench.size(10000), bench.size(40000)
    extra = count(bench, program, many, options) - count(bench, program, few, options)
    return extra / (many - few)


def run(bench: Bench) -> None:
    old = old_program("weir-optimised", "-O2 -DNDEBUG")
    for flow, options in FLOWS.items():
        bench.ratio(flow, per_message(bench, built("weir"), options),
                    per_message(bench, old, options), "instructions", at_most=1.05)
