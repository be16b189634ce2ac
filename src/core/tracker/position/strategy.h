/* A progress strategy decides which position of a segment is safe to store, and when.
 *
 * `consumed` is the end of the segment's finished prefix, counting the batch that is about to
 * commit and never one that failed. The engine writes what the strategy names in that batch's
 * transaction, and ignores a position that is not past the stored one. */
#ifndef WEIR_CORE_TRACKER_POSITION_STRATEGY_H
#define WEIR_CORE_TRACKER_POSITION_STRATEGY_H

#include "port/sink.h"

/* One for each claimed segment. */
struct strategy {
    const struct strategy_ops *ops;
    struct position stored; /* kept up by the engine, after each commit */

    /* For `manual`. */
    struct checkpoint_maker maker;
    struct position checkpoint;
};

struct strategy_ops {
    /* Once, before any message. */
    void (*segment_claimed)(struct strategy *strategy);
    /* Before the handler of a batch that ends at `consumed`. */
    void (*contribute_batch_resources)(struct strategy *strategy, struct delivery *delivery,
                                       const struct position *consumed);
    /* The position to store: with a batch, for pending work, or once a heartbeat. */
    struct position (*batch_commit)(struct strategy *strategy, const struct position *consumed);
    /* Whether a commit is needed now, though no message has been handled. */
    bool (*has_pending_work)(const struct strategy *strategy, const struct position *consumed);
    /* The segment is being given up, perhaps in mid-batch. It may be called more than once. */
    void (*abort)(struct strategy *strategy);
    /* The position to store last, once all work has ended and while the claim is still held. */
    struct position (*segment_released)(struct strategy *strategy, const struct position *consumed);
};

extern const struct strategy_ops batch_strategy, manual_strategy;

#endif
