#include "flow/throughput.h"

#include <math.h>

#define TIME_CONSTANT 0.5 /* seconds */

static double decayed(const struct throughput *throughput, weir_time now)
{
    if (now == throughput->as_of) {
        return throughput->finished;
    }
    return throughput->finished * exp(-to_seconds(now - throughput->as_of) / TIME_CONSTANT);
}

void throughput_add(struct throughput *throughput, weir_time now, uint32_t messages,
                    weir_duration took)
{
    throughput->finished = decayed(throughput, now) + messages;
    throughput->as_of = now;
    throughput->service_time =
        moving_average(throughput->service_time, to_seconds(took) / messages);
}

double throughput_rate(const struct throughput *throughput, weir_time now, uint32_t slots)
{
    double ceiling = slots / fmax(throughput->service_time, 1e-9);
    return fmin(decayed(throughput, now) / TIME_CONSTANT, ceiling);
}
