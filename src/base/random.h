/* Seeded randomness (SplitMix64) and the back-off built on it. Not for secrets. */
#ifndef WEIR_BASE_RANDOM_H
#define WEIR_BASE_RANDOM_H

#include "base/macros.h"

static inline uint64_t random_next(uint64_t *state)
{
    uint64_t z = *state += 0x9E3779B97F4A7C15U;
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9U;
    z = (z ^ z >> 27) * 0x94D049BB133111EBU;
    return z ^ z >> 31;
}

/* From 0 to bound - 1; 0 for a bound of 0. */
static inline uint64_t random_below(uint64_t *state, uint64_t bound)
{
    return bound > 0 ? random_next(state) % bound : 0;
}

struct backoff {
    weir_duration first, max;
};

/* The wait after that many failures in a row: `first`, doubling up to `max`, each lengthened
 * by up to a quarter. At the top the jitter shortens instead, so no wait leaves the range. */
static inline weir_duration backoff_delay(struct backoff backoff, uint32_t failures,
                                          uint64_t *random)
{
    weir_duration delay = backoff.first;
    for (uint32_t i = 1; i < failures && delay > 0 && delay < backoff.max; i++) {
        delay = MIN(time_after(delay, delay), backoff.max);
    }
    weir_duration jitter = (weir_duration)random_below(random, (uint64_t)delay / 4);
    if (time_after(delay, jitter) <= backoff.max) {
        return time_after(delay, jitter);
    }
    return MAX(delay - jitter, backoff.first);
}

#define MAX_RETRY_STEPS 32

/* The waits between a message's attempts: those of a list, whose last repeats, or else a back-off.
 */
struct retry_schedule {
    struct backoff range; /* with a list, its shortest and longest waits */
    uint32_t step_count;
    weir_duration steps[MAX_RETRY_STEPS];
};

static inline weir_duration retry_delay(const struct retry_schedule *schedule, uint32_t failures,
                                        uint64_t *random)
{
    if (schedule->step_count == 0) {
        return backoff_delay(schedule->range, failures, random);
    }
    return schedule->steps[MIN(MAX(failures, 1), schedule->step_count) - 1];
}

#endif
