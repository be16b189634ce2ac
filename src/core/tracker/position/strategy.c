#include "core/tracker/position/strategy.h"

static void do_nothing(struct strategy *strategy)
{
    (void)strategy;
}

/* `batch` stores the end of every batch, and has no work outside them. */

static void contribute_nothing(struct strategy *strategy, struct delivery *delivery,
                               const struct position *consumed)
{
    (void)strategy;
    (void)delivery;
    (void)consumed;
}

static struct position all_consumed(struct strategy *strategy, const struct position *consumed)
{
    (void)strategy;
    return *consumed;
}

static bool never_pending(const struct strategy *strategy, const struct position *consumed)
{
    (void)strategy;
    (void)consumed;
    return false;
}

const struct strategy_ops batch_strategy = {
    .segment_claimed = do_nothing,
    .contribute_batch_resources = contribute_nothing,
    .batch_commit = all_consumed,
    .has_pending_work = never_pending,
    .abort = do_nothing,
    .segment_released = all_consumed,
};

/* `manual` stores what the application has checkpointed. `maker.end` is the end of the last batch
 * that it was given. */

static void start_at_stored(struct strategy *strategy)
{
    strategy->checkpoint = strategy->maker.end = strategy->stored;
}

static void offer_checkpoint(struct strategy *strategy, struct delivery *delivery,
                             const struct position *consumed)
{
    strategy->maker.end = *consumed;
    delivery->checkpoint = strategy->maker;
}

static struct position checkpointed(struct strategy *strategy, const struct position *consumed)
{
    /* Once the application has caught up, what follows was ignored, and is as safe. */
    int64_t at = strategy->checkpoint.at;
    return at >= strategy->maker.end.at || at >= consumed->at ? *consumed : strategy->checkpoint;
}

static bool checkpoint_unstored(const struct strategy *strategy, const struct position *consumed)
{
    return MIN(strategy->checkpoint.at, consumed->at) > strategy->stored.at;
}

const struct strategy_ops manual_strategy = {
    .segment_claimed = start_at_stored,
    .contribute_batch_resources = offer_checkpoint,
    .batch_commit = checkpointed,
    .has_pending_work = checkpoint_unstored,
    .abort = do_nothing, /* a checkpoint that comes before the release still counts */
    .segment_released = checkpointed,
};
