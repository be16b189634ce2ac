"""Application Default Credentials, against loopback mocks of Google's token services."""

import json
import os
import pwd
import time

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from harness import free_port
from servers.google_tokens import EMAIL, pem, private_key
from servers.pubsub import GET, PERMISSIONS, PULL, ScriptedPubsub, refuse, silence
from servers.web import HANG, Authority, Reply, WebServer

KEY_VARIABLE = "GOOGLE_APPLICATION_CREDENTIALS"
ENDPOINT_VARIABLE = "CLOUDSDK_API_ENDPOINT_OVERRIDES_PUBSUB"


@pytest.fixture
def orders(pubsub, google):
    pubsub.longest_pull = 0.1
    return pubsub.subscription()


def check(sandbox, orders, **how):
    return sandbox.run("weir", "check", "--source", orders.source, "--sink", "stdout", **how)


def refusal(sandbox, orders, **how):
    """The one line with which `check` fails."""
    weir = check(sandbox, orders, status=None, **how)
    assert weir.returncode in (1, 2), weir
    (line,) = weir.stderr.splitlines()
    return line


def start(sandbox, orders, *options, **how):
    return sandbox.start("weir", "run", "--source", orders.source, "--sink", "stdout",
                         "--poll-time", "1s", "--log-level", "debug", *options, **how)


def pass_one(weir, orders):
    orders.send("one")
    weir.wait_until(lambda: len(orders) == 0)


@pytest.mark.asan
def test_a_service_accounts_signed_assertion_buys_one_token_for_all_calls(sandbox, google, orders):
    weir = start(sandbox, orders)
    pass_one(weir, orders)
    weir.stop()
    assert [request.status for request in google.requests] == [200]
    assert "ya29" not in weir.stderr and google.expired_uses == 0


@pytest.mark.asan
@pytest.mark.parametrize("variable, folder", [("HOME", ".config/gcloud"), ("CLOUDSDK_CONFIG", ".")])
def test_a_gcloud_user_is_found_and_pays_with_the_quota_project(
        sandbox, pubsub, google, orders, variable, folder):
    sandbox.write(f"me/{folder}/application_default_credentials.json",
                  json.dumps(google.user(quota_project_id="mine")))
    env = {KEY_VARIABLE: None, variable: sandbox.path / "me"}
    check(sandbox, orders, env=env)
    check(sandbox, orders, env=env | {"GOOGLE_CLOUD_QUOTA_PROJECT": "other"})
    assert [call.headers["x-goog-user-project"] for call in pubsub.calls(GET)] == ["mine", "other"]


@pytest.mark.asan
def test_the_metadata_server_is_asked_last_directly_and_more_than_once(sandbox, google, orders):
    google.script(503)
    with WebServer() as proxy:
        env = {"GCE_METADATA_HOST": google.address, "http_proxy": proxy.url}
        check(sandbox, orders, env=env | {KEY_VARIABLE: None})
        check(sandbox, orders, env=env)
        assert not proxy.requests
    assert [request.method for request in google.requests] == ["GET", "GET", "POST"]


def test_without_credentials_the_error_says_how_to_get_some(sandbox, google, orders):
    google.answer = 404
    for env in ({}, {"GCE_METADATA_HOST": google.address}):
        line = refusal(sandbox, orders, env=env | {KEY_VARIABLE: None})
        assert KEY_VARIABLE in line and "gcloud auth application-default login" in line


def test_a_token_is_renewed_before_it_expires(sandbox, google, orders):
    google.life = 6
    weir = start(sandbox, orders)
    weir.wait_until(lambda: len(google.expiries) == 2)
    assert google.requests[1].began < min(google.expiries.values()) - 1.5
    pass_one(weir, orders)
    weir.stop()
    assert google.expired_uses == 0


@pytest.mark.asan
def test_the_old_token_serves_while_its_renewal_fails_or_hangs(sandbox, google, orders):
    google.life = 8
    google.script(google.grant, 500, HANG)
    weir = start(sandbox, orders)
    weir.wait_for_output("using the old one")
    pass_one(weir, orders)
    weir.stop()
    assert len(google.expiries) == 1


@pytest.mark.asan
def test_a_refused_token_is_replaced_unseen(sandbox, google, orders):
    weir = start(sandbox, orders)
    pass_one(weir, orders)
    google.revoke()
    pass_one(weir, orders)
    assert "cannot" not in weir.stop().stderr and len(google.expiries) == 2


def test_a_token_that_expires_during_an_outage_is_replaced(sandbox, pubsub, google, orders):
    google.life = 4
    pubsub.script(PULL, refuse("UNAVAILABLE"))
    pubsub.script(PULL, silence)
    weir = start(sandbox, orders)
    pass_one(weir, orders)
    weir.stop()
    hung, following = pubsub.calls(PULL)[1:3]
    assert google.expiries[hung.headers["authorization"].split()[1]] < time.monotonic()
    assert hung.headers["authorization"] != following.headers["authorization"]


def test_a_key_that_is_revoked_in_mid_run_ends_it(sandbox, google, orders):
    weir = start(sandbox, orders)
    pass_one(weir, orders)
    google.answer = Reply(400, {"error": "invalid_grant"})
    google.revoke()
    assert "invalid_grant" in weir.wait(status=1).stderr


def test_tokens_that_the_service_never_takes_end_the_tries(sandbox, pubsub, google, orders):
    pubsub.always(GET, refuse("UNAUTHENTICATED"))
    assert EMAIL in refusal(sandbox, orders) and len(google.requests) == 3


@pytest.mark.parametrize("reply", [b"<html>", {"access_token": "a\r\nX-Forged: 1"}, {}])
def test_a_reply_without_a_usable_token_is_asked_for_again(sandbox, google, orders, reply):
    google.script(Reply(200, reply))
    check(sandbox, orders)
    assert len(google.requests) == 2 and google.expired_uses == 0


def test_a_refused_grant_names_the_file_and_the_remedy(sandbox, google, orders):
    google.use(google.service_account(private_key=pem(private_key("wrong"))))
    line = refusal(sandbox, orders)
    assert "key.json" in line and "invalid_grant" in line and "clock" in line
    google.use(google.user(refresh_token="stale"))
    assert "application-default login` again" in refusal(sandbox, orders)


def test_the_subscriber_role_alone_passes_check_and_no_role_fails_it(sandbox, pubsub, orders):
    pubsub.always(GET, refuse("PERMISSION_DENIED"))
    check(sandbox, orders)
    pubsub.always(PERMISSIONS, lambda call, serve: {})
    line = refusal(sandbox, orders)
    assert f"{EMAIL} needs pubsub.subscriptions.consume" in line
    assert "roles/pubsub.subscriber" in line and not pubsub.calls(PULL)


def test_a_run_that_may_pull_goes_on_though_it_may_ask_nothing_else(sandbox, pubsub, orders):
    for action in (GET, PERMISSIONS):
        pubsub.always(action, refuse("PERMISSION_DENIED"))
    pass_one(start(sandbox, orders), orders)


def test_a_missing_subscription_is_told_even_if_settings_cannot_be_read(sandbox, pubsub, orders):
    pubsub.always(GET, refuse("PERMISSION_DENIED"))
    pubsub.subscriptions.clear()
    assert f"{orders.name} does not exist" in refusal(sandbox, orders)


def test_a_token_travels_only_under_verified_tls_or_on_this_machine(sandbox, google, orders):
    assert "in the clear" in refusal(sandbox, orders, env={ENDPOINT_VARIABLE: "http://a.invalid"})
    authority = Authority(sandbox)
    with ScriptedPubsub(tls=authority.context()) as secure:
        secure.subscription()
        assert "certificate" in refusal(sandbox, orders, env={ENDPOINT_VARIABLE: secure.url})
        assert not secure.record
        check(sandbox, orders, env={ENDPOINT_VARIABLE: secure.url, "SSL_CERT_FILE": authority.ca})


def test_a_key_file_as_windows_saves_it(sandbox, google, orders):
    text = json.dumps(google.service_account(), indent=2).replace("\\n", "\\r\\n")
    google.use("\ufeff\r\n" + text.replace("\n", "\r\n") + "\r\n\r\n")
    check(sandbox, orders)


@pytest.mark.asan
def test_a_malformed_key_file_is_one_line_that_names_the_cause(sandbox, google, orders):
    good, key = google.service_account, pem(private_key())
    locked = pem(private_key(), serialization.BestAvailableEncryption(b"word"))
    for content, words in [
        ("", "not JSON"), (json.dumps(good())[:900], "not JSON"), (key, "not JSON"),
        (json.dumps(good()).encode("utf-16"), "UTF-16"), (" " * 70_000, "larger than 64KiB"),
        ("[]", '"type" is missing'), ({"installed": {}}, "OAuth client's secret"),
        ({"type": "external_account"}, '"audience" is missing'),
        ({"type": "gdch_service_account"}, '"gdch_service_account" are not supported'),
        ({"type": "impersonated_service_account"}, '"impersonated_service_account" are not'),
        (good(client_email=None), '"client_email" is missing'),
        (google.user(refresh_token=""), '"refresh_token" is missing'),
        (good(private_key=key.replace("\n", "\\n")), "not an RSA key"),
        (good(private_key=locked), "not an RSA key"),
        (good(private_key=pem(ec.generate_private_key(ec.SECP256R1()))), "not an RSA key"),
        (good(token_uri="http://a.invalid/token"), "not an https:// URL"),
        (good(universe_domain="a.invalid"), "universe a.invalid"),
    ]:
        google.use(content)
        line = refusal(sandbox, orders)
        assert words in line and "key.json" in line and KEY_VARIABLE in line
        assert key.splitlines()[1][:20] not in line
    assert not google.requests


def test_the_variable_must_hold_a_path(sandbox, google, orders):
    assert "No such file" in refusal(sandbox, orders, env={KEY_VARIABLE: "none.json"})
    line = refusal(sandbox, orders, env={KEY_VARIABLE: json.dumps(google.service_account())})
    assert "seems to hold a key itself" in line and "PRIVATE" not in line


def test_without_home_the_user_database_says_where_it_is(sandbox, google, orders):
    path = sandbox.write("me/application_default_credentials.json", json.dumps(google.user()))
    from_home = os.path.relpath(path.parent, os.path.realpath(pwd.getpwuid(os.getuid()).pw_dir))
    check(sandbox, orders,
          env={KEY_VARIABLE: None, "HOME": None, "CLOUDSDK_CONFIG": f"~/{from_home}"})


def test_a_folder_in_place_of_gclouds_file_is_no_file(sandbox, google, orders):
    (sandbox.home / ".config/gcloud/application_default_credentials.json").mkdir(parents=True)
    check(sandbox, orders, env={KEY_VARIABLE: None, "GCE_METADATA_HOST": google.address})


@pytest.mark.parametrize("name", ["GOOGLE_CLOUD_UNIVERSE_DOMAIN", "CLOUDSDK_CORE_UNIVERSE_DOMAIN"])
def test_another_universe_is_refused_before_any_request(sandbox, google, orders, name):
    assert f"{name}: the universe a.invalid" in refusal(sandbox, orders, env={name: "a.invalid"})
    assert not google.requests
    check(sandbox, orders, env={name: "googleapis.com"})


DISABLED = ("Cloud Pub/Sub API has not been used in project 123456789012 before or it is disabled. "
            "Enable it by visiting https://console.developers.google.com/apis/api/pubsub.googleapis"
            ".com/overview?project=123456789012 then retry. If you enabled this API recently, wait "
            "a few minutes for the action to propagate to our systems and retry")


@pytest.mark.parametrize("reason, message, remedy", [
    ("SERVICE_DISABLED", DISABLED, ""),
    ("ACCESS_TOKEN_SCOPE_INSUFFICIENT", "Insufficient authentication scopes", "cloud-platform"),
    ("USER_PROJECT_DENIED", "Caller may not use project mine. " * 10 + "Grant it a role",
     "GOOGLE_CLOUD_QUOTA_PROJECT"),
], ids=["disabled", "scope", "quota"])
def test_a_denial_that_no_role_would_mend_gives_googles_reason_whole(
        sandbox, pubsub, orders, reason, message, remedy):
    for action in (GET, PERMISSIONS, PULL):
        pubsub.always(action, refuse("PERMISSION_DENIED", message + ".", reason))
    for said in (refusal(sandbox, orders), start(sandbox, orders).wait(1).stderr):
        assert message in said and remedy in said and "roles/pubsub" not in said


def test_the_metadata_servers_own_reason_is_quoted(sandbox, google, orders):
    reason = "Unable to generate access token; IAM returned 403 Forbidden: Permission denied"
    google.answer = Reply(403, reason.encode())
    assert reason in refusal(sandbox, orders,
                             env={KEY_VARIABLE: None, "GCE_METADATA_HOST": google.address})


@pytest.mark.asan
@pytest.mark.tsan
def test_a_key_file_that_is_rotated_is_read_again(sandbox, google, orders):
    weir = start(sandbox, orders)
    pass_one(weir, orders)
    google.use("{")  # caught in the middle of the rewrite
    google.revoke()
    pass_one(weir, orders)
    google.use(google.service_account(private_key=pem(private_key("next"))))
    google.key = private_key("next")
    google.revoke()
    pass_one(weir, orders)
    assert "cannot" not in weir.stop().stderr


@pytest.mark.parametrize("reply", [{"error": "internal_failure"}, {"error": "server_error"},
                                   {"error": "x", "error_description": "internal_failure"}])
def test_a_token_services_own_failure_is_tried_again(sandbox, google, orders, reply):
    google.script(Reply(400, reply))
    check(sandbox, orders)


def test_a_metadata_server_that_starts_late_and_answers_slowly_is_waited_for(
        sandbox, google, orders):
    port = free_port()
    env = {KEY_VARIABLE: None, "GCE_METADATA_HOST": f"127.0.0.1:{port}"}
    weir, stopped = start(sandbox, orders, env=env), start(sandbox, orders, env=env)
    impatient = start(sandbox, orders, "--max-outage", "1s", env=env)
    time.sleep(4)  # longer than the tries that another fault gets
    weir.wait_for_output("waiting for it")
    stopped.stop(status=None, timeout=20)
    assert "from the metadata server" in impatient.wait(1).stderr
    with WebServer(port) as metadata:
        metadata.answer = lambda request: time.sleep(3.5) or google.grant(request)
        pass_one(weir, orders)
        assert len(metadata.requests) == 1
