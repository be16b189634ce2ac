"""A good message never goes to a broker's dead-letter queue for its neighbour's failure."""

import threading

import pytest

from harness import PATIENCE
from posting import Posting, messages
from servers import pubsub as google
from servers import sqs as aws

WARM_UP = 61
BAD = WARM_UP + 1
GOOD = list(range(BAD + 1, BAD + 10))


def fail_in_a_group(sandbox, receiver, source, send):
    """Starts a consumer, lets it come to fetch full batches, and sends a bad message and nine good
    ones in one group. A running delivery locks the group until all ten are there."""
    job = Posting(sandbox, receiver, "--poll-time", "1s", "--backoff", "1s", "--concurrency", 30,
                  source=source)
    all_sent = threading.Event()

    def answer(message):
        if message["n"] == WARM_UP:
            all_sent.wait(PATIENCE)
        return 500 if message["n"] == BAD else 200

    job.answer(answer)
    for first in range(1, WARM_UP, 2):
        send(messages(2, first), f"warm-{first}")
    weir = job.start()
    job.wait_for_accepted(weir, WARM_UP - 1)
    send(messages(1, WARM_UP), "group")
    weir.wait_until(lambda: job.requests_of(WARM_UP), "the group to be locked")
    send(messages(10, BAD), "group")
    all_sent.set()
    return job, weir


@pytest.mark.parametrize("attributes", ["readable", "denied"])
def test_on_a_fifo_queue_only_the_bad_message_is_redriven(sandbox, sqs, receiver, attributes):
    queue = sqs.queue("orders.fifo")
    queue.max_receives = 5
    if attributes == "denied":
        sqs.always(aws.GET_ATTRIBUTES, aws.refuse("AccessDenied", 403))
    job, weir = fail_in_a_group(sandbox, receiver, queue.source,
                                lambda bodies, group: queue.send(*bodies, group=group))
    weir.wait_until(lambda: len(queue) == 0, "an empty queue")
    weir.stop()
    assert queue.dead == messages(1, BAD)
    assert job.accepted()[WARM_UP:] == GOOD


def test_an_emulators_redrive_policy_takes_only_the_bad_message(sandbox, fauxqs, receiver):
    queue = fauxqs.queue(fifo=True)
    dead = queue.add_dead_letter_queue(max_receives=5)
    job, weir = fail_in_a_group(sandbox, receiver, queue.source,
                                lambda bodies, group: queue.send(*bodies, group=group))
    weir.wait_until(lambda: len(queue) == 0, "an empty queue")
    weir.stop()
    letters = dead.call("ReceiveMessage", MaxNumberOfMessages=10)["Messages"]
    assert [letter["Body"] for letter in letters] == messages(1, BAD)
    assert job.accepted()[WARM_UP:] == GOOD


@pytest.mark.parametrize("settings", ["readable", "denied"])
def test_on_an_ordered_subscription_only_the_bad_message_is_forwarded(sandbox, pubsub, receiver,
                                                                      settings):
    pubsub.longest_pull = 0.5
    subscription = pubsub.subscription(ordered=True)
    subscription.add_dead_letter_topic(max_attempts=5)
    if settings == "denied":
        pubsub.always(google.GET, google.refuse("PERMISSION_DENIED"))
    job, weir = fail_in_a_group(sandbox, receiver, subscription.source,
                                lambda bodies, key: subscription.send(*bodies, key=key))
    weir.wait_until(lambda: len(subscription) == 0, "an empty subscription")
    weir.stop()
    assert subscription.dead == messages(1, BAD)
    assert job.accepted()[WARM_UP:] == GOOD


def test_a_fifo_queue_with_no_redrive_policy_is_received_from_in_batches(sandbox, sqs, receiver):
    queue = sqs.queue("orders.fifo")
    _, weir = fail_in_a_group(sandbox, receiver, queue.source,
                              lambda bodies, group: queue.send(*bodies, group=group))
    weir.wait_until(lambda: queue.receive_counts()[BAD] >= 3, "the next to come again")


def test_a_subscription_with_no_dead_letter_topic_is_pulled_in_batches(sandbox, pubsub, receiver):
    pubsub.longest_pull = 0.5
    subscription = pubsub.subscription(ordered=True)
    _, weir = fail_in_a_group(sandbox, receiver, subscription.source,
                              lambda bodies, key: subscription.send(*bodies, key=key))
    weir.wait_until(lambda: subscription.receive_counts()[BAD] >= 3, "the next to come again")
