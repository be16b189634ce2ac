/* What a message's result will say that it cost, going by its size and by earlier results.
 *
 * The estimate is a straight line through the recent results, raised by the most that one of them
 * lay above it. So it is seldom too low, and what is too high is given back. A zeroed one knows
 * nothing. */
#ifndef WEIR_FLOW_COST_ESTIMATE_H
#define WEIR_FLOW_COST_ESTIMATE_H

#include "base/macros.h"

struct cost_estimate {
    uint64_t results;
    double size, cost;           /* recent means */
    double variance, covariance; /* of the size, and of the size and the cost */
    double largest;              /* size */
    double excess;               /* the most that a recent cost lay above the line */
};

/* Before any result it is the size, or `max_guess` if that is less. It is at least 1. */
uint64_t cost_estimate(const struct cost_estimate *estimate, size_t size, uint64_t max_guess);
void cost_estimate_learn(struct cost_estimate *estimate, size_t size, uint64_t cost);

#endif
