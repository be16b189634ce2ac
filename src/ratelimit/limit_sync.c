#include "ratelimit/limit_sync.h"

#include <assert.h>
#include <locale.h>
#include <math.h>
#include <stdlib.h>

#include "base/error.h"
#include "io/thread.h"

#define MAX_NAME 500
#define TICK WEIR_SECONDS(1)
#define SWEEP_PERIOD WEIR_SECONDS(3)
#define NO_CEILING 1e30

static const struct backoff reconnection = {.first = WEIR_MILLIS(50), .max = WEIR_SECONDS(1)};

struct limit_sync {
    /* Fixed once it is open. */
    struct limit_sync_client *client;
    const struct limit_store_kind *kind;
    struct limit_store_name store;
    char *address, *name;
    struct logger logger;
    enum limit_outage outage;
    locale_t locale;
    pthread_t thread;

    /* The thread's own. */
    void *connection;
    uint32_t connections;
    bool has_reserved;
    uint32_t failures; /* in a row */
    uint64_t random;
    weir_time retry_at, tick_at, sweep_at;
    weir_error error;
    const char *changed_bucket; /* a tag's bucket whose new rate is yet to be logged */
    double new_rate;

    /* Under the client's lock. */
    pthread_cond_t woken, progressed;
    struct list posted;
    bool opened, busy, down, closing;
};

struct round_trip {
    weir_duration took;
    size_t count;
    struct remote_bucket *remotes[LIMIT_STORE_MAX_BATCH];
    struct reserve_call calls[LIMIT_STORE_MAX_BATCH];
};

struct limit_sharing limit_sharing_of(const struct settings *settings)
{
    return (struct limit_sharing){
        .store = settings->limit_store,
        .name = settings->limit_name ? settings->limit_name : settings->name,
        .outage = settings->limit_outage,
        .logger = settings->logger,
    };
}

enum limit_source limit_sync_source(const struct limit_sync *sync)
{
    if (!sync->down || sync->outage == LIMIT_OUTAGE_PAUSE) {
        return LIMIT_FROM_STORE;
    }
    return sync->outage == LIMIT_OUTAGE_SHARE ? LIMIT_OWN_SHARE : LIMIT_WHOLE_RATE;
}

bool limit_sync_is_down(const struct limit_sync *sync)
{
    return sync->down;
}

void limit_sync_post(struct limit_sync *sync, struct remote_bucket *remote)
{
    assert(remote->bucket);
    if (!remote->link.list) {
        list_append(&sync->posted, &remote->link);
        pthread_cond_signal(&sync->woken);
    }
}

void limit_sync_declare(struct limit_sync *sync, struct remote_bucket *remote,
                        const struct gcra *gcra)
{
    remote->params = (struct bucket_params){.rate = gcra_rate(gcra), .burst = gcra_burst(gcra)};
    remote->declared = true;
    limit_sync_post(sync, remote);
}

bool limit_sync_pause(struct limit_sync *sync, struct remote_bucket *remote, weir_time until)
{
    if (until <= remote->paused_until) {
        return false;
    }
    remote->paused_until = until;
    limit_sync_post(sync, remote);
    return true;
}

void limit_sync_flush(struct limit_sync *sync)
{
    while ((sync->posted.first || sync->busy) && !sync->down) {
        thread_wait(&sync->progressed, sync->client->lock, NEVER);
    }
}

static void disconnect(struct limit_sync *sync)
{
    if (sync->connection) {
        sync->kind->close(sync->connection);
        sync->connection = NULL;
    }
    sync->connections++;
}

static bool is_sound(const struct reserve_call *call)
{
    const struct bucket_params *params = &call->answer.params;
    return isfinite(params->rate + params->burst + call->answer.level) && params->rate >= 0;
}

/* Connects if need be. After a failure `error` has the cause, and the caller disconnects. */
static weir_status call_store(struct limit_sync *sync, struct round_trip *trip)
{
    weir_error *error = &sync->error;
    if (!sync->connection) {
        weir_status status = sync->kind->connect(&sync->connection, sync->address, error);
        if (status != WEIR_OK) {
            return status;
        }
    }
    weir_time sent = clock_now();
    weir_status status =
        sync->kind->reserve(sync->connection, sync->name, trip->calls, trip->count, error);
    trip->took = clock_now() - sent;
    for (size_t i = 0; status == WEIR_OK && i < trip->count; i++) {
        if (!is_sound(&trip->calls[i])) {
            return error_set(error, WEIR_INVALID, "the stored limit %s is damaged; delete it",
                             sync->name);
        }
    }
    return status;
}

static struct reserve_call call_for(const struct limit_sync *sync, struct remote_bucket *remote,
                                    weir_time now)
{
    struct reserve_call call = {.bucket = remote->bucket,
                                .params = remote->params,
                                .credits = remote->reservation.requested,
                                .ceiling = NO_CEILING};
    if (remote->connection != 0 && remote->connection != sync->connections) {
        call.ceiling =
            remote->level + to_seconds(MAX(now - remote->level_at, 0)) * remote->params.rate;
    }
    if (remote->paused_until > now) {
        call.pause = MIN(remote->paused_until - now, RATE_MAX) / 1000;
    }
    assert(!remote->in_flight);
    remote->declared = false;
    remote->in_flight = true;
    return call;
}

static void apply_answer(struct limit_sync *sync, struct remote_bucket *remote,
                         const struct reserve_call *call, weir_duration round_trip, weir_time now)
{
    const struct bucket_params *params = &call->answer.params;
    bool outdated = call->params.stamp != 0 && call->params.stamp != params->stamp;
    bool new_params = outdated && !remote->declared;
    weir_duration pause = MIN(MAX(call->answer.pause, 0), RATE_MAX / 1000) * 1000;
    if (new_params && params->rate != remote->params.rate) {
        sync->changed_bucket = remote->bucket;
        sync->new_rate = params->rate;
    }
    if (!remote->declared) {
        remote->params = *params;
    }
    remote->level = call->answer.level;
    remote->level_at = now + pause;
    remote->connection = sync->connections;
    if (pause > 0) {
        remote->reservation.not_before = now + pause;
    }
    if (call->credits > 0 && (outdated || params->rate == 0)) {
        remote->reservation.requested = 0;
    } else if (call->credits > 0) {
        struct grant grant = {
            .level = call->answer.level,
            .rate = params->rate,
            .pause = pause,
            .round_trip = round_trip,
        };
        reservation_receive(&remote->reservation, grant, now);
    }
    if (sync->client->answered) {
        sync->client->answered(sync->client, remote, new_params, now);
    }
}

static void report(const struct limit_sync *sync, bool down)
{
    static const char *const meanwhile[] = {
        [LIMIT_OUTAGE_PAUSE] = "nothing starts",
        [LIMIT_OUTAGE_SHARE] = "this process keeps to its share of the rate",
        [LIMIT_OUTAGE_FULL] = "this process uses the whole rate",
    };
    if (down) {
        log_warning(&sync->logger, "limit store %s: %s; until it is back, %s (limit-outage)",
                    sync->store.text, sync->error.message, meanwhile[sync->outage]);
    } else {
        log_info(&sync->logger, "limit store %s is back", sync->store.text);
    }
}

static void send_posted(struct limit_sync *sync, weir_time now)
{
    struct round_trip trip = {0};
    for (; sync->posted.first && trip.count < LIMIT_STORE_MAX_BATCH; trip.count++) {
        trip.remotes[trip.count] = LIST_SHIFT(&sync->posted, struct remote_bucket, link);
        trip.calls[trip.count] = call_for(sync, trip.remotes[trip.count], now);
    }
    sync->busy = true;
    sync->has_reserved = true;
    bool was_down = sync->down;
    pthread_mutex_unlock(sync->client->lock);

    bool ok = call_store(sync, &trip) == WEIR_OK;
    if (ok) {
        sync->failures = 0;
    } else {
        disconnect(sync);
        sync->failures++;
    }
    /* One failure may be no more than a connection that has gone stale. */
    bool down = sync->failures > 1;
    if (down != was_down) {
        report(sync, down);
    }

    pthread_mutex_lock(sync->client->lock);
    now = clock_now();
    sync->busy = false;
    sync->down = down;
    if (down != was_down) {
        sync->client->outage_changed(sync->client, now);
    }
    for (size_t i = 0; i < trip.count; i++) {
        trip.remotes[i]->in_flight = false;
        if (ok) {
            apply_answer(sync, trip.remotes[i], &trip.calls[i], trip.took, now);
        } else {
            limit_sync_post(sync, trip.remotes[i]);
        }
    }
    sync->retry_at =
        down ? now + backoff_delay(reconnection, sync->failures - 1, &sync->random) : 0;
    pthread_cond_broadcast(&sync->progressed);
}

static void tick(struct limit_sync *sync, weir_time now)
{
    sync->tick_at = now + TICK;
    sync->client->tick(sync->client, now);
    if (sync->client->has_keys && sync->has_reserved && sync->kind->sweep && sync->connection &&
        now >= sync->sweep_at) {
        sync->sweep_at = now + SWEEP_PERIOD;
        pthread_mutex_unlock(sync->client->lock);
        if (sync->kind->sweep(sync->connection, &sync->error) != WEIR_OK) {
            disconnect(sync);
        }
        pthread_mutex_lock(sync->client->lock);
    }
}

static void log_new_rate(struct limit_sync *sync)
{
    const char *tag = strchr(sync->changed_bucket, ':');
    sync->changed_bucket = NULL;
    pthread_mutex_unlock(sync->client->lock);
    log_info(&sync->logger, "another process has set the limit to %s%s%g/s", tag ? tag + 1 : "",
             tag ? "=" : "", sync->new_rate);
    pthread_mutex_lock(sync->client->lock);
}

static void serve(struct limit_sync *sync)
{
    while (!sync->closing || (sync->posted.first && sync->connection)) {
        weir_time now = clock_now();
        weir_time next_send = sync->posted.first ? sync->retry_at : NEVER;
        if (sync->changed_bucket) {
            log_new_rate(sync);
        } else if (now >= sync->tick_at && !sync->closing) {
            tick(sync, now);
        } else if (now >= next_send) {
            send_posted(sync, now);
        } else {
            thread_wait(&sync->woken, sync->client->lock, MIN(next_send, sync->tick_at));
        }
    }
}

static void *run(void *argument)
{
    struct limit_sync *sync = argument;
    uselocale(sync->locale);
    /* Reserving nothing finds a missing permission now, and leaves a bucket that is forgotten. */
    struct round_trip probe = {.count = 1};
    probe.calls[0] = (struct reserve_call){
        .bucket = KEY_BUCKET_PREFIX, .params = {.rate = 1, .burst = 1}, .ceiling = NO_CEILING};
    bool ok = call_store(sync, &probe) == WEIR_OK;
    sync->tick_at = clock_now() + TICK;

    pthread_mutex_lock(sync->client->lock);
    sync->opened = true;
    sync->down = !ok;
    pthread_cond_broadcast(&sync->progressed);
    if (ok) {
        serve(sync);
    }
    pthread_mutex_unlock(sync->client->lock);
    disconnect(sync);
    uselocale(LC_GLOBAL_LOCALE);
    return NULL;
}

static void limit_sync_free(struct limit_sync *sync)
{
    pthread_cond_destroy(&sync->woken);
    pthread_cond_destroy(&sync->progressed);
    if (sync->locale) {
        freelocale(sync->locale);
    }
    free(sync->address);
    free(sync->name);
    free(sync);
}

void limit_sync_close(struct limit_sync *sync)
{
    if (sync) {
        pthread_mutex_lock(sync->client->lock);
        sync->closing = true;
        pthread_cond_signal(&sync->woken);
        pthread_mutex_unlock(sync->client->lock);
        pthread_join(sync->thread, NULL);
        limit_sync_free(sync);
    }
}

static weir_status await_opening(struct limit_sync *sync, weir_error *error)
{
    pthread_mutex_lock(sync->client->lock);
    while (!sync->opened) {
        thread_wait(&sync->progressed, sync->client->lock, NEVER);
    }
    bool down = sync->down;
    pthread_mutex_unlock(sync->client->lock);
    return down ? error_set(error, sync->error.status, "limit store: %s", sync->error.message)
                : WEIR_OK;
}

weir_status limit_sync_open(struct limit_sync **sync, const struct limit_sharing *sharing,
                            struct limit_sync_client *client, weir_error *error)
{
    *sync = NULL;
    if (!sharing->store) {
        return WEIR_OK;
    }
    const char *name = sharing->name;
    if (!name || !*name || strlen(name) > MAX_NAME) {
        return error_set(error, WEIR_INVALID, "a shared limit needs a name of 1 to %d bytes",
                         MAX_NAME);
    }
    struct limit_sync *made = malloc(sizeof *made);
    if (!made) {
        return error_no_memory(error);
    }
    *made = (struct limit_sync){
        .client = client,
        .address = strdup(sharing->store),
        .name = strdup(name),
        .logger = sharing->logger,
        .outage = sharing->outage,
        .locale = newlocale(LC_ALL_MASK, "C", NULL),
        .connections = 1,
        .random = (uint64_t)clock_now(),
    };
    pthread_cond_init(&made->woken, NULL);
    pthread_cond_init(&made->progressed, NULL);
    weir_status status = made->address && made->name && made->locale
                             ? limit_store_find(made->address, &made->kind, &made->store, error)
                             : error_no_memory(error);
    if (status == WEIR_OK) {
        status = thread_start(&made->thread, run, made, error);
    }
    if (status != WEIR_OK) {
        limit_sync_free(made);
        return status;
    }
    status = await_opening(made, error);
    if (status != WEIR_OK) {
        limit_sync_close(made);
        return status;
    }
    *sync = made;
    return WEIR_OK;
}
