#include "base/error.h"

#if WEIR_WITH_KAFKA

#include "sink/publish/kafka_record.h"

rd_kafka_resp_err_t kafka_produce(rd_kafka_t *handle, struct record *record)
{
    rd_kafka_headers_t *headers = rd_kafka_headers_new(record->attributes.count);
    for (size_t i = 0; i < record->attributes.count; i++) {
        const struct attribute *each = &record->attributes.items[i];
        rd_kafka_header_add(headers, each->name.data, (ssize_t)each->name.size, each->value.data,
                            (ssize_t)each->value.size);
    }
    weir_bytes key = record->message->key;
    const rd_kafka_vu_t parts[] = {
        {.vtype = RD_KAFKA_VTYPE_TOPIC, .u.cstr = record->to[TO_NAME].data},
        {.vtype = RD_KAFKA_VTYPE_KEY, .u.mem = {key.size > 0 ? (void *)key.data : NULL, key.size}},
        {.vtype = RD_KAFKA_VTYPE_VALUE,
         .u.mem = {record->tombstone ? NULL : (void *)record->body.data, record->body.size}},
        {.vtype = RD_KAFKA_VTYPE_HEADERS, .u.headers = headers},
        /* A producer that is dropped may outlive the message. */
        {.vtype = RD_KAFKA_VTYPE_MSGFLAGS, .u.i = RD_KAFKA_MSG_F_COPY},
        {.vtype = RD_KAFKA_VTYPE_OPAQUE, .u.ptr = record},
    };
    rd_kafka_error_t *failure = rd_kafka_produceva(handle, parts, COUNT_OF(parts));
    if (!failure) {
        return 0;
    }
    rd_kafka_resp_err_t code = rd_kafka_error_code(failure);
    rd_kafka_error_destroy(failure);
    rd_kafka_headers_destroy(headers);
    return code;
}

weir_verdict kafka_verdict_of(rd_kafka_resp_err_t code)
{
    switch (code) {
    case RD_KAFKA_RESP_ERR__FATAL:
    case RD_KAFKA_RESP_ERR__PURGE_QUEUE:
    case RD_KAFKA_RESP_ERR__PURGE_INFLIGHT:
    case RD_KAFKA_RESP_ERR_OUT_OF_ORDER_SEQUENCE_NUMBER:
        return 0;
    case RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE:
    case RD_KAFKA_RESP_ERR_RECORD_LIST_TOO_LARGE:
    case RD_KAFKA_RESP_ERR_INVALID_RECORD:
    case RD_KAFKA_RESP_ERR_INVALID_MSG:
        return WEIR_REJECT;
    case RD_KAFKA_RESP_ERR__UNKNOWN_TOPIC:
    case RD_KAFKA_RESP_ERR__UNKNOWN_PARTITION:
    case RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART:
    case RD_KAFKA_RESP_ERR_TOPIC_EXCEPTION:
    case RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED:
        return WEIR_RETRY;
    default:
        return WEIR_BUSY;
    }
}

void kafka_explain(const char *topic, rd_kafka_resp_err_t code, weir_error *error)
{
    if (code == RD_KAFKA_RESP_ERR__UNKNOWN_TOPIC ||
        code == RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART) {
        error_format(error, WEIR_NOT_FOUND,
                     "there is no Kafka topic %s: check its name, or create it", topic);
        return;
    }
    const char *remedy = "";
    if (code == RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE) {
        remedy = "; the limits are the topic's max.message.bytes and sink-kafka.message.max.bytes";
    } else if (code == RD_KAFKA_RESP_ERR_INVALID_RECORD) {
        remedy = "; a compacted topic needs a key";
    }
    error_format(error, kafka_status(code), "cannot publish to the Kafka topic %s: %s%s", topic,
                 rd_kafka_err2str(code), remedy);
}

#endif
