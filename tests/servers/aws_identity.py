"""Who may call: STS, a container's endpoint and IMDSv2 on one loopback port.

The `identity` fixture also makes the scripted SQS check each signature, with botocore as the second
signer, and refuse keys that were not issued here or have expired.
"""

import email.utils
import re
import time
import urllib.parse
from dataclasses import dataclass
from datetime import datetime, timezone

import pytest
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from servers.sqs import Refusal
from servers.web import Reply, WebServer

ROLES = "/latest/meta-data/iam/security-credentials/"
AUTHORIZATION = re.compile(
    r"AWS4-HMAC-SHA256 Credential=(?P<id>\w+)/\d{8}/(?P<region>[\w-]+)/(?P<service>\w+)"
    r"/aws4_request, SignedHeaders=(?P<names>\S+), Signature=(?P<signature>\w{64})"
)


@dataclass
class Key:
    id: str
    secret: str
    token: str
    expires: float
    owner: str

    @property
    def expiration(self):
        return datetime.fromtimestamp(self.expires, timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")

    def fields(self, token_name):
        return {"AccessKeyId": self.id, "SecretAccessKey": self.secret, token_name: self.token,
                "Expiration": self.expiration}

    def lines(self):
        token = f"aws_session_token = {self.token}\n" if self.token else ""
        return f"aws_access_key_id = {self.id}\naws_secret_access_key = {self.secret}\n{token}"


class Identity(WebServer):
    def __init__(self, **options):
        super().__init__(**options)
        self.answer = self._route
        self.keys = {}
        self.lifetime = 3600
        self.clock_offset = 0
        self.assumed = []  # the form of each call to STS, and as "by" the owner of its key
        self.signers = []  # the key of each call that SQS accepted
        self.regions = set()  # that signatures were scoped to

    def now(self):
        return time.time() + self.clock_offset

    def issue(self, owner, temporary=True):
        number = len(self.keys)
        key = Key(f"AKID{number}", f"hush/secret+{number}", f"hush+token/{number}==",
                  self.now() + self.lifetime, owner)
        if not temporary:
            key.token, key.expires = None, float("inf")
        self.keys[key.id] = key
        return key

    def owners(self):
        return {key.owner for key in self.signers}

    def verify(self, service, request):
        headers = request.headers
        given = AUTHORIZATION.fullmatch(headers["authorization"])
        key = self.keys.get(given["id"])
        if not key or key.token != headers.get("x-amz-security-token"):
            raise Refusal("InvalidClientTokenId", 403, "The security token is invalid.")
        names = given["names"].split(";")
        assert {"host", *(name for name in headers if name.startswith("x-amz-"))} <= set(names)
        copy = AWSRequest("POST", f"http://{headers['host']}{request.target}",
                          {name: headers[name] for name in names}, request.body)
        copy.context["timestamp"] = headers["x-amz-date"]
        signer = SigV4Auth(Credentials(key.id, key.secret), service, given["region"])
        canonical = signer.canonical_request(copy)
        signature = signer.signature(signer.string_to_sign(copy, canonical), copy)
        if (given["service"], given["signature"]) != (service, signature):
            raise Refusal("SignatureDoesNotMatch", 403, f"It does not match.\n\n{canonical}")
        signed = datetime.strptime(headers["x-amz-date"], "%Y%m%dT%H%M%S%z").timestamp()
        if abs(signed - self.now()) > 900:
            raise Refusal("SignatureDoesNotMatch", 403, "Signature expired.")
        if key.expires <= self.now():
            raise Refusal("ExpiredToken", 403, "The security token is expired.")
        self.regions.add(given["region"])
        return key

    def guard(self, call):
        self.signers.append(self.verify("sqs", call))

    def _sts(self, request):
        form = dict(urllib.parse.parse_qsl(request.body.decode(), strict_parsing=True))
        assert form["Version"] == "2011-06-15" and form["RoleSessionName"]
        if form["Action"] == "AssumeRole":
            form["by"] = self.verify("sts", request).owner
        else:
            assert "authorization" not in request.headers
        role = form["RoleArn"].rpartition("/")[2]
        if role == "forbidden":
            raise Refusal("AccessDenied", 403, "Not authorized.")
        self.assumed.append(form)
        fields = self.issue(role).fields("SessionToken")
        inside = "".join(f"\n  <{name}>{value}</{name}>" for name, value in fields.items())
        return f"<Response><Result><Credentials>{inside}\n</Credentials></Result></Response>"

    def _route(self, request):
        headers, where = request.headers, (request.method, request.target)
        if where == ("POST", "/"):
            date = {"Date": email.utils.formatdate(self.now(), usegmt=True)}
            try:
                return Reply(200, self._sts(request).encode(), date)
            except Refusal as no:
                xml = f"<Error><Code>{no.code}</Code><Message>{no.message}</Message></Error>"
                return Reply(no.status, xml.encode(), date)
        if where == ("GET", "/container"):
            return Reply(200, self.issue("container").fields("Token"))
        if where == ("PUT", "/latest/api/token"):
            return Reply(200, b"pass") if "x-aws-ec2-metadata-token-ttl-seconds" in headers else 400
        if headers.get("x-aws-ec2-metadata-token") != "pass":
            return 401
        if where == ("GET", ROLES):
            return Reply(200, b"web\n")
        if where == ("GET", ROLES + "web"):
            return Reply(200, {"Code": "Success", **self.issue("instance").fields("Token")})
        return 404


@pytest.fixture
def identity(sandbox, sqs):
    """Leaves the sandbox with no credentials, and with its shared files in ~/.aws."""
    with Identity() as server:
        sqs.guard = server.guard
        sandbox.env.update({
            "AWS_ACCESS_KEY_ID": None,
            "AWS_SECRET_ACCESS_KEY": None,
            "AWS_CONFIG_FILE": None,
            "AWS_SHARED_CREDENTIALS_FILE": None,
            "AWS_ENDPOINT_URL_STS": server.url,
            "AWS_EC2_METADATA_SERVICE_ENDPOINT": server.url,
            "AWS_EC2_METADATA_DISABLED": None,
        })
        yield server
    for process in sandbox.processes:
        assert "hush" not in process.stderr
