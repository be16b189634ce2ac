/* The thread that sends requests for credits to a store, and applies its answers.
 *
 * It works under its client's lock, and lets go of it only for I/O. A request that fails stays
 * posted, and trying it again is how the end of an outage is found. One that is paid twice that way
 * loses credits, and cannot overspend. */
#ifndef WEIR_RATELIMIT_LIMIT_SYNC_H
#define WEIR_RATELIMIT_LIMIT_SYNC_H

#include <pthread.h>

#include "ratelimit/sharing.h"

/* Each hook is called under the lock. */
struct limit_sync_client {
    pthread_mutex_t *lock;
    bool has_keys;
    /* Optional. `new_rate`: another process has set it, and `remote` now has it. */
    void (*answered)(struct limit_sync_client *client, struct remote *remote, bool new_rate,
                     weir_time now);
    /* An outage began or ended. */
    void (*outage_changed)(struct limit_sync_client *client, weir_time now);
    /* About once a second, and once more as it closes. */
    void (*tick)(struct limit_sync_client *client, bool closing, weir_time now);
};

/* What opening finds out before it returns. */
enum probe { PROBE_NOTHING, PROBE_RATES = 1, PROBE_QUOTAS = 2 };

/* Both are called without the lock. `sharing` must name a store, and is copied. `probes` is a set
 * of `enum probe`, without which opening does no I/O. Closing sends what is posted, unless the
 * store is down, and takes NULL. */
weir_status limit_sync_open(struct limit_sync **sync, const struct limit_sharing *sharing,
                            struct limit_sync_client *client, unsigned probes, weir_error *error);
void limit_sync_close(struct limit_sync *sync);

/* The rest are called under the lock. */

/* Takes NULL. */
bool limit_sync_is_down(const struct limit_sync *sync);
/* Why it is down. */
weir_status limit_sync_error(const struct limit_sync *sync, weir_error *error);
/* Has whatever the remote has to say sent. */
void limit_sync_post(struct limit_sync *sync, struct remote *remote);
/* Waits until nothing is posted, in flight or due, or the store is down. */
void limit_sync_flush(struct limit_sync *sync);

#endif
