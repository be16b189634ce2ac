/* The credits of one tag, and the queue of those who wait for them.
 *
 * Nobody passes the queue, and for its head credits gather past the burst, so a large request is
 * served in its turn. Credits are charged only when they are granted: leaving needs no undoing.
 * Under a shared limit a credit has to be both in the bucket and in the reservation. */
#ifndef WEIR_FLOW_TOKEN_BUCKET_H
#define WEIR_FLOW_TOKEN_BUCKET_H

#include <assert.h>

#include "base/list.h"
#include "flow/reservation.h"

struct waiter {
    struct link link;
    uint64_t cost;
    void (*wake)(void *context); /* called when it may be served sooner than it was told */
    void *context;
};

struct token_bucket {
    struct gcra gcra;
    struct bucket bucket;
    struct list waiters;
    struct reservation *reservation; /* NULL unless the limit is shared */
};

static inline struct waiter *token_bucket_head(const struct token_bucket *tokens)
{
    return LIST_FIRST_OF(&tokens->waiters, struct waiter, link);
}

/* Earns up to `now`. Call it before each function below but token_bucket_leave. `now` never goes
 * back. */
static inline void token_bucket_fill(struct token_bucket *tokens, weir_time now)
{
    const struct waiter *head = token_bucket_head(tokens);
    bucket_fill(&tokens->bucket, &tokens->gcra, head ? head->cost : 0, now);
    if (tokens->reservation) {
        reservation_accrue(tokens->reservation, head ? head->cost : 0, now);
    }
}

/* Whether nobody is ahead of `waiter`, which may be NULL, or in no queue, for a newcomer. */
static inline bool token_bucket_serves(const struct token_bucket *tokens,
                                       const struct waiter *waiter)
{
    return !tokens->waiters.first || token_bucket_head(tokens) == waiter;
}

static inline bool token_bucket_holds(const struct token_bucket *tokens, uint64_t cost,
                                      weir_time now)
{
    return bucket_holds(&tokens->bucket, &tokens->gcra, gcra_units(&tokens->gcra, cost), now) &&
           (!tokens->reservation || reservation_credits(tokens->reservation, now) >= cost);
}

static inline void token_bucket_take(struct token_bucket *tokens, uint64_t cost)
{
    tokens->bucket.level -= gcra_units(&tokens->gcra, cost);
    if (tokens->reservation) {
        assert(tokens->reservation->available >= cost);
        tokens->reservation->available -= cost;
    }
}

uint64_t token_bucket_credits(const struct token_bucket *tokens, weir_time now);
/* When the head of the queue should look again for `cost`; NEVER if it will be woken instead. */
weir_time token_bucket_due(const struct token_bucket *tokens, uint64_t cost, weir_time now);
/* The credits that it can give by `until`, if they are taken as they come. */
double token_bucket_afford(const struct token_bucket *tokens, weir_time until);

/* Keeps the place of a waiter that is already in the queue. */
void token_bucket_join(struct token_bucket *tokens, struct waiter *waiter, uint64_t cost);
/* Does nothing for a waiter that is in no queue. */
void token_bucket_leave(struct token_bucket *tokens, struct waiter *waiter);
void token_bucket_wake(struct token_bucket *tokens);

void token_bucket_change(struct token_bucket *tokens, struct gcra gcra);
void token_bucket_pause(struct token_bucket *tokens, weir_time until);

#endif
