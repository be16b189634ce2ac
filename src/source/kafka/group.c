/* Membership of the consumer group: which partitions are this process's, and their offsets.
 *
 * - The group waits on one change at a time. A gain is answered once the partitions' starts are
 *   known. A loss is answered once the engine has let go, and after the last offsets are sent.
 * - librdkafka is always told that the member reads nothing.
 * - Bookmarks are gathered into one commit a tick. With a store they are only a mirror, and finish
 *   at once; with none they finish when the group has answered. */
#include "base/error.h"

#if WEIR_WITH_KAFKA

#include <stdlib.h>

#include "io/clock.h"
#include "source/kafka/kafka.h"

#define LAST_COMMIT_WAIT WEIR_SECONDS(3)
#define RETRY_GAP WEIR_SECONDS(1)

static rd_kafka_topic_partition_t *find(const struct kafka *kafka, const offset_list *list,
                                        uint32_t partition)
{
    return rd_kafka_topic_partition_list_find(list, kafka->address.topic, (int32_t)partition);
}

static void commit(struct kafka *kafka)
{
    struct kafka_group *group = &kafka->group;
    if (group->uncommitted && group->joined &&
        !rd_kafka_commit_queue(group->client.handle, group->marks, group->client.events, NULL,
                               NULL)) {
        group->uncommitted = false;
        group->open_commits++;
        while (group->unsent.first) {
            list_move(&group->sent, group->unsent.first);
        }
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
static void finish_bookmarks(struct kafka *kafka, struct list *bookmarks, rd_kafka_resp_err_t code)
{
    LIST_EACH (bookmark, bookmarks, struct bookmark, job.link) {
        enum outcome outcome = OUTCOME_DONE;
        if (code) {
            error_format(&bookmark->job.error, kafka_status(code),
                         "cannot commit the offset of partition %u to the Kafka group %s: %s",
                         bookmark->segment, kafka->settings->name, rd_kafka_err2str(code));
            bool held = is_assigned(&kafka->source.assignment, bookmark->segment);
            outcome = held ? OUTCOME_AGAIN : OUTCOME_FENCED;
        }
        job_finish(&bookmark->job, outcome);
    }
    kafka->group.waiting_since = clock_now();
}

static void on_committed(struct kafka *kafka, rd_kafka_event_t *event)
{
    struct kafka_group *group = &kafka->group;
    rd_kafka_resp_err_t code = kafka_commit_result(event);
    if (--group->open_commits == 0) {
        finish_bookmarks(kafka, &group->sent, code);
    }
    if (code == 0 || code == RD_KAFKA_RESP_ERR__NO_OFFSET) {
        return; /* the latter if the partitions had gone, and nothing was sent */
    }
    log_debug(kafka->logger, "cannot commit to the Kafka group %s: %s", kafka->settings->name,
              rd_kafka_err2str(code));
    if (!kafka->settings->store && kafka_status(code) != WEIR_IO) {
        kafka_fail(kafka, kafka_status(code), rd_kafka_err2str(code));
    }
    group->uncommitted = true;
    group->retry_at = clock_now() + RETRY_GAP;
}

void kafka_group_bookmark(struct source *source, struct bookmark *bookmark)
{
    struct kafka *kafka = CONTAINER_OF(source, struct kafka, source);
    struct kafka_group *group = &kafka->group;
    rd_kafka_topic_partition_t *mark = find(kafka, group->marks, bookmark->segment);
    if (mark) {
        mark->offset = bookmark->position.at + 1;
        group->uncommitted = true;
    }
    for (size_t i = 0; i < source->assignment.count; i++) {
        if (source->assignment.segments[i].segment == bookmark->segment) {
            source->assignment.segments[i].start = bookmark->position;
        }
    }
    if (!mark || !group->joined || kafka->settings->store) {
        job_finish(&bookmark->job, OUTCOME_DONE);
        return;
    }
    if (!group->unsent.first && !group->sent.first) {
        group->waiting_since = clock_now();
    }
    list_append(&group->unsent, &bookmark->job.link);
}

static bool is_cooperative(const struct kafka_group *group)
{
    const char *protocol = rd_kafka_rebalance_protocol(group->client.handle);
    return protocol && strcmp(protocol, "COOPERATIVE") == 0;
}

/* Lets the group go on. */
static void answer(struct kafka *kafka)
{
    struct kafka_group *group = &kafka->group;
    rd_kafka_t *member = group->client.handle;
    bool gain = group->change == CHANGE_GAIN;
    offset_list *none = rd_kafka_topic_partition_list_new(0);
    if (group->joined && is_cooperative(group)) {
        rd_kafka_error_destroy(gain ? rd_kafka_incremental_assign(member, none)
                                    : rd_kafka_incremental_unassign(member, none));
    } else if (group->joined) {
        rd_kafka_assign(member, gain ? none : NULL);
    }
    rd_kafka_topic_partition_list_destroy(none);
    rd_kafka_topic_partition_list_destroy(group->changed);
    group->changed = NULL;
    group->change = CHANGE_NONE;
}

static void publish(struct kafka *kafka, bool lost, bool settling)
{
    struct assignment *assignment = &kafka->source.assignment;
    assignment->lost = lost;
    assignment->settling = settling;
    assignment->generation++;
    loop_hurry(kafka->loop);
}

/* On the worker. */
static void look_up_starts(struct task *task)
{
    struct kafka *kafka = CONTAINER_OF(task, struct kafka, group.lookup);
    struct kafka_group *group = &kafka->group;
    group->lookup_result =
        group->joining ? kafka_start_commit_ends(kafka) : kafka_start_find(kafka, group->changed);
}

static void subscribe(struct kafka *kafka)
{
    struct kafka_group *group = &kafka->group;
    offset_list *topics = rd_kafka_topic_partition_list_new(1);
    rd_kafka_topic_partition_list_add(topics, kafka->address.topic, RD_KAFKA_PARTITION_UA);
    rd_kafka_resp_err_t code = rd_kafka_subscribe(group->client.handle, topics);
    rd_kafka_topic_partition_list_destroy(topics);
    group->joining = false;
    group->joined = !code;
    if (code) {
        kafka_fail(kafka, WEIR_IO, rd_kafka_err2str(code));
    }
}

static void add_gained(struct kafka *kafka)
{
    struct kafka_group *group = &kafka->group;
    struct assignment *assignment = &kafka->source.assignment;
    size_t count = assignment->count + (size_t)group->changed->cnt;
    struct assigned *segments = reallocarray(assignment->segments, count + 1, sizeof *segments);
    if (!segments) {
        kafka_fail(kafka, WEIR_NO_MEMORY, "out of memory");
        return;
    }
    assignment->segments = segments;
    for (int i = 0; i < group->changed->cnt; i++) {
        const rd_kafka_topic_partition_t *entry = &group->changed->elems[i];
        segments[assignment->count++] =
            (struct assigned){(uint32_t)entry->partition, kafka_position(kafka, entry->offset)};
        rd_kafka_topic_partition_t *mark =
            rd_kafka_topic_partition_list_add(group->marks, entry->topic, entry->partition);
        /* Or the next owner would start at a later end, and skip what came in between. */
        if (entry->opaque && !kafka->settings->store) {
            mark->offset = entry->offset;
            group->uncommitted = true;
        }
    }
    publish(kafka, false, false);
    answer(kafka);
    commit(kafka);
}

static void on_starts(struct task *task)
{
    struct kafka *kafka = CONTAINER_OF(task, struct kafka, group.lookup);
    rd_kafka_resp_err_t code = kafka->group.lookup_result;
    kafka->group.looking = false;
    if (!kafka->group.workers) {
        return; /* closing */
    }
    if (!code && kafka->group.joining) {
        subscribe(kafka);
    } else if (!code) {
        add_gained(kafka);
    } else if (kafka_status(code) != WEIR_IO) {
        kafka_fail(kafka, kafka_status(code), rd_kafka_err2str(code));
    } else {
        kafka->group.retry_at = clock_now() + RETRY_GAP;
        log_warning(kafka->logger, "cannot learn where to start in the Kafka topic %s yet: %s",
                    kafka->address.topic, rd_kafka_err2str(code));
    }
}

static void look_up(struct kafka_group *group)
{
    if ((group->joining || group->change == CHANGE_GAIN) && !group->looking) {
        group->looking = true;
        group->lookup = (struct task){.run = look_up_starts, .done = on_starts};
        workers_submit(group->workers, &group->lookup);
    }
}

static void remove_lost(struct kafka *kafka)
{
    struct kafka_group *group = &kafka->group;
    struct assignment *assignment = &kafka->source.assignment;
    size_t kept = 0;
    for (size_t i = 0; i < assignment->count; i++) {
        if (!find(kafka, group->changed, assignment->segments[i].segment)) {
            assignment->segments[kept++] = assignment->segments[i];
        }
    }
    assignment->count = kept;
    publish(kafka, rd_kafka_assignment_lost(group->client.handle), true);
}

void kafka_group_assigned(struct source *source, uint64_t generation)
{
    struct kafka *kafka = CONTAINER_OF(source, struct kafka, source);
    struct kafka_group *group = &kafka->group;
    if (group->change != CHANGE_LOSS || generation != source->assignment.generation) {
        return;
    }
    if (!source->assignment.lost) {
        commit(kafka); /* librdkafka rejoins only after the reply */
    }
    for (int i = 0; i < group->changed->cnt; i++) {
        const rd_kafka_topic_partition_t *entry = &group->changed->elems[i];
        rd_kafka_topic_partition_list_del(group->marks, entry->topic, entry->partition);
        kafka_reader_drop(&kafka->reader, (uint32_t)entry->partition);
    }
    answer(kafka);
}

static void on_rebalance(struct kafka *kafka, rd_kafka_event_t *event)
{
    struct kafka_group *group = &kafka->group;
    if (group->change != CHANGE_NONE) {
        kafka_fail(kafka, WEIR_IO, "librdkafka began a rebalance before the last one had ended");
        return;
    }
    bool gain = rd_kafka_event_error(event) == RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS;
    group->change = gain ? CHANGE_GAIN : CHANGE_LOSS;
    group->changed = rd_kafka_topic_partition_list_copy(rd_kafka_event_topic_partition_list(event));
    log_debug(kafka->logger, "the Kafka group %s %s %d partitions", kafka->settings->name,
              gain ? "assigns" : "revokes", group->changed->cnt);
    if (gain) {
        look_up(group);
    } else {
        remove_lost(kafka);
    }
}

static void serve(struct kafka *kafka, int millis)
{
    rd_kafka_event_t *event;
    for (; (event = kafka_client_event(kafka, &kafka->group.client, millis)); millis = 0) {
        if (rd_kafka_event_type(event) == RD_KAFKA_EVENT_OFFSET_COMMIT) {
            on_committed(kafka, event);
        } else if (rd_kafka_event_type(event) == RD_KAFKA_EVENT_REBALANCE) {
            on_rebalance(kafka, event);
        }
        rd_kafka_event_destroy(event);
    }
}

void kafka_group_serve(struct kafka *kafka)
{
    serve(kafka, 0);
}

void kafka_group_tick(struct kafka *kafka)
{
    struct kafka_group *group = &kafka->group;
    weir_time now = clock_now();
    if (now - group->waiting_since > WEIR_MILLIS(KAFKA_CALL_MILLIS)) {
        finish_bookmarks(kafka, &group->sent, RD_KAFKA_RESP_ERR__TIMED_OUT);
        finish_bookmarks(kafka, &group->unsent, RD_KAFKA_RESP_ERR__TIMED_OUT);
    }
    if (now >= group->retry_at) {
        look_up(group);
    }
    /* A partition that is being given up cannot wait out a retry's gap. */
    if (group->open_commits == 0 && (now >= group->retry_at || group->change == CHANGE_LOSS)) {
        commit(kafka);
    }
}

weir_status kafka_group_join(struct kafka *kafka, weir_error *error)
{
    struct kafka_group *group = &kafka->group;
    weir_status status = workers_new(&group->workers, kafka->loop, 1, error);
    if (status != WEIR_OK) {
        return status;
    }
    kafka->source.assignment.settling = true;
    group->marks = rd_kafka_topic_partition_list_new(0);
    /* The first tick goes on from here. By then the store has said whether it has positions. */
    if (kafka->preview) {
        group->change = CHANGE_GAIN;
        group->changed = kafka_list_partitions(kafka);
    } else {
        group->joining = true;
    }
    return WEIR_OK;
}

/* Gives a mirror a moment to catch up. */
static void commit_last(struct kafka *kafka)
{
    struct kafka_group *group = &kafka->group;
    weir_time deadline = clock_now() + LAST_COMMIT_WAIT;
    bool sent = false;
    while (clock_now() < deadline && (group->open_commits > 0 || !sent)) {
        if (group->open_commits > 0) {
            serve(kafka, 100);
        } else {
            commit(kafka);
            sent = true;
        }
    }
}

void kafka_group_close(struct kafka *kafka)
{
    struct kafka_group *group = &kafka->group;
    group->unsent = group->sent = (struct list){0}; /* the jobs are dropped */
    if (group->joined && kafka->settings->store) {
        commit_last(kafka);
    }
    struct workers *workers = group->workers;
    group->workers = NULL;
    workers_free(workers);
    if (group->change != CHANGE_NONE) {
        answer(kafka);
    }
    kafka_client_close(&group->client);
    if (group->marks) {
        rd_kafka_topic_partition_list_destroy(group->marks);
    }
    free(kafka->source.assignment.segments);
}

#endif
