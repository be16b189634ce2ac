"""Three processes that share a log, and the misfortunes that must not change what they deliver.

An event is {"version": N, "amount": N}, keyed by account. Each account's versions count from 1.
FLEET_SEED and FLEET_ROUNDS choose another run, or a longer one.
"""

import collections
import json
import os
import random
import signal
import threading
import time

from harness import wait_until
from servers.web import Reply

SEED = int(os.environ.get("FLEET_SEED", 1))
ROUNDS = int(os.environ.get("FLEET_ROUNDS", 1))

SETUP = """CREATE TABLE IF NOT EXISTS totals (
    account text PRIMARY KEY, total bigint, events bigint, version bigint, misordered bigint)"""

PROJECTION = """INSERT INTO totals AS old
    SELECT :key, amount, 1, version, (version <> 1)::int
    FROM json_to_record(CAST(:body AS json)) AS event (amount bigint, version bigint)
    ON CONFLICT (account) DO UPDATE SET
        total = old.total + excluded.total, events = old.events + 1, version = excluded.version,
        misordered = old.misordered + (excluded.version <> old.version + 1)::int"""


class Fleet:
    """`options` name the source and whatever it needs. `database` gets the projection."""

    WRITTEN_TABLE = "totals"

    def __init__(self, sandbox, database, options, size=3, name="totals"):
        self.sandbox, self.database = sandbox, database
        self.options = [*options, "--store", database.url, "--name", name, "--claim-timeout", "1s",
                        *self.open_sink()]
        self.random = random.Random(SEED)
        self.suffered = collections.Counter()
        self.members = [self.join() for _ in range(size)]

    def open_sink(self):
        """Returns its options."""
        self.database.execute(SETUP)
        return ["--setup", SETUP, "--sink", f"sql:{PROJECTION}", "--backoff", "50ms..500ms"]

    def join(self):
        return self.sandbox.start("weir", "run", *self.options)

    def command(self, *words):
        return self.sandbox.run("weir", *words, *self.options)

    def segments(self):
        time.sleep(0.1)  # it is polled, and each call starts a process and two backends
        return json.loads(self.command("status", "--json").stdout)["segments"]

    def owners(self):
        return {int(s["owner"].partition("@")[0]) for s in self.segments() if s["owner"]}

    def applied(self):
        return self.database.value("SELECT coalesce(sum(events), 0) FROM totals")

    def wait_until(self, condition, what):
        def check():
            for member in self.members:
                assert member.running, f"a member ended by itself\n{member}"
            return condition()
        return wait_until(check, what)

    def wait_for_progress(self):
        before = self.applied()
        self.wait_until(lambda: self.applied() > before, "more events to take effect")

    def wait_for_everyone(self):
        pids = {member.pid for member in self.members}
        self.wait_until(lambda: self.owners() == pids, "every member to own a segment")

    def _replace(self, end):
        self.wait_for_everyone()
        end(self.members.pop(self.random.randrange(len(self.members))))
        self.members.append(self.join())

    def kill(self):
        self._replace(lambda member: member.kill())

    def leave(self):
        self._replace(lambda member: member.stop())

    def freeze(self):
        """Stops a member until others have taken its segments and moved on. Half of the time it is
        stopped inside a transaction, whose row locks stand in the next owner's way."""
        self.wait_for_everyone()
        victim = self.random.choice(self.members)
        if self.suffered["freeze"] % 2:
            victim.signal(signal.SIGSTOP)
        else:
            connection = self.database.connect(autocommit=False)
            connection.cursor().execute(f"LOCK {self.WRITTEN_TABLE}")
            time.sleep(0.2)
            victim.signal(signal.SIGSTOP)
            connection.close()
        others = {member.pid for member in self.members} - {victim.pid}
        self.wait_until(lambda: self.owners() == others
                        and all(segment["owner"] for segment in self.segments()), "a takeover")
        self.wait_for_progress()
        victim.signal(signal.SIGCONT)

    def split(self):
        self.command("split", self.random.choice(self.segments())["id"])

    def merge(self):
        ranges = {(segment["id"], segment["mask"]) for segment in self.segments()}
        halves = [id for id, mask in sorted(ranges) if (id ^ (mask + 1) // 2, mask) in ranges]
        self.command("merge", self.random.choice(halves))

    def restart_database(self, crash=False):
        self.wait_for_everyone()
        self.database.server.restart(crash)

    def crash_database(self):
        self.restart_database(crash=True)

    def suffer(self, misfortunes, after_each=lambda: None):
        """Each round, every one of these methods strikes, in an order that the seed decides."""
        for _ in range(ROUNDS):
            for misfortune in self.random.sample(misfortunes, len(misfortunes)):
                self.wait_for_progress()
                time.sleep(self.random.uniform(0, 0.2))
                getattr(self, misfortune)()
                self.suffered[misfortune] += 1
                after_each()

    def assert_exact(self, expected, has_caught_up=None):
        """`expected` maps each account to its total and its count of events. With
        `has_caught_up`, a lost event fails the test at once and not at a deadline."""
        count = sum(events for _, events in expected.values())
        self.wait_until(has_caught_up or (lambda: self.applied() >= count), "the log's end")
        for member in self.members:
            member.stop()
        rows = self.database.execute("SELECT account, total, events, misordered FROM totals")
        found = {account: tuple(rest) for account, *rest in rows}
        wrong = [account for account in {*found, *expected}
                 if found.get(account) != (*expected.get(account, ()), 0)]
        story = f"seed {SEED}: {self.applied()} of {count} events after {dict(self.suffered)}"
        assert not wrong, (
            f"{story}; {len(wrong)} accounts are wrong: {wrong[0]} has (total, events, misordered) "
            f"{found.get(wrong[0])}, not {expected.get(wrong[0])}")
        assert self.command("dead", "list").stdout == ""
        print(story)


class WebhookFleet(Fleet):
    """Posts the events to a receiver, at which some accounts are slow, and some fail or are
    throttled in spells. Memory is small, so their events wait in the store."""

    WRITTEN_TABLE = "weir_waits"

    def __init__(self, sandbox, database, options, receiver):
        self.receiver = receiver
        self.healed = False
        self.lock = threading.Lock()
        self.versions = collections.defaultdict(list)  # by account, in order of first success
        self.repeats = 0
        self.waiting_seen = []  # a count before each misfortune
        receiver.answer = self.answer
        super().__init__(sandbox, database, options, name="webhooks")

    def open_sink(self):
        return ["--sink", self.receiver.url, "--max-bytes", "48KiB", "--key-rate", "1000/s",
                "--backoff", "100ms..2s", "--attempts", 1000000]

    def answer(self, request):
        account, version = request.headers["weir-key"], request.json["version"]
        kind = None if self.healed else int(account) % 20
        in_spell = (time.monotonic() + int(account) / 7) % 8 < 5
        if kind == 0:
            time.sleep(0.7)
        elif kind == 1 and in_spell:
            return 500
        elif kind == 2 and in_spell:
            return Reply(429, headers={"Retry-After": 3})
        with self.lock:
            if version in self.versions[account]:
                self.repeats += 1
            else:
                self.versions[account].append(version)
        return 200

    def applied(self):
        with self.lock:
            return sum(map(len, self.versions.values()))

    def waiting(self):
        return self.database.value("SELECT count(*) FROM weir_waits")

    def wait_for_progress(self):
        super().wait_for_progress()
        if not self.healed:
            self.waiting_seen.append(self.wait_until(self.waiting, "events to wait in the store"))

    def assert_in_order(self, expected, has_caught_up):
        """`expected` maps each account to its count of events."""
        self.healed = True
        self.wait_until(lambda: has_caught_up() and not self.waiting(), "the last event")
        for member in self.members:
            member.stop()
        story = (f"seed {SEED}: {self.applied()} of {sum(expected.values())} events and "
                 f"{self.repeats} repeats after {dict(self.suffered)}, with up to "
                 f"{max(self.waiting_seen)} waiting")
        for account in {*self.versions, *expected}:
            assert self.versions[account] == list(range(1, expected.get(account, 0) + 1)), (
                f"{story}; account {account}")
        assert self.command("dead", "list").stdout == ""
        print(story)
