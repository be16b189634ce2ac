/* Tells an outage from bad messages, and keeps count of the time that outages take.
 *
 * Only a message's first failure is evidence. One that fails again says nothing new; and if others
 * have succeeded since its first, it says only that it is bad. */
#ifndef WEIR_CORE_DISPATCHER_OUTAGE_H
#define WEIR_CORE_DISPATCHER_OUTAGE_H

#include "base/macros.h"

/* The failures of fewer keys than this may be those keys' own trouble. */
#define OUTAGE_KEYS 3
#define MAX_OUTAGES_KEPT 16
#define DEFAULT_PROOF 10

/* A zeroed one, with `threshold` set, has seen none. */
struct outage {
    uint32_t threshold; /* `outage-after`; 0 for never */
    bool declared;

    /* Since the last success. */
    struct evidence {
        uint32_t failures;
        uint64_t behind; /* the messages that wait behind those */
        uint64_t keys[OUTAGE_KEYS];
        uint32_t key_count;
        bool ungrouped, denied;
    } evidence;

    /* When the receiver was failing or had asked for a pause, oldest first. */
    struct span {
        weir_time from, to; /* `to` is NEVER while it lasts */
    } spans[MAX_OUTAGES_KEPT];
    size_t span_count;
};

/* How many successes, or refused keys, it takes to show whose trouble it is. */
static inline uint32_t outage_proof(const struct outage *outage)
{
    return outage->threshold > 0 ? outage->threshold : DEFAULT_PROOF;
}

struct first_failure {
    uint64_t key;  /* a hash of its limit key; 0 if it has none */
    bool grouped;  /* that key's health is kept apart */
    bool denied;   /* its credentials were refused */
    size_t behind; /* in its ordered queue */
};

void outage_note_failure(struct outage *outage, struct first_failure failure);
/* After any failure: whether there is an outage. `exhausted`: order leaves nothing else to try. */
bool outage_judge(struct outage *outage, bool exhausted);

static inline void outage_note_success(struct outage *outage)
{
    if (outage->evidence.failures > 0) {
        outage->evidence = (struct evidence){0};
        outage->declared = false;
    }
}

/* The receiver is in trouble from now on, or is so no longer. */
void outage_begin_span(struct outage *outage, weir_time now);
void outage_end_span(struct outage *outage, weir_time now);
/* The time from `from` to `to`, less what such trouble took of it. */
weir_duration outage_healthy_time(const struct outage *outage, weir_time from, weir_time to);

#endif
