/* `concurrency auto`: follows the receiver's latency. A zeroed one is ready.
 *
 * Past a receiver's capacity, more deliveries only queue there, and latency grows in proportion. So
 * it measures the mean latency of a round of deliveries, and scales the limit to hold it a
 * little over the unloaded latency. That in turn is measured by halving the limit now and then.
 * The mean is geometric, so that a few very slow deliveries do not drown the rest. */
#ifndef WEIR_FLOW_ADAPTIVE_CONCURRENCY_H
#define WEIR_FLOW_ADAPTIVE_CONCURRENCY_H

#include "base/macros.h"

#define MAX_ADAPTIVE_CONCURRENCY 1000

struct adaptive_concurrency {
    double limit;
    double unloaded; /* latency, in seconds; 0 until it is known */
    double spread;   /* the variance of the latencies' logarithms */
    bool sure;       /* of `unloaded` */
    uint32_t since_probe;
    uint32_t wary; /* rounds of slow growth left after an overload */
    weir_time cut_at;

    /* While the limit is lowered to measure `unloaded`: the round before that. */
    bool probing;
    struct latency_measure {
        double limit, latency, throughput;
    } loaded;

    struct latency_round {
        uint32_t settling; /* deliveries to pass over, which ran under the limit before */
        uint32_t count, peak;
        double sum, squares; /* of logarithms */
        weir_time began;
    } round;
};

/* How many deliveries may run at once: from 1 to MAX_ADAPTIVE_CONCURRENCY. */
uint32_t adaptive_concurrency_limit(const struct adaptive_concurrency *self);
/* A delivery ended. `running` counts those in flight, itself included. `overloaded`: it was
 * answered with busy, or timed out. */
void adaptive_concurrency_sample(struct adaptive_concurrency *self, weir_time now,
                                 weir_time started_at, uint32_t running, bool overloaded);

#endif
