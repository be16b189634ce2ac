/* The credits of one tag, and the queue of those who wait for them.
 *
 * Nobody passes the queue, and for its head credits gather past the burst, so a large request is
 * served in its turn. Credits are charged only when they are granted: leaving needs no undoing.
 * Under a shared limit a credit has to be both in the bucket and in the stock. */
#ifndef WEIR_FLOW_ALLOWANCE_H
#define WEIR_FLOW_ALLOWANCE_H

#include "base/list.h"
#include "flow/stock.h"

struct turn {
    struct link link;
    uint64_t cost;
    void (*wake)(void *waiter); /* it may be served sooner than it was told */
    void *waiter;
};

struct allowance {
    struct gcra gcra;
    struct bucket bucket;
    struct list turns;
    struct stock *stock; /* NULL unless the limit is shared */
};

static inline struct turn *allowance_head(const struct allowance *allowance)
{
    return LIST_FIRST_OF(&allowance->turns, struct turn, link);
}

/* Comes before each of the calls below but allowance_leave. `now` never goes back. */
static inline void allowance_fill(struct allowance *allowance, weir_time now)
{
    const struct turn *head = allowance_head(allowance);
    bucket_fill(&allowance->bucket, &allowance->gcra, head ? head->cost : 0, now);
    if (allowance->stock) {
        stock_ripen(allowance->stock, head ? head->cost : 0, now);
    }
}

/* `turn` may be NULL, or in no queue, for one who has just come. */
static inline bool allowance_serves(const struct allowance *allowance, const struct turn *turn)
{
    return !allowance->turns.first || allowance_head(allowance) == turn;
}

static inline bool allowance_holds(const struct allowance *allowance, uint64_t cost, weir_time now)
{
    return bucket_holds(&allowance->bucket, &allowance->gcra, gcra_units(&allowance->gcra, cost),
                        now) &&
           (!allowance->stock || stock_credits(allowance->stock, now) >= cost);
}

static inline void allowance_take(struct allowance *allowance, uint64_t cost)
{
    allowance->bucket.level -= gcra_units(&allowance->gcra, cost);
    if (allowance->stock) {
        allowance->stock->held -= cost;
    }
}

uint64_t allowance_credits(const struct allowance *allowance, weir_time now);
/* When the head of the queue should look again for `cost`; NEVER if it will be woken instead. */
weir_time allowance_due(const struct allowance *allowance, uint64_t cost, weir_time now);
/* The credits that it can give by `until`, if they are taken as they come. */
double allowance_afford(const struct allowance *allowance, weir_time until);

/* Keeps the place of a turn that is already in the queue. */
void allowance_join(struct allowance *allowance, struct turn *turn, uint64_t cost);
/* Takes a turn that is in no queue too. */
void allowance_leave(struct allowance *allowance, struct turn *turn);
void allowance_wake(struct allowance *allowance);

void allowance_change(struct allowance *allowance, struct gcra gcra);
void allowance_pause(struct allowance *allowance, weir_time until);

#endif
