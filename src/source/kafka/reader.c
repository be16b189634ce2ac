/* Reads partitions. Each has a queue of its own, which librdkafka fills up to a limit. Leaving it
 * unread is all the back-pressure there is: nothing is paused, so nothing can be left paused.
 *
 * - A position names the last record that was read, and its timestamp. Reading resumes at that
 *   record: if another is there, the offsets no longer mean what they did.
 * - After any error a partition is dropped, and the next fetch starts it again. librdkafka 2.2 to
 *   2.13 count an error as a record, so their position would then be past one that never came. */
#include "base/error.h"

#if WEIR_WITH_KAFKA

#include <assert.h>
#include <stdlib.h>

#include "source/kafka/kafka.h"

#define RECORDS_AT_ONCE 128
#define CACHE_LINE 64

struct kafka_partition {
    int32_t number;
    struct position position; /* behind it, all has been handed over */
    bool verifying;           /* its last record has been asked for again, and has not come */
    rd_kafka_queue_t *queue;
    size_t taken_count, taken_bytes; /* since the queue was last empty */
    uv_async_t *waker;
    atomic_bool readable; /* the queue has stopped being empty since the last fetch began */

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
    status = kafka_client_open(&reader->client, RD_KAFKA_CONSUMER, conf, &kafka->waker, error);
    if (status != WEIR_OK) {
        return status;
    }
    reader->topic = rd_kafka_topic_new(reader->client.handle, kafka->address.topic, NULL);
    return reader->topic ? WEIR_OK : error_no_memory(error);
}

static struct kafka_partition *partition_find(const struct kafka_reader *reader, uint32_t number)
{
    return number < reader->partition_count ? reader->partitions[number] : NULL;
}

/* On one of librdkafka's threads. */
static void on_readable(rd_kafka_t *handle, void *user)
{
    (void)handle;
    struct kafka_partition *partition = user;
    atomic_store(&partition->readable, true);
    uv_async_send(partition->waker);
}

bool kafka_reader_is_readable(struct source *source, uint32_t number)
{
    const struct kafka *kafka = CONTAINER_OF(source, struct kafka, source);
    struct kafka_partition *partition = partition_find(&kafka->reader, number);
    return !partition || atomic_load(&partition->readable) ||
           kafka->outage.state == OUTAGE_CONFIRMED;
}

void kafka_reader_drop(struct kafka_reader *reader, uint32_t number)
{
    struct kafka_partition *partition = partition_find(reader, number);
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
static struct kafka_partition *partition_at(struct kafka *kafka, uint32_t number,
                                            struct position after)
{
    struct kafka_reader *reader = &kafka->reader;
    if (number >= reader->partition_count) {
        struct kafka_partition **grown =
            reallocarray(reader->partitions, number + 1, sizeof *grown);
        if (!grown) {
            return NULL;
        }
        reader->partitions = grown;
        while (reader->partition_count <= number) {
            grown[reader->partition_count++] = NULL;
        }
    }
    struct kafka_partition *partition = reader->partitions[number];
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
    *partition = (struct kafka_partition){.number = (int32_t)number,
                                          .position = after,
                                          .verifying = verifying,
                                          .waker = &kafka->waker};
    partition->queue =
        rd_kafka_queue_get_partition(reader->client.handle, kafka->address.topic, (int32_t)number);
    rd_kafka_queue_cb_event_enable(partition->queue, on_readable, partition);
    reader->partitions[number] = partition;
    return partition;
}

static void on_drained(struct kafka *kafka, struct kafka_partition *partition)
{
    assert(partition->first == partition->end); /* so no error is waiting */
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
    if (partition->taken_count >= reader->full_count ||
        partition->taken_bytes >= reader->full_bytes) {
        rd_kafka_seek(reader->topic, partition->number, next_offset(&partition->position), 0);
    }
    partition->taken_count = partition->taken_bytes = 0;
}

/* Makes sure that a record is at hand, and that the batch can hold those that are wanted. */
static bool refill(struct kafka *kafka, struct kafka_partition *partition, struct fetch *fetch)
{
    if (partition->first < partition->end) {
        return true;
    }
    size_t wanted = MIN(fetch->max_messages - fetch->batch.count, RECORDS_AT_ONCE);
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
    partition->taken_count += partition->end;
    partition->taken_bytes += bytes;
    size_t overhead = partition->end * (sizeof(weir_message) + KAFKA_MAX_ID_SIZE + 16);
    arena_expect(&fetch->batch.arena, MIN(bytes, fetch->max_bytes) + overhead);
    return true;
}

/* A body was last written by another thread, so ask for it a little before it is copied. */
static void prefetch_body(const struct kafka_partition *partition)
{
    const rd_kafka_message_t *later =
        partition->records[MIN(partition->first + 2, partition->end - 1)];
    for (size_t at = 0; at < MIN(later->len, 2 * KIB); at += CACHE_LINE) {
        __builtin_prefetch((const char *)later->payload + at);
    }
}

/* By the broker's last reply. Before the first, the end is not known. */
static bool is_lagging(const struct kafka *kafka, const struct kafka_partition *partition)
{
    int64_t oldest, end;
    rd_kafka_resp_err_t code = rd_kafka_get_watermark_offsets(
        kafka->reader.client.handle, kafka->address.topic, partition->number, &oldest, &end);
    return code || end < 0 || end > next_offset(&partition->position);
}

/* Finishes the fetch, or leaves that to explain.c. */
static void take(struct kafka *kafka, struct kafka_partition *partition, struct fetch *fetch)
{
    assert(partition->position.at == fetch->after.at);
    size_t bytes = 0;
    atomic_store(&partition->readable, false);
    while (fetch->batch.count < fetch->max_messages && refill(kafka, partition, fetch)) {
        rd_kafka_message_t *record = partition->records[partition->first];
        if (fetch->batch.count > 0 && (record->err || bytes >= fetch->max_bytes)) {
            break;
        }
        if (record->err) {
            kafka_explain_error(kafka, fetch, record);
            kafka_reader_drop(&kafka->reader, (uint32_t)partition->number);
            return;
        }
        prefetch_body(partition);
        if (record->offset > partition->position.at) {
            if (!kafka_record_copy(kafka, record, &fetch->batch)) {
                error_no_memory(&fetch->job.error);
                job_finish(&fetch->job, OUTCOME_AGAIN);
                return;
            }
            partition->position = fetch->batch.last->position;
            bytes += record->len + record->key_len;
        } else if (partition->verifying && !kafka_record_is_last(&partition->position, record)) {
            kafka_explain_replaced(kafka, fetch, record->offset);
            return;
        }
        partition->verifying = false;
        rd_kafka_message_destroy(partition->records[partition->first++]);
    }
    if (fetch->batch.count == 0 && kafka->outage.state == OUTAGE_CONFIRMED) {
        error_format(&fetch->job.error, WEIR_IO, "cannot reach any Kafka broker of %s",
                     kafka->address.brokers);
        job_finish(&fetch->job, OUTCOME_AGAIN);
        return;
    }
    fetch->reach = partition->position;
    fetch->lagging = fetch->batch.count == 0 && is_lagging(kafka, partition);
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
    struct kafka_partition *partition = partition_at(kafka, fetch->segment, fetch->after);
    if (!partition) {
        error_no_memory(&fetch->job.error);
        job_finish(&fetch->job, OUTCOME_AGAIN);
        return;
    }
    take(kafka, partition, fetch);
}

#endif
