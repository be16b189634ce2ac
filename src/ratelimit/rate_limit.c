/* A consumer's use of a limiter: it waits in the same queues as acquire, with a loop to wake. */
#include <assert.h>
#include <stdlib.h>

#include "base/error.h"
#include "io/loop.h"
#include "ratelimit/limiter_state.h"

struct consumer_limit {
    struct rate_limit rate_limit;
    weir_limiter *limiter;
    struct watcher watcher;
    struct waiter waiters[]; /* one a tag */
};

static struct consumer_limit *consumer_limit_of(struct rate_limit *rate_limit)
{
    return CONTAINER_OF(rate_limit, struct consumer_limit, rate_limit);
}

static void wake(void *loop)
{
    if (loop) {
        loop_wake(loop);
    }
}

static bool take(struct rate_limit *rate_limit, size_t index, uint64_t cost, weir_time now,
                 weir_time *retry_at)
{
    weir_limiter *limiter = consumer_limit_of(rate_limit)->limiter;
    assert(index < limiter->tag_count);
    struct waiter *waiter = &consumer_limit_of(rate_limit)->waiters[index];
    struct token_bucket *tokens = &limiter->tags[index].tokens;
    now = limiter_lock(limiter, now);
    waiter->cost = MIN(waiter->cost, cost); /* what gathered for a larger cost spills */
    token_bucket_fill(tokens, now);
    bool met =
        cost == 0 || (token_bucket_serves(tokens, waiter) && token_bucket_holds(tokens, cost, now));
    if (met) {
        token_bucket_take(tokens, cost);
        token_bucket_leave(tokens, waiter);
    } else {
        weir_time due = limiter_queue(limiter, &limiter->tags[index], waiter, cost, now);
        *retry_at = MIN(*retry_at, due);
    }
    limiter_unlock(limiter);
    return met;
}

static void leave(struct rate_limit *rate_limit, size_t index)
{
    weir_limiter *limiter = consumer_limit_of(rate_limit)->limiter;
    pthread_mutex_lock(&limiter->lock);
    token_bucket_leave(&limiter->tags[index].tokens,
                       &consumer_limit_of(rate_limit)->waiters[index]);
    pthread_mutex_unlock(&limiter->lock);
}

static double afford(struct rate_limit *rate_limit, weir_time now, weir_time until)
{
    weir_limiter *limiter = consumer_limit_of(rate_limit)->limiter;
    now = limiter_lock(limiter, now);
    limiter_declare(limiter);
    double total = 0;
    for (size_t i = 0; i < limiter->tag_count; i++) {
        struct token_bucket *tokens = &limiter->tags[i].tokens;
        token_bucket_fill(tokens, now);
        if (!limiter_is_cut_off(limiter, &limiter->tags[i])) {
            total += token_bucket_afford(tokens, MAX(until, now));
        }
    }
    limiter_unlock(limiter);
    return total;
}

static double rate(struct rate_limit *rate_limit)
{
    return atomic_load_explicit(&consumer_limit_of(rate_limit)->limiter->rate,
                                memory_order_relaxed);
}

static void pause_all(struct rate_limit *rate_limit, weir_time now, weir_time until)
{
    weir_limiter *limiter = consumer_limit_of(rate_limit)->limiter;
    now = limiter_lock(limiter, now);
    limiter_declare(limiter);
    for (size_t i = 0; i < limiter->tag_count; i++) {
        struct tag_limit *tag = &limiter->tags[i];
        token_bucket_fill(&tag->tokens, now);
        token_bucket_pause(&tag->tokens, until);
        if (limiter_shares(limiter, tag)) {
            limit_sync_pause(limiter->sync, &tag->remote, until);
        }
    }
    limiter_unlock(limiter);
}

weir_status rate_limit_open(struct rate_limit **rate_limit, weir_limiter *limiter,
                            struct loop *loop, weir_error *error)
{
    static const struct rate_limit_ops ops = {
        .take = take, .leave = leave, .afford = afford, .rate = rate, .pause = pause_all};
    struct consumer_limit *self = malloc(sizeof *self + limiter->tag_count * sizeof(struct waiter));
    if (!self) {
        *rate_limit = NULL;
        return error_no_memory(error);
    }
    self->rate_limit =
        (struct rate_limit){.ops = &ops, .tags = limiter->names, .tag_count = limiter->tag_count};
    self->limiter = weir_limiter_ref(limiter);
    self->watcher.loop = loop;
    for (size_t i = 0; i < limiter->tag_count; i++) {
        self->waiters[i] = (struct waiter){.wake = wake, .context = loop};
    }
    pthread_mutex_lock(&limiter->lock);
    list_append(&limiter->watchers, &self->watcher.link);
    pthread_mutex_unlock(&limiter->lock);
    *rate_limit = &self->rate_limit;
    return WEIR_OK;
}

void rate_limit_close(struct rate_limit *rate_limit)
{
    if (!rate_limit) {
        return;
    }
    struct consumer_limit *self = consumer_limit_of(rate_limit);
    for (size_t i = 0; i < rate_limit->tag_count; i++) {
        leave(rate_limit, i);
    }
    pthread_mutex_lock(&self->limiter->lock);
    list_remove(&self->watcher.link);
    pthread_mutex_unlock(&self->limiter->lock);
    weir_limiter_unref(self->limiter);
    free(self);
}
