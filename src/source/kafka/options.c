/* From the source's address and the `kafka.*` options to librdkafka's configuration. */
#include "base/error.h"

#if WEIR_WITH_KAFKA

#include <stdio.h>
#include <stdlib.h>

#include "source/kafka/kafka.h"
#include "source/kafka/settings.h"

#define MAX_TOPIC_SIZE 249
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-"
#define LIKE_THIS "as in kafka://broker:9092,other:9092/orders"

static const char *const defaults[][2] = {
    {"client.id", "weir"},
    /* While a broker waits for an idle partition, the busy ones on it cannot ask for more. */
    {"fetch.wait.max.ms", "100"},
    /* How long a full queue goes unchecked. Before 2.2 it is no option, and reader.c seeks. */
    {"fetch.queue.backoff.ms", "10"},
    {"socket.keepalive.enable", "true"},
    {"log.connection.close", "false"},
    {"log.thread.name", "false"},
    {"enable.random.seed", "false"},
};

/* Options that the user may only repeat. One without a value cannot be given at all. */
static const struct fixed_option {
    const char *name, *value, *reason;
} fixed[] = {
    {"bootstrap.servers", NULL, "the brokers are those in `source`"},
    {"metadata.broker.list", NULL, "the brokers are those in `source`"},
    {"group.id", NULL, "the group is `name`"},
    {"enable.auto.commit", "false", "Weir commits an offset once its message is done"},
    {"auto.commit.enable", NULL, "Weir commits an offset once its message is done"},
    {"enable.auto.offset.store", "false", "Weir commits an offset once its message is done"},
    {"auto.offset.reset", "error", "`start` says where to begin, and Weir never skips offsets"},
    {"enable.partition.eof", "false", "`until-idle` ends a run that has caught up"},
    {"log.queue", "true", "librdkafka's lines go to Weir's log"},
    {"enabled_events", NULL, "Weir chooses them"},
};

/* The address is never quoted, since a mistaken one may hold a password. */
weir_status kafka_address_parse(const char *text, struct arena *arena,
                                struct kafka_address *address, weir_error *error)
{
    const char *rest = after_prefix(text, "kafka://");
    if (rest && strchr(rest, '@')) {
        return error_set(error, WEIR_INVALID,
                         "a Kafka address takes no user or password: set kafka.sasl.username and "
                         "kafka.sasl.password");
    }
    size_t size = rest ? strspn(rest, NAME_CHARACTERS ",:[]% ") : 0;
    if (size == 0 || strspn(rest, ", ") == size || rest[size] != '/' || !rest[size + 1]) {
        return error_set(error, WEIR_INVALID,
                         "a Kafka address needs brokers and a topic, " LIKE_THIS);
    }
    const char *topic = rest + size + 1;
    if (topic[strspn(topic, NAME_CHARACTERS)] || strlen(topic) > MAX_TOPIC_SIZE) {
        return error_set(error, WEIR_INVALID,
                         "a Kafka address ends with one topic, of at most %d letters, digits, "
                         "dots, dashes and underscores, " LIKE_THIS,
                         MAX_TOPIC_SIZE);
    }
    *address = (struct kafka_address){.brokers = arena_copy(arena, (weir_bytes){rest, size}).data,
                                      .topic = arena_copy(arena, bytes_of(topic)).data};
    return address->brokers && address->topic ? WEIR_OK : error_no_memory(error);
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

static weir_status set_option(rd_kafka_conf_t *conf, const char *option, weir_error *error)
{
    weir_status status = kafka_login_check_option(option, error);
    if (status != WEIR_OK) {
        return status;
    }
    weir_bytes value = bytes_of(option);
    weir_bytes given = bytes_cut(&value, '=');
    char name[128];
    snprintf(name, sizeof name, "%.*s", BYTES_ARG(given));

    /* librdkafka also takes a topic's options under this prefix. */
    const char *plain = after_prefix(name, "topic.");
    for (const struct fixed_option *each = fixed; each < fixed + COUNT_OF(fixed); each++) {
        if (strcmp(each->name, plain ? plain : name) == 0 &&
            !(each->value && bytes_is_word(value, each->value))) {
            return error_set(error, WEIR_INVALID, "kafka.%s cannot be changed: %s", name,
                             each->reason);
        }
    }
    char reason[256] = "";
    switch (rd_kafka_conf_set(conf, name, value.data ? value.data : "", reason, sizeof reason)) {
    case RD_KAFKA_CONF_OK:
        return WEIR_OK;
    case RD_KAFKA_CONF_UNKNOWN:
        return error_set(error, WEIR_INVALID,
                         "kafka.%s is not an option of librdkafka %s: see its CONFIGURATION.md",
                         name, rd_kafka_version_str());
    default:
        return error_set(error, WEIR_INVALID, "kafka.%s: %s", name, reason);
    }
}

weir_status kafka_configure(rd_kafka_conf_t **out, const struct settings *settings,
                            const char *brokers, int partition_count, weir_error *error)
{
    rd_kafka_conf_t *conf = rd_kafka_conf_new();
    rd_kafka_conf_set(conf, "bootstrap.servers", brokers, NULL, 0);
    for (size_t i = 0; i < COUNT_OF(defaults); i++) {
        rd_kafka_conf_set(conf, defaults[i][0], defaults[i][1], NULL, 0);
    }
    for (size_t i = 0; i < COUNT_OF(fixed); i++) {
        if (fixed[i].value) {
            rd_kafka_conf_set(conf, fixed[i].name, fixed[i].value, NULL, 0);
        }
    }
    if (partition_count > 0) {
        limit_prefetch(conf, settings->max_bytes, partition_count);
    }
    weir_status status = WEIR_OK;
    const struct texts *properties = &kafka_settings(settings)->properties;
    for (size_t i = 0; i < properties->count && status == WEIR_OK; i++) {
        status = set_option(conf, properties->items[i], error);
    }
    if (status == WEIR_OK) {
        status = kafka_login_check(conf, brokers, error);
    }
    if (status != WEIR_OK) {
        rd_kafka_conf_destroy(conf);
        return status;
    }
    rd_kafka_conf_set_log_cb(conf, NULL); /* or what is logged while closing is printed */
    rd_kafka_conf_set_events(conf,
                             RD_KAFKA_EVENT_LOG | RD_KAFKA_EVENT_ERROR | RD_KAFKA_EVENT_REBALANCE);
    *out = conf;
    return WEIR_OK;
}

#endif
