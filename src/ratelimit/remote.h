/* One limit's counterpart in a store, and how a process pays it.
 *
 * - A quota is booked there, a block at a time.
 * - A rate in a limit store is paid for there, a block at a time.
 * - A rate in the consumer's own store is not shared. Its level is only written there ahead of its
 *   use, and read back by the next process that starts.
 *
 * Every call is made under the lock of the sync's client. */
#ifndef WEIR_RATELIMIT_REMOTE_H
#define WEIR_RATELIMIT_REMOTE_H

#include "base/list.h"
#include "flow/quota_block.h"
#include "flow/reservation.h"
#include "ratelimit/store/limit_store.h"

#define NO_CEILING 1e30
/* Stamps that every rate that was really set is newer than. */
#define STAMP_OF_LOOK 1
#define STAMP_OF_FOLLOWER 2

enum remote_kind { REMOTE_QUOTA, REMOTE_SHARED_RATE, REMOTE_LEVEL };

struct limit_sync;

/* The client zeroes it and sets the first three. It must stay while remote_is_busy. */
struct remote {
    const char *bucket;
    enum remote_kind kind;
    struct rate rate; /* as the store has it, or is to */

    struct link link; /* while it is posted */
    bool in_flight;
    bool declared; /* `rate` was set here, and has not been sent yet */
    weir_time pause_to_send;
    bool ends_pause;
    weir_time paused_until; /* as the store said */

    /* Of a rate. */
    struct reservation reservation;
    struct gcra gcra;
    struct bucket_params params;
    double ceiling; /* the level to write */
    enum { LEVEL_KNOWN, LEVEL_UNREAD, LEVEL_READ } restoring;
    /* The last answer, which bounds what a store that has lost its data may grant. */
    double level;
    weir_time level_at;
    uint32_t connection;

    /* Of a quota. */
    struct quota_block block;
    struct quota_log seen; /* the store's log, for the same purpose. It is the sync's thread's */
};

static inline bool remote_is_busy(const struct remote *remote)
{
    return remote->link.list || remote->in_flight;
}

/* Sets its rate, which goes to the store with the next request. With `follows` it counts there only
 * if no rate has been set. `tasks` divides only a rate that is not shared. */
void remote_set(struct remote *remote, struct rate rate, uint32_t tasks, bool follows);

/* Earns up to `now`. Call it before the next five. Credits that have lain unused expire, all but
 * `keep`. */
void remote_accrue(struct remote *remote, uint64_t keep, weir_time now);
uint64_t remote_credits(const struct remote *remote, weir_time now);
/* When it should have `cost`, as far as is known; NEVER while the store has yet to say. */
weir_time remote_due(const struct remote *remote, uint64_t cost, weir_time now);
/* For a caller who lacks `cost`, and whose own bucket is at `level`: asks the store if need be, and
 * says when to look again. NEVER if that is when the store answers. */
weir_time remote_request(struct limit_sync *sync, struct remote *remote, uint64_t cost,
                         double level, weir_time now);
void remote_take(struct limit_sync *sync, struct remote *remote, uint64_t cost, weir_time now);
void remote_settle(struct limit_sync *sync, struct remote *remote, weir_time charged_at,
                   int64_t more, weir_time now);

/* Whether a caller waits for the store's answer. */
bool remote_is_asking(const struct remote *remote);
/* What is left of a quota, if the store has lately had too little. Otherwise UINT64_MAX. */
uint64_t remote_quota_left(const struct remote *remote, weir_time now);
/* Lowers the bucket to the level that an earlier process left, once that has been read. */
void remote_restore(struct remote *remote, struct bucket *bucket, const struct gcra *gcra);

/* Passes a pause on, unless it has one that ends as late. */
void remote_pause(struct limit_sync *sync, struct remote *remote, weir_time until);
void remote_resume(struct limit_sync *sync, struct remote *remote, weir_time now);
/* Takes note of the store's pause, which may have ended sooner than it was to. */
static inline void remote_note_pause(struct remote *remote, weir_time until, weir_time now)
{
    reservation_pause(&remote->reservation, until, now);
    remote->paused_until = until > now ? until : 0;
}

/* Tells the store of a quota's credits that have lain unused, or with `closing` of all. */
void remote_flush(struct limit_sync *sync, struct remote *remote, bool closing, weir_time now);
/* Whether it holds nothing and expects nothing. */
bool remote_is_idle(const struct remote *remote, weir_time now);
void remote_free(struct remote *remote);

#endif
