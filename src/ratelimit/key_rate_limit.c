/* The limits of `key-rate`: a key gets the credits of all of them at once, or of none. */
#include <stdatomic.h>
#include <stdlib.h>

#include "base/error.h"
#include "io/clock.h"
#include "io/loop.h"
#include "ratelimit/key_limit.h"
#include "ratelimit/limit_sync.h"
#include "ratelimit/limiter.h"

#define MAX_REFUSAL WEIR_SECONDS(1)

struct key_limiter {
    struct key_rate_limit rate_limit;
    struct loop *loop;
    uint64_t seed; /* unknown to whoever chooses the keys */
    uint32_t tasks;
    struct limit_sharing sharing;
    struct arena arena;
    struct limit_sync_client client;
    atomic_bool changed;
    pthread_mutex_t changing; /* taken before the lock */

    /* Under the lock. */
    pthread_mutex_t lock;
    struct limit_sync *sync;    /* NULL until a limit is stored */
    struct limit_set *wanted;   /* as last set */
    struct limit_set *in_force; /* as of the last refresh */
    struct list all;            /* a key_limit for each name that there has been */
    bool is_starting;
    size_t count;
    struct key_limit *limits[LIMIT_MAX_JOINED];
};

static struct key_limiter *lock_keys(struct key_rate_limit *rate_limit)
{
    struct key_limiter *keys = CONTAINER_OF(rate_limit, struct key_limiter, rate_limit);
    pthread_mutex_lock(&keys->lock);
    return keys;
}

static struct hashed_key hashed(const struct key_limiter *keys, weir_bytes key)
{
    return (struct hashed_key){key, bytes_hash(key, keys->seed)};
}

static struct key_limit *find_limit(const struct key_limiter *keys, const char *name)
{
    LIST_EACH (limit, &keys->all, struct key_limit, link) {
        if (strcmp(limit->name, name) == 0) {
            return limit;
        }
    }
    return NULL;
}

static void put_into_effect(struct key_limiter *keys, struct key_limit *limit, struct rate rate,
                            weir_time now)
{
    struct limit_policy policy =
        limit_policy_of(&keys->sharing, rate, limit_sync_is_down(keys->sync));
    limit->kind = remote_kind_of(&keys->sharing, rate);
    limit->sync = keys->sync;
    key_limit_change(limit, rate, policy, keys->tasks, now);
    if (keys->is_starting && keys->sharing.store && limit->kind == REMOTE_LEVEL && rate.count > 0) {
        limit->restores_until = time_after(now, rate_fill_time(rate));
    } else if (!policy.stored) {
        limit->restores_until = 0;
    }
}

/* Takes up what another thread has changed. */
static bool refresh(struct key_rate_limit *rate_limit, weir_time now)
{
    struct key_limiter *keys = CONTAINER_OF(rate_limit, struct key_limiter, rate_limit);
    if (!atomic_load_explicit(&keys->changed, memory_order_relaxed)) {
        return false;
    }
    pthread_mutex_lock(&keys->lock);
    keys->changed = false;
    const struct tag_limits *wanted = keys->wanted->tags;
    for (size_t i = 0; i < keys->count; i++) {
        struct key_limit *limit = keys->limits[i];
        if (!limit->rate.quota && limit_find(wanted, limit->name) == wanted->count) {
            put_into_effect(keys, limit, (struct rate){0}, now);
        }
    }
    for (keys->count = 0; keys->count < wanted->count; keys->count++) {
        const struct limit *limit = &wanted->items[keys->count];
        keys->limits[keys->count] = find_limit(keys, limit->name);
        put_into_effect(keys, keys->limits[keys->count], limit->rate, now);
    }
    bool replaced = keys->in_force != keys->wanted;
    if (replaced) {
        limit_set_unref(keys->in_force);
        rate_limit->limits = keys->in_force = limit_set_ref(keys->wanted);
        rate_limit->binding = (struct binding_limit){0};
    }
    keys->is_starting = false;
    pthread_mutex_unlock(&keys->lock);
    return replaced;
}

/* When the key can have all the costs, by one of the two questions that a limit answers. */
static weir_time
ask_all(struct key_limiter *keys, struct hashed_key key, const uint64_t *costs,
        weir_time (*ask)(struct key_limit *, struct hashed_key, uint64_t, weir_time), weir_time now)
{
    weir_time latest = now;
    for (size_t i = 0; i < keys->count; i++) {
        struct key_limit *limit = keys->limits[i];
        weir_time due = ask(limit, key, costs[i], now);
        if (due > latest) {
            latest = due;
            keys->rate_limit.binding =
                (struct binding_limit){.limit = &keys->in_force->tags->items[i],
                                       .rate = limit->rate,
                                       .used = limit->used,
                                       .due = due};
        }
    }
    return latest;
}

static bool allows(struct key_rate_limit *rate_limit, weir_bytes bytes, const struct charge *charge,
                   weir_time now, weir_time *retry_at)
{
    struct key_limiter *keys = lock_keys(rate_limit);
    struct hashed_key key = hashed(keys, bytes);
    for (size_t i = 0; i < keys->count; i++) {
        if (charge->estimates & 1U << i) {
            key_limit_note_estimate(keys->limits[i], charge->costs[i]);
        }
    }
    weir_time due = ask_all(keys, key, charge->costs, key_limit_own_due, now);
    if (due == now && keys->sync) {
        due = ask_all(keys, key, charge->costs, key_limit_request, now);
    }
    pthread_mutex_unlock(&keys->lock);
    if (due > now) {
        *retry_at = MIN(*retry_at, MIN(due, now + MAX_REFUSAL));
    }
    return due == now;
}

static void take(struct key_rate_limit *rate_limit, weir_bytes bytes, const struct charge *charge,
                 weir_time now)
{
    struct key_limiter *keys = lock_keys(rate_limit);
    struct hashed_key key = hashed(keys, bytes);
    for (size_t i = 0; i < keys->count; i++) {
        key_limit_take(keys->limits[i], key, charge->costs[i], now);
        if (rate_limit->binding.limit == &keys->in_force->tags->items[i]) {
            rate_limit->binding.used = keys->limits[i]->used;
        }
    }
    pthread_mutex_unlock(&keys->lock);
}

static void settle(struct key_rate_limit *rate_limit, weir_bytes key, struct correction correction,
                   weir_time now)
{
    struct key_limiter *keys = lock_keys(rate_limit);
    struct key_limit *limit = find_limit(keys, correction.name);
    if (limit) {
        key_limit_settle(limit, hashed(keys, key), correction, now);
    }
    pthread_mutex_unlock(&keys->lock);
}

static void bounds(struct key_rate_limit *rate_limit, weir_bytes key, weir_time now,
                   struct cost_bound *bounds)
{
    struct key_limiter *keys = lock_keys(rate_limit);
    for (size_t i = 0; i < keys->count; i++) {
        bounds[i] = key_limit_bound(keys->limits[i], hashed(keys, key), now);
    }
    pthread_mutex_unlock(&keys->lock);
}

static void set_pause(struct key_rate_limit *rate_limit, weir_bytes key, weir_time now,
                      weir_time until)
{
    struct key_limiter *keys = lock_keys(rate_limit);
    for (size_t i = 0; i < keys->count; i++) {
        key_limit_pause(keys->limits[i], hashed(keys, key), keys->sharing.is_limit_store, now,
                        until);
    }
    pthread_mutex_unlock(&keys->lock);
}

static void pause_key(struct key_rate_limit *rate_limit, weir_bytes key, weir_time now,
                      weir_time until)
{
    set_pause(rate_limit, key, now, MAX(until, 1));
}

static void resume(struct key_rate_limit *rate_limit, weir_bytes key, weir_time now)
{
    set_pause(rate_limit, key, now, 0);
}

static void note_change(struct key_limiter *keys)
{
    keys->changed = true;
    if (keys->loop) {
        loop_wake(keys->loop);
    }
}

static void on_outage(struct limit_sync_client *client, weir_time now)
{
    (void)now;
    note_change(CONTAINER_OF(client, struct key_limiter, client));
}

static void on_tick(struct limit_sync_client *client, bool closing, weir_time now)
{
    struct key_limiter *keys = CONTAINER_OF(client, struct key_limiter, client);
    LIST_EACH (limit, &keys->all, struct key_limit, link) {
        key_states_tick(&limit->states, keys->sync, closing, now);
    }
}

/* Under the lock, so that the next refresh cannot fail. False without memory. */
static bool prepare(struct key_limiter *keys, const struct tag_limits *wanted)
{
    for (size_t i = 0; i < wanted->count; i++) {
        if (find_limit(keys, wanted->items[i].name)) {
            continue;
        }
        struct key_limit *limit = key_limit_new(wanted->items[i].name);
        if (!limit) {
            return false;
        }
        for (size_t old = 0; old < keys->count; old++) {
            struct key_limit *other = keys->limits[old];
            if (limit_quotas_count_alike(other->name, limit->name) &&
                (!limit->predecessor || other->rate.period > limit->predecessor->rate.period)) {
                limit->predecessor = other;
            }
        }
        list_append(&keys->all, &limit->link);
    }
    return true;
}

/* Takes its own reference. Only the start probes the store. */
static weir_status change(struct key_limiter *keys, struct limit_set *limits, bool probes,
                          weir_error *error)
{
    struct limit_sync *sync = keys->sync;
    weir_status status = WEIR_OK;
    if (!sync && limit_sharing_is_needed(&keys->sharing, limits)) {
        status = limit_sync_open(&sync, &keys->sharing, &keys->client,
                                 probes ? limit_sharing_probes(&keys->sharing, limits) : 0, error);
    }
    pthread_mutex_lock(&keys->lock);
    keys->sync = sync;
    if (status == WEIR_OK && !prepare(keys, limits->tags)) {
        status = error_no_memory(error);
    }
    if (status == WEIR_OK) {
        limit_set_ref(limits);
        limit_set_unref(keys->wanted);
        keys->wanted = limits;
        note_change(keys);
    }
    pthread_mutex_unlock(&keys->lock);
    return status;
}

static weir_status set_text(struct key_limiter *keys, const char *text, bool probes,
                            weir_error *error)
{
    struct limit_set *limits;
    weir_status status = limit_set_parse(text ? text : "unlimited", &limits, error);
    if (status == WEIR_OK && limits->tagged) {
        status =
            error_set(error, WEIR_INVALID, "a limit for each key has no tags; write it as 5/s");
    }
    if (status == WEIR_OK) {
        pthread_mutex_lock(&keys->changing);
        status = change(keys, limits, probes, error);
        pthread_mutex_unlock(&keys->changing);
    }
    limit_set_unref(limits);
    return status;
}

weir_status key_rate_limit_set(struct key_rate_limit *rate_limit, const char *limit,
                               weir_error *error)
{
    return set_text(CONTAINER_OF(rate_limit, struct key_limiter, rate_limit), limit, false, error);
}

weir_status key_rate_limit_use_store(struct key_rate_limit *rate_limit,
                                     const struct settings *settings, weir_error *error)
{
    struct key_limiter *keys = CONTAINER_OF(rate_limit, struct key_limiter, rate_limit);
    struct limit_sharing sharing = limit_sharing_of(settings, true);
    if (keys->sharing.store) {
        return WEIR_OK;
    }
    return limit_sharing_copy(&keys->sharing, &sharing, &keys->arena)
               ? change(keys, keys->wanted, true, error)
               : error_no_memory(error);
}

weir_status key_rate_limit_open(struct key_rate_limit **rate_limit, const struct settings *settings,
                                struct loop *loop, weir_error *error)
{
    static const struct key_rate_limit_ops ops = {.refresh = refresh,
                                                  .allows = allows,
                                                  .take = take,
                                                  .settle = settle,
                                                  .bounds = bounds,
                                                  .pause = pause_key,
                                                  .resume = resume};
    *rate_limit = NULL;
    struct key_limiter *keys = malloc(sizeof *keys);
    if (!keys) {
        return error_no_memory(error);
    }
    *keys = (struct key_limiter){
        .rate_limit = {.ops = &ops},
        .loop = loop,
        .seed = loop ? (uint64_t)clock_now() ^ (uintptr_t)keys : 0,
        .tasks = MAX(settings->tasks, 1),
        .client = {.lock = &keys->lock,
                   .has_keys = true,
                   .outage_changed = on_outage,
                   .tick = on_tick},
        .changing = PTHREAD_MUTEX_INITIALIZER,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .is_starting = true,
    };
    struct limit_sharing sharing = limit_sharing_of(settings, false);
    weir_status status = limit_sharing_copy(&keys->sharing, &sharing, &keys->arena)
                             ? set_text(keys, settings->key_rate, true, error)
                             : error_no_memory(error);
    if (status != WEIR_OK) {
        key_rate_limit_close(&keys->rate_limit);
        return status;
    }
    *rate_limit = &keys->rate_limit;
    return WEIR_OK;
}

void key_rate_limit_close(struct key_rate_limit *rate_limit)
{
    if (!rate_limit) {
        return;
    }
    struct key_limiter *keys = CONTAINER_OF(rate_limit, struct key_limiter, rate_limit);
    limit_sync_close(keys->sync);
    LIST_EACH (limit, &keys->all, struct key_limit, link) {
        key_limit_free(limit);
    }
    limit_set_unref(keys->wanted);
    limit_set_unref(keys->in_force);
    arena_free(&keys->arena);
    pthread_mutex_destroy(&keys->changing);
    pthread_mutex_destroy(&keys->lock);
    free(keys);
}
