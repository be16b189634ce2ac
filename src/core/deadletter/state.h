/* The dead-letter writer's own state, and what its files do for each other. */
#ifndef WEIR_CORE_DEADLETTER_STATE_H
#define WEIR_CORE_DEADLETTER_STATE_H

#include "core/deadletter/deadletter.h"

/* How long a message for which the store has no room waits before it tries again. */
#define FULL_WAIT WEIR_SECONDS(2)
#define MAX_UNKEPT 20

struct deadletter {
    struct run *run;
    struct inflight *inflight; /* the source's */
    struct scheduler *scheduler;
    struct store *store;
    struct backoff_state *store_backoff;
    struct deadletter_config config;
    struct list failed_lookups; /* their jobs, to be sent again */
    weir_time full_until;       /* the store had no room: nothing is spilled before this */
    bool has_stored;            /* any message that its key's later ones must follow */
    uint32_t waiting_writes;
    struct unkept {
        uint64_t pattern, count;
        weir_time first_at, last_at;
        char error[160]; /* the first */
    } unkept[MAX_UNKEPT];
};

/* A running entry whose copy has yet to be stored. It holds a reference to the page. */
struct copy {
    struct link link;
    struct entry *entry;
};

/* Whether the later messages of its key must follow it into the store. */
static inline bool is_ordered(const struct deadletter *self, const struct entry *entry)
{
    return self->config.keeps_order && entry->message->key.size > 0;
}

/* unkept.c */

void count_unkept(struct deadletter *self, const struct entry *entry);

/* blocked_keys.c */

/* This entry is now in the store, so the later entries of its key must follow it. */
void block_key(struct deadletter *self, const struct entry *entry);
/* The store has nothing ahead of this entry after all, nor of the later ones of its key. */
void unblock_key(struct deadletter *self, struct entry *entry);
void resend_lookups(struct deadletter *self);

#endif
