"""Runs programs for tests and benchmarks, each in a folder and an environment of its own."""

from __future__ import annotations

import contextlib
import itertools
import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

ROOT = Path(__file__).resolve().parent.parent
BUILD = (ROOT / os.environ.get("BUILD_DIR", "build")).resolve()
TOOLS = (ROOT / os.environ.get("TOOLS_DIR", ".tools")).resolve()

# Seconds. Only a failing test waits this long, so it can afford to be generous.
PATIENCE = float(os.environ.get("PATIENCE", 60))

SANITIZER_REPORT = re.compile(r"(?:ERROR|WARNING|FATAL): \w+Sanitizer|:\d+:\d+: runtime error: ")

T = TypeVar("T")
Environment = Mapping[str, object]


def wait_until(condition: Callable[[], T], what: str = "", timeout: float = PATIENCE) -> T:
    """Returns the condition's first true value."""
    deadline = time.monotonic() + timeout
    pause = 0.002
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {timeout:g} s for {what or 'a condition'}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.05)
    return value


def free_port() -> int:
    """For a server that cannot be given port 0.

    The port is left in TIME_WAIT, so the kernel gives it to nobody else for a minute, while a
    server that sets SO_REUSEADDR can bind it at once.
    """
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = server.getsockname()
        with socket.create_connection(address) as client:
            server.accept()[0].close()
            client.recv(1)
        return int(address[1])


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def built(name: str) -> Path:
    """The program that was built from NAME.c, or `weir`."""
    path = BUILD / name
    assert path.exists(), f"{path} is missing: build it, or name the build's folder in BUILD_DIR"
    return path


def tool(name: str) -> Path:
    """A program of the virtual environment that tools/fetch.sh fills from PyPI."""
    path = TOOLS / "python/bin" / name
    assert path.exists(), f"{path} is missing: run tools/fetch.sh tests"
    return path


def _start_time(pid: int) -> str | None:
    """Tells a process from a later one with the same id."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[19]
    except (OSError, IndexError):
        return None


def _descendants(pid: int) -> list[int]:
    children: list[int] = []
    with contextlib.suppress(OSError):
        for thread in Path(f"/proc/{pid}/task").iterdir():
            with contextlib.suppress(OSError):
                children += map(int, (thread / "children").read_text().split())
    return children + [later for child in children for later in _descendants(child)]


class Process:
    """A started program. Its output goes to files, which can be read at any time."""

    def __init__(self, argv: list[str], logs: Path, **options: Any) -> None:
        self.argv = argv
        self._out, self._err = logs.with_suffix(".out"), logs.with_suffix(".err")
        self._offspring: dict[int, str | None] = {}
        with self._out.open("wb") as out, self._err.open("wb") as err:
            options = {"stdin": subprocess.DEVNULL, "stdout": out, "stderr": err, **options}
            self.popen = subprocess.Popen(argv, start_new_session=True, **options)
        self.pid = self.popen.pid

    def __str__(self) -> str:
        state = "running" if self.running else f"exit status {self.returncode}"
        return f"$ {shlex.join(self.argv)[:1000]}\n[{state}]\n{self.stderr[-4000:]}"

    __repr__ = __str__

    @property
    def stdout_bytes(self) -> bytes:
        return self._out.read_bytes()

    @property
    def stdout(self) -> str:
        return self.stdout_bytes.decode(errors="replace")

    @property
    def stderr(self) -> str:
        return self._err.read_bytes().decode(errors="replace")

    @property
    def returncode(self) -> int | None:
        return self.popen.poll()

    @property
    def running(self) -> bool:
        return self.returncode is None

    def signal(self, number: int) -> None:
        if self.running:
            self._offspring.update((pid, _start_time(pid)) for pid in _descendants(self.pid))
            self.popen.send_signal(number)
            if number == signal.SIGSTOP:  # its threads run on until one of them takes the signal
                os.waitid(os.P_PID, self.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)

    def wait(self, status: int | None = 0, timeout: float = PATIENCE) -> Process:
        """Waits for the end, and checks the exit status unless `status` is None."""
        try:
            self.popen.wait(timeout)
        except subprocess.TimeoutExpired:
            raise AssertionError(f"still running after {timeout:g} s\n{self}") from None
        assert status in (None, self.returncode), f"expected exit status {status}\n{self}"
        return self

    def stop(self, status: int | None = 0, timeout: float = PATIENCE) -> Process:
        self.signal(signal.SIGTERM)
        return self.wait(status, timeout)

    def kill(self) -> Process:
        """kill -9, of this process alone."""
        self.signal(signal.SIGKILL)
        return self.wait(status=None)

    def wait_until(self, condition: Callable[[], T], what: str = "",
                   timeout: float = PATIENCE) -> T:
        """Like wait_until, but fails at once if this process ends first."""
        def check() -> T:
            running = self.running
            value = condition()
            assert value or running, f"ended before {what or 'a condition held'}\n{self}"
            return value
        return wait_until(check, what, timeout)

    def wait_for_output(self, pattern: str, timeout: float = PATIENCE) -> re.Match[str]:
        """Waits for a regular expression on either stream."""
        match = self.wait_until(lambda: re.search(pattern, self.stdout + self.stderr, re.M),
                                f"output like {pattern!r}", timeout)
        assert match
        return match

    def close(self) -> None:
        """Ends the process and whatever it was seen to start."""
        self.kill()
        for pid, started in self._offspring.items():
            if started and started == _start_time(pid):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
        for pipe in (self.popen.stdin, self.popen.stdout, self.popen.stderr):
            if pipe:
                with contextlib.suppress(BrokenPipeError):
                    pipe.close()


class Sandbox:
    """An empty working folder, `path`, and an environment, `env`, that holds nothing of the
    developer's: no credentials, no proxy, no options, and no look-ups of cloud metadata."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / "work"
        self.home = folder / "home"
        self._private = folder / "private"
        for path in (self.path, self.home, self._private):
            path.mkdir(parents=True)
        self.processes: list[Process] = []
        self._numbers = itertools.count()
        reports = f"log_path={self._private}/sanitizer:exitcode=99"
        self.env: dict[str, object] = {
            "PATH": f"{BUILD}:/usr/sbin:/usr/bin:/sbin:/bin",
            "HOME": self.home,
            "LANG": "C.UTF-8",
            "TZ": "UTC",
            "AWS_EC2_METADATA_DISABLED": "true",
            "NO_GCE_CHECK": "true",
            "METADATA_SERVER_DETECTION": "none",
            "ASAN_OPTIONS": f"{reports}:detect_stack_use_after_return=1",
            "UBSAN_OPTIONS": f"{reports}:print_stacktrace=1",
            "TSAN_OPTIONS": f"{reports}:suppressions={ROOT}/tests/tsan.supp",
        }

    def write(self, name: str, content: str | bytes, executable: bool = False) -> Path:
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        if executable:
            path.chmod(0o755)
        return path

    def lines(self, name: str) -> list[str]:
        """The finished lines of a file that may be growing, or not be there yet."""
        path = self.path / name
        return path.read_bytes().decode(errors="replace").split("\n")[:-1] if path.exists() else []

    def start(self, *argv: object, env: Environment | None = None,
              input: str | bytes | None = None, **options: Any) -> Process:
        """Starts a program: one of the build's by its name, or else one of the system's.

        `env` adds variables, and removes those set to None. Other options go to Popen.
        """
        variables = {name: str(value) for name, value in {**self.env, **(env or {})}.items()
                     if value is not None}
        logs = self._private / str(next(self._numbers))
        with contextlib.ExitStack() as files:
            if input is not None:
                logs.write_bytes(input.encode() if isinstance(input, str) else input)
                options["stdin"] = files.enter_context(logs.open("rb"))
            options.setdefault("cwd", self.path)
            program = built("weir") if argv[0] == "weir" else argv[0]
            process = Process([str(word) for word in (program, *argv[1:])], logs, env=variables,
                              **options)
        self.processes.append(process)
        return process

    def run(self, *argv: object, status: int | None = 0, timeout: float = PATIENCE,
            **options: Any) -> Process:
        """Starts a program and waits for it to end with that status."""
        return self.start(*argv, **options).wait(status, timeout)

    def node(self, script: Path) -> list[str]:
        """The command that runs a script where it can import the fetched npm packages."""
        folder = self._private / "npm/peers"
        if not folder.exists():
            folder.mkdir(parents=True)
            (folder / "node_modules").symlink_to(TOOLS / "npm/peers/node_modules")
            (folder.parent / "node_modules").symlink_to(TOOLS / "npm/node_modules")
        for module in script.parent.glob("*.*js"):
            shutil.copy(module, folder)
        return [shutil.which("node") or "node", str(folder / script.name)]

    def close(self) -> None:
        """Ends all that was started here, and fails if a sanitizer reported anything."""
        for process in reversed(self.processes):
            process.close()
        texts = [path.read_text(errors="replace") for path in self._private.glob("sanitizer.*")]
        texts += [process.stderr for process in self.processes]
        reports = [text[-12000:] for text in texts if SANITIZER_REPORT.search(text)]
        assert not reports, "a sanitizer reported:\n" + "\n".join(reports)
