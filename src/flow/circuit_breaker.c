#include "flow/circuit_breaker.h"

#define MIN_PAUSE WEIR_MILLIS(20)
#define MAX_PAUSE WEIR_SECONDS(2)
/* Refusals come quickly, so a probe that is still running after this long was let in. */
#define PROBE_TIMEOUT WEIR_SECONDS(1)
#define MAX_RAMP 16384
#define DOWNS_TO_BLAME 3
/* A message is alone in its trouble if this many succeed for each other one that meets "down". */
#define SUCCESSES_PER_DOWN 4

void breaker_init(struct circuit_breaker *breaker, struct backoff backoff)
{
    weir_duration max = MAX(MIN(backoff.max, MAX_PAUSE), WEIR_MILLIS(1));
    *breaker =
        (struct circuit_breaker){.pauses = {MIN(MIN_PAUSE, max), max}, .failing_since = NEVER};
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
    if (breaker_in_outage(breaker)) {
        return;
    }
    breaker->refusals = 0;
    breaker->failing_since = NEVER;
    if (breaker->ramp > 0 && generation == breaker->generation) {
        widen(breaker, 1);
    }
}

void breaker_succeeded(struct circuit_breaker *breaker, uint64_t generation, uint32_t messages)
{
    breaker->successes += messages;
    breaker->failed_count = 0;
    breaker_answered(breaker, generation);
}

void breaker_refused(struct circuit_breaker *breaker, uint64_t generation, weir_time now,
                     weir_duration delay, uint64_t *random)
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
            until = now + backoff_delay(breaker->pauses, ++breaker->refusals, random);
            breaker->paused_until = MAX(breaker->paused_until, until);
        }
    }
}

void breaker_note_failure(struct circuit_breaker *breaker, uint64_t id_hash)
{
    for (size_t i = 0; i < breaker->failed_count; i++) {
        if (breaker->failed[i] == id_hash) {
            return;
        }
    }
    if (!breaker_in_outage(breaker)) {
        breaker->failed[breaker->failed_count++] = id_hash;
    }
}

bool breaker_blames(struct circuit_breaker *breaker, struct poison_score *score)
{
    uint64_t successes = breaker->successes - score->successes;
    uint64_t other_downs = breaker->downs - score->downs;
    if (score->count == 0 || successes > SUCCESSES_PER_DOWN * other_downs) {
        score->count++;
    }
    score->successes = breaker->successes;
    score->downs = ++breaker->downs;
    return score->count >= DOWNS_TO_BLAME;
}
