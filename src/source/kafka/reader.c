/* Reads partitions. Each has a queue of its own, which librdkafka fills up to a limit. Leaving it
 * unread is all the back-pressure there is: nothing is paused, so nothing can be left paused.
 *
 * - A position names the last record that was read, and its timestamp. Reading resumes at that
 *   record: if another is there, the offsets no longer mean what they did.
 * - After any error a partition is dropped, and the next fetch starts it again. librdkafka 2.2 to
 *   2.13 count an error as a record, so their position would then be past one that never came. */
#include "base/error.h"

#if WEIR_WITH_KAFKA

#include <inttypes.h>
#include <stdlib.h>

#include "base/text.h"
#include "source/kafka/kafka.h"

#define RECORDS_AT_ONCE 128
#define CACHE_LINE 64
#define LONGEST_ID sizeof "2147483647:9223372036854775807"

struct partition {
    int32_t number;
    struct position position; /* behind it, all has been handed over */
    bool verifying;           /* its last record has been asked for again, and has not come */
    rd_kafka_queue_t *queue;
    size_t run_count, run_bytes; /* taken since the queue was last empty */
    uv_async_t *waker;
    atomic_bool news; /* the queue has stopped being empty since the last fetch began */

    /* Taken from the queue, and not handed over yet. */
    size_t first, end;
    rd_kafka_message_t *records[RECORDS_AT_ONCE];
};

static size_t option_number(const rd_kafka_conf_t *conf, const char *name)
{
    char text[24] = "";
    size_t size = sizeof text;
    rd_kafka_conf_get(conf, name, text, &size);
    return strtoul(text, NULL, 10);
}

weir_status kafka_reader_open(struct kafka *kafka, weir_error *error)
{
    struct kafka_reader *reader = &kafka->reader;
    rd_kafka_conf_t *conf;
    weir_status status = kafka_configure(&conf, kafka->settings, kafka->address.brokers,
                                         kafka->partition_count, error);
    if (status != WEIR_OK) {
        return status;
    }
    reader->full_count = option_number(conf, "queued.min.messages");
    reader->full_bytes = option_number(conf, "queued.max.messages.kbytes") * KIB;
    status = kafka_client_open(kafka, &reader->client, conf, error);
    if (status != WEIR_OK) {
        return status;
    }
    reader->topic = rd_kafka_topic_new(reader->client.handle, kafka->address.topic, NULL);
    return reader->topic ? WEIR_OK : error_no_memory(error);
}

static struct partition *partition_find(const struct kafka_reader *reader, uint32_t number)
{
    return number < reader->partition_count ? reader->partitions[number] : NULL;
}

/* On one of librdkafka's threads. */
static void on_news(rd_kafka_t *handle, void *user)
{
    (void)handle;
    struct partition *partition = user;
    atomic_store(&partition->news, true);
    uv_async_send(partition->waker);
}

bool kafka_reader_has_news(struct source *source, uint32_t number)
{
    const struct kafka *kafka = CONTAINER_OF(source, struct kafka, source);
    struct partition *partition = partition_find(&kafka->reader, number);
    return !partition || atomic_load(&partition->news) || kafka->outage.state == OUTAGE_CONFIRMED;
}

void kafka_reader_drop(struct kafka_reader *reader, uint32_t number)
{
    struct partition *partition = partition_find(reader, number);
    if (!partition) {
        return;
    }
    rd_kafka_queue_cb_event_enable(partition->queue, NULL, NULL);
    rd_kafka_consume_stop(reader->topic, partition->number);
    while (partition->first < partition->end) {
        rd_kafka_message_destroy(partition->records[partition->first++]);
    }
    /* A stopped partition's queue keeps its memory until it is read. */
    for (rd_kafka_message_t *record; (record = rd_kafka_consume_queue(partition->queue, 0));) {
        rd_kafka_message_destroy(record);
    }
    rd_kafka_queue_destroy(partition->queue);
    free(partition);
    reader->partitions[number] = NULL;
}

void kafka_reader_close(struct kafka_reader *reader)
{
    for (uint32_t number = 0; number < reader->partition_count; number++) {
        kafka_reader_drop(reader, number);
    }
    free(reader->partitions);
    if (reader->topic) {
        rd_kafka_topic_destroy(reader->topic);
    }
    kafka_client_close(&reader->client);
}

/* The partition, set to read on from `after`. NULL without memory. */
static struct partition *partition_at(struct kafka *kafka, uint32_t number, struct position after)
{
    struct kafka_reader *reader = &kafka->reader;
    if (number >= reader->partition_count) {
        struct partition **grown = reallocarray(reader->partitions, number + 1, sizeof *grown);
        if (!grown) {
            return NULL;
        }
        reader->partitions = grown;
        while (reader->partition_count <= number) {
            grown[reader->partition_count++] = NULL;
        }
    }
    struct partition *partition = reader->partitions[number];
    if (partition && partition->position.at == after.at) {
        return partition;
    }
    kafka_reader_drop(reader, number);
    bool verifying = last_record_offset(&after) >= 0;
    int64_t offset = verifying ? last_record_offset(&after) : next_offset(&after);
    partition = malloc(sizeof *partition);
    if (!partition || rd_kafka_consume_start(reader->topic, (int32_t)number, offset) != 0) {
        free(partition);
        return NULL;
    }
    *partition = (struct partition){.number = (int32_t)number,
                                    .position = after,
                                    .verifying = verifying,
                                    .waker = &kafka->waker};
    partition->queue =
        rd_kafka_queue_get_partition(reader->client.handle, kafka->address.topic, (int32_t)number);
    rd_kafka_queue_cb_event_enable(partition->queue, on_news, partition);
    return reader->partitions[number] = partition;
}

static void on_drained(struct kafka *kafka, struct partition *partition)
{
    struct kafka_reader *reader = &kafka->reader;

    /* The markers that end transactions have offsets, but are not handed over. */
    offset_list *list = rd_kafka_topic_partition_list_new(1);
    rd_kafka_topic_partition_t *entry =
        rd_kafka_topic_partition_list_add(list, kafka->address.topic, partition->number);
    rd_kafka_position(reader->client.handle, list);
    partition->position.at = MAX(partition->position.at, entry->offset - 1);
    rd_kafka_topic_partition_list_destroy(list);

    /* Once librdkafka has found a queue full, it may not look again for a second. A seek to where
     * the partition already stands makes it look now. */
    if (partition->run_count >= reader->full_count || partition->run_bytes >= reader->full_bytes) {
        rd_kafka_seek(reader->topic, partition->number, next_offset(&partition->position), 0);
    }
    partition->run_count = partition->run_bytes = 0;
}

/* Makes sure that a record is at hand, and that the parcel can hold those that are wanted. */
static bool refill(struct kafka *kafka, struct partition *partition, struct fetch *fetch)
{
    if (partition->first < partition->end) {
        return true;
    }
    size_t wanted = MIN(fetch->most - fetch->parcel.count, RECORDS_AT_ONCE);
    ssize_t count = rd_kafka_consume_batch_queue(partition->queue, 0, partition->records, wanted);
    if (count <= 0) {
        on_drained(kafka, partition);
        return false;
    }
    partition->first = 0;
    partition->end = (size_t)count;
    size_t bytes = 0;
    for (size_t i = 0; i < partition->end; i++) {
        bytes += partition->records[i]->len + partition->records[i]->key_len;
    }
    partition->run_count += partition->end;
    partition->run_bytes += bytes;
    size_t overhead = partition->end * (sizeof(weir_message) + LONGEST_ID + 16);
    arena_expect(&fetch->parcel.arena, MIN(bytes, fetch->most_bytes) + overhead);
    return true;
}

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
    char text[LONGEST_ID];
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
        items[i] = (struct attribute){arena_copy(arena, bytes_of(name)), arena_copy(arena, value),
                                      bytes_of(""), !text_is_utf8(value)};
        if (!items[i].name.data || !items[i].value.data) {
            return false;
        }
    }
    message->attributes = (struct attributes){items, count};
    return items != NULL;
}

static bool copy_record(struct kafka *kafka, rd_kafka_message_t *record, struct parcel *parcel)
{
    struct arena *arena = &parcel->arena;
    weir_message *message = parcel_add(parcel);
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

/* Whether a record from behind the position is the one that was read last. */
static bool is_last_record(const struct position *position, const rd_kafka_message_t *record)
{
    uint64_t timestamp = (uint64_t)rd_kafka_message_timestamp(record, NULL);
    return record->offset == last_record_offset(position) &&
           timestamp == position->detail[DETAIL_RECORD_TIMESTAMP];
}

/* A body was last written by another thread, so ask for it a little before it is copied. */
static void warm_up(const struct partition *partition)
{
    const rd_kafka_message_t *later =
        partition->records[MIN(partition->first + 2, partition->end - 1)];
    for (size_t at = 0; at < MIN(later->len, 2 * KIB); at += CACHE_LINE) {
        __builtin_prefetch((const char *)later->payload + at);
    }
}

/* librdkafka has put an error in the queue, in place of a record. */
static void fail_fetch(struct kafka *kafka, const rd_kafka_message_t *record, struct fetch *fetch)
{
    if (record->err == RD_KAFKA_RESP_ERR__AUTO_OFFSET_RESET) {
        kafka_explain_range(kafka, fetch);
    } else {
        kafka_explain_error(kafka, fetch, record);
    }
}

/* Finishes the fetch, or leaves that to explain.c. */
static void take(struct kafka *kafka, struct partition *partition, struct fetch *fetch)
{
    size_t bytes = 0;
    atomic_store(&partition->news, false);
    while (fetch->parcel.count < fetch->most && refill(kafka, partition, fetch)) {
        rd_kafka_message_t *record = partition->records[partition->first];
        if (fetch->parcel.count > 0 && (record->err || bytes >= fetch->most_bytes)) {
            break;
        }
        if (record->err) {
            fail_fetch(kafka, record, fetch);
            kafka_reader_drop(&kafka->reader, (uint32_t)partition->number);
            return;
        }
        warm_up(partition);
        if (record->offset > partition->position.at) {
            if (!copy_record(kafka, record, &fetch->parcel)) {
                error_no_memory(&fetch->job.error);
                job_finish(&fetch->job, OUTCOME_AGAIN);
                return;
            }
            partition->position = fetch->parcel.last->position;
            bytes += record->len + record->key_len;
        } else if (partition->verifying && !is_last_record(&partition->position, record)) {
            kafka_explain_replaced(kafka, fetch, record->offset);
            return;
        }
        partition->verifying = false;
        rd_kafka_message_destroy(partition->records[partition->first++]);
    }
    if (fetch->parcel.count == 0 && kafka->outage.state == OUTAGE_CONFIRMED) {
        error_format(&fetch->job.error, WEIR_IO, "cannot reach any Kafka broker of %s",
                     kafka->address.brokers);
        job_finish(&fetch->job, OUTCOME_AGAIN);
        return;
    }
    fetch->reach = partition->position;
    job_finish(&fetch->job, OUTCOME_DONE);
}

void kafka_reader_fetch(struct source *source, struct fetch *fetch)
{
    struct kafka *kafka = CONTAINER_OF(source, struct kafka, source);
    if (fetch->after.detail[DETAIL_IDENTITY] != kafka->identity) {
        error_format(&fetch->job.error, WEIR_INVALID,
                     "the stored positions of %s belong to another topic or cluster than %s on "
                     "%s: choose another name, or use weir reset",
                     kafka->settings->name, kafka->address.topic, kafka->address.brokers);
        job_finish(&fetch->job, OUTCOME_FATAL);
        return;
    }
    struct partition *partition = partition_at(kafka, fetch->segment, fetch->after);
    if (!partition) {
        error_no_memory(&fetch->job.error);
        job_finish(&fetch->job, OUTCOME_AGAIN);
        return;
    }
    take(kafka, partition, fetch);
}

#endif
