/* How fast deliveries have been finishing of late. A zeroed one has seen none. */
#ifndef WEIR_FLOW_THROUGHPUT_H
#define WEIR_FLOW_THROUGHPUT_H

#include "base/macros.h"

struct throughput {
    double finished; /* messages, each counting less as it ages */
    weir_time as_of;
    double service_time; /* the recent mean, in seconds a message */
};

void throughput_add(struct throughput *throughput, weir_time now, uint32_t messages,
                    weir_duration took);
/* Messages a second, and no more than that many slots could keep up: slow deliveries that happen to
 * finish together are no sign of speed. */
double throughput_rate(const struct throughput *throughput, weir_time now, uint32_t slots);

/* Moves a recent mean towards a sample. A mean of 0 has had none. */
static inline double moving_average(double mean, double sample)
{
    return mean > 0 ? mean + (sample - mean) / 8 : sample;
}

#endif
