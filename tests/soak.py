#!/usr/bin/python3
"""Drains SQS into PostgreSQL under faults, and checks that each message took effect once.

Two consumers share the queue. One is killed again and again. The other lives through the whole
run, and its memory and descriptors must stay flat. Its credentials expire every minute.
"""

import argparse
import os
import random
import statistics
import sys
import tempfile
import time
from pathlib import Path

from harness import Sandbox
from servers.aws_identity import Identity
from servers.postgres import Postgres
from servers.sqs import (
    CHANGE, DELETE, RECEIVE, Raw, ScriptedSqs, cut_short, fail_entries, refuse, silence,
)

TICK = 0.1
MEMORY_SLACK = 2  # MiB
DESCRIPTOR_SLACK = 10  # kept-alive connections come and go


def footprint(process):
    pages = int(Path(f"/proc/{process.pid}/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") / 2**20, len(os.listdir(f"/proc/{process.pid}/fd"))


class Soak:
    def __init__(self, sandbox, sqs, identity, postgres, seed):
        self.sandbox, self.sqs, self.identity, self.postgres = sandbox, sqs, identity, postgres
        self.random = random.Random(seed)
        self.queue = sqs.queue("orders", visibility=10)
        self.database = postgres.create_database()
        self.database.execute("CREATE TABLE effects (number bigint)")
        identity.lifetime, sqs.guard = 60, identity.guard
        sandbox.env.update(sqs.env, AWS_ACCESS_KEY_ID=None, AWS_SECRET_ACCESS_KEY=None,
                           AWS_CONTAINER_CREDENTIALS_FULL_URI=f"{identity.url}/container")
        self.steady = self.start()
        self.steady.wait_until(sqs.open_polls, "a first poll")
        self.victim = self.start()
        self.samples = []
        self.faults = 0

    def start(self):
        return self.sandbox.start(
            "weir", "run", "--source", self.queue.source, "--store", self.database.url,
            "--sink", "sql:INSERT INTO effects VALUES ((CAST(:body AS json) ->> 'n')::bigint)",
            "--poll-time", "2s")

    def replace_victim(self):
        self.victim.kill()
        self.victim = self.start()

    def upset_sqs(self):
        action = self.random.choice([RECEIVE, DELETE, CHANGE])
        faults = [silence, cut_short, refuse("RequestThrottled", 403), refuse("InternalError", 500),
                  lambda call, serve: serve() and Raw(b"<html>")]
        if action != RECEIVE:
            faults.append(fail_entries("InternalError", False, lambda index: index % 2 == 0))
        self.sqs.script(action, self.random.choice(faults), times=self.random.randint(1, 3))

    def end_backends(self):
        self.database.execute("SELECT pg_terminate_backend(pid) FROM pg_stat_activity"
                              " WHERE datname = current_database() AND pid <> pg_backend_pid()")

    def upset(self):
        weights = {
            self.upset_sqs: 8,
            self.sqs.drop_connections: 2,
            self.queue.expire_leases: 2,
            self.replace_victim: 2,
            self.end_backends: 2,
            lambda: self.identity.script(503): 1,
            lambda: self.postgres.restart(crash=True): 1,
        }
        self.random.choices(list(weights), list(weights.values()))[0]()
        self.faults += 1

    def run(self, seconds, rate):
        began = time.monotonic()
        while (elapsed := time.monotonic() - began) < seconds:
            assert self.steady.running, self.steady
            assert self.victim.returncode in (None, 1), self.victim  # 1: it started in an outage
            numbers = range(len(self.queue.messages), int(elapsed * rate))
            self.queue.send(*(f'{{"n": {number}}}'.ljust(1024) for number in numbers))
            if self.random.random() < TICK / 3:
                self.upset()
            self.samples.append(footprint(self.steady))
            self.sqs.record.clear()
            time.sleep(TICK)
        self.steady.wait_until(lambda: len(self.queue) == 0, "the queue to be empty", 300)

    def judge(self):
        """Compares the second quarter of the run, when all is warm, with the last."""
        sent, quarter = len(self.queue.messages), len(self.samples) // 4
        ((rows, distinct),) = self.database.execute(
            "SELECT count(*), count(DISTINCT number) FROM effects")
        early, late = ([statistics.median(column) for column in zip(*part)]
                       for part in (self.samples[quarter:2 * quarter], self.samples[-quarter:]))
        print(f"{sent} sent, {sum(self.queue.receive_counts())} received, {self.faults} faults: "
              f"{sent - distinct} lost, {rows - distinct} repeated\n"
              f"memory {early[0]:.1f} then {late[0]:.1f} MiB; "
              f"descriptors {early[1]:.0f} then {late[1]:.0f}")
        return (sent == rows == distinct and late[0] <= early[0] + MEMORY_SLACK
                and late[1] <= early[1] + DESCRIPTOR_SLACK)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--rate", type=float, default=100, help="messages a second")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    with (tempfile.TemporaryDirectory(prefix="weir-") as folder, ScriptedSqs() as sqs,
          Identity() as identity, Postgres() as postgres):
        sandbox = Sandbox(Path(folder))
        try:
            soak = Soak(sandbox, sqs, identity, postgres, options.seed)
            soak.run(options.minutes * 60, options.rate)
            return 0 if soak.judge() else 1
        finally:
            sandbox.close()


if __name__ == "__main__":
    sys.exit(main())
