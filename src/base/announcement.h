/* What a receiver's reply says of its limits. A sink reads it, and the engine paces by it. */
#ifndef WEIR_BASE_ANNOUNCEMENT_H
#define WEIR_BASE_ANNOUNCEMENT_H

#include "base/macros.h"

#define MAX_ANNOUNCED_LIMITS 6
/* No announcement holds deliveries back for longer than this. */
#define MAX_ANNOUNCED_WAIT WEIR_SECONDS(3600)
#define MAX_ANNOUNCED_COUNT 1e15
#define MAX_ANNOUNCED_PERIOD WEIR_SECONDS(366 * 86400)

enum announced_unit {
    ANNOUNCED_REQUESTS,
    ANNOUNCED_TOKENS, /* or anything else of which a request uses an amount that is not stated */
    ANNOUNCED_CONCURRENCY
};

/* Counts are from 0 to MAX_ANNOUNCED_COUNT, and durations at most MAX_ANNOUNCED_PERIOD. */
struct announced_limit {
    uint64_t id; /* the same in every reply that speaks of this limit */
    enum announced_unit unit;
    bool is_bucket;       /* it refills steadily, and is full at the reset */
    double limit;         /* 0 if it is not stated; otherwise at least `remaining` */
    double remaining;     /* after this request */
    weir_duration reset;  /* until there is more; negative if it is not stated */
    weir_duration window; /* 0 if it is not stated */
};

struct announcement {
    uint32_t count;
    struct announced_limit limits[MAX_ANNOUNCED_LIMITS];
};

#endif
