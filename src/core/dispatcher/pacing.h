/* Keeps deliveries within the receiver's own limits: those that its refusals show, and those that
 * its replies announce. These only ever hold a delivery back, so a limit that is set stays one. */
#ifndef WEIR_CORE_DISPATCHER_PACING_H
#define WEIR_CORE_DISPATCHER_PACING_H

#include "base/list.h"
#include "base/map.h"
#include "flow/adaptive_concurrency.h"
#include "flow/announced_limits.h"
#include "flow/learned_limits.h"

/* What is known of one limit key, or has been announced for all messages that have none. */
struct paced_scope {
    struct map_entry in_map; /* by the key's hash alone */
    struct link link;
    struct announced_limits limits;
    struct learned_limits *learned; /* NULL until the key has been throttled */
    uint32_t running;
    weir_time used_at;
    bool holds_group;
};

/* A zeroed one knows no limit. */
struct pacing {
    struct learned_limits learned;
    struct adaptive_concurrency automatic;

    struct paced_scope overall;
    struct map by_key;
    struct list keys; /* the one that was used longest ago first */

    weir_duration refusal_time; /* that the last one took */
    enum pacing_hold { HELD_BY_NOTHING, HELD_BY_RATE, HELD_BY_LOAD, HELD_BY_HEADERS } hold;
    /* What was made of the refusal of the delivery that is being judged. */
    enum { REFUSAL_UNJUDGED, REFUSAL_ABSORBED, REFUSAL_NEEDS_PAUSE } refusal;
    bool absorbed_by_key;
};

/* What a delivery carries for it. */
struct paced_delivery {
    struct call call;
    struct paced_scope *scope; /* NULL unless the sink announces limits, or its key is known */
    uint64_t number;
    struct call of_key; /* its load is 0 if the key had not been throttled yet */
};

struct active_delivery;
struct dispatcher;
struct entry;

void pacing_free(struct pacing *pacing);
/* Of that limit key; or with no bytes, the overall ones. The next reply announces them afresh. */
void pacing_forget_announcements(struct dispatcher *self, weir_bytes key);

/* Whether any delivery may start. If not, it sets the hold and asks for a turn. */
bool pacing_lets_start(struct dispatcher *self);
/* When the entry's key will let it start, unless a reply comes first. */
weir_time pacing_key_due(struct dispatcher *self, const struct entry *entry);
/* Whether it does so now. If not, the scheduler no longer offers it. */
bool pacing_lets_entry(struct dispatcher *self, struct entry *entry);
/* Once the delivery counts as running, and until it no longer does. */
void pacing_note_start(struct dispatcher *self, struct active_delivery *active);
void pacing_note_end(struct dispatcher *self, const struct active_delivery *active);
/* Learns from a refusal that is neither a key's fault nor the message's. Returns whether that is
 * enough, so that the receiver needs no pause. */
bool pacing_absorbs_refusal(struct dispatcher *self, const struct active_delivery *active,
                            const struct entry *entry);
/* The same for one that is its key's, which then needs no pause. */
bool pacing_absorbs_keys_refusal(const struct dispatcher *self, const struct entry *entry);
/* A refusal that pauses a key cuts `concurrency auto`. */
void pacing_note_overload(struct dispatcher *self, const struct active_delivery *active);

#endif
