"""A Redis server of a test's own. It saves nothing, so a restart loses all its data.

REDIS_SERVER names another program to start, such as valkey-server.
"""

import os

import pytest

from harness import free_port


class Redis:
    def __init__(self, sandbox):
        self.sandbox, self.port = sandbox, free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        self.start()

    def start(self):
        program = os.environ.get("REDIS_SERVER", "redis-server")
        self.process = self.sandbox.start(program, "--bind", "127.0.0.1", "--port", self.port,
                                          "--save", "", "--appendonly", "no")
        self.process.wait_for_output("Ready to accept connections")

    def kill(self):
        self.process.kill()

    def command(self, *words):
        """The lines of the answer."""
        client = self.sandbox.run("redis-cli", "-h", "127.0.0.1", "-p", self.port, *words)
        return client.stdout.split()


@pytest.fixture
def redis(sandbox):
    return Redis(sandbox)
