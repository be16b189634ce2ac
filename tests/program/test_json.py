"""The JSON parser against Python's, seen through the keys and the verdicts of a file's lines."""

import base64
import json
import random
import re

import pytest

from servers.sqs import RECEIVE, Raw

# Those from U+1D800 on have low bits that look like a surrogate's.
CHARACTERS = ('ab u0:,[{~/\'"\\\0\1\b\f\n\r\t\x7f\xe9\xff\u2028\ud7ff\ue000\ufffd\uffff'
              "\U00010000\U0001f600\U0001d800\U0002d800\U0002dbff\U0002dc00\U0010dfff\U0010ffff")
WORKER = 'while read -r line; do printf "%s\\n" "$line" >> seen; echo ack; done'


class Number(str):
    """A number, as it was written."""


def load(text):
    def refuse(word):
        raise ValueError(word)

    return json.loads(text, parse_int=Number, parse_float=Number, parse_constant=refuse)


def typed(value):
    """For a comparison in which a number is not the string of its digits, and order counts."""
    if isinstance(value, dict):
        return [(name, typed(inner)) for name, inner in value.items()]
    return type(value), [typed(inner) for inner in value] if isinstance(value, list) else value


class Writer(random.Random):
    def characters(self):
        return "".join(self.choice(CHARACTERS) if self.random() < 0.9
                       else chr(self.randrange(0x10000, 0x110000))
                       for _ in range(self.randrange(5)))

    def spell(self, character):
        units = character.encode("utf-16-be").hex(" ", 2)
        escaped = "".join(f"\\u{unit}" for unit in self.choice([units, units.upper()]).split())
        return self.choice([escaped, json.dumps(character, ensure_ascii=False)[1:-1]])

    def string(self, text=None):
        return '"' + "".join(map(self.spell, self.characters() if text is None else text)) + '"'

    def number(self):
        whole = self.choice([0, 7, 2**53, 2**63, 2**64, self.getrandbits(self.randrange(1, 200))])
        return (self.choice(["", "-"]) + str(abs(whole + self.randrange(-1, 2)))
                + self.choice(["", "", "", ".0", ".10", ".1234567890123456789012"])
                + self.choice(["", "", "", "e0", "e00", "E0", "e+0", "e10", "E-07", "e999"]))

    def value(self, depth=0):
        kind = self.randrange(5 if depth < 3 else 3)
        if kind < 3:
            return [self.string(), self.number(), self.choice(["true", "false", "[null]"])][kind]
        values = [self.value(depth + 1) for _ in range(self.randrange(4))]
        if kind == 3:
            return "[" + ", ".join(values) + "]"
        colon = self.choice([":", " :\t"])
        return "{" + ",".join(self.string() + colon + value for value in values) + "}"

    def spoil(self, text):
        at = self.randrange(len(text))
        return text[:at] + self.choice(["", *"\"\\'0-+.eEu,:[]{} \t\fN/"]) + text[at + 1:]


def keys_of(sandbox, lines, pointer="/k", status=0):
    """The key of each line that is delivered."""
    sandbox.write("in.jsonl", "".join(f"{line}\n" for line in lines))
    sandbox.run("weir", "run", "--source", "in.jsonl", "--sink", f"pipe:{WORKER}", "--key", pointer,
                "--concurrency", 1, "--order", "none", status=status)
    seen = map(json.loads, sandbox.lines("seen"))
    return {request["body"]: request["key"] if "key" in request
            else base64.b64decode(request["key_base64"]) for request in seen}


@pytest.mark.asan
def test_every_name_string_and_number_comes_out_as_it_went_in(sandbox):
    writer = Writer(1)
    name = "a/~\U0002d800"
    lines = [f"{{{writer.string(name)}: {writer.value()}, {writer.string(name + chr(0))}: 0}}"
             for _ in range(1500)]
    keys = keys_of(sandbox, lines, "/a~1~0\U0002d800")
    for line in lines:
        expected = load(line)[name]
        if isinstance(expected, str):
            assert keys[line] == expected, line
        else:
            assert typed(load(keys[line])) == typed(expected), line


@pytest.mark.asan
def test_a_spoiled_line_is_delivered_only_if_python_reads_it(sandbox):
    def is_json(line):
        try:
            return bool(load(line))
        except ValueError:
            return False

    writer = Writer(2)
    lines = ["[0]", "[1]"] + [f"[{writer.spoil(writer.value())}, 0]" for _ in range(1500)]
    assert set(keys_of(sandbox, lines, status=3)) == set(filter(is_json, lines))


def test_half_a_surrogate_pair_spoils_nothing_beside_it(sandbox):
    pieces = ["\\ud800", "\\udc00", "\\ud876", "\\n", "\\u0041", "a"]
    lines = [f'{{"k": "{a}{b}{c}"}}' for a in pieces for b in pieces for c in pieces]
    assert keys_of(sandbox, lines) == {
        line: re.sub("[\ud800-\udfff]", "\ufffd", json.loads(line)["k"]) for line in lines}


def errors_of(sandbox, *lines):
    keys_of(sandbox, ["{}", "{}", *lines], status=3)
    listed = sandbox.run("weir", "dead", "list", *sandbox.processes[-1].argv[2:6]).stdout
    return [json.loads(letter)["error"] for letter in listed.splitlines()]


def test_what_python_writes_beyond_json_is_named(sandbox):
    nan, infinity, quotes, comma = errors_of(
        sandbox, json.dumps({"a": float("nan")}), json.dumps([float("-inf")]), str({"a": 1}),
        "[-0, 1e0,]")
    assert "NaN at byte 7" in nan and "write null" in nan
    assert "Infinity at byte 2" in infinity and "a single quote" in quotes
    assert "at byte 10" in comma


def test_a_line_of_too_many_values_is_refused_before_a_tree_is_built(sandbox):
    (error,) = errors_of(sandbox, json.dumps([{}] * 100_001), json.dumps([{}] * 500_001))
    assert "more than 500000 values" in error


@pytest.mark.parametrize("status", [200, 500])
def test_a_reply_of_millions_of_values_is_refused_in_little_memory(sandbox, sqs, status):
    queue = sqs.queue()
    queue.send("one")
    reply = Raw(b'{"Messages":[' + b"{}," * 3_000_000 + b"{}]}", status)
    sqs.script(RECEIVE, lambda call, serve: reply)
    weir = sandbox.start("weir", "run", "--source", queue.source, "--sink", "stdout")
    weir.wait_until(lambda: queue.deleted)
    assert ("more than 100000 objects" if status == 200 else "HTTP status 500") in weir.stderr
    with open(f"/proc/{weir.pid}/status") as figures:
        assert int(re.search(r"VmHWM:\s*(\d+) kB", figures.read())[1]) < 200 * 1024


def test_an_sqs_body_keeps_every_character_and_so_its_digest(sandbox, sqs):
    queue = sqs.queue()
    queue.send(CHARACTERS, attributes={"a": "\U0002d800"})
    weir = sandbox.start("weir", "run", "--source", queue.source, "--sink", f"pipe:{WORKER}")
    weir.wait_until(lambda: queue.deleted or queue.messages[0].changes)
    (request,) = map(json.loads, sandbox.lines("seen"))
    assert (request["body"], request["attributes"]) == (CHARACTERS, {"a": "\U0002d800"})
