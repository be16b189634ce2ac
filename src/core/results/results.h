/* Saves the results of delivered messages, many in one write, and only then completes them.
 *
 * A store that saves results does so in the transaction that records their messages as done, so
 * each has exactly one. Otherwise they go to an output first, and a crash may repeat them. */
#ifndef WEIR_CORE_RESULTS_RESULTS_H
#define WEIR_CORE_RESULTS_RESULTS_H

#include "core/deadletter/deadletter.h"
#include "port/results.h"

struct results_config {
    struct run *run;
    struct scheduler *scheduler;
    struct deadletter *deadletter;
    struct result_output *output; /* NULL if the store saves them */
    struct store *store;
    struct backoff_state *store_backoff;
    uint64_t max_bytes;
};

struct results;

/* NULL without memory. */
struct results *results_new(struct results_config config);
void results_free(struct results *results);

/* Takes an active entry that has been acknowledged. It is counted once its result is saved. */
void results_add(struct results *results, struct entry *entry);
/* Whether so much is unsaved, or for so long, that no more deliveries should be paid for. */
bool results_are_behind(const struct results *results, const struct inflight *inflight);
/* Writes the segment's results, if it is time to. Call it before the other writers' turns. */
void results_segment_turn(struct results *results, struct segment *segment);

#endif
