/* The inside of a limiter, for the files that make it up: limiter.c holds its life and its limit,
 * acquire.c the calls that wait, and pace.c those of a consumer. */
#ifndef WEIR_RATELIMIT_LIMITER_STATE_H
#define WEIR_RATELIMIT_LIMITER_STATE_H

#include <stdatomic.h>

#include "flow/token_bucket.h"
#include "ratelimit/limit_sync.h"
#include "ratelimit/limiter.h"

struct tag_limit {
    struct token_bucket tokens;
    struct rate rate; /* undivided; under a shared limit, as the store has it */
    struct remote_bucket remote;
};

/* A consumer, whose loop is woken when the limit changes. */
struct watcher {
    struct link link;
    struct loop *loop; /* may be NULL */
};

/* At high rates, the credits on hand are offered for a moment to threads that do not hold the lock.
 * Whoever next takes the lock charges those that were taken, as of that moment's end. That is late,
 * which can only make the limiter stricter. */
struct fast_path {
    _Atomic weir_time until;
    _Atomic uint64_t left;
    uint64_t offered; /* under the lock; 0 while the fast path is closed */
};

struct weir_limiter {
    struct fast_path fast_path;
    /* Guards what changes, save the atomics. */
    pthread_mutex_t lock;
    weir_time latest;
    bool closed;
    struct tag_limit *tags;
    size_t tag_count;
    const char **names;  /* of the tags */
    _Atomic double rate; /* of the tags that have a limit; negative if none has */
    atomic_size_t references;
    uint32_t tasks;
    char *text;
    struct list watchers;
    struct arena arena;

    struct limit_sync *sync; /* NULL unless it is shared */
    struct limit_sync_client client;
    bool declared; /* the store has been told the limit */
};

void limiter_close_fast_path(weir_limiter *limiter);

/* Takes the lock. Threads read the clock before they get it, so it returns the time to work with:
 * one that never goes back. */
static inline weir_time limiter_lock(weir_limiter *limiter, weir_time now)
{
    pthread_mutex_lock(&limiter->lock);
    if (limiter->fast_path.offered > 0) {
        limiter_close_fast_path(limiter);
    }
    limiter->latest = MAX(limiter->latest, now);
    return limiter->latest;
}

static inline void limiter_unlock(weir_limiter *limiter)
{
    pthread_mutex_unlock(&limiter->lock);
}

/* The rest are called under the lock. */

static inline bool limiter_shares(const weir_limiter *limiter, const struct tag_limit *tag)
{
    return limiter->sync && !rate_is_unlimited(tag->rate);
}

/* Whether the tag needs credits from a store that is down. */
static inline bool limiter_is_cut_off(const weir_limiter *limiter, const struct tag_limit *tag)
{
    return tag->tokens.reservation && limit_sync_is_down(limiter->sync);
}

/* For a waiter that lacks credits of a filled tag: keeps its place in the queue, asks the store if
 * need be, and says when to look again. NEVER if the waiter will be woken instead. */
weir_time limiter_queue(weir_limiter *limiter, struct tag_limit *tag, struct waiter *waiter,
                        uint64_t cost, weir_time now);
/* Tells the store the limit, if there is a store and that has not been done. */
void limiter_declare(weir_limiter *limiter);

#endif
