#include "client/credential_cache.h"

#include <assert.h>
#include <stdlib.h>

#include "base/error.h"
#include "base/random.h"
#include "base/units.h"
#include "io/clock.h"
#include "io/workers.h"

#define RENEW_AHEAD WEIR_SECONDS(225)
#define LAST_USE_AHEAD WEIR_SECONDS(10)

static const struct backoff retries = {.first = WEIR_SECONDS(1), .max = WEIR_SECONDS(60)};

struct credential_cache {
    struct loop *loop;
    const struct logger *logger;
    const struct credential_provider *provider;
    void *client;

    weir_time usable_until;
    uv_timer_t timer; /* for the next refresh */
    uint32_t failures;
    uint64_t random;

    struct workers *workers; /* started when first needed */
    struct task task;
    bool fetching;
    atomic_bool closing;

    /* The worker's, while it fetches. */
    weir_time fetch_began;
    weir_status status;
    weir_error error;
};

struct credential_life credential_life_of_token(weir_duration life)
{
    if (life == WEIR_FOREVER) {
        return (struct credential_life){WEIR_FOREVER, WEIR_FOREVER};
    }
    return (struct credential_life){
        .fresh_for = life - MIN(RENEW_AHEAD, life / 2),
        .usable_for = life - MIN(LAST_USE_AHEAD, life / 4),
    };
}

static void on_timer(uv_timer_t *timer)
{
    credential_cache_refresh(CONTAINER_OF(timer, struct credential_cache, timer));
}

static void refresh_at(struct credential_cache *cache, weir_time time)
{
    uv_timer_stop(&cache->timer);
    if (time != NEVER) {
        weir_duration wait = time - clock_now();
        uv_update_time(cache->timer.loop);
        uv_timer_start(&cache->timer, on_timer, (uint64_t)MAX(wait / WEIR_MILLIS(1), 1), 0);
    }
}

static void fetch(struct task *task)
{
    struct credential_cache *cache = CONTAINER_OF(task, struct credential_cache, task);
    cache->fetch_began = clock_now();
    cache->status = cache->provider->fetch(cache->client, &cache->closing, &cache->error);
}

static void adopt(struct credential_cache *cache)
{
    struct credential_life life = cache->provider->adopt(cache->client);
    assert(life.fresh_for > 0 && life.fresh_for <= life.usable_for);
    cache->failures = 0;
    cache->usable_until = time_after(cache->fetch_began, life.usable_for);
    refresh_at(cache, time_after(cache->fetch_began, life.fresh_for));
}

static void retry_later(struct credential_cache *cache)
{
    weir_duration wait = backoff_delay(retries, ++cache->failures, &cache->random);
    log_warning(cache->logger, "cannot refresh %s; using the old ones, and trying again in %s: %s",
                cache->provider->name, duration_text(wait).text, cache->error.message);
    refresh_at(cache, clock_now() + wait);
}

/* Without usable credentials a failure reaches the calls, and the next call asks again. */
static void on_fetched(struct task *task)
{
    struct credential_cache *cache = CONTAINER_OF(task, struct credential_cache, task);
    cache->fetching = false;
    if (atomic_load(&cache->closing)) {
        return;
    }
    if (cache->status == WEIR_OK) {
        adopt(cache);
        cache->provider->refreshed(cache->client, NULL);
        return;
    }
    if (credential_cache_is_usable(cache)) {
        retry_later(cache);
    }
    weir_error failure = cache->error; /* `refreshed` may start another fetch */
    cache->provider->refreshed(cache->client, &failure);
}

void credential_cache_refresh(struct credential_cache *cache)
{
    if (cache->fetching) {
        return;
    }
    if (!cache->workers) {
        cache->status = workers_new(&cache->workers, cache->loop, 1, &cache->error);
    }
    if (!cache->workers) {
        on_fetched(&cache->task);
        return;
    }
    cache->fetching = true;
    workers_submit(cache->workers, &cache->task);
}

weir_status credential_cache_load(struct credential_cache *cache, weir_error *error)
{
    assert(!cache->fetching);
    fetch(&cache->task);
    if (cache->status != WEIR_OK) {
        return error_copy(error, &cache->error);
    }
    adopt(cache);
    return WEIR_OK;
}

bool credential_cache_is_usable(const struct credential_cache *cache)
{
    return clock_now() < cache->usable_until;
}

void credential_cache_invalidate(struct credential_cache *cache)
{
    cache->usable_until = 0;
}

struct credential_cache *credential_cache_new(struct loop *loop, const struct logger *logger,
                                              const struct credential_provider *provider,
                                              void *client)
{
    struct credential_cache *cache = malloc(sizeof *cache);
    if (!cache) {
        return NULL;
    }
    *cache = (struct credential_cache){
        .loop = loop,
        .logger = logger,
        .provider = provider,
        .client = client,
        .random = (uint64_t)clock_now(),
        .task = {.run = fetch, .done = on_fetched},
    };
    uv_timer_init(&loop->uv, &cache->timer);
    return cache;
}

static void on_closed(uv_handle_t *timer)
{
    free(CONTAINER_OF(timer, struct credential_cache, timer));
}

void credential_cache_free(struct credential_cache *cache)
{
    if (cache) {
        atomic_store(&cache->closing, true);
        workers_free(cache->workers);
        uv_close((uv_handle_t *)&cache->timer, on_closed);
    }
}
