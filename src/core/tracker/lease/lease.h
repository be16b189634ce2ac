/* The tracker of a queue. It has one segment, and keeps each entry until the broker has confirmed
 * its acknowledgement or its nack. */
#ifndef WEIR_CORE_TRACKER_LEASE_LEASE_H
#define WEIR_CORE_TRACKER_LEASE_LEASE_H

#include "core/tracker/tracker.h"

/* `backoff` delays a message that goes back to the broker after a failure. NULL without memory. */
struct tracker *lease_tracker_new(struct tracker_context context,
                                  const struct retry_schedule *backoff);

#endif
