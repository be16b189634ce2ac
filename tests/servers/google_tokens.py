"""Google's token endpoint and metadata server, on loopback. PyJWT verifies each assertion.

The `google` fixture also makes the scripted Pub/Sub demand a live token.
"""

import functools
import json
import time
import urllib.parse

import jwt
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from servers.pubsub import Failure
from servers.web import Reply, WebServer

EMAIL = "reader@shop.iam.gserviceaccount.com"
KEY_ID = "0123abcd"
SCOPE = "https://www.googleapis.com/auth/pubsub"
METADATA_PATH = "/computeMetadata/v1/instance/service-accounts/default/token"
USER = {"client_id": "id.apps.googleusercontent.com", "client_secret": "se cret&=",
        "refresh_token": "1//refresh+me"}


@functools.cache
def private_key(name="right"):
    return rsa.generate_private_key(public_exponent=65537, key_size=2048)


def pem(key, encryption=serialization.NoEncryption()):
    return key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8,
                             encryption).decode()


class Tokens(WebServer):
    def __init__(self, sandbox):
        super().__init__()
        self.sandbox = sandbox
        self.answer = self.grant
        self.life = 3600
        self.key = private_key()  # the one that is enabled
        self.expiries = {}  # of each token, in the order of issue
        self.expired_uses = 0

    def service_account(self, **changes):
        return {"type": "service_account", "project_id": "shop", "private_key_id": KEY_ID,
                "private_key": pem(private_key()), "client_email": EMAIL,
                "token_uri": f"{self.url}/token", "universe_domain": "googleapis.com"} | changes

    def user(self, **changes):
        return {"type": "authorized_user", "token_uri": f"{self.url}/token"} | USER | changes

    def use(self, content):
        """Saves a dict, text or bytes as the key file, and names it in the environment."""
        content = json.dumps(content, indent=2) if isinstance(content, dict) else content
        self.sandbox.env["GOOGLE_APPLICATION_CREDENTIALS"] = self.sandbox.write("key.json", content)

    def _is_genuine(self, request):
        if request.target == METADATA_PATH:
            return request.method == "GET" and request.headers.get("metadata-flavor") == "Google"
        form = dict(urllib.parse.parse_qsl(request.body.decode(), strict_parsing=True))
        if request.headers["content-type"] != "application/x-www-form-urlencoded":
            return False
        if form["grant_type"] != "urn:ietf:params:oauth:grant-type:jwt-bearer":
            return form == USER | {"grant_type": "refresh_token"}
        try:
            claims = jwt.decode(form["assertion"], self.key.public_key(), ["RS256"],
                                audience="https://oauth2.googleapis.com/token", issuer=EMAIL,
                                options={"require": ["iat", "exp"]}, leeway=5)
        except jwt.InvalidTokenError:
            return False
        return (jwt.get_unverified_header(form["assertion"])["kid"] == KEY_ID
                and claims["scope"] == SCOPE and claims["exp"] - claims["iat"] == 3600)

    def grant(self, request):
        if not self._is_genuine(request):
            return Reply(400, {"error": "invalid_grant", "error_description": "Invalid grant"})
        return Reply(200, {"access_token": self.issue(), "expires_in": self.life,
                           "token_type": "Bearer"})

    def issue(self):
        """A token that Pub/Sub takes."""
        token = f"ya29.secret{len(self.expiries)}"
        self.expiries[token] = time.monotonic() + self.life
        return token

    def revoke(self):
        self.expiries = dict.fromkeys(self.expiries, 0)

    def guard(self, call):
        token = call.headers.get("authorization", "").removeprefix("Bearer ")
        if self.expiries.get(token, 0) < call.began:
            self.expired_uses += 1
            raise Failure("UNAUTHENTICATED", "Request had invalid authentication credentials.")


@pytest.fixture
def google(sandbox, pubsub):
    """Starts with a service account's key in the environment."""
    with Tokens(sandbox) as tokens:
        del sandbox.env["PUBSUB_EMULATOR_HOST"]
        sandbox.env["CLOUDSDK_API_ENDPOINT_OVERRIDES_PUBSUB"] = f"{pubsub.url}/"
        pubsub.guard = tokens.guard
        tokens.use(tokens.service_account())
        yield tokens
