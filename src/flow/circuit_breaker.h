/* The health of whatever is behind the sink: when to pause, how to probe, and what is an outage.
 *
 * A refusal begins a generation: a pause, then one delivery, then one more for each that is
 * answered. Deliveries that were already running belong to the generation before, and cannot deepen
 * this one. */
#ifndef WEIR_FLOW_CIRCUIT_BREAKER_H
#define WEIR_FLOW_CIRCUIT_BREAKER_H

#include "base/random.h"

#define OUTAGE_MESSAGES 10

struct circuit_breaker {
    struct backoff pauses;
    weir_time paused_until;
    uint32_t refusals; /* generations since the last answer */

    uint64_t generation;
    uint32_t ramp;   /* how many of this generation's deliveries may run; 0 for no limit */
    uint32_t probes; /* how many do */
    weir_time widen_at;

    uint64_t failed[OUTAGE_MESSAGES]; /* hashes of the ids that failed since the last success */
    size_t failed_count;
    weir_time refused_at;
    weir_time failing_since; /* moved on by each Retry-After; NEVER while all is well */

    uint64_t successes, downs;
};

/* What one message remembers of the times it met "down". */
struct poison_score {
    uint64_t successes, downs;
    uint32_t count;
};

void breaker_init(struct circuit_breaker *breaker, struct backoff backoff);

/* Whether a delivery may start. If not, it may lower *retry_at. */
bool breaker_allows(struct circuit_breaker *breaker, weir_time now, weir_time *retry_at);
/* Returns the delivery's generation, for the calls below. */
uint64_t breaker_started(struct circuit_breaker *breaker, weir_time now);
void breaker_ended(struct circuit_breaker *breaker, uint64_t generation);

void breaker_succeeded(struct circuit_breaker *breaker, uint64_t generation, uint32_t messages);
/* It failed or rejected a message: no success, but it is there. */
void breaker_answered(struct circuit_breaker *breaker, uint64_t generation);
/* `delay` is a Retry-After, if it is positive. */
void breaker_refused(struct circuit_breaker *breaker, uint64_t generation, weir_time now,
                     weir_duration delay, uint64_t *random);

/* Counts a retry verdict towards an outage. */
void breaker_note_failure(struct circuit_breaker *breaker, uint64_t id_hash);
/* Counts a "down". True if it is this message, rather than the receiver, that is at fault. */
bool breaker_blames(struct circuit_breaker *breaker, struct poison_score *score);

/* So many different messages have failed in a row that none of them is to blame. */
static inline bool breaker_in_outage(const struct circuit_breaker *breaker)
{
    return breaker->failed_count == OUTAGE_MESSAGES;
}

/* Deliveries are limited to the ramp that follows a pause. */
static inline bool breaker_is_recovering(const struct circuit_breaker *breaker)
{
    return breaker->ramp > 0;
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
