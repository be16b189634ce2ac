"""Variables and flags as Kubernetes, Docker and their tools really set them."""

import pytest

from files import INPUT, numbered, run


def service_variables(name):
    """All that Kubernetes sets for a Service with one named port."""
    prefix = name.upper().replace("-", "_")
    address = "tcp://127.0.0.1:9092"
    return {f"{prefix}_{suffix}": value for suffix, value in {
        "SERVICE_HOST": "127.0.0.1", "SERVICE_PORT": 9092, "SERVICE_PORT_TCP_CLIENTS": 9092,
        "PORT": address, "PORT_9092_TCP": address, "PORT_9092_TCP_PROTO": "tcp",
        "PORT_9092_TCP_PORT": 9092, "PORT_9092_TCP_ADDR": "127.0.0.1"}.items()}


def check(sandbox, *words, **options):
    return run(sandbox, "--offline", *words, command="check", **options)


@pytest.mark.parametrize("name", ["weir", "weir-sink", "weir-kafka", "weir-kafka-bootstrap",
                                  "weir-kafka-0-external"])
def test_the_variables_of_a_service_do_not_stop_the_start(sandbox, name):
    assert "valid" in check(sandbox, env=service_variables(name)).stderr


def test_a_kafka_property_that_speaks_of_a_service_still_counts(sandbox):
    env = {"WEIR_KAFKA_SASL_KERBEROS_SERVICE_NAME": "kafka"}
    assert "is for Kafka" in check(sandbox, env=env, status=2).stderr


def test_the_quotes_of_an_env_file_are_removed_except_from_a_name(sandbox, receiver):
    sandbox.write(INPUT, numbered(1))
    env = {"WEIR_SINK": f'"{receiver.url}"', "WEIR_RATE": "'50/s'\r", "WEIR_KEY": '""',
           "WEIR_HEADER": '"X-Tag: "a""', "WEIR_NAME": '"x"'}
    run(sandbox, env=env)
    assert receiver.requests[0].headers["x-tag"] == '"a"'
    assert "no consumer" not in run(sandbox, "--name", '"x"', command="status").stderr


def test_a_secret_may_end_in_a_line_feed(sandbox, receiver):
    sandbox.write(INPUT, numbered(1))
    run(sandbox, "--sink", receiver.url, "--header", "Cookie: a=${A}; b=${B}",
        env={"A": "1\n", "B": "2\r\n"})
    assert receiver.requests[0].headers["cookie"] == "a=1; b=2"


def test_flags_may_be_written_as_in_a_list_of_arguments(sandbox):
    sandbox.write(INPUT, "a\nb\n")
    weir = run(sandbox, "--format lines", "--sink exec:cat; echo", "--order all",
               "--follow", "False", "--no_follow")
    assert weir.stdout == "a\nb\n"
    assert run(sandbox, "--of_key k", command="dead list").stdout == ""


@pytest.mark.parametrize("flag, value, refusal", [
    ("--poll-time", "0h9m60s", None), ("--poll-time", "9m 60.5s", "must be from 0s to 10min"),
    ("--timeout", "1h30", "needs a unit"), ("--timeout", "1s1h", "known unit"),
    ("--max-message-size", "1024Mi", None), ("--max-message-size", "1025Mi", "to 1GiB"),
])
def test_amounts_may_be_written_as_go_and_kubernetes_do(sandbox, flag, value, refusal):
    checked = check(sandbox, flag, value, status=2 if refusal else 0)
    assert (refusal or "valid") in checked.stderr
