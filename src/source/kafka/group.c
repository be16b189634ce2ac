/* Membership of the consumer group: which partitions are this process's.
 *
 * - The group waits on one change at a time. A gain is finished once the partitions' starts are
 *   known. A loss is finished once the engine has let go, and after the last offsets are sent.
 * - librdkafka is always told that the member reads nothing. */
#include "base/error.h"

#if WEIR_WITH_KAFKA

#include <assert.h>
#include <stdlib.h>

#include "io/clock.h"
#include "source/kafka/kafka.h"

#define LAST_COMMIT_WAIT WEIR_SECONDS(3)

static bool is_cooperative(const struct kafka_group *group)
{
    const char *protocol = rd_kafka_rebalance_protocol(group->client.handle);
    return protocol && strcmp(protocol, "COOPERATIVE") == 0;
}

/* Lets the group go on. */
static void finish_rebalance(struct kafka *kafka)
{
    struct kafka_group *group = &kafka->group;
    rd_kafka_t *member = group->client.handle;
    assert(group->change != CHANGE_NONE);
    assert(!group->looking); /* the worker would still have `changed` */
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

/* Tells the engine that the assignment has changed. */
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
    assert(group->change == CHANGE_GAIN);
    size_t count = assignment->count + (size_t)group->changed->cnt;
    struct assigned *segments = reallocarray(assignment->segments, count + 1, sizeof *segments);
    if (!segments) {
        kafka_fail(kafka, WEIR_NO_MEMORY, "out of memory");
        return;
    }
    assignment->segments = segments;
    for (int i = 0; i < group->changed->cnt; i++) {
        const rd_kafka_topic_partition_t *entry = &group->changed->elems[i];
        struct assigned *assigned = &segments[assignment->count++];
        *assigned = (struct assigned){.segment = (uint32_t)entry->partition,
                                      .start = kafka_position(kafka, entry->offset)};
        kafka_marks_read(kafka, entry, assigned);
        rd_kafka_topic_partition_t *to_commit = rd_kafka_topic_partition_list_add(
            kafka->commits.offsets, entry->topic, entry->partition);
        /* A new start is committed, or the next owner might choose a later one. */
        if (entry->opaque && !kafka->settings->store) {
            to_commit->offset = entry->offset;
            kafka->commits.changed = true;
        }
    }
    publish(kafka, false, false);
    finish_rebalance(kafka);
    kafka_commit_send(kafka);
}

static void on_starts(struct task *task)
{
    struct kafka *kafka = CONTAINER_OF(task, struct kafka, group.lookup);
    rd_kafka_resp_err_t code = kafka->group.lookup_result;
    kafka->group.looking = false;
    if (kafka->closing) {
        return;
    }
    if (!code && kafka->group.joining) {
        subscribe(kafka);
    } else if (!code) {
        add_gained(kafka);
    } else if (kafka_status(code) != WEIR_IO) {
        kafka_fail(kafka, kafka_status(code), rd_kafka_err2str(code));
    } else {
        kafka->group.retry_at = clock_now() + KAFKA_RETRY_GAP;
        log_warning(kafka->logger, "cannot learn where to start in the Kafka topic %s yet: %s",
                    kafka->address.topic, rd_kafka_err2str(code));
    }
}

static void look_up(struct kafka *kafka)
{
    struct kafka_group *group = &kafka->group;
    if ((group->joining || group->change == CHANGE_GAIN) && !group->looking) {
        group->looking = true;
        group->lookup = (struct task){.run = look_up_starts, .done = on_starts};
        workers_submit(kafka->workers, &group->lookup);
    }
}

static void remove_lost(struct kafka *kafka)
{
    struct kafka_group *group = &kafka->group;
    struct assignment *assignment = &kafka->source.assignment;
    size_t kept = 0;
    for (size_t i = 0; i < assignment->count; i++) {
        if (kafka_find(kafka, group->changed, assignment->segments[i].segment)) {
            kafka_marks_free(&assignment->segments[i]);
        } else {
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
        kafka_commit_send(kafka); /* librdkafka rejoins only after the reply */
    }
    for (int i = 0; i < group->changed->cnt; i++) {
        const rd_kafka_topic_partition_t *entry = &group->changed->elems[i];
        rd_kafka_topic_partition_list_del(kafka->commits.offsets, entry->topic, entry->partition);
        kafka_reader_drop(&kafka->reader, (uint32_t)entry->partition);
    }
    finish_rebalance(kafka);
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
        look_up(kafka);
    } else {
        remove_lost(kafka);
    }
}

static void serve(struct kafka *kafka, int millis)
{
    rd_kafka_event_t *event;
    for (; (event = kafka_client_event(kafka, &kafka->group.client, millis)); millis = 0) {
        if (rd_kafka_event_type(event) == RD_KAFKA_EVENT_OFFSET_COMMIT) {
            kafka_commit_on_reply(kafka, event);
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
    bool due = clock_now() >= group->retry_at;
    kafka_commit_time_out(kafka);
    if (due) {
        look_up(kafka);
    }
    /* A partition that is being given up cannot wait out a retry's gap. */
    if (kafka->commits.open == 0 && (due || group->change == CHANGE_LOSS)) {
        kafka_commit_send(kafka);
    }
}

void kafka_group_join(struct kafka *kafka)
{
    struct kafka_group *group = &kafka->group;
    kafka->source.assignment.settling = true;
    kafka->commits.offsets = rd_kafka_topic_partition_list_new(0);
    /* The first tick goes on from here. By then the store has said whether it has positions. */
    if (kafka->preview) {
        group->change = CHANGE_GAIN;
        group->changed = kafka_list_partitions(kafka);
    } else {
        group->joining = true;
    }
}

/* Gives a mirror a moment to catch up. */
static void commit_last(struct kafka *kafka)
{
    weir_time deadline = clock_now() + LAST_COMMIT_WAIT;
    bool sent = false;
    while (clock_now() < deadline && (kafka->commits.open > 0 || !sent)) {
        if (kafka->commits.open > 0) {
            serve(kafka, 100);
        } else {
            kafka_commit_send(kafka);
            sent = true;
        }
    }
}

void kafka_group_close(struct kafka *kafka)
{
    struct kafka_group *group = &kafka->group;
    kafka->commits.unsent = kafka->commits.sent = (struct list){0}; /* the jobs are dropped */
    if (group->joined && kafka->settings->store) {
        commit_last(kafka);
    }
    kafka->closing = true;
    workers_free(kafka->workers);
    if (group->change != CHANGE_NONE) {
        finish_rebalance(kafka);
    }
    kafka_client_close(&group->client);
    if (kafka->commits.offsets) {
        rd_kafka_topic_partition_list_destroy(kafka->commits.offsets);
    }
    for (size_t i = 0; i < kafka->source.assignment.count; i++) {
        kafka_marks_free(&kafka->source.assignment.segments[i]);
    }
    free(kafka->source.assignment.segments);
}

#endif
