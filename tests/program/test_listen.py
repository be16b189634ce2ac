"""What `listen` serves."""

import contextlib
import json
import re
import signal
import socket

import pytest
from harness import ROOT
from servers.web import HANG, Reply
from watch import Watched, write_messages

FILE = ("--source", "in.jsonl", "--follow")
MARKUP = '<img src=x onerror="document.title=1">\'&\\'


@pytest.fixture
def troubled(sandbox, receiver):
    """A consumer with markup in its name, a dead letter's key and error, and a throttled key."""
    tenants = [f"dead {MARKUP}\n", f"slow {MARKUP}\n", f"slow {MARKUP}\n"]
    sandbox.write("in.jsonl", "".join(json.dumps({"tenant": tenant, "card": "4111-1111"}) + "\n"
                                      for tenant in tenants))
    refusal = Reply(422, f"no {MARKUP}\nsuch".encode())
    receiver.answer = lambda request: refusal if "dead" in request.json["tenant"] else 200
    weir = Watched(sandbox, *FILE, "--sink", receiver.url, "--name", f"shop {MARKUP}",
                   "--key", "/tenant", "--key-rate", "1/h", "--rate", "50/s")
    weir.wait_until(lambda status: status["acked"] == 1 and status["keys"] and
                    status["dead_letters"] and status["dead_letters"]["oldest"])
    yield weir
    weir.process.stop()


@pytest.mark.asan
@pytest.mark.tsan
def test_the_status_keeps_text_as_text_and_shows_no_body(troubled):
    response = troubled.request("/status")
    assert response.headers["Content-Type"] == "application/json"
    assert "4111" not in response.text
    status = troubled.status()
    assert (status["name"], status["system"]) == (f"shop {MARKUP}", "file")
    assert (status["fetched"], status["rejected"], status["rate_limit"]) == (3, 1, 50)
    assert f"slow {MARKUP}\n" in [key["key"] for key in status["keys"]]
    assert status["dead_letters"]["oldest"][0]["key"] == f"dead {MARKUP}\n"
    assert all(line.startswith("weir: ") for line in troubled.process.stderr.splitlines())

    manual = (ROOT / "docs/operations.md").read_text()
    assert [member for member in status if f"`{member}`" not in manual] == []


@pytest.mark.asan
def test_the_metrics_pass_promtool_and_are_those_of_the_manual(sandbox, troubled):
    text = troubled.request("/metrics").text
    sandbox.run("promtool", "check", "metrics", input=text)
    assert "slow" not in text and "dead <" not in text
    assert re.search(r'^messaging_client_consumed_messages_total\{.*="file".*\} 3$', text, re.M)
    assert re.search(r'^messaging_process_duration_seconds_bucket\{.*le="\+Inf"\} 2$', text, re.M)
    documented = re.findall(r"`((?:weir|messaging)_\w+)`(?=[^\n]* \| )",
                            (ROOT / "docs/monitoring.md").read_text().partition("## The b")[0])
    assert set(re.findall(r"^# TYPE (\w+)", text, re.M)) == set(documented)


def test_only_the_oldest_dead_letters_are_listed(sandbox):
    sandbox.write("in.jsonl", "{}\n" + "not JSON\n" * 25)
    weir = Watched(sandbox, *FILE, "--sink", "exec:true")
    status = weir.wait_until(lambda now: now["dead_letters"] and now["dead_letters"]["more"])
    assert len(status["dead_letters"]["oldest"]) == 20


def test_it_is_read_only_and_a_bare_port_binds_loopback(sandbox):
    write_messages(sandbox, 0)
    weir = Watched(sandbox, *FILE)
    assert weir.request("/status", "POST").status == 405
    assert weir.request("/weir.db").status == 404
    assert weir.request("/healthz?probe=1", "HEAD").status == 200
    assert not re.search(r'(src|href)="(https?:)?//', weir.request("/").text)
    with open("/proc/net/tcp") as table:
        bound = [row[1] for row in map(str.split, table) if row[3] == "0A"]
    assert f"0100007F:{weir.port:04X}" in bound


def test_a_port_that_is_taken_fails_before_any_message(sandbox):
    write_messages(sandbox, 1)
    with socket.create_server(("127.0.0.1", 0)) as other:
        process = sandbox.run("weir", "run", *FILE, "--listen", other.getsockname()[1], status=1)
    assert "Address already in use" in process.stderr and process.stdout == ""


def test_while_it_stops_it_is_healthy_and_not_ready(sandbox, receiver):
    write_messages(sandbox, 1)
    receiver.answer = HANG
    weir = Watched(sandbox, *FILE, "--sink", receiver.url, "--stop-timeout", "1h")
    weir.wait_until(lambda status: status["running"] == 1)
    assert weir.request("/readyz").status == 200
    weir.process.signal(signal.SIGTERM)
    weir.process.wait_until(lambda: weir.request("/readyz").status == 503)
    assert weir.request("/healthz").status == 200


@pytest.mark.asan
def test_slow_and_oversized_requests_delay_no_message(sandbox, receiver):
    path = write_messages(sandbox, 0)
    weir = Watched(sandbox, *FILE, "--sink", receiver.url)
    with contextlib.ExitStack() as clients:
        def send(data):
            client = clients.enter_context(socket.create_connection(("127.0.0.1", weir.port), 60))
            client.sendall(data)
            return client

        def answer(client):
            with contextlib.suppress(ConnectionResetError):
                return client.recv(12)
            return b""

        assert answer(send(b"GET / HTTP/1.1\r\nX: " + b"x" * 40000)) in (b"HTTP/1.1 431", b"")
        huge = b"PUT / HTTP/1.1\r\nHost: a\r\nContent-Length: 9999999999\r\n\r\n"
        assert answer(send(huge)) == b"HTTP/1.1 405"

        stalled = [send(b"GET /status HTTP/1.1\r\nHost: a\r\n") for _ in range(100)]
        with path.open("a") as file:
            file.write("{}\n" * 20)
        weir.process.wait_until(lambda: len(receiver.accepted()) == 20)
        stalled[0].sendall(b"\r\n")
        assert answer(stalled[0]) == b"HTTP/1.1 200"
    assert weir.status()["fetched"] == 20
    weir.process.stop()
