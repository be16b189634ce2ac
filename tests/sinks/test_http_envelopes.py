"""What each envelope sends, from each kind of source."""

import base64
import hashlib
import json
import re
from urllib.parse import unquote_to_bytes

import pytest

from harness import ROOT
from servers.pubsub import PUBLISH_TIME
from servers.web import Reply

ENVELOPES = ["raw", "sqsd", "pubsub", "cloudevents", "lambda"]
WHOLE_SECONDS = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ"


def drain(sandbox, queue, receiver, envelope, *options):
    weir = sandbox.start("weir", "run", "--source", queue.source, "--sink", receiver.url,
                         "--envelope", envelope, *options)
    weir.wait_until(lambda: len(queue) == 0, "an empty queue")
    weir.kill()
    return receiver.requests


def read_file(sandbox, receiver, envelope, content, *options, status=0):
    sandbox.write("in file.jsonl", content)
    sandbox.run("weir", "run", "--source", "in file.jsonl", "--sink", receiver.url, "--envelope",
                envelope, "--backoff", "10ms..20ms", *options, status=status)
    return receiver.requests


@pytest.mark.asan
def test_raw_sends_the_body_as_it_is_and_the_rest_in_headers(sandbox, receiver, pubsub):
    orders = pubsub.subscription()
    (message,) = orders.send(b"\0\xff\r\n", key="tenant 7", attributes={"Colour": "red", "e": ""})
    (request,) = drain(sandbox, orders, receiver, "raw")
    assert request.body == b"\0\xff\r\n"
    assert {name: value for name, value in request.lines if name.startswith(("Weir", "Idem"))} == {
        "Weir-Message-Id": message.id, "Idempotency-Key": message.id, "Weir-Attempt": "1",
        "Weir-Key": "tenant 7", "Weir-Attr-Colour": "red", "Weir-Attr-e": ""}
    assert request.headers["content-type"] == "application/json"


def test_raw_flags_a_replay(sandbox, receiver):
    read_file(sandbox, receiver, "raw", "1\n", "--name", "n")
    sandbox.run("weir", "reset", "--source", "in file.jsonl", "--name", "n", "--to", "start")
    requests = read_file(sandbox, receiver, "raw", "1\n", "--name", "n")
    assert [request.headers.get("weir-replay") for request in requests] == [None, "true"]


FORGERIES = {"a": "x\r\nX-Forged: 1", "b\r\nX-Forged": "1", "c: d": "\n\nGET / HTTP/1.1",
             "nul": "a\0b", "é": " 100%41 é ", "": " ", "id": "other", "Type": "other"}


@pytest.mark.asan
@pytest.mark.parametrize("envelope", ENVELOPES)
def test_no_attribute_or_key_can_forge_a_header(sandbox, receiver, pubsub, envelope):
    orders = pubsub.subscription()
    orders.send("{}", key="k\r\nX-Forged: 1", attributes=FORGERIES)
    (request,) = drain(sandbox, orders, receiver, envelope)
    assert request.body and len(request.headers) == len(request.lines)
    ours = r"(weir|x-aws-sqsd|ce)-[\w%-]*|host|accept|user-agent|content-(type|length)|idem.*"
    assert all(re.fullmatch(ours, name) for name in request.headers)
    if envelope == "raw":
        assert FORGERIES == {
            unquote_to_bytes(name[10:]).decode(): unquote_to_bytes(value).decode()
            for name, value in request.lines if name.startswith("Weir-Attr-")}


def test_a_key_too_long_for_headers_is_a_reject(sandbox, receiver):
    content = json.dumps({"k": "x" * 600_000}) + '\n{"k": "y"}\n'
    requests = read_file(sandbox, receiver, "raw", content, "--key", "/k", status=3)
    assert [request.headers["weir-key"] for request in requests] == ["y"]


def test_a_message_with_over_a_thousand_attributes_is_a_reject(sandbox, receiver, sqs):
    queue = sqs.queue()
    for count in (1000, 1001):
        queue.send(str(count), attributes={f"a{n}": "x" for n in range(count)})
    (request,) = drain(sandbox, queue, receiver, "cloudevents", "--dead-letter", "drop")
    assert request.body == b"1000" and request.headers["ce-a999"] == "x"


def test_sqsd_sends_what_beanstalks_daemon_does(sandbox, receiver, sqs):
    queue = sqs.queue("orders")
    (message,) = queue.send("work", attributes={"off": "50%", "n": 7, "blob": b"\0",
                                                "beanstalk.sqsd.path": "/x"})
    receiver.script(500)
    first, second = drain(sandbox, queue, receiver, "sqsd", "--attempts", 2, "--backoff",
                          "10ms..20ms")
    headers = {name[11:]: value for name, value in first.lines if name.startswith("X-Aws-Sqsd-")}
    assert re.fullmatch(WHOLE_SECONDS, headers.pop("First-Received-At"))
    assert re.fullmatch(WHOLE_SECONDS, headers.pop("Sent-At"))
    assert headers == {"Msgid": message.id, "Queue": "orders", "Receive-Count": "1",
                       "Sender-Id": "AIDASENDER", "Attr-off": "50%", "Attr-n": "7"}
    assert first.body == b"work" and first.headers["user-agent"].startswith("aws-sqsd/")
    assert second.headers["x-aws-sqsd-receive-count"] == "2"


def test_sqsd_from_a_file_has_the_headers_that_workers_require(sandbox, receiver):
    (request,) = read_file(sandbox, receiver, "sqsd", "text\n", "--format", "lines", "--name", "n")
    assert request.headers["x-aws-sqsd-queue"] == "n" and request.headers["x-aws-sqsd-msgid"]
    assert re.fullmatch(WHOLE_SECONDS, request.headers["x-aws-sqsd-first-received-at"])
    assert request.headers["content-type"] == "text/plain; charset=utf-8"


@pytest.mark.asan
def test_pubsub_sends_what_a_push_subscription_does(sandbox, receiver, pubsub):
    orders = pubsub.subscription(counts_attempts=True)
    (message,) = orders.send(b"\xff", key="k", attributes={"a": 'say "é"'})
    (request,) = drain(sandbox, orders, receiver, "pubsub", "--key", "attr:a")
    assert request.json == {
        "subscription": orders.name, "deliveryAttempt": 1,
        "message": {"data": "/w==", "attributes": {"a": 'say "é"'}, "orderingKey": "k",
                    "messageId": message.id, "message_id": message.id,
                    "publishTime": PUBLISH_TIME, "publish_time": PUBLISH_TIME}}


def test_pubsub_from_other_sources(sandbox, receiver, sqs):
    queue = sqs.queue("orders.fifo")
    queue.send("one", group="g", attributes={"blob": b"\0\1"})
    drain(sandbox, queue, receiver, "pubsub")
    first, second = (r.json for r in read_file(sandbox, receiver, "pubsub", "2\n", "--name", "n"))
    assert first["message"]["attributes"] == {"blob": "AAE="}
    assert first["message"]["orderingKey"] == "g"
    assert base64.b64decode(second["message"]["data"]) == b"2"
    assert second["subscription"] == "projects/weir/subscriptions/n"
    assert re.fullmatch(WHOLE_SECONDS[:-1] + r"\.\d{3}Z", second["message"]["publishTime"])


def test_the_cloudevents_sdk_parses_what_every_source_sends(sandbox, receiver, pubsub, sqs):
    orders, queue = pubsub.subscription(), sqs.queue()
    (pulled,) = orders.send('{"n": 1}', key="k", attributes={
        "Trace-Id": "a b", "trace_id": "c", "type": "mine", "-": "dash", "schemaurl": "x"})
    (received,) = queue.send('{"n": 2}', attributes={"blob": b"\0\1", "Count.x": 3})
    drain(sandbox, orders, receiver, "cloudevents")
    drain(sandbox, queue, receiver, "cloudevents", "--header", "CE-Type: com.example.order")
    requests = read_file(sandbox, receiver, "cloudevents", '{"n": 3}\n')

    parser = sandbox.node(ROOT / "tests/servers/cloudevents_parse.mjs")
    sent = [{"headers": r.headers, "body": r.body.decode()} for r in requests]
    first, second, third = json.loads(sandbox.run(*parser, input=json.dumps(sent)).stdout)
    assert first == {
        "specversion": "1.0", "id": pulled.id, "source": f"weir:{orders.source}",
        "type": "weir.message", "time": "2026-01-02T03:04:05.678Z", "partitionkey": "k",
        "datacontenttype": "application/json", "data": {"n": 1}, "traceid": "a%20b",
        "traceid2": "c", "attrtype": "mine", "attr": "dash", "attrschemaurl": "x"}
    assert (second["id"], second["type"]) == (received.id, "com.example.order")
    assert (second["blob"], second["countx"], third["data"]) == ("AAE=", "3", {"n": 3})


EVENT = {"specversion": "1.0", "id": "e-1", "source": "/shop", "type": "com.example.paid",
         "time": "2020-01-02T03:04:05Z", "subject": "42", "tenant": "acme"}


def event_of(request):
    context = {name[3:]: value for name, value in request.headers.items() if name[:3] == "ce-"}
    assert len(request.headers) == len(request.lines)
    return context, request.headers["content-type"], request.body


@pytest.mark.asan
@pytest.mark.parametrize("prefix, type_name", [
    ("ce-", "Content-Type"), ("ce_", "content-type"), ("ce-", "ce-datacontenttype")])
def test_a_cloudevent_in_binary_mode_stays_itself(sandbox, receiver, pubsub, prefix, type_name):
    orders = pubsub.subscription()
    own = {prefix + name: value for name, value in EVENT.items()}
    orders.send("<paid/>", attributes=own | {type_name: "text/xml; charset=utf-8", "Tenant": "b"})
    (request,) = drain(sandbox, orders, receiver, "cloudevents")
    assert event_of(request) == (EVENT | {"tenant9": "b"}, "text/xml; charset=utf-8", b"<paid/>")


@pytest.mark.asan
def test_a_cloudevent_in_json_stays_itself_and_a_header_still_wins(sandbox, receiver):
    cases = {
        "object": ({"data": {"cents": 10**30}}, "application/json", b'{"cents":%d}' % 10**30),
        "string": ({"data": "a", "datacontenttype": "a/b+json; v=1"}, "a/b+json; v=1", b'"a"'),
        "text": ({"data": "a", "datacontenttype": "text/plain"}, "text/plain", b"a"),
        "bytes": ({"data_base64": "AP8="}, "application/octet-stream", b"\0\xff"),
        "forged": ({"datacontenttype": "a\r\nX: 1", "gone": None}, "a%0D%0AX: 1", b""),
    }
    events = [EVENT | {"id": name} | members for name, (members, _, _) in cases.items()]
    events += [EVENT | {"data_base64": "?"}, EVENT | {f"a{n}": n for n in range(1000)}]
    requests = read_file(sandbox, receiver, "cloudevents", "\n".join(map(json.dumps, events)),
                         "--header", "ce-source: /mine", status=3)
    assert {request.headers["ce-id"]: event_of(request) for request in requests} == {
        name: (EVENT | {"id": name, "source": "/mine"}, content_type, body)
        for name, (_, content_type, body) in cases.items()}


def test_a_cloudevent_in_another_format_goes_as_it_is(sandbox, receiver, pubsub):
    orders = pubsub.subscription()
    orders.send(b"\0avro", attributes={"content-type": "application/cloudevents+avro"})
    (request,) = drain(sandbox, orders, receiver, "cloudevents")
    assert event_of(request)[1:] == ("application/cloudevents+avro", b"\0avro")


def test_a_cloudevents_receiver_that_is_gone_ends_the_run_and_loses_nothing(sandbox, receiver):
    receiver.script(410)
    read_file(sandbox, receiver, "cloudevents", "1\n", status=1)
    assert "410" in sandbox.processes[-1].stderr
    read_file(sandbox, receiver, "cloudevents", "1\n")
    assert receiver.accepted() == ["1"]


@pytest.mark.asan
def test_lambda_sends_the_event_of_an_sqs_trigger(sandbox, receiver, sqs):
    queue = sqs.queue("orders.fifo")
    (message,) = queue.send('say "é"', group="g", attributes={"n": 7, "blob": b"\0\1"})
    (request,) = drain(sandbox, queue, receiver, "lambda")
    (record,) = request.json["Records"]
    lists = {"stringListValues": [], "binaryListValues": []}
    assert re.fullmatch("[0-9a-f]{32}", record.pop("md5OfMessageAttributes"))
    assert record == {
        "messageId": message.id, "receiptHandle": message.handle, "body": 'say "é"',
        "md5OfBody": hashlib.md5('say "é"'.encode()).hexdigest(),
        "attributes": {"ApproximateReceiveCount": "1", "SentTimestamp": str(message.sent),
                       "ApproximateFirstReceiveTimestamp": str(message.sent + 1),
                       "SenderId": "AIDASENDER", "SequenceNumber": str(10**19),
                       "MessageGroupId": "g", "MessageDeduplicationId": message.id},
        "messageAttributes": {"n": {"dataType": "Number", "stringValue": "7"} | lists,
                              "blob": {"dataType": "Binary", "binaryValue": "AAE="} | lists},
        "eventSource": "aws:sqs", "eventSourceARN": queue.arn, "awsRegion": "us-east-1"}


def batches(requests):
    return [[record["body"] for record in request.json["Records"]] for request in requests]


def numbers(count):
    return "".join(f"{n}\n" for n in range(count))


@pytest.mark.parametrize("options, largest", [((), 10), (("--batch", 25), 25)])
def test_lambda_batches_ten_unless_told_otherwise(sandbox, receiver, options, largest):
    requests = read_file(sandbox, receiver, "lambda", numbers(200), *options)
    assert max(map(len, batches(requests))) == largest
    assert sorted(map(int, sum(batches(requests), []))) == list(range(200))
    record = requests[0].json["Records"][0]
    assert record["md5OfBody"] == hashlib.md5(record["body"].encode()).hexdigest()


@pytest.mark.asan
def test_lambda_tries_only_the_named_failures_again(sandbox, receiver):
    def answer(request):
        failed = [r for r in request.json["Records"] if r["body"] in "13"
                  and r["attributes"]["ApproximateReceiveCount"] == "1"]
        return Reply(200, {"batchItemFailures": [{"itemIdentifier": r["messageId"]}
                                                 for r in failed * 2]})

    receiver.answer = answer
    requests = read_file(sandbox, receiver, "lambda", numbers(5))
    assert sorted(sum(batches(requests), [])) == list("0112334")


@pytest.mark.parametrize("body", [b"", b"null", b"{}", b'"done"', b'{"batchItemFailures": []}',
                                  b'{"batchItemFailures": null}'])
def test_lambda_replies_that_mean_all_succeeded(sandbox, receiver, body):
    receiver.answer = Reply(200, body)
    assert sorted(sum(batches(read_file(sandbox, receiver, "lambda", numbers(3))), [])) == [*"012"]


@pytest.mark.asan
@pytest.mark.parametrize("reply", [
    Reply(500), Reply(200, b"OK"), Reply(200, {}, {"X-Amz-Function-Error": "Unhandled"}),
    Reply(200, {"errorMessage": "boom", "errorType": "Error"}),
    Reply(200, {"batchItemFailures": "all"}), Reply(200, {"batchItemFailures": [{"id": "x"}]}),
    Reply(200, {"batchItemFailures": [{"itemIdentifier": ""}]}),
    Reply(200, {"batchItemFailures": [{"itemIdentifier": "a stranger"}]}),
    Reply(200, b"{}" + b" " * 3_000_000),
])
def test_a_lambda_batch_that_fails_as_a_whole_is_narrowed_to_the_guilty_message(
        sandbox, receiver, reply):
    receiver.answer = lambda request: reply if "2" in batches([request])[0] else 200
    requests = read_file(sandbox, receiver, "lambda", numbers(4), "--attempts", 1, status=3)
    assert sorted(sum((batch for batch in batches(requests) if "2" not in batch), [])) == [*"013"]
    assert ["2"] in batches(requests)


def test_lambda_rejects_a_body_that_json_cannot_carry(sandbox, receiver, pubsub):
    orders = pubsub.subscription()
    orders.send("one", b"\xff", "two")
    requests = drain(sandbox, orders, receiver, "lambda", "--store", "sqlite:s.db")
    assert sorted(sum(batches(requests), [])) == ["one", "two"]
    listed = sandbox.run("weir", "dead", "list", "--source", orders.source,
                         "--store", "sqlite:s.db")
    assert "not UTF-8" in json.loads(listed.stdout)["error"]


def test_a_lambda_batch_fits_six_megabytes_with_its_escapes(sandbox, receiver, sqs):
    queue = sqs.queue()
    bodies = [f"{n}" + '"' * 400_000 for n in range(10)]
    queue.send(*bodies)
    requests = drain(sandbox, queue, receiver, "lambda", "--concurrency", 1)
    assert 3_000_000 < max(len(request.body) for request in requests) <= 6_000_000
    assert sorted(sum(batches(requests), [])) == bodies
    assert queue.receive_counts() == [1] * 10
