"""A real RabbitMQ: one node on loopback, with pika as the other side.

    def test_something(sandbox, rabbitmq):
        queue = rabbitmq.queue("quorum")
        queue.send("one", "two")
        ...  # run Weir on queue.source
        assert len(queue) == 0

The `rabbitmq` fixture is one node for the whole run. RABBITMQ_BIN names another version's folder.
"""

import contextlib
import os
import uuid

import pika
import pytest

from harness import PATIENCE, free_port, is_listening
from servers.relay import Relay
from servers.web import Authority

START_TIMEOUT = 3 * PATIENCE

SETTINGS = """
listeners.tcp.1 = 127.0.0.1:{port}
listeners.ssl.1 = 127.0.0.1:{secure}
ssl_options.certfile = {folder}/ca-server.pem
ssl_options.keyfile = {folder}/ca-server.key
ssl_options.cacertfile = {folder}/ca.pem
ssl_options.verify = verify_peer
ssl_options.fail_if_no_peer_cert = true
distribution.listener.interface = 127.0.0.1
max_message_size = 4194304
log.console = true
log.file = false
"""

# One scheduler, which does not spin while it is idle.
ERLANG = "+S 1:1 +SDcpu 1:1 +sbwt none +sbwtdcpu none +sbwtdio none"


class Node:
    """The broker's process. `secure_port` demands a client certificate, such as `certificate`."""

    def __init__(self, sandbox, settings=""):
        self.sandbox = sandbox
        self.port, self.secure_port = free_port(), free_port()
        authority = Authority(sandbox)
        authority.context("DNS:localhost")
        self.ca, self.certificate = authority.ca, sandbox.path / "ca-server.pem"
        folder = sandbox.path
        self._bin = os.environ.get("RABBITMQ_BIN", "/usr/lib/rabbitmq/bin")
        self._env = {
            "PATH": f"{self._bin}:{sandbox.env['PATH']}",
            "ERL_EPMD_ADDRESS": "127.0.0.1",
            "ERL_EPMD_PORT": free_port(),
            "RABBITMQ_DIST_PORT": free_port(),
            "RABBITMQ_NODENAME": "weir@localhost",
            "RABBITMQ_CONF_ENV_FILE": sandbox.write("rabbitmq-env.conf", ""),
            "RABBITMQ_CONFIG_FILE": sandbox.write("rabbitmq.conf", settings + SETTINGS.format(
                port=self.port, secure=self.secure_port, folder=folder)),
            "RABBITMQ_ADVANCED_CONFIG_FILE": sandbox.write("advanced.config", "[]."),
            "RABBITMQ_ENABLED_PLUGINS_FILE": sandbox.write("plugins", "[]."),
            "RABBITMQ_MNESIA_BASE": folder / "rabbitmq",
            "RABBITMQ_LOG_BASE": folder / "rabbitmq-log",
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": ERLANG,
            "RUNNING_UNDER_SYSTEMD": "true",  # so that its script becomes the server
        }
        # Erlang would otherwise start this by itself, as a daemon that outlives the run.
        mapper = self._start("epmd")
        mapper.wait_until(lambda: is_listening(self._env["ERL_EPMD_PORT"]), "epmd")
        self.start()

    def _start(self, program):
        return self.sandbox.start("setpriv", "--pdeathsig", "KILL", program, env=self._env)

    def start(self):
        self.process = self._start("rabbitmq-server")
        self.process.wait_for_output("Server startup complete", START_TIMEOUT)

    def stop(self):
        self.process.stop(status=None)


class Queue:
    def __init__(self, broker, kind, arguments):
        self.broker, self.name = broker, f"queue-{uuid.uuid4().hex[:12]}"
        self.source = self.source_at(broker.url)
        broker.channel.queue_declare(self.name, durable=True,
                                     arguments={"x-queue-type": kind, **arguments})

    def source_at(self, url):
        return f"{url}?queue={self.name}"

    def send(self, *bodies, **properties):
        """Returns once the broker has them."""
        channel = self.broker.channel
        for body in bodies:
            channel.basic_publish("", self.name, body,
                                  pika.BasicProperties(delivery_mode=2, **properties))
        channel.tx_commit()

    def take_all(self):
        """Each ready message's delivery, properties and body."""
        channel, found = self.broker.channel, []
        while (message := channel.basic_get(self.name, auto_ack=True))[0]:
            found.append(message)
        return found

    def _look(self):
        return self.broker.channel.queue_declare(self.name, passive=True).method

    def consumers(self):
        return self._look().consumer_count

    def __len__(self):
        """How many are ready. Those that a consumer holds do not count."""
        return self._look().message_count


class Broker:
    """One test's way to a node. Others may be using it, so queues get names of their own."""

    def __init__(self, port, secure_port, ca, certificate):
        self.port, self.url = port, f"amqp://127.0.0.1:{port}"
        self.secure_port, self.ca, self.certificate = secure_port, ca, certificate
        self.connect()

    def connect(self):
        self._connection = pika.BlockingConnection(pika.ConnectionParameters(
            "127.0.0.1", self.port, heartbeat=0, socket_timeout=PATIENCE, stack_timeout=PATIENCE))
        self.channel = self._connection.channel()
        self.channel.tx_select()

    def queue(self, kind="classic", arguments=None):
        return Queue(self, kind, arguments or {})

    def close(self):
        with contextlib.suppress(pika.exceptions.AMQPError):
            self._connection.close()


def details_of(node):
    return [node.port, node.secure_port, node.ca, node.certificate]


def start_shared(sandbox):
    return details_of(Node(sandbox))


@pytest.fixture
def rabbitmq(shared_server):
    with contextlib.closing(Broker(*shared_server(__name__))) as broker:
        yield broker


@pytest.fixture
def own_rabbitmq(sandbox):
    """For a test that stops the broker, which is `node`."""
    node = Node(sandbox)
    with contextlib.closing(Broker(*details_of(node))) as broker:
        broker.node = node
        yield broker


@pytest.fixture
def rabbitmq_relay(rabbitmq):
    """Another way to the shared node, at `url`."""
    with contextlib.closing(Relay(rabbitmq.port)) as relay:
        relay.url = f"amqp://127.0.0.1:{relay.port}"
        yield relay
