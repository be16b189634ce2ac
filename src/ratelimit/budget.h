/* The credits of one limit of a tag: a rate's bucket, or a quota's log.
 *
 * Credits are charged only when they are granted, so a caller who leaves needs no undoing. Where a
 * store must grant them too, a credit has to be both here and in the remote. */
#ifndef WEIR_RATELIMIT_BUDGET_H
#define WEIR_RATELIMIT_BUDGET_H

#include "ratelimit/sharing.h"

struct budget {
    struct gcra gcra; /* a quota has one too, which only pauses */
    struct bucket bucket;
    bool is_plain;  /* the bucket is all that there is to it */
    uint64_t fixed; /* what an acquire takes, whatever it wants; or 0 */
    uint64_t depth; /* the bucket holds this many, however small its burst */

    struct rate rate;    /* in force, and undivided */
    struct rate written; /* by this process; unlimited once it has been replaced */
    struct rate share;   /* of a quota: what this process keeps to */
    uint64_t max_cost;   /* that can ever pass */
    struct quota_log log;

    struct limit_policy policy;
    struct limit_sync *sync;
    struct remote remote;
    bool has_answer;    /* from the store */
    bool gave_for_free; /* since the last tick, so the store may not have been asked */

    struct link link; /* among all that its tag has had */
    const char *name;
    char names[];
};

/* It starts with no limit. NULL without memory. */
struct budget *budget_new(const struct limit_sharing *sharing, const char *tag,
                          const struct limit *limit);
void budget_free(struct budget *budget);

/* Puts a rate into effect. It keeps its credits, up to the new burst or `gather`. */
void budget_change(struct budget *budget, struct rate rate, struct limit_policy policy,
                   uint32_t tasks, uint64_t gather);

void budget_fill_rest(struct budget *budget, uint64_t gather, weir_time now);
bool budget_holds_rest(const struct budget *budget, uint64_t cost, weir_time now);
void budget_take_rest(struct budget *budget, uint64_t cost, weir_time now);

/* Earns up to `now`, which never goes back, and past the burst up to `gather`. Call it before each
 * function below, and before a change. */
static inline void budget_fill(struct budget *budget, uint64_t gather, weir_time now)
{
    bucket_fill(&budget->bucket, &budget->gcra, MAX(gather, budget->depth), now);
    if (!budget->is_plain) {
        budget_fill_rest(budget, gather, now);
    }
}

/* In a pause it does not hold even a cost of 0. */
static inline bool budget_holds(const struct budget *budget, uint64_t cost, weir_time now)
{
    return bucket_holds(&budget->bucket, &budget->gcra, gcra_units(&budget->gcra, cost), now) &&
           (budget->is_plain || budget_holds_rest(budget, cost, now));
}

static inline void budget_take(struct budget *budget, uint64_t cost, weir_time now)
{
    budget->bucket.level -= gcra_units(&budget->gcra, cost);
    if (!budget->is_plain) {
        budget_take_rest(budget, cost, now);
    }
}

void budget_settle(struct budget *budget, weir_time charged_at, int64_t more, weir_time now);

/* What can be taken now; and what could, but for the store. */
uint64_t budget_credits(const struct budget *budget, weir_time now);
uint64_t budget_own_credits(const struct budget *budget, weir_time now);
/* When it will hold `cost`, if that gathers, without regard to the store. */
weir_time budget_own_due(const struct budget *budget, uint64_t cost, weir_time now);
/* The same, as far as the store's answers tell. */
weir_time budget_due(const struct budget *budget, uint64_t cost, weir_time now);
/* For the head of the queue, who lacks `cost` here and can have the rest of its credits at
 * `rest_due`. Asks the store when it is time to, and says when to look again: NEVER if the caller
 * will be woken instead. */
weir_time budget_request(struct budget *budget, uint64_t cost, weir_time rest_due, weir_time now);
/* The credits that it can give by `until`, if they are taken as they come. */
double budget_afford(const struct budget *budget, weir_time until);

/* Whether it needs credits from a store that is down. */
bool budget_is_cut_off(const struct budget *budget);

#endif
