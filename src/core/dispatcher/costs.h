/* What each message costs under each limit: as the options say, as it states, or by an estimate of
 * what its result will state. */
#ifndef WEIR_CORE_DISPATCHER_COSTS_H
#define WEIR_CORE_DISPATCHER_COSTS_H

#include "core/inflight/inflight.h"
#include "port/rate_limit.h"
#include "port/select.h"
#include "port/sink.h"

/* Whose limits: those of the message's tag, or of its limit key. */
enum scope { SCOPE_TAG, SCOPE_KEY, SCOPE_COUNT };

/* The owner sets the first four, and zeroes the rest. */
struct costs {
    struct run *run;
    struct rate_limit *rate_limit;
    struct key_rate_limit *key_rate_limit;
    const struct cost *option; /* NULL unless `cost` is set */

    uint32_t version; /* counts up when limits are replaced */
    bool keeps_lines; /* some cost has to be read or estimated */
    bool has_quota;
    weir_duration max_lateness; /* of a request, that every quota's margin easily covers */
    struct list results;        /* what is known of each cost that results state */
    struct message_view view;
    struct arena arena;
};

/* At the start, and whenever the limits have been replaced. */
void costs_change(struct costs *costs);
void costs_free(struct costs *costs);

/* NULL if the entry has none in that scope. */
static inline const struct tag_limits *limits_of(const struct costs *costs,
                                                 const struct entry *entry, enum scope scope)
{
    if (scope == SCOPE_TAG) {
        return costs->rate_limit->limited ? &costs->rate_limit->limits->tags[entry->tag] : NULL;
    }
    const struct limit_set *limits = costs->key_rate_limit->limits;
    return !limits->unlimited && entry->limit_key.size > 0 ? limits->tags : NULL;
}

void costs_bounds(const struct costs *costs, const struct entry *entry, enum scope scope,
                  struct cost_bound *bounds);

/* Reads and estimates the entry's costs, for the calls below in this turn. WEIR_INVALID, with the
 * message's reason set, if it can never be paid for; or WEIR_NO_MEMORY. */
weir_status costs_read(struct costs *costs, struct entry *entry);
/* Adds them to a charge. `joins`: its delivery is paid for already, under these limits. */
void costs_add(const struct costs *costs, const struct entry *entry, enum scope scope, bool joins,
               struct charge *charge);
/* When another delivery may start on its estimates. Until results have come, they go one by one. */
weir_time costs_trusted_at(const struct costs *costs, const struct entry *entry);
/* They have been paid. */
void costs_note_paid(const struct costs *costs, struct entry *entry);
/* Charges one limit of the entry's tag or key more, or less. */
void costs_correct(const struct costs *costs, const struct entry *entry, enum scope scope,
                   struct correction correction);
/* Corrects the estimates of a finished delivery's messages by their results. */
void costs_settle(struct costs *costs, const struct delivery *delivery, weir_time paid_at);

#endif
