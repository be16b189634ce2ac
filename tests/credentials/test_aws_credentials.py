"""Credentials, regions and endpoints, found as AWS's own tools find them."""

import json
import os
import pwd
import time

import pytest

from harness import free_port
from servers.sqs import RECEIVE, ScriptedSqs, refuse
from servers.web import HANG, Authority, Reply, WebServer

ROLE = "arn:aws:iam::123456789012:role/"
RUN = ["weir", "run", "--source", "sqs:orders", "--sink", "stdout", "--poll-time", "1s"]


@pytest.fixture
def queue(sqs):
    return sqs.queue("orders")


@pytest.fixture
def check(sandbox, identity, queue):
    """Runs `weir check`, and returns what it said."""

    def run(status=0, source="sqs:orders", **env):
        process = sandbox.run("weir", "check", "--source", source, "--sink", "stdout",
                              "--log-level", "debug", status=status, env=env)
        return process.stderr

    return run


def save(sandbox, name, text):
    path = sandbox.home / ".aws" / name
    path.parent.mkdir(exist_ok=True)
    path.with_suffix(".new").write_bytes(text.encode())
    path.with_suffix(".new").replace(path)


def variables(key):
    return {"AWS_ACCESS_KEY_ID": key.id, "AWS_SECRET_ACCESS_KEY": key.secret,
            "AWS_SESSION_TOKEN": key.token}


def passes(process, queue, body):
    queue.send(body)
    process.wait_until(lambda: body in queue.deleted, f"{body} to be deleted")


def test_each_provider_gives_way_to_the_one_before_it(sandbox, identity, check):
    def owner():
        check()
        return identity.signers[-1].owner

    assert owner() == "instance"
    sandbox.env["AWS_CONTAINER_CREDENTIALS_FULL_URI"] = f"{identity.url}/container"
    assert owner() == "container"
    save(sandbox, "config", "[default]\n" + identity.issue("config", temporary=False).lines())
    assert owner() == "config"
    save(sandbox, "credentials", "[default]\n" + identity.issue("file").lines())
    assert owner() == "file"
    sandbox.env["AWS_WEB_IDENTITY_TOKEN_FILE"] = sandbox.write("token", "hush.jwt")
    sandbox.env["AWS_ROLE_ARN"] = ROLE + "pod"
    assert owner() == "pod"
    save(sandbox, "config", f"[default]\nrole_arn = {ROLE}own\nsource_profile = default\n")
    assert owner() == "own"
    sandbox.env.update(variables(identity.issue("environment")))
    assert owner() == "environment"


def test_a_profile_saved_on_windows_gives_its_key_and_region(sandbox, identity, check):
    lines = identity.issue("ci").lines().replace("aws_access_key_id", "AWS_ACCESS_KEY_ID")
    save(sandbox, "credentials", f"\ufeff[ci]\n\n{lines}".replace("\n", "\r\n"))
    save(sandbox, "config", "\ufeff[profile ci] # ours\r\nregion = eu-west-1 ; Ireland")
    check(AWS_PROFILE="ci", AWS_REGION=None)
    assert (identity.owners(), identity.regions) == ({"ci"}, {"eu-west-1"})


@pytest.mark.asan
def test_roles_are_assumed_one_through_another(sandbox, identity, check):
    save(sandbox, "config", f"""
        [profile outer]
        role_arn = {ROLE}outer
        source_profile = inner
        external_id = a&b=c
        role_session_name = me@example
        duration_seconds = 900
        [profile inner]
        role_arn = {ROLE}inner
        credential_source = Ec2InstanceMetadata
    """)
    check(AWS_PROFILE="outer")
    inner, outer = identity.assumed
    assert (inner["by"], outer["by"], identity.owners()) == ("instance", "inner", {"outer"})
    given = outer["ExternalId"], outer["RoleSessionName"], outer["DurationSeconds"]
    assert given == ("a&b=c", "me@example", "900")


@pytest.mark.asan
def test_a_credential_process_may_have_arguments_and_leave_an_agent_behind(
    sandbox, identity, check
):
    sandbox.write("my keys.json", json.dumps({"Version": 1, **identity.issue("tool").fields(
        "SessionToken")}))
    sandbox.write("tool", '#!/bin/sh\ncat "$1"\n(while [ -e "$1" ]; do sleep 0.1; done) &\n', True)
    save(sandbox, "config", '[default]\ncredential_process = ./tool "my keys.json"\n')
    check()
    assert identity.owners() == {"tool"}


def test_a_container_is_asked_with_its_token_again_and_past_any_proxy(sandbox, identity, check):
    identity.script(503)
    check(AWS_CONTAINER_CREDENTIALS_FULL_URI=f"{identity.url}/container",
          AWS_CONTAINER_AUTHORIZATION_TOKEN="unused",
          AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE=sandbox.write("token", "hush\n"),
          AWS_ENDPOINT_URL=sandbox.env["AWS_ENDPOINT_URL"].replace("127.0.0.1", "localhost"),
          http_proxy=f"http://127.0.0.1:{free_port()}", no_proxy="localhost")
    assert [request.headers["authorization"] for request in identity.requests] == ["hush"] * 2


@pytest.mark.asan
@pytest.mark.parametrize("config, said", [
    ("[profile other]", 'AWS_PROFILE: there is no profile "ci"'),
    ("[profile ci]\nhush", "config:2: expected [a section] or key = value"),
    ("[profile ci]\naws_access_key_id = A", 'profile "ci" lack a secret access key'),
    ("[profile ci]\nsso_session = corp", "aws configure export-credentials --profile ci"),
    (f"[profile ci]\nrole_arn = {ROLE}a\nsource_profile = b\n[profile b]\nsso_start_url = x",
     '"b" uses SSO'),
    (f"[profile ci]\nrole_arn = {ROLE}a\nsource_profile = b\n[profile b]\nsso_session = x",
     "export-credentials --profile ci"),
    (f"[profile ci]\nrole_arn = {ROLE}a\nsource_profile = b\n[profile b]\nrole_arn = {ROLE}b\n"
     "mfa_serial = x", "export-credentials --profile ci"),
    (f"[profile ci]\nrole_arn = {ROLE}a\nsource_profile = ci\nmfa_serial = x", "an MFA code"),
    (f"[profile ci]\nrole_arn = {ROLE}a", "needs a source_profile"),
    (f"[profile ci]\nrole_arn = {ROLE}a\nsource_profile = ci", "leads in a circle"),
    (f"[profile ci]\nrole_arn = {ROLE}a\nsource_profile = b", "its source, b, has no credentials"),
    (f"[profile ci]\nrole_arn = {ROLE}a\nweb_identity_token_file = gone", "cannot open gone"),
    (f"[profile ci]\nrole_arn = {ROLE}forbidden\ncredential_source = Ec2InstanceMetadata",
     "must allow sts:AssumeRole"),
    ("[profile ci]\ncredential_process = echo hush; echo locked >&2; exit 4", "status 4: locked"),
    ("[profile ci]\ncredential_process = echo hush", "are not JSON"),
    ("[profile ci]\ncredential_process = echo '{\"Version\": 2}'", "a Version other than 1"),
    ("[profile ci]\ncredential_process = yes", "printed more than 1"),
])
def test_a_profile_that_cannot_work_says_why(sandbox, sqs, check, config, said):
    save(sandbox, "config", config)
    assert said in check(status=None, AWS_PROFILE="ci")
    assert sandbox.processes[-1].returncode in (1, 2) and not sqs.record


def test_with_no_credentials_anywhere_the_ways_to_give_them_are_named(identity, check):
    advice = "set AWS_PROFILE, or AWS_ACCESS_KEY_ID"
    assert advice in check(1, AWS_EC2_METADATA_DISABLED="TRUE") and not identity.requests
    assert advice in check(1, AWS_EC2_METADATA_SERVICE_ENDPOINT=f"http://127.0.0.1:{free_port()}")
    identity.script(Reply(200, b"pass"), 404)  # an instance without a role
    assert advice in check(1)


def test_a_containers_token_is_not_sent_in_the_clear_to_another_host(identity, check):
    # A name under .invalid never resolves, so even a broken guard would reach nothing.
    said = check(None, AWS_CONTAINER_CREDENTIALS_FULL_URI="http://agent.invalid/container")
    assert "must be an https:// URL" in said


def test_a_wrong_secret_is_one_line_that_says_where_it_came_from(identity, check):
    said = check(1, **variables(identity.issue("me")) | {"AWS_SECRET_ACCESS_KEY": "wrong"})
    assert "credentials from the environment were refused" in said.splitlines()[-1]


@pytest.mark.asan
@pytest.mark.tsan
def test_credentials_are_replaced_before_any_call_meets_their_end(sandbox, sqs, identity, queue):
    identity.lifetime = 5
    weir = sandbox.start(*RUN, env={"AWS_WEB_IDENTITY_TOKEN_FILE": sandbox.write("jwt", "a+1\n"),
                                    "AWS_ROLE_ARN": ROLE + "pod"})
    passes(weir, queue, "before")
    sandbox.write("jwt", "b+2\n")
    weir.wait_until(lambda: identity.signers[-1].id != "AKID0", "a call with a newer key")
    passes(weir, queue, "after")
    weir.stop()
    tokens = [form["WebIdentityToken"] for form in identity.assumed]
    assert (tokens[0], tokens[-1]) == ("a+1", "b+2")
    assert all(call.status == 200 for call in sqs.record)


@pytest.mark.tsan
def test_a_provider_that_hangs_holds_up_neither_messages_nor_a_stop(sandbox, identity, queue):
    identity.lifetime = 2
    uri = f"{identity.url}/container"
    identity.script(identity.answer)
    identity.answer = HANG
    weir = sandbox.start(*RUN, env={"AWS_CONTAINER_CREDENTIALS_FULL_URI": uri})
    weir.wait_until(lambda: identity.keys, "the first key")
    identity.keys["AKID0"].expires = float("inf")
    weir.wait_until(lambda: len(identity.requests) > 1, "a refresh")
    passes(weir, queue, "meanwhile")
    assert "cannot refresh" not in weir.stop().stderr  # it was abandoned, and not waited for


@pytest.mark.asan
def test_a_file_that_an_agent_rewrites_late_is_waited_for(sandbox, identity, queue):
    first = identity.issue("first")
    save(sandbox, "credentials", "[default]\n" + first.lines())
    weir = sandbox.start(*RUN)
    passes(weir, queue, "before")
    first.expires = 0
    weir.wait_for_output("have expired")
    save(sandbox, "credentials", "")
    weir.wait_for_output("cannot refresh")
    save(sandbox, "credentials", "[default]\n" + identity.issue("second").lines())
    passes(weir, queue, "after")
    weir.stop()
    assert identity.owners() == {"first", "second"}  # and never the instance's role


def test_expired_credentials_in_the_environment_end_the_run(sandbox, identity, queue):
    key = identity.issue("me")
    weir = sandbox.start(*RUN, env=variables(key))
    passes(weir, queue, "before")
    key.expires = 0
    assert "from the environment have expired" in weir.wait(1).stderr


@pytest.mark.parametrize("offset", [-3600, 3600])
def test_a_wrong_clock_is_made_up_for(sandbox, sqs, identity, check, offset):
    sqs.clock_offset = identity.clock_offset = offset
    key = identity.issue("me")
    assert "clock is 3" in check(**variables(key))
    assert [call.status for call in sqs.record].count(403) == 1
    save(sandbox, "config", f"[default]\nrole_arn = {ROLE}a\nsource_profile = default\n")
    save(sandbox, "credentials", "[default]\n" + key.lines())
    check()
    assert identity.signers[-1].owner == "a"


def test_a_queues_url_or_arn_brings_its_own_endpoint_or_region(sqs, identity, queue, check):
    check(source=f"sqs:{queue.url}", AWS_ENDPOINT_URL=None)
    check(source="sqs:arn:aws:sqs:eu-north-1:210987654321:orders",
          AWS_ENDPOINT_URL=f"{sqs.url}/a%20prefix/")
    assert identity.regions == {"us-east-1", "eu-north-1"}
    (lookup,) = sqs.calls("GetQueueUrl")
    assert lookup.request["QueueOwnerAWSAccountId"] == "210987654321"
    assert "set AWS_REGION" in check(None, AWS_REGION=None)
    assert "must be a URL such as" in check(None, AWS_ENDPOINT_URL="localhost:4566")


def test_calls_go_through_the_proxy(sandbox, sqs, queue):
    sandbox.run("weir", "check", "--source", "sqs:orders", "--sink", "stdout",
                env={"AWS_ENDPOINT_URL": "http://sqs.invalid", "http_proxy": sqs.url})
    assert {call.target for call in sqs.record} == {"http://sqs.invalid/"}


def test_a_private_ca_is_trusted_only_when_it_is_named(sandbox):
    authority = Authority(sandbox)
    with ScriptedSqs(tls=authority.context()) as sqs:
        queue = sqs.queue("orders")
        assert "AWS_CA_BUNDLE" in sandbox.run(*RUN, env=sqs.env, status=1).stderr
        assert not sqs.record
        weir = sandbox.start(*RUN, env=sqs.env | {"AWS_CA_BUNDLE": authority.ca})
        passes(weir, queue, "private")
        weir.stop()
        assert weir.stdout == "private\n"


def test_a_proxy_may_have_its_certificate_from_the_private_ca(sandbox):
    authority = Authority(sandbox)
    with ScriptedSqs(tls=authority.context()) as proxy:
        proxy.queue("orders")
        sandbox.run("weir", "check", "--source", "sqs:orders", "--sink", "stdout", env=proxy.env | {
            "AWS_ENDPOINT_URL": "http://sqs.invalid", "http_proxy": proxy.url,
            "AWS_CA_BUNDLE": authority.ca})
        assert {call.target for call in proxy.record} == {"http://sqs.invalid/"}


def test_loopback_endpoints_are_reached_past_any_proxy(sandbox, identity, check):
    check(AWS_WEB_IDENTITY_TOKEN_FILE=sandbox.write("token", "hush.jwt"), AWS_ROLE_ARN=ROLE + "pod",
          http_proxy=f"http://127.0.0.1:{free_port()}")
    assert identity.owners() == {"pod"}


def test_without_home_the_user_database_says_where_it_is(sandbox, identity, check):
    path = sandbox.write("keys", "[default]\n" + identity.issue("file").lines())
    from_home = os.path.relpath(path, os.path.realpath(pwd.getpwuid(os.getuid()).pw_dir))
    check(HOME=None, AWS_CONFIG_FILE="/dev/null", AWS_SHARED_CREDENTIALS_FILE=f"~/{from_home}")
    assert identity.owners() == {"file"}


def test_a_folder_in_place_of_a_shared_file_is_no_file(sandbox, identity, check):
    (sandbox.home / ".aws/credentials").mkdir(parents=True)
    check()
    assert identity.owners() == {"instance"}


DENY = (f"User: arn:aws:sts::123456789012:assumed-role/{'r' * 64}/{'s' * 40} is not authorized to "
        "perform: sqs:receivemessage on resource: arn:aws:sqs:us-east-1:123456789012:orders with "
        "an explicit deny in a service control policy")


def test_an_explicit_deny_is_quoted_whole_with_no_advice_to_allow(sandbox, sqs, identity, check):
    sqs.always(RECEIVE, refuse("AccessDenied", 403, DENY))
    said = check(1)
    assert DENY in said and "allow" not in said
    identity.script(Reply(403, f"<Code>AccessDenied</Code><Message>{DENY}</Message>".encode()))
    said = check(1, AWS_WEB_IDENTITY_TOKEN_FILE=sandbox.write("jwt", "a"), AWS_ROLE_ARN=ROLE + "a")
    assert DENY in said and "allow" not in said


@pytest.mark.asan
def test_an_agents_own_reason_is_quoted_but_not_its_token(identity, check):
    reason = "(AccessDeniedException): Unauthorized Exception! EKS does not have permissions"
    container = {"AWS_CONTAINER_CREDENTIALS_FULL_URI": f"{identity.url}/container",
                 "AWS_CONTAINER_AUTHORIZATION_TOKEN": "hush"}
    identity.script(Reply(400, reason.encode()), Reply(400, b"Bad token hush"))
    assert f"HTTP status 400: {reason}" in check(1, **container)
    assert "HTTP status 400" in check(1, **container)
    identity.script(identity.answer, identity.answer, Reply(200, {
        "Code": "AssumeRoleUnauthorizedAccess", "Message": "EC2 cannot assume the role web."}))
    assert "AssumeRoleUnauthorizedAccess: EC2 cannot assume the role web." in check(1)


def test_a_containers_agent_that_starts_late_is_waited_for(sandbox, identity, queue):
    port = free_port()
    weir = sandbox.start(*RUN, env={
        "AWS_CONTAINER_CREDENTIALS_FULL_URI": f"http://127.0.0.1:{port}/container"})
    time.sleep(1.5)  # longer than the tries that an error gets
    with WebServer(port) as agent:
        agent.answer = identity.answer
        passes(weir, queue, "one")
