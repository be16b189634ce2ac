/* A consumer's place at a limiter: the same queues as acquire's, with a loop to wake. */
#include <stdlib.h>

#include "base/error.h"
#include "io/loop.h"
#include "ratelimit/limiter_state.h"

struct place {
    struct pace pace;
    weir_limiter *limiter;
    struct watcher watcher;
    struct turn turns[]; /* one a tag */
};

static struct place *place_of(struct pace *pace)
{
    return CONTAINER_OF(pace, struct place, pace);
}

static void wake(void *loop)
{
    if (loop) {
        loop_wake(loop);
    }
}

static bool take(struct pace *pace, size_t index, uint64_t cost, weir_time now, weir_time *retry_at)
{
    weir_limiter *limiter = place_of(pace)->limiter;
    struct turn *turn = &place_of(pace)->turns[index];
    struct allowance *allowance = &limiter->tags[index].allowance;
    now = limiter_lock(limiter, now);
    turn->cost = MIN(turn->cost, cost); /* what gathered for a larger cost spills */
    allowance_fill(allowance, now);
    bool met =
        cost == 0 || (allowance_serves(allowance, turn) && allowance_holds(allowance, cost, now));
    if (met) {
        allowance_take(allowance, cost);
        allowance_leave(allowance, turn);
    } else {
        weir_time due = limiter_queue(limiter, &limiter->tags[index], turn, cost, now);
        *retry_at = MIN(*retry_at, due);
    }
    limiter_unlock(limiter);
    return met;
}

static void leave(struct pace *pace, size_t index)
{
    weir_limiter *limiter = place_of(pace)->limiter;
    pthread_mutex_lock(&limiter->lock);
    allowance_leave(&limiter->tags[index].allowance, &place_of(pace)->turns[index]);
    pthread_mutex_unlock(&limiter->lock);
}

static double afford(struct pace *pace, weir_time now, weir_time until)
{
    weir_limiter *limiter = place_of(pace)->limiter;
    now = limiter_lock(limiter, now);
    limiter_declare(limiter);
    double total = 0;
    for (size_t i = 0; i < limiter->tag_count; i++) {
        struct allowance *allowance = &limiter->tags[i].allowance;
        allowance_fill(allowance, now);
        if (!allowance->stock || !limiter->down) {
            total += allowance_afford(allowance, MAX(until, now));
        }
    }
    limiter_unlock(limiter);
    return total;
}

static double rate(struct pace *pace)
{
    return atomic_load_explicit(&place_of(pace)->limiter->rate, memory_order_relaxed);
}

static void pause_all(struct pace *pace, weir_time now, weir_time until)
{
    weir_limiter *limiter = place_of(pace)->limiter;
    now = limiter_lock(limiter, now);
    limiter_declare(limiter);
    for (size_t i = 0; i < limiter->tag_count; i++) {
        struct tag_limit *tag = &limiter->tags[i];
        allowance_fill(&tag->allowance, now);
        allowance_pause(&tag->allowance, until);
        if (limiter->courier && !rate_is_unlimited(tag->rate) &&
            until > tag->account.paused_until) {
            tag->account.paused_until = until;
            courier_post(limiter->courier, &tag->account);
        }
    }
    limiter_unlock(limiter);
}

weir_status pace_open(struct pace **pace, weir_limiter *limiter, struct loop *loop,
                      weir_error *error)
{
    static const struct pace_ops ops = {
        .take = take, .leave = leave, .afford = afford, .rate = rate, .pause = pause_all};
    struct place *place = malloc(sizeof *place + limiter->tag_count * sizeof(struct turn));
    if (!place) {
        *pace = NULL;
        return error_no_memory(error);
    }
    place->pace = (struct pace){&ops, limiter->names, limiter->tag_count};
    place->limiter = weir_limiter_ref(limiter);
    place->watcher.loop = loop;
    for (size_t i = 0; i < limiter->tag_count; i++) {
        place->turns[i] = (struct turn){.wake = wake, .waiter = loop};
    }
    pthread_mutex_lock(&limiter->lock);
    list_append(&limiter->watchers, &place->watcher.link);
    pthread_mutex_unlock(&limiter->lock);
    *pace = &place->pace;
    return WEIR_OK;
}

void pace_close(struct pace *pace)
{
    if (!pace) {
        return;
    }
    struct place *place = place_of(pace);
    for (size_t i = 0; i < pace->tag_count; i++) {
        leave(pace, i);
    }
    pthread_mutex_lock(&place->limiter->lock);
    list_remove(&place->watcher.link);
    pthread_mutex_unlock(&place->limiter->lock);
    weir_limiter_unref(place->limiter);
    free(place);
}
