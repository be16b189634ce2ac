/* One visit to a store, for up to LIMIT_STORE_MAX_BATCH remotes. For limit_sync.c. */
#ifndef WEIR_RATELIMIT_ROUND_TRIP_H
#define WEIR_RATELIMIT_ROUND_TRIP_H

#include "ratelimit/remote.h"

struct store_connection {
    const struct limit_store_kind *kind;
    const char *address, *name;
    void *handle;    /* NULL unless it is open */
    uint32_t number; /* counts up from 1, with each that ends */
};

void store_connection_end(struct store_connection *connection);

/* A zeroed one is empty, and so is one that has been cleared. */
struct round_trip {
    size_t count, rate_count, quota_count;
    weir_duration took; /* the rates' call */
    struct remote *remotes[LIMIT_STORE_MAX_BATCH];
    size_t places[LIMIT_STORE_MAX_BATCH]; /* of each remote, among the rates or the quotas */
    struct reserve_call rates[LIMIT_STORE_MAX_BATCH];
    struct quota_call {
        struct remote *remote;
        struct quota_exchange exchange;
        struct swap_call swap;
        struct buffer text;
        struct quota_record record;
        bool done;
    } quotas[LIMIT_STORE_MAX_BATCH];
};

/* Under the lock: takes what the remote has to say. */
void round_trip_add(struct round_trip *trip, const struct store_connection *connection,
                    struct remote *remote, weir_time now);
/* Without the lock. It connects if need be. After a failure the caller ends the connection. */
weir_status round_trip_make(struct round_trip *trip, struct store_connection *connection,
                            weir_error *error);

enum trip_result { TRIP_ANSWERED, TRIP_NEW_RATE, TRIP_AGAIN };

/* Under the lock, once for each remote: gives it its answer, or back what was not sent. */
enum trip_result round_trip_apply(struct round_trip *trip, size_t index, bool made,
                                  const struct store_connection *connection, weir_time now);
void round_trip_clear(struct round_trip *trip);

#endif
