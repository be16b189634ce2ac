#!/usr/bin/python3
"""Checks that includes follow the architecture's arrows, and that the core stays pure."""

import re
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
    "config": ADAPTER,
    "source": ADAPTER,
    "sink": ADAPTER,
    "store": ADAPTER,
    "limit": ADAPTER,
    "gate": {"flow", "io", "base"},
    "ratelimit": ADAPTER | {"flow"},
    "runtime": ADAPTER | {"core", "flow", "config", "source", "sink", "store", "limit", "gate",
                          "ratelimit"},
}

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
    ours, theirs = "/".join(inner), target.relative_to(root / "src").as_posix()
    if part_of(ours) == part_of(theirs) or theirs.partition("/")[0] in ARROWS[inner[0]]:
        return None
    return f"runs against the arrows: {part_of(ours)} may not use {part_of(theirs)}"


def faults(root: Path) -> Iterator[str]:
    for top in ("include", "src", "cli", "examples"):
        for file in sorted((root / top).rglob("*.[ch]")):
            where = file.relative_to(root)
            if top == "src" and where.parts[1] not in ARROWS:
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


def main() -> int:
    root = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent.parent
    found = list(faults(root.resolve()))
    for fault in found:
        print(fault)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
