"""Watches a running `weir` through its `listen` address."""

import http.client
import json


class Watched:
    """Starts `weir run ARGUMENTS` on a port of the system's choosing."""

    def __init__(self, sandbox, *arguments, **options):
        self.process = sandbox.start("weir", "run", *arguments, "--listen", "0", **options)
        listening = self.process.wait_for_output(r"listening on (http://127\.0\.0\.1:(\d+)/)")
        self.url, self.port = listening[1], int(listening[2])

    def request(self, path, method="GET", **options):
        """The response, with its body as `text`."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        try:
            connection.request(method, path, **options)
            response = connection.getresponse()
            response.text = response.read().decode()
            return response
        finally:
            connection.close()

    def status(self, name=None):
        """Of that consumer, or of the first."""
        consumers = json.loads(self.request("/status").text)["consumers"]
        return next(consumer for consumer in consumers if name in (None, consumer["name"]))

    def wait_until(self, condition, name=None):
        """Returns the first status that meets the condition."""
        seen = []

        def check():
            seen[:] = [self.status(name)]
            return condition(seen[0])
        try:
            self.process.wait_until(check, "a status")
        except AssertionError as error:
            raise AssertionError(f"{error}\nthe last status: {seen}") from None
        return seen[0]


def write_messages(sandbox, count, name="in.jsonl", **members):
    """A file of {"n": 0}, {"n": 1} and so on, each with those other members too."""
    lines = (json.dumps({"n": n, **members}) + "\n" for n in range(count))
    return sandbox.write(name, "".join(lines))
