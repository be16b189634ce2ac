/* Decides when a message leaves memory to wait in the store, or to wait there again.
 *
 * It does when its wait is long, since the store keeps it through a restart and holds no lease or
 * page meanwhile. And it does when memory runs short, so that a key or a tag that is slow,
 * throttled or failing leaves room for the others. */
#ifndef WEIR_CORE_WAITING_WAITING_H
#define WEIR_CORE_WAITING_WAITING_H

#include "core/deadletter/deadletter.h"

/* One for the source, and one for what has come back from the store. Zero the rest. */
struct waiting {
    struct run *run;
    struct inflight *inflight;
    struct scheduler *scheduler;
    struct deadletter *deadletter;
    uint64_t max_bytes;
    const struct inflight *sharer; /* whose bytes count against that too; may be NULL */
    bool batches_keys; /* a request of the sink can hold many messages of one ordered key */

    weir_time looked_at, crowded_until;
    uint32_t parkings; /* the scheduler's count at the last look */
};

/* Call it before deadletter_turn. */
void waiting_turn(struct waiting *waiting);

#endif
