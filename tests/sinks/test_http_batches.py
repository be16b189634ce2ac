"""The envelopes `array` and `ndjson`. When a batch goes, and what it pays, is for the simulator."""

import json

import pytest

from harness import ROOT
from manual import run_examples
from posting import Posting
from servers.web import Reply

PAGE = "docs/http-batches.md"


@pytest.fixture
def posting(sandbox, receiver):
    return Posting(sandbox, receiver, "--envelope", "array", "--backoff", "10ms..20ms")


def numbers(request):
    return [item["n"] for item in request.json]


def results(sandbox, name="out.jsonl"):
    return [json.loads(line) for line in sandbox.lines(name)]


@pytest.mark.asan
def test_a_batch_has_one_url_and_one_message_of_a_key(sandbox, receiver, posting):
    rows = [{"n": n, "shop": n % 3, "token": n % 2, "order": n // 12} for n in range(3000)]
    sandbox.write("in.jsonl", "".join(json.dumps(row) + "\n" for row in rows))
    posting.run("--sink", receiver.url + "/{{/shop}}", "--header", "X-Token: {{/token}}",
                "--key", "/order")
    seen = {}
    for request in receiver.requests:
        assert {(f"/{row['shop']}", str(row["token"])) for row in request.json} == {
            (request.target, request.headers["x-token"])}
        assert len({row["order"] for row in request.json}) == len(request.json) <= 100
        for row in request.json:
            seen.setdefault(row["order"], []).append(row["n"])
    assert seen == {order: list(range(12 * order, 12 * order + 12)) for order in range(250)}
    assert len(receiver.requests) < 300
    assert len({r.headers["idempotency-key"] for r in receiver.requests}) == len(receiver.requests)


@pytest.mark.parametrize("envelope", ["array", "ndjson"])
def test_no_body_changes_the_shape_of_a_batch(sandbox, receiver, sqs, envelope):
    bodies = ['1, 2', '], "admin": [true', '{\r\n  "a": "\\"{",\n  "b": [\n1\n]\n}\n', '{}\n{}',
              "7", "NaN"] + ["text"] * 19
    queue = sqs.queue()
    queue.send(*bodies)
    weir = sandbox.start("weir", "run", "--source", queue.source, "--sink", receiver.url,
                         "--envelope", envelope, "--batch", 25, "--linger", "1h")
    weir.wait_until(lambda: len(queue) == 0)
    [request] = receiver.requests
    items = request.json if envelope == "array" else map(json.loads, request.body.splitlines())
    expected = bodies[:2] + [{"a": '"{', "b": [1]}, bodies[3], 7] + bodies[5:]
    assert sorted(items, key=repr) == sorted(expected, key=repr)
    assert ("ndjson" in request.headers["content-type"]) == (envelope == "ndjson")


def test_lines_of_text_are_strings_and_bytes_are_rejected(sandbox, receiver, posting):
    sandbox.write("in.jsonl", b'7\nsay "hi"\n\xff\n')
    assert "not UTF-8" in posting.run("--format", "lines", "--concurrency", 1, status=3).stderr
    assert sorted(item for r in receiver.requests for item in r.json) == ["7", 'say "hi"']


def test_a_batch_that_fails_as_a_whole_is_narrowed_to_the_guilty(sandbox, receiver, posting):
    def answer(request):
        batch = numbers(request)
        if len(batch) > 60:
            return 413
        return 400 if 17 in batch else 500 if 140 in batch else Reply(200, {"took": len(batch)})

    receiver.answer = answer
    posting.write(300)
    posting.options += ["--results", "out.jsonl"]
    said = posting.run("--attempts", 2, status=3).stderr
    assert "a batch of 100 failed, and goes again in halves" in said and "HTTP 413" in said
    assert posting.listed("dead") == [17, 140] and len(receiver.requests) < 45
    accepted = [numbers(request) for request in receiver.requests if request.status == 200]
    assert sorted((line["input"]["n"], line["result"]["took"]) for line in results(sandbox)) == (
        sorted((n, len(batch)) for batch in accepted for n in batch))
    assert sum(map(len, accepted)) == 298


@pytest.mark.asan
def test_each_entry_of_the_reply_is_its_messages_verdict_and_result(sandbox, receiver, posting):
    once = {3: {"status": 429}, 4: {"status": 500}, 9: {"status": "closed"}}
    always = {1: "7", 2: None, 5: {"status": 400}}
    receiver.script(Reply(200, {"error": "slow down"}), Reply(200, {"data": [1]}), Reply(200, {}))
    receiver.answer = lambda request: Reply(200, {"data": [
        once.pop(n, always.get(n, {"twice": 2 * n})) for n in numbers(request)]})
    posting.write(40)
    posting.options += ["--results", "out.jsonl", "--batch-results", "/data"]
    for rule in ["busy if /status=429", "retry if /status=500", "reject if /status=400",
                 "stop if /status=closed", "busy if /error=slow down"]:
        posting.options += ["--verdict", rule]
    assert "stop if /status=closed" in posting.run(status=1).stderr
    posting.run(status=None)
    assert posting.listed("dead") == [5]
    assert sorted((line["input"]["n"], line["result"]) for line in results(sandbox)) == [
        (n, always.get(n, {"twice": 2 * n})) for n in range(1, 41) if n != 5]
    assert sum(10 in numbers(request) for request in receiver.requests[3:]) == 1


@pytest.mark.asan
def test_a_cost_that_only_the_whole_reply_states_is_shared(sandbox, receiver, posting):
    """The first guess is a sixteenth of the quota, so the run ends only if that is corrected."""
    receiver.answer = lambda request: Reply(200, {"data": numbers(request),
                                                  "usage": {"tokens": 3 * len(request.json)}})
    posting.write(300)
    said = posting.run("--results", "out.jsonl", "--batch-results", "/data",
                       "--rate", "1600/h quota cost result:/usage/tokens").stderr
    assert "has no number" not in said
    assert sorted(line["result"] for line in results(sandbox)) == list(range(1, 301))


def test_options_of_batches_are_refused_where_they_do_nothing(posting):
    posting.write(1)
    for options, cause in [
            (("--envelope", "raw", "--linger", "1s"), "linger"),
            (("--envelope", "ndjson", "--batch-body", "{{items}}"), "is for envelope array"),
            (("--envelope", "lambda", "--batch-results", "/a"), "for envelope array or ndjson"),
            (("--batch-results", "data"), "JSON Pointer"),
            (("--batch-body", '{"a": "{{items}}"}'), "outside quotes")]:
        assert cause in posting.run(*options, status=2).stderr


def test_the_pages_examples_work(sandbox, receiver):
    receiver.script(Reply(200, {"data": [[1], [2], [3]]}),
                    Reply(200, {"items": [{"index": {"status": 201}}] * 3}))
    run_examples(sandbox, PAGE, replace={"https://api.example": receiver.url})
    embeddings, bulk = receiver.bodies()
    assert embeddings in (ROOT / PAGE).read_text()
    assert [line["result"] for line in results(sandbox, "vectors.jsonl")] == [[1], [2], [3]]
    assert bulk.startswith('{"index": {"_id": "1"}}\n{"text": "Arrived early"}\n{"index"')
    assert bulk.endswith('arrived"}\n') and bulk.count("\n") == 6
