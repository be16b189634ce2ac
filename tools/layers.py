#!/usr/bin/python3
"""Checks that includes and calls follow the architecture's arrows, and that the core stays pure.

    tools/layers.py [ROOT] [--calls BUILD]

Calls are read from the library's object files, so BUILD must be up to date.
"""

import argparse
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

ADAPTER = {"client", "port", "io", "base"}

# What each folder of src/ may include, besides itself and the public headers.
ARROWS: dict[str, set[str]] = {
    "base": set(),
    "io": {"base"},
    "port": {"base"},
    "flow": {"base"},
    "core": {"flow", "port", "base"},
    "client": {"port", "io", "base"},
    "config": ADAPTER | {"source", "sink", "gate", "ratelimit"},
    "source": ADAPTER,
    "sink": ADAPTER,
    "store": ADAPTER,
    "gate": {"flow", "io", "base"},
    "ratelimit": ADAPTER | {"flow"},
    "runtime": ADAPTER | {"core", "flow", "config", "source", "sink", "store", "gate",
                          "ratelimit"},
}

# The components of the core, in steps from the lowest. Each may use only those of lower steps. The
# files that lie in src/core itself are the engine, which may use them all.
COMPONENTS = [{"run"}, {"inflight"}, {"scheduler"}, {"tracker"}, {"deadletter"}, {"results"},
              {"dispatcher", "fetcher", "waiting"}]
STEP = {name: step for step, names in enumerate(COMPONENTS) for name in names}

MAX_CIRCLE = 2  # files that call each other

# The core and all that it includes: time and events come in, actions go out.
PURE = {"core", "flow", "port", "base"}
IMPURE_HEADERS = re.compile(
    r"(uv|time|pthread|threads|semaphore|sched|signal|unistd|fcntl|poll|dirent|netdb|spawn"
    r"|sqlite3|libpq-fe|(sys|netinet|arpa|curl|librdkafka|hiredis)/(?!param|types).*)\.h")
IMPURE_CALLS = re.compile(
    r"(?<![\w.>])(f?open|f?printf|f?puts|f?putc|putchar|fread|fwrite|f?getc|fgets|perror|getenv"
    r"|system|exit|rand|random|time|clock|clock_gettime|(pthread|uv)_\w+)\(")


def part_of(path: str) -> str:
    """Each source and each sink is a part of its own, in a folder or in files named alike."""
    layer, _, rest = path.partition("/")
    return f"{layer}/{re.split(r'[/._]', rest)[0]}" if layer in ("source", "sink") else layer


def component_of(path: str) -> str | None:
    """Of a file in the core. None for the engine's own."""
    folders = path.split("/")[1:-1]
    return folders[0] if folders else None


def fault_in_core(ours: str, theirs: str) -> str | None:
    user, used = component_of(ours), component_of(theirs)
    if user is None or user == used:
        return None
    if used is None or STEP.get(used, 0) >= STEP.get(user, 0):
        return f"runs against the arrows: {user} may not use {used or 'the engine'}"
    return None


def fault_of_use(ours: str, theirs: str) -> str | None:
    """Both are paths in src/."""
    layer, other_layer = ours.partition("/")[0], theirs.partition("/")[0]
    if theirs.endswith("/state.h") and other_layer == "core":
        return None if Path(ours).parent == Path(theirs).parent else "is private to its folder"
    if layer == other_layer == "core":
        return fault_in_core(ours, theirs)
    if other_layer == "core" and component_of(theirs):
        return "is a component, which only the engine may use"
    if part_of(ours) == part_of(theirs) or other_layer in ARROWS[layer]:
        return None
    return f"runs against the arrows: {part_of(ours)} may not use {part_of(theirs)}"


def fault_of_include(root: Path, file: Path, name: str, quoted: bool) -> str | None:
    top, *inner = file.relative_to(root).parts
    if name.startswith("weir/"):
        return None
    beside = (file.parent / name).resolve()
    target = beside if quoted and beside.exists() else root / "src" / name
    if not target.exists():
        pure = top == "src" and inner[0] in PURE
        return "brings I/O, a clock or threads" if pure and IMPURE_HEADERS.fullmatch(name) else None
    if top != "src":
        return None if target.is_relative_to(root / top) else "is not public"
    if not target.is_relative_to(root / "src"):
        return "is outside the library"
    return fault_of_use("/".join(inner), target.relative_to(root / "src").as_posix())


def has_a_place(path: str) -> bool:
    layer = path.partition("/")[0]
    return layer in ARROWS and (layer != "core" or component_of(path) in (None, *STEP))


def faults(root: Path) -> Iterator[str]:
    for top in ("include", "src", "cli", "examples"):
        for file in sorted((root / top).rglob("*.[ch]")):
            where = file.relative_to(root)
            if top == "src" and not has_a_place("/".join(where.parts[1:])):
                yield f"{where}: this folder has no place in the architecture"
                continue
            text = re.sub(r"/\*.*?\*/", lambda comment: "\n" * comment[0].count("\n"),
                          file.read_text(), flags=re.S)
            for number, line in enumerate(text.splitlines(), 1):
                if include := re.match(r'\s*#\s*include\s*([<"])(.*?)[>"]', line):
                    if fault := fault_of_include(root, file, include[2], include[1] == '"'):
                        yield f"{where}:{number}: {include[2]} {fault}"
                elif top == "src" and where.parts[1] in PURE:
                    if call := IMPURE_CALLS.search(re.sub(r'"(\\.|[^"\\])*"', "", line)):
                        yield f"{where}:{number}: {call[1]} brings I/O, a clock or threads"


def read_calls(root: Path, build: Path) -> dict[str, set[str]]:
    """For each C file in src/, the others whose functions or data it uses."""
    sources = {str(build / "CMakeFiles/weir_objects.dir" / f"{file.relative_to(root)}.o"):
               file.relative_to(root / "src").as_posix() for file in (root / "src").rglob("*.c")}
    listing = subprocess.run(["nm", "--extern-only", "--portability", "--print-file-name",
                              *sources],
                             stdout=subprocess.PIPE, text=True, check=True).stdout
    symbols = re.findall(r"^(.*): (\S+) (\S)", listing, re.M)
    home = {name: sources[file] for file, name, kind in symbols if kind != "U"}
    calls: dict[str, set[str]] = {source: set() for source in sources.values()}
    for file, name, kind in symbols:
        if kind == "U" and name in home:
            calls[sources[file]].add(home[name])
    return calls


def reachable(calls: dict[str, set[str]], start: str) -> set[str]:
    seen: set[str] = set()
    pending = [start]
    while pending:
        new = calls[pending.pop()] - seen
        seen |= new
        pending += new
    return seen


def faults_of_calls(calls: dict[str, set[str]]) -> Iterator[str]:
    for ours, used in sorted(calls.items()):
        for theirs in sorted(used):
            if fault := fault_of_use(ours, theirs):
                yield f"src/{ours}: calling {theirs} {fault}"
    reach = {file: reachable(calls, file) for file in calls}
    circles = {tuple(sorted(other for other in reach[file] if file in reach[other]))
               for file in calls}
    for circle in sorted(circles):
        if len(circle) > MAX_CIRCLE:
            yield f"src/{circle[0]}: these call each other in a circle: {', '.join(circle)}"


def main() -> int:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("root", nargs="?", type=Path, default=Path(__file__).parent.parent)
    parser.add_argument("--calls", type=Path)
    arguments = parser.parse_args()
    root = arguments.root.resolve()
    found = list(faults(root))
    if arguments.calls:
        found += faults_of_calls(read_calls(root, arguments.calls))
    for fault in found:
        print(fault)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
