"""The SQS source against servers that others wrote, and against bad input."""

import json
import sqlite3
from contextlib import closing

import pytest

from harness import free_port
from manual import examples, run_examples
from servers.sqs import CHANGE, DELETE, GET_ATTRIBUTES, GET_URL, RECEIVE, Raw, cut_short, refuse

ODD_TEXT = 'quote " slash \\ / tab \t line \r\n é 漢 \ud7ff'


def command(queue, sink, *options, verb="run"):
    return ["weir", verb, "--source", queue.source, "--sink", sink, "--poll-time", "1s", *options]


def drain(sandbox, queue, sink, *options, **keywords):
    weir = sandbox.start(*command(queue, sink, "--poll-time", "20s", *options), **keywords)
    return finish(weir, queue)


def finish(weir, queue, status=0):
    weir.wait_until(lambda: len(queue) == 0, "the queue to be empty")
    queue.server.hurry()
    return weir.stop(status)


@pytest.fixture(params=["fauxqs", "moto"])
def emulator(request):
    return request.getfixturevalue(request.param)


def test_standard_and_fifo_queues_are_drained_by_name_and_by_url(sandbox, emulator, receiver):
    standard, fifo = emulator.queue(), emulator.queue(fifo=True)
    plain = [f"{number} {ODD_TEXT}" for number in range(25)]
    standard.send(*plain, attributes={"b": b"\0\xff", "Text": "é", "a.n": 12})
    for group in "ab":
        fifo.send(*(f"{group}{number:02}" for number in range(12)), group=group)
    fifo.source = f"sqs:{fifo.url}"

    runs = [sandbox.start(*command(queue, receiver.url)) for queue in (standard, fifo)]
    runs[0].wait_until(lambda: len(receiver.accepted()) >= 49, "every message")
    for weir in runs:
        weir.stop()

    assert (len(standard), len(fifo)) == (0, 0)
    assert sorted(body for body in receiver.bodies() if len(body) > 3) == sorted(plain)
    for request in receiver.requests:
        if len(request.body) > 3:
            assert request.headers["weir-attr-a.n"] == "12"
    for group in "ab":
        seen = [r.body.decode() for r in receiver.requests if r.headers.get("weir-key") == group]
        assert seen == [f"{group}{number:02}" for number in range(12)]


def test_leases_are_renewed_and_failures_handed_back(sandbox, emulator):
    queue = emulator.queue(visibility=2)
    queue.send("slow", "fails once")
    script = ('read -r body; echo "$body $WEIR_MESSAGE_ATTEMPT" >> seen; '
              'case $body in slow) sleep 3;; *) test "$WEIR_MESSAGE_ATTEMPT" = 2;; esac')
    weir = sandbox.start(*command(queue, f"exec:{script}", "--backoff", "1s..1s"))
    weir.wait_until(lambda: len(sandbox.lines("seen")) >= 3 and len(queue) == 0, "the end")
    weir.stop()
    assert sorted(sandbox.lines("seen")) == ["fails once 1", "fails once 2", "slow 1"]


def test_moto_refuses_a_wrong_secret_and_a_missing_queue(sandbox, moto):
    queue = moto.queue()
    check = command(queue, "stdout", verb="check")
    wrong = sandbox.run(*check, status=1, env={"AWS_SECRET_ACCESS_KEY": "wrong"})
    assert "credentials from the environment were refused" in wrong.stderr
    queue.call("DeleteQueue")
    assert f"there is no queue {queue.name} in us-east-1" in sandbox.run(*check, status=1).stderr


def test_the_guides_policy_is_enough_and_each_action_is_asked_for(sandbox, moto):
    (policy,) = [e for e in examples("docs/guides/sqs.md") if e.marks.get("file") == "policy.json"]
    (statement,) = json.loads(policy.text)["Statement"]
    queue = moto.queue()
    queue.send("untouched")
    # moto knows a batch by the name of its call, where AWS goes by the single action.
    for missing in [None, *statement["Action"]]:
        actions = [action + "*" for action in statement["Action"] if action != missing]
        user = moto.user([statement | {"Action": actions, "Resource": "*"}])
        weir = sandbox.run(*command(queue, "stdout", verb="check"), env=user,
                           status=0 if missing in (None, "sqs:GetQueueAttributes") else 1)
        assert missing in weir.stderr if missing else "sqs:Get" not in weir.stderr
    (message,) = queue.call("ReceiveMessage", MessageSystemAttributeNames=["All"])["Messages"]
    assert message["Attributes"]["ApproximateReceiveCount"] == "1"


def test_the_guides_examples_work(sandbox, sqs, receiver):
    queue = sqs.queue("orders")
    queue.send('{"order": 1}')
    dead = sqs.queue("orders-dead")
    dead.send("mended", "still bad")
    receiver.answer = lambda request: 422 if request.body == b"still bad" else 200
    replace = {"localhost:8080": receiver.address, "source: sqs:": "poll-time: 1s\nsource: sqs:",
               "--until-idle 30s": "--until-idle 1s"}
    weir = run_examples(sandbox, "docs/guides/sqs.md", replace=replace)[1]
    weir.wait_until(lambda: queue.deleted, "the order to be deleted")
    assert sorted(receiver.accepted()) == ["mended", '{"order": 1}']
    assert (dead.deleted, dead.hidden()) == (["mended"], ["still bad"])


@pytest.mark.parametrize("verb", ["check", "run"])
@pytest.mark.parametrize("call, action", [
    (GET_URL, "sqs:GetQueueUrl"),
    (RECEIVE, "sqs:ReceiveMessage"),
    (DELETE, "sqs:DeleteMessage"),
    (CHANGE, "sqs:ChangeMessageVisibility"),
])
def test_a_denied_action_is_named_before_any_message_is_taken(sandbox, sqs, verb, call, action):
    queue = sqs.queue()
    queue.send("untouched")
    sqs.always(call, refuse("AccessDenied", 403))
    weir = sandbox.run(*command(queue, "stdout", verb=verb), status=1)
    assert weir.stderr.count(f"queue orders: allow {action} on it") == 1
    assert queue.receive_counts() == [0]


@pytest.mark.asan
def test_a_missing_queue_or_endpoint_is_one_line(sandbox, sqs):
    queue = sqs.queue()
    nowhere = f"http://127.0.0.1:{free_port()}"
    (line,) = sandbox.run(*command(queue, "stdout"), status=1,
                          env={"AWS_ENDPOINT_URL": nowhere}).stderr.splitlines()
    assert f"cannot look up queue orders at {nowhere}" in line
    sqs.remove(queue)
    for queue.source in (queue.source, f"sqs:{queue.url}"):
        (line,) = sandbox.run(*command(queue, "stdout"), status=1).stderr.splitlines()
        assert "there is no queue orders in us-east-1" in line


def test_a_queue_that_is_deleted_ends_the_run(sandbox, sqs):
    queue = sqs.queue()
    weir = sandbox.start(*command(queue, "stdout"))
    weir.wait_until(sqs.open_polls, "a poll")
    sqs.remove(queue)
    assert "there is no queue orders" in weir.wait(1).stderr


@pytest.mark.parametrize("visibility, lease", [(0, 30), (1, 2), (None, 30), (43200, 43140)])
def test_a_lease_is_the_queues_own_where_that_can_work(sandbox, sqs, receiver, visibility, lease):
    queue = sqs.queue(visibility=visibility or 0)
    if visibility is None:
        sqs.always(GET_ATTRIBUTES, refuse("AccessDenied", 403))
    (message,) = queue.send("one")
    drain(sandbox, queue, receiver.url, "--envelope", "lambda")
    assert {call.request["VisibilityTimeout"] for call in sqs.calls(RECEIVE)} == {lease}
    ((record,),) = [request.json["Records"] for request in receiver.requests]
    assert (record["eventSourceARN"], record["awsRegion"]) == (queue.arn, "us-east-1")
    assert (record["messageId"], record["attributes"]["SenderId"]) == (message.id, "AIDASENDER")


@pytest.mark.asan
def test_ten_bodies_of_a_mebibyte_arrive_whole(sandbox, sqs, receiver):
    queue = sqs.queue()
    bodies = [f"{number}\t\r\n\U0010ffff" + "😀" * (2**18 - 2) for number in range(10)]
    queue.send(*bodies)
    drain(sandbox, queue, receiver.url)
    assert sorted(receiver.bodies()) == bodies


def after_serving(reply):
    return lambda call, serve: serve() and reply


@pytest.mark.asan
@pytest.mark.parametrize("fault, said", [
    (cut_short, "cannot receive from queue orders"),
    (after_serving(Raw(b"<html>Welcome to our network</html>")), "not a JSON object"),
    (after_serving(Raw(b"[" * 100_000)), "not a JSON object"),
    (after_serving({"Messages": [{"Body": "one"}]}), "a MessageId and a ReceiptHandle"),
    (lambda call, serve: serve() and Raw(b" " * (65 << 20)), "the reply is longer than"),
    (after_serving(Raw(b"Bad gateway", 502)), "HTTP status 502"),
    (refuse("RequestThrottled", 403), "RequestThrottled"),
    (refuse("OverLimit", 403), "OverLimit"),
    (refuse("KmsAccessDenied"), "kms:Decrypt"),
], ids=["cut", "html", "deep", "shape", "huge", "gateway", "throttled", "limit", "kms"])
def test_a_bad_reply_is_reported_and_loses_nothing(sandbox, sqs, fault, said):
    queue = sqs.queue(visibility=300)
    queue.send("one", "two")
    sqs.script(RECEIVE, fault)
    weir = sandbox.start(*command(queue, "stdout", "--poll-time", "20s"))
    weir.wait_for_output(said)
    if sqs.calls(RECEIVE)[0].bodies:
        assert len(queue) == 2
        queue.expire_leases()
    assert sorted(finish(weir, queue).stdout.split()) == ["one", "two"]


def test_failed_receives_back_off(sandbox, sqs):
    queue = sqs.queue()
    queue.send("one")
    sqs.script(RECEIVE, refuse("InternalError", 500), times=4)
    drain(sandbox, queue, "stdout")
    calls = sqs.calls(RECEIVE)
    assert calls[4].began - calls[3].ended >= 0.4


@pytest.mark.asan
def test_a_damaged_message_becomes_a_dead_letter_and_is_not_delivered(sandbox, sqs):
    queue = sqs.queue()
    queue.send("damaged", spoil={"MD5OfBody": "0" * 32})
    queue.send("sound")
    weir = sandbox.start(*command(queue, "stdout", "--store", "sqlite:weir.db"))
    assert finish(weir, queue).stdout == "sound\n"
    listed = sandbox.run("weir", "dead", "list", *weir.argv[2:]).stdout
    (letter,) = map(json.loads, listed.splitlines())
    assert letter["body"] == "damaged" and "MD5OfBody" in letter["error"]


def test_digests_can_go_unchecked(sandbox, sqs):
    queue = sqs.queue()
    queue.send("rewritten", spoil={"MD5OfBody": "0" * 32})
    weir = drain(sandbox, queue, "stdout", env={"WEIR_VERIFY_MD5": "false"})
    assert weir.stdout == "rewritten\n"


def test_no_attribute_forges_a_header(sandbox, sqs, receiver):
    queue = sqs.queue()
    queue.send("one", group="g\r\nX-Forged: 1",
               attributes={"a": "b\r\nX-Forged: 1", "c:\r\nX-Forged": "1", "d": b"\n\0"})
    drain(sandbox, queue, receiver.url)
    (request,) = receiver.requests
    assert "x-forged" not in request.headers
    assert request.headers["weir-attr-a"].startswith("b%0D%0A")


@pytest.mark.parametrize("unmatched, left", [("ack", 0), ("return", 1)])
def test_a_filter_deletes_or_returns_what_it_passes_over(sandbox, sqs, unmatched, left):
    queue = sqs.queue()
    (other,) = queue.send("refund", attributes={"type": "refund"})
    queue.send("order", attributes={"type": "order"})
    weir = sandbox.start(*command(queue, "stdout", "--filter", "attr:type=order",
                                  "--unmatched", unmatched))
    weir.wait_until(lambda: len(queue) == left and len(other.changes) >= left, "both to settle")
    assert (weir.stop().stdout, len(queue)) == ("order\n", left)


def test_twenty_thousand_messages_take_effect_once_through_kills_and_redeliveries(sandbox, sqs):
    queue = sqs.queue(visibility=300)
    queue.send(*map(str, range(20_000)))
    run = command(queue, "sql:INSERT INTO effects VALUES (:body)", "--store", "sqlite:shop.db",
                  "--setup", "CREATE TABLE IF NOT EXISTS effects (number INTEGER)")

    def swallow(call, serve):
        return {"Successful": [{"Id": entry["Id"]} for entry in call.request["Entries"]]}

    for progress in range(2_000, 18_000, 3_000):
        sqs.script(DELETE, swallow, times=20)
        weir = sandbox.start(*run)
        weir.wait_until(lambda: len(queue.deleted) > progress - 1_000, "progress")
        queue.expire_leases()  # while this process still holds some of them
        weir.wait_until(lambda: len(queue.deleted) > progress, "progress")
        weir.kill()
        queue.expire_leases()
    weir = sandbox.start(*run)
    while len(queue) > 0:
        weir.wait_until(lambda: len(queue) == 0 or len(queue.hidden()) == len(queue), "the end")
        queue.expire_leases()
    finish(weir, queue)

    assert sum(queue.receive_counts()) > 21_000
    with closing(sqlite3.connect(sandbox.path / "shop.db")) as database:
        numbers = [row[0] for row in database.execute("SELECT number FROM effects ORDER BY 1")]
    assert numbers == list(range(20_000))
