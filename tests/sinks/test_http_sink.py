"""The HTTP sink: verdicts from statuses, pauses, connections and secrets."""

import email.utils
import json
import os
import resource
import socket
import subprocess
import threading
import time
from types import SimpleNamespace

import pytest

from harness import free_port
from manual import run_examples
from servers.web import DROP, HANG, Authority, Reply, WebServer

QUICK = ("--backoff", "10ms..20ms")


def command(sandbox, url, *options, count=1):
    sandbox.write("in.jsonl", "".join(f"{n}\n" for n in range(count)))
    return ("weir", "run", "--source", "in.jsonl", "--sink", url, *options)


def post(sandbox, url, *options, count=1, **how):
    return sandbox.run(*command(sandbox, url, *QUICK, *options, count=count), **how)


def dead_letters(sandbox, url):
    listed = sandbox.run("weir", "dead", "list", "--source", "in.jsonl", "--sink", url)
    return [json.loads(line) for line in listed.stdout.splitlines()]


@pytest.mark.asan
@pytest.mark.tsan
def test_every_message_is_posted_once_over_a_few_connections(sandbox, receiver):
    post(sandbox, f"{receiver.url}/jobs?a=1", "--concurrency", 4, count=300)
    assert sorted(map(int, receiver.bodies())) == list(range(300))
    assert {(r.method, r.target) for r in receiver.requests} == {("POST", "/jobs?a=1")}
    assert len({request.connection for request in receiver.requests}) <= 4


def test_a_large_body_goes_whole_without_asking_to_continue(sandbox, receiver):
    body = json.dumps("x" * 3_000_000)
    sandbox.write("big.jsonl", body + "\n")
    sandbox.run("weir", "run", "--source", "big.jsonl", "--sink", receiver.url)
    assert receiver.bodies() == [body]
    assert "expect" not in receiver.requests[0].headers


def outcomes(sandbox, receiver, statuses, *options):
    """Answers message N with statuses[N] twice, then with 200, and says what that was taken for."""
    def number(request):
        headers = request.headers
        return int(headers.get("weir-attr-n") or headers.get("x-aws-sqsd-attr-n") or headers.get(
            "ce-n") or request.json.get("message", {}).get("attributes", {}).get("n"))

    def answer(request):
        n = number(request)
        tries[n] += 1
        return statuses[n] if tries[n] <= 2 else 200

    tries = [0] * len(statuses)
    receiver.answer = answer
    sandbox.run("weir", "run", "--sink", receiver.url, "--store", "sqlite:s.db", "--attempts", 2,
                "--until-idle", "500ms", *QUICK, *options, status=3)
    listed = sandbox.run("weir", "dead", "list", "--store", "sqlite:s.db", *options[:2])
    dead = {json.loads(json.loads(line)["body"])["n"] for line in listed.stdout.splitlines()}
    words = {(1, False): "ack", (1, True): "reject", (2, True): "retry", (3, False): "busy"}
    return {status: words.get((tries[n], n in dead)) for n, status in enumerate(statuses)}


@pytest.mark.parametrize("options, expected", [
    ((), {200: "ack", 299: "ack", 302: "retry", 400: "reject", 404: "retry", 413: "reject",
          415: "reject", 422: "reject", 429: "busy", 500: "retry", 502: "busy", 503: "busy",
          504: "busy"}),
    (("--envelope", "sqsd"), {200: "ack", 204: "retry", 400: "retry", 429: "busy"}),
    (("--envelope", "pubsub"), {201: "ack", 203: "retry", 204: "ack", 400: "retry", 503: "busy"}),
    (("--envelope", "cloudevents"), {202: "ack", 206: "retry", 415: "reject", 429: "busy"}),
    (("--ack-status", "409", "--retry-status", "400, 503", "--reject-status", "403-404",
      "--busy-status", "500"),
     {200: "ack", 409: "ack", 400: "retry", 503: "retry", 404: "reject", 422: "reject",
      500: "busy"}),
])
def test_statuses_earn_the_verdicts_of_the_table(sandbox, receiver, pubsub, options, expected):
    pubsub.longest_pull = 0.05
    orders = pubsub.subscription()
    for n in range(len(expected)):
        orders.send(json.dumps({"n": n}), attributes={"n": str(n)})
    assert outcomes(sandbox, receiver, list(expected), "--source", orders.source,
                    *options) == expected


def test_a_failure_is_tried_again_under_the_same_id_and_its_reply_is_kept(sandbox, receiver):
    receiver.answer = Reply(500, b"no such\ncustomer" + b"." * 5000)
    post(sandbox, receiver.url, "--attempts", 3, status=3)
    assert [r.headers["weir-attempt"] for r in receiver.requests] == ["1", "2", "3"]
    (letter,) = dead_letters(sandbox, receiver.url)
    assert {r.headers["idempotency-key"] for r in receiver.requests} == {letter["id"]}
    assert "HTTP 500: no such customer" in letter["error"] and len(letter["error"]) < 300


def in_a_second_by_a_clock_an_hour_behind(_):
    then = time.time() - 3600
    return Reply(503, headers={"Date": email.utils.formatdate(then, usegmt=True),
                               "Retry-After": email.utils.formatdate(then + 1, usegmt=True)})


@pytest.mark.parametrize("answer", [Reply(429, headers={"retry-after": 1}),
                                    in_a_second_by_a_clock_an_hour_behind])
def test_retry_after_pauses_everything_and_is_neither_an_attempt_nor_an_outage(
        sandbox, receiver, answer):
    receiver.script(answer)
    post(sandbox, receiver.url, "--concurrency", 1, "--attempts", 1, "--max-outage", "500ms",
         count=5)
    first, second = receiver.requests[:2]
    assert second.began - first.ended >= 0.99
    assert sorted(receiver.accepted()) == list("01234")
    assert {request.headers["weir-attempt"] for request in receiver.requests} == {"1"}


@pytest.mark.asan
def test_a_receiver_that_starts_late_is_waited_for(sandbox):
    port = free_port()
    weir = sandbox.start(*command(sandbox, f"http://127.0.0.1:{port}", *QUICK, "--attempts", 1,
                                  count=30))
    weir.wait_for_output(f"cannot connect to http://127.0.0.1:{port}")
    with WebServer(port) as receiver:
        weir.wait()
        assert sorted(map(int, receiver.bodies())) == list(range(30))


def test_an_outage_that_lasts_too_long_ends_the_run_and_loses_nothing(sandbox, receiver):
    receiver.answer = 503
    weir = post(sandbox, receiver.url, "--max-outage", "300ms", count=3, status=1)
    assert "HTTP 503" in weir.stderr
    receiver.answer = 200
    post(sandbox, receiver.url, count=3)
    assert sorted(receiver.accepted()) == list("012")


@pytest.mark.asan
@pytest.mark.parametrize("answer", [HANG, DROP, Reply(200, b"half", length=100)],
                         ids=["silent", "dropped", "cut-short"])
def test_without_a_whole_reply_a_message_is_tried_again(sandbox, receiver, answer):
    receiver.script(answer)
    post(sandbox, receiver.url, "--timeout", "1s")
    assert [request.headers["weir-attempt"] for request in receiver.requests] == ["1", "2"]


def test_a_message_that_kills_its_connection_is_not_tried_on_every_other(sandbox, receiver):
    def answer(request):
        time.sleep(0.05)
        return DROP if request.body == b"16" else 200

    receiver.answer = answer
    post(sandbox, receiver.url, "--concurrency", 8, "--attempts", 1, count=17, status=3)
    assert receiver.bodies().count("16") <= 2


def test_connections_that_the_receiver_closed_while_idle_cost_no_attempt(sandbox, receiver):
    weir = sandbox.start(*command(sandbox, receiver.url, "--follow", "--attempts", 1))
    weir.wait_until(receiver.accepted)
    receiver.drop_connections()
    with open(sandbox.path / "in.jsonl", "a") as file:
        file.write("1\n")
    weir.wait_until(lambda: receiver.accepted() == ["0", "1"])
    weir.stop()


@pytest.mark.asan
def test_a_huge_reply_is_judged_by_its_status_and_not_read(sandbox, receiver):
    receiver.answer = Reply(200, b"x" * 200_000, length=10**12)
    post(sandbox, receiver.url, count=3)
    assert len(receiver.requests) == 3


def test_a_redirect_is_not_followed(sandbox, receiver):
    with WebServer() as other:
        receiver.answer = Reply(307, headers={"Location": other.url})
        post(sandbox, receiver.url, "--attempts", 1, status=3)
        assert not other.requests
    assert "redirect" in dead_letters(sandbox, receiver.url)[0]["error"]


@pytest.mark.asan
def test_the_stops_deadline_ends_a_request_and_the_next_run_repeats_it(sandbox, receiver):
    receiver.script(HANG)
    weir = sandbox.start(*command(sandbox, receiver.url, "--stop-timeout", "100ms"))
    weir.wait_until(lambda: receiver.requests)
    weir.stop(status=1)
    post(sandbox, receiver.url)
    assert receiver.accepted() == ["0"]


@pytest.mark.asan
def test_tls_trusts_a_private_ca_only_when_told_to(sandbox):
    authority, stranger = Authority(sandbox), Authority(sandbox, "stranger")
    with WebServer(tls=authority.context()) as receiver:
        for options in ((), ("--ca-file", stranger.ca), ("--ca-file", "in.jsonl")):
            weir = post(sandbox, receiver.url, *options, count=20, status=1)
            assert "is not trusted" in weir.stderr and "ca-file" in weir.stderr
        assert not receiver.requests
        post(sandbox, receiver.url, "--ca-file", authority.ca, count=20)
        post(sandbox, receiver.url, "--name", "b", count=20, env={"SSL_CERT_FILE": authority.ca})
        assert len(receiver.accepted()) == 40


def test_a_quota_counts_a_request_from_the_end_of_its_handshake(sandbox):
    def shake_hands_slowly(connection, **options):
        receiver.tls = context
        time.sleep(0.8)
        handshakes.append(time.monotonic())
        return context.wrap_socket(connection, **options)

    authority, handshakes = Authority(sandbox), []
    context = authority.context()
    with WebServer(tls=SimpleNamespace(wrap_socket=shake_hands_slowly)) as receiver:
        post(sandbox, receiver.url, "--ca-file", authority.ca, "--rate", "1/s quota", count=2)
        assert receiver.requests[1].began - handshakes[0] > 1


def test_tls_refuses_a_certificate_for_another_host(sandbox):
    authority = Authority(sandbox)
    with WebServer(tls=authority.context("DNS:other.invalid")) as receiver:
        weir = post(sandbox, receiver.url, "--ca-file", authority.ca, status=1)
        assert "is not trusted" in weir.stderr and not receiver.requests


def test_a_unix_socket_takes_the_place_of_the_host(sandbox):
    with WebServer(path=sandbox.path / "app.sock") as receiver:
        post(sandbox, "http://app.invalid/jobs", "--unix-socket", "app.sock")
        (request,) = receiver.requests
        assert (request.target, request.headers["host"]) == ("/jobs", "app.invalid")


def test_a_proxy_is_used_except_for_this_machine(sandbox, receiver):
    with WebServer() as proxy:
        post(sandbox, "http://app.invalid/jobs", env={"http_proxy": proxy.url})
        post(sandbox, receiver.url, "--name", "b", env={"http_proxy": proxy.url})
        assert [request.target for request in proxy.requests] == ["http://app.invalid/jobs"]
        assert receiver.accepted() == ["0"]


def test_a_proxys_password_is_not_shown_when_its_url_is_wrong(sandbox):
    weir = post(sandbox, "http://app.invalid", "--max-outage", "100ms", status=1,
                env={"http_proxy": "http://me:hunter2@127.0.0.1:port"})
    assert "proxy" in weir.stderr and "hunter2" not in weir.stderr


def test_a_connection_that_dies_with_its_receiver_costs_no_attempt(sandbox):
    def never_shake_hands(connection, **_):
        while connection.recv(4096):
            pass
        raise ConnectionError

    def fall_silent(request):
        receiver.tls = SimpleNamespace(wrap_socket=never_shake_hands)
        return DROP

    authority = Authority(sandbox)
    context = authority.context()
    with WebServer(tls=context) as receiver:
        receiver.script(200, fall_silent)
        weir = sandbox.start(*command(sandbox, receiver.url, *QUICK, "--ca-file", authority.ca,
                                      "--concurrency", 1, "--attempts", 1,
                                      "--connect-timeout", "1s", count=2))
        weir.wait_until(lambda: len(receiver.requests) == 2 and "cannot connect" in weir.stderr)
        receiver.tls = context
        weir.wait()
        assert receiver.accepted() == ["0", "1"]


def test_running_out_of_descriptors_is_named_and_loses_nothing(sandbox, receiver):
    said = threading.Event()
    receiver.answer = lambda request: said.wait() and 200
    weir = sandbox.start("weir", "run", "--source", "-", "--format", "lines", "--sink",
                         receiver.url, *QUICK, "--concurrency", 100, stdin=subprocess.PIPE)
    os.write(weir.popen.stdin.fileno(), b"0\n")
    weir.wait_until(lambda: receiver.requests)
    # A limit that the start can see only lowers the concurrency.
    resource.prlimit(weir.pid, resource.RLIMIT_NOFILE, (64, 64))
    with weir.popen.stdin as lines:
        lines.write(b"".join(b"%d\n" % n for n in range(1, 100)))
    weir.wait_for_output("too many open files")
    said.set()
    weir.wait()
    assert sorted(map(int, receiver.bodies())) == list(range(100))


def test_added_headers_take_secrets_from_the_environment_and_replace_weirs(sandbox, receiver):
    post(sandbox, receiver.url, "--header", "Authorization: Bearer ${TOKEN}", "--header",
         "content-type:text/csv", "--header", "User-Agent: mine", "--header", "X-Empty:",
         env={"TOKEN": "hunter2"})
    lines = [(name.lower(), value) for name, value in receiver.requests[0].lines]
    for name, value in {"authorization": "Bearer hunter2", "content-type": "text/csv",
                        "user-agent": "mine", "x-empty": ""}.items():
        assert [line for line in lines if line[0] == name] == [(name, value)]


def test_no_secret_of_the_url_or_a_header_is_shown_even_if_the_receiver_echoes_it(
        sandbox, receiver):
    def echo(request):
        headers = request.headers
        text = f"no route {request.target} {headers['x-api-key']} {headers['authorization']}"
        return Reply(404, text.encode())

    url = f"http://me:pa55word@{receiver.address}/hooks/T0KENinPATH?sig=s1gnature"
    options = ("--header", "X-Api-Key: k3y-k3y", "--log-level", "debug", "--attempts", 2)
    receiver.script(DROP)
    receiver.answer = echo
    shown = post(sandbox, url, *options, status=3).stderr + str(dead_letters(sandbox, url))
    shown += "".join(path.read_text("latin-1") for path in sandbox.path.glob("weir.db*"))
    shown += post(sandbox, url.replace("/hooks", "x/ hooks"), status=2).stderr
    assert "no route /hooks/***" in shown
    basic = receiver.requests[0].headers["authorization"].split()[1]
    for secret in ("pa55word", "T0KENinPATH", "s1gnature", "k3y-k3y", basic):
        assert secret not in shown


@pytest.mark.parametrize("options, status, words", [
    (("--ack-status", "2000"), 2, 'ack-status: "2000" is not a status'),
    (("--busy-status", "504-502"), 2, 'busy-status: "504-502" is not a status'),
    (("--ack-status", "4xx", "--reject-status", "404"), 2, "404 is in another list"),
    (("--header", "Content-Length: 1"), 2, "Weir sets Content-Length itself"),
    (("--content-type", "a\r\nX: y"), 2, "content-type"),
    (("--unix-socket", "s" * 200), 2, "unix-socket: the path is longer"),
    (("--ca-file", "none.pem"), 1, "ca-file: cannot read none.pem"),
])
def test_a_wrong_option_is_one_clear_line(sandbox, receiver, options, status, words):
    weir = post(sandbox, receiver.url, *options, status=status)
    assert words in weir.stderr and not receiver.requests


def test_check_connects_and_sends_nothing(sandbox, receiver):
    sandbox.write("in.jsonl", "1\n")
    check = ("weir", "check", "--source", "in.jsonl", "--sink")
    sandbox.run(*check, receiver.url)
    assert not receiver.requests
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        assert f"cannot connect to {url}" in sandbox.run(*check, url, status=1).stderr
        sandbox.run(*check, url, "--offline")


def test_the_manuals_examples(sandbox, receiver):
    sandbox.env["API_TOKEN"] = "hunter2"
    run_examples(sandbox, "docs/http.md", replace={"localhost:8080": receiver.address})
    assert {r.headers.get("authorization") for r in receiver.requests} == {None, "Bearer hunter2"}
