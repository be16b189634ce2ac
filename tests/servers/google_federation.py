"""An identity provider, Google's Security Token Service and its IAM Credentials API, on loopback.

The requests that they take are those of RFC 8693 and of Google's own client for Python.
"""

import email.utils
import time
import urllib.parse

import pytest

from servers.google_tokens import EMAIL, SCOPE
from servers.web import Reply, WebServer

AUDIENCE = ("//iam.googleapis.com/projects/123/locations/global/workloadIdentityPools/pool"
            "/providers/oidc")
JWT = "urn:ietf:params:oauth:token-type:jwt"
ACCESS_TOKEN = "urn:ietf:params:oauth:token-type:access_token"
PLATFORM_SCOPE = "https://www.googleapis.com/auth/cloud-platform"
IMPERSONATE = f"/v1/projects/-/serviceAccounts/{EMAIL}:generateAccessToken"
FEDERATED = "ya29.federated"  # good for impersonation, and not for Pub/Sub


class Federation(WebServer):
    def __init__(self, tokens):
        super().__init__()
        self.tokens = tokens
        self.answer = self.route
        self.subject = "hush.a+b/c=&"  # the only subject token that is taken
        self.clock_offset = 0
        self.exchanges = []  # the form of each

    def account(self, source, impersonate=False, **changes):
        url = {"service_account_impersonation_url": self.url + IMPERSONATE} if impersonate else {}
        return {"type": "external_account", "audience": AUDIENCE, "subject_token_type": JWT,
                "token_url": f"{self.url}/v1/token", "credential_source": source} | url | changes

    def _exchange(self, request):
        assert request.headers["content-type"] == "application/x-www-form-urlencoded"
        form = dict(urllib.parse.parse_qsl(request.body.decode(), strict_parsing=True))
        self.exchanges.append(form)
        expected = {"grant_type": "urn:ietf:params:oauth:grant-type:token-exchange",
                    "audience": AUDIENCE, "requested_token_type": ACCESS_TOKEN,
                    "subject_token_type": JWT, "subject_token": self.subject}
        if not expected.items() <= form.items():
            return Reply(400, {"error": "invalid_grant", "error_description": "Token is stale."})
        token = self.tokens.issue() if form["scope"] == SCOPE else FEDERATED
        return Reply(200, {"access_token": token, "issued_token_type": ACCESS_TOKEN,
                           "token_type": "Bearer", "expires_in": 3600})

    def _impersonate(self, request):
        assert request.headers["authorization"] == f"Bearer {FEDERATED}"
        assert request.headers["content-type"] == "application/json"
        assert self.exchanges[-1]["scope"] == PLATFORM_SCOPE and request.json["scope"] == [SCOPE]
        now = time.time() + self.clock_offset
        expiry = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(now + self.tokens.life))
        return Reply(200, {"accessToken": self.tokens.issue(), "expireTime": expiry},
                     {"Date": email.utils.formatdate(now, usegmt=True)})

    def route(self, request):
        where = request.method, request.target
        if where == ("POST", "/v1/token"):
            return self._exchange(request)
        if where == ("POST", IMPERSONATE):
            return self._impersonate(request)
        if request.method != "GET" or request.headers.get("authorization") != "Bearer hush":
            return Reply(401, f"Refused: {request.lines}".encode())
        return Reply(200, {"value": self.subject} if "json" in request.target
                     else self.subject.encode())


@pytest.fixture
def federation(sandbox, google):
    with Federation(google) as server:
        yield server
    for process in sandbox.processes:
        assert "hush" not in process.stderr and "ya29" not in process.stderr
