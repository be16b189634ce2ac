#include "flow/token_bucket.h"

#include <math.h>

uint64_t token_bucket_credits(const struct token_bucket *tokens, weir_time now)
{
    uint64_t credits = bucket_credits(&tokens->bucket, &tokens->gcra, now);
    return tokens->reservation ? MIN(credits, reservation_credits(tokens->reservation, now))
                               : credits;
}

weir_time token_bucket_due(const struct token_bucket *tokens, uint64_t cost, weir_time now)
{
    const struct gcra *gcra = &tokens->gcra;
    weir_time due = bucket_due(&tokens->bucket, gcra, gcra_units(gcra, cost));
    if (!tokens->reservation || due == NEVER) {
        return due;
    }
    weir_time reserved = reservation_due(tokens->reservation, cost, now);
    bool must_request = tokens->reservation->available + tokens->reservation->accruing < cost;
    return must_request ? reserved : MAX(due, reserved);
}

double token_bucket_afford(const struct token_bucket *tokens, weir_time until)
{
    const struct gcra *gcra = &tokens->gcra;
    const struct bucket *bucket = &tokens->bucket;
    if (until < bucket->at || gcra->count == 0) {
        return 0;
    }
    if (gcra->period == 0) {
        return INFINITY;
    }
    wide earned = ((wide)until - bucket->at) * gcra->count;
    return (double)(bucket->level + earned) / (double)gcra->period;
}

void token_bucket_join(struct token_bucket *tokens, struct waiter *waiter, uint64_t cost)
{
    assert(!waiter->link.list || waiter->link.list == &tokens->waiters);
    waiter->cost = cost;
    if (!waiter->link.list) {
        list_append(&tokens->waiters, &waiter->link);
    }
}

void token_bucket_leave(struct token_bucket *tokens, struct waiter *waiter)
{
    bool was_head = waiter->link.list && !waiter->link.previous;
    list_remove(&waiter->link);
    if (was_head) {
        token_bucket_wake(tokens);
    }
}

void token_bucket_wake(struct token_bucket *tokens)
{
    struct waiter *head = token_bucket_head(tokens);
    if (head) {
        head->wake(head->context);
    }
}

void token_bucket_change(struct token_bucket *tokens, struct gcra gcra)
{
    const struct waiter *head = token_bucket_head(tokens);
    bucket_convert(&tokens->bucket, &tokens->gcra, &gcra, head ? head->cost : 0);
    tokens->gcra = gcra;
    token_bucket_wake(tokens);
}

void token_bucket_pause(struct token_bucket *tokens, weir_time until)
{
    tokens->bucket.at = MAX(tokens->bucket.at, until);
}
