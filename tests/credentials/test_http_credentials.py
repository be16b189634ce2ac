"""The HTTP sink's credentials: OAuth2, SigV4, Google's ID tokens and client certificates."""

import base64
import email.utils
import functools
import json
import re
import ssl
import time
import urllib.parse
import urllib.request
from pathlib import Path

import jwt
import pytest
from botocore.auth import S3SigV4Auth, SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from manual import run_examples
from posting import Posting
from servers.aws_identity import AUTHORIZATION, Identity
from servers.google_federation import FEDERATED, IMPERSONATE, Federation
from servers.google_tokens import EMAIL, Tokens, private_key
from servers.sqs import Refusal
from servers.web import Authority, Reply, WebServer

PAGE = "docs/http-credentials.md"
SECRET = "hush+a%2Fb c:&=hush"


@pytest.fixture
def posting(sandbox, receiver):
    job = Posting(sandbox, receiver, "--backoff", "10ms..20ms", "--log-level", "debug")
    job.write(1)
    yield job
    for process in sandbox.processes:
        assert "hush" not in process.stderr + process.stdout


def oauth2(url, client="orders", secret=SECRET):
    return ("--oauth2-token-url", f"{url}/token", "--oauth2-client-id", client,
            "--oauth2-client-secret", secret)


def form_of(request):
    return dict(urllib.parse.parse_qsl(request.body.decode(), strict_parsing=True))


def bearer(request):
    return request.headers["authorization"].removeprefix("Bearer ")


class OidcProvider:
    def __init__(self, sandbox):
        clients = [{"client_id": name, "client_secret": SECRET, "token_endpoint_auth_method": how}
                   for name, how in [("orders", "client_secret_basic"),
                                     ("api", "client_secret_post")]]
        script = Path(__file__).parent.parent / "servers/oidc_provider.mjs"
        self.process = sandbox.start(*sandbox.node(script), json.dumps(clients))
        self.url = self.process.wait_for_output(r"^(http://\S+)\n")[1]

    def ask(self, path, client, token):
        form = urllib.parse.urlencode(dict(client_id=client, client_secret=SECRET, token=token))
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"{self.url}/token/{path}", form.encode()) as reply:
            return json.loads(reply.read() or "{}")

    @property
    def issued(self):
        return self.process.stdout.count("issued\n")


@pytest.mark.asan
@pytest.mark.tsan
def test_a_real_servers_token_is_renewed_once_for_all_when_it_is_revoked(
        sandbox, receiver, posting):
    provider = OidcProvider(sandbox)
    revoked = set()

    @functools.cache
    def scope_of(token):
        return provider.ask("introspection", "api", token).get("scope")

    def answer(request):
        token = bearer(request)
        if request.json["n"] == 50 and not revoked:
            revoked.add(token)
        return 200 if token not in revoked and scope_of(token) == "orders.write" else 401

    receiver.answer = answer
    posting.write(100)
    weir = posting.run(*oauth2(provider.url), "--oauth2-scope", "orders.write", "--attempts", 1)
    posting.assert_each_once(100)
    assert provider.issued == 2 and 401 in {request.status for request in receiver.requests}
    assert {request.headers["weir-attempt"] for request in receiver.requests} == {"1"}
    assert not any(bearer(request) in weir.stderr for request in receiver.requests)

    wrong = posting.run(*oauth2(provider.url, secret="hush-wrong"), "--name", "wrong", status=1)
    assert "invalid_client" in wrong.stderr and "check the oauth2 options" in wrong.stderr
    assert len(posting.accepted()) == 100

    sandbox.env["CLIENT_SECRET"] = SECRET
    receiver.answer = lambda request: 200 if scope_of(bearer(request)) else 401
    run_examples(sandbox, PAGE, "OAuth2", {"https://login.example/oauth": provider.url,
                                           "https://api.example": receiver.url})
    assert len(receiver.accepted()) == 101


def basic(pair):
    return "Basic " + base64.b64encode(pair.encode()).decode()


def test_token_services_that_bend_the_standard_give_tokens_too(sandbox, receiver, posting):
    token = {"access_token": "hush/1+=", "token_type": "BearerToken"}
    unknown = Reply(401, {"error": "invalid_client"})

    def only_in_form(request):
        given = "authorization" not in request.headers and form_of(request)["client_secret"]
        return Reply(200, token if given == SECRET else {"ok": False, "error": "bad_secret"})

    def undecoded(request):
        right = request.headers.get("authorization") == basic(f"orders:{SECRET}")
        return Reply(200, token) if right else unknown

    with WebServer() as service:
        for n, service.answer in enumerate([
                only_in_form, undecoded, Reply(200, token | {"expires_in": "3600"}),
                Reply(201, token | {"expires_in": 0}), Reply(200, token | {"expires_in": 1e30}),
                Reply(200, b"\xef\xbb\xbf" + json.dumps(token).encode()),
                Reply(200, urllib.parse.urlencode(token).encode())]):
            posting.run(*oauth2(service.url), "--name", n)
            assert bearer(receiver.requests[n]) == token["access_token"]
        assert len(service.requests) == 2 + 3 + 5

        sandbox.env["WEIR_OAUTH2_PARAM"] = "grant_type=account_credentials\nresource=a"
        posting.run("--oauth2-token-url", service.url, "--oauth2-client-id", "me",
                    "--oauth2-param", "resource=b&c", "--name", "fields")
        assert service.requests[-1].body == (
            b"grant_type=account_credentials&resource=a&resource=b%26c&client_id=me")

        service.answer = lambda request: Reply(400, {
            "error": "invalid_scope", "refresh_token": "hush",
            "error_description": f"{SECRET} {request.headers.get('authorization')}"})
        said = posting.run(*oauth2(service.url), "--name", "echo", status=1).stderr
        assert "HTTP 400 invalid_scope" in said and "b3JkZXJz" not in said


def test_a_token_is_replaced_before_it_expires_and_its_service_is_waited_for(receiver, posting):
    with WebServer() as service:
        service.script(503, Reply(400, {"error": "temporarily_unavailable"}))
        service.answer = lambda _: Reply(200, {"access_token": f"hush{len(service.requests)}",
                                               "expires_in": "1"})
        weir = posting.start(*oauth2(service.url), "--attempts", 1, "--follow")
        weir.wait_until(lambda: len(service.requests) >= 5, "two renewals with nothing to send")
        posting.wait_for_accepted(weir, 1)
        weir.stop()
    assert [request.status for request in receiver.requests] == [200]


def test_refusals_that_new_tokens_do_not_mend_buy_few_tokens(receiver, posting):
    posting.write(200)
    with WebServer() as service:
        service.answer = lambda _: Reply(200, {"access_token": f"hush{len(service.requests)}"})
        receiver.answer = lambda request: Reply(401, f"{bearer(request)} is no good".encode())
        began = time.monotonic()
        said = posting.run(*oauth2(service.url), "--max-outage", "1s", status=1).stderr
        assert "HTTP 401" in said and posting.listed("dead") == []

        posting.answer(lambda message: 401 if message["n"] % 10 == 0 else 200)
        posting.run(*oauth2(service.url), "--outage-after", "never", status=3)
        assert posting.listed("dead") == list(range(10, 201, 10))
        assert len(service.requests) <= 12 + 4 * (time.monotonic() - began)


def check_signature(request, service, key):
    given = AUTHORIZATION.fullmatch(request.headers["authorization"].replace("execute-", "execute"))
    names = given["names"].split(";")
    assert {"host", *(name for name in request.headers if name.startswith("x-amz-"))} <= set(names)
    copy = AWSRequest(request.method, f"http://{request.headers['host']}{request.target}",
                      {name: request.headers[name] for name in names}, request.body)
    copy.context["timestamp"] = request.headers["x-amz-date"]
    signer = (S3SigV4Auth if service == "s3" else SigV4Auth)(key, service, "eu-west-1")
    canonical = signer.canonical_request(copy)
    assert given["signature"] == signer.signature(signer.string_to_sign(copy, canonical), copy)


AWKWARD = ["", "/", "?a=1", "//a//b//", "/a/./b/../c/", "/a/..", "/a%20b/%2F/%2f/%7e", "/100%",
           "/café/日本", "/a+b=c,d:e@f;g!h$i&j'(k)*", "/[x]|^", "/a?b=2&a=2&a=10&A=1&a-b=1&a=",
           "/a?flag&&x=", "/?q=a+b%20c%2B&r=%7e%2f/:,=*&café=é", "/a?", "/a?b=1#c"]


@pytest.mark.parametrize("service", ["execute-api", "s3"])
def test_signatures_agree_with_botocore_on_awkward_paths_and_queries(
        sandbox, receiver, posting, service):
    key = Credentials("AKID", "hush/key", "hush+token==")
    sandbox.env.update(AWS_ACCESS_KEY_ID=key.access_key, AWS_SECRET_ACCESS_KEY=key.secret_key,
                       AWS_SESSION_TOKEN=key.token, AWS_REGION="eu-west-1")
    for target in AWKWARD:
        posting.run("--sink", receiver.url + target, "--auth", f"aws:{service}", "--store", "none",
                    "--header", "X-Amz-Meta-Note: two   spaces", "--header", "x-amz-meta: a")
        request = receiver.requests[-1]
        check_signature(request, service, key)
        assert ("x-amz-content-sha256" in request.headers) == (service == "s3")

        # AWS decodes a query and encodes it again, where botocore takes it as it comes.
        query = request.target.partition("?")[2]
        assert re.fullmatch(r"([\w.~&=-]|%[0-9A-F]{2})*", query, re.ASCII)
        assert (urllib.parse.parse_qsl(query, True)
                == urllib.parse.parse_qsl(urllib.parse.urlsplit(target).query, True))


@pytest.mark.asan
def test_aws_credentials_that_expire_and_a_wrong_clock_spend_no_attempt(sandbox, receiver, posting):
    with Identity() as identity:
        def answer(request):
            if request.json["n"] == 10:
                identity.keys["AKID0"].expires = 0
            if request.json["n"] == 20:
                identity.clock_offset = -7200
            try:
                identity.verify("lambda", request)
            except Refusal as no:
                return Reply(403, {"message": f"{no.message} {request.lines}"}, {
                    "x-amzn-ErrorType": f"{no.code}Exception:http://internal.example/",
                    "Date": email.utils.formatdate(identity.now(), usegmt=True)})
            return 200

        receiver.answer = answer
        posting.write(30)
        sandbox.env["AWS_CONTAINER_CREDENTIALS_FULL_URI"] = f"{identity.url}/container"
        assert "set AWS_REGION" in posting.run("--auth", "aws:lambda", status=2).stderr
        sandbox.env["AWS_REGION"] = "eu-west-1"
        posting.run("--auth", "aws:lambda", "--attempts", 1, "--concurrency", 1)
        posting.assert_each_once(30)
        assert len(receiver.requests) == 32


def id_token(audience, life=3600):
    return jwt.encode({"aud": audience, "exp": int(time.time()) + life, "pad": "hush?>~"}, "key")


@pytest.mark.asan
def test_each_kind_of_google_credentials_gives_an_id_token(sandbox, receiver, posting):
    def grant(request):
        path, _, query = request.target.partition("?")
        if path == "/computeMetadata/v1/instance/service-accounts/default/identity":
            assert request.headers["metadata-flavor"] == "Google"
            return Reply(200, id_token(urllib.parse.parse_qs(query)["audience"][0], 2).encode())
        if "assertion" not in form_of(request):
            return Reply(200, {"access_token": "hush", "id_token": id_token("gcloud")})
        claims = jwt.decode(form_of(request)["assertion"], private_key().public_key(), ["RS256"],
                            audience="https://oauth2.googleapis.com/token", issuer=EMAIL, leeway=5)
        assert "scope" not in claims
        return Reply(200, {"id_token": id_token(claims["target_audience"])})

    def impersonate(request):
        assert request.target == IMPERSONATE.replace("AccessToken", "IdToken")
        assert bearer(request) == FEDERATED and request.json["includeEmail"]
        return Reply(200, {"token": id_token(request.json["audience"])})

    def audience_sent(*options, header="authorization"):
        posting.run("--sink", f"{receiver.url}/a?b", "--store", "none", *options)
        token = receiver.requests[-1].headers[header].removeprefix("Bearer ")
        return jwt.decode(token, options={"verify_signature": False})["aud"]

    with Tokens(sandbox) as google, Federation(google) as federation:
        assert "no Google credentials" in posting.run("--auth", "google", status=1).stderr
        google.answer = grant
        sandbox.env["GCE_METADATA_HOST"] = google.address
        weir = posting.start("--auth", "google:a&b", "--follow")
        weir.wait_until(lambda: len(google.requests) >= 2, "a renewal, by the token's own expiry")
        weir.stop()
        assert audience_sent("--auth", "google:a&b") == "a&b"

        google.use(google.service_account())
        assert audience_sent("--auth", "google") == receiver.url
        assert audience_sent("--auth", "google", "--header", "Authorization: mine",
                             header="x-serverless-authorization") == receiver.url
        google.use(google.user())
        assert audience_sent("--auth", "google") == "gcloud"

        sandbox.write("subject", federation.subject)
        federation.script(federation.route, impersonate)
        google.use(federation.account({"file": "subject"}, impersonate=True))
        assert audience_sent("--auth", "google") == receiver.url
        google.use(federation.account({"file": "subject"}))
        assert "--service-account" in posting.run("--auth", "google", status=1).stderr


def test_a_client_certificate_is_shown_and_a_wrong_one_is_named(sandbox):
    ours, others = Authority(sandbox), Authority(sandbox, "other")
    context = ours.context()
    others.context()
    context.verify_mode = ssl.CERT_REQUIRED
    context.load_verify_locations(ours.ca)
    # With TLS 1.3 the refusal follows the request, and this server's reset may overtake it.
    context.maximum_version = ssl.TLSVersion.TLSv1_2
    sandbox.write("both.pem", "".join((sandbox.path / f"ca-server.{kind}").read_text()
                                      for kind in ("key", "pem")))
    sandbox.run("openssl", "pkey", "-in", "ca-server.key", "-aes128", "-passout", "pass:word",
                "-out", "locked.key")
    with WebServer(tls=context) as receiver:
        posting = Posting(sandbox, receiver, "--ca-file", ours.ca, "--store", "none")
        posting.write(1)
        posting.run("--client-cert", "ca-server.pem", "--client-key", "ca-server.key")
        posting.run("--client-cert", "both.pem")
        for cert, key, status, cause in [
                ("other-server.pem", "other-server.key", 1, "does not accept the certificate"),
                ("ca-server.pem", "other-server.key", 2, "is not that of the first certificate"),
                ("ca-server.pem", "locked.key", 2, "passphrase"),
                ("ca-server.key", "ca-server.key", 2, "holds no certificate"),
                ("missing.pem", "ca-server.key", 1, "cannot read missing.pem")]:
            said = posting.run("--client-cert", cert, "--client-key", key, status=status).stderr
            assert cause in said
        assert len(receiver.requests) == 2


def test_mistakes_in_the_options_are_named_without_their_values(posting):
    url = ("--oauth2-token-url", "http://127.0.0.1:1/hush")
    for options, cause in [
            (("--auth", "Bearer hush"), "goes in a header"), (("--auth", "aws:"), "aws:SERVICE"),
            (("--oauth2-client-secret", "hush"), "oauth2-token-url: is missing"),
            (url, "oauth2-client-id: is missing"), ((*url, "--auth", "google"), "keep one"),
            ((*oauth2("hush"),), "must start with http"),
            ((*url, "--oauth2-client-id", "a", "--oauth2-param", "hush"), "a name, = and a value"),
            (("--auth", "aws:lambda", "--header", "authorization: hush"), "remove one"),
            (("--client-key", "a.pem"), "needs its certificate")]:
        assert cause in posting.run(*options, status=2).stderr
