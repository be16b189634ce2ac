/* A limiter's life, and changes of its limits. */
#include <stdio.h>
#include <stdlib.h>

#include "base/error.h"
#include "io/clock.h"
#include "io/loop.h"
#include "ratelimit/limiter_state.h"

#define FAST_PATH_MIN_RATE 1e5

static bool is_slower(struct rate rate, struct rate other)
{
    return (wide)rate.count * other.period < (wide)other.count * rate.period;
}

/* Another process may have set it. One that only follows still keeps to its own, if that is less.
 */
static struct rate rate_in_force(const weir_limiter *limiter, const struct budget *budget)
{
    struct rate own = budget->written;
    if (limiter->closed) {
        return (struct rate){.period = 1};
    }
    if (!limit_policy_of(&limiter->sharing, own, false).stored) {
        return own;
    }
    return limiter->sharing.follows && is_slower(own, budget->remote.rate) ? own
                                                                           : budget->remote.rate;
}

static void apply_to_tag(weir_limiter *limiter, struct tag_queue *tag, weir_time now)
{
    const struct waiter *head = tag_head(tag);
    bool down = limit_sync_is_down(limiter->sync);
    tag_fill(tag, now);
    for (size_t i = 0; i < tag->count; i++) {
        struct budget *budget = tag->budgets[i];
        budget->sync = limiter->sync;
        budget_change(budget, rate_in_force(limiter, budget),
                      limit_policy_of(&limiter->sharing, budget->written, down), limiter->tasks,
                      head ? head->costs[i] : 0);
        budget->bucket.at = MAX(MAX(limiter->paused_until, budget->remote.paused_until), now);
    }
    tag_wake(tag);
}

void limiter_apply(weir_limiter *limiter, weir_time now)
{
    for (size_t i = 0; i < limiter->tag_count; i++) {
        apply_to_tag(limiter, &limiter->tags[i], now);
    }
    struct budget *first = limiter->tags->budgets[0];
    double rate = gcra_rate(&first->gcra);
    bool alone = !limiter->names[0] && limiter->tags->count == 1 && first->fixed == 0;
    limiter->only = alone ? first : NULL;
    limiter->is_fast = alone && first->is_plain && (rate < 0 || rate >= FAST_PATH_MIN_RATE);
    limiter->changes++;
    LIST_EACH (watcher, &limiter->watchers, struct watcher, link) {
        if (watcher->loop) {
            loop_wake(watcher->loop);
        }
    }
}

/* Gives the remotes the rates that were written here, or only those that `tasks` divides. */
static void set_remotes(weir_limiter *limiter, bool only_divided)
{
    for (struct tag_queue *tag = limiter->tags; tag < limiter->tags + limiter->tag_count; tag++) {
        for (size_t i = 0; i < tag->count; i++) {
            struct budget *budget = tag->budgets[i];
            if (limit_policy_of(&limiter->sharing, budget->written, false).stored &&
                (!only_divided || budget->remote.kind == REMOTE_LEVEL)) {
                remote_set(&budget->remote, budget->written, limiter->tasks,
                           limiter->sharing.follows);
            }
        }
    }
}

void limiter_declare(weir_limiter *limiter)
{
    for (size_t tag = 0; !limiter->declared && tag < limiter->tag_count; tag++) {
        for (size_t i = 0; i < limiter->tags[tag].count; i++) {
            struct budget *budget = limiter->tags[tag].budgets[i];
            if (budget->policy.stored && budget->remote.kind != REMOTE_LEVEL) {
                limit_sync_post(limiter->sync, &budget->remote);
            }
        }
    }
    limiter->declared = true;
}

/* Also keeps *now from going back, as limiter_lock does. */
static weir_limiter *limiter_of(struct limit_sync_client *client, weir_time *now)
{
    weir_limiter *limiter = CONTAINER_OF(client, weir_limiter, client);
    if (limiter->fast_path.offered > 0) {
        limiter_close_fast_path(limiter);
    }
    limiter->latest = MAX(limiter->latest, *now);
    *now = limiter->latest;
    return limiter;
}

static void on_answer(struct limit_sync_client *client, struct remote *remote, bool new_rate,
                      weir_time now)
{
    weir_limiter *limiter = limiter_of(client, &now);
    struct budget *budget = CONTAINER_OF(remote, struct budget, remote);
    struct tag_queue *tag = CONTAINER_OF(budget->link.list, struct tag_queue, all);
    tag_fill(tag, now);
    remote_restore(remote, &budget->bucket, &budget->gcra);
    if (new_rate || remote->paused_until > now || budget->bucket.at > now) {
        limiter_apply(limiter, now);
    }
    tag_wake(tag);
}

static void on_outage(struct limit_sync_client *client, weir_time now)
{
    weir_limiter *limiter = limiter_of(client, &now);
    limiter_apply(limiter, now);
}

/* A process that is paused, waits long, or pays nothing sends no request. So it asks anyway, to
 * hear of a new rate, of a pause or its end, or that a quota has room again. */
static bool should_listen(const struct budget *budget, weir_time now)
{
    const struct remote *remote = &budget->remote;
    if (!budget->policy.stored || rate_is_unlimited(budget->written) ||
        remote->kind == REMOTE_LEVEL) {
        return false;
    }
    if (remote->kind == REMOTE_QUOTA &&
        (remote->block.due > now || budget_own_credits(budget, now) == 0)) {
        return !remote->block.asking;
    }
    bool waiting = remote->reservation.accruing > 0 && remote->reservation.accrued_at > now;
    return waiting || remote->rate.count == 0 || remote->paused_until > now ||
           budget->gave_for_free;
}

static void on_tick(struct limit_sync_client *client, bool closing, weir_time now)
{
    weir_limiter *limiter = limiter_of(client, &now);
    for (size_t i = 0; limiter->declared && i < limiter->tag_count; i++) {
        tag_fill(&limiter->tags[i], now);
        LIST_EACH (budget, &limiter->tags[i].all, struct budget, link) {
            remote_flush(limiter->sync, &budget->remote, closing, now);
            if (!closing && should_listen(budget, now)) {
                limit_sync_post(limiter->sync, &budget->remote);
            }
            budget->gave_for_free = false;
        }
    }
}

/* Under the lock. Takes over the reference, unless it fails for want of memory. */
static bool replace_limits(weir_limiter *limiter, struct limit_set *limits, weir_time now)
{
    for (size_t i = 0; i < limiter->tag_count; i++) {
        if (!tag_prepare(&limiter->tags[i], &limits->tags[i], &limiter->sharing)) {
            return false;
        }
    }
    for (size_t i = 0; i < limiter->tag_count; i++) {
        tag_fill(&limiter->tags[i], now);
        tag_replace(&limiter->tags[i], &limits->tags[i], now);
    }
    limit_set_unref(limiter->limits);
    limiter->limits = limits;
    set_remotes(limiter, false);
    limiter_apply(limiter, now);
    return true;
}

/* Without the lock: starts the thread that talks to the store, unless it runs already. */
static weir_status open_sync(weir_limiter *limiter, const struct limit_sharing *sharing,
                             unsigned probes, weir_error *error)
{
    struct limit_sync *sync = NULL;
    pthread_mutex_lock(&limiter->opening);
    weir_status status =
        limiter->sync ? WEIR_OK : limit_sync_open(&sync, sharing, &limiter->client, probes, error);
    if (sync) {
        pthread_mutex_lock(&limiter->lock);
        limiter->sync = sync;
        pthread_mutex_unlock(&limiter->lock);
    }
    pthread_mutex_unlock(&limiter->opening);
    return status;
}

static weir_status begin(weir_limiter *limiter, const struct limit_sharing *sharing,
                         weir_error *error)
{
    struct limit_set *limits = limiter->first_limits;
    limiter->tags = calloc(limits->tag_count, sizeof *limiter->tags);
    if (!limiter->tags || !limit_sharing_copy(&limiter->sharing, sharing, &limiter->arena)) {
        return error_no_memory(error);
    }
    for (; limiter->tag_count < limits->tag_count; limiter->tag_count++) {
        limiter->names[limiter->tag_count] = limits->tags[limiter->tag_count].tag;
    }
    if (sharing->store) {
        weir_status status =
            open_sync(limiter, sharing, limit_sharing_probes(sharing, limits), error);
        if (status != WEIR_OK) {
            return status;
        }
    }
    bool made = replace_limits(limiter, limit_set_ref(limits), limiter_lock(limiter, INT64_MIN));
    for (size_t tag = 0; made && tag < limiter->tag_count; tag++) {
        LIST_EACH (budget, &limiter->tags[tag].all, struct budget, link) {
            budget->bucket = bucket_full(&budget->gcra);
        }
    }
    limiter_unlock(limiter);
    if (!made) {
        limit_set_unref(limits);
        return error_no_memory(error);
    }
    return WEIR_OK;
}

static weir_status limiter_new(weir_limiter **limiter, const char *text, uint32_t tasks,
                               const struct limit_sharing *sharing, weir_error *error)
{
    *limiter = NULL;
    weir_limiter *made = malloc(sizeof *made);
    if (!made) {
        return error_no_memory(error);
    }
    *made = (weir_limiter){
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .opening = PTHREAD_MUTEX_INITIALIZER,
        .latest = INT64_MIN,
        .references = 1,
        .tasks = tasks,
        .client = {.lock = &made->lock,
                   .answered = on_answer,
                   .outage_changed = on_outage,
                   .tick = on_tick},
    };
    weir_status status = limit_set_parse(text, &made->first_limits, error);
    if (status == WEIR_OK) {
        status = begin(made, sharing, error);
    }
    if (status != WEIR_OK) {
        weir_limiter_unref(made);
        return status;
    }
    *limiter = made;
    return WEIR_OK;
}

weir_status limiter_open(weir_limiter **limiter, const struct settings *settings, weir_error *error)
{
    struct limit_sharing sharing = limit_sharing_of(settings, false);
    const char *text = settings->rate ? settings->rate : "unlimited";
    return limiter_new(limiter, text, MAX(settings->tasks, 1), &sharing, error);
}

/* The last process may have spent a burst that is not worth storing just before it ended. */
static void empty_unstored_buckets(weir_limiter *limiter)
{
    for (size_t tag = 0; tag < limiter->tag_count; tag++) {
        LIST_EACH (budget, &limiter->tags[tag].all, struct budget, link) {
            if (!budget->policy.stored && budget->gcra.count > 0) {
                budget->bucket.level = MIN(budget->bucket.level, 0);
            }
        }
    }
}

weir_status limiter_use_store(weir_limiter *limiter, const struct settings *settings, bool is_own,
                              weir_error *error)
{
    struct limit_sharing sharing = limit_sharing_of(settings, true);
    if (!is_own) {
        sharing.logger = (struct logger){0};
    }
    pthread_mutex_lock(&limiter->lock);
    bool wanted = sharing.store && !sharing.is_limit_store && !limiter->sharing.store;
    bool needed = wanted && limit_sharing_is_needed(&sharing, limiter->limits);
    unsigned probes = limit_sharing_probes(&sharing, limiter->limits);
    pthread_mutex_unlock(&limiter->lock);
    weir_status status = needed ? open_sync(limiter, &sharing, probes, error) : WEIR_OK;
    if (!wanted || status != WEIR_OK) {
        return status;
    }
    weir_time now = limiter_lock(limiter, clock_now());
    /* A limit that another thread has set meanwhile may need the sync, too. */
    if (!limiter->sharing.store &&
        (limiter->sync || !limit_sharing_is_needed(&sharing, limiter->limits))) {
        if (limit_sharing_copy(&limiter->sharing, &sharing, &limiter->arena)) {
            limiter->declared = false;
            set_remotes(limiter, false);
            limiter_apply(limiter, now);
            empty_unstored_buckets(limiter);
        } else {
            status = error_no_memory(error);
        }
    }
    limiter_unlock(limiter);
    return status;
}

weir_status weir_limiter_new(weir_limiter **limiter, const char *limit, weir_error *error)
{
    return limiter_new(limiter, limit, 1, &(struct limit_sharing){0}, error);
}

weir_status weir_limiter_new_shared(weir_limiter **limiter, const char *limit, const char *store,
                                    const char *name, weir_error *error)
{
    *limiter = NULL;
    if (!limit || !store) {
        return error_set(error, WEIR_INVALID, "a shared limiter needs a limit and a store");
    }
    struct limit_sharing sharing = {.store = store, .name = name, .is_limit_store = true};
    weir_status status = limiter_new(limiter, limit, 1, &sharing, error);
    if (status == WEIR_OK) {
        limiter_lock(*limiter, clock_now());
        limiter_declare(*limiter);
        limit_sync_flush((*limiter)->sync);
        limiter_unlock(*limiter);
    }
    return status;
}

weir_limiter *weir_limiter_ref(weir_limiter *limiter)
{
    atomic_fetch_add(&limiter->references, 1);
    return limiter;
}

void weir_limiter_unref(weir_limiter *limiter)
{
    if (!limiter || atomic_fetch_sub(&limiter->references, 1) > 1) {
        return;
    }
    limit_sync_close(limiter->sync);
    for (size_t i = 0; i < limiter->tag_count; i++) {
        tag_free(&limiter->tags[i]);
    }
    pthread_mutex_destroy(&limiter->lock);
    pthread_mutex_destroy(&limiter->opening);
    limit_set_unref(limiter->limits);
    limit_set_unref(limiter->first_limits);
    arena_free(&limiter->arena);
    free(limiter->tags);
    free(limiter);
}

weir_status weir_limiter_init(weir_limiter *limiter, uint32_t tasks, weir_error *error)
{
    if (tasks == 0) {
        return error_set(error, WEIR_INVALID, "a rate cannot be divided among 0 tasks");
    }
    weir_time now = limiter_lock(limiter, clock_now());
    limiter->tasks = tasks;
    set_remotes(limiter, true);
    limiter_apply(limiter, now);
    limiter_unlock(limiter);
    return WEIR_OK;
}

const char *weir_limiter_tag(const weir_limiter *limiter, size_t index)
{
    return index < limiter->tag_count ? limiter->names[index] : NULL;
}

weir_status weir_limiter_set(weir_limiter *limiter, const char *limit, weir_error *error)
{
    struct limit_set *limits;
    weir_status status = limit_set_parse_like(limit, limiter->first_limits, &limits, error);
    if (status != WEIR_OK) {
        return status;
    }
    weir_time now = limiter_lock(limiter, clock_now());
    if (!limiter->sync && limit_sharing_is_needed(&limiter->sharing, limits)) {
        limiter_unlock(limiter); /* `sharing` changes no more once it has a store */
        status = open_sync(limiter, &limiter->sharing, PROBE_NOTHING, error);
        now = limiter_lock(limiter, clock_now());
    }
    if (status == WEIR_OK && !replace_limits(limiter, limits, now)) {
        status = error_no_memory(error);
    }
    if (status == WEIR_OK) {
        limiter->declared = false;
        limiter_declare(limiter);
    } else {
        limit_set_unref(limits);
    }
    limiter_unlock(limiter);
    return status;
}

size_t weir_limiter_text(weir_limiter *limiter, char *text, size_t capacity)
{
    pthread_mutex_lock(&limiter->lock);
    size_t length = (size_t)snprintf(text, capacity, "%s", limiter->limits->text);
    pthread_mutex_unlock(&limiter->lock);
    return length;
}

void weir_limiter_close(weir_limiter *limiter)
{
    weir_time now = limiter_lock(limiter, clock_now());
    limiter->closed = true;
    limiter_apply(limiter, now); /* wakes each queue's head, who wakes the next on leaving */
    limiter_unlock(limiter);
}
