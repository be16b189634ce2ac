"""Shared limits beyond the contract of every store: outage policies, logins and permissions."""

import contextlib
import shlex
import signal
import time

import pytest

from files import numbered
from harness import BUILD, ROOT, free_port
from limiters import Limiter, Store, assert_bound_since, await_more, consume
from manual import examples, run_examples
from servers.web import Reply

INVALID, IO, DENIED, UNSUPPORTED = 3, 5, 6, 8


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
    command = next(example.text for example in examples("docs/limits.md") if "ACL" in example.text)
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
