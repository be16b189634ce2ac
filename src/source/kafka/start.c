/* Where a partition starts if the store has no position for it. These functions block.
 *
 * `start end` applies only to a consumer with no position at all: a partition that it has not seen
 * before was added later, and all of that is new. So the first positions must appear together, or
 * one member would take another's for a history. They are committed before the group is joined,
 * which the coordinator allows only while the group has no members. */
#include "base/error.h"

#if WEIR_WITH_KAFKA

#include "source/kafka/kafka.h"

/* Gives each entry the group's offset, which is negative if there is none. */
static rd_kafka_resp_err_t read_committed(struct kafka *kafka, offset_list *offsets)
{
    if (kafka->preview || offsets->cnt == 0) {
        return 0;
    }
    rd_kafka_resp_err_t code =
        rd_kafka_committed(kafka->group.client.handle, offsets, KAFKA_CALL_MILLIS);
    return code ? code : kafka_first_error(offsets);
}

static rd_kafka_resp_err_t starts_at_end(struct kafka *kafka, bool *at_end)
{
    *at_end = kafka->settings->start == START_END && !kafka->source.has_positions;
    if (!*at_end) {
        return 0;
    }
    offset_list *all = kafka_list_partitions(kafka);
    rd_kafka_resp_err_t code = read_committed(kafka, all);
    for (int i = 0; i < all->cnt; i++) {
        if (all->elems[i].offset >= 0) {
            *at_end = false;
        }
    }
    rd_kafka_topic_partition_list_destroy(all);
    return code;
}

/* librdkafka's own blocking commit would wait a whole session for a missing coordinator. */
static rd_kafka_resp_err_t commit_and_wait(struct kafka *kafka, const offset_list *offsets)
{
    rd_kafka_t *member = kafka->group.client.handle;
    rd_kafka_queue_t *replies = rd_kafka_queue_new(member);
    rd_kafka_resp_err_t code = rd_kafka_commit_queue(member, offsets, replies, NULL, NULL);
    if (!code) {
        rd_kafka_event_t *reply = rd_kafka_queue_poll(replies, KAFKA_CALL_MILLIS);
        code = reply ? kafka_commit_result(reply) : RD_KAFKA_RESP_ERR__TIMED_OUT;
        rd_kafka_event_destroy(reply);
    }
    rd_kafka_queue_destroy(replies);
    return code;
}

rd_kafka_resp_err_t kafka_start_commit_ends(struct kafka *kafka)
{
    bool at_end;
    rd_kafka_resp_err_t code = starts_at_end(kafka, &at_end);
    if (code || !at_end) {
        return code;
    }
    offset_list *ends = kafka_list_partitions(kafka);
    for (int i = 0; i < ends->cnt; i++) {
        ends->elems[i].offset = RD_KAFKA_OFFSET_END;
    }
    code = kafka_resolve(kafka, ends);
    if (!code) {
        code = commit_and_wait(kafka, ends);
    }
    rd_kafka_topic_partition_list_destroy(ends);
    bool has_members = code == RD_KAFKA_RESP_ERR_UNKNOWN_MEMBER_ID ||
                       code == RD_KAFKA_RESP_ERR_ILLEGAL_GENERATION ||
                       code == RD_KAFKA_RESP_ERR_REBALANCE_IN_PROGRESS;
    return has_members ? 0 : code;
}

/* The group may assign a new partition minutes before the reader would hear of it. */
static rd_kafka_resp_err_t refresh_reader(struct kafka *kafka, const offset_list *gained)
{
    for (int i = 0; i < gained->cnt; i++) {
        if (gained->elems[i].partition >= kafka->partition_count) {
            return kafka_refresh(kafka, KAFKA_CALL_MILLIS);
        }
    }
    return 0;
}

/* Finds an offset for the entries that are marked as having none. */
static rd_kafka_resp_err_t find_missing(struct kafka *kafka, offset_list *gained)
{
    bool at_end;
    rd_kafka_resp_err_t code = starts_at_end(kafka, &at_end);
    if (code) {
        return code;
    }
    offset_list *missing = rd_kafka_topic_partition_list_new(gained->cnt);
    for (int i = 0; i < gained->cnt; i++) {
        rd_kafka_topic_partition_t *entry = &gained->elems[i];
        if (entry->opaque) {
            bool added = entry->partition >= kafka->partition_count;
            rd_kafka_topic_partition_list_add(missing, entry->topic, entry->partition)->offset =
                at_end && !added ? RD_KAFKA_OFFSET_END : RD_KAFKA_OFFSET_BEGINNING;
        }
    }
    if (missing->cnt > 0) {
        code = kafka_resolve(kafka, missing);
    }
    for (int i = 0; i < missing->cnt && !code; i++) {
        const rd_kafka_topic_partition_t *found = &missing->elems[i];
        rd_kafka_topic_partition_list_set_offset(gained, found->topic, found->partition,
                                                 found->offset);
    }
    rd_kafka_topic_partition_list_destroy(missing);
    return code;
}

rd_kafka_resp_err_t kafka_start_find(struct kafka *kafka, offset_list *gained)
{
    rd_kafka_resp_err_t code = refresh_reader(kafka, gained);
    if (!code) {
        code = read_committed(kafka, gained);
    }
    if (code) {
        return code;
    }
    for (int i = 0; i < gained->cnt; i++) {
        rd_kafka_topic_partition_t *entry = &gained->elems[i];
        entry->opaque = entry->offset < 0 ? entry : NULL;
    }
    return find_missing(kafka, gained);
}

#endif
