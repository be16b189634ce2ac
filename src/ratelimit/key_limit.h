/* One limit, kept for each key.
 *
 * Every key has a bucket, which for a quota only pauses. Where a store must grant its credits too,
 * or it is a quota, the key also has a state. Every call is made on the loop's thread, under the
 * key limiter's lock. */
#ifndef WEIR_RATELIMIT_KEY_LIMIT_H
#define WEIR_RATELIMIT_KEY_LIMIT_H

#include "flow/key_buckets.h"
#include "port/rate_limit.h"
#include "ratelimit/key_states.h"

struct key_limit {
    struct rate rate;  /* undivided; a rate that has been replaced is unlimited */
    struct rate share; /* of a quota: what this process keeps to */
    enum remote_kind kind;
    struct limit_policy policy;
    struct limit_sync *sync;
    struct key_buckets buckets;
    struct key_states states;
    struct key_limit *predecessor; /* a quota that had another period */
    weir_time restores_until;      /* what an earlier process used may count until then */
    wide burst;                    /* the rate's own */
    uint64_t depth;                /* a bucket holds this many, however small its burst */
    uint64_t used;                 /* by all keys */

    struct link link;
    char name[];
};

struct hashed_key {
    weir_bytes bytes;
    uint64_t hash;
};

/* It starts with no limit. NULL without memory. */
struct key_limit *key_limit_new(const char *name);
void key_limit_free(struct key_limit *limit);
void key_limit_change(struct key_limit *limit, struct rate rate, struct limit_policy policy,
                      uint32_t tasks, weir_time now);

/* Makes room in every key's bucket for what is given back of estimates like this one. */
void key_limit_note_estimate(struct key_limit *limit, uint64_t cost);

/* When this process would let the key have `cost`: `now` if it does. */
weir_time key_limit_own_due(struct key_limit *limit, struct hashed_key key, uint64_t cost,
                            weir_time now);
/* For a key that it does: asks the store if need be. `now` if that has granted the cost too, and
 * otherwise when to look again. */
weir_time key_limit_request(struct key_limit *limit, struct hashed_key key, uint64_t cost,
                            weir_time now);
void key_limit_take(struct key_limit *limit, struct hashed_key key, uint64_t cost, weir_time now);
void key_limit_settle(struct key_limit *limit, struct hashed_key key, struct correction correction,
                      weir_time now);
struct cost_bound key_limit_bound(struct key_limit *limit, struct hashed_key key, weir_time now);
/* Until 0 ends the key's pause. With `shared` the store is told. */
void key_limit_pause(struct key_limit *limit, struct hashed_key key, bool shared, weir_time now,
                     weir_time until);

#endif
