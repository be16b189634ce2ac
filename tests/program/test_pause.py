"""weir pause, resume, set and unset, and what weir status says of them."""

import collections
import json
import re
import signal
import time

import pytest
from harness import wait_until
from manual import run_examples
from servers.web import Reply
from streams import Stream
from watch import Watched, write_messages

COUNT = 600
FILE = ("--source", "in.jsonl", "--follow")


def status_of(sandbox, *options):
    return json.loads(sandbox.run("weir", "status", "--json", *options).stdout)


def is_at_rest(status):
    return status["paused"] and status["held"] == 0


def pause_restart_and_resume(sandbox, receiver, options, meanwhile):
    """Three processes deliver the bodies {"n": 0} and so on, up to COUNT."""
    options = (*options, "--sink", receiver.url, "--rate", "60/s", "--name", "orders")
    fleet = [Watched(sandbox, *options) for _ in range(3)]
    wait_until(lambda: all(weir.status()["acked"] for weir in fleet), "each to deliver")
    sandbox.run("weir", "pause", *options)
    commanded = time.monotonic()
    for weir in fleet:
        weir.wait_until(is_at_rest)
        assert weir.request("/readyz").status == 200
        assert re.search(r"^weir_paused\{.*\} 1$", weir.request("/metrics").text, re.M)
    print(f"at rest {time.monotonic() - commanded:.2f} s after the command; the last request came "
          f"after {receiver.requests[-1].began - commanded:.2f} s")
    assert len(receiver.requests) < COUNT

    meanwhile(options)
    requests = len(receiver.requests)
    fleet[0].process.stop()
    fleet[1].process.kill()
    fleet[:2] = [Watched(sandbox, *options) for _ in range(2)]
    for weir in fleet[:2]:
        status = weir.wait_until(lambda now: now["held_back"]["pause"] > 0.7)
        assert is_at_rest(status) and status["fetches"] == 0
    assert len(receiver.requests) == requests
    assert [pause["key"] for pause in status_of(sandbox, *options)["pauses"]] == [None]

    sandbox.run("weir", "set", "rate", "2000/s", *options)
    sandbox.run("weir", "resume", *options)
    wait_until(lambda: len(receiver.accepted()) >= COUNT, "the rest")
    for weir in fleet:
        weir.process.stop()
    assert sorted(json.loads(body)["n"] for body in receiver.accepted()) == list(range(COUNT))


def test_a_fleet_on_postgresql(sandbox, database, receiver):
    database.execute("CREATE TABLE events (id bigserial PRIMARY KEY, body json);"
                     "INSERT INTO events (body) SELECT json_build_object('n', n)"
                     f" FROM generate_series(0, {COUNT - 1}) n")
    receiver.script(422)

    def retry_the_letter(options):
        retry = sandbox.run("weir", "dead", "retry", *options)
        assert "1 acked" in retry.stderr and "paused, and stays so" in retry.stderr

    pause_restart_and_resume(
        sandbox, receiver, ("--source", database.url, "--table", "events", "--body-column", "body",
                            "--segments", 6, "--claim-timeout", "2s"), retry_the_letter)


@pytest.mark.parametrize("store", ["none", "sqlite:weir.db"])
def test_a_fleet_on_sqs_with_a_redis_limit_store(sandbox, sqs, redis, receiver, store):
    queue = sqs.queue("orders")
    queue.send(*(json.dumps({"n": n}) for n in range(COUNT)))
    if store != "none":
        receiver.script(422)

    def meanwhile(options):
        assert queue.hidden() == []
        if store != "none":
            assert "1 acked" in sandbox.run("weir", "dead", "retry", *options).stderr
            return
        redis.kill()
        redis.start()
        wait_until(lambda: status_of(sandbox, *options)["pauses"], "the pause to be stored again")

    pause_restart_and_resume(sandbox, receiver, ("--source", queue.source, "--store", store,
                                                 "--limit-store", redis.url, "--poll-time", "1s"),
                             meanwhile)


@pytest.mark.asan
@pytest.mark.tsan
def test_an_override_beats_flags_and_reloads_until_it_is_unset(sandbox):
    write_messages(sandbox, 0)
    options = "source: in.jsonl\nfollow: true\nsink: exec:true\nrate: {}/s\n"
    sandbox.write("weir.yaml", options.format(10))
    sandbox.run("weir", "set", "concurrency", 3, "weir.yaml")
    weir = Watched(sandbox, "weir.yaml", "--concurrency", 7)
    assert weir.wait_until(lambda status: status["ready"])["concurrency"] == 3

    sandbox.run("weir", "set", "RATE", "20/s", "weir.yaml")
    weir.wait_until(lambda status: status["rate_limit"] == 20)
    sandbox.write("weir.yaml", options.format(30))
    weir.process.signal(signal.SIGHUP)
    weir.process.wait_for_output("rate is overridden.*\n(.*\n)*.*reloaded")
    assert weir.status()["rate_limit"] == 20
    assert re.search(r"^override +rate 20/s, since 20\d\d-",
                     sandbox.run("weir", "status", "weir.yaml").stdout, re.M)

    sandbox.run("weir", "unset", "rate", "weir.yaml")
    sandbox.run("weir", "unset", "concurrency", "weir.yaml")
    weir.wait_until(lambda status: (status["rate_limit"], status["concurrency"]) == (30, 7))
    weir.process.stop()


@pytest.mark.asan
def test_a_paused_key_waits_in_the_store_and_a_resume_also_ends_its_retry_after(sandbox, receiver):
    tenants = ["it's \"acme\"", "slow", "other"] * 5
    sandbox.write("in.jsonl", "".join(json.dumps({"tenant": t}) + "\n" for t in tenants))
    options = ("--source", "in.jsonl", "--sink", receiver.url, "--limit-key", "/tenant")
    throttled = Reply(429, headers={"Retry-After": 3600})
    receiver.answer = lambda request: throttled if request.json["tenant"] == "slow" else 200
    sandbox.run("weir", "pause", "--of-key", tenants[0], *options)
    weir = Watched(sandbox, *options)
    weir.wait_until(lambda status: status["acked"] == 5 and status["held"] == 0)
    assert status_of(sandbox, *options)["waiting"] == 10
    assert f"key {tenants[0]} is still paused" in sandbox.run("weir", "resume", *options).stderr

    receiver.answer = 200
    sandbox.run("weir", "resume", "--of-key", "slow", *options)
    weir.wait_until(lambda status: status["acked"] == 10)
    sandbox.run("weir", "resume", "--of-key", tenants[0], *options)
    weir.process.wait()
    accepted = collections.Counter(json.loads(body)["tenant"] for body in receiver.accepted())
    assert accepted == collections.Counter(tenants)


def test_a_resume_ends_a_keys_retry_after_at_each_of_its_hosts(sandbox, receiver):
    urls = [receiver.url, receiver.url.replace("127.0.0.1", "localhost")]
    sandbox.write("in.jsonl", "".join(json.dumps({"tenant": "acme", "url": url}) + "\n"
                                      for url in urls))
    options = ("--source", "in.jsonl", "--sink", "{{/url}}", "--limit-key", "/tenant",
               "--allow-address", "127.0.0.1/32", "--rate-headers")
    receiver.answer = Reply(429, headers={"Retry-After": 3000, "X-RateLimit-Remaining": 0,
                                          "X-RateLimit-Reset": 3000})
    weir = Watched(sandbox, *options)
    weir.wait_until(lambda status: status["waiting"] == 2 and status["held"] == 0)
    receiver.answer = 200
    sandbox.run("weir", "resume", "--of-key", "acme", *options)
    assert "2 acked" in weir.process.wait().stderr


@pytest.mark.asan
def test_a_retry_leaves_the_dead_letters_of_a_paused_key(sandbox, receiver):
    tenants = ["acme", "acme", "other"] * 400
    sandbox.write("in.jsonl", "".join(json.dumps({"tenant": t}) + "\n" for t in tenants))
    options = ("--source", "in.jsonl", "--sink", receiver.url, "--key", "/tenant")
    receiver.script(422, 422)
    sandbox.run("weir", "run", *options, status=3)
    sandbox.run("weir", "pause", "--of-key", "acme", *options)
    assert 'key "acme" is paused' in sandbox.run("weir", "dead", "retry", *options).stderr
    assert [json.loads(body)["tenant"] for body in receiver.accepted()] == ["other"] * 400
    assert status_of(sandbox, *options)["dead_letters"] == 800


@pytest.mark.tsan
def test_another_consumers_start_does_not_lift_the_override_of_a_shared_rate(sandbox):
    write_messages(sandbox, 5000)
    options = (*FILE, "--sink", "exec:true", "--rate", "50/s", "--limit-store", "sqlite:limits.db",
               "--limit-name", "api", "--name")
    sandbox.run("weir", "set", "rate", "5/s", *options, "a")
    first = Watched(sandbox, *options, "a")
    first.wait_until(lambda status: status["acked"] > 1)
    second = Watched(sandbox, *options, "b")
    second.wait_until(lambda status: status["rate_limit"] == 5)
    assert first.status()["rate_limit"] == 5
    sandbox.run("weir", "unset", "rate", *options, "a")
    for weir in (first, second):
        weir.wait_until(lambda status: status["rate_limit"] == 50)
        weir.process.stop()


@pytest.mark.asan
def test_consumers_that_share_a_limiter_each_end_only_their_own_override(sandbox):
    write_messages(sandbox, 0)
    options = ("source: in.jsonl\nfollow: true\nsink: exec:true\nlimit-name: api\n"
               "limits: {{api: {}/s}}\nconsumers: {{a: {{}}, b: {{}}}}\n")
    sandbox.write("weir.yaml", options.format(100))
    weir = Watched(sandbox, "weir.yaml")

    def command(*words, name, then):
        before = weir.process.stderr.count("rate is")
        sandbox.run("weir", *words, "weir.yaml", "--name", name)
        weir.process.wait_until(lambda: weir.process.stderr.count("rate is") > before)
        weir.wait_until(lambda status: status["rate_limit"] == then)

    command("set", "rate", "5/s", name="a", then=5)
    sandbox.write("weir.yaml", options.format(200))
    weir.process.signal(signal.SIGHUP)
    weir.process.wait_for_output("reloaded")
    command("set", "rate", "2/s", name="b", then=2)
    command("unset", "rate", name="b", then=5)
    command("unset", "rate", name="a", then=200)
    weir.process.stop()


def test_a_pause_outlasts_a_new_process_that_finds_redis_empty(sandbox, redis):
    write_messages(sandbox, 0)
    options = (*FILE, "--sink", "exec:true", "--store", "none", "--limit-store", redis.url)
    sandbox.run("weir", "pause", *options)
    first = Watched(sandbox, *options)
    first.wait_until(is_at_rest)
    first.process.signal(signal.SIGSTOP)
    redis.kill()
    redis.start()
    second = Watched(sandbox, *options)
    second.wait_until(lambda status: status["ready"])
    first.process.signal(signal.SIGCONT)
    second.wait_until(is_at_rest)


@pytest.mark.parametrize("running", [True, False])
def test_a_resume_ends_the_day_that_a_worker_asked_the_fleet_to_wait(sandbox, redis, running):
    write_messages(sandbox, 3)
    worker = "while read -r _; do [ -e asked ] && echo ack || echo busy 86400 | tee asked; done"
    options = ("--source", "in.jsonl", "--sink", f"pipe:{worker}", "--concurrency", 1,
               "--rate", "100/s", "--limit-store", redis.url)
    first = Watched(sandbox, *options)
    first.process.wait_until(lambda: status_of(sandbox, *options)["wait_until"], "the wait")
    first.process.stop()
    assert re.search(r"^paused +by the receiver, until 20\d\d-",
                     sandbox.run("weir", "status", *options).stdout, re.M)
    if running:
        second = Watched(sandbox, *options)
        status = second.wait_until(lambda now: now["findings"][0]["cause"] == "receiver-wait")
        assert status["acked"] == 0 and "ends in 2" in status["findings"][0]["text"]
    sandbox.run("weir", "resume", *options)
    assert "3 acked" in (second.process.wait() if running else
                         sandbox.run("weir", "run", *options)).stderr
    assert status_of(sandbox, *options)["wait_until"] is None


@pytest.mark.tsan
def test_a_stream_obeys_its_own_pause_and_the_commands(sandbox):
    write_messages(sandbox, 3)
    stream = Stream(sandbox, "in.jsonl", store="sqlite:weir.db", name="reader")
    named = ("--store", "sqlite:weir.db", "--name", "reader")
    stream.call("pause")
    wait_until(lambda: stream.stats().hold == "pause")
    sandbox.run("weir", "pause", *named)
    stream.process.wait_until(lambda: "until `weir resume`" in stream.process.stderr)
    stream.request(3)
    stream.call("resume")
    stream.next(timeout=0.1, status="timeout")
    stream.call("set", "rate", "1/h")
    assert "needs a restart" in stream.call("set", "batch", 1, status="unsupported").error
    sandbox.run("weir", "resume", *named)
    stream.settle(stream.next())
    wait_until(lambda: stream.stats().hold == "rate")
    stream.close()


def test_a_store_alone_lists_its_consumers(sandbox):
    sandbox.write("in.jsonl", "{}\nnot JSON\n")
    for name in ("orders", "bills"):
        sandbox.run("weir", "run", "--source", "in.jsonl", "--sink", "exec:true", "--name", name,
                    status=3)
    store = ("--store", "sqlite:weir.db")
    sandbox.run("weir", "pause", *store, "--name", "orders")
    sandbox.run("weir", "pause", *store, "--name", "bills", "--of-key", "acme")
    rows = sandbox.run("weir", "status", *store).stdout.splitlines()
    assert [" ".join(row.split()) for row in rows[1:]] == ["1 0 0 of 1 1 key 0 bills",
                                                           "1 0 0 of 1 yes 0 orders"]
    listed = sandbox.run("weir", "status", "--json", *store).stdout.splitlines()
    assert [json.loads(line)["name"] for line in listed] == ["bills", "orders"]
    assert "not JSON" in sandbox.run("weir", "dead", "list", *store, "--name", "bills").stdout
    assert 'no consumer named "order"' in sandbox.run("weir", "pause", *store, "--name",
                                                      "order").stderr


def test_what_cannot_take_effect_is_refused_and_not_stored(sandbox):
    whole = (*FILE, "--sink", "exec:true")
    for words, message in [
        (["pause", "--source", "sqs:https://sqs.eu-west-1.amazonaws.com/123456789012/orders"],
         "give it a `store`"),
        (["pause", "--store", "sqlite:weir.db"], "name: is missing"),
        (["pause", "--of-key", "", *FILE], "1 to 1024 bytes"),
        (["pause", "--of-key", "acme", *whole], "have no keys"),
        (["set", "batch", "5", *FILE], "needs a restart"),
        (["set", "rat", "5/s", *FILE], "did you mean rate"),
        (["set", "rate", "5", *FILE], "needs a period"),
        (["set", "key-rate", "5/s", *whole], "needs a key"),
        (["set", "rate", "a=5/s", *whole, "--tag", "/op", "--rate", "b=1/s"], "other tags"),
    ]:
        assert message in sandbox.run("weir", *words, status=2).stderr
    assert not (sandbox.path / "weir.db").exists()


def test_a_suggested_command_shows_no_sql(sandbox):
    sandbox.write("in.jsonl", "not JSON\n")
    run = sandbox.run("weir", "run", "--source", "in.jsonl", "--store", "sqlite:weir.db", "--sink",
                      "sql:SELECT 'https://localhost', 'hunter2', :body", status=3)
    assert "weir dead retry" in run.stderr and "hunter2" not in run.stderr


def test_a_role_that_may_not_read_them_runs_and_says_what_to_grant(sandbox, database):
    write_messages(sandbox, 1)
    options = ("--source", "in.jsonl", "--sink", "exec:true", "--name", "orders")
    sandbox.run("weir", "run", *options, "--store", database.url)
    role = f"{database.name}_role"
    database.execute(f"CREATE ROLE {role} LOGIN PASSWORD 'secret';"
                     f"GRANT ALL ON ALL TABLES IN SCHEMA public TO {role};"
                     f"REVOKE ALL ON weir_controls FROM {role}")
    run = sandbox.run("weir", "run", *options, "--store", database.url_for(role, "secret"))
    assert re.search("cannot hear of `weir pause`.*GRANT SELECT, INSERT, UPDATE", run.stderr)


def test_the_examples_of_the_page_work(sandbox):
    run_examples(sandbox, "docs/pausing.md")[0].stop()
