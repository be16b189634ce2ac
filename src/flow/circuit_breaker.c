#include "flow/circuit_breaker.h"

#define MIN_PAUSE WEIR_MILLIS(20)
#define MAX_PAUSE WEIR_SECONDS(2)
/* Refusals come quickly, so a probe that is still running after this long was let in. */
#define PROBE_TIMEOUT WEIR_SECONDS(1)
#define MAX_RAMP 16384
#define QUICK_PROBES 50
#define QUICK_PAUSE WEIR_MILLIS(100)
#define STEADY_PROBES 150
#define STEADY_PAUSE WEIR_MILLIS(500)

void breaker_init(struct circuit_breaker *breaker, weir_duration max_pause)
{
    *breaker = (struct circuit_breaker){.max_pause = MAX(MIN(max_pause, MAX_PAUSE), WEIR_MILLIS(1)),
                                        .failing_since = NEVER};
}

weir_duration probe_pause(uint32_t failures)
{
    if (failures <= QUICK_PROBES) {
        return MIN(MIN_PAUSE * failures, QUICK_PAUSE);
    }
    return failures <= STEADY_PROBES ? STEADY_PAUSE : MAX_PAUSE;
}

static weir_duration next_pause(struct circuit_breaker *breaker, weir_time now, enum refusal kind,
                                uint64_t *random)
{
    weir_duration max = breaker->max_pause;
    breaker->refusals++;
    if (kind == REFUSAL_FAILING) {
        if (now - breaker->failing_since > QUICK_PROBES * QUICK_PAUSE) { /* however few went */
            breaker->refusals = MAX(breaker->refusals, QUICK_PROBES + 1);
        }
        return MIN(probe_pause(breaker->refusals), max);
    }
    return backoff_delay((struct backoff){.first = MIN(MIN_PAUSE, max), .max = max},
                         breaker->refusals, random);
}

static void widen(struct circuit_breaker *breaker, uint32_t by)
{
    breaker->ramp = breaker->ramp + by < MAX_RAMP ? breaker->ramp + by : 0;
}

bool breaker_allows(struct circuit_breaker *breaker, weir_time now, weir_time *retry_at)
{
    if (now < breaker->paused_until) {
        *retry_at = MIN(*retry_at, breaker->paused_until);
        return false;
    }
    if (breaker->ramp == 0 || breaker->probes < breaker->ramp) {
        return true;
    }
    if (now < breaker->widen_at) {
        *retry_at = MIN(*retry_at, breaker->widen_at);
        return false;
    }
    widen(breaker, breaker->ramp);
    return true;
}

uint64_t breaker_started(struct circuit_breaker *breaker, weir_time now)
{
    breaker->probes++;
    breaker->widen_at = now + PROBE_TIMEOUT;
    return breaker->generation;
}

void breaker_ended(struct circuit_breaker *breaker, uint64_t generation)
{
    if (generation == breaker->generation) {
        breaker->probes--;
    }
}

void breaker_answered(struct circuit_breaker *breaker, uint64_t generation)
{
    breaker->failing_since = NEVER;
    if (generation != breaker->generation) {
        return;
    }
    breaker->refusals = 0;
    if (breaker->ramp > 0) {
        widen(breaker, 1);
    }
}

void breaker_refused(struct circuit_breaker *breaker, uint64_t generation, weir_time now,
                     enum refusal kind, weir_duration delay, uint64_t *random)
{
    breaker->refused_at = now;
    if (breaker->failing_since == NEVER) {
        breaker->failing_since = now;
    }
    weir_time until = time_after(now, delay);
    weir_time paused_until = MAX(now, breaker->paused_until);
    if (until > paused_until) {
        breaker->failing_since = time_after(breaker->failing_since, until - paused_until);
        breaker->paused_until = until;
    }
    if (generation == breaker->generation) {
        breaker->generation++;
        breaker->ramp = 1;
        breaker->probes = 0;
        if (delay <= 0) {
            until = now + next_pause(breaker, now, kind, random);
            breaker->paused_until = MAX(breaker->paused_until, until);
        }
    }
}
