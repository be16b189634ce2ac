/* From a Kafka record to a message and its position. */
#include "base/error.h"

#if WEIR_WITH_KAFKA

#include "base/text.h"
#include "source/kafka/kafka.h"

static char *prepend_number(char *end, uint64_t number)
{
    do {
        *--end = (char)('0' + number % 10);
    } while (number /= 10);
    return end;
}

/* "PARTITION:OFFSET". By hand, as printf would be a quarter of what a message costs. */
static weir_bytes copy_id(struct arena *arena, const rd_kafka_message_t *record)
{
    char text[KAFKA_MAX_ID_SIZE];
    char *end = text + sizeof text;
    char *start = prepend_number(end, (uint64_t)record->offset);
    *--start = ':';
    start = prepend_number(start, (uint64_t)record->partition);
    return arena_copy(arena, (weir_bytes){start, (size_t)(end - start)});
}

static bool copy_headers(struct arena *arena, rd_kafka_message_t *record, weir_message *message)
{
    rd_kafka_headers_t *headers;
    rd_kafka_resp_err_t code = rd_kafka_message_headers(record, &headers);
    if (code) {
        message->defect = code == RD_KAFKA_RESP_ERR__NOENT ? NULL : "its headers cannot be read";
        return true;
    }
    size_t count = rd_kafka_header_cnt(headers);
    struct attribute *items = arena_take(arena, count * sizeof *items);
    for (size_t i = 0; items && i < count; i++) {
        const char *name;
        const void *data;
        size_t size;
        rd_kafka_header_get_all(headers, i, &name, &data, &size);
        weir_bytes value = {data, size};
        items[i] = (struct attribute){.name = arena_copy(arena, bytes_of(name)),
                                      .value = arena_copy(arena, value),
                                      .type = bytes_of(""),
                                      .binary = !text_is_utf8(value)};
        if (!items[i].name.data || !items[i].value.data) {
            return false;
        }
    }
    message->attributes = (struct attributes){items, count};
    return items != NULL;
}

bool kafka_record_copy(const struct kafka *kafka, rd_kafka_message_t *record,
                       struct message_batch *batch)
{
    struct arena *arena = &batch->arena;
    weir_message *message = message_batch_add(batch);
    if (!message) {
        return false;
    }
    message->id = copy_id(arena, record);
    message->key = arena_copy(arena, (weir_bytes){record->key, record->key_len});
    message->body = arena_copy(arena, (weir_bytes){record->payload, record->len});
    message->tombstone = !record->payload;
    int64_t timestamp = rd_kafka_message_timestamp(record, NULL);
    message->position = kafka_position(kafka, record->offset + 1);
    message->position.detail[DETAIL_RECORD_END] = (uint64_t)record->offset + 1;
    message->position.detail[DETAIL_RECORD_TIMESTAMP] = (uint64_t)timestamp;
    message->sent_at = MAX(timestamp, 0);
    return message->id.data && message->key.data && message->body.data &&
           copy_headers(arena, record, message);
}

bool kafka_record_is_last(const struct position *position, const rd_kafka_message_t *record)
{
    uint64_t timestamp = (uint64_t)rd_kafka_message_timestamp(record, NULL);
    return record->offset == last_record_offset(position) &&
           timestamp == position->detail[DETAIL_RECORD_TIMESTAMP];
}

#endif
