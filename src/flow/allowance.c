#include "flow/allowance.h"

#include <math.h>

uint64_t allowance_credits(const struct allowance *allowance, weir_time now)
{
    uint64_t credits = bucket_credits(&allowance->bucket, &allowance->gcra, now);
    return allowance->stock ? MIN(credits, stock_credits(allowance->stock, now)) : credits;
}

weir_time allowance_due(const struct allowance *allowance, uint64_t cost, weir_time now)
{
    const struct gcra *gcra = &allowance->gcra;
    weir_time due = bucket_due(&allowance->bucket, gcra, gcra_units(gcra, cost));
    if (!allowance->stock || due == NEVER) {
        return due;
    }
    weir_time stocked = stock_due(allowance->stock, cost, now);
    bool must_reorder = allowance->stock->held + allowance->stock->coming < cost;
    return must_reorder ? stocked : MAX(due, stocked);
}

double allowance_afford(const struct allowance *allowance, weir_time until)
{
    const struct gcra *gcra = &allowance->gcra;
    const struct bucket *bucket = &allowance->bucket;
    if (until < bucket->at || gcra->count == 0) {
        return 0;
    }
    if (gcra->period == 0) {
        return INFINITY;
    }
    wide earned = ((wide)until - bucket->at) * gcra->count;
    return (double)(bucket->level + earned) / (double)gcra->period;
}

void allowance_join(struct allowance *allowance, struct turn *turn, uint64_t cost)
{
    turn->cost = cost;
    if (!turn->link.list) {
        list_append(&allowance->turns, &turn->link);
    }
}

void allowance_leave(struct allowance *allowance, struct turn *turn)
{
    bool was_head = turn->link.list && !turn->link.previous;
    list_remove(&turn->link);
    if (was_head) {
        allowance_wake(allowance);
    }
}

void allowance_wake(struct allowance *allowance)
{
    struct turn *head = allowance_head(allowance);
    if (head) {
        head->wake(head->waiter);
    }
}

void allowance_change(struct allowance *allowance, struct gcra gcra)
{
    const struct turn *head = allowance_head(allowance);
    bucket_convert(&allowance->bucket, &allowance->gcra, &gcra, head ? head->cost : 0);
    allowance->gcra = gcra;
    allowance_wake(allowance);
}

void allowance_pause(struct allowance *allowance, weir_time until)
{
    allowance->bucket.at = MAX(allowance->bucket.at, until);
}
