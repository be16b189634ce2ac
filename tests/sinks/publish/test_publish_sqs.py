"""The SQS sink, against the scripted service and an emulator."""

import pytest

from files import INPUT, dead_letters, jsonl, run
from publishing import QUICK, events, first_copies, in_order
from servers.sqs import SEND, cut_short, fail_entries, refuse


def held_by(queue):
    return [message.body for message in queue.messages]


@pytest.mark.asan
def test_a_fifo_queue_gets_each_once_and_in_order_through_partial_failures(sandbox, sqs):
    queue, sent = sqs.queue("orders.fifo"), events(200, keys=12)
    sandbox.write(INPUT, jsonl(sent))
    for fault in (fail_entries("InternalError", False, lambda index: index % 3 == 0), cut_short,
                  refuse("RequestThrottled", 403), fail_entries("Odd", True, lambda i: i == 0)):
        sqs.script(SEND, fault, times=2)
    run(sandbox, "--sink", queue.source, *QUICK)
    assert len(queue) == len(sent) and first_copies(held_by(queue)) == in_order(sent)
    assert {message.group for message in queue.messages} == set(in_order(sent))
    assert max(len(call.request["Entries"]) for call in sqs.calls(SEND)) == 10


def test_an_id_is_the_same_after_a_reset_and_differs_between_sources(sandbox, sqs):
    queue = sqs.queue("orders.fifo")
    for name in (INPUT, "other.jsonl"):
        sandbox.write(name, jsonl([{"key": "a b"}] * 3))
    options = ["--sink", f"sqs:{queue.url}", "--key", "/key", "--name", "relay"]
    for store in ("sqlite:first.db", "sqlite:second.db"):
        run(sandbox, *options, "--store", store)
    assert len(queue) == 3 and len(sqs.calls(SEND)) == 6
    sandbox.run("weir", "run", "--source", "other.jsonl", *options, "--store", "sqlite:third.db")
    assert len(queue) == 6
    group, = {message.group for message in queue.messages}  # SQS takes no space in one
    assert group.isalnum() and queue.messages[0].attributes["weir-key"]["StringValue"] == "a b"


@pytest.mark.asan
def test_what_sqs_cannot_take_is_rejected_and_the_rest_is_packed_to_fit(sandbox, sqs):
    queue = sqs.queue("small")
    queue.max_size = 600_000
    sqs.queue("large")
    sandbox.write(INPUT, jsonl(
        [{"to": "large", "text": "x" * (2**19 - 10)}] * 2
        + [{"to": "small", "text": text} for text in ("a", "", "\1", "x" * 700_000, "x" * 2**20)]
        + [{"to": "no such", "text": "b"}, {"to": "missing", "text": "c"}]))
    run(sandbox, "--sink", "sqs:{{/to}}", "--body", "{{/text}}", "--attempts", "2",
        "--backoff", "10ms..20ms", status=3)
    assert held_by(queue) == ["a"]
    large = [call for call in sqs.calls(SEND) if call.request["QueueUrl"].endswith("large")]
    assert [call.status for call in large] == [200, 200]
    reasons = "\n".join(letter["error"] for letter in dead_letters(sandbox))
    assert reasons.count("\n") == 5
    for words in ("is empty", "control character", "BatchRequestTooLong", "1 MiB",
                  "the queue is not valid", "there is no queue missing"):
        assert words in reasons


def test_attributes_keep_their_types_from_queue_to_queue(sandbox, fauxqs):
    source, target = fauxqs.queue(fifo=True), fauxqs.queue(fifo=True)
    xray = f"Root=1-{'5' * 8}-{'6' * 24}"
    source.send("é", group="ann",
                attributes={"text": "a", "number": 7, "bytes": b"\xff", "X-Amzn-Trace-Id": xray})
    options = ["--source", source.source, "--sink", target.source]
    sandbox.run("weir", "check", *options)
    sandbox.run("weir", "run", *options, "--max-messages", "1")
    message, = target.call("ReceiveMessage", MessageAttributeNames=["All"],
                           MessageSystemAttributeNames=["All"])["Messages"]
    assert (message["Body"], message["Attributes"]["MessageGroupId"]) == ("é", "ann")
    attributes = message["MessageAttributes"]
    assert attributes["number"] == {"DataType": "Number", "StringValue": "7"}
    assert attributes["bytes"] == {"DataType": "Binary", "BinaryValue": "/w=="}
    assert len(source) == 0


def test_check_finds_a_missing_queue_or_permission_and_sends_nothing(sandbox, sqs):
    queue = sqs.queue()
    sandbox.write(INPUT, "{}\n")
    run(sandbox, "--sink", queue.source, command="check")
    missing = run(sandbox, "--sink", f"sqs:{queue.url}s", command="check", status=1)
    assert "there is no queue orderss" in missing.stderr
    sqs.always(SEND, refuse("AccessDenied", 403))
    denied = run(sandbox, "--sink", queue.source, command="check", status=1)
    assert "allow sqs:SendMessage" in denied.stderr and len(queue) == 0
    host = run(sandbox, "--sink", "sqs:http://{{/host}}/1/a", command="check", status=2)
    assert "sink: after sqs:" in host.stderr
