/* The inside of a limiter, for the files that make it up: limiter.c holds its life and its limit,
 * acquire.c the calls that wait, and pace.c those of a consumer. */
#ifndef WEIR_RATELIMIT_LIMITER_STATE_H
#define WEIR_RATELIMIT_LIMITER_STATE_H

#include <stdatomic.h>

#include "flow/allowance.h"
#include "ratelimit/courier.h"
#include "ratelimit/limiter.h"

struct tag_limit {
    struct allowance allowance;
    struct rate rate; /* undivided; under a shared limit, as the store has it */
    struct account account;
};

/* One who is told when the limit changes. */
struct watcher {
    struct link link;
    struct loop *loop; /* may be NULL */
};

/* At high rates, the credits on hand are laid out for a moment where a thread can take them without
 * the lock. Whoever next takes the lock charges what is gone, as of that moment's end: late, which
 * can only make the limiter stricter. */
struct tray {
    _Atomic weir_time until;
    _Atomic uint64_t left;
    uint64_t laid; /* under the lock; 0 while it is put away */
};

struct weir_limiter {
    struct tray tray;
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

    struct courier *courier; /* NULL unless it is shared */
    struct courier_client client;
    enum limit_outage outage;
    bool declared; /* the store has been told the limit */
    bool down;
};

void limiter_put_tray_away(weir_limiter *limiter);

/* Takes the lock. Threads read the clock before they get it, so it returns the time to work with:
 * one that never goes back. */
static inline weir_time limiter_lock(weir_limiter *limiter, weir_time now)
{
    pthread_mutex_lock(&limiter->lock);
    if (limiter->tray.laid > 0) {
        limiter_put_tray_away(limiter);
    }
    limiter->latest = MAX(limiter->latest, now);
    return limiter->latest;
}

static inline void limiter_unlock(weir_limiter *limiter)
{
    pthread_mutex_unlock(&limiter->lock);
}

/* Both are called under the lock. */

/* For a turn that is short, with its tag filled: keeps its place in the queue, orders from the
 * store if need be, and says when to look again. NEVER if the turn will be woken instead. */
weir_time limiter_queue(weir_limiter *limiter, struct tag_limit *tag, struct turn *turn,
                        uint64_t cost, weir_time now);
/* Tells the store the limit, if there is a store and that has not been done. */
void limiter_declare(weir_limiter *limiter);

#endif
