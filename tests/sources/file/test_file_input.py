"""Files as people really save them, and as they change under a consumer."""

import json
import os
import resource
import shutil
import subprocess

import pytest

from files import INPUT, append, dead_letters, numbered, numbers, position, run, start

CLEAN = '{"n": 1, "name": "Zoë"}\n{"n": 2}\n{"n": 3}\n'
RECORDS = [{"n": 1, "tags": ["a", "b"], "more": {}}, {"n": 2}, {"n": 3}]
KEPT = ("--name", "kept")


@pytest.mark.asan
@pytest.mark.parametrize("format", ["jsonl", "lines"])
@pytest.mark.parametrize("text", [
    "\ufeff" + CLEAN,
    CLEAN.replace("\n", "\r\n"),
    "\n \t\n" + CLEAN.replace("\n", "\n\r\n"),
    CLEAN.rstrip(),
    "\ufeff" + CLEAN.replace("\n", "\r\n\ufeff"),
], ids=["bom", "crlf", "blank lines", "no last newline", "joined files"])
def test_how_a_file_was_saved_changes_nothing(sandbox, text, format):
    sandbox.write(INPUT, text)
    assert run(sandbox, "--format", format).stdout_bytes == CLEAN.encode()


@pytest.mark.parametrize("content, cause", [
    (json.dumps(RECORDS), "is a JSON array"),
    (json.dumps(RECORDS * 5000), "is a JSON array"),
    (json.dumps(RECORDS, indent=2), "is a JSON array"),
    ('[\n{"n": 1},\n{"n": 2}\n]\n', "is a JSON array"),
    ('[{"n": 1},\n {"n": 2}]\n', "is a JSON array"),
    (json.dumps(RECORDS[0], indent=4), "spread over several lines"),
    ("n,name\r\n1,Ann\r\n2,Bo\r\n", "looks like CSV"),
    ('"n";"name"\n1;"Ann"\n', "looks like CSV"),
    ("dear diary\nit rained\n", "set `format` to lines"),
    (CLEAN.encode("utf-16-le"), "is UTF-16"),
    (CLEAN.encode("utf-16-be"), "is UTF-16"),
    (CLEAN.replace("\n", "\r"), "CR alone"),
], ids=lambda value: value if isinstance(value, str) and len(value) < 26 else "")
@pytest.mark.parametrize("source", [INPUT, "-"])
def test_another_format_is_refused_before_anything_is_delivered(sandbox, content, cause, source):
    sandbox.write(INPUT, content)
    weir = sandbox.run("weir", "run", "--source", source, "--format", "jsonl", input=content,
                       status=None)
    assert weir.returncode in (1, 2) and cause in weir.stderr and weir.stdout == ""


@pytest.mark.parametrize("first", ["oops", "{", '{"n": 0,', "[", "n,name"])
def test_a_bad_first_line_is_only_a_reject(sandbox, first):
    sandbox.write(INPUT, first + "\n" + CLEAN)
    weir = run(sandbox, status=3)
    assert weir.stdout == CLEAN and "line 1" in weir.stderr


def test_lines_may_be_any_json_value(sandbox):
    text = '[1, 2]\n[3]\n"text"\n4\nnull\n'
    sandbox.write(INPUT, text)
    assert run(sandbox).stdout == text


@pytest.mark.asan
def test_bad_lines_become_dead_letters_named_by_line_and_the_rest_goes_on(sandbox):
    sandbox.write(INPUT, b'{"n": 1}\n\n{"n": \n{"n": 2}\n{"n": "\xff"}\n"' + b"x" * 2000
                  + b'"\n' + b"[" * 300 + b"]" * 300 + b'\n{"n": NaN}\n{"n": 3}\n')
    weir = run(sandbox, *KEPT, "--max-message-size", "1KiB", status=3)
    assert numbers(weir.stdout.splitlines()) == [1, 2, 3]
    letters = {int(letter["id"].split(":")[1]): letter for letter in dead_letters(sandbox, *KEPT)}
    assert sorted(letters) == [3, 5, 6, 7, 8]
    assert all(f"line {line}" in weir.stderr for line in letters)
    assert letters[3]["body"] == '{"n": ' and "not JSON" in letters[3]["error"]
    assert "max-message-size" in letters[6]["error"] and "256" in letters[7]["error"]
    assert run(sandbox, *KEPT).stdout == ""


def test_a_line_larger_than_memory_is_refused_without_being_held(sandbox):
    with sandbox.write(INPUT, numbered(2) + '"').open("r+b") as file:
        file.seek(2**27)
        file.write(b'"\n{"n": 3}\n')
    weir = run(sandbox, status=3,
               preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (2**27, 2**27)))
    assert numbers(weir.stdout.splitlines()) == [1, 2, 3] and "line 3" in weir.stderr


def test_an_empty_file_is_done_at_once(sandbox):
    sandbox.write(INPUT, "")
    assert run(sandbox).stdout == ""


def test_what_is_no_file_is_named(sandbox):
    assert f"{INPUT}: No such file" in run(sandbox, status=1).stderr
    assert "no file matches *.csv" in run(sandbox, "--source", "*.csv", status=1).stderr


def test_a_preview_stores_nothing(sandbox):
    sandbox.write(INPUT, CLEAN)
    assert run(sandbox).stdout == run(sandbox).stdout == CLEAN
    assert os.listdir(sandbox.path) == [INPUT]


def test_every_spelling_of_a_path_resumes_the_same_consumer(sandbox):
    path = sandbox.write(INPUT, "")
    for n, spelling in enumerate([INPUT, f"./{INPUT}", f"file:../work/{INPUT}", path,
                                  f"file://{path}"], 1):
        append(sandbox, numbered(1, first=n))
        weir = sandbox.run("weir", "run", "--source", spelling, "--store", "sqlite:weir.db")
        assert numbers(weir.stdout.splitlines()) == [n]


def test_a_replaced_file_is_read_from_its_start_under_new_ids(sandbox):
    sink = ("--sink", 'exec:echo "$WEIR_MESSAGE_ID"')
    sandbox.write(INPUT, numbered(3))
    today = run(sandbox, *sink).stdout.split()
    sandbox.write(INPUT, numbered(3, first=11))
    weir = run(sandbox, *sink)
    assert "replaced" in weir.stderr and len({*today, *weir.stdout.split()}) == 6


def test_a_truncated_file_stops_the_run_until_a_reset(sandbox):
    sandbox.write(INPUT, numbered(5))
    run(sandbox, *KEPT)
    sandbox.write(INPUT, numbered(3))
    weir = run(sandbox, *KEPT, status=1)
    assert weir.stdout == "" and "truncated" in weir.stderr and "weir reset" in weir.stderr
    run(sandbox, *KEPT, "--to", "2", command="reset")
    assert numbers(run(sandbox, *KEPT).stdout.splitlines()) == [3]


def test_a_replay_keeps_its_ids_and_is_flagged(sandbox):
    sink = ("--sink", 'exec:echo "$WEIR_MESSAGE_ID" "${WEIR_MESSAGE_REPLAY:-0}"', "--order", "all")
    sandbox.write(INPUT, numbered(2))
    first = run(sandbox, *sink).stdout
    append(sandbox, numbered(1, first=3))
    run(sandbox, "--to", "start", command="reset")
    again = run(sandbox, *sink).stdout
    assert again.startswith(first.replace(" 0", " 1")) and again.endswith(":3 0\n")


def test_start_end_applies_only_while_nothing_is_stored(sandbox):
    sandbox.write(INPUT, numbered(3))
    assert run(sandbox, *KEPT, "--start", "end").stdout == ""
    append(sandbox, numbered(1, first=4))
    assert numbers(run(sandbox, *KEPT, "--start", "end").stdout.splitlines()) == [4]


def test_a_silent_pipe_delivers_each_line_as_it_comes_and_does_not_delay_a_stop(sandbox):
    weir = sandbox.start("weir", "run", "--source", "-", stdin=subprocess.PIPE)
    for n in (1, 2):
        weir.popen.stdin.write(numbered(1, first=n).encode())
        weir.popen.stdin.flush()
        weir.wait_for_output(f'"n": {n}')
    weir.stop()
    assert os.listdir(sandbox.path) == []


def test_a_followed_fifo_outlives_its_writers(sandbox):
    os.mkfifo(sandbox.path / INPUT)
    weir = start(sandbox, "--follow")
    for n in (1, 2):
        append(sandbox, numbered(1, first=n))
        weir.wait_for_output(f'"n": {n}')
    weir.stop()


def rename(path, rotated):
    path.rename(rotated)


def copytruncate(path, rotated):
    shutil.copy(path, rotated)
    path.write_text("")


@pytest.mark.tsan
@pytest.mark.parametrize("rotate", [rename, copytruncate])
def test_following_takes_each_line_once_through_rotations_and_a_kill(sandbox, rotate):
    path = sandbox.write(INPUT, numbered(10) + '{"n": ')
    weir = start(sandbox, "--follow", *KEPT)
    weir.wait_for_output('"n": 10')
    append(sandbox, "11}\n" + numbered(9, first=12))
    rotate(path, sandbox.path / f"{INPUT}-1")
    append(sandbox, numbered(10, first=21))
    weir.wait_until(lambda: position(sandbox, *KEPT) == 30)
    weir.kill()
    append(sandbox, numbered(10, first=31))
    rotate(path, sandbox.path / f"{INPUT}-2")
    append(sandbox, numbered(10, first=41))
    again = start(sandbox, "--follow", *KEPT)
    again.wait_for_output('"n": 50')
    assert numbers((weir.stdout + again.stop().stdout).splitlines()) == list(range(1, 51))


@pytest.mark.parametrize("form", ["jsonl", "lines"])
def test_a_device_that_never_ends_its_line_is_refused(sandbox, form):
    weir = sandbox.run("weir", "run", "--source", "/dev/zero", "--format", form, status=1)
    assert "/dev/zero has gone on for 1GiB with no line feed" in weir.stderr
