#include "core/tuner.h"

#define FIRST_LIMIT 4

uint32_t tuner_limit(const struct tuner *tuner)
{
    return tuner->limit > 0 ? tuner->limit : FIRST_LIMIT;
}

void tuner_sample(struct tuner *tuner, weir_time now, weir_time started_at, uint32_t running,
                  bool overloaded)
{
    uint32_t limit = tuner_limit(tuner);
    weir_duration latency = MAX(now - started_at, 1);
    if (!overloaded && (tuner->best == 0 || latency < tuner->best)) {
        tuner->best = latency;
    }
    if (overloaded || latency > 2 * tuner->best) {
        tuner->limit = MAX(limit - 1, 1);
    } else if (running >= limit) {
        tuner->limit = MIN(limit + 1, TUNER_MOST);
    }
}
