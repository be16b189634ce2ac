/* A consumer's use of a limiter: it waits in the same queues as acquire, with a loop to wake. */
#include <assert.h>
#include <stdlib.h>

#include "base/error.h"
#include "io/loop.h"
#include "ratelimit/limiter_state.h"

struct limiter_pace {
    struct pace pace;
    weir_limiter *limiter;
    struct watcher watcher;
    struct waiter waiters[]; /* one a tag */
};

static struct limiter_pace *limiter_pace_of(struct pace *pace)
{
    return CONTAINER_OF(pace, struct limiter_pace, pace);
}

static void wake(void *loop)
{
    if (loop) {
        loop_wake(loop);
    }
}

static bool take(struct pace *pace, size_t index, uint64_t cost, weir_time now, weir_time *retry_at)
{
    weir_limiter *limiter = limiter_pace_of(pace)->limiter;
    assert(index < limiter->tag_count);
    struct waiter *waiter = &limiter_pace_of(pace)->waiters[index];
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

static void leave(struct pace *pace, size_t index)
{
    weir_limiter *limiter = limiter_pace_of(pace)->limiter;
    pthread_mutex_lock(&limiter->lock);
    token_bucket_leave(&limiter->tags[index].tokens, &limiter_pace_of(pace)->waiters[index]);
    pthread_mutex_unlock(&limiter->lock);
}

static double afford(struct pace *pace, weir_time now, weir_time until)
{
    weir_limiter *limiter = limiter_pace_of(pace)->limiter;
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

static double rate(struct pace *pace)
{
    return atomic_load_explicit(&limiter_pace_of(pace)->limiter->rate, memory_order_relaxed);
}

static void pause_all(struct pace *pace, weir_time now, weir_time until)
{
    weir_limiter *limiter = limiter_pace_of(pace)->limiter;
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

weir_status pace_open(struct pace **pace, weir_limiter *limiter, struct loop *loop,
                      weir_error *error)
{
    static const struct pace_ops ops = {
        .take = take, .leave = leave, .afford = afford, .rate = rate, .pause = pause_all};
    struct limiter_pace *self = malloc(sizeof *self + limiter->tag_count * sizeof(struct waiter));
    if (!self) {
        *pace = NULL;
        return error_no_memory(error);
    }
    self->pace =
        (struct pace){.ops = &ops, .tags = limiter->names, .tag_count = limiter->tag_count};
    self->limiter = weir_limiter_ref(limiter);
    self->watcher.loop = loop;
    for (size_t i = 0; i < limiter->tag_count; i++) {
        self->waiters[i] = (struct waiter){.wake = wake, .context = loop};
    }
    pthread_mutex_lock(&limiter->lock);
    list_append(&limiter->watchers, &self->watcher.link);
    pthread_mutex_unlock(&limiter->lock);
    *pace = &self->pace;
    return WEIR_OK;
}

void pace_close(struct pace *pace)
{
    if (!pace) {
        return;
    }
    struct limiter_pace *self = limiter_pace_of(pace);
    for (size_t i = 0; i < pace->tag_count; i++) {
        leave(pace, i);
    }
    pthread_mutex_lock(&self->limiter->lock);
    list_remove(&self->watcher.link);
    pthread_mutex_unlock(&self->limiter->lock);
    weir_limiter_unref(self->limiter);
    free(self);
}
