#include "flow/stock.h"

#include <math.h>

#define SHORTEST_SPAN WEIR_MILLIS(50)
#define LONGEST_SPAN WEIR_SECONDS(1)
#define ROUND_TRIPS_IN_SPAN 8
#define SPANS_TO_EXPIRE 5

static weir_duration nanoseconds(double value)
{
    return value < (double)RATE_MOST ? (weir_duration)value : RATE_MOST;
}

static weir_time expiry(const struct stock *stock)
{
    return time_after(stock->ripe_at, SPANS_TO_EXPIRE * stock->span + nanoseconds(stock->interval));
}

void stock_ripen(struct stock *stock, uint64_t keep, weir_time now)
{
    double unripe =
        now < stock->ripe_at ? ceil((double)(stock->ripe_at - now) / stock->interval) : 0;
    if (unripe < (double)stock->coming) {
        stock->held += stock->coming - (uint64_t)unripe;
        stock->coming = (uint64_t)unripe;
    }
    if (now > expiry(stock)) {
        stock->held = MIN(stock->held, keep);
    }
}

weir_time stock_due(const struct stock *stock, uint64_t cost, weir_time now)
{
    if (stock->held >= cost) {
        return MAX(now, stock->not_before);
    }
    if (stock->order > 0) {
        return NEVER;
    }
    uint64_t spare = stock->coming - MIN(stock->coming, cost - stock->held);
    weir_time due = stock->ripe_at - nanoseconds((double)spare * stock->interval);
    return MAX(MAX(due, stock->not_before), now + 1);
}

bool stock_reorder(struct stock *stock, const struct gcra *gcra, uint64_t cost, weir_time now)
{
    if (stock->coming > 0 && fabs(stock->interval * gcra_rate(gcra) / 1e9 - 1) > 1e-6) {
        stock->coming = 0; /* booked at another rate, perhaps for hours from now */
        stock->ripe_at = now;
    }
    if (stock->held >= cost || stock->order > 0 || stock->coming > 0 || now < stock->not_before ||
        gcra->count == 0) {
        return false;
    }
    /* A block that was used as fast as it was earned doubles. One that lasted shrinks to fit. */
    double span = (double)MAX(stock->span, SHORTEST_SPAN);
    double lag = (double)(now - stock->ripe_at);
    double block = (double)stock->block * (lag <= span ? 2 : span / lag);
    double largest = fmin(fmax(gcra_rate(gcra) * span / 1e9, 1), 0x1p52);
    stock->block = (uint64_t)fmax(fmin(block, largest), 1);
    /* A large cost is gathered in pieces, so that others get their turns in between. */
    double missing = fmin((double)(cost - stock->held), fmax(largest, gcra_burst(gcra)));
    stock->order = MAX(stock->block, (uint64_t)fmin(missing, 0x1p52));
    return true;
}

void stock_receive(struct stock *stock, struct receipt receipt, weir_time now)
{
    stock->interval = 1e9 / receipt.rate;
    stock->not_before = time_after(now, receipt.pause);
    stock->ripe_at =
        time_after(stock->not_before, nanoseconds(ceil(fmax(-receipt.level, 0) * stock->interval)));
    stock->span = MIN(MAX(ROUND_TRIPS_IN_SPAN * receipt.round_trip, SHORTEST_SPAN), LONGEST_SPAN);
    stock->coming += stock->order;
    stock->order = 0;
}

bool stock_is_idle(const struct stock *stock, weir_time now)
{
    return stock->held == 0 && stock->coming == 0 && stock->order == 0 && now >= stock->not_before;
}
