/* A limiter's life, and changes of its limit. */
#include <stdio.h>
#include <stdlib.h>

#include "base/error.h"
#include "io/clock.h"
#include "io/loop.h"
#include "ratelimit/limiter_state.h"

/* Puts into effect whatever has changed: the rates, `tasks`, an outage or closing. */
static void apply(weir_limiter *limiter, weir_time now)
{
    enum limit_source source = limiter->sync ? limit_sync_source(limiter->sync) : LIMIT_OWN_SHARE;
    uint32_t shares = source == LIMIT_OWN_SHARE ? limiter->tasks : 1;
    double total = -1;
    for (size_t i = 0; i < limiter->tag_count; i++) {
        struct tag_limit *tag = &limiter->tags[i];
        struct rate rate = limiter->closed ? (struct rate){.period = 1} : tag->rate;
        token_bucket_fill(&tag->tokens, now);
        token_bucket_change(&tag->tokens, gcra_of(rate, shares));
        bool uses_store = source == LIMIT_FROM_STORE && limiter_shares(limiter, tag);
        tag->tokens.reservation = uses_store ? &tag->remote.reservation : NULL;
        double part = gcra_rate(&tag->tokens.gcra);
        if (part >= 0) {
            total = MAX(total, 0) + part;
        }
    }
    limiter->rate = total;
    LIST_EACH (watcher, &limiter->watchers, struct watcher, link) {
        if (watcher->loop) {
            loop_wake(watcher->loop);
        }
    }
}

void limiter_declare(weir_limiter *limiter)
{
    for (size_t i = 0; !limiter->declared && i < limiter->tag_count; i++) {
        struct tag_limit *tag = &limiter->tags[i];
        if (limiter_shares(limiter, tag)) {
            struct gcra undivided = gcra_of(tag->rate, 1);
            limit_sync_declare(limiter->sync, &tag->remote, &undivided);
        }
    }
    limiter->declared = true;
}

weir_time limiter_queue(weir_limiter *limiter, struct tag_limit *tag, struct waiter *waiter,
                        uint64_t cost, weir_time now)
{
    struct token_bucket *tokens = &tag->tokens;
    token_bucket_join(tokens, waiter, cost);
    if (!token_bucket_serves(tokens, waiter)) {
        return NEVER;
    }
    if (tokens->reservation && tokens->bucket.at > now) {
        return tokens->bucket.at;
    }
    if (tokens->reservation && reservation_request(tokens->reservation, &tokens->gcra, cost, now)) {
        limiter_declare(limiter);
        limit_sync_post(limiter->sync, &tag->remote);
    }
    return token_bucket_due(tokens, cost, now);
}

/* Also keeps *now from going back, as limiter_lock does. */
static weir_limiter *limiter_of(struct limit_sync_client *client, weir_time *now)
{
    weir_limiter *limiter = CONTAINER_OF(client, weir_limiter, client);
    limiter->latest = MAX(limiter->latest, *now);
    *now = limiter->latest;
    return limiter;
}

static void on_answer(struct limit_sync_client *client, struct remote_bucket *remote,
                      bool new_params, weir_time now)
{
    weir_limiter *limiter = limiter_of(client, &now);
    struct tag_limit *tag = CONTAINER_OF(remote, struct tag_limit, remote);
    if (!limiter_shares(limiter, tag)) {
        return;
    }
    if (new_params) {
        tag->rate = rate_near(remote->params.rate, remote->params.burst);
        apply(limiter, now);
    }
    token_bucket_fill(&tag->tokens, now);
    token_bucket_pause(&tag->tokens, remote->reservation.not_before);
    token_bucket_wake(&tag->tokens);
}

static void on_outage(struct limit_sync_client *client, weir_time now)
{
    weir_limiter *limiter = limiter_of(client, &now);
    apply(limiter, now);
}

/* A process that is paused, or waits long for credits that it has paid for, sends no request. So it
 * asks anyway, to hear of a new rate or a pause. */
static void on_tick(struct limit_sync_client *client, weir_time now)
{
    weir_limiter *limiter = limiter_of(client, &now);
    for (size_t i = 0; limiter->declared && i < limiter->tag_count; i++) {
        struct tag_limit *tag = &limiter->tags[i];
        const struct reservation *reservation = &tag->remote.reservation;
        bool waiting = reservation->accruing > 0 && reservation->accrued_at > now;
        if (limiter_shares(limiter, tag) && (tag->rate.count == 0 || waiting)) {
            limit_sync_post(limiter->sync, &tag->remote);
        }
    }
}

static bool add_tags(weir_limiter *limiter, const struct limit *limit, uint32_t tasks)
{
    limiter->tags = calloc(limit->count, sizeof *limiter->tags);
    limiter->names = arena_take_zeroed(&limiter->arena, limit->count * sizeof *limiter->names);
    if (!limiter->tags || !limiter->names) {
        return false;
    }
    for (size_t i = 0; i < limit->count; i++) {
        struct tag_limit *tag = &limiter->tags[i];
        weir_bytes name = limit->parts[i].tag;
        tag->rate = limit->parts[i].rate;
        tag->tokens.gcra = gcra_of(tag->rate, tasks);
        tag->tokens.bucket = bucket_full(&tag->tokens.gcra);
        tag->remote.bucket = "rate";
        if (name.data) {
            tag->remote.bucket = arena_format(&limiter->arena, "tag:%.*s", BYTES_ARG(name)).data;
            if (!tag->remote.bucket) {
                return false;
            }
            limiter->names[i] = tag->remote.bucket + strlen("tag:");
        }
    }
    limiter->tag_count = limit->count;
    return true;
}

static weir_status limiter_new(weir_limiter **limiter, const char *text, uint32_t tasks,
                               const struct limit_sharing *sharing, weir_error *error)
{
    *limiter = NULL;
    struct limit limit;
    weir_status status = limit_parse(text, &limit, error);
    if (status != WEIR_OK) {
        return status;
    }
    weir_limiter *made = malloc(sizeof *made);
    if (!made) {
        return error_no_memory(error);
    }
    *made = (weir_limiter){
        .latest = INT64_MIN,
        .references = 1,
        .tasks = tasks,
        .text = strdup(text),
        .client = {.lock = &made->lock,
                   .answered = on_answer,
                   .outage_changed = on_outage,
                   .tick = on_tick},
    };
    pthread_mutex_init(&made->lock, NULL);
    struct limit_sync *sync = NULL;
    if (!made->text || !add_tags(made, &limit, sharing->store ? 1 : tasks)) {
        status = error_no_memory(error);
    } else {
        status = limit_sync_open(&sync, sharing, &made->client, error);
    }
    if (status != WEIR_OK) {
        weir_limiter_unref(made);
        return status;
    }
    weir_time now = limiter_lock(made, INT64_MIN);
    made->sync = sync;
    apply(made, now);
    limiter_unlock(made);
    *limiter = made;
    return WEIR_OK;
}

weir_status limiter_open(weir_limiter **limiter, const struct settings *settings, weir_error *error)
{
    struct limit_sharing sharing = limit_sharing_of(settings);
    const char *text = settings->rate ? settings->rate : "unlimited";
    return limiter_new(limiter, text, MAX(settings->tasks, 1), &sharing, error);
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
    struct limit_sharing sharing = {.store = store, .name = name};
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
    pthread_mutex_destroy(&limiter->lock);
    arena_free(&limiter->arena);
    free(limiter->tags);
    free(limiter->text);
    free(limiter);
}

weir_status weir_limiter_init(weir_limiter *limiter, uint32_t tasks, weir_error *error)
{
    if (tasks == 0) {
        return error_set(error, WEIR_INVALID, "a rate cannot be divided among 0 tasks");
    }
    weir_time now = limiter_lock(limiter, clock_now());
    limiter->tasks = tasks;
    apply(limiter, now);
    limiter_unlock(limiter);
    return WEIR_OK;
}

const char *weir_limiter_tag(const weir_limiter *limiter, size_t index)
{
    return index < limiter->tag_count ? limiter->names[index] : NULL;
}

/* The rate that `limit` gives each of the limiter's tags. */
static bool match_tags(const weir_limiter *limiter, const struct limit *limit, struct rate *rates)
{
    bool lifted = limit->facts.unlimited && !limit->facts.tagged;
    for (size_t i = 0; i < limiter->tag_count; i++) {
        size_t part = 0;
        while (!lifted && part < limit->count &&
               !bytes_is(limit->parts[part].tag, limiter->names[i])) {
            part++;
        }
        if (part == limit->count) {
            return false;
        }
        rates[i] = limit->parts[part].rate;
    }
    return lifted || limit->count == limiter->tag_count;
}

weir_status weir_limiter_set(weir_limiter *limiter, const char *limit, weir_error *error)
{
    weir_time now = clock_now();
    struct limit parsed;
    struct rate rates[LIMIT_MAX_TAGS] = {0};
    weir_status status = limit_parse(limit, &parsed, error);
    if (status != WEIR_OK) {
        return status;
    }
    if (!match_tags(limiter, &parsed, rates)) {
        return error_set(error, WEIR_INVALID,
                         "\"%.*s\" has other tags than the limit in use: rates can change while "
                         "running, but tags cannot",
                         BYTES_ARG(bytes_of(limit)));
    }
    char *text = strdup(limit);
    if (!text) {
        return error_no_memory(error);
    }
    now = limiter_lock(limiter, now);
    free(limiter->text);
    limiter->text = text;
    for (size_t i = 0; i < limiter->tag_count; i++) {
        limiter->tags[i].rate = rates[i];
    }
    apply(limiter, now);
    limiter->declared = false;
    limiter_declare(limiter);
    limiter_unlock(limiter);
    return WEIR_OK;
}

size_t weir_limiter_text(weir_limiter *limiter, char *text, size_t capacity)
{
    pthread_mutex_lock(&limiter->lock);
    size_t length = (size_t)snprintf(text, capacity, "%s", limiter->text);
    pthread_mutex_unlock(&limiter->lock);
    return length;
}

void weir_limiter_close(weir_limiter *limiter)
{
    weir_time now = limiter_lock(limiter, clock_now());
    limiter->closed = true;
    apply(limiter, now); /* wakes each queue's head, who wakes the next on leaving */
    limiter_unlock(limiter);
}
