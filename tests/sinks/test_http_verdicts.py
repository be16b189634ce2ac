"""What the HTTP sink reads from a reply: `verdict` rules, the hints of real APIs, and results."""

import gzip
import json

import pytest

from manual import run_examples
from posting import Posting
from servers.web import Reply

PAGE = "docs/http-replies.md"


@pytest.fixture
def posting(sandbox, receiver):
    return Posting(sandbox, receiver, "--backoff", "10ms..20ms", "--outage-after", "never")


def verdicts(posting, replies, *options):
    """Message N gets replies[N - 1] once, and then 200. Says what each was taken for."""
    posting.receiver.requests.clear()
    posting.write(len(replies))
    posting.answer(lambda message: replies[message["n"] - 1]
                   if len(posting.requests_of(message["n"])) == 1 else 200)
    said = posting.run("--store", "none", "--dead-letter", "drop", *options, status=None).stderr
    dropped = {n for n in range(1, len(replies) + 1) if f"line {n} " in said}
    names = {(1, 1): "busy", (1, 2): "retry"}
    return [names.get(tuple(posting.attempts_of(n)), "reject" if n in dropped else "ack")
            for n in range(1, len(replies) + 1)]


def assert_verdicts(posting, cases, *options):
    assert verdicts(posting, [reply for reply, _ in cases], *options) == [v for _, v in cases]


@pytest.mark.asan
def test_the_first_rule_that_matches_beats_the_status(sandbox, posting):
    sandbox.write("rules.yaml", "verdict:\n  - busy if /errors/0/code=THROTTLED, 7\n"
                                "  - reject if /error=Bad\n  - ack if /error=bad\n")
    packed = gzip.compress(b'{"ok": false}')
    assert_verdicts(posting, [
        (Reply(200, {"ok": False}), "retry"), (Reply(200, {"ok": True}), "ack"),
        (Reply(200, {"ok": False, "error": "Bad"}), "reject"),
        (Reply(500, {"error": "bad"}), "ack"), (Reply(409, {"error": "Bad"}), "reject"),
        (Reply(200, {"errors": [{"code": 7}]}), "busy"), (Reply(400, {"ok": "false"}), "retry"),
        (Reply(200, packed, {"Content-Encoding": "gzip"}), "retry"),
        (Reply(200, b'\xef\xbb\xbf{"ok": false}\r\n'), "retry"),
        (Reply(200, {"pad": "x" * 100_000, "ok": False}), "retry"),
        (Reply(200, b'{"ok": fal'), "retry"), (Reply(200, b"OK"), "ack"), (204, "ack"),
        (Reply(400, b"{"), "reject"), (409, "ack"),
    ], "rules.yaml", "--verdict", "retry if /ok=false", "--ack-status", 409)

    for rule in ["retry", "retry /ok=false", "skip if /a=1", "ack if ok=1", "ack if /ok"]:
        assert "verdict: " in posting.run("--verdict", rule, status=2).stderr


def error(status, headers=None, **members):
    return Reply(status, {"error": members}, headers or {})


def test_real_apis_are_understood_unless_a_status_option_says_otherwise(posting):
    soon = {"retry-after-ms": "1.5"}
    cases = [
        (Reply(529, headers=soon), "busy"), (403, "retry"),
        (Reply(403, headers={"x-ratelimit-remaining": 0}), "busy"),
        (Reply(403, headers={"x-ratelimit-remaining": 7}), "retry"),
        (Reply(403, headers={"Retry-After": "0.01"}), "busy"),
        (error(403, errors=[{"reason": "userRateLimitExceeded"}]), "busy"),
        (Reply(400, headers={"x-ratelimit-remaining": 0} | soon), "reject"),
        (Reply(200, headers={"x-ratelimit-remaining": 0, "x-should-retry": "true"}), "ack"),
        (Reply(500, headers=soon), "retry"),
        (Reply(400, b"<html>\r\n<head><title>400 The SSL certificate error</title>"), "retry"),
        (Reply(400, headers={"Stripe-Should-Retry": "true"}), "retry"),
        (Reply(500, headers={"x-should-retry": "false"}), "retry"),
        (error(429, message="Request too large for gpt on tokens per min"), "reject"),
        (error(429, soon, code="insufficient_quota"), "busy"),
    ]
    assert_verdicts(posting, cases, "--concurrency", 20)
    assert_verdicts(posting, [
        (Reply(403, headers={"x-ratelimit-remaining": 0}), "retry"),
        (Reply(400, headers={"x-should-retry": "true"}), "reject"),
        (error(429, code="insufficient_quota"), "busy"),
    ], "--retry-status", 403, "--reject-status", 400, "--busy-status", 429)


def test_the_wait_is_the_one_that_the_reply_names(posting):
    """Each is long enough to be logged, and none is waited out."""
    posting.write(1)
    noon = {"Date": "Thu, 01 Jan 2026 12:00:00 GMT", "x-ratelimit-reset": 1767268800 + 90}
    posting.receiver.answer = Reply(500, headers={"retry-after-ms": 45000, "Retry-After": 1})
    weir = posting.start("--store", "none")
    weir.wait_for_output("the next in 45s")
    weir.stop()
    for reply in [Reply(403, headers=noon | {"x-ratelimit-remaining": 0}),
                  Reply(403, {"message": "You have exceeded a secondary rate limit."})]:
        posting.receiver.requests.clear()
        posting.receiver.answer = reply
        weir = posting.start("--store", "none")
        weir.wait_for_output("the sink is busy.*HTTP 403, for a rate limit")
        weir.stop()
        assert len(posting.receiver.requests) == 1


def test_a_stop_loses_nothing_and_the_next_run_goes_on(sandbox, posting):
    posting.write(60)
    for n, reply, cause in [
            (10, Reply(200, {"state": "closed"}), 'matches "stop if /state=closed"'),
            (30, error(429, code="insufficient_quota"), "out of credit"),
            (50, error(400, message="Your credit balance is too low to go on"), "out of credit")]:
        posting.answer(lambda message: reply if message["n"] >= n else 200)
        assert cause in posting.run("--verdict", "stop if /state=closed", status=1).stderr
    posting.heal()
    posting.receiver.requests.clear()
    posting.run()
    assert sorted(posting.accepted()) == list(range(50, 61)) and posting.listed("dead") == []


@pytest.mark.parametrize("reply", [error(429, code="insufficient_quota"),
                                   error(400, message="Your credit balance is too low to go on")])
def test_a_run_with_no_end_waits_for_credit(posting, reply):
    posting.write(30)
    posting.receiver.answer = reply
    weir = posting.start("--follow", "--outage-after", 10, "--attempts", 2)
    weir.wait_for_output("pausing.*out of credit")
    posting.heal()
    posting.wait_for_accepted(weir, 30)
    weir.stop()


def test_a_mistake_that_let_nothing_finish_can_be_mended_under_the_same_name(posting):
    posting.write(30)
    posting.receiver.answer = 404
    weir = posting.start("--body", '{"modle": "m", "n": {{/n}}}', "--outage-after", 10)
    weir.wait_for_output("looks like an outage")
    weir.stop()
    posting.heal()
    posting.run("--body", '{"model": "m", "n": {{/n}}}')
    posting.assert_each_once(30)


def test_a_reply_that_repeats_the_body_shows_no_variable(sandbox, posting):
    posting.write(1)
    sandbox.write("job.yaml", """body: '{"n": {{/n}}, "api_key": "${KEY}"}'""")
    posting.answer(lambda body: Reply(422, {"input": body}))
    said = sandbox.run("weir", "run", "job.yaml", *posting.options, "--max-messages", 1,
                       env={"KEY": "tvly-hunter2"}, status=3).stderr
    assert b"tvly-hunter2" in posting.receiver.requests[0].body and '"api_key": "****' in said
    assert "hunter2" not in said + posting.command("dead", "list").stdout
    assert "weir dead retry" in said and "--max-messages" not in said


@pytest.mark.asan
def test_a_result_is_the_whole_body_or_a_clear_failure(sandbox, posting):
    zipped = {"Content-Encoding": "gzip"}
    replies = [Reply(200, {"a": 1}), Reply(200, gzip.compress(b'"' + b"x" * 99_000 + b'"'), zipped),
               Reply(200, gzip.compress(b"0" * 20_000_000), zipped), Reply(200, b"y" * 100_001),
               Reply(200, b"plain"), 204]
    posting.write(len(replies))
    posting.answer(lambda message: replies[message["n"] - 1])
    posting.options += ["--results", "out.jsonl", "--max-message-size", "100kB"]
    assert "max-message-size" in posting.run(status=3).stderr
    lines = [json.loads(line) for line in sandbox.lines("out.jsonl")]
    assert {line["input"]["n"]: line["result"] for line in lines} == {
        1: {"a": 1}, 2: "x" * 99_000, 5: "plain", 6: ""}
    assert posting.listed("dead") == [3, 4]
    assert "gzip" in posting.receiver.requests[0].headers["accept-encoding"]


def test_the_pages_examples_work(sandbox, receiver):
    receiver.script(Reply(200, {"ok": False, "error": "ratelimited"}, {"Retry-After": "0.01"}),
                    Reply(200, {"ok": True}), Reply(200, {"ok": True}))
    run_examples(sandbox, PAGE, replace={"https://chat.example": receiver.url})
    assert len(receiver.requests) == 3
