"""Three processes that keep one projection, and the misfortunes that must not change it.

An event is {"version": N, "amount": N}, keyed by account. Each account's versions count from 1.
FLEET_SEED and FLEET_ROUNDS choose another run, or a longer one.
"""

import collections
import json
import os
import random
import signal
import time

from harness import wait_until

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

    def __init__(self, sandbox, database, options, size=3, name="totals"):
        self.sandbox, self.database = sandbox, database
        self.options = [*options, "--store", database.url, "--name", name, "--setup", SETUP,
                        "--sink", f"sql:{PROJECTION}", "--claim-timeout", "1s",
                        "--backoff", "50ms..500ms"]
        self.random = random.Random(SEED)
        self.suffered = collections.Counter()
        database.execute(SETUP)
        self.members = [self.join() for _ in range(size)]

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
            connection.cursor().execute("LOCK totals")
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
