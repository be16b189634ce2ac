"""A key or a tag that is slow, throttled or dead delays no other, whatever its backlog."""

import threading
import time

import pytest

import files
import tables
from harness import PATIENCE
from posting import Posting, messages
from servers.kafka import QUICK
from servers.web import Reply

LINES = 4000
TROUBLED = list(range(1, LINES + 1, 2))
SMALL_MEMORY = ("--max-bytes", "128KiB")


@pytest.fixture
def released():
    event = threading.Event()
    yield event
    event.set()


@pytest.fixture
def job(sandbox, receiver):
    """Every other line is the troubled key's, which makes several times the small memory."""
    job = Posting(sandbox, receiver, "--key", "/key")
    job.write(LINES, key=lambda n: "troubled" if n % 2 else n % 50, padding=lambda n: "x" * 200)
    return job


def trouble(job, answer):
    job.answer(lambda message: answer() if message["key"] == "troubled" else 200)


def assert_all_in_order(job):
    job.assert_each_once(LINES)
    assert [n for n in job.accepted() if n % 2] == TROUBLED


@pytest.mark.asan
@pytest.mark.tsan
def test_the_others_finish_while_one_keys_first_message_is_still_running(job, released):
    trouble(job, lambda: released.wait(2 * PATIENCE) and 200)
    weir = job.start(*SMALL_MEMORY)
    job.wait_for_accepted(weir, LINES // 2)
    released.set()
    weir.wait()
    assert_all_in_order(job)


@pytest.mark.parametrize("answer", [500, Reply(429, headers={"Retry-After": 1})],
                         ids=["failing", "throttled"])
def test_the_others_finish_beside_a_refused_key_which_comes_back_in_order(job, answer):
    trouble(job, lambda: answer)
    weir = job.start(*SMALL_MEMORY, "--key-rate", "10000/s", "--backoff", "1s", "--attempts", 1000)
    job.wait_for_accepted(weir, LINES // 2)
    job.heal()
    weir.wait()
    assert_all_in_order(job)


def test_thousands_park_behind_a_dead_letter_and_the_run_ends(job):
    trouble(job, lambda: 400)
    job.run(status=3)
    job.assert_each_once(LINES, but=set(TROUBLED))
    assert job.listed("dead") == TROUBLED
    job.heal()
    job.command("dead", "retry")
    assert_all_in_order(job)


def test_max_waiting_bytes_pauses_the_source_and_loses_nothing(job):
    trouble(job, lambda: 500)
    weir = job.start(*SMALL_MEMORY, "--max-waiting-bytes", "100KiB", "--backoff", "1s",
                     "--attempts", 1000)
    weir.wait_for_output("raise max-waiting-bytes")
    assert len(job.accepted()) < LINES // 2
    job.heal()
    weir.wait()
    assert_all_in_order(job)


def test_a_customer_who_fails_everything_holds_up_no_other_in_a_queue(sandbox, fauxqs, receiver):
    queue = fauxqs.queue()
    queue.send(*messages(200, customer=lambda n: "down" if n <= 100 else n % 20))
    job = Posting(sandbox, receiver, "--key", "/customer", "--poll-time", "1s", source=queue.source)
    job.answer(lambda message: 500 if message["customer"] == "down" else 200)
    weir = job.start()
    job.wait_for_accepted(weir, 100)
    weir.stop()
    assert sorted(job.accepted()) == list(range(101, 201)) and len(queue) == 100


def test_a_throttled_tag_holds_up_no_other(sandbox, receiver):
    job = Posting(sandbox, receiver, "--rate", "read=1000/s, write=1/s", "--tag", "/op")
    job.write(3050, op=lambda n: "write" if n <= 3000 else "read")
    weir = job.start()
    weir.wait_until(lambda: sum(n > 3000 for n in job.accepted()) == 50, "the reads")
    weir.stop()


@pytest.mark.parametrize("options, warning", [
    (["--sink", "sql:SELECT :body"], "this sink keeps the order of a whole segment"),
    (["--sink", "exec:cat", "--order", "all"], "`order all` keeps the order of a whole segment"),
    (["--sink", "exec:cat"], None)])
def test_a_key_rate_that_would_hold_up_other_keys_is_warned_of(sandbox, options, warning):
    sandbox.write(files.INPUT, files.numbered(2))
    said = files.run(sandbox, "--key", "/n", "--key-rate", "5/s", *options).stderr
    assert f"warning: key-rate: {warning}" in said if warning else "warning" not in said


# Each source has messages of a slow tenant, and then 20 of a quick one. No two have one key.
def tenant_of(n, slow):
    return "slow" if n <= slow else "quick"


def bodies_by_tenant(slow):
    return [("slow", messages(slow)), ("quick", messages(20, slow + 1))]


def in_file(fixture, slow):
    fixture("sandbox").write(files.INPUT,
                             files.numbered(slow + 20, tenant=lambda n: tenant_of(n, slow)))
    return files.INPUT, ["--follow"]


def in_table(db, slow):
    tables.create(db)
    tables.fill(db, slow + 20, account=f"CASE WHEN n <= {slow} THEN 'slow' ELSE 'quick' END",
                body="""'{"n": ' || n || '}'""")
    return db.url, ["--table", "events"]


def in_sqlite(fixture, slow):
    return in_table(tables.Sqlite(fixture("sandbox").path / "app.db"), slow)


def in_postgres(fixture, slow):
    return in_table(fixture("database"), slow)


def in_sqs(fixture, slow):
    queue = fixture("sqs").queue()
    for tenant, bodies in bodies_by_tenant(slow):
        queue.send(*bodies, attributes={"tenant": tenant})
    return queue.source, ["--poll-time", "1s"]


def in_pubsub(fixture, slow):
    server = fixture("pubsub")
    server.longest_pull = 0.2
    subscription = server.subscription()
    for tenant, bodies in bodies_by_tenant(slow):
        subscription.send(*bodies, attributes={"tenant": tenant})
    return subscription.source, []


def in_kafka(fixture, slow):
    topic = fixture("kafka").topic()
    for tenant, bodies in bodies_by_tenant(slow):
        topic.produce(bodies, "-H", f"tenant={tenant}")
    return topic.source, [*QUICK, "--kafka.session.timeout.ms", 30000, "--store", "sqlite:weir.db"]


@pytest.mark.parametrize("source, selector", [
    (in_file, "/tenant"), (in_sqlite, "column:account"), (in_sqlite, "attr:account"),
    (in_postgres, "column:account"), (in_sqs, "attr:tenant"), (in_pubsub, "attr:tenant"),
    (in_kafka, "attr:tenant")])
def test_a_tenant_with_many_keys_keeps_to_its_key_concurrency(sandbox, request, receiver, released,
                                                              source, selector):
    """A log's slow messages do not fit in memory, so they come back from the store."""
    slow = 60 if source in (in_sqs, in_pubsub) else 600
    address, options = source(request.getfixturevalue, slow)
    job = Posting(sandbox, receiver, *options, *SMALL_MEMORY, "--key", "/n",
                  "--limit-key", selector, "--key-concurrency", 3, source=address)
    running, peaks = set(), []

    def work(message):
        if message["n"] <= slow:
            running.add(message["n"])
            peaks.append(len(running))
            released.wait(2 * PATIENCE)
            time.sleep(0.001)
            running.remove(message["n"])
        return 200

    job.answer(work)
    weir = job.start()
    job.wait_for_accepted(weir, 20)
    weir.wait_until(lambda: len(running) >= 3, "the slow tenant's share")
    released.set()
    job.wait_for_accepted(weir, slow + 20)
    weir.stop()
    job.assert_each_once(slow + 20)
    assert max(peaks) == 3


@pytest.mark.parametrize("source, selector", [
    ([files.INPUT], "attr:tenant"), ([files.INPUT, "--format", "jsonl"], "column:tenant"),
    (["sqs:orders"], "column:tenant")])
def test_a_limit_key_that_the_source_cannot_have_is_refused(sandbox, source, selector):
    weir = sandbox.run("weir", "check", "--offline", "--source", *source, "--sink", "exec:cat",
                       "--limit-key", selector, status=2)
    assert "limit-key: this source's messages have no such part" in weir.stderr
