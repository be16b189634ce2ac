/* Credits that this process has paid a limit store for, a block at a time.
 *
 * The store never refuses. It books a block behind those of other processes and says when its
 * credits are earned, so processes are served in order and nobody polls. A block is ordered only
 * when a caller is short, and grows and shrinks with use. A zeroed stock is empty. */
#ifndef WEIR_FLOW_STOCK_H
#define WEIR_FLOW_STOCK_H

#include "flow/gcra.h"

struct stock {
    uint64_t held;        /* earned */
    uint64_t coming;      /* paid for, and being earned one each `interval` */
    uint64_t order;       /* being asked of the store */
    double interval;      /* nanoseconds */
    weir_time not_before; /* the end of a shared pause */
    weir_time ripe_at;    /* when all are earned */
    weir_duration span;   /* how long a block should last */
    uint64_t block;
};

/* The store's answer to an order. */
struct receipt {
    double level; /* of the shared bucket, with the order taken off */
    double rate;
    weir_duration pause;
    weir_duration round_trip;
};

/* Earns up to `now`. Credits that have lain unused expire, all but `keep`. */
void stock_ripen(struct stock *stock, uint64_t keep, weir_time now);

/* The rest take a stock that is ripened up to now. */

static inline uint64_t stock_credits(const struct stock *stock, weir_time now)
{
    return now >= stock->not_before ? stock->held : 0;
}

/* When to look again for `cost` credits; NEVER while that depends on the store's answer. */
weir_time stock_due(const struct stock *stock, uint64_t cost, weir_time now);
/* For a caller who is short. True if it has now set `order`, which is then to be sent. */
bool stock_reorder(struct stock *stock, const struct gcra *gcra, uint64_t cost, weir_time now);
void stock_receive(struct stock *stock, struct receipt receipt, weir_time now);
/* Whether it holds nothing and expects nothing. */
bool stock_is_idle(const struct stock *stock, weir_time now);

#endif
