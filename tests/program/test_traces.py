"""Trace context, from every source to every sink."""

import json
import urllib.request

import pytest

from harness import ROOT, tool
from tables import create, db  # noqa: F401

PARENT = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
STATE = "rojo=00f067aa0ba902b7"
XRAY = "Root=1-5759e988-bd862e3fe1be46a994272793;Parent=53995c3f42cd8ad8;Sampled=1"


def test_an_instrumented_receiver_joins_the_producers_trace(sandbox, moto, pstest, broker):
    service = sandbox.start(tool("python"), ROOT / "tests/programs/traced_service.py")
    url = "http://127.0.0.1:" + service.wait_for_output(r"^port (\d+)\n")[1]

    def get(path):
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url + path) as reply:
            return json.load(reply)

    def w3c(prefix=""):
        parent = get("/produce")["traceparent"]
        return {f"{prefix}traceparent": parent, f"{prefix}tracestate": STATE}

    queue, subscription, topic = moto.queue(), pstest.subscription(), broker.topic()
    queue.send("w3c", attributes=w3c())
    queue.call("SendMessage", MessageBody="x-ray", MessageSystemAttributes={"AWSTraceHeader": {
        "DataType": "String", "StringValue": get("/produce")["X-Amzn-Trace-Id"]}})
    subscription.send("w3c", attributes=w3c("googclient_"))
    topic.produce(["w3c"], *(word for pair in w3c().items() for word in ("-H", "=".join(pair))))
    for source in (queue, subscription, topic):
        sandbox.start("weir", "run", "--source", source.source, "--sink", url, "--poll-time", "1s")

    service.wait_until(lambda: len(get("/spans")) == 8, "four deliveries")
    sent, received = ([span for span in get("/spans") if span["kind"] == kind]
                      for kind in ("PRODUCER", "SERVER"))
    assert sorted((span["trace"], span["parent"]) for span in received) \
        == sorted((span["trace"], span["id"]) for span in sent)
    assert sorted(span["state"] for span in received) == ["", STATE, STATE, STATE]


@pytest.mark.asan
def test_a_rows_context_is_stored_and_reaches_each_sink(sandbox, db, receiver):  # noqa: F811
    create(db, "body text, traceparent text, tracestate text, x_amzn_trace_id text")
    db.execute("INSERT INTO events (body, traceparent, tracestate, x_amzn_trace_id) VALUES"
               f" ('valid', '{PARENT}', '{STATE}', '{XRAY}'), ('invalid', '00-1', '{STATE}', 'x')")
    expected = [[PARENT, STATE, XRAY], [None] * 3]

    def weir(command, sink, *options, **how):
        return sandbox.run("weir", *command.split(), "--source", db.url, "--table", "events",
                           "--name", "job", "--sink", sink, "--concurrency", 1, *options, **how)

    receiver.answer = 422
    weir("run", receiver.url, "--until-idle", "0", status=None)
    names = ["traceparent", "tracestate", "X-Amzn-Trace-Id"]
    assert [[each.headers.get(name.lower()) for name in names]
            for each in receiver.requests] == expected

    command = 'exec:echo "$TRACEPARENT|$TRACESTATE|$_X_AMZN_TRACE_ID"; exit 65'
    assert weir("dead retry", command, status=3, env={"TRACESTATE": "own=1"}).stdout.splitlines() \
        == [f"{PARENT}|{STATE}|{XRAY}", "|own=1|"]

    worker = 'pipe:while read -r line; do echo "$line" >>lines; echo reject; done'
    weir("dead retry", worker, status=3)
    assert [[json.loads(line).get(name) for name in names]
            for line in sandbox.lines("lines")] == expected

    create(db, "a text, b text, c text", table="effects")
    weir("dead retry", "sql:INSERT INTO effects (a, b, c)"
                       " VALUES (:traceparent, :tracestate, :x_amzn_trace_id)")
    assert list(map(list, db.execute("SELECT a, b, c FROM effects ORDER BY id"))) == expected


def test_a_message_that_waited_in_the_store_keeps_its_context(sandbox, sqs, receiver):
    queue = sqs.queue()
    queue.send("one", attributes={"traceparent": PARENT},
               spoil={"Attributes": {"AWSTraceHeader": XRAY}})
    options = ["--source", queue.source, "--sink", receiver.url, "--store", "sqlite:weir.db",
               "--retry-for", "1d", "--backoff", "1h", "--poll-time", "1s"]
    receiver.script(500)
    weir = sandbox.start("weir", "run", *options)
    weir.wait_until(lambda: queue.deleted, "the message to move to the store")
    sandbox.run("weir", "waiting", "retry", *options)
    weir.wait_until(receiver.accepted)
    assert [(each.headers["traceparent"], each.headers["x-amzn-trace-id"])
            for each in receiver.requests] == [(PARENT, XRAY)] * 2
