/* Rates and quotas, as the engine draws on them. Every call is made on the loop's thread, and none
 * blocks. A refusal says when to ask again; if that is NEVER, the limiter wakes the loop instead.
 *
 * An array of costs or bounds has one for each limit of a tag, in the order of `limits`. */
#ifndef WEIR_PORT_RATE_LIMIT_H
#define WEIR_PORT_RATE_LIMIT_H

#include "base/limit.h"

/* What is given back of an estimate must not spill, so a rate with no burst saves up this many. */
#define ESTIMATES_IN_BUCKET 2

/* What one delivery, or one more message in it, costs. */
struct charge {
    uint64_t costs[LIMIT_MAX_JOINED];
    uint32_t messages;
    uint32_t estimates; /* a bit for each cost that will be settled */
};

/* The difference between an estimate and what the result states. */
struct correction {
    const char *name; /* of the limit, which may since have been replaced */
    weir_time charged_at;
    int64_t more;
};

/* The most that one delivery should cost under a limit. UINT64_MAX if there is no such bound. */
struct cost_bound {
    uint64_t ever;  /* a quota's count: more never passes */
    uint64_t batch; /* what is left of a quota, or a burst that the user wrote */
};

/* The limit that last refused, for the statistics. */
struct binding_limit {
    const struct limit *limit; /* NULL if none has */
    const char *tag;
    struct rate rate; /* in force: another process may have set it */
    uint64_t used;    /* by this consumer */
    weir_time due;
};

/* One consumer's place at a limiter that others may share. */
struct rate_limit {
    const struct rate_limit_ops *ops;
    /* Fixed for life. A limit without tags has one, whose name is NULL. */
    const char *const *tags;
    size_t tag_count;

    /* As of the last `refresh`. */
    const struct limit_set *limits;
    bool limited;           /* a delivery has to ask */
    bool store_is_down;     /* and nothing starts until it is back */
    double rate;            /* credits a second over all tags; negative if there is no limit */
    weir_time paused_until; /* by a Retry-After, here or in another process */

    struct binding_limit binding;
};

struct rate_limit_ops {
    /* Begins each turn. Returns whether `limits` has been replaced. */
    bool (*refresh)(struct rate_limit *rate_limit, weir_time now);
    /* All or nothing. A refusal keeps this consumer's turn at the tag, and credits gather for it
     * even past the burst, until a take succeeds or `leave` is called. */
    bool (*take)(struct rate_limit *rate_limit, size_t tag, const struct charge *charge,
                 weir_time now, weir_time *retry_at);
    void (*leave)(struct rate_limit *rate_limit, size_t tag);
    void (*settle)(struct rate_limit *rate_limit, size_t tag, struct correction correction,
                   weir_time now);
    void (*bounds)(struct rate_limit *rate_limit, size_t tag, weir_time now,
                   struct cost_bound *bounds);
    /* Only looks: how many messages like the recent ones it can pay for by `until`, over all tags.
     * A fraction means that it is worth waiting with one. */
    double (*afford)(struct rate_limit *rate_limit, weir_time now, weir_time until);
    /* A Retry-After: nobody who shares the limit gets or earns a credit before then. */
    void (*pause)(struct rate_limit *rate_limit, weir_time now, weir_time until);
    /* Ends such a pause, in the limit store too. */
    void (*resume)(struct rate_limit *rate_limit, weir_time now);
};

/* Limits for each key. It forgets a key once forgetting changes nothing. */
struct key_rate_limit {
    const struct key_rate_limit_ops *ops;
    const struct limit_set *limits; /* as of the last `refresh`; it has no tags */
    struct binding_limit binding;
};

/* Those with the same name do for one key what they do above. */
struct key_rate_limit_ops {
    bool (*refresh)(struct key_rate_limit *rate_limit, weir_time now);
    /* Only looks. A cost above a rate's burst passes on a full bucket, and leaves a debt. */
    bool (*allows)(struct key_rate_limit *rate_limit, weir_bytes key, const struct charge *charge,
                   weir_time now, weir_time *retry_at);
    /* Follows an `allows` that said yes, at the same `now`, and cannot fail. */
    void (*take)(struct key_rate_limit *rate_limit, weir_bytes key, const struct charge *charge,
                 weir_time now);
    void (*settle)(struct key_rate_limit *rate_limit, weir_bytes key, struct correction correction,
                   weir_time now);
    void (*bounds)(struct key_rate_limit *rate_limit, weir_bytes key, weir_time now,
                   struct cost_bound *bounds);
    void (*pause)(struct key_rate_limit *rate_limit, weir_bytes key, weir_time now,
                  weir_time until);
    void (*resume)(struct key_rate_limit *rate_limit, weir_bytes key, weir_time now);
};

#endif
