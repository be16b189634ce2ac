"""`unwrap`, on what moto's SNS and EventBridge put in a queue."""

import hashlib
import json
import re
import urllib.parse

import pytest

from manual import run_examples
from servers.web import HANG

DETAIL = '{"order": 1, "shop": "nørth/1"}'


def call_sns(moto, action, **fields):
    body = urllib.parse.urlencode({"Action": action, "Version": "2010-03-31", **fields})
    return moto.post("sns", {"Content-Type": "application/x-www-form-urlencoded"}, body.encode())


def call_events(moto, action, **request):
    headers = {"Content-Type": "application/x-amz-json-1.1", "X-Amz-Target": f"AWSEvents.{action}"}
    return moto.post("events", headers, json.dumps(request).encode())


def notification(message):
    return json.dumps({"Type": "Notification", "MessageId": "m", "TopicArn": "t",
                       "Message": message})


def forward_from_moto(moto):
    """A queue that holds a notification, an event, and an event inside a notification."""
    queue = moto.queue()
    arn = queue.call("GetQueueAttributes", AttributeNames=["QueueArn"])["Attributes"]["QueueArn"]
    topic = re.search("<TopicArn>(.*?)<", call_sns(moto, "CreateTopic", Name=queue.name))[1]
    call_sns(moto, "Subscribe", TopicArn=topic, Protocol="sqs", Endpoint=arn)
    attributes = {"1.Name": "tenant", "1.Value.DataType": "String", "1.Value.StringValue": "acme",
                  "2.Name": "raw", "2.Value.DataType": "Binary", "2.Value.BinaryValue": "AP8="}
    call_sns(moto, "Publish", TopicArn=topic, Message=DETAIL, Subject="new",
             **{f"MessageAttributes.entry.{name}": value for name, value in attributes.items()})
    call_events(moto, "PutRule", Name=queue.name, EventPattern=json.dumps({"source": [queue.name]}))
    call_events(moto, "PutTargets", Rule=queue.name, Targets=[{"Id": "queue", "Arn": arn}])
    call_events(moto, "PutEvents",
                Entries=[{"Source": queue.name, "DetailType": "Order Placed", "Detail": DETAIL}])
    held = queue.call("ReceiveMessage", MaxNumberOfMessages=10, VisibilityTimeout=0)["Messages"]
    event, = [message["Body"] for message in held if "detail-type" in message["Body"]]
    call_sns(moto, "Publish", TopicArn=topic, Message=event)
    return queue


@pytest.mark.asan
def test_selectors_and_the_sink_see_what_is_inside(sandbox, moto, receiver):
    queue = forward_from_moto(moto)
    others = ['{"shop": "plain", "Type": "Notification", "Message": "x"}',
              '{"shop": "plain", "detail": {}}']
    queue.send(*others)
    weir = sandbox.start("weir", "run", "--source", queue.source, "--sink", receiver.url,
                         "--unwrap", "EventBridge, sns", "--key", "/shop", "--poll-time", "1s")
    weir.wait_until(lambda: len(receiver.accepted()) == 5)
    assert "envelope" not in weir.stop().stderr
    inner = [request for request in receiver.requests if request.body.decode() not in others]
    assert [(request.json, request.headers["weir-key"]) for request in inner] \
        == [(json.loads(DETAIL), "n%C3%B8rth/1")] * 3
    names = ["tenant", "raw", "subject", "detail-type"]
    assert {(*(request.headers.get(f"weir-attr-{name}") for name in names),
             "weir-attr-topicarn" in request.headers) for request in inner} == {
        ("acme", "%00%FF", "new", None, True),
        (None, None, None, "Order Placed", False),
        (None, None, None, "Order Placed", True)}


def test_a_lambda_handler_gets_the_digest_of_the_inner_body(sandbox, sqs, receiver):
    queue = sqs.queue()
    queue.send(notification("inner"))
    weir = sandbox.start("weir", "run", "--source", queue.source, "--sink", receiver.url,
                         "--unwrap", "sns", "--envelope", "lambda")
    record, = weir.wait_until(lambda: receiver.requests)[0].json["Records"]
    assert (record["body"], record["md5OfBody"]) == ("inner", hashlib.md5(b"inner").hexdigest())


def test_a_stored_message_is_unwrapped_once_whenever_it_was_stored(sandbox, receiver):
    inner = notification("innermost")
    sandbox.write("weir.yaml", f"source: in.jsonl\nsink: {receiver.url}\nname: job\n")
    sandbox.write("in.jsonl", f"{notification(inner)}\n" * 30)
    receiver.answer = 422
    said = sandbox.run("weir", "run", "weir.yaml", "--batch", 1, status=3).stderr
    assert said.count("SNS envelope: `--unwrap sns`") == 1 and "more time" not in said

    with (sandbox.path / "in.jsonl").open("a") as file:
        file.write(notification(inner) + "\n")
    receiver.requests.clear()
    receiver.script(500)
    unwrapping = ["weir.yaml", "--unwrap", "sns", "--backoff", "1h"]
    weir = sandbox.start("weir", "run", *unwrapping)
    weir.wait_until(lambda: sandbox.run("weir", "waiting", "list", *unwrapping).stdout)
    weir.stop()
    sandbox.run("weir", "waiting", "retry", *unwrapping)
    sandbox.run("weir", "run", *unwrapping, status=3)
    receiver.answer = 200
    sandbox.run("weir", "dead", "retry", *unwrapping)
    assert receiver.bodies() == [inner] * 33


def test_finished_work_stays_finished_in_a_file_of_envelopes(sandbox, receiver):
    sandbox.write("in.jsonl", "".join(notification(str(n)) + "\n" for n in range(20)))
    options = ["--source", "in.jsonl", "--sink", receiver.url, "--unwrap", "sns"]
    receiver.answer = lambda request: HANG if request.body == b"0" else 200
    weir = sandbox.start("weir", "run", *options, "--stop-timeout", "200ms")
    weir.wait_until(lambda: len(receiver.accepted()) == 19)
    weir.stop(status=1)
    status = json.loads(sandbox.run("weir", "status", "--json", *options).stdout)
    receiver.answer = 200
    receiver.requests.clear()
    assert "has changed" not in sandbox.run("weir", "run", *options).stderr
    assert "0" in receiver.bodies() and status["backlog"] == len(receiver.bodies()) < 20


def test_an_events_numbers_keep_their_digits_and_other_bytes_pass(sandbox):
    detail = '{"n":123456789012345678901234567890,"x":1.10}'
    event = f'{{"id":"e","detail-type":"d","source":"s","detail":{detail}}}'
    sandbox.write("weir.yaml", "source: '-'\nformat: lines\nunwrap: [sns, eventbridge]\n")
    rest = b'a\xff\n{"Type": "Notification"\n'
    weir = sandbox.run("weir", "run", "weir.yaml", input=event.encode() + b"\n" + rest)
    assert weir.stdout_bytes == detail.encode() + b"\n" + rest
    wrong = sandbox.run("weir", "run", "weir.yaml", "--unwrap", "sns,s3", status=2)
    assert '"s3" must be one of sns|eventbridge' in wrong.stderr


def test_the_examples_of_the_page_work(sandbox):
    run_examples(sandbox, "docs/unwrap.md")
