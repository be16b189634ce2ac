"""One rate for several processes, on real Redis, PostgreSQL and SQLite.

Counts are tested at rates so low that nothing is earned meanwhile. Of speed, only bounds are.
"""

import bisect
import contextlib
import itertools
import shlex
import signal
import sqlite3
import subprocess
import time

import pytest

from files import numbered
from harness import BUILD, ROOT, free_port, wait_until
from manual import examples, run_examples
from servers.postgres import Postgres
from servers.redis import Redis
from servers.web import Reply

INVALID, IO, DENIED, UNSUPPORTED = 3, 5, 6, 8
every_store = pytest.mark.parametrize("store", ["redis", "postgres", "sqlite"], indirect=True)
every_server = pytest.mark.parametrize("server", ["redis", "postgres"], indirect=True)


class Store:
    def __init__(self, url, count_keys):
        self.url, self.count_keys = url, count_keys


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


class Limiter:
    def __init__(self, sandbox, limit, store, name="orders"):
        self.process = sandbox.start("limiter_driver", limit, store.url, name,
                                     stdin=subprocess.PIPE, bufsize=0)
        self.process.wait_for_output("ready")

    def ask(self, command):
        seen = self.process.stdout.count("\n")
        self.process.popen.stdin.write(f"{command}\n".encode())
        self.process.wait_until(lambda: self.process.stdout.count("\n") > seen, command)
        return float(self.process.stdout.split()[-1])

    def acquire(self, count, millis=60_000, tag=""):
        return self.ask(f"acquire {count} {millis} {tag}".strip())

    def close(self):
        self.process.popen.stdin.close()
        self.process.wait()


def consume(sandbox, store, receiver, lines, *options):
    path = sandbox.write(f"in-{len(sandbox.processes)}.jsonl", lines)
    return sandbox.start("weir", "run", "--source", path, "--store", "none", "--sink", receiver.url,
                         "--limit-store", store.url, "--limit-name", "orders", *options)


def await_more(process, receiver, count):
    goal = len(receiver.requests) + count
    process.wait_until(lambda: len(receiver.requests) >= goal, f"{count} more requests")


def since(receiver, moment):
    times = sorted(request.began for request in list(receiver.requests))
    return len(times) - bisect.bisect_left(times, moment)


def assert_bound_since(receiver, moment, rate, extra):
    assert since(receiver, moment) <= extra + rate * (time.monotonic() - moment)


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
def test_l4_the_limit_set_last_holds_for_all_and_brings_no_burst(sandbox, store):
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
def test_l3_a_lone_task_gets_the_whole_rate_and_nothing_while_the_store_is_down(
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
def test_l4_a_fleet_falls_to_a_newcomers_rate_and_keeps_it_through_a_crash(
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


@pytest.mark.parametrize("outage, says, rate", [("share", "its share", 20), ("full", "whole", 200)])
@pytest.mark.tsan
def test_an_outage_can_fall_back_to_a_share_or_the_whole_rate(
        sandbox, redis, receiver, outage, says, rate):
    weir = consume(sandbox, redis, receiver, numbered(9000, k=lambda n: n % 50), "--rate", "200/s",
                   "--tasks", 10, "--limit-outage", outage, "--key", "/k", "--key-rate", "100/s",
                   "--concurrency", 2)
    await_more(weir, receiver, 5)
    redis.kill()
    weir.wait_for_output(says)
    down = time.monotonic()
    await_more(weir, receiver, rate)
    assert_bound_since(receiver, down, rate, 12)
    weir.stop()


def test_a_store_that_hangs_is_an_outage_and_delays_no_stop_for_long(sandbox, redis, receiver):
    weir = consume(sandbox, redis, receiver, numbered(9000), "--rate", "100/s")
    await_more(weir, receiver, 5)
    redis.process.signal(signal.SIGSTOP)
    weir.wait_for_output("until it is back")
    weir.stop(timeout=20)


def test_a_draw_waits_its_turn_whatever_the_default_isolation(sandbox, database, receiver):
    database.execute(f"ALTER DATABASE {database.name}"
                     " SET default_transaction_isolation = serializable")
    weir = consume(sandbox, database, receiver, numbered(9000), "--rate", "100/s")
    await_more(weir, receiver, 1)
    with contextlib.closing(database.connect(autocommit=False)) as rival:
        rival.set_session(isolation_level="READ COMMITTED")
        rival.cursor().execute("UPDATE weir_limits SET level = level")
        weir.wait_until(lambda: database.value(
            "SELECT count(*) FROM pg_stat_activity"
            " WHERE wait_event_type = 'Lock' AND datname = current_database()"))
        logged = len(database.server.log())
        rival.commit()
    await_more(weir, receiver, 20)
    assert "could not serialize" not in database.server.log()[logged:]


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
def test_l6_the_store_forgets_idle_keys(sandbox, store):
    sandbox.write("in.jsonl", numbered(2000))
    weir = sandbox.start("weir", "run", "--source", "in.jsonl", "--follow", "--key", "/n",
                         "--key-rate", "10/s", "--limit-store", store.url)
    weir.wait_until(lambda: weir.stdout.count("\n") == 2000)
    weir.wait_until(lambda: store.count_keys() == 0, "the keys to be forgotten")
    weir.stop()


@every_server
def test_l6_a_throttled_key_gains_no_burst_from_other_keys_or_a_crash(sandbox, server, receiver):
    lines = numbered(1500, k=lambda n: "hot" if n % 50 == 1 else n)
    weir = consume(sandbox, server, receiver, lines, "--key", "/k", "--key-rate", "1/h burst 3",
                   "--order", "none", "--rate", "1500/s")
    await_more(weir, receiver, 400)
    server.kill()
    server.start()
    weir.wait_until(lambda: len(receiver.requests) >= 1470 + 3)
    weir.stop()
    assert sum(request.json["k"] == "hot" for request in receiver.requests) == 3


def refusal(sandbox, url, status):
    said = sandbox.run("limiter_driver", "1/s", url, "orders", status=status).stderr
    assert "hunter2" not in said
    return said


@pytest.mark.asan
def test_a_store_that_cannot_be_used_is_refused_at_the_start_without_its_password(sandbox, redis):
    nowhere = f"127.0.0.1:{free_port()}"
    assert f"redis://{nowhere}" in refusal(sandbox, f"redis://:hunter2@{nowhere}", IO)
    assert f"postgres://{nowhere}" in refusal(sandbox, f"postgres://a:hunter2@{nowhere}/b", IO)
    assert "TLS tunnel" in refusal(sandbox, f"rediss://:hunter2@{nowhere}", UNSUPPORTED)
    assert "%2F" in refusal(sandbox, f"redis://:a/hunter2@{nowhere}", INVALID)
    assert "sqlite:PATH" in refusal(sandbox, f"mysql://a:hunter2@{nowhere}", INVALID)

    redis.command("ACL", "SETUSER", "weir", "on", ">p@ss/word", "~*", "+@all")
    redis.command("CONFIG", "SET", "requirepass", "right")
    host = redis.url.removeprefix("redis://")
    assert "NOAUTH" in refusal(sandbox, redis.url, DENIED)
    assert "WRONGPASS" in refusal(sandbox, f"redis://:hunter2@{host}", DENIED)
    for url in (f"redis://:right@{host}/", f"REDIS://weir:p%40ss%2Fword@{host}/3"):
        assert sandbox.run("limiter_driver", "1/s", url, "n", input="acquire 1 60000\n"
                           ).stdout == "ready\n1\n"
    assert redis.command("--pass", "right", "-n", 3, "KEYS", "*rate") == ["weir:limit:{n}:rate"]


def documented_acl_rule():
    command = next(example.text for example in examples("docs/flow.md") if "ACL" in example.text)
    return shlex.split(command.splitlines()[1])


def log_in_with(redis, rule):
    """The address of database 3, for a user who has that rule and no other."""
    assert redis.command("ACL", "SETUSER", "weir", "reset", "on", ">hunter2", *rule) == ["OK"]
    return redis.url.replace("//", "//weir:hunter2@") + "/3"


def test_the_documented_acl_rule_is_enough_for_redis(sandbox, redis, receiver):
    store = Store(log_in_with(redis, documented_acl_rule()), None)
    receiver.script(Reply(429, headers={"Retry-After": 1}))
    consume(sandbox, store, receiver, numbered(20), "--rate", "1000/s", "--key", "/n",
            "--key-rate", "100/s").wait()
    assert len(receiver.requests) == 21
    assert redis.command("-n", 3, "KEYS", "*rate") == ["weir:limit:{orders}:rate"]
    assert redis.command("ACL", "LOG") == []


@pytest.mark.asan
def test_each_part_of_the_acl_rule_is_needed_and_the_refusal_gives_the_rule(sandbox, redis):
    rule = documented_acl_rule()
    for missing in rule:
        url = log_in_with(redis, [part for part in rule if part != missing])
        assert f"give this user the ACL rule {' '.join(rule)}\n" in refusal(sandbox, url, DENIED)


def test_a_role_that_cannot_create_tables_needs_only_rights_on_weir_limits(sandbox, database):
    role = f"limits_{database.name}"
    database.execute(f"CREATE ROLE {role} LOGIN PASSWORD 'hunter2'")
    url = database.url_for(role, "hunter2")
    assert "permission denied" in refusal(sandbox, url, DENIED)
    Limiter(sandbox, "1/s", database).close()
    database.execute(f"GRANT SELECT, INSERT, UPDATE, DELETE ON weir_limits TO {role}")
    assert Limiter(sandbox, "1/s", Store(url, None)).acquire(1) == 1


def test_check_tries_the_store_and_leaves_the_fleets_limit_alone(sandbox, redis):
    limiter = Limiter(sandbox, "1000/s", redis)
    sandbox.write("in.jsonl", numbered(1))
    check = ("weir", "check", "--source", "in.jsonl", "--rate", "0/s", "--limit-name", "orders",
             "--limit-store", redis.url)
    sandbox.run(*check)
    assert limiter.acquire(10) == 10
    redis.kill()
    assert "cannot connect to redis://" in sandbox.run(*check, status=1).stderr


def test_the_examples_of_the_page_work(sandbox, redis):
    library = f"-I{ROOT}/include -L{BUILD} -Wl,-rpath,{BUILD} -lweir"
    replace = {"localhost:6379": f"127.0.0.1:{redis.port}",
               "$(pkg-config --cflags --libs weir)": library}
    run_examples(sandbox, "docs/flow.md", replace=replace)
