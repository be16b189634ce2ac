"""The program of release 1.0.0, built from git once and kept among the tools."""

import fcntl
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from harness import ROOT, TOOLS

COMMIT = "fd28d7e547f24f2c56b3d681dd649b9e67d826b4"


def step(*argv):
    done = subprocess.run(argv, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert done.returncode == 0, f"cannot build release 1.0.0 ({COMMIT}):\n{done.stdout[-4000:]}"


def build(program, flags):
    with tempfile.TemporaryDirectory(prefix="weir-old-") as name:
        folder = Path(name)
        step("git", "-C", ROOT, "archive", "--output", folder / "source.tar", COMMIT)
        step("tar", "-C", folder, "-xf", folder / "source.tar")
        step("cmake", "-S", folder, "-B", folder / "build", "-G", "Ninja", "-DWEIR_WERROR=OFF",
             "-DCMAKE_BUILD_TYPE=Release", f"-DCMAKE_C_FLAGS_RELEASE={flags}",
             "-DWEIR_WITH_POSTGRES=ON", "-DWEIR_WITH_KAFKA=OFF", "-DWEIR_WITH_REDIS=OFF")
        step("cmake", "--build", folder / "build", "--target", "weir")
        shutil.copy(folder / "build/weir", program.with_suffix(".part"))
        program.with_suffix(".part").rename(program)


def old_program(name, flags):
    program = TOOLS / f"release-{COMMIT[:7]}" / name
    program.parent.mkdir(parents=True, exist_ok=True)
    with program.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not program.exists():
            build(program, flags)
    return program


@pytest.fixture(scope="session")
def old_weir():
    return old_program("weir", "-O0")
