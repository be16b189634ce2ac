/* The health of whatever is behind the sink: when to pause, how to probe, and what is an outage.
 *
 * A refusal begins an episode: a pause, then one delivery, then one more for each that is answered.
 * Deliveries that were already running belong to the episode before, and cannot deepen this one. */
#ifndef WEIR_FLOW_RECEIVER_H
#define WEIR_FLOW_RECEIVER_H

#include "base/random.h"

#define OUTAGE_MESSAGES 10

struct receiver {
    struct backoff pauses;
    weir_time paused_until;
    uint32_t refusals; /* episodes since the last answer */

    uint64_t episode;
    uint32_t ramp;   /* how many of this episode's deliveries may run; 0 for no limit */
    uint32_t probes; /* how many do */
    weir_time widen_at;

    uint64_t failed[OUTAGE_MESSAGES]; /* hashes of the ids that failed since the last success */
    size_t failed_count;
    weir_time refused_at;
    weir_time troubled_since; /* moved on by each Retry-After; NEVER while all is well */

    uint64_t successes, downs;
};

/* What one message remembers of the times it met "down". */
struct suspicion {
    uint64_t successes, downs;
    uint32_t count;
};

void receiver_init(struct receiver *receiver, struct backoff backoff);

/* Whether a delivery may start. If not, it may lower *retry_at. */
bool receiver_allows(struct receiver *receiver, weir_time now, weir_time *retry_at);
/* Returns the delivery's episode, for the calls below. */
uint64_t receiver_started(struct receiver *receiver, weir_time now);
void receiver_ended(struct receiver *receiver, uint64_t episode);

void receiver_succeeded(struct receiver *receiver, uint64_t episode, uint32_t messages);
/* It failed or rejected a message: no success, but it is there. */
void receiver_answered(struct receiver *receiver, uint64_t episode);
/* `delay` is a Retry-After, if it is positive. */
void receiver_refused(struct receiver *receiver, uint64_t episode, weir_time now,
                      weir_duration delay, uint64_t *random);

/* Counts a retry verdict towards an outage. */
void receiver_note_failure(struct receiver *receiver, uint64_t id_hash);
/* Counts a "down". True if it is this message, rather than the receiver, that is at fault. */
bool receiver_blames(struct receiver *receiver, struct suspicion *suspicion);

/* So many different messages have failed in a row that none of them is to blame. */
static inline bool receiver_in_outage(const struct receiver *receiver)
{
    return receiver->failed_count == OUTAGE_MESSAGES;
}

#endif
