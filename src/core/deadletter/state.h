/* The dead-letter writer's own state. */
#ifndef WEIR_CORE_DEADLETTER_STATE_H
#define WEIR_CORE_DEADLETTER_STATE_H

#include "core/deadletter/deadletter.h"

struct deadletter {
    struct run *run;
    struct inflight *inflight;
    struct scheduler *scheduler;
    struct store *store;
    struct backoff_state *store_backoff;
    struct deadletter_config config;
    struct list failed_lookups; /* their jobs, to be sent again */
};

/* blocked_keys.c */

/* Blocks the later entries of this one's key, which is now a dead letter. */
void block_key(struct deadletter *self, const struct entry *entry);
/* Unblocks this entry and the later ones of its key, whose dead letter has gone. */
void unblock_key(struct deadletter *self, struct entry *entry);
void resend_lookups(struct deadletter *self);

#endif
