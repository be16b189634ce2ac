"""With no store, what is finished beyond an offset is kept in the commit's metadata."""

from collections import Counter

import pytest

from kafka_runs import numbers, start
from servers import kafka as protocol
from servers.web import HANG

COUNT = 2500


def fail(receiver, *bodies):
    receiver.answer = lambda request: 500 if request.body.decode() in bodies else 200


class Job:
    def __init__(self, sandbox, topic, receiver, count=COUNT):
        self.sandbox, self.topic, self.receiver, self.count = sandbox, topic, receiver, count
        self.group = f"weir-{topic.name}"
        topic.produce(numbers(0, count), partition=0)

    def start(self, *options):
        return start(self.sandbox, self.topic, "--sink", self.receiver.url, "--backoff", "200ms",
                     "--attempts", 1000, "--kafka.session.timeout.ms", 30000, *options)

    def stop_with_unfinished(self, *bodies, options=()):
        fail(self.receiver, *bodies)
        weir = self.start(*options)
        weir.wait_until(lambda: len(self.receiver.accepted()) == self.count - len(bodies))
        return weir.stop()

    def commit(self):
        return self.topic.commits(self.group)[0]

    def finish(self, *options):
        """Runs to the end, and returns what that delivered."""
        self.receiver.answer = 200
        self.receiver.requests.clear()
        weir = self.start(*options)
        weir.wait_until(lambda: self.commit()[0] == self.count, "the partition's end")
        weir.stop()
        return sorted(self.receiver.accepted(), key=int)


@pytest.mark.asan
@pytest.mark.parametrize("first", ["0", "4"])
def test_a_restart_repeats_nothing_and_keeps_the_attempts(sandbox, broker, receiver, first):
    job = Job(sandbox, broker.topic(), receiver)
    job.stop_with_unfinished(first, "1700")
    attempts = receiver.bodies().count(first)
    assert job.commit()[0] == int(first)
    assert job.finish() == [first, "1700"]
    retry, = (request for request in receiver.requests if request.body.decode() == first)
    assert retry.headers["weir-attempt"] == str(attempts + 1)
    assert job.commit() == (COUNT, "")


def test_a_member_takes_over_from_one_that_was_killed_beside_a_hung_delivery(sandbox, broker,
                                                                             receiver):
    job = Job(sandbox, broker.topic(), receiver)
    receiver.answer = lambda request: HANG if request.body == b"4" else 200
    weir = job.start("--kafka.session.timeout.ms", 6000)
    weir.wait_until(lambda: len(receiver.accepted()) >= COUNT - 1)
    weir.wait_until(lambda: job.commit()[1], "marks")
    weir.kill()
    again = job.finish()
    assert "4" in again and len(again) < COUNT - 4


def test_marks_beyond_the_size_of_metadata_are_cut_and_lose_nothing(sandbox, broker, receiver):
    job = Job(sandbox, broker.topic(), receiver, count=1500)
    bad = numbers(0, 1500)[::3]
    weir = job.stop_with_unfinished(*bad, options=("--backoff", "3s", "--outage-after", "never"))
    assert "cannot keep" not in weir.stderr and 3000 < len(job.commit()[1]) <= 4096
    again = job.finish()
    assert set(bad) <= set(again) and "1" not in again and max(Counter(again).values()) == 1


@pytest.mark.asan
def test_metadata_counts_only_if_weir_wrote_it_for_that_offset(sandbox, broker, receiver):
    job = Job(sandbox, broker.topic(), receiver, count=20)
    job.stop_with_unfinished("4")
    _, marks = job.commit()
    heading = marks.rpartition(" ")[0]
    for offset, metadata in [(2, marks), (4, '{"tool": "é"}'), (4, f"{heading} ?"),
                             (4, f"{heading} AQEB")]:
        job.topic.commit(job.group, offset, metadata)
        assert job.finish() == numbers(offset, 20)
    job.topic.commit(job.group, 4, marks)
    assert job.finish() == ["4"]


def test_beside_a_store_the_group_gets_no_marks(sandbox, broker, receiver):
    job = Job(sandbox, broker.topic(), receiver)
    job.stop_with_unfinished("4", options=("--store", "sqlite:weir.db"))
    assert job.commit() == (4, "")
    assert job.finish("--store", "sqlite:weir.db") == ["4"]


@pytest.mark.asan
def test_a_broker_that_refuses_the_size_gets_bare_offsets_and_one_warning(sandbox, kafka, receiver):
    job = Job(sandbox, kafka.topic(), receiver, count=20)
    job.topic.commit(job.group, [0])
    kafka.fail_next(protocol.OFFSET_COMMIT, protocol.METADATA_TOO_LARGE)
    weir = job.stop_with_unfinished("4")
    assert weir.stderr.count("offset.metadata.max.bytes") == 1
    assert "cannot commit" not in weir.stderr
    assert job.commit() == (4, "")
