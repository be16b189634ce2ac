#!/usr/bin/python3
"""Plants faults in a copy of the engine, one at a time. The simulator must find each.

With --check it only makes sure that each fault still has its place.
"""

import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]

# The fault, its file, the text that is there, and what replaces it.
FAULTS = [
    ("acknowledge a message that failed", "src/core/dispatcher/failures.c",
     "self->run->stats.retried++;", "tracker_complete(entry); return;"),
    ("store the position of what was only read", "src/core/tracker/position/segments.c",
     "if (!entry->committing) {", "if (false) {"),
    ("finish a dead letter before it is written", "src/core/deadletter/deadletter.c",
     "list_append(&entry->segment->dead_letters.pending, &entry->link);",
     "tracker_complete(entry);"),
    ("leak the permits of a failed fetch", "src/core/fetcher/fetcher.c",
     "admission_release(&self->admission, fetch->max_messages, WEIR_FETCH_FAILED);", ""),
    ("leak the permit of a parked message", "src/core/scheduler/waits.c",
     "entry_release_permit(entry);", "entry->permit = false;"),
    ("skip the fence in the store", "tests/sim/database.c",
     "!row || row->epoch != progress->epoch || row->position != progress->from.at", "!row"),
    ("take a fenced commit for a good one", "src/core/dispatcher/deliveries.c",
     "breaker_ended(", "active->delivery.job.outcome = OUTCOME_DONE; breaker_ended("),
    ("forget what a merged half had done", "src/core/tracker/position/claims.c",
     "segment->done_range_count = claim->done_range_count;", ""),
    ("run a key's messages side by side", "src/core/scheduler/scheduler.c",
     "bool held = queue->ordered && queue->active > 0;", "bool held = false;"),
    ("let a message pass its key's dead letter", "src/core/deadletter/blocked_keys.c",
     "change_later(self, scheduler_queued_with(entry), entry, block);", ""),
    ("nack during a renewal", "src/core/tracker/lease/settlements.c",
     "if (!entry->lease->renewing) {", "if (!entry->lease_lost && (entry->lease_lost = true)) {"),
    ("start without paying", "src/core/dispatcher/dispatcher.c",
     "!credits_take_next(", "entry->attempt.failures == 0 && !credits_take_next("),
    ("forget at a stop what is finished beyond the position", "src/core/tracker/position/writes.c",
     "log->segment.state != SEGMENT_LOST && marks_are_stale(self, log)", "false"),
    ("keep done marks only at a stop", "src/core/tracker/position/marks.c",
     "if (log->marks.watched > log->strategy.stored.at) {", "if (false) {"),
    ("mark a message as done that is not", "src/core/tracker/position/marks.c",
     "<= MAX_MARK_SPAN) {\n        pending->last = mark.last;", "<= MAX_MARK_SPAN) {"),
    ("forget attempts in a restart", "src/core/fetcher/log.c",
     "attempts->failures = mark->failures;", ""),
    ("keep a held key's backlog in memory", "src/core/waiting/waiting.c",
     "deadletter_spill(waiting->deadletter, entry);", ""),
    ("let a slow key fill the prefetch", "src/core/engine.c",
     "scheduler_park_stalled(engine->scheduler, &reader->inflight);", ""),
    ("let waiting messages pass the one that is running", "src/core/deadletter/deadletter.c",
     "list_append(&entry->segment->dead_letters.copies, &copy->link);",
     "page_unref(entry->page); free(copy);"),
    ("spend attempts in an outage", "src/core/dispatcher/failures.c",
     "if (outage || trial) {", "if (trial) {"),
    ("take a bad message's every failure for an outage", "src/core/dispatcher/failures.c",
     "if (entry->attempt.has_failed) {", "if (false) {"),
    ("probe without a pause", "src/flow/circuit_breaker.c",
     "return MIN(probe_pause(breaker->refusals), max);", "return WEIR_MILLIS(20);"),
    ("spend a neighbour's receive count", "src/core/tracker/lease/redrive.c",
     "self->segment.receives_singly = true;", ""),
    ("save results apart from their messages' progress", "src/core/results/results.c",
     "write->results.messages, write->results.count,", "write->results.messages, 0,"),
    ("save a queue's results without marking them as seen", "src/core/deadletter/deadletter.c",
     "write->seen = deadletter->config.marks_seen;", ""),
    ("take a failed write of results for a good one", "src/core/results/results.c",
     "write->job.outcome == OUTCOME_DONE && !write",
     "write->job.outcome != OUTCOME_FENCED && !write"),
]


def misplaced_faults() -> list[str]:
    return [f"{name} has changed: find where to {fault}" for fault, name, right, _ in FAULTS
            if (ROOT / name).read_text().count(right) != 1]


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
    if misplaced := misplaced_faults():
        sys.exit("\n".join(misplaced))
    if sys.argv[1:] == ["--check"]:
        return 0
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
            (tree / name).write_text(source.replace(right, wrong))
            failure = failing_test(tree)
            (tree / name).write_text(source)
            missed += failure is None
            print(f"{fault}\n    {failure or 'MISSED'}", flush=True)
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
