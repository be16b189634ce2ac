"""What the tests of the publishing sinks share."""

import json

QUICK = ["--key", "/key", "--backoff", "10ms..20ms"]


def events(count, keys=3):
    return [{"n": n, "key": f"k{n % keys}"} for n in range(count)]


def in_order(sent):
    """Each key's numbers, in the order in which each first came."""
    found = {}
    for event in sent:
        found.setdefault(event.get("key"), {})[event["n"]] = True
    return {key: list(numbers) for key, numbers in found.items()}


def first_copies(bodies):
    return in_order(map(json.loads, bodies))
