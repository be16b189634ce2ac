"""What the tests share that post numbered JSON messages, {"n": 1}..., to a receiver."""

import json

import files


class Posting:
    """Weir's commands, with one source and one receiver. The source is a file unless it is named,
    and each message's number is its line's."""

    def __init__(self, sandbox, receiver, *options, source=files.INPUT):
        self.sandbox, self.receiver = sandbox, receiver
        self.options = ["--source", source, "--sink", receiver.url, *options]

    def write(self, count, **members):
        self.sandbox.write(files.INPUT, files.numbered(count, **members))

    def answer(self, choose):
        """`choose` is given the message, and returns the receiver's answer."""
        self.receiver.answer = lambda request: choose(request.json)

    def heal(self):
        self.receiver.answer = 200

    def start(self, *options):
        return self.sandbox.start("weir", "run", *self.options, *options)

    def run(self, *options, status=0):
        return self.start(*options).wait(status)

    def command(self, *words):
        return self.sandbox.run("weir", *words, *self.options)

    def listed(self, kind):
        """The numbers of the `dead` or the `waiting` messages."""
        lines = self.command(kind, "list").stdout.splitlines()
        return sorted(files.numbers(json.loads(line)["body"] for line in lines))

    def accepted(self):
        """Numbers, in the order in which they came."""
        return files.numbers(self.receiver.accepted())

    def requests_of(self, n):
        start = b'{"n": %d' % n
        return [request for request in list(self.receiver.requests)
                if request.body.startswith((start + b",", start + b"}"))]

    def attempts_of(self, n):
        return [int(request.headers["weir-attempt"]) for request in self.requests_of(n)]

    def wait_for_accepted(self, weir, count):
        weir.wait_until(lambda: len(self.receiver.accepted()) >= count, f"{count} successes")

    def assert_each_once(self, count, but=()):
        assert sorted(self.accepted()) == [n for n in range(1, count + 1) if n not in but]


def messages(count, first=1, **members):
    """Bodies for a broker."""
    return files.numbered(count, first, **members).splitlines()
