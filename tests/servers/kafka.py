"""librdkafka's mock cluster, run in this process, with kcat as the producer.

The mock keeps about 5 MB of each partition. A first join takes three seconds, and any later
rebalance a second less than the members' session time-out. kafka_broker.py has a real broker.

WEIR_TEST_LIBRDKAFKA names another librdkafka.so.1 for Weir. The mock and kcat keep the system's.
"""

import ctypes
import itertools
import json
import os
import re
import socket
import struct
import threading

import pytest

from harness import PATIENCE

LIBRARY = ctypes.CDLL("librdkafka.so.1")

# Kafka's numbers for its requests and errors.
PRODUCE, FETCH, LIST_OFFSETS, OFFSET_COMMIT, OFFSET_FETCH, JOIN_GROUP = 0, 1, 2, 8, 9, 11
FIND_COORDINATOR, SASL_HANDSHAKE, API_VERSIONS, SASL_AUTHENTICATE = 10, 17, 18, 36
BROKER_FAULT, UNKNOWN_TOPIC, NOT_LEADER, TIMED_OUT = -1, 3, 6, 7
METADATA_TOO_LARGE = 12
TOPIC_DENIED, GROUP_DENIED, WRONG_MECHANISM, SASL_FAILED = 29, 30, 33, 58
BEGINNING, END = -2, -1

# Options for Weir that make rebalances quick.
QUICK = ["--kafka.session.timeout.ms", "3000", "--kafka.heartbeat.interval.ms", "200"]


def call(name, *arguments, returns=ctypes.c_int):
    function = LIBRARY[f"rd_kafka_{name}"]
    function.restype = returns
    return function(*(a.encode() if isinstance(a, str) else a for a in arguments))


class Pointer(ctypes.c_void_p):
    """Unlike its base, it is not turned into an int when it is returned."""


def string(text):
    return struct.pack(">h", len(text)) + text.encode()


def varint(number):
    number = (number << 1) ^ (number >> 63)
    out = b""
    while number > 127:
        out += bytes([number & 127 | 128])
        number >>= 7
    return out + bytes([number])


def read_frame(connection):
    """None at the end of the stream."""
    def read(size):
        data = b""
        while len(data) < size and (more := connection.recv(size - len(data))):
            data += more
        return data
    size = read(4)
    return read(struct.unpack(">i", size)[0]) if len(size) == 4 else None


def write_frame(connection, frame):
    connection.sendall(struct.pack(">i", len(frame)) + frame)


class Topic:
    def __init__(self, cluster, name, partitions):
        self.cluster, self.name, self.partitions = cluster, name, partitions
        self.source = f"kafka://{cluster.address}/{name}"

    def produce(self, lines, *options, partition=None, keyed=False):
        """With `keyed`, each line is "KEY<tab>BODY"."""
        options += ("-K", "\t") if keyed else ()
        options += ("-p", partition) if partition is not None else ()
        self.cluster.sandbox.run("kcat", "-P", "-b", self.cluster.address, "-t", self.name,
                                 "-X", "enable.idempotence=true", *options,
                                 input="".join(f"{line}\n" for line in lines))

    def records(self):
        """All that it holds, as kcat's JSON has them."""
        kcat = self.cluster.sandbox.run("kcat", "-C", "-b", self.cluster.address, "-t", self.name,
                                        "-e", "-q", "-J", "-X", "fetch.wait.max.ms=10")
        return [json.loads(line) for line in kcat.stdout.splitlines()]

    def committed(self, group):
        """The group's next offset in each partition, or -1."""
        return [offset for offset, _ in self.commits(group)]

    def commits(self, group):
        """Each partition's offset with its metadata."""
        count = self.partitions
        reply = self.cluster.request(
            OFFSET_FETCH, 1, string(group) + struct.pack(">i", 1) + string(self.name)
            + struct.pack(f">i{count}i", count, *range(count)))
        commits, at = [], 4 + len(string(self.name)) + 4
        for _ in range(count):
            _, offset, note_size = struct.unpack_from(">iqh", reply, at)
            end = at + 14 + max(note_size, 0)
            commits.append((offset, reply[at + 14:end].decode()))
            at = end + 2
        return commits


class MockTopic(Topic):
    def append_batch(self, records, span, attributes=0):
        """Writes to partition 0 what no producer can: a batch that takes up `span` offsets and
        holds `records`, a dict from a place among those to a key and a body."""
        data = b""
        for place, (key, body) in records.items():
            record = b"\0\0" + varint(place) + varint(len(key)) + key
            record += varint(len(body)) + body + varint(0)
            data += varint(len(record)) + record
        batch = struct.pack(">ibIhiqqqhii", 0, 2, 0, attributes, span - 1, 0, 0, -1, -1, -1, span)
        batch = struct.pack(">qi", 0, len(batch + data)) + batch + data
        reply = self.cluster.request(
            PRODUCE, 3, struct.pack(">hhii", -1, 1, 1000, 1) + string(self.name)
            + struct.pack(">iii", 1, 0, len(batch)) + batch)
        assert struct.unpack_from(">h", reply, 4 + len(string(self.name)) + 8) == (0,)

    def commit(self, group, offsets):
        """As Kafka's own tools would, for a group that nobody has joined yet."""
        entries = b"".join(struct.pack(">iq", *entry) + string("") for entry in enumerate(offsets))
        self.cluster.request(OFFSET_COMMIT, 0, string(group) + struct.pack(">i", 1)
                             + string(self.name) + struct.pack(">i", len(offsets)) + entries)
        assert self.committed(group) == offsets

    def set_error(self, code):
        call("mock_topic_set_error", self.cluster.mock, self.name, code)


class Endpoint:
    def __init__(self, sandbox, port):
        self.sandbox, self.port, self.address = sandbox, port, f"127.0.0.1:{port}"

    def request(self, key, version, body):
        with socket.create_connection(("127.0.0.1", self.port), PATIENCE) as connection:
            write_frame(connection, struct.pack(">hhi", key, version, 1) + string("test") + body)
            if not (reply := read_frame(connection)):
                raise ConnectionError
            return reply[4:]


class Cluster(Endpoint):
    """One broker."""

    def __init__(self, sandbox):
        self._numbers = itertools.count(1)
        conf = call("conf_new", returns=Pointer)
        call("conf_set", conf, "log_level", "0", None, ctypes.c_size_t(0))
        self._client = call("new", 0, conf, None, ctypes.c_size_t(0), returns=Pointer)
        self.mock = call("mock_cluster_new", self._client, 1, returns=Pointer)
        # librdkafka 2.0's mock misreads later versions, if they name several partitions.
        call("mock_set_apiversion", self.mock, *map(ctypes.c_int16, (LIST_OFFSETS, 0, 3)))
        address = call("mock_cluster_bootstraps", self.mock, returns=ctypes.c_char_p)
        super().__init__(sandbox, int(address.rpartition(b":")[2]))

    def topic(self, partitions=1, name=None):
        topic = MockTopic(self, name or f"topic{next(self._numbers)}", partitions)
        assert call("mock_topic_create", self.mock, topic.name, partitions, 1) == 0
        return topic

    def fail_next(self, request, *codes):
        call("mock_push_request_errors_array", self.mock, ctypes.c_int16(request),
             ctypes.c_size_t(len(codes)), (ctypes.c_int * len(codes))(*codes))

    def set_delay(self, millis):
        assert call("mock_broker_set_rtt", self.mock, 1, millis) == 0

    def set_up(self, up):
        assert call("mock_broker_set_up" if up else "mock_broker_set_down", self.mock, 1) == 0

    def close(self):
        call("mock_cluster_destroy", self.mock)
        call("destroy", self._client)


class SecureFront:
    """Stands before a cluster, which has neither, and demands TLS and a SASL PLAIN login."""

    def __init__(self, cluster, tls_context, user, password, mechanisms=("PLAIN",)):
        self._cluster, self._tls, self._mechanisms = cluster, tls_context, mechanisms
        self._login = f"\0{user}\0{password}".encode()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        try:
            while client := self._listener.accept()[0]:
                threading.Thread(target=self._serve, args=(client,), daemon=True).start()
        except OSError:
            pass

    def _serve(self, plain):
        try:
            with self._tls.wrap_socket(plain, server_side=True) as client, \
                    socket.create_connection(("127.0.0.1", self._cluster.port)) as broker:
                if self._log_in(client, broker):
                    while request := read_frame(client):
                        write_frame(client, self._pass_on(broker, request))
        except OSError:
            pass

    def _pass_on(self, broker, request):
        write_frame(broker, request)
        if not (reply := read_frame(broker)):
            raise ConnectionError
        host = string("127.0.0.1")
        return reply.replace(host + struct.pack(">i", self._cluster.port),
                             host + struct.pack(">i", self.port))

    def _log_in(self, client, broker):
        while request := read_frame(client):
            key, version = struct.unpack_from(">hh", request)
            if key == API_VERSIONS:
                reply = self._pass_on(broker, request)
                if version == 0:
                    count = struct.unpack_from(">i", reply, 6)[0]
                    reply = reply[:6] + struct.pack(">i6h", count + 2, SASL_HANDSHAKE, 0, 1,
                                                    SASL_AUTHENTICATE, 0, 0) + reply[10:]
                write_frame(client, reply)
            elif key == SASL_HANDSHAKE:
                code = 0 if "PLAIN" in self._mechanisms else WRONG_MECHANISM
                write_frame(client, request[4:8] + struct.pack(">hi", code, len(self._mechanisms))
                            + b"".join(map(string, self._mechanisms)))
            else:
                right = key == SASL_AUTHENTICATE and request.endswith(self._login)
                write_frame(client, request[4:8] + struct.pack(">h", 0 if right else SASL_FAILED)
                            + string("" if right else "Invalid username or password") + bytes(4))
                return right
        return False

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()


@pytest.fixture
def librdkafka(sandbox):
    """Puts Weir on the library that WEIR_TEST_LIBRDKAFKA names, and gives its version."""
    if path := os.environ.get("WEIR_TEST_LIBRDKAFKA"):
        # Its libssl needs the libcrypto beside it, which is not the one that Weir would load.
        preload = {"LD_PRELOAD": f"{path}:{os.path.dirname(path)}/libcrypto.so.3"}
        start = sandbox.start

        def start_with_library(*argv, env=None, **options):
            extra = preload if argv[0] == "weir" else {}
            return start(*argv, env=extra | (env or {}), **options)
        sandbox.start = start_with_library
    said = sandbox.run("weir", "check", "--offline", "--source", "kafka://127.0.0.1/a",
                       "--kafka.nonsense", "1", status=2).stderr
    return tuple(map(int, re.search(r"librdkafka (\d+)\.(\d+)\.(\d+)", said).groups()))


@pytest.fixture
def kafka(sandbox, librdkafka):
    cluster = Cluster(sandbox)
    yield cluster
    cluster.close()
