"""The check that `make lint` makes of the architecture."""

import pytest

from harness import ROOT

HEADERS = ["src/base/list.h", "src/core/engine.h", "src/io/loop.h", "src/source/sqs/sqs.h",
           "src/sink/exec.h", "src/core/fetcher/fetcher.h", "src/core/scheduler/scheduler.h",
           "src/core/scheduler/state.h"]


def check(sandbox, path, text, status):
    for header in HEADERS:
        sandbox.write(header, "")
    sandbox.write(path, text + "\n")
    return sandbox.run(ROOT / "tools/layers.py", sandbox.path, status=status).stdout


@pytest.mark.parametrize("path, text", [
    ("src/source/file/file.c", '#include "core/engine.h"'),
    ("src/source/file/file.c", '#include "../sqs/sqs.h"'),
    ("src/sink/stdout.c", '#include "sink/exec.h"'),
    ("src/base/map.c", "#include <io/loop.h>"),
    ("src/core/stop.c", '#include "io/loop.h"'),
    ("src/core/stop.c", "#include <pthread.h>"),
    ("src/port/job.h", "#include <sys/time.h>"),
    ("src/core/stop.c", 'void f(void) { fprintf(stderr, "x"); }'),
    ("cli/main.c", '#include "base/list.h"'),
    ("src/extra/thing.c", ""),
    ("src/core/extra/thing.c", ""),
    ("src/core/scheduler/pick.c", '#include "core/fetcher/fetcher.h"'),
    ("src/core/dispatcher/chunks.c", '#include "core/fetcher/fetcher.h"'),
    ("src/core/fetcher/log.c", '#include "core/engine.h"'),
    ("src/core/fetcher/log.c", '#include "core/scheduler/state.h"'),
    ("src/runtime/runner.c", '#include "core/scheduler/scheduler.h"'),
])
def test_a_step_against_the_architecture_is_named(sandbox, path, text):
    assert check(sandbox, path, text, status=1).startswith(path)


@pytest.mark.parametrize("path, text", [
    ("src/runtime/consumer.c", '#include "core/engine.h"\n#include <pthread.h>'),
    ("src/source/sqs/receive.c", '#include "source/sqs/sqs.h"\n#include "io/loop.h"'),
    ("src/core/stop.c", '/* time(NULL) */ int n = snprintf(text, size, "exit(1)");'),
    ("src/core/fetcher/log.c", '#include "core/scheduler/scheduler.h"'),
    ("src/core/scheduler/pick.c", '#include "core/scheduler/state.h"'),
])
def test_a_step_along_the_arrows_passes(sandbox, path, text):
    assert check(sandbox, path, text, status=0) == ""


def check_calls(sandbox, files, status):
    """Each file defines one function, and calls the next file's with no header."""
    for number, path in enumerate(files):
        later = (number + 1) % len(files)
        sandbox.write(path, f"void f{later}(void); void f{number}(void) {{ f{later}(); }}")
        target = sandbox.write(f"build/CMakeFiles/weir_objects.dir/{path}.o", "")
        sandbox.run("cc", "-c", path, "-o", target)
    return sandbox.run(ROOT / "tools/layers.py", ".", "--calls", "build", status=status).stdout


def test_a_call_against_the_arrows_is_named_though_no_header_shows_it(sandbox):
    said = check_calls(sandbox, ["src/core/run/run.c", "src/core/stop.c"], status=1)
    assert "run may not use the engine" in said


def test_two_files_may_call_each_other_but_not_three(sandbox):
    assert check_calls(sandbox, ["src/io/a.c", "src/io/b.c"], status=0) == ""
    said = check_calls(sandbox, ["src/io/a.c", "src/io/b.c", "src/io/c.c"], status=1)
    assert "in a circle: io/a.c, io/b.c, io/c.c" in said
