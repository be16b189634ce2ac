"""The messages of the contract suites: JSON objects that count from 1, on a few keys in turn."""

import json

KEYS = 5

# Long enough for what must not happen to have happened. No test fails if it is too short.
MOMENT = 0.3


def key_of(n):
    return f"k{n % KEYS}"


def body_of(n, padding=0):
    return json.dumps({"n": n, "key": key_of(n), "padding": "x" * padding})


def numbers_of(bodies):
    return [json.loads(body)["n"] for body in bodies]


def up_to(last):
    return list(range(1, last + 1))


def by_key(numbers):
    """Sorting is stable, so two lists give the same result if each key's order is the same."""
    return sorted(numbers, key=key_of)
