"""What every limit store promises: one rate for several processes.

Counts are tested at rates so low that nothing is earned meanwhile. Of speed, only bounds are.
"""

import contextlib
import itertools
import sqlite3
import time

import pytest

from files import numbered
from harness import wait_until
from limiters import Limiter, Store, assert_bound_since, await_more, consume, since
from servers.postgres import Postgres
from servers.redis import Redis
from servers.web import Reply

every_store = pytest.mark.parametrize("store", ["redis", "postgres", "sqlite"], indirect=True)
every_server = pytest.mark.parametrize("server", ["redis", "postgres"], indirect=True)


@pytest.fixture
def store(request, sandbox):
    keys = "SELECT count(*) FROM weir_limits WHERE bucket LIKE 'key:%'"
    if request.param == "redis":
        redis = Redis(sandbox)
        return Store(redis.url, lambda: len(redis.command("KEYS", "*:key:*")))
    if request.param == "postgres":
        database = request.getfixturevalue("database")
        return Store(database.url, lambda: database.value(keys))

    def count_keys():
        with contextlib.closing(sqlite3.connect(sandbox.path / "limits.db", 60)) as connection:
            return connection.execute(keys).fetchone()[0]
    return Store("sqlite:limits.db", count_keys)


@pytest.fixture
def server(request, sandbox):
    """One that can be killed and started again, which loses the limits."""
    if request.param == "redis":
        yield Redis(sandbox)
    else:
        with Postgres() as postgres:
            postgres.url = postgres.create_database().url
            yield postgres


@every_store
@pytest.mark.asan
@pytest.mark.tsan
def test_processes_draw_on_one_burst_by_name_and_tag(sandbox, store):
    limit = "read=1/h burst 10, write=1/h burst 2"
    first, second = Limiter(sandbox, limit, store), Limiter(sandbox, limit, store)
    other = Limiter(sandbox, limit, store, name="it's {another} %s name")
    assert first.acquire(6, tag="read") == 6
    assert second.acquire(3, tag="read") == 3
    assert second.acquire(2, tag="write") == 2
    assert first.acquire(1, 50, "write") == 0
    assert second.acquire(5, 500, "read") == 1
    assert other.acquire(10, tag="read") == 10
    first.close()
    assert Limiter(sandbox, limit, store).acquire(1, 50, "read") == 0
    second.close()
    other.close()


@every_store
def test_a_try_asks_the_store_and_says_when_to_come_back(sandbox, store):
    first, second = (Limiter(sandbox, "1/h burst 2", store) for _ in range(2))
    wait_until(lambda: first.ask("try 2") == 0)
    assert 3500 < wait_until(lambda: (wait := second.ask("try 1")) > 1 and wait) <= 3600


@every_store
@pytest.mark.asan
def test_the_limit_set_last_holds_for_all_and_brings_no_burst(sandbox, store):
    old = Limiter(sandbox, "100000/s burst 1000", store)
    assert old.acquire(3000) == 3000
    new = Limiter(sandbox, "1/h burst 2", store)
    wait_until(lambda: old.acquire(10**6, 100) == 0, "what was paid for to run out", timeout=10)
    new.acquire(2, 50)
    assert old.acquire(1, 50) == new.acquire(1, 50) == 0

    assert new.ask("set 1/h burst 50") == 0
    assert new.acquire(1, 50) == old.acquire(1, 50) == 0


@every_store
def test_a_rate_of_zero_pauses_the_fleet_until_one_process_raises_it(sandbox, store):
    first = Limiter(sandbox, "100/s", store)
    second = Limiter(sandbox, "0/s", store)
    assert first.acquire(1, 100) == 0
    assert second.ask("set 100/s") == 0
    assert first.acquire(10) == 10


@every_store
def test_a_process_that_waits_far_ahead_hears_that_the_rate_has_risen(sandbox, store):
    first, second = (Limiter(sandbox, "1/h", store) for _ in range(2))
    assert first.acquire(1) == 1
    assert first.acquire(1, 50) == second.acquire(1, 50) == 0
    assert second.ask("set 100/s") == 0
    assert second.acquire(10, 20_000) == first.acquire(10, 20_000) == 10


@every_server
def test_a_lone_task_gets_the_whole_rate_and_nothing_while_the_store_is_down(
        sandbox, server, receiver):
    began = time.monotonic()
    weir = consume(sandbox, server, receiver, numbered(20_000), "--rate", "300/s", "--tasks", 3000)
    await_more(weir, receiver, 200)  # its share alone would take half an hour
    server.kill()
    weir.wait_for_output("until it is back, nothing starts")
    down = time.monotonic()
    time.sleep(0.3)
    assert since(receiver, down) <= 10  # those that had started
    server.start()
    weir.wait_for_output("limit store .* is back$")
    await_more(weir, receiver, 100)
    weir.stop()
    assert_bound_since(receiver, began, 300, 7)


@every_server
@pytest.mark.asan
def test_a_fleet_falls_to_a_newcomers_rate_and_keeps_it_through_a_crash(
        sandbox, server, receiver):
    began = time.monotonic()
    old = [consume(sandbox, server, receiver, numbered(9000), "--rate", "100/s", "--concurrency", 1)
           for _ in range(2)]
    await_more(old[0], receiver, 50)
    assert_bound_since(receiver, began, 100, 3)
    Limiter(sandbox, "10/s", server).close()
    for weir in old:
        weir.wait_for_output("another process has set the limit to 10/s")
    lowered = time.monotonic()
    await_more(old[0], receiver, 15)
    assert_bound_since(receiver, lowered, 10, 10)  # each had a block, or a delivery on its way

    server.kill()
    old[0].wait_for_output("until it is back")
    restarted = time.monotonic()
    server.start()
    await_more(old[0], receiver, 15)
    assert_bound_since(receiver, restarted, 10, 6)
    for weir in old:
        weir.stop()


@every_server
def test_a_store_that_lost_its_data_gives_no_fresh_burst(sandbox, server):
    first, second = (Limiter(sandbox, "1/h burst 10", server) for _ in range(2))
    assert first.acquire(7) == 7
    assert second.acquire(1) == 1
    server.kill()
    server.start()
    assert second.acquire(2) == 2
    assert second.acquire(1, 100) == first.acquire(1, 100) == 0


@every_store
@pytest.mark.asan
@pytest.mark.tsan
def test_four_processes_share_two_rates_and_a_quota_under_kills(sandbox, store, receiver):
    """A kill loses a block or two, of at most an eighth of the quota."""
    lines = numbered(400, tokens=lambda n: 1 + n % 20)
    rate = "300/s burst 10 and 3000/s burst 100 cost /tokens and 300/h quota"
    began = time.monotonic()
    fleet = [consume(sandbox, store, receiver, lines, "--rate", rate) for _ in range(4)]
    for victim in range(2):
        fleet[3].wait_until(lambda: len(receiver.requests) >= 30 * (victim + 1))
        fleet[victim].kill()
        fleet[victim] = consume(sandbox, store, receiver, lines, "--rate", rate)
    fleet[3].wait_until(lambda: len(receiver.requests) >= 300 - 2 * 75)
    assert_bound_since(receiver, began, 300, 10)
    tokens = sum(request.json["tokens"] for request in list(receiver.requests))
    assert tokens <= 100 + 3000 * (time.monotonic() - began)
    for weir in fleet:
        weir.kill()
    left = Limiter(sandbox, "300/h quota", store).acquire(300, 50)
    assert len(receiver.requests) + left <= 300


@every_store
def test_a_quota_is_exact_through_stops_and_its_count_is_the_last_that_was_set(sandbox, store):
    first = Limiter(sandbox, "100/h quota", store)
    assert [first.acquire(5) for _ in range(6)] == [5] * 6
    first.close()
    second, third = (Limiter(sandbox, f"{count}/h quota", store) for count in (100, 50))
    assert second.acquire(100, 50) == 20
    assert third.acquire(1, 50) == 0
    assert third.ask("set 60/h quota") == 0
    assert second.acquire(10) == 10


@every_server
def test_a_store_that_lost_its_data_gives_no_fresh_quota(sandbox, server):
    first, second = (Limiter(sandbox, "10/h quota", server) for _ in range(2))
    assert first.acquire(7) == 7
    assert second.acquire(1) == 1
    server.kill()
    server.start()
    assert second.acquire(1) == 1
    assert second.acquire(2, 50) <= 1


@every_store
@pytest.mark.asan
def test_each_key_has_one_quota_in_the_fleet(sandbox, store, receiver):
    lines = numbered(60, tenant=lambda n: n % 3)
    fleet = [consume(sandbox, store, receiver, lines, "--limit-key", "/tenant",
                     "--key-rate", "7/h quota and 500/s") for _ in range(2)]
    fleet[0].wait_until(lambda: len(receiver.requests) >= 21)
    time.sleep(0.3)
    for weir in fleet:
        weir.kill()
    tenants = sorted(request.json["tenant"] for request in receiver.requests)
    assert tenants == [0] * 7 + [1] * 7 + [2] * 7


@every_store
def test_a_retry_after_pauses_the_others_too(sandbox, store, receiver):
    other = Limiter(sandbox, "100/s", store)
    receiver.answer = Reply(429, headers={"Retry-After": 3000})
    weir = consume(sandbox, store, receiver, numbered(1), "--rate", "100/s")
    await_more(weir, receiver, 1)
    assert 200 < wait_until(lambda: (wait := other.ask("try 1")) > 1 and wait) <= 3000
    weir.stop()


@every_store
@pytest.mark.asan
def test_each_key_has_one_burst_in_the_fleet_and_its_name_is_not_stored(sandbox, store, receiver):
    lines = numbered(30, tenant=lambda n: f"secret-{n % 3}")
    fleet = [consume(sandbox, store, receiver, lines, "--key", "/tenant", "--order", "none",
                     "--key-rate", "1/h burst 4") for _ in range(2)]
    fleet[0].wait_until(lambda: len(receiver.requests) >= 12)
    time.sleep(0.3)
    for weir in fleet:
        weir.stop()
    tenants = sorted(request.json["tenant"] for request in receiver.requests)
    assert [len(list(group)) for _, group in itertools.groupby(tenants)] == [4, 4, 4]
    assert not any(b"secret" in path.read_bytes() for path in sandbox.path.glob("limits.db*"))


@every_store
def test_the_store_forgets_idle_keys(sandbox, store):
    sandbox.write("in.jsonl", numbered(2000))
    weir = sandbox.start("weir", "run", "--source", "in.jsonl", "--follow", "--key", "/n",
                         "--key-rate", "10/s", "--limit-store", store.url)
    weir.wait_until(lambda: weir.stdout.count("\n") == 2000)
    weir.wait_until(lambda: store.count_keys() == 0, "the keys to be forgotten")
    weir.stop()


@every_server
def test_a_throttled_key_gains_no_burst_from_other_keys_or_a_crash(sandbox, server, receiver):
    lines = numbered(1500, k=lambda n: "hot" if n % 50 == 1 else n)
    weir = consume(sandbox, server, receiver, lines, "--key", "/k", "--key-rate", "1/h burst 3",
                   "--order", "none", "--rate", "1500/s")
    await_more(weir, receiver, 400)
    server.kill()
    server.start()
    weir.wait_until(lambda: len(receiver.requests) >= 1470 + 3)
    weir.stop()
    assert sum(request.json["k"] == "hot" for request in receiver.requests) == 3
