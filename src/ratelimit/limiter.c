/* A limiter's life, and changes of its limits. */
#include <stdio.h>
#include <stdlib.h>

#include "base/error.h"
#include "io/clock.h"
#include "ratelimit/limiter_state.h"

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
    limiter_set_remotes(limiter, false);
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
    bool made = replace_limits(limiter, limit_set_ref(limits), limiter_lock(limiter, 0));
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
        .references = 1,
        .tasks = tasks,
        .client = limiter_client(made),
    };
    weir_status status = limit_set_parse(text, &made->first_limits, error);
    if (status == WEIR_OK) {
        made->own_limits = limit_set_ref(made->first_limits);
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
            limiter_set_remotes(limiter, false);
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

static void override_free(struct limiter_override *override)
{
    list_remove(&override->link);
    limit_set_unref(override->limits);
    free(override);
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
    limit_set_unref(limiter->own_limits);
    limit_set_unref(limiter->first_limits);
    LIST_EACH (override, &limiter->overrides, struct limiter_override, link) {
        override_free(override);
    }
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
    limiter_set_remotes(limiter, true);
    limiter_apply(limiter, now);
    limiter_unlock(limiter);
    return WEIR_OK;
}

const char *weir_limiter_tag(const weir_limiter *limiter, size_t index)
{
    return index < limiter->tag_count ? limiter->names[index] : NULL;
}

/* Under the lock. Puts the last override in force, or else its own limits. False without memory. */
static bool choose_limits(weir_limiter *limiter, weir_time now)
{
    struct limiter_override *last =
        LINK_OWNER(limiter->overrides.last, struct limiter_override, link);
    struct limit_set *limits = last ? last->limits : limiter->own_limits;
    if (limits == limiter->limits) {
        return true;
    }
    if (!replace_limits(limiter, limit_set_ref(limits), now)) {
        limit_set_unref(limits);
        return false;
    }
    limiter->declared = false;
    limiter_declare(limiter);
    return true;
}

/* Under the lock. NULL ends it. False without memory. */
static bool set_override(weir_limiter *limiter, const void *holder, struct limit_set *limits)
{
    LIST_EACH (old, &limiter->overrides, struct limiter_override, link) {
        if (old->holder == holder) {
            override_free(old);
        }
    }
    struct limiter_override *override = limits ? malloc(sizeof *override) : NULL;
    if (override) {
        *override = (struct limiter_override){.holder = holder, .limits = limit_set_ref(limits)};
        list_append(&limiter->overrides, &override->link);
    }
    return override || !limits;
}

/* Sets that holder's override, or for NULL the limiter's own limits. It takes over the reference.
 */
static weir_status set_limits(weir_limiter *limiter, const void *holder, struct limit_set *limits,
                              weir_error *error)
{
    weir_status status = WEIR_OK;
    weir_time now = limiter_lock(limiter, clock_now());
    if (limits && !limiter->sync && limit_sharing_is_needed(&limiter->sharing, limits)) {
        limiter_unlock(limiter); /* `sharing` changes no more once it has a store */
        status = open_sync(limiter, &limiter->sharing, PROBE_NOTHING, error);
        now = limiter_lock(limiter, clock_now());
    }
    if (status == WEIR_OK && !holder) {
        limit_set_unref(limiter->own_limits);
        limiter->own_limits = limit_set_ref(limits);
    }
    if (status == WEIR_OK &&
        ((holder && !set_override(limiter, holder, limits)) || !choose_limits(limiter, now))) {
        status = error_no_memory(error);
    }
    limit_set_unref(limits);
    limiter_unlock(limiter);
    return status;
}

weir_status weir_limiter_set(weir_limiter *limiter, const char *limit, weir_error *error)
{
    struct limit_set *limits;
    weir_status status = limit_set_parse_like(limit, limiter->first_limits, &limits, error);
    return status == WEIR_OK ? set_limits(limiter, NULL, limits, error) : status;
}

weir_status limiter_override(weir_limiter *limiter, const void *holder, const char *limit,
                             weir_error *error)
{
    struct limit_set *limits = NULL;
    weir_status status =
        limit ? limit_set_parse_like(limit, limiter->first_limits, &limits, error) : WEIR_OK;
    return status == WEIR_OK ? set_limits(limiter, holder, limits, error) : status;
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
