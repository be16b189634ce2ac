/* From the source's address and the `kafka.*` options to librdkafka's configuration. */
#include "base/error.h"

#if WEIR_WITH_KAFKA

#include <stdio.h>
#include <stdlib.h>

#include "source/kafka/kafka.h"
#include "source/kafka/settings.h"

static const struct kafka_property properties[] = {
    /* While a broker waits for an idle partition, the busy ones on it cannot ask for more. */
    {"fetch.wait.max.ms", "100", NULL},
    /* How long a full queue goes unchecked. Before 2.2 it is no option, and reader.c seeks. */
    {"fetch.queue.backoff.ms", "10", NULL},
    {"bootstrap.servers", NULL, "the brokers are those in `source`"},
    {"metadata.broker.list", NULL, "the brokers are those in `source`"},
    {"group.id", NULL, "the group is `name`"},
    {"enable.auto.commit", "false", "Weir commits an offset once its message is done"},
    {"auto.commit.enable", NULL, "Weir commits an offset once its message is done"},
    {"enable.auto.offset.store", "false", "Weir commits an offset once its message is done"},
    {"auto.offset.reset", "error", "`start` says where to begin, and Weir never skips offsets"},
    {"enable.partition.eof", "false", "`until-idle` ends a run that has caught up"},
};

static const struct kafka_role role = {
    .prefix = KAFKA_PREFIX, .properties = properties, .count = COUNT_OF(properties)};

weir_status kafka_address_parse(const char *text, struct arena *arena,
                                struct kafka_address *address, weir_error *error)
{
    const char *topic;
    weir_status status = kafka_split_address(text, &role, arena, &address->brokers, &topic, error);
    if (status != WEIR_OK) {
        return status;
    }
    if (!kafka_is_topic_name(bytes_of(topic))) {
        return error_set(error, WEIR_INVALID,
                         "a Kafka address ends with one topic, of " KAFKA_TOPIC_RULE
                         ", " KAFKA_EXAMPLE);
    }
    address->topic = arena_copy(arena, bytes_of(topic)).data;
    return address->topic ? WEIR_OK : error_no_memory(error);
}

static void set_number(rd_kafka_conf_t *conf, const char *name, uint64_t number)
{
    char text[24];
    snprintf(text, sizeof text, "%llu", (unsigned long long)number);
    rd_kafka_conf_set(conf, name, text, NULL, 0);
}

/* Each partition's queue is refilled while it holds under two replies, so it holds three at most.
 * Together they should come to about half of `max-bytes`. */
static void limit_prefetch(rd_kafka_conf_t *conf, uint64_t max_bytes, int partition_count)
{
    uint64_t reply = MIN(MAX(max_bytes / 6 / (uint64_t)partition_count, 32 * KIB), MIB);
    set_number(conf, "max.partition.fetch.bytes", reply);
    /* A reply for many partitions is kept whole until the last of its messages is taken, and a
     * small one is still in the cache by then. */
    set_number(conf, "fetch.max.bytes", MIN(MAX(max_bytes / 64, MIB), 50 * MIB));
    set_number(conf, "queued.max.messages.kbytes", 2 * reply / KIB);
    /* A queued message takes about this much besides its own bytes. */
    set_number(conf, "queued.min.messages", 2 * reply / 256);
}

weir_status kafka_configure(rd_kafka_conf_t **out, const struct settings *settings,
                            const char *brokers, int partition_count, weir_error *error)
{
    rd_kafka_conf_t *conf = kafka_conf_new(&role, brokers);
    if (partition_count > 0) {
        limit_prefetch(conf, settings->max_bytes, partition_count);
    }
    rd_kafka_conf_set_events(conf,
                             RD_KAFKA_EVENT_LOG | RD_KAFKA_EVENT_ERROR | RD_KAFKA_EVENT_REBALANCE);
    *out = conf;
    return kafka_conf_apply(conf, &role, &kafka_settings(settings)->properties, brokers, error);
}

#endif
