"""Google's own fake Pub/Sub, behind a REST front. It has no ordering and no exactly-once.

    def test_something(sandbox, pstest):
        orders = pstest.subscription(deadline=2)
        orders.send("one", "two")  # by REST; orders.publish(...) uses Google's npm client
        ...  # run Weir on orders.source; the fixture has put pstest.env in the sandbox
        assert len(orders) == 0 and orders.receive_counts() == [1, 1]
"""

import base64
import fcntl
import http.client
import itertools
import json
from pathlib import Path

import pytest

from harness import BUILD

HERE = Path(__file__).parent


def build_front(sandbox):
    source, program = HERE / "pstest_front.go", BUILD / "pstest_front"
    with open(BUILD / "pstest_front.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not program.exists() or program.stat().st_mtime < source.stat().st_mtime:
            sandbox.run("go", "build", "-o", program, source, timeout=600, env={
                "GO111MODULE": "off", "GOPATH": "/usr/share/gocode", "CGO_ENABLED": 0,
                "GOCACHE": BUILD / "go-cache"})
            program.touch()
    return program


def wire(body, attributes):
    data = body.encode() if isinstance(body, str) else body
    return {"data": base64.b64encode(data).decode(), "attributes": attributes or {}}


class Subscription:
    def __init__(self, server, name, deadline):
        self.server = server
        self.topic = f"projects/shop/topics/{name}"
        self.name = f"projects/shop/subscriptions/{name}"
        self.source = f"pubsub:{self.name}"
        self.ids = []
        server.call("PUT", f"/v1/{self.topic}", {})
        server.call("PUT", f"/v1/{self.name}",
                    {"topic": self.topic, "ackDeadlineSeconds": deadline})

    def send(self, *bodies, attributes=None):
        for first in range(0, len(bodies), 1000):
            messages = [wire(body, attributes) for body in bodies[first:first + 1000]]
            reply = self.server.call("POST", f"/v1/{self.topic}:publish", {"messages": messages})
            self.ids += reply["messageIds"]

    def publish(self, *messages):
        """Sends pairs of a body and its attributes with Google's npm client, by gRPC."""
        sandbox = self.server.sandbox
        done = sandbox.run(*sandbox.node(HERE / "pstest_publish.mjs"), self.topic,
                           input=json.dumps([wire(*message) for message in messages]),
                           env=self.server.grpc_env)
        self.ids += json.loads(done.stdout)

    def fates(self):
        """For each message, its Deliveries, its Acks, and the Deadlines that it was given."""
        return self.server.call("POST", "/fates", self.ids)

    def __len__(self):
        return sum(fate["Acks"] == 0 for fate in self.fates())

    def receive_counts(self):
        return [fate["Deliveries"] for fate in self.fates()]

    def count_hidden(self):
        """Those that were received, and neither acknowledged nor handed back as often."""
        return sum(not fate["Acks"] and fate["Deliveries"] > fate["Deadlines"].count(0)
                   for fate in self.fates())


class Pstest:
    def __init__(self, sandbox):
        self.sandbox = sandbox
        self.process = sandbox.start(build_front(sandbox))
        self.address, grpc = self.process.wait_for_output(r"^rest (\S+) grpc (\S+)\n").groups()
        self.env = {"PUBSUB_EMULATOR_HOST": self.address}
        self.grpc_env = {"PUBSUB_EMULATOR_HOST": f"127.0.0.1:{grpc.rpartition(':')[2]}"}
        self._numbers = itertools.count()

    def call(self, method, path, body):
        connection = http.client.HTTPConnection(self.address, timeout=60)
        try:
            connection.request(method, path, json.dumps(body))
            reply = connection.getresponse()
            text = reply.read()
        finally:
            connection.close()
        assert reply.status == 200, text
        return json.loads(text)

    def subscription(self, name=None, deadline=10):
        return Subscription(self, name or f"orders{next(self._numbers)}", deadline)


@pytest.fixture
def pstest(sandbox):
    server = Pstest(sandbox)
    sandbox.env.update(server.env)
    return server
