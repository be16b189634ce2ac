/* A bucket for each key, in memory that follows the number of keys that are short of credits.
 *
 * A full bucket is the same as none, and only those are forgotten: so a throttled key never gains
 * a fresh burst. Keys are known by a 64-bit hash; two that collide share a bucket. Zeroed, with
 * `gcra` set, it is ready. */
#ifndef WEIR_FLOW_KEY_BUCKETS_H
#define WEIR_FLOW_KEY_BUCKETS_H

#include "flow/gcra.h"

/* While this many are short of credits, a new key waits. */
#define MAX_KEY_BUCKETS ((size_t)1 << 20)

struct key_buckets {
    struct gcra gcra;
    struct key_slot *slots;
    size_t capacity; /* 0 or a power of two */
    size_t count;
    weir_time swept_at;
};

/* A cost above the burst passes on a full bucket. A refusal lowers *retry_at, unless the rate is
 * 0. A yes has made room for the take that follows. */
bool key_buckets_allow(struct key_buckets *keys, uint64_t hash, uint64_t cost, weir_time now,
                       weir_time *retry_at);
void key_buckets_take(struct key_buckets *keys, uint64_t hash, uint64_t cost, weir_time now);
/* The key's bucket, filled up to now; and the call that replaces it, if there is room. */
struct bucket key_buckets_get(const struct key_buckets *keys, uint64_t hash, weir_time now);
void key_buckets_put(struct key_buckets *keys, uint64_t hash, struct bucket bucket, weir_time now);
void key_buckets_change(struct key_buckets *keys, struct gcra gcra, weir_time now);
void key_buckets_free(struct key_buckets *keys);

#endif
