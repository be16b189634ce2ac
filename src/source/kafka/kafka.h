/* A Kafka topic, as a log whose segments are its partitions. A position is the last offset that
 * was consumed, so Kafka's own "next offset" is one more.
 *
 * There are two clients. The member belongs to the consumer group and fetches nothing: it learns
 * which partitions are this process's, and commits offsets. The reader belongs to no group, and
 * reads a partition from wherever a fetch says. So a partition starts only once its position is
 * known from the store, and no rebalance can pause, rewind or skip it. */
#ifndef WEIR_SOURCE_KAFKA_H
#define WEIR_SOURCE_KAFKA_H

#include "client/kafka/client.h"
#include "io/workers.h"
#include "port/source.h"

#define KAFKA_CALL_MILLIS 10000
#define KAFKA_RETRY_GAP WEIR_SECONDS(1)
/* As text they must fit in 4096 bytes, the default of a broker's offset.metadata.max.bytes. */
#define KAFKA_MAX_MARKS_SIZE 3000
#define KAFKA_MAX_ID_SIZE sizeof "2147483647:9223372036854775807"

typedef rd_kafka_topic_partition_list_t offset_list;

struct kafka_address {
    const char *brokers, *topic;
};

struct kafka_reader {
    struct kafka_client client;
    rd_kafka_topic_t *topic;
    struct kafka_partition **partitions; /* by number; NULL for those that are not being read */
    size_t partition_count;
    size_t full_count, full_bytes; /* a partition's queue is not filled beyond either */
};

struct kafka_group {
    struct kafka_client client;
    bool joining; /* it joins once `start` has been applied */
    bool joined;

    /* A rebalance that the group is waiting on. */
    enum { CHANGE_NONE, CHANGE_GAIN, CHANGE_LOSS } change;
    offset_list *changed;

    /* Starting offsets are looked up on the worker, which has `changed` meanwhile. */
    struct task lookup;
    bool looking;
    rd_kafka_resp_err_t lookup_result;
    weir_time retry_at; /* after a commit or a look-up has failed */
};

struct kafka_commits {
    offset_list *offsets; /* of each partition that is assigned */
    bool changed;         /* since they were last sent */
    bool marks_refused;   /* by the broker, for their size */
    size_t open;
    struct list unsent, sent; /* offset commits that wait for a commit's result */
    weir_time waiting_since;
};

struct kafka_outage {
    enum { OUTAGE_NONE, OUTAGE_SUSPECTED, OUTAGE_CONFIRMED } state;
    weir_time since;
    struct task probe;
    bool probing, connected;
};

struct kafka {
    struct source source;
    const struct settings *settings;
    const struct logger *logger;
    struct loop *loop;
    struct arena arena;
    struct kafka_address address;
    uint64_t identity;   /* of the cluster and topic; the first detail of each position */
    int partition_count; /* when it was opened */
    bool preview;        /* it reads every partition, and leaves the group alone */
    bool opened, closing;
    struct workers *workers; /* one thread, for the calls that block */
    weir_error open_error;   /* the gravest that a client has reported while opening */

    struct kafka_group group;
    struct kafka_commits commits;
    struct kafka_reader reader;
    struct kafka_outage outage;
    struct kafka_front *fronts; /* the worker's, by partition */
    int front_count;

    uv_async_t waker;
    uv_timer_t ticker;
    int open_handles;
};

/* options.c */

/* Texts go in the arena. */
weir_status kafka_address_parse(const char *text, struct arena *arena,
                                struct kafka_address *address, weir_error *error);
/* Weir's defaults, with the user's options over them. The reader's need `partition_count`; the
 * member's are made with 0. */
weir_status kafka_configure(rd_kafka_conf_t **out, const struct settings *settings,
                            const char *brokers, int partition_count, weir_error *error);

/* client.c */

/* The next event, once log lines and errors have been dealt with; NULL if there is none. */
rd_kafka_event_t *kafka_client_event(struct kafka *kafka, struct kafka_client *client, int millis);
/* Ends the run. */
void kafka_fail(struct kafka *kafka, weir_status status, const char *reason);
/* Replaces each entry's offset, RD_KAFKA_OFFSET_BEGINNING or _END, with the real one. Blocks. */
rd_kafka_resp_err_t kafka_resolve(struct kafka *kafka, offset_list *offsets);
/* The same for one partition. */
rd_kafka_resp_err_t kafka_resolve_one(struct kafka *kafka, int32_t partition, int64_t *offset);
/* Brings the reader's knowledge of the topic up to date. Blocks. */
rd_kafka_resp_err_t kafka_refresh(struct kafka *kafka, int millis);
/* Those that the topic had when it was opened. */
offset_list *kafka_list_partitions(const struct kafka *kafka);
rd_kafka_resp_err_t kafka_first_error(const offset_list *offsets);
rd_kafka_resp_err_t kafka_commit_result(rd_kafka_event_t *reply);

static inline rd_kafka_topic_partition_t *kafka_find(const struct kafka *kafka,
                                                     const offset_list *list, uint32_t partition)
{
    return rd_kafka_topic_partition_list_find(list, kafka->address.topic, (int32_t)partition);
}

/* A position's details, which are stored. */
enum {
    DETAIL_IDENTITY,
    DETAIL_RECORD_END,      /* one more than the offset of the last record read; 0 if unknown */
    DETAIL_RECORD_TIMESTAMP /* that record's */
};

static inline struct position kafka_position(const struct kafka *kafka, int64_t next)
{
    return (struct position){.at = next - 1, .detail = {[DETAIL_IDENTITY] = kafka->identity}};
}

static inline int64_t next_offset(const struct position *position)
{
    return position->at + 1;
}

/* Negative if it is not known. */
static inline int64_t last_record_offset(const struct position *position)
{
    return (int64_t)position->detail[DETAIL_RECORD_END] - 1;
}

/* backlog.c */

void kafka_measure_backlog(struct source *source, struct backlog_query *query);

/* outage.c */

/* Finds out whether one has begun or is over, and ends the run at `max-outage`. */
void kafka_outage_tick(struct kafka *kafka);

/* start.c; for the worker */

/* If `start end` applies, commits every partition's end. Call it before joining the group. */
rd_kafka_resp_err_t kafka_start_commit_ends(struct kafka *kafka);
/* Gives each entry the group's offset or, if there is none, the one at which to start. An entry of
 * the second kind gets an `opaque` that is not NULL. */
rd_kafka_resp_err_t kafka_start_find(struct kafka *kafka, offset_list *gained);

/* commit.c */

void kafka_commit_bookmark(struct source *source, struct offset_commit *commit);
/* Does nothing unless an offset has changed. */
void kafka_commit_send(struct kafka *kafka);
void kafka_commit_on_reply(struct kafka *kafka, rd_kafka_event_t *event);
/* Fails the offset commits that have waited too long. */
void kafka_commit_time_out(struct kafka *kafka);

/* marks.c; without memory the marks are left out, which only repeats work */

/* Replaces the entry's metadata. Set its offset first. */
void kafka_marks_write(const struct kafka *kafka, rd_kafka_topic_partition_t *entry,
                       weir_bytes marks);
/* Gives the assigned partition the marks in the entry's metadata, if that is Weir's. */
void kafka_marks_read(const struct kafka *kafka, const rd_kafka_topic_partition_t *entry,
                      struct assigned *assigned);
/* Replaces the assigned partition's marks with a copy of these. */
void kafka_marks_keep(struct assigned *assigned, weir_bytes marks);
void kafka_marks_free(struct assigned *assigned);

/* group.c */

/* Starts to gain partitions: by joining the group, or in a preview by taking them all. */
void kafka_group_join(struct kafka *kafka);
void kafka_group_serve(struct kafka *kafka);
/* Commits what is due, and tries again what failed. */
void kafka_group_tick(struct kafka *kafka);
void kafka_group_assigned(struct source *source, uint64_t generation);
void kafka_group_close(struct kafka *kafka);

/* explain.c; each finishes the fetch */

/* `record` is an error that came in place of the next record. The fetch may finish later. */
void kafka_explain_error(struct kafka *kafka, struct fetch *fetch,
                         const rd_kafka_message_t *record);
/* The record at `offset` is not the one that was read there. */
void kafka_explain_replaced(const struct kafka *kafka, struct fetch *fetch, int64_t offset);

/* record.c */

/* False without memory. */
bool kafka_record_copy(const struct kafka *kafka, rd_kafka_message_t *record,
                       struct message_batch *batch);
/* Whether a record from behind the position is the one that was read last. */
bool kafka_record_is_last(const struct position *position, const rd_kafka_message_t *record);

/* reader.c */

weir_status kafka_reader_open(struct kafka *kafka, weir_error *error);
void kafka_reader_fetch(struct source *source, struct fetch *fetch);
bool kafka_reader_is_readable(struct source *source, uint32_t number);
/* Stops reading a partition, and drops what was fetched ahead. */
void kafka_reader_drop(struct kafka_reader *reader, uint32_t number);
void kafka_reader_close(struct kafka_reader *reader);

#endif
