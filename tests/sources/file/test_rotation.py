"""Every rotated file is found, and read once, in order."""

import os
import shutil
import signal

import pytest

from files import INPUT, append, numbered, numbers, position, run, start

FOLLOW = ("--follow", "--name", "kept")


def follow_until(sandbox, last):
    weir = start(sandbox, *FOLLOW)
    weir.wait_for_output(f'"n": {last}}}')
    return numbers(weir.stop().stdout.splitlines())


def rotate(sandbox, names, first, path=INPUT):
    """Renames the file to each name in turn. Each new one gets the next number."""
    for n, name in enumerate(names, first):
        (sandbox.path / path).rename(sandbox.path / name)
        sandbox.write(path, numbered(1, first=n))


@pytest.mark.parametrize("marks, copied", [
    (["11", "10", "9", "8"], False), (["8", "9", "10", "11"], False),
    (["11", "10", "9", "8"], True), (["20300101", "20300102", "20300103", "20300104"], True),
], ids=["falling", "rising", "falling, copied", "dated, copied"])
def test_files_with_the_same_modification_time_are_all_found(sandbox, marks, copied):
    done, *rotated = [f"{INPUT}.{mark}" for mark in marks]
    sandbox.write(done, numbered(1, first=0))
    sandbox.write(INPUT, numbered(1))
    assert follow_until(sandbox, 1) == [1]
    append(sandbox, numbered(1, first=2))
    rotate(sandbox, rotated, first=3)
    for name in (done, *rotated):
        if copied:
            shutil.copy(sandbox.path / name, sandbox.path / "copy")
            (sandbox.path / "copy").rename(sandbox.path / name)
        os.utime(sandbox.path / name, (1e9, 1e9))
    assert follow_until(sandbox, 5) == [2, 3, 4, 5]


def test_a_late_write_to_the_old_file_does_not_hide_the_next(sandbox):
    sandbox.write(INPUT, numbered(1))
    follow_until(sandbox, 1)
    rotate(sandbox, [f"{INPUT}.2", f"{INPUT}.1"], first=3)
    append(sandbox, numbered(1, first=2), f"{INPUT}.2")
    assert follow_until(sandbox, 4) == [2, 3, 4]


@pytest.mark.asan
def test_files_are_found_where_a_chain_of_links_leads(sandbox):
    real = "pods/app/0.log"
    sandbox.write(real, numbered(1))
    (sandbox.path / "pods/current").symlink_to("app/0.log")
    (sandbox.path / INPUT).symlink_to(sandbox.path / "pods/current")
    follow_until(sandbox, 1)
    append(sandbox, numbered(1, first=2))
    rotate(sandbox, [f"{real}.20300101-120000", f"{real}.20300101-130000"], first=3, path=real)
    assert follow_until(sandbox, 4) == [2, 3, 4]


def test_a_link_may_be_pointed_at_each_new_file(sandbox):
    def point_at(day, n):
        (sandbox.path / "next").symlink_to(sandbox.write(f"logs/{day}.log", numbered(1, first=n)))
        (sandbox.path / "next").rename(sandbox.path / INPUT)

    point_at("2030-01-30", 0)
    point_at("2030-01-31", 1)
    follow_until(sandbox, 1)
    append(sandbox, numbered(1, first=2))
    point_at("2030-02-01", 3)
    point_at("2030-02-02", 4)
    assert follow_until(sandbox, 4) == [2, 3, 4]


def test_a_file_that_was_empty_at_the_stop_is_found(sandbox):
    sandbox.write(INPUT, "")
    run(sandbox, *FOLLOW, "--until-idle", "0")
    append(sandbox, numbered(1))
    rotate(sandbox, [f"{INPUT}.1"], first=2)
    assert follow_until(sandbox, 2) == [1, 2]


@pytest.mark.asan
@pytest.mark.parametrize("frozen", [False, True], ids=["stopped", "frozen"])
def test_more_rotations_than_are_held_open_are_all_found(sandbox, frozen):
    sandbox.write(INPUT, numbered(1))
    weir = start(sandbox, *FOLLOW)
    weir.wait_until(lambda: position(sandbox, *FOLLOW) == 1)
    if frozen:
        weir.signal(signal.SIGSTOP)
    else:
        weir.stop()
    # Most are empty, since each with text is given half a second for late writers.
    for n in range(1, 71):
        (sandbox.path / INPUT).rename(sandbox.path / f"{INPUT}.{n}")
        sandbox.write(INPUT, numbered(1, first=n) if n in (2, 69, 70) else "")
    weir.signal(signal.SIGCONT)
    again = weir if frozen else start(sandbox, *FOLLOW)
    again.wait_for_output('"n": 70')
    assert numbers(again.stop().stdout.splitlines())[-3:] == [2, 69, 70]
