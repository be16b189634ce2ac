/* Where claims, positions and dead letters are kept, as the engine sees it. Every call is made on
 * the loop's thread. Heartbeats and claims have a connection and a thread that no handler can
 * delay.
 */
#ifndef WEIR_PORT_STORE_H
#define WEIR_PORT_STORE_H

#include "port/source.h"

#define MAX_PARKED_LETTERS 1000 /* behind one key's dead letter */

/* A segment of a hashed log owns the keys for which (hash & mask) == id. Other masks are 0. */
struct segment_range {
    uint32_t id, mask;
};

/* Moves a segment's position, if its epoch and its position are still these; else OUTCOME_FENCED.
 * When `to` is `from` it moves nothing, and still checks. */
struct progress {
    bool present; /* false for a queue */
    uint32_t segment;
    int64_t epoch;
    struct position from, to;
};

/* Says that this process is alive, renews its claims, and reports on every segment. */
struct heartbeat {
    struct job job;
    struct renewal {
        uint32_t segment;
        int64_t epoch;
        bool kept; /* result */
    } * renewals;
    size_t renewal_count;

    /* Results, in the arena. */
    struct arena arena;
    struct segment_row {
        struct segment_range range;
        const char *owner; /* another live process; NULL if there is none, or it is this one */
        bool wanted;       /* a split or a merge waits for it: give it up, and do not claim */
    } * rows;
    size_t row_count;
    uint32_t *members; /* each live process's `max-segments`, in an order that all agree on */
    size_t member_count;
    size_t self; /* which of them this one is */
};

/* Takes a segment and raises its epoch. OUTCOME_FENCED if it has a live owner, is wanted, or no
 * longer has that range. */
struct claim {
    struct job job;
    struct segment_range range;
    bool assigned; /* by the source: take it from any owner, and make its row if there is none */

    /* Results. `position` starts as the one for a new row. */
    struct position position;
    int64_t epoch;
    int64_t replay_until; /* messages up to this `at` are replays; INT64_MIN for none */
    bool has_letters;     /* this consumer has dead letters */
    struct arena arena;
    /* What merges left: all of a range up to `at` is done, though the position is behind it. */
    struct done_range {
        struct segment_range range;
        int64_t at;
    } * done_ranges;
    size_t done_range_count;
};

/* Writing a letter twice leaves one. */
struct dead_letter {
    const weir_message *message; /* with its `reason`, `attempt` and `defect` */
    bool blocked;                /* it has not failed: it only parks behind its key's letter */
    /* Result, for a blocked one. Unless all of them fit, nothing of the write is applied. */
    enum { LETTER_FITS, LETTER_NOTHING_AHEAD, LETTER_KEY_FULL } fit;
};

/* One transaction with no handler in it. A commit with an unknown result is OUTCOME_FENCED. */
struct store_write {
    struct job job;
    struct progress progress;
    struct dead_letter *letters;
    size_t letter_count;
    bool seen;    /* a queue into SQL: mark the letters as seen, and skip those that are */
    bool release; /* give up the claim as well, even if the rest fails */
};

/* Finds the messages whose key has a dead letter ahead of them: in a log, at their position or an
 * earlier one. Read only their keys and positions. */
struct key_lookup {
    struct job job;
    const weir_message **messages;
    bool *behind; /* result, one each */
    size_t count;
};

/* What a transactional sink does with each batch: one or the other. */
struct effect {
    const char *statements; /* the user's, run for each message */
    weir_batch_handler *handler;
    void *user;
};

struct sink;
struct sink_traits;

struct store {
    const struct store_ops *ops;
    bool claims_expire; /* after `claim-timeout` without a renewal; else with their process */
};

struct store_ops {
    void (*heartbeat)(struct store *store, struct heartbeat *heartbeat);
    void (*claim)(struct store *store, struct claim *claim);
    void (*write)(struct store *store, struct store_write *write);
    void (*look_up)(struct store *store, struct key_lookup *lookup);
    /* For the sinks that are transactional. Blocks. Makes a sink that has the effect inside the
     * store's transactions, and must be closed before the store. */
    weir_status (*open_sink)(struct store *store, const struct effect *effect,
                             const struct sink_traits *traits, struct sink **sink,
                             weir_error *error);
    /* Also gives up every claim that is left. */
    void (*close)(struct store *store);
};

#endif
