/* The scheduler's own state. */
#ifndef WEIR_CORE_SCHEDULER_STATE_H
#define WEIR_CORE_SCHEDULER_STATE_H

#include "base/map.h"
#include "core/scheduler/scheduler.h"

/* Entries that wait together. It exists while it has members, queued or active. */
struct key_queue {
    struct map_entry in_map;
    struct link link;      /* in scheduler.queues or .spare */
    struct link in_failed; /* while its next entry has failed */
    struct heap_node node; /* in its next entry's tag if that can start, or scheduler.throttled */
    struct list entries;   /* queued; in an unordered queue, only those that do not wait */
    uint32_t members, active;
    uint32_t backing_off;
    bool ordered;
    bool saw_failure;       /* scratch of scheduler_void_after_failures */
    weir_duration interval; /* how long its key's rate last held it */
    char key[];
};

struct tag {
    struct heap ready; /* the queues that could start an entry of this tag */
    bool blocked;
};

struct scheduler {
    struct run *run;
    struct inflight *inflight;
    struct scheduler_config config;
    bool key_rates, fresh_first;

    struct map by_key;
    struct list queues, spare;
    struct list failed;    /* queues */
    struct heap throttled; /* queues, by when to ask their key's rate again */
    struct heap backoffs;  /* entries, by when they are due */
    int64_t ranks;         /* counts up, to put entries and queues in order */
    struct scheduler_counts counts;

    size_t next_tag;
    struct tag tags[];
};

/* Its first entry, if only an active one could keep that from starting. */
static inline struct entry *queue_head(const struct key_queue *queue)
{
    struct entry *entry = LIST_FIRST_OF(&queue->entries, struct entry, link);
    return entry && entry->schedule.waits == 0 ? entry : NULL;
}

static inline bool queue_is_throttled(const struct scheduler *scheduler,
                                      const struct key_queue *queue)
{
    return queue->node.heap == &scheduler->throttled;
}

static inline bool goes_oldest_first(const struct scheduler *scheduler)
{
    return scheduler->config.prefers_oldest && scheduler->inflight->segments.count == 1 &&
           !scheduler->key_rates;
}

#endif
