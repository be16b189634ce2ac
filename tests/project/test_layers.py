"""The check that `make lint` makes of the architecture."""

import pytest

from harness import ROOT

HEADERS = ["src/base/list.h", "src/core/engine.h", "src/io/loop.h", "src/source/sqs/sqs.h",
           "src/sink/exec.h"]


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
    ("src/core/lanes.c", '#include "io/loop.h"'),
    ("src/core/lanes.c", "#include <pthread.h>"),
    ("src/port/job.h", "#include <sys/time.h>"),
    ("src/core/lanes.c", 'void f(void) { fprintf(stderr, "x"); }'),
    ("cli/main.c", '#include "base/list.h"'),
    ("src/extra/thing.c", ""),
])
def test_a_step_against_the_architecture_is_named(sandbox, path, text):
    assert check(sandbox, path, text, status=1).startswith(path)


@pytest.mark.parametrize("path, text", [
    ("src/runtime/consumer.c", '#include "core/engine.h"\n#include <pthread.h>'),
    ("src/source/sqs/receive.c", '#include "source/sqs/sqs.h"\n#include "io/loop.h"'),
    ("src/core/lanes.c", '/* time(NULL) */ int n = snprintf(text, size, "exit(1)");'),
])
def test_a_step_along_the_arrows_passes(sandbox, path, text):
    assert check(sandbox, path, text, status=0) == ""
