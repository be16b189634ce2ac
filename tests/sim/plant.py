#!/usr/bin/python3
"""Plants faults in a copy of the engine, one at a time. The simulator must find each."""

import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]

# The fault, its file, the text that is there, and what replaces it.
FAULTS = [
    ("acknowledge a message that failed", "src/core/verdicts.c",
     "engine->stats.retried++;", "ledger_finish(engine, held); return;"),
    ("store the position of what was only read", "src/core/positions.c",
     "if (!held->committing) {", "if (false) {"),
    ("finish a dead letter before it is written", "src/core/letters.c",
     "list_append(&held->segment->letters, &held->in_line);", "ledger_finish(engine, held);"),
    ("leak the permits of a failed fetch", "src/core/admission.c",
     "release(engine, load->fetch.most, WEIR_FETCH_FAILED);\n        fetch_failed",
     "fetch_failed"),
    ("leak the permit of a parked message", "src/core/lanes.c",
     "engine->lanes.parked += held->permit;",
     "engine->lanes.parked += held->permit; held->permit = false;"),
    ("skip the fence in the store", "tests/sim/database.c",
     "!row || row->epoch != progress->epoch || row->position != progress->from.at", "!row"),
    ("take a fenced commit for a good one", "src/core/flights.c",
     "list_remove(&flight->in_runs);\n    receiver_ended",
     "flight->delivery.job.outcome = OUTCOME_DONE; list_remove(&flight->in_runs); receiver_ended"),
    ("forget what a merged half had done", "src/core/claims.c",
     "segment->head_start_count = claim->head_start_count;", ""),
    ("run a key's messages side by side", "src/core/lanes.c",
     "lane->serial && lane->out > 0 ? NULL : lane_next(lane)", "lane_next(lane)"),
    ("let a message pass its key's dead letter", "src/core/letters.c",
     "set_followers(engine, held, true);", ""),
    ("hand back during a renewal", "src/core/leases.c", "if (!held->lease->renewing) {",
     "if (!held->lease->lost && (held->lease->lost = true)) {"),
    ("start without paying", "src/core/dispatch.c", "if (engine->dispatch.limited) {",
     "if (engine->dispatch.limited && held->failures == 0) {"),
]


def failing_test(tree: Path) -> str | None:
    programs = sorted((path.stem for path in (tree / "tests/sim").glob("test_*.c")),
                      key=lambda name: name != "test_chaos")
    subprocess.run(["cmake", "--build", tree / "build", "--target", *programs], check=True,
                   stdout=subprocess.DEVNULL)
    for program in programs:
        run = subprocess.run([tree / "build" / program], capture_output=True, text=True)
        if run.returncode != 0:
            why = re.search(r"seed \d+.*|FAILED  \] \w+", run.stderr + run.stdout)
            return f"{program}: {why[0] if why else 'it crashed'}"
    return None


def main() -> int:
    missed = 0
    with tempfile.TemporaryDirectory() as scratch:
        tree = Path(scratch) / "weir"
        shutil.copytree(ROOT, tree, ignore=shutil.ignore_patterns("build", ".git", ".tools"))
        subprocess.run(["cmake", "-S", tree, "-B", tree / "build", "-DCMAKE_BUILD_TYPE=Debug"],
                       check=True, stdout=subprocess.DEVNULL)
        if failure := failing_test(tree):
            sys.exit(f"the simulator fails with no fault planted: {failure}")
        for fault, name, right, wrong in FAULTS:
            source = (tree / name).read_text()
            if source.count(right) != 1:
                sys.exit(f"{name} has changed: find where to {fault}")
            (tree / name).write_text(source.replace(right, wrong))
            failure = failing_test(tree)
            (tree / name).write_text(source)
            missed += failure is None
            print(f"{fault}\n    {failure or 'MISSED'}", flush=True)
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
