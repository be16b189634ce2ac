"""Servers that are costly to start, and so serve the whole run.

The process that leads the run starts one when a test first asks for it, and ends it at the end, so
it does not matter which worker finishes first.
"""

import contextlib
import importlib
import json
import socket
import tempfile
import threading
from pathlib import Path

import pytest

from harness import Sandbox

SOCKET = pytest.StashKey[str]()


class Leader:
    def __init__(self):
        self._folder = tempfile.TemporaryDirectory(prefix="weir-shared-")
        self._sandboxes, self._answers = [], {}
        self.path = f"{self._folder.name}/socket"
        self._listener = socket.create_server(self.path, family=socket.AF_UNIX)
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def _start(self, module):
        self._sandboxes.append(Sandbox(Path(self._folder.name) / module))
        try:
            return {"details": importlib.import_module(module).start_shared(self._sandboxes[-1])}
        except (AssertionError, OSError) as failure:
            return {"failure": str(failure)}

    def _serve(self):
        with contextlib.suppress(OSError):
            while True:
                with self._listener.accept()[0] as asker:
                    module = asker.recv(200).decode()
                    if module not in self._answers:
                        self._answers[module] = self._start(module)
                    with contextlib.suppress(BrokenPipeError):
                        asker.sendall(json.dumps(self._answers[module], default=str).encode())

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        for sandbox in self._sandboxes:
            sandbox.close()
        self._thread.join()
        self._listener.close()
        self._folder.cleanup()


def pytest_configure(config):
    if hasattr(config, "workerinput"):
        config.stash[SOCKET] = config.workerinput["leader"]
        return
    leader = Leader()
    config.stash[SOCKET] = leader.path
    config.add_cleanup(leader.close)


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node):
    node.workerinput["leader"] = node.config.stash[SOCKET]


@pytest.fixture
def shared_server(pytestconfig):
    """Takes a module's name, and gives what its `start_shared(sandbox)` returned."""
    def find(module):
        with socket.socket(socket.AF_UNIX) as leader:
            leader.connect(pytestconfig.stash[SOCKET])
            leader.sendall(module.encode())
            with leader.makefile() as text:
                answer = json.load(text)
        assert "details" in answer, answer["failure"]
        return answer["details"]
    return find
