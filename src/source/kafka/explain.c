/* Why a partition cannot be read, and what to do about it. */
#include "base/error.h"

#if WEIR_WITH_KAFKA

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "source/kafka/kafka.h"

#define ALL_PARTITIONS UINT32_MAX

/* Appends the command that moves a partition to its oldest message. */
static void advise_reset(const struct kafka *kafka, uint32_t partition, weir_error *error)
{
    char scope[32] = "";
    if (partition != ALL_PARTITIONS) {
        snprintf(scope, sizeof scope, kafka->settings->store ? " --segment %u" : ":%u", partition);
    }
    if (kafka->preview) {
        error_format(error, error->status, "%s run it again", error->message);
    } else if (kafka->settings->store) {
        error_format(error, error->status, "%s use: weir reset%s --to start", error->message,
                     scope);
    } else {
        error_format(error, error->status,
                     "%s use: kafka-consumer-groups.sh --reset-offsets --to-earliest --execute "
                     "--group %s --topic %s%s --bootstrap-server %s",
                     error->message, kafka->settings->name, kafka->address.topic, scope,
                     kafka->address.brokers);
    }
}

static void fail_as_replaced(const struct kafka *kafka, struct fetch *fetch, int64_t offset,
                             const char *finding)
{
    error_format(&fetch->job.error, WEIR_NOT_FOUND,
                 "offset %" PRId64 " %s in partition %u of the Kafka topic %s: the topic was made "
                 "anew, or the partition lost its last messages. To read the whole topic from its "
                 "start,",
                 offset, finding, fetch->segment, kafka->address.topic);
    advise_reset(kafka, ALL_PARTITIONS, &fetch->job.error);
    job_finish(&fetch->job, OUTCOME_FATAL);
}

static void fail_as_expired(const struct kafka *kafka, struct fetch *fetch, int64_t oldest)
{
    error_format(&fetch->job.error, WEIR_NOT_FOUND,
                 "offset %" PRId64 " is out of range in partition %u of the Kafka topic %s: "
                 "offsets up to %" PRId64 " have expired unread. To go on from the oldest that is "
                 "left,",
                 next_offset(&fetch->after), fetch->segment, kafka->address.topic, oldest - 1);
    advise_reset(kafka, fetch->segment, &fetch->job.error);
    job_finish(&fetch->job, OUTCOME_FATAL);
}

static void fail_to_read(const struct kafka *kafka, struct fetch *fetch, rd_kafka_resp_err_t code,
                         const char *reason, bool may_pass)
{
    weir_status status = kafka_status(code);
    error_format(&fetch->job.error, status,
                 "cannot read partition %u of the Kafka topic %s at offset %" PRId64 ": %s",
                 fetch->segment, kafka->address.topic, next_offset(&fetch->after), reason);
    job_finish(&fetch->job, may_pass && status == WEIR_IO ? OUTCOME_AGAIN : OUTCOME_FATAL);
}

void kafka_explain_replaced(const struct kafka *kafka, struct fetch *fetch, int64_t offset)
{
    fail_as_replaced(kafka, fetch, offset, "holds another message than before");
}

struct range_query {
    struct task task;
    struct kafka *kafka;
    struct fetch *fetch; /* not to be touched once the source is closing */
    int32_t partition;
    int64_t oldest;
    rd_kafka_resp_err_t result;
};

/* On the worker. */
static void find_oldest(struct task *task)
{
    struct range_query *query = CONTAINER_OF(task, struct range_query, task);
    query->oldest = RD_KAFKA_OFFSET_BEGINNING;
    query->result = kafka_resolve_one(query->kafka, query->partition, &query->oldest);
}

static void judge_range(struct kafka *kafka, struct fetch *fetch, int64_t oldest)
{
    int64_t next = next_offset(&fetch->after);
    int64_t last = last_record_offset(&fetch->after);
    if (next < oldest) {
        fail_as_expired(kafka, fetch, oldest);
    } else if (last < 0 || last >= oldest) {
        fail_as_replaced(kafka, fetch, next, "is out of range");
    } else {
        /* Only what was read has expired. The next fetch will not ask for the last record. */
        fetch->reach = kafka_position(kafka, next);
        kafka->source.readable = true;
        job_finish(&fetch->job, OUTCOME_DONE);
    }
}

static void on_oldest(struct task *task)
{
    struct range_query *query = CONTAINER_OF(task, struct range_query, task);
    struct kafka *kafka = query->kafka;
    if (!kafka->closing && query->result) {
        fail_to_read(kafka, query->fetch, query->result, rd_kafka_err2str(query->result), true);
    } else if (!kafka->closing) {
        judge_range(kafka, query->fetch, query->oldest);
    }
    free(query);
}

/* The broker has no such offset. It is asked which it has. */
static void query_range(struct kafka *kafka, struct fetch *fetch)
{
    struct range_query *query = malloc(sizeof *query);
    if (!query) {
        error_no_memory(&fetch->job.error);
        job_finish(&fetch->job, OUTCOME_AGAIN);
        return;
    }
    *query = (struct range_query){.task = {.run = find_oldest, .done = on_oldest},
                                  .kafka = kafka,
                                  .fetch = fetch,
                                  .partition = (int32_t)fetch->segment};
    workers_submit(kafka->workers, &query->task);
}

void kafka_explain_error(struct kafka *kafka, struct fetch *fetch, const rd_kafka_message_t *record)
{
    rd_kafka_resp_err_t code = record->err;
    if (code == RD_KAFKA_RESP_ERR__AUTO_OFFSET_RESET) {
        query_range(kafka, fetch);
        return;
    }
    /* A broker's error may pass. One of librdkafka's own, such as a batch that it cannot unpack,
     * would come again. */
    bool may_pass = code > RD_KAFKA_RESP_ERR__END || code == RD_KAFKA_RESP_ERR__UNKNOWN_TOPIC ||
                    code == RD_KAFKA_RESP_ERR__UNKNOWN_PARTITION;
    fail_to_read(kafka, fetch, code, rd_kafka_message_errstr(record), may_pass);
}

#endif
