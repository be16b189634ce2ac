"""An SQS that a test can script: real leases and FIFO groups, faults on demand, and a record.

    def test_something(sandbox, sqs):
        queue = sqs.queue("orders", visibility=2)
        queue.send("one", "two")
        sqs.script(RECEIVE, refuse("RequestThrottled", 403), times=2)
        ...  # run Weir on queue.source; the fixture has put sqs.env in the sandbox
        assert queue.deleted == ["one", "two"] and len(sqs.calls(RECEIVE)) > 2

A fault is a function (call, serve) that returns the reply: a dict for JSON, or a Raw. Calling
serve() does what SQS would, and returns its dict. Times are time.monotonic().
"""

import base64
import contextlib
import email.utils
import hashlib
import itertools
import json
import socket
import socketserver
import struct
import threading
import time
import uuid
from collections import defaultdict, deque
from dataclasses import dataclass, field
from http import HTTPStatus

import pytest

RECEIVE = "ReceiveMessage"
DELETE = "DeleteMessageBatch"
CHANGE = "ChangeMessageVisibilityBatch"
SEND = "SendMessageBatch"
GET_URL = "GetQueueUrl"
GET_ATTRIBUTES = "GetQueueAttributes"

ACCOUNT = "123456789012"
REGION = "us-east-1"
LONGEST_LEASE = 12 * 3600
ACCESS_CHECK = "weir-access-check"  # the handle with which Weir learns that it may settle


def client_env(endpoint, key="AKIDTEST", secret="testsecret"):
    """What an AWS client needs to reach that endpoint, and no other address."""
    return {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_REGION": REGION,
        "AWS_ACCESS_KEY_ID": key,
        "AWS_SECRET_ACCESS_KEY": secret,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": "/dev/null",
        "AWS_SHARED_CREDENTIALS_FILE": "/dev/null",
    }


def wire_attributes(attributes):
    """From {name: text, number or bytes} to the form that SQS sends and takes."""

    def one(value):
        if isinstance(value, bytes):
            return {"DataType": "Binary", "BinaryValue": base64.b64encode(value).decode()}
        kind = "String" if isinstance(value, str) else "Number"
        return {"DataType": kind, "StringValue": str(value)}

    return {name: one(value) for name, value in attributes.items()}


def attributes_md5(attributes):
    def sized(data):
        return struct.pack(">I", len(data)) + data

    digest = hashlib.md5()
    for name, value in sorted(attributes.items()):
        digest.update(sized(name.encode()) + sized(value["DataType"].encode()))
        if "BinaryValue" in value:
            digest.update(b"\2" + sized(base64.b64decode(value["BinaryValue"])))
        else:
            digest.update(b"\1" + sized(value["StringValue"].encode()))
    return digest.hexdigest()


def size_of(entry):
    attributes = entry["MessageAttributes"].items()
    return len(entry["MessageBody"].encode()) + sum(
        len(name) + sum(map(len, value.values())) for name, value in attributes)


class Refusal(Exception):
    def __init__(self, code, status=400, message="refused"):
        super().__init__(code)
        self.code, self.status, self.message = code, status, message


@dataclass
class Raw:
    """A reply as bytes. With a `length` above the body's, the connection closes early."""

    body: bytes
    status: int = 200
    headers: dict = field(default_factory=dict)
    length: int = None


@dataclass
class Call:
    action: str
    request: dict
    headers: dict  # names in lower case
    target: str
    body: bytes
    connection: int
    began: float
    ended: float = None
    status: int = None
    bodies: list = field(default_factory=list)  # of the messages that it brought or settled


@dataclass(eq=False)
class Message:
    body: str
    group: str
    attributes: dict
    sequence: int
    id: str = field(default_factory=lambda: str(uuid.uuid4()))
    sent: int = field(default_factory=lambda: int(time.time() * 1000))
    receives: list = field(default_factory=list)  # when
    changes: list = field(default_factory=list)  # (when, seconds)
    handle: str = None
    visible_at: float = 0
    spoil: dict = field(default_factory=dict)  # members that replace the true ones in a reply


class Queue:
    def __init__(self, server, name, visibility):
        self.server, self.name, self.visibility = server, name, visibility
        self.fifo = name.endswith(".fifo")
        self.source = f"sqs:{name}"
        self.url = f"{server.url}/{ACCOUNT}/{name}"
        self.arn = f"arn:aws:sqs:{REGION}:{ACCOUNT}:{name}"
        self.messages = []  # all that were ever sent
        self.deleted = []  # bodies, in order
        self.max_receives = None  # set it for a redrive policy
        self.max_size = 2**20  # of a batch that is sent
        self.dead = []  # bodies that were redriven
        self._left = {}  # by id, oldest first
        self._attempts = {}
        self._deduplicated = set()

    def send(self, *bodies, group=None, attributes=None, spoil=None):
        """Makes the bodies visible all at once, and returns their Messages."""
        wire = wire_attributes(attributes or {})
        with self.server.changed:
            first = len(self.messages)
            for body in bodies:
                message = Message(body, group, wire, len(self.messages), spoil=spoil or {})
                self.messages.append(message)
                self._left[message.id] = message
            self.server.changed.notify_all()
            return self.messages[first:]

    def send_batch(self, call):
        entries = call.request["Entries"]
        if not 1 <= len(entries) <= 10:
            raise Refusal("TooManyEntriesInBatchRequest" if entries else "EmptyBatchRequest")
        if sum(map(size_of, entries)) > self.max_size:
            raise Refusal("BatchRequestTooLong")
        for entry in entries:
            once = entry["MessageDeduplicationId"] if self.fifo else uuid.uuid4()
            if once not in self._deduplicated:
                self._deduplicated.add(once)
                message, = self.send(entry["MessageBody"], group=entry.get("MessageGroupId"))
                message.attributes = entry["MessageAttributes"]
        return {"Successful": [{"Id": entry["Id"]} for entry in entries], "Failed": []}

    def __len__(self):
        return len(self._left)

    def hidden(self):
        with self.server.changed:
            now = time.monotonic()
            return [m.body for m in self._left.values() if m.visible_at > now]

    def receive_counts(self):
        return [len(message.receives) for message in self.messages]

    def expire_leases(self):
        with self.server.changed:
            for message in self._left.values():
                message.visible_at = 0
            self.server.changed.notify_all()

    def _visible(self, now):
        closed = set()
        if self.fifo:
            closed = {m.group for m in self._left.values() if m.visible_at > now}
        return (m for m in self._left.values() if m.visible_at <= now and m.group not in closed)

    def _take(self, request):
        now = time.monotonic()
        if self.max_receives:
            spent = [m for m in self._visible(now) if len(m.receives) >= self.max_receives]
            self.dead += [self._left.pop(message.id).body for message in spent]
        attempt = request.get("ReceiveRequestAttemptId") if self.fifo else None
        taken = self._attempts.get(attempt)
        if not taken or any(m.visible_at <= now or m.id not in self._left for m in taken):
            most = request.get("MaxNumberOfMessages", 1)
            taken = list(itertools.islice(self._visible(now), most))
            for message in taken:
                message.receives.append(now)
                message.handle = f"{message.id}/{len(message.receives)}+{'h' * 300}=="
        if attempt:
            self._attempts[attempt] = taken
        for message in taken:
            message.visible_at = now + request.get("VisibilityTimeout", self.visibility)
        return taken

    def _describe(self, message, request):
        system = {
            "SenderId": "AIDASENDER",
            "SentTimestamp": str(message.sent),
            "ApproximateReceiveCount": str(len(message.receives)),
            "ApproximateFirstReceiveTimestamp": str(message.sent + 1),
        }
        if message.group:
            system["MessageGroupId"] = message.group
        if self.fifo:
            system["SequenceNumber"] = str(10**19 + message.sequence)
            system["MessageDeduplicationId"] = message.id
        asked = request.get("MessageSystemAttributeNames", [])
        reply = {
            "MessageId": message.id,
            "ReceiptHandle": message.handle,
            "Body": message.body,
            "MD5OfBody": hashlib.md5(message.body.encode()).hexdigest(),
            "Attributes": {k: v for k, v in system.items() if k in asked or "All" in asked},
        }
        if message.attributes and "All" in request.get("MessageAttributeNames", []):
            reply["MessageAttributes"] = message.attributes
            reply["MD5OfMessageAttributes"] = attributes_md5(message.attributes)
        return reply | message.spoil

    def receive(self, call):
        request = call.request
        wait = request.get("WaitTimeSeconds", 0)
        if not (
            1 <= request.get("MaxNumberOfMessages", 1) <= 10
            and 0 <= wait <= 20
            and 0 <= request.get("VisibilityTimeout", 0) <= LONGEST_LEASE
        ):
            raise Refusal("InvalidParameterValue")
        deadline = time.monotonic() + wait
        while not (taken := self._take(request)):
            left = deadline - time.monotonic()
            if left <= 0 or self.server.hurried:
                return {}
            self.server.changed.wait(min(left, 0.05) if self._left else left)
        call.bodies += [message.body for message in taken]
        return {"Messages": [self._describe(message, request) for message in taken]}

    def _delete(self, message, entry):
        if message and message.handle == entry["ReceiptHandle"]:
            if self.fifo and message.visible_at <= time.monotonic():
                raise Refusal("InvalidParameterValue", message="The receipt handle has expired.")
            del self._left[message.id]
            self.deleted.append(message.body)
        # With an older handle, SQS reports success and deletes nothing.

    def _change(self, message, entry):
        now, seconds = time.monotonic(), entry["VisibilityTimeout"]
        if not message or message.handle != entry["ReceiptHandle"] or message.visible_at <= now:
            raise Refusal("InvalidParameterValue", message="Message is not available.")
        if seconds < 0 or now + seconds > message.receives[-1] + LONGEST_LEASE:
            raise Refusal("InvalidParameterValue", message="Total VisibilityTimeout is too long.")
        message.changes.append((now, seconds))
        message.visible_at = now + seconds

    def settle(self, call):
        entries = call.request["Entries"]
        if not 1 <= len(entries) <= 10:
            raise Refusal("TooManyEntriesInBatchRequest" if entries else "EmptyBatchRequest")
        if len({entry["Id"] for entry in entries}) < len(entries):
            raise Refusal("BatchEntryIdsNotDistinct")
        reply = {"Successful": [], "Failed": []}
        for entry in entries:
            message_id, slash, _ = entry["ReceiptHandle"].partition("/")
            message = self._left.get(message_id)
            try:
                if not slash:
                    raise Refusal("ReceiptHandleIsInvalid")
                (self._delete if call.action == DELETE else self._change)(message, entry)
                call.bodies += [message.body] if message else []
                reply["Successful"].append({"Id": entry["Id"]})
            except Refusal as refusal:
                reply["Failed"].append(failed_entry(entry, refusal.code, True, refusal.message))
        if self.fifo or call.action == CHANGE:
            self.server.changed.notify_all()
        return reply


def failed_entry(entry, code, sender_fault, message="failed"):
    return {"Id": entry["Id"], "Code": code, "SenderFault": sender_fault, "Message": message}


def refuse(code, status=400, message="refused"):
    def fault(call, serve):
        raise Refusal(code, status, message)

    return fault


def silence(call, serve):
    """Takes the request, does nothing and never answers."""
    return None


def cut_short(call, serve):
    """Does the work, and loses the second half of the answer."""
    body = json.dumps(serve()).encode()
    return Raw(body[: len(body) // 2], length=len(body))


def fail_entries(code, sender_fault, which=lambda index: True):
    """Answers 200, with those entries of a batch failed and the others done."""

    def fault(call, serve):
        entries = call.request["Entries"]
        failed = [entry for index, entry in enumerate(entries) if which(index)]
        call.request = call.request | {"Entries": [e for e in entries if e not in failed]}
        reply = serve() if call.request["Entries"] else {"Successful": [], "Failed": []}
        reply["Failed"] += [failed_entry(entry, code, sender_fault) for entry in failed]
        return reply

    return fault


class _Connection(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True

    def handle(self):
        sqs = self.server.sqs
        number = next(sqs.connections)
        sqs.sockets.add(self.connection)
        with contextlib.suppress(OSError):
            while (call := self.read_call(number)) and self.write(sqs, sqs.answer(call)):
                pass
        sqs.sockets.discard(self.connection)

    def read_call(self, number):
        start = self.rfile.readline().split()
        headers = {}
        while line := self.rfile.readline().strip():
            name, _, value = line.decode().partition(":")
            headers[name.lower()] = value.strip()
        size = int(headers.get("content-length", 0))
        body = self.rfile.read(size)
        if not body or len(body) < size:
            return None
        action = headers["x-amz-target"].removeprefix("AmazonSQS.")
        target = start[1].decode()
        return Call(action, json.loads(body), headers, target, body, number, time.monotonic())

    def write(self, sqs, reply):
        if reply is None:
            self.rfile.read()
            return False
        length = reply.length or len(reply.body)
        headers = {
            "Content-Type": "application/x-amz-json-1.0",
            "Content-Length": length,
            "Date": email.utils.formatdate(time.time() + sqs.clock_offset, usegmt=True),
        } | reply.headers
        head = f"HTTP/1.1 {reply.status} {HTTPStatus(reply.status).phrase}\r\n"
        head += "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        self.wfile.write(head.encode() + b"\r\n" + reply.body)
        return length == len(reply.body)


class _Listener(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 1024


class ScriptedSqs:
    def __init__(self, latency=0, tls=None):
        """`latency` is a round trip in seconds; `tls` is a server's ssl.SSLContext."""
        self.latency = latency
        self.clock_offset = 0  # seconds, in the Date header
        self.guard = None  # sees every call first, and may raise a Refusal
        self.changed = threading.Condition()
        self.hurried = False
        self.connections = itertools.count()
        self.sockets = set()
        self.record = []  # every call, in order of arrival
        self._queues = {}
        self._script = defaultdict(deque)
        self._standing = {}
        self._listener = _Listener(("127.0.0.1", 0), _Connection)
        self._listener.sqs = self
        if tls:
            self._listener.socket = tls.wrap_socket(self._listener.socket, server_side=True)
        self.url = f"http{'s' if tls else ''}://127.0.0.1:{self._listener.server_address[1]}"
        self.env = client_env(self.url)
        threading.Thread(target=self._listener.serve_forever, args=(0.02,), daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.hurry()
        self._listener.shutdown()
        self._listener.server_close()
        self.drop_connections()

    def queue(self, name="orders", visibility=30):
        self._queues[name] = Queue(self, name, visibility)
        return self._queues[name]

    def hurry(self):
        """From now on no poll waits, so that a consumer can stop at once."""
        with self.changed:
            self.hurried = True
            self.changed.notify_all()

    def remove(self, queue):
        del self._queues[queue.name]

    def drop_connections(self):
        for connection in list(self.sockets):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def script(self, action, fault, times=1):
        """The next calls of that action meet the fault, except Weir's checks of its access."""
        self._script[action].extend([fault] * times)

    def always(self, action, fault):
        """All unscripted calls of that action meet the fault. None heals it."""
        self._standing[action] = fault

    def calls(self, action):
        """In order of arrival, without Weir's checks of its access."""
        return [c for c in list(self.record) if c.action == action and not _is_check(c)]

    def open_polls(self):
        return [call for call in self.calls(RECEIVE) if call.ended is None]

    def most_open_polls(self, since=0):
        polls = [call for call in self.calls(RECEIVE) if call.began >= since]
        steps = [(call.began, 1) for call in polls] + [(c.ended, -1) for c in polls if c.ended]
        return max(itertools.accumulate(step for _, step in sorted(steps)), default=0)

    def _serve(self, call):
        request = call.request
        name = request.get("QueueName") or request["QueueUrl"].rpartition("/")[2]
        queue = self._queues.get(name)
        if queue is None:
            raise Refusal("QueueDoesNotExist", message="The specified queue does not exist.")
        if call.action == GET_URL:
            return {"QueueUrl": queue.url}
        if call.action == GET_ATTRIBUTES:
            known = {
                "QueueArn": queue.arn,
                "VisibilityTimeout": str(queue.visibility),
                "MessageRetentionPeriod": "345600",
                "ApproximateNumberOfMessages": str(len(queue) - len(queue.hidden())),
                "ApproximateNumberOfMessagesNotVisible": str(len(queue.hidden())),
            }
            if queue.max_receives:
                known["RedrivePolicy"] = json.dumps({"deadLetterTargetArn": f"{queue.arn}-dead",
                                                     "maxReceiveCount": queue.max_receives})
            asked = request["AttributeNames"]
            return {"Attributes": {name: known[name] for name in asked if name in known}}
        with self.changed:
            if call.action == SEND:
                return queue.send_batch(call)
            return queue.receive(call) if call.action == RECEIVE else queue.settle(call)

    def answer(self, call):
        with self.changed:
            self.record.append(call)
            script = self._script[call.action]
            scripted = script and not _is_check(call)
            fault = script.popleft() if scripted else self._standing.get(call.action)
        self._travel()
        try:
            if self.guard:
                self.guard(call)
            reply = fault(call, lambda: self._serve(call)) if fault else self._serve(call)
        except Refusal as refusal:
            error = {"__type": f"com.amazonaws.sqs#{refusal.code}", "message": refusal.message}
            reply = Raw(json.dumps(error).encode(), refusal.status)
        self._travel()
        if isinstance(reply, dict):
            reply = Raw(json.dumps(reply).encode())
        if reply:
            call.status, call.ended = reply.status, time.monotonic()
        return reply

    def _travel(self):
        if self.latency:
            time.sleep(self.latency / 2)


def _is_check(call):
    return ACCESS_CHECK.encode() in call.body


@pytest.fixture
def sqs(sandbox):
    with ScriptedSqs() as server:
        sandbox.env.update(server.env)
        yield server
