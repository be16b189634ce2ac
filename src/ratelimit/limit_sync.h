/* The thread that sends requests for credits to a limit store, and applies its answers.
 *
 * It works under its client's lock, and lets go of it only for I/O. A request that fails stays
 * posted, and trying it again is how the end of an outage is found. One that is paid twice that way
 * loses credits, and cannot overspend. */
#ifndef WEIR_RATELIMIT_LIMIT_SYNC_H
#define WEIR_RATELIMIT_LIMIT_SYNC_H

#include <pthread.h>

#include "base/list.h"
#include "flow/reservation.h"
#include "port/settings.h"
#include "ratelimit/store/limit_store.h"

/* Where, and how, a limit is shared with other processes. */
struct limit_sharing {
    const char *store; /* NULL if it is not */
    const char *name;
    enum limit_outage outage;
    struct logger logger;
};

struct limit_sharing limit_sharing_of(const struct settings *settings);

/* What this process knows of one bucket in the store. The client zeroes it and sets `bucket`. */
struct remote_bucket {
    struct link link;
    const char *bucket;
    struct reservation reservation;
    struct bucket_params params;
    weir_time paused_until; /* a pause to pass on */
    bool declared;          /* `params` were set here, and have not been sent yet */
    bool in_flight;
    /* The last answer, which bounds what a store that has lost its data may grant. */
    double level;
    weir_time level_at;
    uint32_t connection;
};

/* Each hook is called on the thread, under the lock. */
struct limit_sync_client {
    pthread_mutex_t *lock;
    bool has_keys;
    /* Optional. `new_params`: another process has set them, and `remote` now has them. */
    void (*answered)(struct limit_sync_client *client, struct remote_bucket *remote,
                     bool new_params, weir_time now);
    /* An outage began or ended. */
    void (*outage_changed)(struct limit_sync_client *client, weir_time now);
    /* About once a second. */
    void (*tick)(struct limit_sync_client *client, weir_time now);
};

struct limit_sync;

/* Both are called without the lock. Opening connects, tries the store, and copies `sharing`; it
 * gives NULL for a limit that is not shared. Closing sends what is posted, unless the store is
 * down, and takes NULL. */
weir_status limit_sync_open(struct limit_sync **sync, const struct limit_sharing *sharing,
                            struct limit_sync_client *client, weir_error *error);
void limit_sync_close(struct limit_sync *sync);

/* The rest are called under the lock. */

/* What bounds this process now. */
enum limit_source {
    LIMIT_FROM_STORE, /* each credit is paid for there */
    LIMIT_OWN_SHARE,  /* the rate divided by `tasks` */
    LIMIT_WHOLE_RATE,
};

/* Depends on whether the store is down, and on `limit-outage`. */
enum limit_source limit_sync_source(const struct limit_sync *sync);
bool limit_sync_is_down(const struct limit_sync *sync);

/* Has the bucket's request, params and pause sent. It must stay while remote_bucket_is_busy. */
void limit_sync_post(struct limit_sync *sync, struct remote_bucket *remote);
/* Posts it, to set the store's params to this rate. */
void limit_sync_declare(struct limit_sync *sync, struct remote_bucket *remote,
                        const struct gcra *gcra);
/* Posts it with this pause, and returns true, unless it has one that ends as late. */
bool limit_sync_pause(struct limit_sync *sync, struct remote_bucket *remote, weir_time until);
/* Waits until nothing is posted or in flight, or the store is down. */
void limit_sync_flush(struct limit_sync *sync);

static inline bool remote_bucket_is_busy(const struct remote_bucket *remote)
{
    return remote->link.list || remote->in_flight;
}

#endif
