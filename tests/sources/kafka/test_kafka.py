"""The Kafka source, one process at a time, on the mock cluster."""

import contextlib
import json
import os
import re
import signal
import socket
import time
from pathlib import Path

import pytest

from harness import wait_until
from kafka_runs import AS_JSON, INTO_SQLITE, numbers, printed, project, refusal, rows, start
from servers import kafka as protocol
from servers.kafka import Cluster, SecureFront
from servers.web import Authority

CONTROL_BATCH, GZIP_BATCH = 0x30, 0x01


@pytest.mark.asan
@pytest.mark.tsan
def test_a_preview_prints_each_partition_in_order_and_leaves_the_group_alone(sandbox, kafka):
    topic = kafka.topic(3)
    for partition in range(3):
        topic.produce(numbers(partition * 3000, partition * 3000 + 3000), partition=partition)
    kafka.fail_next(protocol.JOIN_GROUP, protocol.GROUP_DENIED)
    lines = printed(start(sandbox, topic), 9000)
    assert sorted(lines, key=lambda line: int(line) // 3000) == numbers(0, 9000)
    assert topic.committed(f"weir-{topic.name}") == [-1, -1, -1]


def test_a_dry_run_leaves_the_group_alone(sandbox, kafka, receiver):
    topic = kafka.topic(1)
    topic.produce(numbers(0, 30))
    kafka.fail_next(protocol.JOIN_GROUP, protocol.GROUP_DENIED)
    weir = start(sandbox, topic, "--name", "live", "--sink", receiver.url, "--dry-run").wait()
    assert weir.stdout.count("POST ") == 10
    assert (topic.committed("live"), receiver.requests) == ([-1], [])


@pytest.mark.asan
@pytest.mark.tsan
def test_a_message_has_its_key_headers_and_an_id_of_partition_and_offset(sandbox, kafka):
    topic = kafka.topic(2)
    topic.produce(["ann\tfirst", "bob\t"], "-Z", "-H", "trace=a b", "-H", "empty", partition=1,
                  keyed=True)
    topic.produce(["unkeyed"], partition=0)
    weir = start(sandbox, topic, *AS_JSON, "--concurrency", "1")
    weir.wait_until(lambda: len(sandbox.lines("got")) == 3)
    weir.stop()
    got = {m["id"]: (m["key"] or None, m["body"], m["attributes"])
           for m in map(json.loads, sandbox.lines("got"))}
    headers = {"trace": "a b", "empty": ""}
    assert got == {"0:0": (None, "unkeyed", {}), "1:0": ("ann", "first", headers),
                   "1:1": ("bob", "", headers)}
    assert topic.committed(f"weir-{topic.name}") == [1, 2]
    assert "warning" not in weir.stderr


def test_with_no_store_only_the_finished_prefix_is_committed(sandbox, kafka):
    topic = kafka.topic()
    topic.produce(numbers(0, 20))
    sink = 'exec:n=$(cat); while [ "$n" = 7 ] && [ ! -e go ]; do sleep 0.05; done; echo "$n" >>got'
    weir = start(sandbox, topic, "--name", "billing", "--sink", sink, "--stop-timeout", "2s")
    weir.wait_until(lambda: len(sandbox.lines("got")) == 19)
    weir.wait_until(lambda: topic.committed("billing") == [7])
    weir.stop(status=1)
    assert topic.committed("billing") == [7]
    weir = start(sandbox, topic, "--name", "billing")
    weir.wait_until(lambda: topic.committed("billing") == [20])
    assert weir.stop().stdout == "7\n"
    assert topic.committed("billing") == [20]


def test_the_wait_to_join_the_group_is_not_idleness(sandbox, kafka):
    topic = kafka.topic()
    topic.produce(numbers(0, 5))
    weir = start(sandbox, topic, "--name", "g", "--until-idle", "2s").wait()
    assert weir.stdout.split() == numbers(0, 5)


def test_start_end_is_committed_at_once_so_that_a_restart_skips_nothing(sandbox, kafka):
    topic = kafka.topic()
    topic.produce(numbers(0, 5))
    weir = start(sandbox, topic, "--name", "g", "--start", "end")
    weir.wait_until(lambda: topic.committed("g") == [5])
    assert weir.stop().stdout == ""
    topic.produce(numbers(5, 8))
    assert printed(start(sandbox, topic, "--name", "g", "--start", "end"), 3) == numbers(5, 8)


def test_start_end_is_committed_for_every_partition_before_the_group_is_joined(sandbox, kafka):
    """Or a second member would take the first one's offsets for a history, and replay its share."""
    topic = kafka.topic(2)
    topic.produce(numbers(0, 5), partition=1)
    kafka.fail_next(protocol.JOIN_GROUP, protocol.GROUP_DENIED)
    start(sandbox, topic, "--name", "g", "--start", "end").wait(1)
    assert topic.committed("g") == [0, 5]


def test_a_new_store_starts_at_the_groups_offset(sandbox, kafka):
    topic = kafka.topic()
    topic.produce(numbers(0, 10))
    topic.commit("g", [4])
    assert project(sandbox, topic, 6, "--name", "g") == numbers(4, 10)
    assert topic.committed("g") == [10]


def test_positions_from_another_cluster_are_refused(sandbox, kafka):
    topic = kafka.topic()
    topic.produce(numbers(0, 10))
    project(sandbox, topic, 10)
    with contextlib.closing(Cluster(sandbox)) as other:
        namesake = other.topic(name=topic.name)
        namesake.produce(numbers(0, 20))
        stranger = start(sandbox, namesake, *INTO_SQLITE).wait(1)
    assert "belong to another topic or cluster" in stranger.stderr
    assert rows(sandbox) == numbers(0, 10)


@pytest.mark.asan
def test_status_shows_the_lag_and_reset_moves_the_position(sandbox, kafka):
    topic = kafka.topic()
    topic.produce(numbers(0, 5))
    project(sandbox, topic, 5)
    topic.produce(numbers(5, 8))
    options = ["--source", topic.source, *INTO_SQLITE]
    segment, = json.loads(sandbox.run("weir", "status", "--json", *options).stdout)["segments"]
    assert (segment["position"], segment["lag"]) == (4, 3)
    assert "from -1 to 7" in sandbox.run("weir", "reset", "--to", "8", *options, status=None).stderr
    sandbox.run("weir", "reset", "--to", "2", *options)
    assert project(sandbox, topic, 10) == numbers(0, 5) + numbers(3, 8)


def test_a_gap_left_by_compaction_is_passed(sandbox, kafka):
    topic = kafka.topic()
    topic.produce(numbers(0, 100))
    project(sandbox, topic, 100)
    topic.append_batch({n: (b"key", b"%d" % (100 + n)) for n in range(5, 10)}, span=10)
    topic.produce(["110"])
    assert project(sandbox, topic, 106) == numbers(0, 100) + numbers(105, 111)


def test_a_transactions_marker_leaves_no_lag(sandbox, kafka):
    topic = kafka.topic()
    topic.produce(numbers(0, 3))
    topic.append_batch({0: (b"\0\0\0\1", bytes(6))}, span=1, attributes=CONTROL_BATCH)
    weir = start(sandbox, topic, "--name", "g", "--claim-timeout", "1s")
    weir.wait_until(lambda: topic.committed("g") == [4])
    assert weir.stop().stdout.split() == numbers(0, 3)


@pytest.mark.parametrize("offset", [1, 900], ids=["expired", "past the end"])
def test_an_offset_out_of_range_stops_the_run_and_never_jumps(sandbox, kafka, offset):
    topic = kafka.topic()
    topic.produce("x" * 100_000 for _ in range(80))
    topic.commit("g", [offset])
    weir = start(sandbox, topic, "--name", "g").wait(1)
    assert f"offset {offset} is out of range in partition 0" in weir.stderr
    assert weir.stdout == "" and topic.committed("g") == [offset]


@pytest.mark.asan
def test_a_batch_that_cannot_be_unpacked_stops_the_run_and_is_not_skipped(sandbox, kafka):
    topic = kafka.topic()
    topic.produce(["before"])
    topic.append_batch({0: (b"", b"this is not gzip")}, span=1, attributes=GZIP_BATCH)
    topic.produce(["after"])
    weir = start(sandbox, topic).wait(1)
    assert "cannot read partition 0" in weir.stderr and "at offset 1" in weir.stderr
    assert "after" not in weir.stdout


@pytest.mark.parametrize("codec", ["gzip", "snappy", "lz4", "zstd"])
def test_compressed_batches_are_read(sandbox, kafka, codec):
    topic = kafka.topic()
    lines = [f"{n:0100}" for n in range(500)]
    topic.produce(lines, "-z", codec)
    assert printed(start(sandbox, topic), 500) == lines


def test_a_message_over_the_size_limit_is_a_dead_letter(sandbox, kafka):
    topic = kafka.topic()
    topic.produce(["small", "x" * 5000, "last"])
    assert project(sandbox, topic, 2, "--max-message-size", "1KiB") == ["small", "last"]
    listed = sandbox.run("weir", "dead", "list", "--source", topic.source, *INTO_SQLITE).stdout
    assert json.loads(listed)["id"] == "0:1" and "max-message-size" in listed


def test_a_full_queue_is_refilled_as_soon_as_it_is_drained(sandbox, kafka):
    """Left to itself, librdkafka 2.0 would wait a second for each of these 200 batches."""
    topic = kafka.topic()
    topic.produce(numbers(0, 2000), "-X", "batch.num.messages=10")
    weir = start(sandbox, topic, "--kafka.queued.min.messages", "5", "--rate", "2000/s")
    assert printed(weir, 2000) == numbers(0, 2000)


def test_a_member_that_is_held_back_stays_in_its_group(sandbox, kafka):
    topic = kafka.topic()
    topic.produce(numbers(0, 50))
    sink = "exec:touch started; until [ -e go ]; do sleep 0.1; done; cat >>got; echo >>got"
    weir = start(sandbox, topic, "--sink", sink, "--concurrency", "1", "--order", "all",
                 "--kafka.max.poll.interval.ms", "3000", "--log-level", "debug")
    weir.wait_until((sandbox.path / "started").exists)
    time.sleep(5)
    sandbox.write("go", "")
    weir.wait_until(lambda: len(sandbox.lines("got")) >= 50)
    assert "assigns 1 " in weir.stderr and "revokes" not in weir.stderr
    assert sandbox.lines("got") == numbers(0, 50)


@pytest.mark.asan
def test_a_broker_that_fails_for_a_while_loses_and_repeats_nothing(sandbox, kafka):
    topic = kafka.topic()
    topic.produce(numbers(0, 10))
    kafka.fail_next(protocol.LIST_OFFSETS, protocol.NOT_LEADER)
    kafka.fail_next(protocol.FETCH, protocol.NOT_LEADER, protocol.BROKER_FAULT)
    kafka.fail_next(protocol.OFFSET_COMMIT, protocol.BROKER_FAULT)
    weir = start(sandbox, topic, *INTO_SQLITE, "--name", "g", "--backoff", "50ms..100ms")
    weir.wait_until(lambda: topic.committed("g") == [10])
    kafka.set_up(False)
    weir.wait_for_output("Kafka: .*(refused|Disconnected)")
    kafka.set_up(True)
    topic.produce(numbers(10, 20))
    weir.wait_until(lambda: len(rows(sandbox)) >= 20)
    weir.stop()
    assert rows(sandbox) == numbers(0, 20)


def test_a_fetch_that_fails_at_the_end_of_the_log_skips_nothing(sandbox, kafka):
    """librdkafka 2.2 to 2.13 move their position past the offset of an error."""
    topic = kafka.topic()
    topic.produce(numbers(0, 5))
    weir = start(sandbox, topic, *INTO_SQLITE, "--backoff", "50ms", "--poll-period", "50ms",
                 "--log-level", "debug", "--kafka.debug", "fetch",
                 "--kafka.session.timeout.ms", "200000")

    def fetches_after(text):
        return weir.stderr.rpartition(text)[2].count("Fetch topic")

    weir.wait_until(lambda: len(rows(sandbox)) == 5)
    # An error is dropped unread if the partition is given up or started again meanwhile.
    for _ in range(3):
        before = weir.stderr
        kafka.fail_next(protocol.FETCH, protocol.TIMED_OUT)
        weir.wait_until(lambda: fetches_after(before) > 20, "fetches after the one that fails")
        if "cannot read" in weir.stderr:
            break
    weir.wait_for_output("cannot read")
    weir.wait_until(lambda: fetches_after("cannot read") > 10, "some empty fetches")
    topic.produce(numbers(5, 10))
    weir.wait_until(lambda: rows(sandbox)[-1] == "9")
    weir.stop()
    assert rows(sandbox) == numbers(0, 10)


@pytest.mark.parametrize("limit", ["until-idle", "max-outage"])
def test_a_cluster_that_is_out_of_reach_is_an_outage_and_not_an_empty_topic(sandbox, kafka, limit):
    topic = kafka.topic()
    topic.produce(["0"])
    sink = "exec:touch started; until [ -e go ]; do sleep 0.05; done"
    weir = start(sandbox, topic, "--sink", sink, "--store", "sqlite:weir.db", f"--{limit}", "2s",
                 "--kafka.session.timeout.ms", "200000")
    weir.wait_until((sandbox.path / "started").exists)
    kafka.set_up(False)
    weir.wait_for_output("cannot reach any Kafka broker")
    sandbox.write("go", "")
    assert re.search("error: .*broker", weir.wait(1).stderr)


def test_an_outage_is_over_once_a_broker_is_connected_however_slow_it_is(sandbox, kafka):
    topic = kafka.topic()
    topic.produce(["0"])
    weir = start(sandbox, topic, "--kafka.reconnect.backoff.max.ms", "200")
    weir.wait_for_output("^0$")
    kafka.set_up(False)
    weir.wait_for_output("cannot reach any Kafka broker")
    kafka.set_delay(1200)
    kafka.set_up(True)
    weir.wait_for_output("the source is back")


def test_a_stop_fails_in_time_if_the_last_offset_cannot_be_committed(sandbox, kafka):
    topic = kafka.topic()
    topic.produce(["0"])
    sink = "exec:touch started; until [ -e go ]; do sleep 0.05; done; touch done"
    weir = start(sandbox, topic, "--sink", sink, "--kafka.session.timeout.ms", "200000",
                 "--stop-timeout", "1s")
    weir.wait_until((sandbox.path / "started").exists)
    kafka.set_up(False)
    sandbox.write("go", "")
    wait_until((sandbox.path / "done").exists)
    weir.stop(status=1)


@pytest.mark.asan
def test_a_stop_while_joining_is_clean(sandbox, kafka):
    weir = start(sandbox, kafka.topic(), "--name", "g", "--log-level", "debug", "--kafka.debug",
                 "cgrp")
    weir.wait_for_output("Joining group")
    weir.stop()


def test_a_member_that_froze_past_its_session_joins_again(sandbox, kafka):
    topic = kafka.topic()
    topic.produce(numbers(0, 5))
    weir = start(sandbox, topic, *INTO_SQLITE, "--log-level", "debug")
    weir.wait_until(lambda: len(rows(sandbox)) == 5)
    weir.signal(signal.SIGSTOP)
    topic.produce(numbers(5, 10))
    time.sleep(4)
    weir.signal(signal.SIGCONT)
    weir.wait_for_output(r"revokes 1 (.|\n)*assigns 1 ")
    topic.produce(numbers(10, 15))
    weir.wait_until(lambda: len(rows(sandbox)) >= 15)
    weir.stop()
    assert rows(sandbox) == numbers(0, 15)


@pytest.mark.parametrize("request_", [protocol.JOIN_GROUP, protocol.OFFSET_COMMIT],
                         ids=["join", "commit"])
def test_a_group_that_denies_access_later_ends_the_run(sandbox, kafka, request_):
    topic = kafka.topic()
    kafka.fail_next(request_, protocol.GROUP_DENIED)
    assert "Group authorization failed" in start(sandbox, topic, "--name", "g").wait(1).stderr


def test_tls_and_sasl_are_set_by_options(sandbox, kafka):
    topic = kafka.topic()
    topic.produce(numbers(0, 3))
    authority = Authority(sandbox)
    with contextlib.closing(SecureFront(kafka, authority.context(), "ann", "s3cret")) as front:
        source = f"kafka://127.0.0.1:{front.port}/{topic.name}"
        login = ["--kafka.security.protocol", "SASL_SSL", "--kafka.sasl.mechanism", "PLAIN",
                 "--kafka.sasl.username", "ann", "--kafka.sasl.password"]
        trust = ["--kafka.ssl.ca.location", authority.ca]
        weir = sandbox.start("weir", "run", "--source", source, "--name", "g", *login, "s3cret",
                             *trust, "--log-level", "debug", "--kafka.debug", "all")
        assert printed(weir, 3) == numbers(0, 3)
        assert "s3cret" not in weir.stderr
        assert all(line.startswith("weir: ") for line in weir.stderr.splitlines())
        wrong = refusal(sandbox, source, *login, "guess", *trust)
        assert "Invalid username or password" in wrong and "guess" not in wrong
        assert "certificate verify failed" in refusal(sandbox, source, *login, "s3cret")


def test_a_listener_that_takes_only_iam_is_named_as_such(sandbox, kafka):
    authority = Authority(sandbox)
    with contextlib.closing(SecureFront(kafka, authority.context(), "ann", "s3cret",
                                        ["OAUTHBEARER", "AWS_MSK_IAM"])) as front:
        said = refusal(sandbox, f"kafka://127.0.0.1:{front.port}/orders",
                       "--kafka.security.protocol", "SASL_SSL", "--kafka.sasl.mechanism", "PLAIN",
                       "--kafka.sasl.username", "ann", "--kafka.sasl.password", "s3cret",
                       "--kafka.ssl.ca.location", authority.ca)
    assert "cannot log in to Amazon MSK with IAM: use the cluster's SASL/SCRAM listener" in said


@pytest.mark.parametrize("brokers, option, remedy", [
    ("127.0.0.1", "sasl.mechanism=AWS_MSK_IAM", "SASL/SCRAM listener"),
    ("127.0.0.1", "sasl.jaas.config=software.amazon.msk.auth.iam.IAMLoginModule required;",
     "SASL/SCRAM listener"),
    ("127.0.0.1", "sasl.mechanism=OAUTHBEARER", "no way to get a token"),
    ("b-1.example.kafka.eu-west-1.amazonaws.com:9098", "client.id=x", "takes only IAM"),
])
def test_a_login_that_cannot_work_is_refused_without_connecting(sandbox, brokers, option, remedy):
    said = refusal(sandbox, f"kafka://{brokers}/orders", "--offline", f"--kafka.{option}",
                   "--kafka.security.protocol", "SASL_SSL", command="check", status=2)
    assert remedy in said


def test_oauth_with_a_source_of_tokens_is_accepted(sandbox):
    sandbox.run("weir", "check", "--offline", "--source", "kafka://127.0.0.1/orders",
                "--kafka.security.protocol", "SASL_SSL", "--kafka.sasl.mechanism", "OAUTHBEARER",
                "--kafka.enable.sasl.oauthbearer.unsecure.jwt", "true")


def test_weir_runs_on_the_library_that_was_chosen(sandbox, kafka):
    topic = kafka.topic()
    topic.produce(["0"])
    weir = start(sandbox, topic)
    weir.wait_for_output("^0$")

    def loaded(process):
        lines = Path(f"/proc/{process}/maps").read_text().splitlines()
        return {line.split()[-1] for line in lines if "/librdkafka.so" in line}
    chosen = os.environ.get("WEIR_TEST_LIBRDKAFKA")
    assert loaded(weir.pid) == ({os.path.realpath(chosen)} if chosen else loaded("self"))


@pytest.mark.asan
@pytest.mark.parametrize("command", ["run", "check"])
def test_what_the_cluster_refuses_is_one_line(sandbox, kafka, command):
    topic = kafka.topic()

    def said():
        weir = sandbox.run("weir", command, "--source", topic.source, "--name", "g", status=1)
        assert len(weir.stderr.splitlines()) == 1
        return weir.stderr
    kafka.fail_next(protocol.OFFSET_FETCH, protocol.GROUP_DENIED)
    assert "Group authorization failed" in said()
    topic.set_error(protocol.TOPIC_DENIED)
    assert "Topic authorization failed" in said()
    topic.set_error(protocol.UNKNOWN_TOPIC)
    assert f"there is no Kafka topic {topic.name}" in said()


def test_a_check_does_not_join_the_group(sandbox, kafka):
    topic = kafka.topic()
    kafka.fail_next(protocol.JOIN_GROUP, protocol.GROUP_DENIED)
    sandbox.run("weir", "check", "--source", topic.source, "--name", "g")
    first_to_join = start(sandbox, topic, "--name", "g").wait(1)
    assert "Group authorization failed" in first_to_join.stderr


def test_a_broker_that_is_not_there_is_one_line(sandbox):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        said = refusal(sandbox, f"kafka://127.0.0.1:{closed.getsockname()[1]}/orders")
    assert "Connection refused" in said


@pytest.mark.asan
@pytest.mark.parametrize("source, option, remedy", [
    ("kafka://127.0.0.1", "client.id=x", "needs brokers and a topic"),
    ("kafka:orders", "client.id=x", "needs brokers and a topic"),
    ("kafka://127.0.0.1/a,b", "client.id=x", "one topic"),
    ("kafka://ann:s3cret@127.0.0.1/a", "client.id=x", "kafka.sasl.password"),
    ("kafka://127.0.0.1/a", "group.id=x", "the group is `name`"),
    ("kafka://127.0.0.1/a", "enable.auto.commit=true", "once its message is done"),
    ("kafka://127.0.0.1/a", "topic.auto.offset.reset=latest", "`start`"),
    ("kafka://127.0.0.1/a", "sasl.pasword=s3cret", "kafka.sasl.pasword is not an option"),
    ("kafka://127.0.0.1/a", "session.timeout.ms=soon", "kafka.session.timeout.ms: "),
])
def test_a_wrong_address_or_option_is_refused_without_connecting(sandbox, source, option, remedy):
    said = refusal(sandbox, source, "--offline", f"--kafka.{option}", command="check", status=2)
    assert remedy in said and "s3cret" not in said
