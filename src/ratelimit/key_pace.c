/* A limit for each key.
 *
 * Every key has a bucket here. Under a limit store its credits must also be paid for there, through
 * an account that lasts only while the key is in use. The store knows a key by its SHA-256. */
#include <openssl/sha.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "base/error.h"
#include "base/map.h"
#include "base/text.h"
#include "flow/key_buckets.h"
#include "io/clock.h"
#include "io/loop.h"
#include "ratelimit/courier.h"
#include "ratelimit/limiter.h"

#define LONGEST_REFUSAL WEIR_SECONDS(1)
#define SHORTEST_LOOK WEIR_MILLIS(1)
#define ABANDONED_AFTER WEIR_SECONDS(60)
#define DIGEST_BYTES ((size_t)16)

struct key_account {
    struct account account;
    struct map_entry entry; /* its key is the hash */
    struct link link;
    uint64_t wanted; /* by a caller who was refused and has not taken since */
    weir_time asked_at, ordered_at;
    char bucket[sizeof KEY_BUCKET_PREFIX + 2 * DIGEST_BYTES];
};

struct keys {
    struct key_pace pace;
    struct loop *loop;
    uint64_t seed; /* unknown to whoever chooses the keys */
    uint32_t tasks;
    enum limit_outage outage;
    struct courier *courier; /* NULL unless the limit is shared */
    struct courier_client client;
    atomic_bool limited, changed;

    /* The loop's own. */
    struct key_buckets buckets;
    struct gcra whole;
    bool draws; /* on the store */

    pthread_mutex_t lock;
    struct rate rate;
    bool down;
    struct map accounts;
    struct list all_accounts;
};

static struct keys *keys_of(struct key_pace *pace)
{
    return CONTAINER_OF(pace, struct keys, pace);
}

/* Takes up what another thread has changed. */
static void catch_up(struct keys *keys, weir_time now)
{
    if (!keys->changed) {
        return;
    }
    pthread_mutex_lock(&keys->lock);
    keys->changed = false;
    struct rate rate = keys->rate;
    bool alone = keys->down && keys->outage != LIMIT_OUTAGE_PAUSE;
    pthread_mutex_unlock(&keys->lock);
    keys->whole = gcra_of(rate, 1);
    keys->draws = keys->courier && !alone && !rate_is_unlimited(rate);
    bool divided = alone && keys->outage == LIMIT_OUTAGE_SHARE;
    key_buckets_change(&keys->buckets, gcra_of(rate, divided ? keys->tasks : 1), now);
}

static weir_bytes bytes_of_hash(const uint64_t *hash)
{
    return (weir_bytes){(const char *)hash, sizeof *hash};
}

static struct key_account *find_account(struct keys *keys, uint64_t hash)
{
    struct map_entry *entry = map_find(&keys->accounts, bytes_of_hash(&hash), hash);
    return entry ? CONTAINER_OF(entry, struct key_account, entry) : NULL;
}

/* NULL without memory. */
static struct key_account *account_for(struct keys *keys, weir_bytes key, uint64_t hash)
{
    struct key_account *found = find_account(keys, hash);
    if (found) {
        return found;
    }
    unsigned char digest[SHA256_DIGEST_LENGTH];
    struct key_account *made = calloc(1, sizeof *made);
    if (made) {
        made->entry = (struct map_entry){.key = bytes_of_hash(&made->entry.hash), .hash = hash};
    }
    if (!made || !SHA256((const unsigned char *)key.data, key.size, digest) ||
        !map_add(&keys->accounts, &made->entry)) {
        free(made);
        return NULL;
    }
    text_hex(stpcpy(made->bucket, KEY_BUCKET_PREFIX), digest, DIGEST_BYTES);
    made->account.bucket = made->bucket;
    list_append(&keys->all_accounts, &made->link);
    return made;
}

static void post(struct keys *keys, struct key_account *key)
{
    account_declare(&key->account, &keys->whole);
    courier_post(keys->courier, &key->account);
}

/* When the key will have that much in stock; `now` if it has. */
static weir_time stocked_at(struct keys *keys, struct key_account *key, uint64_t cost,
                            weir_time now)
{
    struct stock *stock = &key->account.stock;
    key->wanted = cost;
    key->asked_at = now;
    stock_ripen(stock, cost, now);
    if (stock_reorder(stock, &keys->whole, cost, now)) {
        key->ordered_at = now;
        post(keys, key);
    }
    weir_time due = stock_due(stock, cost, now);
    /* The engine wakes keys by time alone, so it looks for the answer, less often as it waits. */
    return due == NEVER ? now + MAX((now - key->ordered_at) / 2, SHORTEST_LOOK) : due;
}

static bool limited(struct key_pace *pace)
{
    return keys_of(pace)->limited;
}

static bool allows(struct key_pace *pace, weir_bytes key, uint64_t cost, weir_time now,
                   weir_time *retry_at)
{
    struct keys *keys = keys_of(pace);
    catch_up(keys, now);
    uint64_t hash = bytes_hash(key, keys->seed);
    weir_time due = now + LONGEST_REFUSAL;
    if (cost == 0 || key_buckets_allow(&keys->buckets, hash, cost, now, &due)) {
        if (cost == 0 || !keys->draws) {
            return true;
        }
        pthread_mutex_lock(&keys->lock);
        struct key_account *account = account_for(keys, key, hash);
        weir_time stocked = account ? stocked_at(keys, account, cost, now) : due;
        pthread_mutex_unlock(&keys->lock);
        if (stocked <= now) {
            return true;
        }
        due = MIN(due, stocked);
    }
    *retry_at = MIN(*retry_at, due);
    return false;
}

static void take(struct key_pace *pace, weir_bytes key, uint64_t cost, weir_time now)
{
    struct keys *keys = keys_of(pace);
    uint64_t hash = bytes_hash(key, keys->seed);
    key_buckets_take(&keys->buckets, hash, cost, now);
    if (keys->draws && cost > 0) {
        pthread_mutex_lock(&keys->lock);
        struct key_account *account = find_account(keys, hash);
        if (account) {
            account->account.stock.held -= MIN(account->account.stock.held, cost);
            account->wanted = 0;
        }
        pthread_mutex_unlock(&keys->lock);
    }
}

static void pause_key(struct key_pace *pace, weir_bytes key, weir_time now, weir_time until)
{
    struct keys *keys = keys_of(pace);
    catch_up(keys, now);
    uint64_t hash = bytes_hash(key, keys->seed);
    key_buckets_pause(&keys->buckets, hash, now, until);
    if (keys->draws) {
        pthread_mutex_lock(&keys->lock);
        struct key_account *account = account_for(keys, key, hash);
        if (account && until > account->account.paused_until) {
            account->account.paused_until = until;
            post(keys, account);
        }
        pthread_mutex_unlock(&keys->lock);
    }
}

static void note_change(struct keys *keys)
{
    keys->changed = true;
    if (keys->loop) {
        loop_wake(keys->loop);
    }
}

static void on_turn(struct courier_client *client, bool down, weir_time now)
{
    (void)now;
    struct keys *keys = CONTAINER_OF(client, struct keys, client);
    keys->down = down;
    note_change(keys);
}

static void forget_accounts(struct courier_client *client, weir_time now)
{
    struct keys *keys = CONTAINER_OF(client, struct keys, client);
    LIST_EACH (key, &keys->all_accounts, struct key_account, link) {
        uint64_t keep = now - key->asked_at < ABANDONED_AFTER ? key->wanted : 0;
        stock_ripen(&key->account.stock, keep, now);
        if (keep == 0 && stock_is_idle(&key->account.stock, now) &&
            !account_is_away(&key->account)) {
            map_remove(&keys->accounts, &key->entry);
            list_remove(&key->link);
            free(key);
        }
    }
}

weir_status key_pace_set(struct key_pace *pace, const char *limit, weir_error *error)
{
    struct limit parsed;
    weir_status status = limit_parse(limit ? limit : "unlimited", &parsed, error);
    if (status != WEIR_OK) {
        return status;
    }
    if (parsed.facts.tagged) {
        return error_set(error, WEIR_INVALID, "a limit for each key has no tags; write it as 5/s");
    }
    struct keys *keys = keys_of(pace);
    pthread_mutex_lock(&keys->lock);
    keys->rate = parsed.parts[0].rate;
    note_change(keys);
    keys->limited = !parsed.facts.unlimited;
    pthread_mutex_unlock(&keys->lock);
    return WEIR_OK;
}

weir_status key_pace_open(struct key_pace **pace, const struct settings *settings,
                          struct loop *loop, weir_error *error)
{
    static const struct key_pace_ops ops = {
        .limited = limited, .allows = allows, .take = take, .pause = pause_key};
    *pace = NULL;
    struct keys *keys = malloc(sizeof *keys);
    if (!keys) {
        return error_no_memory(error);
    }
    *keys = (struct keys){
        .pace = {&ops},
        .loop = loop,
        .seed = loop ? (uint64_t)clock_now() ^ (uintptr_t)keys : 0,
        .tasks = MAX(settings->tasks, 1),
        .outage = settings->limit_outage,
        .client = {&keys->lock, true, NULL, on_turn, forget_accounts},
        .buckets = {.gcra = gcra_of((struct rate){0}, 1)},
    };
    pthread_mutex_init(&keys->lock, NULL);
    weir_status status = key_pace_set(&keys->pace, settings->key_rate, error);
    if (status == WEIR_OK && settings->limit_store) {
        status = courier_open(&keys->courier, settings, &keys->client, error);
    }
    if (status != WEIR_OK) {
        key_pace_close(&keys->pace);
        return status;
    }
    *pace = &keys->pace;
    return WEIR_OK;
}

void key_pace_close(struct key_pace *pace)
{
    if (!pace) {
        return;
    }
    struct keys *keys = keys_of(pace);
    courier_close(keys->courier);
    LIST_EACH (key, &keys->all_accounts, struct key_account, link) {
        free(key);
    }
    map_free(&keys->accounts);
    key_buckets_free(&keys->buckets);
    pthread_mutex_destroy(&keys->lock);
    free(keys);
}
