/* When to pause for a receiver that refuses, and how to probe it.
 *
 * A refusal begins a generation: a pause, then one delivery, then one more for each that is
 * answered. Deliveries that were already running belong to the generation before, and cannot deepen
 * this one. */
#ifndef WEIR_FLOW_CIRCUIT_BREAKER_H
#define WEIR_FLOW_CIRCUIT_BREAKER_H

#include "base/random.h"

enum refusal {
    REFUSAL_THROTTLED,
    REFUSAL_FAILING /* which may be the fault of the messages, so others are tried sooner */
};

struct circuit_breaker {
    weir_duration max_pause;
    weir_time paused_until;
    uint32_t refusals; /* generations since the last that was answered */

    uint64_t generation;
    uint32_t ramp;   /* how many of this generation's deliveries may run; 0 for no limit */
    uint32_t probes; /* how many do */
    weir_time widen_at;

    weir_time refused_at;
    weir_time failing_since; /* moved on by each Retry-After; NEVER while all is well */
};

/* No pause is longer than `max_pause`, or than 2 s, unless the receiver names it. */
void breaker_init(struct circuit_breaker *breaker, weir_duration max_pause);

/* Whether a delivery may start. If not, it may lower *retry_at. */
bool breaker_allows(struct circuit_breaker *breaker, weir_time now, weir_time *retry_at);
/* Returns the delivery's generation, for the calls below. */
uint64_t breaker_started(struct circuit_breaker *breaker, weir_time now);
void breaker_ended(struct circuit_breaker *breaker, uint64_t generation);

/* The receiver is there, whatever it made of the message. */
void breaker_answered(struct circuit_breaker *breaker, uint64_t generation);
/* `delay` is a Retry-After, if it is positive. */
void breaker_refused(struct circuit_breaker *breaker, uint64_t generation, weir_time now,
                     enum refusal kind, weir_duration delay, uint64_t *random);

/* The pause after so many failing probes in a row: ten probes a second for five seconds, two a
 * second for most of a minute, and then one in 2 s. */
weir_duration probe_pause(uint32_t failures);

/* Deliveries are limited to the ramp that follows a pause. */
static inline bool breaker_is_recovering(const struct circuit_breaker *breaker)
{
    return breaker->ramp > 0;
}

/* After breaker_started: if that probe is still running by then, it was let in. */
static inline void breaker_expect_refusal_by(struct circuit_breaker *breaker, weir_time time)
{
    breaker->widen_at = MIN(breaker->widen_at, time);
}

static inline void breaker_skip_recovery(struct circuit_breaker *breaker)
{
    breaker->ramp = 0;
}

/* It has named a wait, or refused a probe. One refusal alone is how a rate limit shows. */
static inline bool breaker_is_probing(const struct circuit_breaker *breaker)
{
    return breaker->failing_since != NEVER && breaker->refusals != 1;
}

#endif
