/* The limits of one tag, and the queue of those who wait for their credits.
 *
 * Nobody passes the queue, and for its head credits gather past the burst, so a large request is
 * served in its turn. It gets the credits of all the limits at once, or of none. */
#ifndef WEIR_RATELIMIT_TAG_QUEUE_H
#define WEIR_RATELIMIT_TAG_QUEUE_H

#include "ratelimit/budget.h"

struct waiter {
    struct link link;
    uint64_t costs[LIMIT_MAX_JOINED];
    void (*wake)(void *context); /* called when it may be served sooner than it was told */
    void *context;
};

struct tag_queue {
    struct list waiters;
    size_t count;
    struct budget *budgets[LIMIT_MAX_JOINED]; /* in the order of the tag's limits */
    struct list all; /* also those that have been replaced, while their use still counts */
};

static inline struct waiter *tag_head(const struct tag_queue *tag)
{
    return LIST_FIRST_OF(&tag->waiters, struct waiter, link);
}

/* Whether nobody is ahead of `waiter`, which is in no queue if it is a newcomer. */
static inline bool tag_serves(const struct tag_queue *tag, const struct waiter *waiter)
{
    return !tag->waiters.first || tag->waiters.first == &waiter->link;
}

/* Earns up to `now`. Call it before each function below but tag_leave. */
static inline void tag_fill(struct tag_queue *tag, weir_time now)
{
    const struct waiter *head = tag_head(tag);
    for (size_t i = 0; i < tag->count; i++) {
        budget_fill(tag->budgets[i], head ? head->costs[i] : 0, now);
    }
}

/* Whether the waiter can have its costs now. */
static inline bool tag_grants(const struct tag_queue *tag, const struct waiter *waiter,
                              weir_time now)
{
    bool grants = tag_serves(tag, waiter);
    for (size_t i = 0; grants && i < tag->count; i++) {
        grants = budget_holds(tag->budgets[i], waiter->costs[i], now);
    }
    return grants;
}

static inline void tag_take(struct tag_queue *tag, const uint64_t *costs, weir_time now)
{
    for (size_t i = 0; i < tag->count; i++) {
        budget_take(tag->budgets[i], costs[i], now);
    }
}

void tag_wake(struct tag_queue *tag);

/* Does nothing for a waiter that is in no queue. */
static inline void tag_leave(struct tag_queue *tag, struct waiter *waiter)
{
    if (waiter->link.list) {
        bool was_head = !waiter->link.previous;
        list_remove(&waiter->link);
        if (was_head) {
            tag_wake(tag);
        }
    }
}

/* Queues the waiter, or keeps its place, asks the store if need be, and says when to look again.
 * NEVER if the waiter will be woken instead. */
weir_time tag_wait(struct tag_queue *tag, struct waiter *waiter, weir_time now);
/* The limit that will keep a queued waiter the longest, with all who are ahead of it, and until
 * when. */
size_t tag_binding(const struct tag_queue *tag, const struct waiter *waiter, weir_time now,
                   weir_time *due);

/* The budget of that name, even if it has been replaced; or NULL. */
struct budget *tag_find(const struct tag_queue *tag, const char *name);
/* Makes sure that there is a budget for each of these. False without memory. */
bool tag_prepare(struct tag_queue *tag, const struct tag_limits *limits,
                 const struct limit_sharing *sharing);
/* Follows tag_prepare, and is followed by a budget_change of each. */
void tag_replace(struct tag_queue *tag, const struct tag_limits *limits, weir_time now);
void tag_free(struct tag_queue *tag);

#endif
