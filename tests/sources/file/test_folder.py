"""A folder or a pattern, whose files come, go and change between runs and during them."""

import gzip
import json
import os
import random
import shutil

import pytest

import tables
from files import append, numbered, numbers
from posting import Posting

db = tables.db

KEPT = ("--name", "kept")
ECHO = ("--sink", 'exec:echo "$WEIR_MESSAGE_ID" "${WEIR_MESSAGE_REPLAY:-0}"', "--order", "all")


@pytest.fixture
def folder(sandbox):
    (sandbox.path / "in").mkdir()
    return sandbox.path / "in"


def weir(sandbox, command, *words, source="in", status=0):
    return sandbox.run("weir", command, "--source", source, *KEPT, *words, status=status)


def taken(sandbox, *words, **options):
    return [int(n) for n in numbers(weir(sandbox, "run", *words, **options).stdout.splitlines())]


@pytest.mark.asan
def test_files_of_every_kind_go_in_name_order_and_a_later_one_whatever_its_name(sandbox, folder,
                                                                                db):
    store = ("--store", db.url)
    (folder / "d.json").write_text(json.dumps([{"n": 5}, {"n": 6}], indent=1))
    (folder / "b.csv.gz").write_bytes(gzip.compress(b"n,text\n1,a\n2,b\n"))
    (folder / "c.jsonl").write_text(numbered(2, first=3))
    (folder / "empty").touch()
    assert taken(sandbox, *store) == [1, 2, 3, 4, 5, 6]
    assert taken(sandbox, *store) == []
    (folder / "a.csv").write_text("n\n7\n")
    append(sandbox, numbered(1, first=8), "in/c.jsonl")
    status = json.loads(weir(sandbox, "status", "--json", *store).stdout)
    assert status["segments"][0]["lag"] == 3
    assert taken(sandbox, *store) == [7, 8]


def test_a_pattern_picks_files_and_a_path_that_exists_is_no_pattern(sandbox, folder):
    for n, name in enumerate(["x/1.jsonl", "y/1.jsonl", "y/1.txt", "[xy]/2.jsonl"], 1):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(numbered(1, first=n))
    assert taken(sandbox, source="in/[xy]/*.jsonl") == [1, 2]
    assert taken(sandbox, source=f"{folder}/?/*") == [3]
    assert taken(sandbox, "--name", "other", source="in/[xy]") == [4]
    assert "in/*/*" in weir(sandbox, "run", "--name", "third").stderr


def test_dot_files_and_what_weir_writes_are_passed_over(sandbox, folder):
    (folder / "a.jsonl").write_text(numbered(2))
    for name in (".a.jsonl.part", "weir.yaml", "weir.db"):
        (folder / name).write_text(numbered(1, first=9))
    words = ("--store", "sqlite:in/state", "--sink", "exec:cat", "--results", "in/answers.jsonl")
    with (folder / "output.jsonl").open("w") as output:
        output.write(numbered(1, first=9))
        output.flush()
        for _ in range(2):
            sandbox.run("weir", "run", "--source", "in", *words, stdout=output)
    assert len((folder / "answers.jsonl").read_text().splitlines()) == 2


def test_a_reject_is_named_by_its_file(sandbox, folder):
    (folder / "a.csv").write_text("n,text\n1,a\n2\n")
    assert "in/a.csv line 3 is a dead letter" in weir(sandbox, "run", status=3).stderr


def test_a_file_is_not_read_again_for_being_touched_copied_linked_or_renamed(sandbox, folder):
    (folder / "a.log").write_text(numbered(2))
    (folder / "b.log").write_text(numbered(2, first=3))
    assert taken(sandbox) == [1, 2, 3, 4]
    append(sandbox, numbered(1, first=5), "in/a.log")
    (folder / "a.log").rename(folder / "a.log.1")
    (folder / "a.log").write_text(numbered(1, first=6))
    (folder / "b.log").touch()
    (folder / "latest").symlink_to("b.log")
    assert taken(sandbox) == [6, 5]
    shutil.copytree(folder, sandbox.path / "copy")
    assert taken(sandbox, source="copy") == []


def test_an_edited_file_stops_the_run_until_it_is_moved_away_or_passed(sandbox, folder):
    (folder / "a.jsonl").write_text(numbered(3))
    taken(sandbox)
    (folder / "a.jsonl").write_text(numbered(2))
    (folder / "b.jsonl").write_text(numbered(1, first=4))
    assert "in/a.jsonl was truncated" in weir(sandbox, "run", status=1).stderr
    (folder / "a.jsonl").rename(folder / ".a.jsonl")
    assert taken(sandbox) == [4]
    (folder / ".a.jsonl").rename(folder / "a.jsonl")
    weir(sandbox, "reset", "--to", "end")
    append(sandbox, numbered(1, first=5), "in/a.jsonl")
    assert taken(sandbox) == [5]


def test_a_replay_has_the_order_and_the_ids_of_the_first_time(sandbox, folder):
    first = ""
    for name in ("b.csv", "gone.csv", "a.csv"):
        (folder / name).write_text("n,text\n1,a\n2,b\n")
        first += weir(sandbox, "run", *ECHO).stdout
    (folder / "gone.csv").unlink()
    assert "give start or end" in weir(sandbox, "reset", "--to", "2", status=2).stderr
    weir(sandbox, "reset", "--to", "start")
    lines = first.replace(" 0", " 1").splitlines()
    assert weir(sandbox, "run", *ECHO).stdout.splitlines() == lines[:2] + lines[4:]
    assert len(set(lines)) == 6


def test_start_end_passes_over_what_is_there(sandbox, folder):
    (folder / "b.jsonl").write_text(numbered(2))
    assert taken(sandbox, "--start", "end") == []
    (folder / "a.jsonl").write_text(numbered(1, first=3))
    assert taken(sandbox, "--start", "end") == [3]


def test_the_progress_of_one_file_is_not_taken_for_a_folders(sandbox, folder):
    (folder / "a.jsonl").write_text(numbered(2))
    taken(sandbox, source="in/a.jsonl")
    assert "has been reading a single file" in weir(sandbox, "run", status=1).stderr


@pytest.mark.parametrize("source", ["in", "in/a.csv.gz"])
def test_the_backlog_is_estimated_through_compression(sandbox, folder, source):
    chance = random.Random(1)
    for name in "abc":
        rows = "".join(f'{n},"two\n{chance.getrandbits(64):x}"\n' for n in range(10000, 30000))
        (folder / f"{name}.csv.gz").write_bytes(gzip.compress(f"n,text\n{rows}".encode(), 1))
    total = 60000 if source == "in" else 20000

    def backlog():
        return json.loads(weir(sandbox, "status", "--json", source=source).stdout)["backlog"]

    assert backlog() == pytest.approx(total, rel=0.05)
    weir(sandbox, "run", "--max-messages", total // 2, source=source)
    assert backlog() == pytest.approx(total // 2, rel=0.05)
    weir(sandbox, "run", source=source)
    assert backlog() == 0


def stop_with_unfinished(sandbox, receiver, folder, unfinished):
    """Three files of 1,200 lines, of which all but those are done. They stay in done marks."""
    for i, name in enumerate("bcd"):
        (folder / name).write_text(numbered(1200, first=1200 * i + 1))
    job = Posting(sandbox, receiver, "--max-waiting-bytes", 0, source="in")
    job.answer(lambda message: 500 if message["n"] in unfinished else 200)
    running = job.start("--backoff", "300ms", "--attempts", 1000)
    job.wait_for_accepted(running, 3600 - len(unfinished))
    running.stop()
    job.heal()
    return job


@pytest.mark.tsan
def test_finished_work_stays_finished_when_a_file_appears_ahead_of_it(sandbox, receiver, folder):
    job = stop_with_unfinished(sandbox, receiver, folder, {5, 1300, 3600})
    (folder / "a").write_text(numbered(10, first=3601))
    append(sandbox, numbered(10, first=3611), "in/b")
    job.run("--backoff", "1ms")
    job.assert_each_once(3620)


def test_done_marks_do_not_cover_what_was_changed_or_away(sandbox, receiver, folder):
    job = stop_with_unfinished(sandbox, receiver, folder, {1198, 2400})
    (folder / "b").write_text(numbered(1198) + numbered(2, first=3601))
    (folder / "c").rename(folder / ".c")
    assert "in/c was moved, removed or changed" in job.run("--backoff", "1ms").stderr
    assert sorted(job.accepted()[3598:]) == [1198, 3601, 3602]
    (folder / ".c").rename(folder / "e")
    job.run()
    assert set(job.accepted()) == set(range(1, 3603))


def test_a_waiting_row_keeps_its_columns(sandbox, receiver, folder):
    (folder / "a.csv").write_text("n,to whom\n1,ann\n2,bo\n")
    job = Posting(sandbox, receiver, "--body", '{"n": "{{column:to whom}}"}', source="in")
    job.answer(lambda message: 500 if message["n"] == "ann" else 200)
    running = job.start("--backoff", "1h")
    running.wait_until(lambda: job.command("waiting", "list").stdout and job.accepted())
    running.stop()
    job.heal()
    job.command("waiting", "retry")
    job.run()
    assert job.accepted() == ["bo", "ann"]


def test_a_followed_folder_reads_a_file_once_it_is_at_rest(sandbox, folder):
    running = sandbox.start("weir", "run", "--source", "in/*.json", "--follow")
    for name, text in [("a.json", '[{"n": 2}'), (".b", '[{"n": 1}]')]:
        (folder / name).write_text(text)
    os.utime(folder / ".b", (0, 0))
    (folder / ".b").rename(folder / "b.json")
    running.wait_until(lambda: (folder / "a.json").touch() or running.stdout)
    append(sandbox, "]", "in/a.json")
    os.utime(folder / "a.json", (0, 0))
    running.wait_for_output('"n":2')
    assert numbers(running.stop().stdout.splitlines()) == [1, 2]


def test_each_row_is_applied_once_through_kills_while_files_come_and_grow(sandbox, folder, db):
    chance, count = random.Random(1), 0
    db.execute("CREATE TABLE got (n text, body text)")
    words = ("weir", "run", "--source", "in", "--store", db.url, "--batch", 50, "--rate", "20000/s",
             "--claim-timeout", "1s", "--sink", "sql:INSERT INTO got VALUES (:id, :body)")
    for _ in range(int(os.environ.get("FOLDER_KILLS", 3))):
        for _ in range(5):
            rows = "".join(f"{n},x\n" for n in range(count, count + chance.choice([1, 30, 1500])))
            with (folder / f"{chance.randrange(12)}.csv.gz").open("ab") as file:
                file.write(gzip.compress(f"n,text\n{rows}".encode()))
            count += rows.count("\n")
        goal = chance.randint(db.value("SELECT count(*) FROM got") + 1, count)
        running = sandbox.start(*words)
        running.wait_until(lambda: db.value("SELECT count(*) FROM got") >= goal)
        running.kill()
    sandbox.run(*words)
    totals = db.execute("SELECT count(*), count(DISTINCT n), count(DISTINCT body) FROM got")
    assert [tuple(row) for row in totals] == [(count, count, count)]
