"""SQS as others wrote it: fauxqs for volume, and moto, which verifies signatures and policies.

    def test_something(sandbox, fauxqs):
        queue = fauxqs.queue(visibility=5)
        queue.send("one", "two")
        ...  # run Weir on queue.source; the fixture has put fauxqs.env in the sandbox
        assert len(queue) == 0
"""

import http.client
import itertools
import json
import re
import urllib.parse
from pathlib import Path

import pytest
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from harness import free_port, is_listening, tool
from servers.sqs import REGION, client_env, wire_attributes


class EmulatedQueue:
    def __init__(self, server, name, visibility):
        attributes = {"VisibilityTimeout": str(visibility)}
        if name.endswith(".fifo"):
            attributes |= {"FifoQueue": "true", "ContentBasedDeduplication": "true"}
        self.server, self.name, self.source = server, name, f"sqs:{name}"
        self.url = server.call("CreateQueue", QueueName=name, Attributes=attributes)["QueueUrl"]

    def call(self, action, **request):
        return self.server.call(action, QueueUrl=self.url, **request)

    def add_dead_letter_queue(self, max_receives):
        dead = self.server.queue(f"dead-{self.name}")
        arn = dead.call("GetQueueAttributes", AttributeNames=["QueueArn"])["Attributes"]["QueueArn"]
        policy = {"deadLetterTargetArn": arn, "maxReceiveCount": max_receives}
        self.call("SetQueueAttributes", Attributes={"RedrivePolicy": json.dumps(policy)})
        return dead

    def send(self, *bodies, group=None, attributes=None):
        shared = {"MessageGroupId": group} if group else {}
        if attributes:
            shared["MessageAttributes"] = wire_attributes(attributes)
        for first in range(0, len(bodies), 10):
            entries = [
                {"Id": str(index), "MessageBody": body, **shared}
                for index, body in enumerate(bodies[first:first + 10])
            ]
            assert not self.call("SendMessageBatch", Entries=entries).get("Failed")

    def counts(self):
        """How many are visible, and how many hidden."""
        names = ["ApproximateNumberOfMessages", "ApproximateNumberOfMessagesNotVisible"]
        found = self.call("GetQueueAttributes", AttributeNames=names)["Attributes"]
        return tuple(int(found[name]) for name in names)

    def __len__(self):
        return sum(self.counts())


class Emulator:
    def __init__(self, url):
        self.url = url
        self.env = client_env(url)
        self._connection = http.client.HTTPConnection(urllib.parse.urlsplit(url).netloc)
        self._numbers = itertools.count()

    def post(self, service, headers, body):
        request = AWSRequest("POST", self.url + "/", headers, body)
        keys = Credentials(self.env["AWS_ACCESS_KEY_ID"], self.env["AWS_SECRET_ACCESS_KEY"])
        SigV4Auth(keys, service, REGION).add_auth(request)
        try:
            self._connection.request("POST", "/", body, dict(request.headers))
            reply = self._connection.getresponse()
        except ConnectionError:  # the server closed it while it was idle
            self._connection.close()
            self._connection.request("POST", "/", body, dict(request.headers))
            reply = self._connection.getresponse()
        text = reply.read().decode()
        assert reply.status == 200, text
        return text

    def call(self, action, **request):
        headers = {
            "Content-Type": "application/x-amz-json-1.0",
            "X-Amz-Target": f"AmazonSQS.{action}",
        }
        return json.loads(self.post("sqs", headers, json.dumps(request).encode()) or "{}")

    def queue(self, name=None, visibility=30, fifo=False):
        """A new queue, with a name of its own unless one is given."""
        name = name or f"queue-{next(self._numbers)}{'.fifo' if fifo else ''}"
        return EmulatedQueue(self, name, visibility)


class Fauxqs(Emulator):
    def __init__(self, sandbox):
        self.process = sandbox.start(*sandbox.node(Path(__file__).with_name("fauxqs.mjs")))
        super().__init__(self.process.wait_for_output(r"^(http://\S+)\n")[1])


class Moto(Emulator):
    """Only the three calls that make its first user go unverified."""

    def __init__(self, sandbox):
        port = free_port()
        self.process = sandbox.start(
            tool("python"), Path(__file__).parents[1] / "programs/moto_in_turn.py", port,
            env={"INITIAL_NO_AUTH_ACTION_COUNT": 3},
        )
        self.process.wait_until(lambda: is_listening(port), "moto to listen")
        super().__init__(f"http://127.0.0.1:{port}")
        self.env = self.user([{"Effect": "Allow", "Action": "*", "Resource": "*"}])

    def iam(self, action, **fields):
        body = urllib.parse.urlencode({"Action": action, "Version": "2010-05-08", **fields})
        headers = {"Content-Type": "application/x-www-form-urlencoded"}
        return self.post("iam", headers, body.encode())

    def user(self, statements):
        """The environment of a new user, who has a policy of those statements."""
        name = f"user-{next(self._numbers)}"
        policy = json.dumps({"Version": "2012-10-17", "Statement": statements})
        self.iam("CreateUser", UserName=name)
        self.iam("PutUserPolicy", UserName=name, PolicyName="only", PolicyDocument=policy)
        keys = self.iam("CreateAccessKey", UserName=name)
        tags = ["AccessKeyId", "SecretAccessKey"]
        return client_env(self.url, *(re.search(f"<{tag}>(.*?)<", keys)[1] for tag in tags))


@pytest.fixture(scope="session")
def fauxqs_server(session_sandbox):
    return Fauxqs(session_sandbox)


@pytest.fixture(scope="session")
def moto_server(session_sandbox):
    return Moto(session_sandbox)


@pytest.fixture
def fauxqs(sandbox, fauxqs_server):
    sandbox.env.update(fauxqs_server.env)
    return fauxqs_server


@pytest.fixture
def moto(sandbox, moto_server):
    sandbox.env.update(moto_server.env)
    return moto_server
