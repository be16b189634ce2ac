"""A store with no engine before it. A message is a dict, as `message` makes it."""

import base64
import json
import subprocess

import pytest

from harness import built

SHAPES = ["queue", "file", "table", "topic"]
DEAD, WAITING, BEHIND, RUNNING, DELIVERED = range(5)
HOUR = 3_600_000


def message(name, how=BEHIND, **members):
    """The first letter of its name is its key, and the rest its position."""
    return {"id": name, "key": name[0], "body": name, "at": int(name[1:]), "as": how,
            "ordered": True, **members}


def queue_of(key, count, **first):
    """A waiting message, and the rest of its key's behind it."""
    behind = [message(f"{key}{n}", group=first.get("group", 0)) for n in range(2, count + 1)]
    return [message(f"{key}1", WAITING, **first), *behind]


def names(messages):
    return [each["id"] for each in messages]


def section(high, segment=0, mask=0):
    """Done marks: every message of that range is finished up to `high`, which is below 64."""
    return bytes([1, segment, mask, 2 * high, 2 * high, 0, 0])


def marks_of(claim):
    return base64.b64decode(claim["stored_marks"])


class StorePort:
    def __init__(self, sandbox, url, *options, shape="file", name="job", room=1 << 30):
        self.process = sandbox.start(built("store_port"), SHAPES.index(shape), room, "store", url,
                                     "name", name, "sink", "stdout", *options,
                                     stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        opened = self._answer()
        assert not opened["error"]
        self.lease = opened["lease"]  # 0 if it keeps no waits

    def _answer(self):
        return json.loads(self.process.popen.stdout.readline())

    def ask(self, job, expected="done", **members):
        if "marks" in members:
            members["marks"] = base64.b64encode(members["marks"]).decode()
        self.process.popen.stdin.write(json.dumps({**members, "do": job}).encode() + b"\n")
        self.process.popen.stdin.flush()
        reply = self._answer()
        assert reply["outcome"] == expected, reply["error"]
        return reply

    def claim(self, **members):
        """Its members are also those of a write under that claim."""
        return self.ask("claim", **members)

    def advance(self, claim, to, **members):
        self.ask("write", **claim, to=to, **members)

    def write(self, *messages, **members):
        return self.ask("write", messages=messages, **members)["results"]

    def behind(self, *messages, **members):
        return self.ask("look_up", messages=messages, **members)["behind"]

    def fetch(self, **members):
        return self.ask("fetch", **members)["messages"]

    def ack(self, messages):
        return self.ask("settle", kind=0, messages=messages)["results"]

    def renew(self, messages, delay):
        return self.ask("settle", kind=1,
                        messages=[{**each, "delay": delay} for each in messages])["results"]

    def nack(self, messages, **wait):
        return self.ask("settle", kind=2,
                        messages=[{**each, **wait} for each in messages])["results"]

    def drain(self):
        """Acknowledges all that is due, and gives their ids."""
        taken = []
        while True:
            reply = self.ask("fetch")
            if reply["messages"]:
                taken += names(reply["messages"])
                self.ack(reply["messages"])
            elif reply["next_due"] != 0:
                return taken

    def waiting(self):
        return self.ask("fetch", max_messages=0)["waiting"]

    def close(self):
        if self.process.running:
            self.process.popen.stdin.close()
            self.process.wait()


@pytest.fixture
def open_store(sandbox, db):
    """Opens StorePorts on `db`, and checks at the end that each closes cleanly."""
    opened = []

    def open_port(*options, url=db.url, **how):
        opened.append(StorePort(sandbox, url, *options, **how))
        return opened[-1]

    yield open_port
    for each in opened:
        each.close()


def states(db):
    """The state of each stored message by its id, oldest first."""
    rows = db.execute("SELECT id, state FROM weir_letters ORDER BY number")
    return {bytes(name).decode(): state for name, state in rows}


def assert_nothing_is_left(db):
    for table in ("waits", "wait_queues", "wait_groups"):
        assert db.value(f"SELECT count(*) FROM weir_{table}") == 0
    assert db.execute("SELECT waiting, waiting_bytes FROM weir_wait_totals") == [(0, 0)]
