/* A limiter's life, and changes of its limit. */
#include <stdio.h>
#include <stdlib.h>

#include "base/error.h"
#include "io/clock.h"
#include "io/loop.h"
#include "ratelimit/limiter_state.h"

static bool is_shared(const weir_limiter *limiter, const struct tag_limit *tag)
{
    return limiter->courier && !rate_is_unlimited(tag->rate);
}

/* Puts into effect whatever has changed: the rates, `tasks`, an outage or closing. */
static void apply(weir_limiter *limiter, weir_time now)
{
    bool alone = !limiter->courier || (limiter->down && limiter->outage != LIMIT_OUTAGE_PAUSE);
    bool divided = !limiter->courier || (limiter->down && limiter->outage == LIMIT_OUTAGE_SHARE);
    double total = -1;
    for (size_t i = 0; i < limiter->tag_count; i++) {
        struct tag_limit *tag = &limiter->tags[i];
        struct rate rate = limiter->closed ? (struct rate){.period = 1} : tag->rate;
        allowance_fill(&tag->allowance, now);
        allowance_change(&tag->allowance, gcra_of(rate, divided ? limiter->tasks : 1));
        tag->allowance.stock = is_shared(limiter, tag) && !alone ? &tag->account.stock : NULL;
        double part = gcra_rate(&tag->allowance.gcra);
        total = part < 0 ? total : MAX(total, 0) + part;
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
        if (is_shared(limiter, tag)) {
            struct gcra whole = gcra_of(tag->rate, 1);
            account_declare(&tag->account, &whole);
            courier_post(limiter->courier, &tag->account);
        }
    }
    limiter->declared = true;
}

weir_time limiter_queue(weir_limiter *limiter, struct tag_limit *tag, struct turn *turn,
                        uint64_t cost, weir_time now)
{
    struct allowance *allowance = &tag->allowance;
    allowance_join(allowance, turn, cost);
    if (!allowance_serves(allowance, turn)) {
        return NEVER;
    }
    if (allowance->stock && allowance->bucket.at > now) {
        return allowance->bucket.at;
    }
    if (allowance->stock && stock_reorder(allowance->stock, &allowance->gcra, cost, now)) {
        limiter_declare(limiter);
        courier_post(limiter->courier, &tag->account);
    }
    return allowance_due(allowance, cost, now);
}

static weir_limiter *limiter_of(struct courier_client *client, weir_time *now)
{
    weir_limiter *limiter = CONTAINER_OF(client, weir_limiter, client);
    *now = limiter->latest = MAX(limiter->latest, *now);
    return limiter;
}

static void on_answer(struct courier_client *client, struct account *account, bool new_terms,
                      weir_time now)
{
    weir_limiter *limiter = limiter_of(client, &now);
    struct tag_limit *tag = CONTAINER_OF(account, struct tag_limit, account);
    if (!is_shared(limiter, tag)) {
        return;
    }
    if (new_terms) {
        tag->rate = rate_near(account->terms.rate, account->terms.burst);
        apply(limiter, now);
    }
    allowance_fill(&tag->allowance, now);
    allowance_pause(&tag->allowance, account->stock.not_before);
    allowance_wake(&tag->allowance);
}

static void on_turn(struct courier_client *client, bool down, weir_time now)
{
    weir_limiter *limiter = limiter_of(client, &now);
    limiter->down = down;
    apply(limiter, now);
}

/* Without an order to send, one who waits long would not hear of a new rate or a pause. */
static void on_tick(struct courier_client *client, weir_time now)
{
    weir_limiter *limiter = limiter_of(client, &now);
    for (size_t i = 0; limiter->declared && i < limiter->tag_count; i++) {
        struct tag_limit *tag = &limiter->tags[i];
        const struct stock *stock = &tag->account.stock;
        if (is_shared(limiter, tag) &&
            (tag->rate.count == 0 || (stock->coming > 0 && stock->ripe_at > now))) {
            courier_post(limiter->courier, &tag->account);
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
        tag->allowance.gcra = gcra_of(tag->rate, tasks);
        tag->allowance.bucket = bucket_full(&tag->allowance.gcra);
        tag->account.bucket = "rate";
        if (name.data) {
            tag->account.bucket = arena_format(&limiter->arena, "tag:%.*s", BYTES_ARG(name)).data;
            if (!tag->account.bucket) {
                return false;
            }
            limiter->names[i] = tag->account.bucket + strlen("tag:");
        }
    }
    limiter->tag_count = limit->count;
    return true;
}

weir_status limiter_open(weir_limiter **limiter, const struct settings *settings, weir_error *error)
{
    *limiter = NULL;
    const char *text = settings->rate ? settings->rate : "unlimited";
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
        .tasks = MAX(settings->tasks, 1),
        .text = strdup(text),
        .client = {&made->lock, false, on_answer, on_turn, on_tick},
        .outage = settings->limit_outage,
    };
    pthread_mutex_init(&made->lock, NULL);
    struct courier *courier = NULL;
    if (!made->text || !add_tags(made, &limit, settings->limit_store ? 1 : made->tasks)) {
        status = error_no_memory(error);
    } else if (settings->limit_store) {
        status = courier_open(&courier, settings, &made->client, error);
    }
    if (status != WEIR_OK) {
        weir_limiter_unref(made);
        return status;
    }
    weir_time now = limiter_lock(made, INT64_MIN);
    made->courier = courier;
    apply(made, now);
    limiter_unlock(made);
    *limiter = made;
    return WEIR_OK;
}

weir_status weir_limiter_new(weir_limiter **limiter, const char *limit, weir_error *error)
{
    *limiter = NULL;
    return limit ? limiter_open(limiter, &(struct settings){.rate = limit}, error)
                 : limit_check(limit, NULL, error);
}

weir_status weir_limiter_new_shared(weir_limiter **limiter, const char *limit, const char *store,
                                    const char *name, weir_error *error)
{
    *limiter = NULL;
    if (!limit || !store) {
        return error_set(error, WEIR_INVALID, "a shared limiter needs a limit and a store");
    }
    struct settings settings = {.rate = limit, .limit_store = store, .limit_name = name};
    weir_status status = limiter_open(limiter, &settings, error);
    if (status == WEIR_OK) {
        limiter_lock(*limiter, clock_now());
        limiter_declare(*limiter);
        courier_flush((*limiter)->courier);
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
    courier_close(limiter->courier);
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

weir_status limiter_set_at(weir_limiter *limiter, const char *limit, weir_time now,
                           weir_error *error)
{
    struct limit parsed;
    struct rate rates[LIMIT_MOST_TAGS] = {0};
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

weir_status weir_limiter_set(weir_limiter *limiter, const char *limit, weir_error *error)
{
    return limiter_set_at(limiter, limit, clock_now(), error);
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
