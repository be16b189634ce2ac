"""Turns the public headers into a module for cffi: python/declare.py OUTPUT"""

import re
import sys
from pathlib import Path

import cffi

HEADERS = Path(__file__).resolve().parent.parent / "include/weir"
IN_ORDER = ["types", "log", "message", "limiter", "gate", "config", "stats", "stream"]

# cffi has no preprocessor, and knows only those macros that are plain numbers.
NOT_FOR_CFFI = re.compile(
    r"^#ifdef __cplusplus$.*?^#endif$|^#(?!define \w+ \d+$)[^\n]*|\bWEIR_API ",
    re.MULTILINE | re.DOTALL,
)


def main(output: str) -> None:
    ffi = cffi.FFI()
    for name in IN_ORDER:
        ffi.cdef(NOT_FOR_CFFI.sub("", (HEADERS / f"{name}.h").read_text("utf-8")))
    ffi.set_source("weir._declarations", None)
    ffi.emit_python_code(output)


if __name__ == "__main__":
    main(*sys.argv[1:])
