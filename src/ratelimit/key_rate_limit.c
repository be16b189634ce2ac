/* A limit for each key.
 *
 * Every key has a bucket here. Under a limit store its credits must also be paid for there, through
 * a remote_key that lasts only while the key is in use. The store knows a key by its SHA-256. */
#include <openssl/sha.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "base/error.h"
#include "base/map.h"
#include "base/text.h"
#include "flow/key_buckets.h"
#include "io/clock.h"
#include "io/loop.h"
#include "ratelimit/limit_sync.h"
#include "ratelimit/limiter.h"

#define MAX_REFUSAL WEIR_SECONDS(1)
#define MIN_POLL WEIR_MILLIS(1)
#define ABANDONED_AFTER WEIR_SECONDS(60)
#define DIGEST_BYTES ((size_t)16)

struct remote_key {
    struct remote_bucket remote;
    struct map_entry entry; /* its key is the hash */
    struct link link;
    uint64_t wanted; /* by a caller who was refused and has not taken since */
    weir_time asked_at, requested_at;
    char bucket[sizeof KEY_BUCKET_PREFIX + 2 * DIGEST_BYTES];
};

struct key_limiter {
    struct key_rate_limit rate_limit;
    struct loop *loop;
    uint64_t seed; /* unknown to whoever chooses the keys */
    uint32_t tasks;
    struct limit_sync *sync; /* NULL unless the limit is shared */
    struct limit_sync_client client;
    atomic_bool limited, changed;

    /* The loop's own. */
    struct key_buckets buckets;
    struct gcra undivided;
    bool uses_store;

    /* Under the lock. */
    pthread_mutex_t lock;
    struct rate rate;
    struct map remotes;
    struct list all_remotes;
};

static struct key_limiter *keys_of(struct key_rate_limit *rate_limit)
{
    return CONTAINER_OF(rate_limit, struct key_limiter, rate_limit);
}

/* Takes up what another thread has changed. */
static void catch_up(struct key_limiter *keys, weir_time now)
{
    if (!keys->changed) {
        return;
    }
    pthread_mutex_lock(&keys->lock);
    keys->changed = false;
    struct rate rate = keys->rate;
    enum limit_source source = keys->sync ? limit_sync_source(keys->sync) : LIMIT_WHOLE_RATE;
    pthread_mutex_unlock(&keys->lock);
    keys->undivided = gcra_of(rate, 1);
    keys->uses_store = source == LIMIT_FROM_STORE && !rate_is_unlimited(rate);
    uint32_t shares = source == LIMIT_OWN_SHARE ? keys->tasks : 1;
    key_buckets_change(&keys->buckets, gcra_of(rate, shares), now);
}

static weir_bytes bytes_of_hash(const uint64_t *hash)
{
    return (weir_bytes){(const char *)hash, sizeof *hash};
}

static struct remote_key *find_remote_key(struct key_limiter *keys, uint64_t hash)
{
    struct map_entry *entry = map_find(&keys->remotes, bytes_of_hash(&hash), hash);
    return entry ? CONTAINER_OF(entry, struct remote_key, entry) : NULL;
}

/* NULL without memory. */
static struct remote_key *remote_key_for(struct key_limiter *keys, weir_bytes key, uint64_t hash)
{
    struct remote_key *found = find_remote_key(keys, hash);
    if (found) {
        return found;
    }
    unsigned char digest[SHA256_DIGEST_LENGTH];
    struct remote_key *made = calloc(1, sizeof *made);
    if (made) {
        made->entry = (struct map_entry){.key = bytes_of_hash(&made->entry.hash), .hash = hash};
    }
    if (!made || !SHA256((const unsigned char *)key.data, key.size, digest) ||
        !map_add(&keys->remotes, &made->entry)) {
        free(made);
        return NULL;
    }
    text_hex(stpcpy(made->bucket, KEY_BUCKET_PREFIX), digest, DIGEST_BYTES);
    made->remote.bucket = made->bucket;
    list_append(&keys->all_remotes, &made->link);
    return made;
}

/* When the key will have that many credits reserved; `now` if it has. */
static weir_time reserved_at(struct key_limiter *keys, struct remote_key *key, uint64_t cost,
                             weir_time now)
{
    struct reservation *reservation = &key->remote.reservation;
    key->wanted = cost;
    key->asked_at = now;
    reservation_accrue(reservation, cost, now);
    if (reservation_request(reservation, &keys->undivided, cost, now)) {
        key->requested_at = now;
        limit_sync_declare(keys->sync, &key->remote, &keys->undivided);
    }
    weir_time due = reservation_due(reservation, cost, now);
    /* The engine wakes keys by time alone, so it looks for the answer, less often as it waits. */
    return due == NEVER ? now + MAX((now - key->requested_at) / 2, MIN_POLL) : due;
}

static bool limited(struct key_rate_limit *rate_limit)
{
    return keys_of(rate_limit)->limited;
}

/* When the key will have paid the store for that cost. NEVER without memory. */
static weir_time paid_at(struct key_limiter *keys, weir_bytes key, uint64_t hash, uint64_t cost,
                         weir_time now)
{
    pthread_mutex_lock(&keys->lock);
    struct remote_key *shared = remote_key_for(keys, key, hash);
    weir_time due = shared ? reserved_at(keys, shared, cost, now) : NEVER;
    pthread_mutex_unlock(&keys->lock);
    return due;
}

static bool allows(struct key_rate_limit *rate_limit, weir_bytes key, uint64_t cost, weir_time now,
                   weir_time *retry_at)
{
    struct key_limiter *keys = keys_of(rate_limit);
    catch_up(keys, now);
    if (cost == 0) {
        return true;
    }
    uint64_t hash = bytes_hash(key, keys->seed);
    weir_time due = NEVER;
    if (key_buckets_allow(&keys->buckets, hash, cost, now, &due)) {
        due = keys->uses_store ? paid_at(keys, key, hash, cost, now) : now;
        if (due <= now) {
            return true;
        }
    }
    due = MIN(due, now + MAX_REFUSAL);
    *retry_at = MIN(*retry_at, due);
    return false;
}

static void take(struct key_rate_limit *rate_limit, weir_bytes key, uint64_t cost, weir_time now)
{
    struct key_limiter *keys = keys_of(rate_limit);
    uint64_t hash = bytes_hash(key, keys->seed);
    key_buckets_take(&keys->buckets, hash, cost, now);
    if (!keys->uses_store || cost == 0) {
        return;
    }
    pthread_mutex_lock(&keys->lock);
    struct remote_key *shared = find_remote_key(keys, hash);
    if (shared) {
        struct reservation *reservation = &shared->remote.reservation;
        reservation->available -= MIN(reservation->available, cost);
        shared->wanted = 0;
    }
    pthread_mutex_unlock(&keys->lock);
}

static void pause_key(struct key_rate_limit *rate_limit, weir_bytes key, weir_time now,
                      weir_time until)
{
    struct key_limiter *keys = keys_of(rate_limit);
    catch_up(keys, now);
    uint64_t hash = bytes_hash(key, keys->seed);
    key_buckets_pause(&keys->buckets, hash, now, until);
    if (!keys->uses_store) {
        return;
    }
    pthread_mutex_lock(&keys->lock);
    struct remote_key *shared = remote_key_for(keys, key, hash);
    if (shared && limit_sync_pause(keys->sync, &shared->remote, until)) {
        limit_sync_declare(keys->sync, &shared->remote, &keys->undivided);
    }
    pthread_mutex_unlock(&keys->lock);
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

static void forget_idle_keys(struct limit_sync_client *client, weir_time now)
{
    struct key_limiter *keys = CONTAINER_OF(client, struct key_limiter, client);
    LIST_EACH (key, &keys->all_remotes, struct remote_key, link) {
        uint64_t keep = now - key->asked_at < ABANDONED_AFTER ? key->wanted : 0;
        reservation_accrue(&key->remote.reservation, keep, now);
        if (keep == 0 && reservation_is_idle(&key->remote.reservation, now) &&
            !remote_bucket_is_busy(&key->remote)) {
            map_remove(&keys->remotes, &key->entry);
            list_remove(&key->link);
            free(key);
        }
    }
}

weir_status key_rate_limit_set(struct key_rate_limit *rate_limit, const char *limit,
                               weir_error *error)
{
    struct limit parsed;
    weir_status status = limit_parse(limit ? limit : "unlimited", &parsed, error);
    if (status != WEIR_OK) {
        return status;
    }
    if (parsed.facts.tagged) {
        return error_set(error, WEIR_INVALID, "a limit for each key has no tags; write it as 5/s");
    }
    struct key_limiter *keys = keys_of(rate_limit);
    pthread_mutex_lock(&keys->lock);
    keys->rate = parsed.parts[0].rate;
    note_change(keys);
    keys->limited = !parsed.facts.unlimited;
    pthread_mutex_unlock(&keys->lock);
    return WEIR_OK;
}

weir_status key_rate_limit_open(struct key_rate_limit **rate_limit, const struct settings *settings,
                                struct loop *loop, weir_error *error)
{
    static const struct key_rate_limit_ops ops = {
        .limited = limited, .allows = allows, .take = take, .pause = pause_key};
    *rate_limit = NULL;
    struct key_limiter *keys = malloc(sizeof *keys);
    if (!keys) {
        return error_no_memory(error);
    }
    *keys = (struct key_limiter){
        .rate_limit = {&ops},
        .loop = loop,
        .seed = loop ? (uint64_t)clock_now() ^ (uintptr_t)keys : 0,
        .tasks = MAX(settings->tasks, 1),
        .client = {.lock = &keys->lock,
                   .has_keys = true,
                   .outage_changed = on_outage,
                   .tick = forget_idle_keys},
        .buckets = {.gcra = gcra_of((struct rate){0}, 1)},
    };
    pthread_mutex_init(&keys->lock, NULL);
    weir_status status = key_rate_limit_set(&keys->rate_limit, settings->key_rate, error);
    if (status == WEIR_OK) {
        struct limit_sharing sharing = limit_sharing_of(settings);
        status = limit_sync_open(&keys->sync, &sharing, &keys->client, error);
    }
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
    struct key_limiter *keys = keys_of(rate_limit);
    limit_sync_close(keys->sync);
    LIST_EACH (key, &keys->all_remotes, struct remote_key, link) {
        free(key);
    }
    map_free(&keys->remotes);
    key_buckets_free(&keys->buckets);
    pthread_mutex_destroy(&keys->lock);
    free(keys);
}
