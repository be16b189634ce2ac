"""Runs the examples in the docs as a reader would.

What follows the opening of a fenced block says what is done with it:

    yaml file=weir.yaml    saved under that name, whatever its language
    sh                     run by bash, and must succeed
    sh status=3            must end with that status
    sh background          started, and left running for the test to watch and stop
    sh norun               left out: it needs what a test cannot have
    text output            each line must appear in the last command's output; `...` is any text
"""

import re
from dataclasses import dataclass

from harness import ROOT


@dataclass
class Example:
    heading: str
    language: str
    marks: dict
    text: str


def examples(page, heading=None):
    """The fenced blocks of a page, named from the top of the project, or of one heading."""
    found, current = [], ""
    pattern = r"^#+ (?P<heading>.*?)$|^```(?P<info>.*?)\n(?P<text>.*?)^```$"
    for match in re.finditer(pattern, (ROOT / page).read_text(), re.M | re.S):
        if match["heading"]:
            current = match["heading"]
        elif heading in (None, current):
            language, *words = match["info"].split() or [""]
            marks = dict(word.partition("=")[::2] for word in words)
            found.append(Example(current, language, marks, match["text"]))
    assert found, f"{page} has no examples" + (f" under {heading!r}" if heading else "")
    return found


def run_examples(sandbox, page, heading=None, replace=None):
    """Goes through the examples in order, and returns the processes.

    `replace` maps text in the examples, such as a server's address, to the test's own.
    """
    processes = []
    for example in examples(page, heading):
        text = example.text
        for old, new in (replace or {}).items():
            text = text.replace(old, str(new))
        if "file" in example.marks:
            sandbox.write(example.marks["file"], text, executable=text.startswith("#!"))
        elif "output" in example.marks:
            for line in filter(None, map(str.strip, text.splitlines())):
                processes[-1].wait_for_output(".*".join(map(re.escape, line.split("..."))))
        elif example.language == "sh" and "norun" not in example.marks:
            processes.append(sandbox.start("bash", "-euo", "pipefail", "-c", text))
            if "background" not in example.marks:
                processes[-1].wait(int(example.marks.get("status", 0)))
    return processes
