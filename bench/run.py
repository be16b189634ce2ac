#!/usr/bin/python3
"""Runs benchmarks. Each is a file NAME.py in this folder with a function `run(bench)`."""

import argparse
import importlib.util
import re
import sys
import tempfile
import traceback
from pathlib import Path

HERE = Path(__file__).resolve().parent

# This folder goes last, so that a benchmark named after a library does not hide it.
sys.path[0] = str(HERE.parent / "tests")
sys.path.append(str(HERE))

from harness import Sandbox  # noqa: E402
from rig import Bench  # noqa: E402


def run_one(path: Path, quick: bool) -> Bench:
    spec = importlib.util.spec_from_file_location(f"bench_{path.stem}", path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    print(f"\n{path.stem}: {(module.__doc__ or '').strip().partition(chr(10))[0]}", flush=True)
    with tempfile.TemporaryDirectory(prefix="weir-") as folder:
        Path(folder).chmod(0o755)
        bench = Bench(Sandbox(Path(folder)), quick)
        try:
            module.run(bench)
        finally:
            bench.sandbox.close()
    return bench


def main() -> int:
    known = {path.stem: path for path in sorted(HERE.glob("*.py"))
             if re.search(r"^def run\(bench\b", path.read_text(), re.M)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(known))
    parser.add_argument("--quick", action="store_true", help="do a tenth of the work")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name not in known]:
        parser.error(f"no benchmark named {unknown[0]}: choose from {', '.join(known)}")

    met, missed, broken = [], [], []
    for name in arguments.names or known:
        try:
            bench = run_one(known[name], arguments.quick)
        except Exception:
            traceback.print_exc()
            broken.append(name)
            continue
        met += bench.met
        missed += [f"{name}: {what}" for what in bench.missed]

    print(f"\n{len(met)} targets met, {len(missed)} missed")
    for what in missed:
        print(f"  missed: {what}")
    for name in broken:
        print(f"  did not finish: {name}")
    return 1 if broken else 0


if __name__ == "__main__":
    sys.exit(main())
