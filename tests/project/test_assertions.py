"""Assertions are active in the builds that tests run on, and absent from the one that ships."""

import json
import shlex

import pytest

from harness import BUILD, ROOT


def asserts(sandbox, build, source):
    """Whether the compiler, called as it is for that source, keeps an `assert`."""
    entries = json.loads((build / "compile_commands.json").read_text())
    entry = next(entry for entry in entries if entry["file"] == str(ROOT / source))
    words = shlex.split(entry["command"])
    probe = sandbox.write("probe.c", "#include <assert.h>\nassert(condition);\n")
    expanded = sandbox.run(*words[:words.index("-o")], "-E", "-P", probe).stdout
    return "condition" in expanded


@pytest.mark.asan
@pytest.mark.tsan
@pytest.mark.parametrize("source", ["src/core/engine.c", "cli/main.c"])
def test_the_build_under_test_keeps_its_assertions(sandbox, source):
    assert asserts(sandbox, BUILD, source), "configure it with -DWEIR_ASSERT=ON"


def test_the_default_build_has_no_assertions(sandbox):
    sandbox.run("cmake", "-S", ROOT, "-B", "out", "-GNinja")
    assert not asserts(sandbox, sandbox.path / "out", "src/core/engine.c")
