/* Offsets are gathered into one commit a tick. With a store they are only a mirror, and their jobs
 * finish at once; with none they finish when the group has answered. */
#include "base/error.h"

#if WEIR_WITH_KAFKA

#include <assert.h>

#include "io/clock.h"
#include "source/kafka/kafka.h"

void kafka_commit_send(struct kafka *kafka)
{
    struct kafka_commits *commits = &kafka->commits;
    const struct kafka_client *member = &kafka->group.client;
    if (!commits->changed || !kafka->group.joined) {
        return;
    }
    if (rd_kafka_commit_queue(member->handle, commits->offsets, member->events, NULL, NULL) != 0) {
        return;
    }
    commits->changed = false;
    commits->open++;
    while (commits->unsent.first) {
        list_move(&commits->sent, commits->unsent.first);
    }
}

static bool is_assigned(const struct assignment *assignment, uint32_t partition)
{
    for (size_t i = 0; i < assignment->count; i++) {
        if (assignment->segments[i].segment == partition) {
            return true;
        }
    }
    return false;
}

/* The group does not wait for a revoked partition's commit to be tried again. */
static void finish_commits(struct kafka *kafka, struct list *commits, rd_kafka_resp_err_t code)
{
    LIST_EACH (commit, commits, struct offset_commit, job.link) {
        enum outcome outcome = OUTCOME_DONE;
        if (code) {
            error_format(&commit->job.error, kafka_status(code),
                         "cannot commit the offset of partition %u to the Kafka group %s: %s",
                         commit->segment, kafka->settings->name, rd_kafka_err2str(code));
            bool assigned = is_assigned(&kafka->source.assignment, commit->segment);
            outcome = assigned ? OUTCOME_AGAIN : OUTCOME_FENCED;
        }
        job_finish(&commit->job, outcome);
    }
    kafka->commits.waiting_since = clock_now();
}

/* The jobs that were sent go again, and from now on no commit has marks. */
static void give_up_marks(struct kafka *kafka)
{
    struct kafka_commits *commits = &kafka->commits;
    log_warning(kafka->logger,
                "the Kafka group %s cannot keep what is finished beyond an offset, so a restart "
                "will repeat that: set the brokers' offset.metadata.max.bytes to 4096, or use a "
                "store",
                kafka->settings->name);
    commits->marks_refused = true;
    for (int i = 0; i < commits->offsets->cnt; i++) {
        kafka_marks_write(kafka, &commits->offsets->elems[i], (weir_bytes){0});
    }
    while (commits->sent.first) {
        list_move(&commits->unsent, commits->sent.first);
    }
    commits->changed = true;
}

void kafka_commit_on_reply(struct kafka *kafka, rd_kafka_event_t *event)
{
    struct kafka_commits *commits = &kafka->commits;
    rd_kafka_resp_err_t code = kafka_commit_result(event);
    assert(commits->open > 0);
    commits->open--;
    bool too_large = code == RD_KAFKA_RESP_ERR_OFFSET_METADATA_TOO_LARGE ||
                     code == RD_KAFKA_RESP_ERR_INVALID_COMMIT_OFFSET_SIZE;
    if (too_large && !commits->marks_refused && !kafka->settings->store) {
        give_up_marks(kafka);
        return;
    }
    if (commits->open == 0) {
        finish_commits(kafka, &commits->sent, code);
    }
    if (code == 0 || code == RD_KAFKA_RESP_ERR__NO_OFFSET) {
        return; /* the latter if the partitions had gone, and nothing was sent */
    }
    log_debug(kafka->logger, "cannot commit to the Kafka group %s: %s", kafka->settings->name,
              rd_kafka_err2str(code));
    if (!kafka->settings->store && kafka_status(code) != WEIR_IO) {
        kafka_fail(kafka, kafka_status(code), rd_kafka_err2str(code));
    }
    commits->changed = true;
    kafka->group.retry_at = clock_now() + KAFKA_RETRY_GAP;
}

void kafka_commit_bookmark(struct source *source, struct offset_commit *commit)
{
    struct kafka *kafka = CONTAINER_OF(source, struct kafka, source);
    struct kafka_commits *commits = &kafka->commits;
    rd_kafka_topic_partition_t *entry = kafka_find(kafka, commits->offsets, commit->segment);
    if (entry) {
        entry->offset = next_offset(&commit->position);
        kafka_marks_write(kafka, entry, commits->marks_refused ? (weir_bytes){0} : commit->marks);
        commits->changed = true;
    }
    for (size_t i = 0; i < source->assignment.count; i++) {
        if (source->assignment.segments[i].segment == commit->segment) {
            source->assignment.segments[i].start = commit->position;
            kafka_marks_keep(&source->assignment.segments[i], commit->marks);
        }
    }
    if (!entry || !kafka->group.joined || kafka->settings->store) {
        job_finish(&commit->job, OUTCOME_DONE);
        return;
    }
    if (!commits->unsent.first && !commits->sent.first) {
        commits->waiting_since = clock_now();
    }
    list_append(&commits->unsent, &commit->job.link);
}

void kafka_commit_time_out(struct kafka *kafka)
{
    struct kafka_commits *commits = &kafka->commits;
    if (clock_now() - commits->waiting_since > WEIR_MILLIS(KAFKA_CALL_MILLIS)) {
        finish_commits(kafka, &commits->sent, RD_KAFKA_RESP_ERR__TIMED_OUT);
        finish_commits(kafka, &commits->unsent, RD_KAFKA_RESP_ERR__TIMED_OUT);
    }
}

#endif
