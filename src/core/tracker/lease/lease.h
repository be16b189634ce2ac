/* The tracker of a queue. It has one segment, and keeps each entry until the broker has confirmed
 * its acknowledgement or its nack. */
#ifndef WEIR_CORE_TRACKER_LEASE_LEASE_H
#define WEIR_CORE_TRACKER_LEASE_LEASE_H

#include "core/tracker/tracker.h"

struct lease_config {
    const struct retry_schedule *backoff; /* of a message that goes back after a failure */
    /* For a segmented queue. */
    const char *name;
    weir_duration claim_timeout;
};

/* NULL without memory. */
struct tracker *lease_tracker_new(struct tracker_context context, struct lease_config config);

#endif
