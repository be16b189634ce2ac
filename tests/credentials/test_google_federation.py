"""Google's external accounts, against loopback mocks of the services that they use."""

import base64
import json

import pytest

from harness import free_port
from servers.google_federation import IMPERSONATE
from servers.google_tokens import EMAIL
from servers.pubsub import GET, PERMISSIONS, refuse
from servers.web import HANG, Reply

AS_JSON = {"format": {"type": "json", "subject_token_field_name": "value"}}
FILE = {"file": "token"}


@pytest.fixture
def orders(sandbox, pubsub, federation):
    sandbox.write("token", federation.subject)
    pubsub.longest_pull = 0.1
    return pubsub.subscription()


@pytest.fixture
def check(sandbox, google, orders):
    """Runs `weir check` with that file, and returns what it said."""

    def run(account, status=0, **env):
        google.use(account)
        return sandbox.run("weir", "check", "--source", orders.source, "--sink", "stdout",
                           "--log-level", "debug", status=status, env=env).stderr

    return run


def start(sandbox, orders):
    return sandbox.start("weir", "run", "--source", orders.source, "--sink", "stdout")


def pass_one(weir, orders):
    orders.send("one")
    weir.wait_until(lambda: len(orders) == 0)


def at(federation, path, secret="hush"):
    return {"url": federation.url + path, "headers": {"Authorization": f"Bearer {secret}"}}


@pytest.mark.asan
@pytest.mark.parametrize("impersonate", [False, True])
def test_each_source_of_a_subject_token_buys_an_access_token(
        sandbox, google, federation, check, impersonate):
    sandbox.write("saved", f"\ufeff{federation.subject}\r\n")
    sandbox.write("saved.json", json.dumps({"value": federation.subject}))
    sources = [FILE, {"file": "saved", "format": {"type": "text"}},
               {"file": "saved.json"} | AS_JSON,
               at(federation, "/text?key=hush"), at(federation, "/json") | AS_JSON]
    for source in sources:
        check(federation.account(source, impersonate), http_proxy=f"http://127.0.0.1:{free_port()}")
    assert len(federation.exchanges) == len(google.expiries) == len(sources)
    assert google.expired_uses == 0


def test_the_files_other_members_reach_the_services(federation, check):
    check(federation.account(FILE, workforce_pool_user_project="mine"))
    assert json.loads(federation.exchanges[-1]["options"]) == {"userProject": "mine"}
    check(federation.account(FILE, True, client_id="id", client_secret="word", quota_project_id="q",
                             workforce_pool_user_project="mine",
                             service_account_impersonation={"token_lifetime_seconds": 2800}))
    exchange, impersonation = federation.requests[-2:]
    assert exchange.headers["authorization"] == "Basic " + base64.b64encode(b"id:word").decode()
    assert "options" not in federation.exchanges[-1]
    assert impersonation.json["lifetime"] == "2800s"
    assert impersonation.headers["x-goog-user-project"] == "q"


@pytest.mark.asan
@pytest.mark.tsan
def test_a_subject_token_that_the_platform_replaces_is_read_again(
        sandbox, google, federation, orders):
    google.use(federation.account(FILE, True))
    weir = start(sandbox, orders)
    pass_one(weir, orders)
    (sandbox.path / "token").unlink()
    google.revoke()
    weir.wait_for_output("cannot open token")
    federation.subject = "hush.next"
    sandbox.write("token.new", federation.subject).replace(sandbox.path / "token")
    pass_one(weir, orders)
    weir.stop()


def test_an_impersonated_token_is_renewed_by_the_servers_clock(sandbox, google, federation, orders):
    google.life = 2
    federation.clock_offset = 7200
    pubsub_guard, orders.server.guard = orders.server.guard, None  # no refusal prompts it
    google.use(federation.account(FILE, True))
    weir = start(sandbox, orders)
    weir.wait_until(lambda: len(google.expiries) >= 2)
    orders.server.guard = pubsub_guard
    pass_one(weir, orders)


@pytest.mark.tsan
def test_a_provider_that_hangs_does_not_hold_up_a_stop(sandbox, google, federation, orders):
    google.use(federation.account(at(federation, "/text")))
    weir = sandbox.start("weir", "run", "--source", orders.source, "--sink", "stdout",
                         "--stop-timeout", "100ms")
    pass_one(weir, orders)
    federation.answer = HANG
    google.revoke()
    weir.wait_until(lambda: len(federation.requests) > 2)
    assert "timed out" not in weir.stop(status=None).stderr


def test_a_short_fault_at_any_step_is_outlasted(federation, check):
    route = federation.route
    federation.script(503, route, 503, route, route, Reply(200, {}))
    check(federation.account(at(federation, "/text"), True))
    assert [request.target for request in federation.requests].count(IMPERSONATE) == 2


@pytest.mark.asan
def test_each_step_that_is_refused_says_what_to_mend(sandbox, pubsub, federation, check):
    said = check(federation.account(at(federation, "/text?key=hush", "hushed")), 1)
    assert "its credential_source failed: HTTP 401" in said
    sandbox.write("stale", "hush.stale")
    said = check(federation.account({"file": "stale"}), 1)
    assert "invalid_grant: Token is stale; check that the pool's provider" in said
    denial = "Permission 'iam.serviceAccounts.getAccessToken' denied on resource"
    federation.script(federation.route, Reply(403, {"error": {"message": denial}}))
    said = check(federation.account(FILE, True), 1)
    assert all(words in said for words in (EMAIL, denial, "roles/iam.workloadIdentityUser"))
    pubsub.always(GET, refuse("PERMISSION_DENIED"))
    pubsub.always(PERMISSIONS, lambda call, serve: {})
    assert f"{EMAIL} needs pubsub.subscriptions.consume" in check(federation.account(FILE, True), 1)


def test_a_source_without_a_token_is_named(federation, check):
    assert 'not JSON with a string "value"' in check(federation.account(FILE | AS_JSON), 1)
    assert not federation.requests


@pytest.mark.asan
def test_a_file_that_cannot_work_says_what_to_do(sandbox, federation, check):
    account, anew = federation.account, "--credential-source-file"
    for content, *words in [
        (account({"environment_id": "aws1", "url": federation.url}), "AWS's own", "EKS", anew),
        (account({"executable": {"command": "touch ran"}}), "write its token to a file", anew),
        (account({"certificate": {"use_default_certificate_config": True}}), "X.509", anew),
        (account({}), 'either "file" or "url"'),
        (account(FILE | {"url": federation.url}), 'either "file" or "url"'),
        (account({"url": "file:///hush"}), "must start with http"),
        (account(FILE | {"format": {"type": "xml"}}), "neither text nor json"),
        (account(FILE | {"format": {"type": "json"}}), '"subject_token_field_name" is missing'),
        (account(FILE, subject_token_type=None), '"subject_token_type" is missing'),
        (account(FILE, token_url="http://a.invalid/"), '"token_url" is not an https:// URL'),
        (account(FILE, service_account_impersonation_url="http://a.invalid/"), "not an https://"),
        (account(FILE, True, service_account_impersonation={"token_lifetime_seconds": "1h"}),
         "from 1 to 43200"),
        (account(FILE, universe_domain="a.invalid"), "universe a.invalid"),
    ]:
        said = check(content, None)
        assert sandbox.processes[-1].returncode in (1, 2)
        assert all(word in said for word in (*words, "key.json", "create-cred-config")), said
    assert not federation.requests and not (sandbox.path / "ran").exists()
