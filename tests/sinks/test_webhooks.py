"""A URL from the message, and signatures. Only this test's own listeners are ever dialled:
tests/unit/client judges other addresses, and tests/sim the health of hosts."""

import base64
import json
import urllib.request

import pytest

from harness import ROOT, free_port
from manual import run_examples
from servers.web import Authority, Reply, WebServer

LOOPBACK = ("--allow-address", "127.0.0.1")
# No label may be this long, so the name fails without a resolver being asked.
UNRESOLVABLE = "a" * 64 + ".invalid"


def secret_of(name):
    return "whsec_" + base64.b64encode(name.encode().ljust(25, b"!")).decode()


def verified(sandbox, *pairs):
    """What the standardwebhooks library says of each request with that secret."""
    cases = [{"secret": secret, "headers": request.headers, "body": request.body.decode()}
             for request, secret in pairs]
    verifier = sandbox.node(ROOT / "tests/servers/standardwebhooks_verify.mjs")
    return json.loads(sandbox.run(*verifier, input=json.dumps(cases)).stdout)


def start(sandbox, urls, *options, sink="{{/url}}", **how):
    sandbox.write("in.jsonl", "".join(json.dumps({"url": url}) + "\n" for url in urls))
    return sandbox.start("weir", "run", "--source", "in.jsonl", "--sink", sink, *options, **how)


def errors(sandbox):
    lines = sandbox.run("weir", "dead", "list", "--source", "in.jsonl").stdout.splitlines()
    return [json.loads(line)["error"] for line in lines]


def test_the_address_that_is_dialled_decides_however_it_is_spelled(sandbox, receiver):
    port = receiver.address.split(":")[1]
    hosts = ["127.0.0.1", "localhost", "2130706433", "0x7f.1", "[::ffff:127.0.0.1]"]
    urls = [f"http://{host}:{port}/" for host in hosts]
    with WebServer() as proxy:
        env = {"http_proxy": proxy.url, "all_proxy": proxy.url}
        start(sandbox, [*urls, "file:///in.jsonl", "http://[/"], env=env).wait(3)
        found = errors(sandbox)
        assert sum("is not a public address; to send there, list it in allow-address" in error
                   for error in found) == 5
        assert len(found) == 7 and next(receiver.numbers) == 0

        start(sandbox, urls[:4], *LOOPBACK, "--name", "allowed", env=env).wait()
        assert (len(receiver.requests), proxy.requests) == (4, [])


@pytest.mark.asan
def test_a_bad_destination_is_its_own_trouble_alone(sandbox, receiver):
    with WebServer(tls=Authority(sandbox).context()) as untrusted, WebServer() as gone:
        gone.answer = 410
        bad = [untrusted.url, f"http://{UNRESOLVABLE}/", f"http://127.0.0.1:{free_port()}",
               gone.url]
        weir = start(sandbox, [url for url in bad for _ in range(12)] + [receiver.url] * 50,
                     *LOOPBACK, "--envelope", "cloudevents", "--retry-for", "500ms",
                     "--backoff", "20ms..100ms").wait(3)
    assert (len(receiver.accepted()), len(gone.requests)) == (50, 12)
    found = errors(sandbox)
    for cause in ("is not trusted", f"cannot connect to http://{UNRESOLVABLE[:20]}",
                  "cannot connect to http://127.0.0.1", "HTTP 410"):
        assert sum(cause in error for error in found) == 12
    assert "the sink is" not in weir.stderr


def test_idle_connections_to_many_hosts_are_bounded(sandbox, receiver):
    port = receiver.address.split(":")[1]
    urls = [f"http://{n}.localhost:{port}/" for n in range(400)]  # libcurl resolves these itself
    most = []
    receiver.answer = lambda _: most.append(len(receiver.sockets)) or 200
    start(sandbox, urls + urls[-1:] * 20, *LOOPBACK, "--concurrency", 1).wait()
    assert max(most) < 300
    assert len({request.connection for request in receiver.requests}) == 400


def test_own_credentials_go_to_no_domain_that_a_message_chooses(sandbox):
    def refusal(sink, *options, status=2):
        return start(sandbox, [], *options, sink=sink, env={"KEY": "hunter2"}).wait(status).stderr

    header = ("--header", "X-Key: ${KEY}")
    for sink in ("{{/url}}", "https://{{/url}}/a", "https://{{/url}}.invalid"):
        assert "header: its credentials" in refusal(sink, *header)
    assert "auth: its credentials" in refusal("{{/url}}", "--auth", "aws:lambda")
    assert "sink: its credentials" in refusal("https://me:pw@{{/url}}/")
    refusal("https://me:pw@{{/url}}.example.invalid/", *header, status=0)
    assert "is for a host that comes from the message" in refusal("http://a.invalid", *LOOPBACK)
    assert "are shown in logs" in refusal("{{/url}}", "--limit-key", "/url")
    said = refusal("{{/url}}", "--webhook-secret", "${KEY}!")
    assert "must be whsec_ and base64" in said and "hunter2" not in said


@pytest.mark.asan
def test_a_secret_from_a_queues_attribute_signs_and_is_not_sent(sandbox, receiver, sqs):
    old, new = secret_of("old"), secret_of("new")
    queue = sqs.queue()
    queue.send('{"n": "é"}', attributes={"secret": new.rstrip("="), "event": "a.b"})
    receiver.script(500)
    weir = sandbox.start("weir", "run", "--source", queue.source, "--sink", receiver.url,
                         "--webhook-secret", "{{attr:secret}} ${OLD}", "--attempts", 2,
                         "--backoff", "10ms", env={"OLD": old})
    weir.wait_until(lambda: len(queue) == 0)
    first, second = receiver.requests
    assert first.headers["webhook-id"] == second.headers["webhook-id"]
    assert [name for name in second.headers if "attr" in name] == ["weir-attr-event"]
    assert verified(sandbox, (second, old), (second, new), (second, secret_of("other"))) == [
        True, True, False]


def test_a_rows_secret_is_neither_sent_nor_shown(sandbox, receiver, database):
    database.execute("CREATE TABLE hooks (id bigserial PRIMARY KEY, url text, secret text)")
    for secret in (secret_of("a"), "notBase64!"):
        database.execute("INSERT INTO hooks (url, secret) VALUES (%s, %s)",
                         (receiver.url + "/tokenInPath?t=tokenInQuery", secret))
    options = ("--source", database.url, "--table", "hooks", "--sink", "{{column:url}}", *LOOPBACK,
               "--webhook-secret", "{{column:secret}}", "--header", "webhook-id: e{{column:id}}",
               "--backoff", "1h,1h")
    shown = [sandbox.run("weir", "run", *options, "--dry-run", "--max-messages", 2,
                         status=3).stdout]
    receiver.answer = lambda request: Reply(500, [request.target, secret_of("a")])
    port = free_port()
    weir = sandbox.start("weir", "run", *options, "--listen", port, "--log-level", "debug")
    shown += [weir.wait_until(lambda: sandbox.run("weir", kind, "list", *options).stdout)
              for kind in ("waiting", "dead")]
    for path in ("status", "metrics"):
        shown.append(urllib.request.urlopen(f"http://127.0.0.1:{port}/{path}").read().decode())
    shown.append(weir.stop().stderr)

    request = receiver.requests[-1]
    assert (list(request.json), request.headers["webhook-id"]) == (["id", "url"], "e1")
    assert verified(sandbox, (request, secret_of("a"))) == [True]
    assert json.loads(json.loads(shown[1])["body"]) == {
        "id": 1, "url": receiver.url + "/***", "secret": "***"}
    for secret in (secret_of("a")[6:], "notBase64", "tokenIn"):
        assert secret not in "".join(shown)


def test_a_csv_rows_secret_is_in_no_request_result_or_letter(sandbox, receiver):
    secret = secret_of("a")
    sandbox.write("in.csv", f"n,url,secret\n007,{receiver.url},{secret}\n2,ragged,{secret},row\n")
    options = ("--source", "in.csv", "--sink", "{{column:url}}/{{column:n}}", *LOOPBACK,
               "--webhook-secret", "{{column:secret}}", "--results", "out.jsonl")
    said = sandbox.run("weir", "run", *options, status=3).stderr
    [request], [result] = receiver.requests, sandbox.lines("out.jsonl")
    assert (request.target, request.json) == ("/007", {"n": "007", "url": receiver.url})
    letter = sandbox.run("weir", "dead", "list", *options).stdout
    assert letter and secret[6:] not in said + result + letter


def test_the_guide_with_one_customer_down(sandbox, receiver, database):
    port = free_port()
    replace = {"postgres:///shop": database.url, "http://localhost:8081": receiver.url,
               "http://localhost:8082": f"http://127.0.0.1:{port}", "5s..2h": "50ms..1s"}
    page = "docs/guides/webhooks.md"
    run_examples(sandbox, page, "Make the table", replace)
    run_examples(sandbox, page, "Look before you send", replace)
    [weir] = run_examples(sandbox, page, "Send them", replace)
    database.execute("""INSERT INTO hooks (customer, url, secret, payload)
        SELECT customer, url, secret, payload
        FROM hooks, generate_series(1, 199) ORDER BY 1 DESC""")
    weir.wait_until(lambda: len(receiver.accepted()) == 200, "ada's events, while bob is down")
    weir.wait_for_output('key "bob" fails')
    run_examples(sandbox, page, "When a customer is down", replace)

    with WebServer(port) as bob:
        weir.wait_until(lambda: len(bob.accepted()) == 200, "bob's events")
    assert len({r.headers["webhook-id"] for r in receiver.requests + bob.requests}) == 400
    secrets = dict(database.execute("SELECT customer, secret FROM hooks"))
    assert verified(sandbox, (receiver.requests[0], secrets["ada"]),
                    (bob.requests[0], secrets["bob"]),
                    (bob.requests[0], secrets["ada"])) == [True, True, False]
    assert database.value("SELECT count(*) FROM weir_letters WHERE state <> 'waiting'") == 0
