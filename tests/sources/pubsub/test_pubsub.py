"""The Pub/Sub source, against Google's fake and a scripted server."""

import base64
import json
import time

import pytest

from manual import run_examples
from servers.pubsub import (ACK, GET, INVALID_ID, MODIFY, PULL, TRY_AGAIN, cut_short, fail_ids,
                            give, refuse, silence)
from servers.web import HANG, Reply


def start(sandbox, subscription, sink, *options):
    return sandbox.start("weir", "run", "--source", subscription.source, "--sink", sink, *options)


def drain(sandbox, subscription, sink, *options):
    weir = start(sandbox, subscription, sink, *options)
    weir.wait_until(lambda: len(subscription) == 0, "an empty subscription")
    return weir.stop()


def slowly(seconds):
    return lambda request: time.sleep(seconds) or 200


@pytest.fixture
def pubsub(pubsub):
    pubsub.longest_pull = 0.2  # a stop waits for open pulls
    return pubsub


def test_what_googles_client_publishes_to_googles_fake_arrives_whole(sandbox, pstest, receiver):
    sent = [(f"order {n}".encode(), {"n": str(n)}) for n in range(1500)]
    sent += [(bytes(range(256)), {"n": "binary", "é": "ü"}), (b"", {"n": "empty"})]
    orders = pstest.subscription()
    orders.publish(*sent)
    drain(sandbox, orders, receiver.url, "--envelope", "pubsub")
    pushed = [request.json["message"] for request in receiver.requests]
    assert {m["messageId"]: (base64.b64decode(m["data"]), m["attributes"])
            for m in pushed} == dict(zip(orders.ids, sent))
    assert set(orders.receive_counts()) == {1}


def test_messages_that_wait_their_turn_keep_their_leases(sandbox, pstest, receiver):
    orders = pstest.subscription(deadline=4)
    orders.send(*map(str, range(20)))
    receiver.answer = slowly(0.3)
    drain(sandbox, orders, receiver.url, "--concurrency", 1, "--max-in-flight", 20)
    assert len(receiver.requests) == 20 and orders.receive_counts() == [1] * 20
    assert any(4 in fate["Deadlines"] for fate in orders.fates())


def test_a_stop_leaves_nothing_hidden_and_nothing_delivered_unacknowledged(
        sandbox, pstest, receiver):
    orders = pstest.subscription(deadline=600)
    orders.send(*map(str, range(300)))
    receiver.answer = slowly(0.05)
    weir = start(sandbox, orders, receiver.url, "--concurrency", 5, "--max-in-flight", 50)
    weir.wait_until(lambda: len(receiver.requests) > 10)
    weir.stop()
    assert orders.count_hidden() == 0 and 0 < len(orders) == 300 - len(receiver.requests)


def test_googles_fake_says_that_a_subscription_is_missing(sandbox, pstest):
    weir = sandbox.run("weir", "check", "--source", "pubsub:projects/shop/subscriptions/none",
                       "--sink", "stdout", status=1)
    assert "projects/shop/subscriptions/none does not exist" in weir.stderr


@pytest.mark.asan
@pytest.mark.tsan
def test_a_backlog_is_pulled_and_acknowledged_in_batches(sandbox, pubsub):
    orders = pubsub.subscription("orders+new%", deadline=60)
    bodies = [str(n) for n in range(5000)]
    orders.send(*bodies)
    weir = drain(sandbox, orders, "stdout")
    assert sorted(weir.stdout.split()) == sorted(orders.acked) == sorted(bodies)
    assert len(pubsub.calls(ACK)) < 250 and not pubsub.calls(MODIFY)
    assert not any("authorization" in call.headers for call in pubsub.record)


def test_a_message_of_ten_megabytes(sandbox, pubsub, receiver):
    orders = pubsub.subscription(deadline=60)
    body = bytes(range(250)) * 40_000
    orders.send(body, "small")
    drain(sandbox, orders, receiver.url)
    assert {request.body for request in receiver.requests} == {body, b"small"}


def test_large_messages_are_asked_for_a_few_at_a_time(sandbox, pubsub, receiver):
    orders = pubsub.subscription()
    orders.send(*["x" * 100_000] * 30)
    pubsub.script(PULL, give(1))
    drain(sandbox, orders, receiver.url, "--max-bytes", "1MiB", "--max-in-flight", 1000)
    assert max(pubsub.asked()[1:]) <= 10


@pytest.mark.asan
def test_long_ids_are_split_over_requests_that_the_service_takes(sandbox, pubsub):
    orders = pubsub.subscription(deadline=60, exactly_once=True)
    orders.id_padding = 1500
    orders.send(*map(str, range(1000)))
    drain(sandbox, orders, "stdout", "--max-in-flight", 1000)
    assert 400_000 < max(call.size for call in pubsub.record) <= 524_288
    assert set(orders.receive_counts()) == {1}


def test_a_failure_goes_back_with_a_deadline_that_grows_with_its_deliveries(
        sandbox, pubsub, receiver):
    orders = pubsub.subscription(deadline=600, counts_attempts=True)
    fresh, old, ancient = orders.send("fresh", "old", "ancient")
    old.receives += [0] * 3
    ancient.receives += [0] * 30
    receiver.answer = 500
    weir = start(sandbox, orders, receiver.url, "--backoff", "10s..1h")
    weir.wait_until(lambda: fresh.changes and old.changes and ancient.changes)
    weir.stop()
    delays = [seconds for message in orders.messages for _, seconds in message.changes]
    assert 10 <= delays[0] <= 13 and 80 <= delays[1] <= 100 and delays[2:] == [600]


def overlap(requests):
    return any(a is not b and a.began < b.began < a.ended for a in requests for b in requests)


@pytest.mark.parametrize("ordered, readable, in_order",
                         [(True, True, True), (False, False, True), (False, True, False)])
def test_keys_go_in_order_unless_the_subscription_is_known_to_have_none(
        sandbox, pubsub, receiver, ordered, readable, in_order):
    orders = pubsub.subscription(ordered=ordered)
    if not readable:
        pubsub.always(GET, refuse("PERMISSION_DENIED"))
    for n in range(4):
        orders.send(f"a{n}", key="a")
        orders.send(f"b{n}", key="b")
    receiver.answer = slowly(0.1)
    drain(sandbox, orders, receiver.url)
    of_a = [request for request in receiver.requests if request.headers["weir-key"] == "a"]
    assert overlap(receiver.requests) and overlap(of_a) != in_order
    assert not in_order or [request.body for request in of_a] == [b"a0", b"a1", b"a2", b"a3"]


def test_a_key_stays_in_order_through_a_failure_and_a_hand_back(sandbox, pubsub, receiver):
    orders = pubsub.subscription(ordered=True)
    orders.send("a0", "a1", "a2", key="a")
    receiver.script(200, 500)
    drain(sandbox, orders, receiver.url, "--backoff", "10ms..20ms")
    assert receiver.bodies() == ["a0", "a1", "a1", "a2"]


def test_with_the_subscriber_role_alone_a_first_extension_comes_before_dispatch(
        sandbox, pubsub, receiver):
    orders = pubsub.subscription()
    orders.send("one")
    pubsub.always(GET, refuse("PERMISSION_DENIED"))
    pubsub.script(MODIFY, lambda call, serve: time.sleep(0.2) or serve())
    weir = drain(sandbox, orders, receiver.url)
    assert pubsub.calls(MODIFY)[0].ended <= receiver.requests[0].began
    assert "assuming a deadline of 10s" in weir.stderr


@pytest.mark.asan
@pytest.mark.parametrize("status", ["INVALID_ARGUMENT", "UNAVAILABLE"])
def test_each_id_of_a_first_extension_has_its_own_result(sandbox, pubsub, receiver, status):
    orders = pubsub.subscription(deadline=600, exactly_once=True)
    a, b, c = orders.send("a", "b", "c")
    pubsub.script(MODIFY, fail_ids({a: INVALID_ID, b: TRY_AGAIN}, status))
    weir = start(sandbox, orders, receiver.url)
    weir.wait_until(lambda: len(orders) == 1)
    weir.stop()
    assert sorted(receiver.bodies()) == sorted(orders.acked) == ["b", "c"]
    assert b.changes and c.changes and orders.receive_counts() == [1, 1, 1]
    assert sum(a.ack_id in call.request.get("ackIds", ()) for call in pubsub.record) == 1


def test_each_id_of_an_acknowledgement_has_its_own_result(sandbox, pubsub):
    orders = pubsub.subscription(deadline=600, exactly_once=True)
    *_, a, b = orders.send("c", "d", "e", "a", "b")
    pubsub.script(ACK, fail_ids({a: INVALID_ID, b: TRY_AGAIN}))
    weir = start(sandbox, orders, "stdout")
    weir.wait_until(lambda: len(orders) == 1)
    weir.stop()
    assert orders.acked == ["c", "d", "e", "b"]
    assert sum(a.ack_id in call.request["ackIds"] for call in pubsub.calls(ACK)) == 1


@pytest.mark.parametrize("fault", [
    refuse("UNAVAILABLE"), refuse("DEADLINE_EXCEEDED"), refuse("PERMISSION_DENIED"),
    lambda call, serve: Reply(200, b"<html>Sign in</html>"),
    lambda call, serve: Reply(400, b"<html>Bad gateway</html>"),
], ids=["unavailable", "deadline", "denied", "a-proxys-200", "a-proxys-400"])
def test_an_acknowledgement_is_repeated_until_it_is_confirmed(sandbox, pubsub, fault):
    orders = pubsub.subscription(deadline=600)
    orders.send("one")
    pubsub.script(ACK, fault)
    assert drain(sandbox, orders, "stdout").stdout == "one\n"


def spoiled(change):
    return lambda call, serve: Reply(200, change(serve()))


@pytest.mark.asan
@pytest.mark.parametrize("fault", [
    cut_short, spoiled(lambda reply: json.dumps(reply).encode()[:-2]), spoiled(lambda _: b""),
    spoiled(lambda _: b"<html>"), spoiled(lambda _: [1]), spoiled(lambda _: b"[" * 100_000),
    spoiled(lambda _: {"receivedMessages": 7}), spoiled(lambda _: {"receivedMessages": [{}]}),
    spoiled(lambda reply: {"receivedMessages": reply["receivedMessages"] * 1001}),
    spoiled(lambda _: b" " * 34_000_000), refuse("UNAVAILABLE"), refuse("RESOURCE_EXHAUSTED"),
    lambda call, serve: Reply(403, b"<html>A proxy says no</html>"),
], ids=["cut-short", "unfinished", "empty", "html", "no-object", "deep", "no-list", "no-ack-id",
        "too-many", "huge", "unavailable", "exhausted", "a-proxys-403"])
def test_a_pull_that_goes_wrong_is_reported_and_loses_nothing(sandbox, pubsub, fault):
    orders = pubsub.subscription(deadline=600)
    orders.send("one", "two")
    pubsub.script(PULL, fault)
    weir = start(sandbox, orders, "stdout")
    weir.wait_for_output(f"cannot .* from {orders.name}")
    if pubsub.calls(PULL)[0].bodies:
        orders.expire_leases()
    weir.wait_until(lambda: len(orders) == 0)
    assert sorted(weir.stop().stdout.split()) == ["one", "two"]


@pytest.mark.asan
def test_a_message_that_cannot_be_decoded_becomes_a_dead_letter(sandbox, pubsub, receiver):
    orders = pubsub.subscription()
    orders.send("bad", spoil={"data": "not base64!"})
    orders.send("worse", spoil={"data": 7, "attributes": [], "publishTime": None})
    orders.send("good")
    drain(sandbox, orders, receiver.url, "--store", "sqlite:s.db")
    assert receiver.bodies() == ["good"]
    listed = sandbox.run("weir", "dead", "list", "--source", orders.source,
                         "--store", "sqlite:s.db")
    letters = [json.loads(line) for line in listed.stdout.splitlines()]
    assert sorted(letter["body"] for letter in letters) == ["7", "not base64!"]
    assert all("not base64" in letter["error"] for letter in letters)


@pytest.mark.parametrize("fault", [refuse("DEADLINE_EXCEEDED"), silence], ids=["its", "ours"])
def test_a_pulls_deadline_is_an_empty_answer(sandbox, pubsub, fault):
    orders = pubsub.subscription()
    orders.send("one")
    pubsub.script(PULL, fault)
    weir = drain(sandbox, orders, "stdout", "--poll-time", "1s")
    assert "cannot" not in weir.stderr
    assert pubsub.calls(PULL)[0].headers["x-server-timeout"] == "1"


def test_an_endpoint_that_never_answers_is_not_an_empty_subscription(sandbox, pubsub):
    orders = pubsub.subscription()
    orders.send("one")
    pubsub.always(PULL, silence)
    weir = sandbox.run("weir", "run", "--source", orders.source, "--sink", "stdout",
                       "--until-idle", "1s", "--stop-timeout", "1s", status=1)
    assert "timed out" in weir.stderr


def test_a_deadline_for_every_pull_is_not_an_empty_subscription(sandbox, pubsub):
    orders = pubsub.subscription()
    orders.send("one")
    pubsub.always(PULL, refuse("DEADLINE_EXCEEDED"))
    weir = start(sandbox, orders, "stdout", "--until-idle", "1s").wait(status=1)
    assert "DEADLINE_EXCEEDED" in weir.stderr and len(pubsub.calls(PULL)) < 30


def test_a_deadline_for_each_pull_that_waits_is_no_outage(sandbox, pubsub):
    def fault(call, serve):
        waits = not call.request.get("returnImmediately")
        return refuse("DEADLINE_EXCEEDED")(call, serve) if waits else serve()

    orders = pubsub.subscription()
    orders.send("one")
    pubsub.always(PULL, fault)
    weir = start(sandbox, orders, "stdout", "--until-idle", "1s").wait()
    assert weir.stdout == "one\n" and "cannot" not in weir.stderr


def test_a_pull_that_needs_longer_than_the_deadline_that_weir_asks_for_delivers(sandbox, pubsub):
    def slow(call, serve):
        if "x-server-timeout" in call.headers:
            time.sleep(float(call.headers["x-server-timeout"]))
            return refuse("DEADLINE_EXCEEDED")(call, serve)
        return time.sleep(3.2 if len(orders) else 0) or serve()

    orders = pubsub.subscription()
    orders.send("one")
    pubsub.always(PULL, slow)
    assert start(sandbox, orders, "stdout", "--until-idle", "1s").wait().stdout == "one\n"


def test_a_reply_that_was_too_slow_is_given_longer_the_next_time(sandbox, pubsub):
    orders = pubsub.subscription(deadline=600)
    orders.send("one")
    pubsub.script(PULL, lambda call, serve: Reply(200, {}, stall=5))
    pubsub.script(PULL, lambda call, serve: Reply(200, serve(), stall=5))
    weir = drain(sandbox, orders, "stdout", "--poll-time", "1s")
    assert weir.stdout == "one\n" and "timed out" in weir.stderr


def test_an_idle_subscription_has_one_pull_open_and_a_backlog_several(sandbox, pubsub):
    orders = pubsub.subscription()
    weir = start(sandbox, orders, "stdout", "--batch", 10)
    weir.wait_until(lambda: len(pubsub.calls(PULL)) >= 3)
    assert not overlap(pubsub.calls(PULL)[:2])
    pubsub.always(PULL, lambda call, serve: time.sleep(0.02) or serve())
    orders.send(*map(str, range(500)))
    weir.wait_until(lambda: len(orders) == 0)
    weir.stop()
    assert overlap([call for call in pubsub.calls(PULL) if call.bodies])


@pytest.mark.asan
def test_the_stops_deadline_ends_a_pull_that_hangs(sandbox, pubsub):
    pubsub.always(PULL, lambda call, serve: HANG)
    weir = start(sandbox, pubsub.subscription(), "stdout", "--poll-time", "60s",
                 "--stop-timeout", "100ms")
    weir.wait_until(pubsub.open_polls)
    weir.stop(status=None, timeout=30)


@pytest.mark.parametrize("status, words", [
    ("NOT_FOUND", "does not exist"), ("PERMISSION_DENIED", "roles/pubsub.subscriber"),
    ("FAILED_PRECONDITION", "FAILED_PRECONDITION: it is detached")])
def test_a_pull_that_is_refused_for_good_ends_the_run(sandbox, pubsub, status, words):
    pubsub.always(PULL, refuse(status, "it is detached."))
    weir = start(sandbox, pubsub.subscription(), "stdout").wait(status=1)
    assert words in weir.stderr and len(pubsub.calls(PULL)) == 1


@pytest.mark.parametrize("settings, words", [
    ({"pushConfig": {"pushEndpoint": "https://app.invalid/?secret"}}, "make a pull subscription"),
    ({"detached": True}, "is detached")])
def test_a_subscription_that_cannot_be_pulled_is_refused_at_the_start(
        sandbox, pubsub, settings, words):
    orders = pubsub.subscription()
    orders.settings |= settings
    weir = start(sandbox, orders, "stdout").wait(status=None)
    assert weir.returncode and words in weir.stderr and not pubsub.calls(PULL)


@pytest.mark.parametrize("source, words", [
    ("pubsub:orders", "not a subscription's full name"),
    ("pubsub:projects/shop/topics/orders", "is a topic"),
    ("pubsub:projects/shop/subscriptions/", "not a subscription's full name"),
    ("pubsub:projects/../subscriptions/a/b?c", "not a subscription's full name")])
def test_a_wrong_address_shows_a_right_one(sandbox, pubsub, source, words):
    weir = sandbox.run("weir", "check", "--source", source, "--sink", "stdout", status=2)
    assert words in weir.stderr and "pubsub:projects/PROJECT/subscriptions/NAME" in weir.stderr


def test_the_start_outlasts_a_short_fault_and_check_takes_no_message(sandbox, pubsub):
    orders = pubsub.subscription()
    orders.send("one")
    pubsub.script(GET, refuse("UNAVAILABLE"))
    sandbox.run("weir", "check", "--source", orders.source, "--sink", "stdout")
    assert [call.action for call in pubsub.record] == [GET, GET]


def test_the_guides_examples(sandbox, pubsub, receiver):
    orders = pubsub.subscription()
    orders.send('{"order": 1}')
    run_examples(sandbox, "docs/guides/pubsub.md",
                 replace={"localhost:8080": receiver.address, "localhost:8085": pubsub.address})
    sandbox.processes[-1].wait_until(lambda: orders.acked)
    assert len(receiver.requests) == 1


def test_a_pull_that_takes_longer_than_until_idle_still_delivers(sandbox, pubsub):
    orders = pubsub.subscription()
    orders.send("one")
    pubsub.script(PULL, lambda call, serve: {})
    pubsub.script(PULL, lambda call, serve: time.sleep(2.5) or serve())
    weir = start(sandbox, orders, "stdout", "--until-idle", "2s").wait()
    assert weir.stdout == "one\n" and orders.acked == ["one"]
