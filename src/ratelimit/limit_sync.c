#include "ratelimit/limit_sync.h"

#include <assert.h>
#include <locale.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/error.h"
#include "base/units.h"
#include "io/thread.h"
#include "ratelimit/round_trip.h"

#define MAX_NAME 500
#define TICK WEIR_SECONDS(1)
#define SWEEP_PERIOD WEIR_SECONDS(3)

static const struct backoff reconnection = {.first = WEIR_MILLIS(50), .max = WEIR_SECONDS(1)};

struct limit_sync {
    /* Fixed once it is open. */
    struct limit_sync_client *client;
    struct limit_sharing sharing;
    struct arena arena;
    struct limit_store_name store;
    unsigned probes;
    locale_t locale;
    pthread_t thread;

    /* The thread's own. */
    struct store_connection connection;
    struct round_trip trip;
    bool has_reserved;
    uint32_t failures; /* in a row */
    uint64_t random;
    weir_time retry_at, sweep_at;
    weir_error error;
    char new_rate[200]; /* that another process has set, until it is logged */

    /* Under the client's lock. */
    pthread_cond_t woken, progressed;
    struct list posted;
    weir_time tick_at;
    weir_error cause; /* of being down */
    bool opened, busy, down, closing;
};

bool limit_sync_is_down(const struct limit_sync *sync)
{
    return sync && sync->down;
}

weir_status limit_sync_error(const struct limit_sync *sync, weir_error *error)
{
    return error_set(error, sync->cause.status, "%s: %s",
                     sync->sharing.is_limit_store ? "limit store" : "a quota in the store",
                     sync->cause.message);
}

void limit_sync_post(struct limit_sync *sync, struct remote *remote)
{
    assert(remote->bucket);
    if (!remote->link.list) {
        list_append(&sync->posted, &remote->link);
        pthread_cond_signal(&sync->woken);
    }
}

void limit_sync_flush(struct limit_sync *sync)
{
    while ((sync->posted.first || sync->busy || clock_now() >= sync->tick_at) && !sync->down) {
        pthread_cond_signal(&sync->woken);
        thread_wait(&sync->progressed, sync->client->lock, NEVER);
    }
}

static void report(const struct limit_sync *sync, bool down)
{
    static const char *const meanwhile[] = {
        [LIMIT_OUTAGE_PAUSE] = "nothing starts",
        [LIMIT_OUTAGE_SHARE] = "this process keeps to its share of the rate",
        [LIMIT_OUTAGE_FULL] = "this process uses the whole rate",
    };
    const struct limit_sharing *sharing = &sync->sharing;
    const char *what = sharing->is_limit_store ? "limit store" : "the store of the limits";
    if (!down) {
        log_info(&sharing->logger, "%s %s is back", what, sync->store.text);
    } else if (sharing->is_limit_store || sync->trip.quota_count > 0) {
        log_warning(&sharing->logger, "%s %s: %s; until it is back, %s (limit-outage)", what,
                    sync->store.text, sync->error.message, meanwhile[sharing->outage]);
    } else {
        log_warning(&sharing->logger,
                    "%s %s: %s; until it is back, a restart begins with a full burst", what,
                    sync->store.text, sync->error.message);
    }
}

static void note_new_rate(struct limit_sync *sync, const struct remote *remote)
{
    weir_bytes names = bytes_of(remote->bucket);
    weir_bytes tag = bytes_cut(&names, ',');
    bytes_cut(&tag, ':');
    const char *cost = strstr(remote->bucket, ",cost ");
    bool quota = remote->kind == REMOTE_QUOTA;
    snprintf(sync->new_rate, sizeof sync->new_rate, "%.*s%s%g/%s%s%s%s", BYTES_ARG(tag),
             tag.data ? "=" : "", quota ? (double)remote->rate.count : remote->params.rate,
             quota ? duration_text(remote->rate.period).text : "s", quota ? " quota" : "",
             cost ? " " : "", cost ? cost + 1 : "");
}

static void apply_answers(struct limit_sync *sync, bool made, weir_time now)
{
    for (size_t i = 0; i < sync->trip.count; i++) {
        struct remote *remote = sync->trip.remotes[i];
        enum trip_result result = round_trip_apply(&sync->trip, i, made, &sync->connection, now);
        if (result == TRIP_NEW_RATE) {
            note_new_rate(sync, remote);
        }
        if (result == TRIP_AGAIN) {
            limit_sync_post(sync, remote);
        } else if (sync->client->answered) {
            sync->client->answered(sync->client, remote, result == TRIP_NEW_RATE, now);
        }
    }
    round_trip_clear(&sync->trip);
}

static void send_posted(struct limit_sync *sync, weir_time now)
{
    while (sync->posted.first && sync->trip.count < LIMIT_STORE_MAX_BATCH) {
        struct remote *remote = LIST_SHIFT(&sync->posted, struct remote, link);
        if (sync->closing) {
            quota_block_flush(&remote->block, true, now);
        }
        round_trip_add(&sync->trip, &sync->connection, remote, now);
    }
    sync->busy = true;
    sync->has_reserved = true;
    bool was_down = sync->down;
    pthread_mutex_unlock(sync->client->lock);

    bool made = round_trip_make(&sync->trip, &sync->connection, &sync->error) == WEIR_OK;
    if (made) {
        sync->failures = 0;
    } else {
        store_connection_end(&sync->connection);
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
        sync->cause = sync->error;
        sync->client->outage_changed(sync->client, now);
    }
    apply_answers(sync, made, now);
    sync->retry_at =
        down ? now + backoff_delay(reconnection, sync->failures - 1, &sync->random) : 0;
    pthread_cond_broadcast(&sync->progressed);
}

static void tick(struct limit_sync *sync, weir_time now)
{
    struct store_connection *connection = &sync->connection;
    sync->tick_at = now + TICK;
    sync->client->tick(sync->client, false, now);
    pthread_cond_broadcast(&sync->progressed);
    if (sync->client->has_keys && sync->has_reserved && connection->kind->sweep &&
        connection->handle && now >= sync->sweep_at) {
        sync->sweep_at = now + SWEEP_PERIOD;
        pthread_mutex_unlock(sync->client->lock);
        if (connection->kind->sweep(connection->handle, &sync->error) != WEIR_OK) {
            store_connection_end(connection);
        }
        pthread_mutex_lock(sync->client->lock);
    }
}

static void log_new_rate(struct limit_sync *sync)
{
    pthread_mutex_unlock(sync->client->lock);
    log_info(&sync->sharing.logger, "another process has set the limit to %s", sync->new_rate);
    sync->new_rate[0] = '\0';
    pthread_mutex_lock(sync->client->lock);
}

static void serve(struct limit_sync *sync)
{
    while (!sync->closing || (sync->posted.first && sync->failures == 0)) {
        weir_time now = clock_now();
        weir_time next_send = sync->posted.first ? sync->retry_at : NEVER;
        if (sync->new_rate[0]) {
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

/* Asking for nothing finds a missing permission now, and leaves only what is soon forgotten. */
static bool probe(struct limit_sync *sync)
{
    struct remote rate = {
        .bucket = KEY_BUCKET_PREFIX, .kind = REMOTE_SHARED_RATE, .params = {.rate = 1, .burst = 1}};
    struct remote quota = {.bucket = KEY_BUCKET_PREFIX ",quota",
                           .kind = REMOTE_QUOTA,
                           .rate = {.count = 1, .period = 1, .quota = true}};
    if (sync->probes & PROBE_RATES) {
        round_trip_add(&sync->trip, &sync->connection, &rate, 0);
    }
    if (sync->probes & PROBE_QUOTAS) {
        round_trip_add(&sync->trip, &sync->connection, &quota, 0);
    }
    bool made = sync->trip.count == 0 ||
                round_trip_make(&sync->trip, &sync->connection, &sync->error) == WEIR_OK;
    round_trip_clear(&sync->trip);
    return made;
}

static void *run(void *argument)
{
    struct limit_sync *sync = argument;
    uselocale(sync->locale);
    bool ok = probe(sync);

    pthread_mutex_lock(sync->client->lock);
    sync->opened = true;
    sync->down = !ok;
    sync->cause = sync->error;
    sync->tick_at = clock_now() + TICK;
    pthread_cond_broadcast(&sync->progressed);
    if (ok) {
        serve(sync);
    }
    pthread_mutex_unlock(sync->client->lock);
    store_connection_end(&sync->connection);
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
    arena_free(&sync->arena);
    free(sync);
}

void limit_sync_close(struct limit_sync *sync)
{
    if (!sync) {
        return;
    }
    pthread_mutex_lock(sync->client->lock);
    sync->closing = true;
    sync->client->tick(sync->client, true, clock_now());
    pthread_cond_signal(&sync->woken);
    pthread_mutex_unlock(sync->client->lock);
    pthread_join(sync->thread, NULL);
    while (list_shift(&sync->posted)) {
    }
    limit_sync_free(sync);
}

static weir_status await_opening(struct limit_sync *sync, weir_error *error)
{
    pthread_mutex_lock(sync->client->lock);
    while (!sync->opened) {
        thread_wait(&sync->progressed, sync->client->lock, NEVER);
    }
    weir_status status = sync->down ? limit_sync_error(sync, error) : WEIR_OK;
    pthread_mutex_unlock(sync->client->lock);
    return status;
}

static weir_status start(struct limit_sync *sync, const struct limit_sharing *sharing,
                         weir_error *error)
{
    if (!sync->locale || !limit_sharing_copy(&sync->sharing, sharing, &sync->arena)) {
        return error_no_memory(error);
    }
    sync->connection = (struct store_connection){
        .address = sync->sharing.store, .name = sync->sharing.name, .number = 1};
    weir_status status =
        limit_store_find(sync->sharing.store, &sync->connection.kind, &sync->store, error);
    return status == WEIR_OK ? thread_start(&sync->thread, run, sync, error) : status;
}

weir_status limit_sync_open(struct limit_sync **sync, const struct limit_sharing *sharing,
                            struct limit_sync_client *client, unsigned probes, weir_error *error)
{
    *sync = NULL;
    const char *name = sharing->name;
    if (!name || !*name || (sharing->is_limit_store && strlen(name) > MAX_NAME)) {
        return error_set(error, WEIR_INVALID, "a shared limit needs a name of 1 to %d bytes",
                         MAX_NAME);
    }
    struct limit_sync *made = calloc(1, sizeof *made);
    if (!made) {
        return error_no_memory(error);
    }
    made->client = client;
    made->probes = probes;
    made->locale = newlocale(LC_ALL_MASK, "C", NULL);
    made->random = (uint64_t)clock_now();
    pthread_cond_init(&made->woken, NULL);
    pthread_cond_init(&made->progressed, NULL);
    weir_status status = start(made, sharing, error);
    if (status != WEIR_OK) {
        limit_sync_free(made);
        return status;
    }
    status = await_opening(made, error);
    if (status != WEIR_OK) {
        pthread_join(made->thread, NULL);
        limit_sync_free(made);
        return status;
    }
    *sync = made;
    return WEIR_OK;
}
