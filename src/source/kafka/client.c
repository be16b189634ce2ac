/* What the member and the reader have in common: opening, events, errors and closing. */
#include "base/error.h"

#if WEIR_WITH_KAFKA

#include <syslog.h>

#include "io/thread.h"
#include "source/kafka/kafka.h"

#define CLOSING_TIME WEIR_SECONDS(3)

/* On one of librdkafka's threads. */
static void on_ready(rd_kafka_t *handle, void *waker)
{
    (void)handle;
    uv_async_send(waker);
}

weir_status kafka_client_open(struct kafka *kafka, struct kafka_client *client,
                              rd_kafka_conf_t *conf, weir_error *error)
{
    char reason[400] = "";
    client->handle = rd_kafka_new(RD_KAFKA_CONSUMER, conf, reason, sizeof reason);
    if (!client->handle) {
        rd_kafka_conf_destroy(conf);
        return error_set(error, WEIR_INVALID, "cannot make a Kafka client of these options: %s",
                         reason);
    }
    /* Only a client with a group has a consumer's queue. */
    client->events = rd_kafka_queue_get_consumer(client->handle);
    if (client->events) {
        rd_kafka_poll_set_consumer(client->handle);
    } else {
        client->events = rd_kafka_queue_get_main(client->handle);
    }
    rd_kafka_set_log_queue(client->handle, NULL);
    rd_kafka_queue_cb_event_enable(client->events, on_ready, &kafka->waker);
    return WEIR_OK;
}

weir_status kafka_status(rd_kafka_resp_err_t code)
{
    switch (code) {
    case RD_KAFKA_RESP_ERR__AUTHENTICATION:
    case RD_KAFKA_RESP_ERR_SASL_AUTHENTICATION_FAILED:
    case RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED:
    case RD_KAFKA_RESP_ERR_GROUP_AUTHORIZATION_FAILED:
    case RD_KAFKA_RESP_ERR_CLUSTER_AUTHORIZATION_FAILED:
        return WEIR_DENIED;
    case RD_KAFKA_RESP_ERR_UNSUPPORTED_COMPRESSION_TYPE:
    case RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE:
        return WEIR_UNSUPPORTED;
    case RD_KAFKA_RESP_ERR_TOPIC_EXCEPTION:
    case RD_KAFKA_RESP_ERR_INVALID_GROUP_ID:
    case RD_KAFKA_RESP_ERR_INVALID_SESSION_TIMEOUT:
    case RD_KAFKA_RESP_ERR_INCONSISTENT_GROUP_PROTOCOL:
    case RD_KAFKA_RESP_ERR__FATAL:
        return WEIR_INVALID;
    default:
        return WEIR_IO;
    }
}

void kafka_fail(struct kafka *kafka, weir_status status, const char *reason)
{
    if (kafka->source.failure.status == WEIR_OK) {
        error_format(&kafka->source.failure, status, "cannot go on with the Kafka topic %s: %s",
                     kafka->address.topic, reason);
    }
    loop_hurry(kafka->loop);
}

static void on_error(struct kafka *kafka, struct kafka_client *client, rd_kafka_event_t *event)
{
    rd_kafka_resp_err_t code = rd_kafka_event_error(event);
    if (code == RD_KAFKA_RESP_ERR__ALL_BROKERS_DOWN) {
        client->disconnected = true;
        return; /* each has been reported, with its reason */
    }
    weir_error error;
    error_format(&error, rd_kafka_event_error_is_fatal(event) ? WEIR_INVALID : kafka_status(code),
                 "%s", rd_kafka_event_error_string(event));
    if (code == RD_KAFKA_RESP_ERR__AUTHENTICATION) {
        kafka_login_advise(client->handle, &error);
    }
    if (!kafka->opened) {
        if (kafka->open_error.status == WEIR_OK || kafka->open_error.status == WEIR_IO) {
            kafka->open_error = error;
        }
    } else if (error.status == WEIR_IO || code == RD_KAFKA_RESP_ERR__AUTHENTICATION) {
        /* A login that worked at the start may fail for a while, as when a token is renewed. */
        log_warning(kafka->logger, "Kafka: %s", error.message);
    } else {
        kafka_fail(kafka, error.status, error.message);
    }
}

static void on_log(struct kafka *kafka, rd_kafka_event_t *event)
{
    const char *facility, *line;
    int level;
    if (rd_kafka_event_log(event, &facility, &line, &level) == 0) {
        /* A connection's failure comes as an error too. */
        bool notable = kafka->opened && level <= LOG_WARNING && strcmp(facility, "FAIL") != 0;
        log_line(kafka->logger, notable ? WEIR_LOG_WARNING : WEIR_LOG_DEBUG, "Kafka: %s", line);
    }
}

rd_kafka_event_t *kafka_client_event(struct kafka *kafka, struct kafka_client *client, int millis)
{
    rd_kafka_event_t *event;
    for (; client->events && (event = rd_kafka_queue_poll(client->events, millis)); millis = 0) {
        switch (rd_kafka_event_type(event)) {
        case RD_KAFKA_EVENT_ERROR:
            on_error(kafka, client, event);
            break;
        case RD_KAFKA_EVENT_LOG:
            on_log(kafka, event);
            break;
        default:
            return event;
        }
        rd_kafka_event_destroy(event);
    }
    return NULL;
}

rd_kafka_resp_err_t kafka_resolve(struct kafka *kafka, offset_list *offsets)
{
    rd_kafka_resp_err_t code =
        rd_kafka_offsets_for_times(kafka->reader.client.handle, offsets, KAFKA_CALL_MILLIS);
    for (int i = 0; i < offsets->cnt && !code; i++) {
        code = offsets->elems[i].err;
        if (!code && offsets->elems[i].offset < 0) {
            code = RD_KAFKA_RESP_ERR__NO_OFFSET;
        }
    }
    return code;
}

rd_kafka_resp_err_t kafka_resolve_one(struct kafka *kafka, int32_t partition, int64_t *offset)
{
    offset_list *list = rd_kafka_topic_partition_list_new(1);
    rd_kafka_topic_partition_list_add(list, kafka->address.topic, partition)->offset = *offset;
    rd_kafka_resp_err_t code = kafka_resolve(kafka, list);
    *offset = list->elems[0].offset;
    rd_kafka_topic_partition_list_destroy(list);
    return code;
}

rd_kafka_resp_err_t kafka_refresh(struct kafka *kafka, int millis)
{
    const rd_kafka_metadata_t *metadata;
    rd_kafka_resp_err_t code =
        rd_kafka_metadata(kafka->reader.client.handle, 0, kafka->reader.topic, &metadata, millis);
    if (!code) {
        rd_kafka_metadata_destroy(metadata);
    }
    return code;
}

offset_list *kafka_list_partitions(const struct kafka *kafka)
{
    offset_list *list = rd_kafka_topic_partition_list_new(kafka->partition_count);
    rd_kafka_topic_partition_list_add_range(list, kafka->address.topic, 0,
                                            kafka->partition_count - 1);
    return list;
}

rd_kafka_resp_err_t kafka_first_error(const offset_list *offsets)
{
    for (int i = 0; i < offsets->cnt; i++) {
        if (offsets->elems[i].err) {
            return offsets->elems[i].err;
        }
    }
    return 0;
}

rd_kafka_resp_err_t kafka_commit_result(rd_kafka_event_t *reply)
{
    rd_kafka_resp_err_t code = rd_kafka_event_error(reply);
    const offset_list *offsets = rd_kafka_event_topic_partition_list(reply);
    return code || !offsets ? code : kafka_first_error(offsets);
}

static void *destroy(void *handle)
{
    rd_kafka_destroy(handle); /* a member leaves its group */
    return NULL;
}

/* With the coordinator out of reach, leaving takes a whole session time-out. A stop must not wait
 * for that, so it is done on a thread that can be left behind. */
void kafka_client_close(struct kafka_client *client)
{
    if (!client->handle) {
        return;
    }
    rd_kafka_queue_cb_event_enable(client->events, NULL, NULL);
    rd_kafka_queue_destroy(client->events);
    if (!thread_try(destroy, client->handle, CLOSING_TIME)) {
        destroy(client->handle);
    }
    *client = (struct kafka_client){0};
}

#endif
