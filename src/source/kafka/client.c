/* What the member and the reader have in common: events, errors and offsets. */
#include "base/error.h"

#if WEIR_WITH_KAFKA

#include "source/kafka/kafka.h"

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
    weir_error error;
    if (!kafka_read_error(client, event, &error)) {
        return;
    }
    rd_kafka_resp_err_t code = rd_kafka_event_error(event);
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

rd_kafka_event_t *kafka_client_event(struct kafka *kafka, struct kafka_client *client, int millis)
{
    rd_kafka_event_t *event;
    for (; client->events && (event = rd_kafka_queue_poll(client->events, millis)); millis = 0) {
        switch (rd_kafka_event_type(event)) {
        case RD_KAFKA_EVENT_ERROR:
            on_error(kafka, client, event);
            break;
        case RD_KAFKA_EVENT_LOG:
            kafka_log(kafka->logger, event, kafka->opened);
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

#endif
