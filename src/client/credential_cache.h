/* Keeps a client's credentials fresh, whatever they are: a key, or an access token. The client
 * holds them; the cache decides when to fetch new ones, and does that on a worker, so that the loop
 * never waits for their provider. The old ones stay in use meanwhile. For the loop's thread. */
#ifndef WEIR_CLIENT_CREDENTIAL_CACHE_H
#define WEIR_CLIENT_CREDENTIAL_CACHE_H

#include <stdatomic.h>

#include "base/log.h"
#include "io/loop.h"

/* Both count from when the fetch began, and may be WEIR_FOREVER. */
struct credential_life {
    weir_duration fresh_for;  /* until the next fetch */
    weir_duration usable_for; /* until calls must wait for one */
};

/* For a token that expires after `life`, which may be WEIR_FOREVER. */
struct credential_life credential_life_of_token(weir_duration life);

struct credential_provider {
    const char *name; /* for the log: "the AWS credentials" */
    /* Gets credentials and sets them aside. It may block, until *closing is set. It runs on any
     * thread, but never beside another fetch or `adopt`. */
    weir_status (*fetch)(void *client, const atomic_bool *closing, weir_error *error);
    /* Puts into use what a fetch set aside. */
    struct credential_life (*adopt)(void *client);
    /* After each refresh, for the calls that wait. `failure` is NULL if it succeeded. */
    void (*refreshed)(void *client, const weir_error *failure);
};

struct credential_cache;

/* It starts with no credentials. NULL without memory. */
struct credential_cache *credential_cache_new(struct loop *loop, const struct logger *logger,
                                              const struct credential_provider *provider,
                                              void *client);
/* Ends any fetch, with no call of `refreshed`. Takes NULL. */
void credential_cache_free(struct credential_cache *cache);

/* Fetches the first credentials on this thread, and blocks for that. */
weir_status credential_cache_load(struct credential_cache *cache, weir_error *error);
/* Starts a fetch, unless one is running. `refreshed` may be called before this returns. */
void credential_cache_refresh(struct credential_cache *cache);

bool credential_cache_is_usable(const struct credential_cache *cache);
/* The service has refused the credentials: they are not usable from now on. */
void credential_cache_invalidate(struct credential_cache *cache);

#endif
