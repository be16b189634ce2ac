"""The Python package, put together around the library of the build under test."""

import sys

from harness import ROOT, TOOLS, built

# It also has the packages that bring their own OpenSSL, libpq and librdkafka.
PYTHON = TOOLS / "python-neighbours/bin/python"


def assemble(sandbox):
    """Returns the variables with which PYTHON, or `python` in a shell, imports it."""
    package = sandbox.home / "site/weir"
    (package / "native").mkdir(parents=True)
    for path in (ROOT / "python/weir").glob("*.py"):
        (package / path.name).symlink_to(path)
    for name in ("libweir.so", "weir"):
        (package / "native" / name).symlink_to(built(name))
    sandbox.run(sys.executable, ROOT / "python/declare.py", package / "_declarations.py")
    return {"PYTHONPATH": package.parent, "PYTHONUNBUFFERED": 1,
            "PYTHONPYCACHEPREFIX": sandbox.home / "bytecode",
            "PATH": f"{PYTHON.parent}:{sandbox.env['PATH']}"}
