"""What was finished does not run again, however long an earlier message takes."""

import time

import pytest

import files
import tables
from posting import Posting
from servers.web import HANG, Reply
from streams import UNLIMITED, Stream

db = tables.db

LINES = 4000
STUCK = 5
KEEP_TRYING = ("--backoff", "300ms", "--attempts", 1000)


def stop_beside_a_back_off(job):
    job.answer(lambda message: 500 if message["n"] == STUCK else 200)
    weir = job.start(*KEEP_TRYING)
    job.wait_for_accepted(weir, LINES - 1)
    weir.stop()
    job.heal()


@pytest.mark.asan
def test_a_stop_beside_a_back_off_repeats_no_line(sandbox, receiver):
    job = Posting(sandbox, receiver)
    job.write(LINES)
    stop_beside_a_back_off(job)
    job.run()
    job.assert_each_once(LINES)


def test_a_stop_beside_a_throttled_tenant_repeats_no_line(sandbox, receiver):
    job = Posting(sandbox, receiver, "--key", "/tenant", "--key-rate", "10000/s")
    job.write(LINES, tenant=lambda n: n % 100)
    throttled = Reply(429, headers={"Retry-After": 1})
    job.answer(lambda message: throttled if message["tenant"] == STUCK else 200)
    weir = job.start()
    job.wait_for_accepted(weir, LINES - LINES // 100)
    weir.stop()
    job.heal()
    job.run()
    job.assert_each_once(LINES)


def test_a_stop_beside_a_back_off_repeats_no_row_through_a_split_and_a_merge(sandbox, db, receiver):
    tables.create(db)
    tables.fill(db, LINES, account="'a' || n", body="""'{"n": ' || n || '}'""")
    job = Posting(sandbox, receiver, "--table", "events", "--key", "column:account",
                  "--segments", 2, source=db.url)
    stop_beside_a_back_off(job)
    for change in [("split", 0), ("split", 1), ("merge", 0)]:
        job.command(*change)
    weir = job.start("--until-idle", "500ms")
    weir.wait()
    job.assert_each_once(LINES)


def test_a_kill_beside_a_hung_delivery_repeats_nothing_older_than_a_moment(sandbox, receiver):
    job = Posting(sandbox, receiver)
    job.write(LINES)
    job.answer(lambda message: HANG if message["n"] == STUCK else 200)
    weir = job.start()
    job.wait_for_accepted(weir, LINES - 1)

    def stored():
        return files.query(sandbox, "SELECT * FROM weir_marks")

    def is_settled():
        before = stored()
        time.sleep(2)
        return before and before == stored()

    weir.wait_until(is_settled, "the store to be written")
    weir.kill()
    job.heal()
    job.run()
    job.assert_each_once(LINES)


def test_a_claim_that_lapses_while_the_store_is_away_repeats_nothing(sandbox, database, receiver):
    job = Posting(sandbox, receiver, "--store", database.url, "--claim-timeout", "2s",
                  "--rate", "500/s")
    job.write(2500)
    weir = job.start()
    job.wait_for_accepted(weir, 100)
    with tables.refusing_connections(database):
        before = len(receiver.requests)
        weir.wait_for_output("could not be renewed")
        assert len(receiver.requests) > before, "deliveries go on while the claim lasts"
    weir.wait()
    job.assert_each_once(2500)


def test_a_file_that_is_edited_beyond_its_position_is_read_again_from_there(sandbox, receiver):
    job = Posting(sandbox, receiver)
    job.write(LINES)
    stop_beside_a_back_off(job)
    receiver.requests.clear()
    sandbox.write(files.INPUT, files.numbered(STUCK - 1) + files.numbered(LINES - STUCK, STUCK + 1)
                  + files.numbered(1, STUCK))
    weir = job.run()
    assert sorted(job.accepted()) == list(range(STUCK, LINES + 1))
    assert "has changed beyond the position" in weir.stderr


@pytest.mark.parametrize("lines, delivered", [
    ([1, 2, 3, 4], [1]),
    ([5, 6, 7, 4], [4, 5, 6, 7]),
    ([5, 6, 7, None, 8], [5, 6, 7, 8]),
], ids=["unchanged", "same last line", "blank last line"])
def test_finished_lines_are_skipped_only_in_the_same_file(sandbox, receiver, lines, delivered):
    job = Posting(sandbox, receiver)
    job.write(4)
    job.answer(lambda message: 500 if message["n"] == 1 else 200)
    weir = job.start(*KEEP_TRYING)
    job.wait_for_accepted(weir, 3)
    weir.stop()
    job.heal()
    receiver.requests.clear()
    sandbox.write(files.INPUT, "".join(files.numbered(1, n) if n else "\n" for n in lines))
    job.run()
    assert sorted(job.accepted()) == delivered


def test_lines_that_are_appended_beyond_finished_ones_are_all_that_is_new(sandbox, receiver):
    job = Posting(sandbox, receiver)
    job.write(LINES)
    stop_beside_a_back_off(job)
    files.append(sandbox, files.numbered(10, LINES + 1))
    job.run()
    job.assert_each_once(LINES + 10)


def test_a_stream_that_closes_on_an_unsettled_message_gets_only_that_again(sandbox):
    sandbox.write(files.INPUT, files.numbered(LINES))
    stream = Stream(sandbox, files.INPUT)
    stream.request(UNLIMITED)
    for n in range(1, LINES + 1):
        message = stream.next()
        if n != STUCK:
            stream.settle(message)
    stream.close()

    stream = Stream(sandbox, files.INPUT)
    stream.request(UNLIMITED)
    message = stream.next()
    assert files.numbers([message.body]) == [STUCK]
    stream.settle(message)
    stream.next(status="closed")
    stream.close()
