/* Rate limits, as the engine draws on them. Every call is made on the loop's thread, and none
 * blocks. A refusal says when to ask again; if that is NEVER, the pace wakes the loop instead. */
#ifndef WEIR_PORT_RATE_LIMIT_H
#define WEIR_PORT_RATE_LIMIT_H

#include "base/bytes.h"

/* One consumer's place at a limiter that others may share. */
struct rate_limit {
    const struct rate_limit_ops *ops;
    /* Fixed for life. A limit without tags has one, whose name is NULL. */
    const char *const *tags;
    size_t tag_count;
};

struct rate_limit_ops {
    /* All or nothing. A refusal keeps this consumer's turn at the tag, and credits gather for it
     * even past the burst, until a take succeeds or `leave` is called. */
    bool (*take)(struct rate_limit *rate_limit, size_t tag, uint64_t cost, weir_time now,
                 weir_time *retry_at);
    void (*leave)(struct rate_limit *rate_limit, size_t tag);
    /* Only looks: the credits, over all tags, that it can have by `until`. */
    double (*afford)(struct rate_limit *rate_limit, weir_time now, weir_time until);
    /* Credits a second over all tags; negative if there is no limit. */
    double (*rate)(struct rate_limit *rate_limit);
    /* A Retry-After: nobody who shares the limit gets or earns a credit before then. */
    void (*pause)(struct rate_limit *rate_limit, weir_time now, weir_time until);
};

/* A limit for each key. It forgets a key once forgetting changes nothing. */
struct key_rate_limit {
    const struct key_rate_limit_ops *ops;
};

struct key_rate_limit_ops {
    /* Whether a limit is set at all. */
    bool (*limited)(struct key_rate_limit *rate_limit);
    /* Only looks. A cost above the burst passes on a full bucket, and leaves a debt. */
    bool (*allows)(struct key_rate_limit *rate_limit, weir_bytes key, uint64_t cost, weir_time now,
                   weir_time *retry_at);
    /* Follows an `allows` that said yes, at the same `now`, and cannot fail. */
    void (*take)(struct key_rate_limit *rate_limit, weir_bytes key, uint64_t cost, weir_time now);
    /* That key gets and earns nothing before `until`. */
    void (*pause)(struct key_rate_limit *rate_limit, weir_bytes key, weir_time now,
                  weir_time until);
};

#endif
