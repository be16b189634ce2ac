/* What commands do to a Retry-After that a limit store keeps for a fleet. */
#include <stdlib.h>

#include "base/error.h"
#include "io/clock.h"
#include "ratelimit/limit_sync.h"
#include "ratelimit/limiter.h"

#define MAX_REMOTES ((size_t)LIMIT_MAX_TAGS * LIMIT_MAX_JOINED + 1)

struct visit {
    struct limit_sharing sharing;
    weir_bytes key;
    struct arena arena;
    struct remote *remotes[MAX_REMOTES];
    size_t count;
};

static void ignore_outage(struct limit_sync_client *client, weir_time now)
{
    (void)client;
    (void)now;
}

static void ignore_tick(struct limit_sync_client *client, bool closing, weir_time now)
{
    (void)client;
    (void)closing;
    (void)now;
}

/* Where there is no such rate yet, it leaves one that any other replaces. False without memory. */
static bool add_remote(struct visit *visit, const char *tag, const char *name, struct rate rate)
{
    enum remote_kind kind = remote_kind_of(&visit->sharing, rate);
    struct buffer text = {0};
    if (visit->key.size > 0) {
        bucket_of_key(&text, visit->key, name, kind);
    } else {
        bucket_of_tag(&text, tag, name, kind);
    }
    const char *bucket = text.failed ? NULL : arena_copy(&visit->arena, buffer_bytes(&text)).data;
    struct remote *remote = bucket ? malloc(sizeof *remote) : NULL;
    buffer_free(&text);
    if (remote) {
        *remote =
            (struct remote){.bucket = bucket,
                            .kind = kind,
                            .rate = rate,
                            .params = {.rate = 1, .burst = NO_CEILING, .stamp = STAMP_OF_LOOK}};
        visit->remotes[visit->count++] = remote;
    }
    return remote != NULL;
}

/* The plain rate is among them, whatever the settings say. */
static weir_status add_remotes(struct visit *visit, const char *text, weir_error *error)
{
    struct limit_set *limits;
    weir_status status = limit_set_parse(text ? text : "unlimited", &limits, error);
    if (status != WEIR_OK) {
        return status;
    }
    bool added = add_remote(visit, NULL, "", (struct rate){0});
    for (const struct tag_limits *tag = limits->tags; tag < limits->tags + limits->tag_count;
         tag++) {
        for (size_t i = 0; added && i < tag->count; i++) {
            if (tag->tag || *tag->items[i].name) {
                added = add_remote(visit, tag->tag, tag->items[i].name, tag->items[i].rate);
            }
        }
    }
    limit_set_unref(limits);
    return added ? WEIR_OK : error_no_memory(error);
}

static weir_status call_store(struct visit *visit, bool lifts, weir_error *error)
{
    pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    struct limit_sync_client client = {
        .lock = &lock, .outage_changed = ignore_outage, .tick = ignore_tick};
    struct limit_sync *sync;
    weir_status status = limit_sync_open(&sync, &visit->sharing, &client, PROBE_RATES, error);
    if (status == WEIR_OK) {
        pthread_mutex_lock(&lock);
        for (size_t i = 0; i < visit->count; i++) {
            visit->remotes[i]->ends_pause = lifts;
            limit_sync_post(sync, visit->remotes[i]);
        }
        limit_sync_flush(sync);
        status = limit_sync_is_down(sync) ? limit_sync_error(sync, error) : WEIR_OK;
        pthread_mutex_unlock(&lock);
        limit_sync_close(sync);
    }
    pthread_mutex_destroy(&lock);
    return status;
}

static weir_status visit_store(const struct settings *settings, weir_bytes key, bool lifts,
                               weir_duration *left, weir_error *error)
{
    struct visit visit = {.sharing = limit_sharing_of(settings, false), .key = key};
    visit.sharing.logger = (struct logger){0};
    *left = 0;
    if (!visit.sharing.store) {
        return WEIR_OK;
    }
    weir_status status = add_remotes(&visit, key.size ? settings->key_rate : settings->rate, error);
    if (status == WEIR_OK) {
        status = call_store(&visit, lifts, error);
    }
    weir_time now = clock_now();
    for (size_t i = 0; i < visit.count; i++) {
        *left = MAX(*left, visit.remotes[i]->paused_until - now);
        remote_free(visit.remotes[i]);
        free(visit.remotes[i]);
    }
    arena_free(&visit.arena);
    return status;
}

weir_status limit_pause_read(const struct settings *settings, weir_duration *left,
                             weir_error *error)
{
    return visit_store(settings, (weir_bytes){0}, false, left, error);
}

weir_status limit_pause_lift(const struct settings *settings, weir_bytes key, weir_error *error)
{
    weir_duration left;
    return visit_store(settings, key, true, &left, error);
}
