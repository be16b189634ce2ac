/* How the processes of a consumer share its segments. Each heartbeat reports every segment and
 * every live process. Each process works out the same shares from that, gives up what is over its
 * own, and claims what is free. */
#ifndef WEIR_CORE_TRACKER_SHARES_H
#define WEIR_CORE_TRACKER_SHARES_H

#include "core/tracker/tracker.h"

#define EAGER_HEARTBEAT WEIR_MILLIS(500) /* while it is short of segments */
#define HEARTBEAT_AFTER_RELEASE WEIR_MILLIS(50)
#define CLAIM_RETRY WEIR_MILLIS(200)
/* A store may make claims one by one, with the next renewal waiting behind them all. */
#define MAX_OPEN_CLAIMS 8

/* A tracker's claims. */
struct claimant {
    struct tracker *tracker;
    const char *name; /* the consumer's */
    weir_duration heartbeat_interval;
    size_t kept; /* those that are being made, or are active */
    uint32_t open_claims;

    /* SEGMENT_RELEASED for one that it does not have. */
    enum segment_state (*state_of)(struct tracker *tracker, uint32_t id);
    void (*acquire)(struct tracker *tracker, struct segment_range range);
    void (*drain)(struct tracker *tracker, uint32_t id);
};

struct balance {
    bool wants_more;        /* claims than it may have open at once */
    weir_time heartbeat_by; /* or NEVER */
};

/* Also sets the tracker's `balanced_at` and `standing_by_for`. */
struct balance shares_balance(struct claimant claimant, const struct heartbeat *heartbeat);

#endif
