/* Where messages come from. Every call is made on the loop's thread. */
#ifndef WEIR_PORT_SOURCE_H
#define WEIR_PORT_SOURCE_H

#include "port/adapter_context.h"
#include "port/job.h"
#include "port/message.h"

enum source_shape {
    SHAPE_QUEUE,      /* messages are leased, and settled one by one */
    SHAPE_SINGLE,     /* a log of one segment: a file */
    SHAPE_HASHED,     /* a log whose segments are ranges of its keys' hashes: a table */
    SHAPE_PARTITIONED /* a log whose segments the source assigns: Kafka */
};

struct source_traits {
    enum source_shape shape;
    const char *name;             /* derived from the address, without secrets */
    const char *system;           /* OpenTelemetry's `messaging.system` */
    const char *default_store;    /* NULL for none */
    uint32_t batch;               /* the default for `batch` */
    uint32_t fetch_size;          /* the most that one fetch can bring */
    uint32_t fetches;             /* how many open fetches it takes to keep up with a quick sink */
    weir_duration poll_period;    /* the default for `poll-period` */
    weir_duration backlog_period; /* how often `measure_backlog` may be called; 0 for very often */
    bool has_times;               /* its messages have a `sent_at` */
    bool ends;                    /* the input has an end */
    bool unrepeatable;            /* it cannot be read again: standard input */
    bool plain_text;              /* its bodies are known to be lines of text */
    bool has_columns;             /* its messages are a table's rows */
    bool json;                    /* a body that is not JSON is a reject */
    bool columns_in_body;         /* its messages may be rows, whose body alone has the columns */
    bool ordered;                 /* `order` defaults to key */
    size_t max_marks_size; /* a partitioned log: the done marks that an offset commit can hold */

    /* A queue's. Opening may correct these, and `ordered`. */
    uint32_t settle_size;      /* the most entries in a settlement */
    weir_duration first_lease; /* from receipt; WEIR_FOREVER if there are no leases */
    weir_duration lease;       /* what a renewal asks for; at least first_lease */
    weir_duration max_lease;   /* from receipt, renewals included */
    weir_duration max_delay;   /* of a nack */
    weir_duration retention;   /* the longest that the broker can keep a message */
    bool redrives; /* the broker may move a message to a dead-letter queue after some receives */
    bool confirm_lease; /* deliver nothing before a first renewal has succeeded */
    bool quick_acks;    /* they cost no call, and later messages wait for them: so none lingers */
    /* A message stays with this process until it is settled, even after its lease. So it is retried
     * here, and one whose lease has run out is still nacked. */
    bool holds;
    bool rejects;   /* it takes `dead-letter broker`, and that is set */
    bool lacks_ids; /* a message that is delivered again has another id */
    /* With `holds`: it has no broker, so nothing but their claims in the store keeps processes
     * apart. They share it by segments, as they do a hashed log. It has one fetch open at most. Its
     * fetches and nacks finish in the order in which they took effect. */
    bool segmented;
};

static inline bool has_hashed_segments(const struct source_traits *traits)
{
    return traits->shape == SHAPE_HASHED || traits->segmented;
}

/* Whether a transactional sink must remember the ids that have had their effect. */
static inline bool may_repeat_ids(const struct source_traits *traits,
                                  const struct settings *settings)
{
    return traits->shape == SHAPE_QUEUE || settings->id_from.kind != SELECT_NOTHING;
}

/* A queue's fetch may wait. A log's returns what is there, or waits a moment at most: while it is
 * open, its permits are of no use to other segments. Each segment has one fetch open at most; a
 * hashed log has one in all, which reads every row, and the engine sorts them into segments. */
struct fetch {
    struct job job;
    uint32_t max_messages; /* messages; never above fetch_size */
    size_t max_bytes;      /* stop after the message that passes this, if the source can */
    weir_duration wait;    /* a queue: how long to wait for a first message */
    uint32_t segment;      /* a partitioned log: which */
    struct position after; /* a log: read on from here, which may be back from the last fetch */
    const uint64_t *skipped_groups; /* waiting messages: bring none of these groups */
    size_t skipped_group_count;

    /* Results. A fetch that fails may leave anything in the batch: the engine frees it. */
    struct message_batch batch;
    uint64_t generation;    /* a queue: source.generation when it brought these */
    struct position reach;  /* a log: how far it scanned, if past its last message; else `after` */
    uint64_t size;          /* an input that ends: its size as source_ops.measure counts, or 0 */
    bool ended;             /* nothing follows these messages, ever */
    bool lagging;           /* a partitioned log: it has more, which has not arrived here yet */
    const char *blocker;    /* in the batch's arena: an open transaction that hides what is next */
    uint64_t waiting;       /* waiting messages: how many there are in all, leased or not */
    weir_duration next_due; /* and how soon one outside the skipped groups may be due */
};

/* What the store remembers of a waiting message. */
struct wait_state {
    weir_duration delay;       /* until it is due; in a nack, negative to leave that as it was */
    weir_duration failing_for; /* since it first failed or waited for its key; negative if never */
    uint32_t failures;
    uint64_t group;
    weir_duration group_delay; /* if positive, its whole group is paused for this long */
};

/* The `group` of a limit key and a tag. */
static inline uint64_t wait_group_id(uint64_t limit_key_hash, uint32_t tag)
{
    return limit_key_hash + tag;
}

/* The groups that a limit key has for its hosts differ only in these bits, so that a store finds
 * them all by the key. */
#define GROUP_HOST_BITS ((UINT64_C(1) << 40) - 1)

enum settlement_kind {
    SETTLE_ACK,
    SETTLE_RENEW, /* keep it hidden for `duration` from now */
    SETTLE_NACK   /* let it be delivered again after `duration` */
};

struct settlement_entry {
    const weir_message *message; /* read only its id and receipt, unless it is handed back */
    weir_duration duration;      /* whole seconds */
    struct wait_state wait;      /* of a waiting message that is nacked */
    /* Why it is nacked, or NULL. Read this and not the message's own, which a handler that was
     * abandoned may still change. */
    const char *reason;
    bool rejected;  /* with traits.rejects: the nack sends it to the broker's dead-letter queue */
    bool holds_key; /* with traits.segmented: its key's later messages must wait for this nack */
    bool waits;     /* it is acknowledged undelivered: it waits in the store, or is parked there */
    /* OUTCOME_AGAIN at the start. Set OUTCOME_DONE, or OUTCOME_FENCED if the lease is gone. */
    enum outcome outcome;
};

/* Only the entries' outcomes count. If any is not done, say why in job.error. */
struct settlement {
    struct job job;
    enum settlement_kind kind;
    struct settlement_entry *entries;
    size_t count;
};

/* Tells a partitioned log a segment's position: to keep if there is no store, else as a mirror. */
struct offset_commit {
    struct job job;
    uint32_t segment;
    struct position position;
    weir_bytes marks; /* its done marks, if there is no store; at most traits.max_marks_size */
};

/* What a partitioned log wants this process to read. The source replaces it, counts up
 * `generation` and wakes the loop. The engine finishes and gives up the segments that are no longer
 * there, claims the new ones, and then calls `assigned`. */
struct assignment {
    uint64_t generation;
    bool lost;     /* what was taken away has another reader already: drop it without finishing */
    bool settling; /* another assignment is on its way, so having none is not being idle */
    struct assigned {
        uint32_t segment;
        struct position start; /* used when the store has no position, or there is no store */
        weir_bytes marks;      /* what was committed with `start` */
    } * segments;
    size_t count;
};

struct source {
    const struct source_ops *ops;
    struct source_traits traits;
    struct assignment assignment;
    weir_error failure; /* set it and wake the loop to end the run from outside any job */
    bool readable;      /* likewise, when an idle log may have more; the engine clears it */
    /* A queue that holds its messages: count it up and wake the loop when the broker has taken
     * them all back, as it does with a lost connection. */
    uint64_t generation;
    /* Set by the store as it opens, before the loop turns: it has a position for some segment, so
     * `start` no longer applies. */
    bool has_positions;
    /* Set by the store, before any call that needs it; NULL if there is no store. It is not the
     * source's, and may be gone by the time of `close`. */
    struct journal *journal;
};

struct anchor;
struct backlog_query;
struct database;
struct segment_range;

struct source_ops {
    void (*fetch)(struct source *source, struct fetch *fetch);
    /* A queue, at the stop's deadline: finish this fetch now. May be NULL. */
    void (*cancel)(struct source *source, struct fetch *fetch);
    /* A queue. */
    void (*settle)(struct source *source, struct settlement *settlement);
    /* A queue whose broker sends messages unasked; may be NULL. Says, at the end of a turn in which
     * it has changed, how many the engine holds or has asked for, apart from those that are parked.
     * It is 0 only during a pause or a stop, and the source then gives back all that it has. */
    void (*set_window)(struct source *source, uint32_t window);
    /* A segmented queue: from now on, bring only the messages whose `segment_hash` is in one of
     * these. It starts with none. A fetch that has finished already may hold others. */
    void (*set_segments)(struct source *source, const struct segment_range *ranges, size_t count);
    /* A queue that lives in the store's database; else NULL. Called on a thread of the store, to
     * delete the messages in the transaction that applies them. It reports a failure through the
     * database, and passes over those that are `from_store`. They are still settled afterwards, as
     * `deleted`. */
    void (*ack_in_transaction)(struct source *source, struct database *database,
                               weir_message *const *messages, size_t count);
    /* See port/backlog.h. One is open at most. May be NULL. */
    void (*measure_backlog)(struct source *source, struct backlog_query *query);

    /* A log. Blocks, and is called only while no engine runs. Finds the position that `target`
     * names: "start", "end" or a number. `current` is NULL if none is stored. */
    weir_status (*locate)(struct source *source, uint32_t segment, const char *target,
                          const struct position *current, struct position *found,
                          weir_error *error);
    /* A log; may be NULL. Blocks, as `locate` does. Names, in the arena, an open transaction that
     * hides rows after that position. *blocker is NULL if there is none. */
    weir_status (*find_blocker)(struct source *source, const struct position *after,
                                struct arena *arena, const char **blocker, weir_error *error);
    /* A hashed log; may be NULL. Tells it, before the first fetch, the highest position that any
     * segment has stored, which a fetch for another segment may pass; and the anchor of the
     * done marks that reach furthest, or NULL. */
    void (*note_furthest)(struct source *source, const struct position *position,
                          const struct anchor *anchor);
    /* How far into fetch.size a position is. May be NULL. */
    uint64_t (*measure)(const struct position *position);

    /* A partitioned log. */
    bool (*is_readable)(struct source *source,
                        uint32_t segment); /* once readable: was it this one? */
    void (*assigned)(struct source *source, uint64_t generation);
    void (*commit_offset)(struct source *source, struct offset_commit *commit);

    void (*close)(struct source *source);
};

struct source_kind {
    const struct option_set *options; /* they fill settings.of_source; NULL if it has none */
    bool (*matches)(const char *address);
    /* Checks the address and this source's options, with no I/O. Texts go in the arena. */
    weir_status (*describe)(const struct settings *settings, struct arena *arena,
                            struct source_traits *traits, weir_error *error);
    /* Connects and checks access. It may block, or turn the loop. Takes no message. */
    weir_status (*open)(struct source **source, const struct adapter_context *context,
                        const struct source_traits *traits, weir_error *error);
};

extern const struct source_kind file_source, table_source, sqs_source, pubsub_source, kafka_source,
    rabbitmq_source;

#endif
