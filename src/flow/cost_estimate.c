#include "flow/cost_estimate.h"

#include <math.h>

#define REMEMBERED 100    /* results, for the line */
#define EXCESS_FADE 0.998 /* with each result */

static double on_line(const struct cost_estimate *estimate, double size)
{
    double slope = estimate->variance > 0 ? fmax(estimate->covariance / estimate->variance, 0) : 0;
    double within = fmin(size, estimate->largest);
    double cost = fmax(estimate->cost + slope * (within - estimate->size), 0);
    /* Nothing is known of larger messages, so each further byte counts as the others did. */
    return cost + (size - within) * fmax(slope, estimate->cost / fmax(estimate->size, 1));
}

uint64_t cost_estimate(const struct cost_estimate *estimate, size_t size, uint64_t max_guess)
{
    if (estimate->results == 0) {
        return MAX(MIN(size, max_guess), 1);
    }
    double cost = on_line(estimate, (double)size);
    double doubt = cost / (double)estimate->results;
    return (uint64_t)fmin(fmax(round(cost + estimate->excess + doubt), 1), 0x1p53);
}

void cost_estimate_learn(struct cost_estimate *estimate, size_t size, uint64_t cost)
{
    double x = (double)size - estimate->size;
    double y = (double)cost - estimate->cost;
    double excess = estimate->results > 0 ? (double)cost - on_line(estimate, (double)size) : 0;
    estimate->results++;
    double weight = 1 / (double)MIN(estimate->results, REMEMBERED);
    estimate->size += weight * x;
    estimate->cost += weight * y;
    estimate->variance = (1 - weight) * (estimate->variance + weight * x * x);
    estimate->covariance = (1 - weight) * (estimate->covariance + weight * x * y);
    estimate->largest = fmax(estimate->largest, (double)size);
    estimate->excess = fmax(estimate->excess * EXCESS_FADE, excess);
}
