/* Where messages go. Every call is made on the loop's thread. */
#ifndef WEIR_PORT_SINK_H
#define WEIR_PORT_SINK_H

#include "base/announcement.h"
#include "port/store.h"

/* A sink leaves the rest of a chunk untried once it has lasted this long. */
#define MAX_CHUNK_TIME WEIR_MILLIS(2)

enum sink_grouping {
    GROUP_SINGLE, /* a delivery is one message */
    GROUP_BATCH,  /* up to `batch` messages, together */
    GROUP_CHUNK   /* several quick ones, to be taken one by one: see delivery_take */
};

struct sink_traits {
    enum sink_grouping grouping;
    uint32_t max_messages;    /* in a batch, if the sink has a limit of its own */
    size_t max_bytes;         /* of bodies in a batch of more than one, likewise */
    bool one_request;         /* a batch is one: it is gathered first, and paid for at once */
    weir_duration linger;     /* with that: the longest that a message waits for a fuller batch */
    bool one_per_key;         /* with that: a batch holds one message of an ordered key */
    uint32_t max_concurrency; /* likewise */
    uint32_t descriptors;     /* that each running delivery takes */
    bool keeps_order;         /* a log's segment has one delivery at a time, in order */
    bool transactional;       /* delivers inside the store's transaction, if there is a store */
    bool needs_store;
    bool announces_limits; /* it fills in each delivery's `announcement` */
    bool gives_results;    /* with each ack, if the message has a `max_result_size` */
    bool can_dry_run;      /* under `dry-run` it prints what it would send */
    bool host_varies; /* it comes from the message, so no failure says anything of all messages */
    struct wanted_parts wanted;
    const void *templates; /* the sink's own, from `compile` */
};

/* The sink sets each message's verdict and finishes the job with OUTCOME_DONE. Otherwise:
 * OUTCOME_FATAL if it can never deliver again, or OUTCOME_FENCED from a transaction. */
struct delivery {
    struct job job;
    struct link link; /* the sink's own, for any thread */
    weir_message **messages;
    uint32_t count;

    /* For a transactional sink. A queue's messages are checked against the seen ids instead. */
    struct progress progress;
    bool trial; /* a probe from further down the segment: roll back even if it succeeds */

    /* Under `progress manual`: makes the checkpoint for weir_batch_checkpoint. Any thread. */
    struct checkpoint_maker {
        weir_checkpoint *(*make)(const struct checkpoint_maker *maker);
        void *user;
        uint32_t segment;
        uint64_t claim_generation;
        struct position end;
    } checkpoint;

    /* Set by delivery_judge. */
    bool whole_batch; /* one verdict for all, so a failure is narrowed before it counts */
    weir_message *failed_message; /* the sink may then name the guilty one, which saves halving */

    /* If each message's result is a part of one reply, which may state what they cost together.
     * The sink copies it into the arena, which is NULL unless it is wanted. */
    struct arena *reply_arena;
    weir_bytes reply;

    /* When the request left. A sink that can tell sets NEVER in `deliver`, and later the time. */
    weir_time sent_at;
    struct announcement announcement; /* of the reply, whatever the verdict */

    atomic_uint taken;  /* of a chunk */
    weir_duration took; /* a chunk, from its first message to its last verdict */
};

/* Gives all the messages one verdict. `reason` may be NULL, which keeps any that they have. */
void delivery_judge(struct delivery *delivery, weir_verdict verdict, const char *reason);

/* The next message of a chunk, or NULL. Any one thread; the verdict on the last one must be set,
 * and must be WEIR_ACK. If one of them hangs, the engine takes back those after it, and settles
 * those before it. */
weir_message *delivery_take(struct delivery *delivery);

/* What a batch handler is given: the messages that it should see. */
struct weir_batch {
    struct delivery *delivery;
    weir_message **messages;
    size_t count;
    const char *kind; /* of the connection; NULL if there is none */
    void *connection;
};

struct sink {
    const struct sink_ops *ops;
    struct sink_traits traits;
};

struct sink_ops {
    void (*deliver)(struct sink *sink, struct delivery *delivery);
    /* After a time-out or at the stop's deadline: end it as soon as can be, with WEIR_RETRY unless
     * it got through. The messages are flagged as cancelled already. May be NULL. */
    void (*cancel)(struct sink *sink, struct delivery *delivery);
    /* With `host_varies`: where the message goes, fit to be shown; empty if it can go nowhere.
     * Borrowed until the next call. */
    weir_bytes (*host)(struct sink *sink, const weir_message *message);
    /* With `one_request`: messages share a batch only if this is the same for them, as it is for
     * those with one URL or one topic. NULL if any may. */
    uint64_t (*batch_key)(struct sink *sink, const weir_message *message);
    void (*close)(struct sink *sink);
};

struct sink_kind {
    const struct option_set *options; /* they fill settings.of_sink; NULL if it has none */
    bool (*matches)(const struct settings *settings);
    /* Checks the address and this sink's options, with no I/O. */
    weir_status (*describe)(const struct settings *settings, struct sink_traits *traits,
                            weir_error *error);
    /* After `describe`: compiles its templates in the arena, and adds to the traits what they name.
     * NULL if it has none, and so takes no `body`. */
    weir_status (*compile)(const struct settings *settings, struct arena *arena,
                           struct sink_traits *traits, weir_error *error);
    /* May block. It may correct the limits in its copy of the traits. A receiver that is down is
     * an error only when probing. */
    weir_status (*open)(struct sink **sink, const struct adapter_context *context,
                        const struct sink_traits *traits, weir_error *error);
};

extern const struct sink_kind handler_sink, batch_sink, stdout_sink, exec_sink, pipe_sink,
    http_sink, sql_sink, kafka_sink, sqs_sink, pubsub_sink, rabbitmq_sink;

#endif
