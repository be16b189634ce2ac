"""The fixture that runs a scene: a few lines of Python that use the package."""

import textwrap

import pytest

from package import PYTHON, assemble

PRELUDE = """\
import asyncio, json, logging, os, signal, sys, threading, time
import weir

def until(condition):
    while not condition():
        time.sleep(0.005)

def raised(kind, function, *arguments, **keywords):
    try:
        function(*arguments, **keywords)
    except kind as error:
        return error
    raise AssertionError(f"{function} did not raise")

def say(*words):
    os.write(1, " ".join(map(str, words)).encode() + b"\\n")
"""

_variables = {}


@pytest.fixture
def scene(sandbox, session_sandbox):
    if not _variables:
        _variables.update(assemble(session_sandbox))
    sandbox.env.update(_variables)

    def start(text, *arguments, **options):
        path = sandbox.write("scene.py", PRELUDE + textwrap.dedent(text))
        return sandbox.start(PYTHON, "-X", "faulthandler", path, *arguments, **options)
    return start
