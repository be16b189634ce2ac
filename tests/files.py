"""What the tests that consume a file share. The file is in.jsonl, and the store weir.db."""

import contextlib
import json
import sqlite3

INPUT = "in.jsonl"
QUICKLY = ("--backoff", "1ms")


def jsonl(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def numbered(count, first=1, **members):
    """Lines {"n": 1}, {"n": 2}... Each of `members` is a function of n."""
    return jsonl({"n": n, **{name: make(n) for name, make in members.items()}}
                 for n in range(first, first + count))


def numbers(lines):
    return [json.loads(line)["n"] for line in lines]


def append(sandbox, text, name=INPUT):
    with (sandbox.path / name).open("a") as file:
        file.write(text)


def start(sandbox, *words, command="run", **options):
    return sandbox.start("weir", *command.split(), "--source", INPUT, *words, **options)


def run(sandbox, *words, status=0, **options):
    return start(sandbox, *words, **options).wait(status)


def dead_letters(sandbox, *words):
    listed = run(sandbox, *words, command="dead list").stdout
    return [json.loads(line) for line in listed.splitlines()]


def position(sandbox, *words):
    segments = json.loads(run(sandbox, "--json", *words, command="status").stdout)["segments"]
    return segments[0]["position"] if segments else 0


def query(sandbox, statement, database="weir.db"):
    """Only reads, so that it leaves any recovery to Weir."""
    address = f"file:{sandbox.path / database}?mode=ro"
    with contextlib.closing(sqlite3.connect(address, uri=True, timeout=60)) as connection:
        return connection.execute(statement).fetchall()


def python(sandbox, name, body):
    """Writes a script, and returns the command that runs it."""
    sandbox.write(name, "import json, os, sys, time\n" + body)
    return f"/usr/bin/python3 -IS -u {name}"


def is_alive(pid):
    try:
        with open(f"/proc/{pid}/stat") as stat:
            return stat.read().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False
