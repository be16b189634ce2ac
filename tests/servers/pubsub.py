"""A Pub/Sub that a test can script: deadlines, ordering, exactly-once, faults, and a record.

    def test_something(sandbox, pubsub):
        orders = pubsub.subscription("orders", deadline=2)
        orders.send("one", "two")
        pubsub.script(PULL, refuse("UNAVAILABLE"), times=2)
        ...  # run Weir on orders.source; the fixture has put pubsub.env in the sandbox
        assert orders.acked == ["one", "two"] and len(pubsub.calls(PULL)) > 2

A fault is a function (call, serve) that returns the reply: a dict for JSON, or an answer of
servers.web. Calling serve() does what Pub/Sub would, and returns its dict. Times are
time.monotonic().
"""

import base64
import itertools
import json
import threading
import time
import urllib.parse
from collections import defaultdict, deque
from dataclasses import dataclass, field

import pytest

from servers.web import HANG, Reply, WebServer

GET = "get"
PERMISSIONS = "testIamPermissions"
PULL = "pull"
ACK = "acknowledge"
MODIFY = "modifyAckDeadline"

PROJECT = "shop"
PUBLISH_TIME = "2026-01-02T03:04:05.678901234Z"
INVALID_ID = "PERMANENT_FAILURE_INVALID_ACK_ID"
TRY_AGAIN = "TRANSIENT_FAILURE_UNORDERED_ACK_ID"
STATUSES = {
    "INVALID_ARGUMENT": 400, "FAILED_PRECONDITION": 400, "UNAUTHENTICATED": 401,
    "PERMISSION_DENIED": 403, "NOT_FOUND": 404, "ABORTED": 409, "RESOURCE_EXHAUSTED": 429,
    "CANCELLED": 499, "INTERNAL": 500, "UNAVAILABLE": 503, "DEADLINE_EXCEEDED": 504,
}


class Failure(Exception):
    def __init__(self, status, message="refused", reason=None, metadata=None):
        super().__init__(status)
        error = {"code": STATUSES[status], "status": status, "message": message}
        if reason:
            error["details"] = [{"@type": "type.googleapis.com/google.rpc.ErrorInfo",
                                 "reason": reason, "metadata": metadata or {}}]
        self.reply = Reply(STATUSES[status], {"error": error})


def ids_failure(results, status="INVALID_ARGUMENT"):
    return Failure(status, "Some acknowledgement ids in the request were invalid.",
                   "EXACTLY_ONCE_ACKID_FAILURE", results)


@dataclass
class Call:
    action: str
    request: dict
    headers: dict  # names in lower case
    size: int
    began: float
    ended: float = None
    bodies: list = field(default_factory=list)  # of the messages that it brought or settled


@dataclass(eq=False)
class Message:
    id: str
    body: object  # text or bytes
    key: str
    attributes: dict
    spoil: dict  # members that replace the true ones in a reply
    receives: list = field(default_factory=list)  # when
    changes: list = field(default_factory=list)  # (when, seconds)
    ack_id: str = None
    visible_at: float = 0


class Subscription:
    def __init__(self, server, name, deadline, ordered, exactly_once, counts_attempts):
        self.server, self.deadline = server, deadline
        self.ordered, self.exactly_once = ordered, exactly_once
        self.counts_attempts = counts_attempts
        self.name = f"projects/{PROJECT}/subscriptions/{name}"
        self.source = f"pubsub:{self.name}"
        self.id_padding = 180
        self.settings = {
            "name": self.name, "topic": f"projects/{PROJECT}/topics/{name}", "pushConfig": {},
            "ackDeadlineSeconds": deadline, "enableMessageOrdering": ordered,
            "enableExactlyOnceDelivery": exactly_once,
        }
        self.messages = []  # all that were ever sent
        self.acked = []  # bodies, in order
        self.max_attempts = None
        self.dead = []  # bodies that went to the dead-letter topic
        self._left = {}  # by id, oldest first

    def add_dead_letter_topic(self, max_attempts):
        self.max_attempts, self.counts_attempts = max_attempts, True
        self.settings["deadLetterPolicy"] = {"deadLetterTopic": f"projects/{PROJECT}/topics/dead",
                                             "maxDeliveryAttempts": max_attempts}

    def send(self, *bodies, key=None, attributes=None, spoil=None):
        """Makes the bodies visible all at once, and returns their Messages."""
        with self.server.changed:
            first = len(self.messages)
            for number, body in enumerate(bodies, first):
                message = Message(str(9000 + number), body, key, attributes, spoil or {})
                self.messages.append(message)
                self._left[message.id] = message
            self.server.changed.notify_all()
            return self.messages[first:]

    def __len__(self):
        return len(self._left)

    def hidden(self):
        with self.server.changed:
            return [m.body for m in self._left.values() if m.visible_at > time.monotonic()]

    def receive_counts(self):
        return [len(message.receives) for message in self.messages]

    def expire_leases(self):
        with self.server.changed:
            for message in self._left.values():
                message.visible_at = 0
            self.server.changed.notify_all()

    def _take(self, most):
        now = time.monotonic()
        left = self._left.values()
        if self.max_attempts:
            spent = [m for m in left
                     if len(m.receives) >= self.max_attempts and m.visible_at <= now]
            self.dead += [self._left.pop(message.id).body for message in spent]
        busy = {m.key for m in left if m.key and m.visible_at > now} if self.ordered else ()
        visible = (m for m in left if m.visible_at <= now and m.key not in busy)
        taken, size = [], 0
        for message in itertools.islice(visible, min(most, 1000)):
            size += len(message.body)
            if taken and size > 10_000_000:
                break
            message.receives.append(now)
            message.ack_id = f"{message.id}/{len(message.receives)}/{'A' * self.id_padding}"
            message.visible_at = now + self.deadline
            taken.append(message)
        return taken

    def _describe(self, message):
        data = message.body.encode() if isinstance(message.body, str) else message.body
        inner = {"data": base64.b64encode(data).decode(), "attributes": message.attributes,
                 "messageId": message.id, "publishTime": PUBLISH_TIME, "orderingKey": message.key}
        outer = {"ackId": message.ack_id,
                 "message": {k: v for k, v in inner.items() if v} | message.spoil}
        return outer | ({"deliveryAttempt": len(message.receives)} if self.counts_attempts else {})

    def pull(self, call):
        if call.request.get("maxMessages", 0) < 1:
            raise Failure("INVALID_ARGUMENT", "max_messages must be positive")
        wait = min(float(call.headers.get("x-server-timeout", 60)), self.server.longest_pull)
        deadline = time.monotonic() + (0 if call.request.get("returnImmediately") else wait)
        while not (taken := self._take(call.request["maxMessages"])):
            left = deadline - time.monotonic()
            if left <= 0 or self.server.closed:
                return {}
            self.server.changed.wait(min(left, 0.05) if self._left else left)
        call.bodies += [message.body for message in taken]
        return {"receivedMessages": [self._describe(message) for message in taken]}

    def settle(self, call):
        seconds = call.request.get("ackDeadlineSeconds", 0)
        if not call.request.get("ackIds") or call.size > 524_288 or not 0 <= seconds <= 600:
            raise Failure("INVALID_ARGUMENT", "no ids, too many bytes, or a bad deadline")
        now, failed = time.monotonic(), {}
        for ack_id in call.request["ackIds"]:
            message = self._left.get(ack_id.partition("/")[0])
            current = message and message.ack_id == ack_id
            if self.exactly_once and message and not (current and message.visible_at > now):
                failed[ack_id] = INVALID_ID
            elif message and call.action == ACK:
                call.bodies.append(message.body)
                self.acked.append(self._left.pop(message.id).body)
            elif current:
                call.bodies.append(message.body)
                message.changes.append((now, seconds))
                message.visible_at = now + seconds
        self.server.changed.notify_all()
        if failed:
            raise ids_failure(failed)
        return {}


def refuse(status, message="refused", reason=None):
    def fault(call, serve):
        raise Failure(status, message, reason)

    return fault


def give(count):
    """Answers a pull with no more than that many messages, at once."""

    def fault(call, serve):
        asked = call.request
        call.request = {"maxMessages": min(count, asked["maxMessages"]), "returnImmediately": True}
        reply = serve() if count else {}
        call.request = asked
        return reply

    return fault


def silence(call, serve):
    """Takes the request, does nothing and never answers."""
    return HANG


def cut_short(call, serve):
    """Does the work, and loses the second half of the answer."""
    body = json.dumps(serve()).encode()
    return Reply(200, body[: len(body) // 2], length=len(body))


def fail_ids(results, status="INVALID_ARGUMENT"):
    """Fails the ids of the Messages that `results` maps to a word, and leaves the others undone."""

    def fault(call, serve):
        named = {message.ack_id: word for message, word in results.items()}
        raise ids_failure({i: named[i] for i in call.request["ackIds"] if i in named}, status)

    return fault


class Topic:
    def __init__(self, name):
        self.name = f"projects/{PROJECT}/topics/{name}"
        self.sink = f"pubsub:{self.name}"
        self.messages = []  # as they were published

    def bodies(self):
        return [base64.b64decode(message["data"]).decode() for message in list(self.messages)]

    def publish(self, call):
        messages = call.request["messages"]
        if len({message.get("orderingKey") for message in messages}) > 1:
            raise Failure("FAILED_PRECONDITION", "the messages have different ordering keys")
        self.messages += messages
        return {"messageIds": [str(len(self.messages) + n) for n in range(len(messages))]}


class ScriptedPubsub(WebServer):
    def __init__(self, tls=None):
        self.longest_pull = 60  # seconds, if the client does not ask for less
        self.guard = None  # sees every call first, and may raise a Failure
        self.changed = threading.Condition()
        self.closed = False
        self.record = []  # every call, in order of arrival
        self.subscriptions, self.topics = {}, {}
        self._faults = defaultdict(deque)
        self._standing = {}
        super().__init__(tls=tls)
        self.env = {"PUBSUB_EMULATOR_HOST": self.address}

    def __exit__(self, *_):
        with self.changed:
            self.closed = True
            self.changed.notify_all()
        super().__exit__()

    def subscription(self, name="orders", deadline=10, ordered=False, exactly_once=False,
                     counts_attempts=False):
        made = Subscription(self, name, deadline, ordered, exactly_once, counts_attempts)
        self.subscriptions[made.name] = made
        return made

    def topic(self, name="orders"):
        made = Topic(name)
        self.topics[made.name] = made
        return made

    def script(self, action, fault, times=1):
        """The next calls of that action meet the fault."""
        self._faults[action].extend([fault] * times)

    def always(self, action, fault):
        """All unscripted calls of that action meet the fault. None heals it."""
        self._standing[action] = fault

    def calls(self, action):
        return [call for call in list(self.record) if call.action == action]

    def asked(self):
        """How many messages each pull asked for."""
        return [call.request["maxMessages"] for call in self.calls(PULL)]

    def open_polls(self):
        return [call for call in self.calls(PULL) if call.ended is None]

    def _serve(self, name, call):
        if topic := self.topics.get(name):
            with self.changed:
                return topic.publish(call) if call.action == "publish" else {"name": name}
        subscription = self.subscriptions.get(name)
        if subscription is None:
            raise Failure("NOT_FOUND", f"Resource not found (resource={name.split('/')[-1]}).")
        if call.action == GET:
            return subscription.settings
        if call.action == PERMISSIONS:
            return {"permissions": call.request["permissions"]}
        with self.changed:
            return subscription.pull(call) if call.action == PULL else subscription.settle(call)

    def take(self, request):
        path = urllib.parse.unquote(request.target.partition("?")[0])
        name, _, action = path.removeprefix("/v1/").partition(":")
        assert request.method == ("POST" if action else "GET")
        call = Call(action or GET, request.json if action else {}, request.headers,
                    len(request.body), request.began)
        with self.changed:
            self.record.append(call)
            faults = self._faults[call.action]
            fault = faults.popleft() if faults else self._standing.get(call.action)
        try:
            if self.guard:
                self.guard(call)
            reply = (fault or (lambda _, serve: serve()))(call, lambda: self._serve(name, call))
        except Failure as failure:
            reply = failure.reply
        if reply is not HANG:
            call.ended = time.monotonic()
        return Reply(200, reply) if isinstance(reply, dict) else reply


@pytest.fixture
def pubsub(sandbox):
    with ScriptedPubsub() as server:
        sandbox.env.update(server.env)
        yield server
