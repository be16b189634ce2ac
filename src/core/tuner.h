/* `concurrency auto`: follows the receiver's latency. A zeroed tuner is ready. */
#ifndef WEIR_CORE_TUNER_H
#define WEIR_CORE_TUNER_H

#include "base/macros.h"

#define TUNER_MOST 1000

struct tuner {
    uint32_t limit;
    weir_duration best;
};

/* How many deliveries may run at once: from 1 to TUNER_MOST. */
uint32_t tuner_limit(const struct tuner *tuner);
/* A delivery ended. `running` counts those in flight, itself included. `overloaded`: it was
 * answered with busy, or timed out. */
void tuner_sample(struct tuner *tuner, weir_time now, weir_time started_at, uint32_t running,
                  bool overloaded);

#endif
