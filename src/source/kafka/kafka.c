/* The Kafka source: opening, closing, and its place in the loop. */
#include "base/error.h"
#include "port/source.h"
#include "source/kafka/settings.h"

static bool matches(const char *address)
{
    return after_prefix(address, "kafka:") != NULL;
}

#if WEIR_WITH_KAFKA

#include <inttypes.h>
#include <stdlib.h>

#include "source/kafka/kafka.h"

/* How often offsets are committed. The member must be polled now and then too, or it leaves. */
#define TICK_MILLIS 100

static void on_wake(uv_async_t *waker)
{
    struct kafka *kafka = CONTAINER_OF(waker, struct kafka, waker);
    kafka_group_serve(kafka);
    for (rd_kafka_event_t *event; (event = kafka_client_event(kafka, &kafka->reader.client, 0));) {
        rd_kafka_event_destroy(event);
    }
    kafka->source.readable = true;
}

static void on_tick(uv_timer_t *ticker)
{
    struct kafka *kafka = CONTAINER_OF(ticker, struct kafka, ticker);
    kafka_group_serve(kafka);
    kafka_group_tick(kafka);
    kafka_outage_tick(kafka);
}

/* Replaces *offset, RD_KAFKA_OFFSET_BEGINNING or _END, with the real one. */
static weir_status find_edge(struct kafka *kafka, uint32_t partition, int64_t *offset,
                             weir_error *error)
{
    /* A topic that was made anew may have fewer partitions than the store remembers. */
    if (partition >= (uint32_t)kafka->partition_count) {
        *offset = 0;
        return WEIR_OK;
    }
    rd_kafka_resp_err_t code = kafka_resolve_one(kafka, (int32_t)partition, offset);
    if (code) {
        return error_set(error, kafka_status(code),
                         "cannot learn the offsets of partition %u of the Kafka topic %s: %s",
                         partition, kafka->address.topic, rd_kafka_err2str(code));
    }
    return WEIR_OK;
}

/* `text` is the last offset to count as done. */
static weir_status parse_position(struct kafka *kafka, uint32_t partition, const char *text,
                                  int64_t *next, weir_error *error)
{
    int64_t beginning = RD_KAFKA_OFFSET_BEGINNING;
    int64_t end = RD_KAFKA_OFFSET_END;
    weir_status status = find_edge(kafka, partition, &beginning, error);
    if (status == WEIR_OK) {
        status = find_edge(kafka, partition, &end, error);
    }
    if (status != WEIR_OK) {
        return status;
    }
    char *rest;
    int64_t at = strtoll(text, &rest, 10);
    if (rest == text || *rest || at < beginning - 1 || at >= end) {
        return error_set(error, WEIR_INVALID,
                         "\"%s\" is no position in partition %u of the Kafka topic %s: give start, "
                         "end, or the last offset to count as done, from %" PRId64 " to %" PRId64,
                         text, partition, kafka->address.topic, beginning - 1, end - 1);
    }
    *next = at + 1;
    return WEIR_OK;
}

static weir_status locate(struct source *source, uint32_t segment, const char *target,
                          const struct position *current, struct position *found, weir_error *error)
{
    (void)current;
    struct kafka *kafka = CONTAINER_OF(source, struct kafka, source);
    bool is_start = strcmp(target, "start") == 0;
    bool is_edge = is_start || strcmp(target, "end") == 0;
    int64_t next = is_start ? RD_KAFKA_OFFSET_BEGINNING : RD_KAFKA_OFFSET_END;
    weir_status status = is_edge ? find_edge(kafka, segment, &next, error)
                                 : parse_position(kafka, segment, target, &next, error);
    if (status == WEIR_OK) {
        *found = kafka_position(kafka, next);
    }
    return status;
}

static void on_closed(uv_handle_t *handle)
{
    struct kafka *kafka = handle->data;
    if (--kafka->open_handles == 0) {
        arena_free(&kafka->arena);
        free(kafka->fronts);
        free(kafka);
    }
}

static void close_source(struct source *source)
{
    struct kafka *kafka = CONTAINER_OF(source, struct kafka, source);
    kafka_group_close(kafka);
    kafka_reader_close(&kafka->reader);
    uv_close((uv_handle_t *)&kafka->waker, on_closed);
    uv_close((uv_handle_t *)&kafka->ticker, on_closed);
}

static const struct source_ops ops = {
    .fetch = kafka_reader_fetch,
    .measure_backlog = kafka_measure_backlog,
    .locate = locate,
    .is_readable = kafka_reader_is_readable,
    .assigned = kafka_group_assigned,
    .commit_offset = kafka_commit_bookmark,
    .close = close_source,
};

static weir_status describe(const struct settings *settings, struct arena *arena,
                            struct source_traits *traits, weir_error *error)
{
    struct kafka_address address;
    rd_kafka_conf_t *conf;
    weir_status status = kafka_address_parse(settings->source, arena, &address, error);
    if (status == WEIR_OK) {
        status = kafka_configure(&conf, settings, address.brokers, 0, error);
    }
    if (status != WEIR_OK) {
        return status;
    }
    rd_kafka_conf_destroy(conf);
    *traits = (struct source_traits){
        .shape = SHAPE_PARTITIONED,
        .system = "kafka",
        .name = arena_format(arena, "weir-%s", address.topic).data, /* brokers come and go */
        .batch = 1000,
        .fetch_size = 100000,
        .fetches = 4,
        .poll_period = WEIR_SECONDS(1),
        .backlog_period = WEIR_SECONDS(5),
        .has_times = true,
        .ordered = true,
        .max_marks_size = KAFKA_MAX_MARKS_SIZE,
    };
    return traits->name ? WEIR_OK : error_no_memory(error);
}

/* A blocking call only says that it timed out. The reason is among the client's events. */
static weir_status fail_to_open(struct kafka *kafka, rd_kafka_resp_err_t code, const char *what,
                                const char *name, weir_error *error)
{
    kafka_group_serve(kafka);
    bool known = code < 0 && kafka->open_error.status != WEIR_OK;
    return error_set(error, known ? kafka->open_error.status : kafka_status(code),
                     "cannot use the Kafka %s %s on %s: %s", what, name, kafka->address.brokers,
                     known ? kafka->open_error.message : rd_kafka_err2str(code));
}

/* Asks with a growing time-out, so that a refusal is reported soon and a slow link still works. */
static rd_kafka_resp_err_t count_partitions(struct kafka *kafka)
{
    rd_kafka_t *member = kafka->group.client.handle;
    rd_kafka_topic_t *topic = rd_kafka_topic_new(member, kafka->address.topic, NULL);
    if (!topic) {
        return rd_kafka_last_error();
    }
    rd_kafka_resp_err_t code = RD_KAFKA_RESP_ERR__TIMED_OUT;
    for (int millis = 1000; millis < KAFKA_CALL_MILLIS; millis *= 2) {
        const rd_kafka_metadata_t *metadata;
        code = rd_kafka_metadata(member, 0, topic, &metadata, millis);
        if (!code) {
            bool listed = metadata->topic_cnt == 1;
            code = listed ? metadata->topics[0].err : RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART;
            kafka->partition_count = listed ? metadata->topics[0].partition_cnt : 0;
            rd_kafka_metadata_destroy(metadata);
            break;
        }
        kafka_group_serve(kafka);
        /* A name may have several addresses, so one failure to connect is not yet the answer. */
        weir_status status = kafka->open_error.status;
        if (status != WEIR_OK && (status != WEIR_IO || millis > 1000)) {
            break;
        }
    }
    rd_kafka_topic_destroy(topic);
    return code || kafka->partition_count > 0 ? code : RD_KAFKA_RESP_ERR_LEADER_NOT_AVAILABLE;
}

static weir_status check_topic(struct kafka *kafka, weir_error *error)
{
    const struct kafka_address *address = &kafka->address;
    rd_kafka_resp_err_t code = count_partitions(kafka);
    if (code == RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART) {
        return error_set(error, WEIR_NOT_FOUND,
                         "there is no Kafka topic %s on %s: check its name, or create it",
                         address->topic, address->brokers);
    }
    if (code) {
        return fail_to_open(kafka, code, "topic", address->topic, error);
    }
    kafka->open_error.status = WEIR_OK;
    char *cluster = rd_kafka_clusterid(kafka->group.client.handle, KAFKA_CALL_MILLIS);
    kafka->identity = bytes_hash(bytes_of(address->topic), bytes_hash(bytes_of(cluster), 0));
    rd_kafka_mem_free(kafka->group.client.handle, cluster);
    return WEIR_OK;
}

/* What may pass, such as a coordinator that is still loading, is left for the join to wait out. */
static weir_status check_group(struct kafka *kafka, bool probing, weir_error *error)
{
    offset_list *list = rd_kafka_topic_partition_list_new(1);
    rd_kafka_topic_partition_list_add(list, kafka->address.topic, 0);
    rd_kafka_resp_err_t code =
        rd_kafka_committed(kafka->group.client.handle, list, KAFKA_CALL_MILLIS);
    if (!code) {
        code = kafka_first_error(list);
    }
    rd_kafka_topic_partition_list_destroy(list);
    weir_status status =
        code ? fail_to_open(kafka, code, "group", kafka->settings->name, error) : WEIR_OK;
    return status == WEIR_IO && !probing ? WEIR_OK : status;
}

static weir_status connect_clients(struct kafka *kafka, bool probing, weir_error *error)
{
    const struct settings *settings = kafka->settings;
    rd_kafka_conf_t *conf;
    weir_status status =
        kafka_address_parse(settings->source, &kafka->arena, &kafka->address, error);
    if (status == WEIR_OK) {
        status = kafka_configure(&conf, settings, kafka->address.brokers, 0, error);
    }
    if (status == WEIR_OK) {
        rd_kafka_conf_set(conf, "group.id", kafka->preview ? NULL : settings->name, NULL, 0);
        status =
            kafka_client_open(&kafka->group.client, RD_KAFKA_CONSUMER, conf, &kafka->waker, error);
    }
    if (status == WEIR_OK) {
        status = check_topic(kafka, error);
    }
    if (status == WEIR_OK && !kafka->preview) {
        status = check_group(kafka, probing, error);
    }
    return status == WEIR_OK ? kafka_reader_open(kafka, error) : status;
}

static weir_status open_source(struct source **source, const struct adapter_context *context,
                               const struct source_traits *traits, weir_error *error)
{
    const struct settings *settings = context->settings;
    struct kafka *kafka = malloc(sizeof *kafka);
    if (!kafka) {
        return error_no_memory(error);
    }
    *kafka = (struct kafka){
        .source = {.ops = &ops, .traits = *traits},
        .settings = settings,
        .logger = context->logger,
        .loop = context->loop,
        .preview = settings->dry_run || (settings->name_is_derived && !settings->store &&
                                         bytes_is_word(bytes_of(settings->sink), "stdout")),
        .open_handles = 2,
    };
    /* Neither can fail on a loop that already has its own waker. */
    uv_async_init(&context->loop->uv, &kafka->waker, on_wake);
    uv_timer_init(&context->loop->uv, &kafka->ticker);
    kafka->waker.data = kafka->ticker.data = kafka;

    weir_status status = connect_clients(kafka, context->probing, error);
    if (status == WEIR_OK && !context->probing) {
        status = workers_new(&kafka->workers, kafka->loop, 1, error);
    }
    if (status != WEIR_OK) {
        close_source(&kafka->source);
        return status;
    }
    kafka->opened = true;
    if (!context->probing) {
        kafka_group_join(kafka);
        uv_timer_start(&kafka->ticker, on_tick, 0, TICK_MILLIS);
    }
    *source = &kafka->source;
    return WEIR_OK;
}

const struct source_kind kafka_source = {
    .options = &kafka_option_set, .matches = matches, .describe = describe, .open = open_source};

#else

static weir_status describe(const struct settings *settings, struct arena *arena,
                            struct source_traits *traits, weir_error *error)
{
    (void)settings, (void)arena, (void)traits;
    return error_set(error, WEIR_UNSUPPORTED,
                     "this build of Weir has no Kafka: install librdkafka-dev and build it again");
}

const struct source_kind kafka_source = {
    .options = &kafka_option_set, .matches = matches, .describe = describe};

#endif
