/* Paces one receiver by what its replies announce. A zeroed one has had no reply.
 *
 * A reply says what was left when its request arrived. Requests that started since are taken off
 * that, and a reply that has been overtaken counts for nothing. A bucket then refills steadily. A
 * window is asked again with one request at its reset. But however a window is kept, each use comes
 * back within its length; so while nobody else is seen to draw on it, that request is not waited
 * for, and neither is a reset that was rounded up. */
#ifndef WEIR_FLOW_ANNOUNCED_LIMITS_H
#define WEIR_FLOW_ANNOUNCED_LIMITS_H

#include "base/announcement.h"

#define WINDOW_SLICES 64

/* Requests by when they started, oldest first in a ring. */
struct recent_starts {
    struct start_slice {
        weir_time last;
        uint64_t first_number;
    } slices[WINDOW_SLICES + 2];
    uint32_t oldest, count;
    weir_time newest_began;
};

struct followed_limit {
    struct announced_limit said; /* by the reply that counts */
    uint64_t number;             /* of that reply's request */
    weir_time started_at, heard_at, reset_at;
    double size;           /* the limit, or else the most that was ever left */
    double cost, max_cost; /* of a request: the recent mean, and the recent most */

    double level; /* what is left: of a window, before the running requests are taken off */
    weir_time level_at, level_started_at;
    double refill; /* of a bucket, a second; 0 for a window */

    /* A window. */
    weir_duration length;    /* 0 until it is known */
    weir_time doubted_until; /* another has drawn on it, or may have */
    struct recent_starts starts;
};

struct announced_limits {
    uint64_t started; /* which numbers the requests, from 1 */
    uint32_t running;
    bool answered;
    weir_time busy_since; /* the last start while none was running */
    uint32_t count;
    struct followed_limit *limits[MAX_ANNOUNCED_LIMITS];
};

/* Forgets the limits. It may be used on. */
void announced_limits_free(struct announced_limits *self);

/* When the next request may start, unless a reply comes first. That may have passed. */
weir_time announced_limits_due(const struct announced_limits *self);
/* Returns the request's number. */
uint64_t announced_limits_started(struct announced_limits *self, weir_time now);

struct ended_request {
    uint64_t number;
    weir_time started_at;
    uint32_t load;                           /* how many were running then, itself included */
    bool accepted, refused;                  /* neither, if it failed */
    const struct announcement *announcement; /* empty if there was no reply, or it said nothing */
};

void announced_limits_ended(struct announced_limits *self, weir_time now,
                            struct ended_request request);

/* Requests a second that the tightest limit allows in the long run; negative if that is unknown. */
double announced_rate(const struct announced_limits *self);
/* From when forgetting it all would change little. NEVER while a request runs. */
weir_time announced_limits_expiry(const struct announced_limits *self);

#endif
