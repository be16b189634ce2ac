"""The examples in docs/publishing.md, and what is refused before anything is sent."""

import pytest

from files import INPUT, run
from manual import run_examples


def test_the_examples(sandbox, kafka, sqs, pubsub, rabbitmq):
    topic, fifo = kafka.topic(name="events.order"), sqs.queue("events.fifo")
    google = pubsub.topic("events")
    queue = rabbitmq.queue()
    rabbitmq.channel.queue_bind(queue.name, "amq.topic", "order.*")
    run_examples(sandbox, "docs/publishing.md", replace={
        "localhost:9092": kafka.address, "amqp://localhost": rabbitmq.url})
    assert [each["key"] for each in topic.records()] == ["ann", "ann"]
    assert [message.body for message in fifo.messages] == ['{"total": 12.50}', '{"total": 7}']
    assert len(google.messages) == 2
    assert [each.routing_key for each, _, _ in queue.take_all()] == ["order.placed", "order.paid"]


@pytest.mark.parametrize("sink, words", [
    ("kafka://127.0.0.1:1/two words.{{/a}}", "the topic is not valid"),
    ("kafka://{{/host}}/orders", "needs brokers and a topic"),
    ("kafka://me:hunter2@127.0.0.1:1/orders", "set sink-kafka.sasl.username"),
    ("sqs:orders.{{/a}}.x", "the queue is not valid"),
    ("pubsub:projects/p/subscriptions/orders", "projects/PROJECT/topics/NAME"),
    ("pubsub:projects/p/topics/{{name}}", "{{/name}}"),
    ("amqp://me:hunter2@127.0.0.1:1", "name an exchange"),
    ("amqp://me:hunter2@127.0.0.1:1?queue=orders", "exchange, routing-key"),
])
def test_an_address_that_cannot_work_is_a_usage_error(sandbox, sink, words):
    sandbox.write(INPUT, "{}\n")
    said = run(sandbox, "--offline", "--sink", sink, command="check", status=2).stderr
    assert words in said and "hunter2" not in said
