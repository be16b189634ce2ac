/* The limiter's calls for threads: acquire, which waits, and try. */
#include <assert.h>

#include "base/error.h"
#include "io/thread.h"
#include "ratelimit/limiter_state.h"

/* How long past its time-out a call waits for a limit store to answer. */
#define STORE_GRACE WEIR_SECONDS(1)
#define FAST_PATH_MIN_RATE 1e5
#define FAST_PATH_SPAN (WEIR_MILLIS(1) / 10)

/* One call for credits. It joins the queues of all its tags in one step, so any two calls stand in
 * the same order in every queue, and cannot deadlock. */
struct acquisition {
    weir_limiter *limiter;
    weir_time now;
    pthread_cond_t woken;
    size_t count;
    struct need {
        struct tag_limit *tag;
        weir_credit *credit;
        struct waiter waiter;
    } needs[LIMIT_MAX_TAGS];
};

static_assert(LIMIT_MAX_TAGS <= 64, "prepare keeps a bit for each tag");

static void wake(void *context)
{
    pthread_cond_signal(context);
}

static weir_status find_tag(weir_limiter *limiter, const char *name, size_t *index,
                            weir_error *error)
{
    const char *first = limiter->names[0];
    for (*index = 0; *index < limiter->tag_count; ++*index) {
        if (name && first ? strcmp(name, limiter->names[*index]) == 0 : name == first) {
            return WEIR_OK;
        }
    }
    if (!name) {
        return error_set(error, WEIR_INVALID, "the limit has tags: ask for one, such as \"%s\"",
                         first);
    }
    return error_set(error, WEIR_INVALID, "the limit has no tag \"%.*s\"%s",
                     BYTES_ARG(bytes_of(name)), first ? "" : ", nor any other");
}

/* Leaves out the tags of which nothing is wanted. */
static weir_status prepare(struct acquisition *request, weir_limiter *limiter, weir_credit *credits,
                           size_t count, weir_error *error)
{
    for (size_t i = 0; i < count; i++) {
        credits[i].granted = 0;
    }
    request->limiter = limiter;
    request->count = 0;
    uint64_t seen = 0;
    for (size_t i = 0; i < count; i++) {
        size_t index;
        weir_status status = find_tag(limiter, credits[i].tag, &index, error);
        if (status != WEIR_OK) {
            return status;
        }
        uint64_t bit = (uint64_t)1 << index;
        if (seen & bit) {
            return error_set(error, WEIR_INVALID,
                             "the tag \"%.*s\" is asked for twice; add them up",
                             BYTES_ARG(bytes_of(credits[i].tag)));
        }
        seen |= bit;
        if (credits[i].wanted > 0) {
            request->needs[request->count++] = (struct need){
                .tag = &limiter->tags[index],
                .credit = &credits[i],
                .waiter = {.wake = wake, .context = &request->woken},
            };
        }
    }
    return WEIR_OK;
}

static bool is_met(const struct need *need, weir_time now)
{
    return token_bucket_serves(&need->tag->tokens, &need->waiter) &&
           token_bucket_holds(&need->tag->tokens, need->credit->wanted, now);
}

static bool all_met(struct acquisition *request)
{
    bool met = true;
    for (size_t i = 0; i < request->count; i++) {
        token_bucket_fill(&request->needs[i].tag->tokens, request->now);
        met = met && is_met(&request->needs[i], request->now);
    }
    return met;
}

/* Each tag gives what it has, unless another waiter is ahead there. */
static void take(struct acquisition *request)
{
    for (size_t i = 0; i < request->count; i++) {
        struct need *need = &request->needs[i];
        struct token_bucket *tokens = &need->tag->tokens;
        if (is_met(need, request->now)) {
            need->credit->granted = need->credit->wanted;
        } else if (token_bucket_serves(tokens, &need->waiter)) {
            need->credit->granted = token_bucket_credits(tokens, request->now);
        }
        token_bucket_take(tokens, need->credit->granted);
    }
}

/* Returns when to look again. */
static weir_time queue(struct acquisition *request, bool *awaits_store)
{
    weir_time soonest = NEVER;
    *awaits_store = false;
    for (size_t i = 0; i < request->count; i++) {
        struct need *need = &request->needs[i];
        bool met = is_met(need, request->now);
        weir_time due = limiter_queue(request->limiter, need->tag, &need->waiter,
                                      need->credit->wanted, request->now);
        if (!met) {
            soonest = MIN(soonest, due);
        }
        const struct reservation *reservation = need->tag->tokens.reservation;
        bool requested = reservation && reservation->requested > 0;
        if (requested && !limiter_is_cut_off(request->limiter, need->tag)) {
            *awaits_store = true;
        }
    }
    return soonest;
}

/* Whether all is met. It returns still in the queues, with what has gathered there. */
static bool await(struct acquisition *request, weir_time deadline)
{
    weir_limiter *limiter = request->limiter;
    while (!limiter->closed && !all_met(request)) {
        bool awaits_store;
        weir_time due = queue(request, &awaits_store);
        weir_time end = awaits_store ? time_after(deadline, STORE_GRACE) : deadline;
        if (request->now >= end) {
            return false;
        }
        thread_wait(&request->woken, &limiter->lock, MIN(due, end));
        weir_time now = clock_now();
        limiter->latest = MAX(limiter->latest, now);
        request->now = limiter->latest;
    }
    return !limiter->closed;
}

static void begin(struct acquisition *request, weir_time now)
{
    request->woken = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    request->now = limiter_lock(request->limiter, now);
}

static weir_status finish(struct acquisition *request, bool met, weir_error *error)
{
    for (size_t i = 0; i < request->count; i++) {
        token_bucket_leave(&request->needs[i].tag->tokens, &request->needs[i].waiter);
    }
    bool closed = request->limiter->closed;
    limiter_unlock(request->limiter);
    pthread_cond_destroy(&request->woken);
    if (met) {
        return WEIR_OK;
    }
    return closed ? error_set(error, WEIR_CLOSED, "the limiter is closed")
                  : error_set(error, WEIR_TIMEOUT, "the limit does not allow all the credits yet");
}

weir_status weir_limiter_acquire_tagged(weir_limiter *limiter, weir_credit *credits, size_t count,
                                        weir_duration timeout, weir_error *error)
{
    struct acquisition request;
    weir_status status = prepare(&request, limiter, credits, count, error);
    if (status != WEIR_OK) {
        return status;
    }
    begin(&request, clock_now());
    bool met = await(&request, time_after(request.now, MAX(timeout, 0)));
    if (!limiter->closed) {
        take(&request);
    }
    return finish(&request, met, error);
}

void limiter_close_fast_path(weir_limiter *limiter)
{
    struct fast_path *fast_path = &limiter->fast_path;
    uint64_t left = atomic_exchange(&fast_path->left, 0);
    assert(left <= fast_path->offered);
    weir_time now = clock_now();
    weir_time until = fast_path->until;
    limiter->latest = MAX(limiter->latest, MIN(now, until));
    token_bucket_fill(&limiter->tags[0].tokens, limiter->latest);
    token_bucket_take(&limiter->tags[0].tokens, fast_path->offered - left);
    fast_path->offered = 0;
}

static void open_fast_path(weir_limiter *limiter, weir_time now)
{
    double rate = limiter->rate;
    if (!limiter->sync && (rate < 0 || rate >= FAST_PATH_MIN_RATE)) {
        limiter->fast_path.offered = token_bucket_credits(&limiter->tags[0].tokens, now);
        limiter->fast_path.until = now + FAST_PATH_SPAN;
        limiter->fast_path.left = limiter->fast_path.offered;
    }
}

static bool take_from_fast_path(struct fast_path *fast_path, uint64_t wanted, weir_time now)
{
    uint64_t left = atomic_load(&fast_path->left);
    while (wanted > 0 && left >= wanted && now < atomic_load(&fast_path->until)) {
        if (atomic_compare_exchange_weak(&fast_path->left, &left, left - wanted)) {
            return true;
        }
    }
    return false;
}

/* The usual case, in few instructions: no tags, no queue, and enough credits. */
static bool take_at_once(weir_limiter *limiter, uint64_t wanted)
{
    weir_time now = clock_now();
    if (take_from_fast_path(&limiter->fast_path, wanted, now)) {
        return true;
    }
    struct token_bucket *tokens = &limiter->tags[0].tokens;
    now = limiter_lock(limiter, now);
    token_bucket_fill(tokens, now);
    bool met = !limiter->names[0] && token_bucket_serves(tokens, NULL) &&
               token_bucket_holds(tokens, wanted, now);
    if (met) {
        token_bucket_take(tokens, wanted);
        open_fast_path(limiter, now);
    }
    limiter_unlock(limiter);
    return met;
}

weir_status weir_limiter_acquire(weir_limiter *limiter, uint64_t wanted, weir_duration timeout,
                                 uint64_t *granted, weir_error *error)
{
    weir_credit credit = {.wanted = wanted, .granted = wanted};
    weir_status status = take_at_once(limiter, wanted)
                             ? WEIR_OK
                             : weir_limiter_acquire_tagged(limiter, &credit, 1, timeout, error);
    if (granted) {
        *granted = credit.granted;
    }
    return status;
}

static bool fits_bursts(const struct acquisition *request)
{
    for (size_t i = 0; i < request->count; i++) {
        const struct gcra *gcra = &request->needs[i].tag->tokens.gcra;
        if (gcra_units(gcra, request->needs[i].credit->wanted) > gcra->burst) {
            return false;
        }
    }
    return true;
}

/* How long until this request, which is in its queues, and all ahead of it can have been served. */
static weir_duration expected_wait(const struct acquisition *request)
{
    weir_time latest = request->now;
    for (size_t i = 0; i < request->count; i++) {
        const struct need *need = &request->needs[i];
        const struct token_bucket *tokens = &need->tag->tokens;
        uint64_t total = 0;
        for (struct link *link = (struct link *)&need->waiter.link; link; link = link->previous) {
            uint64_t cost = CONTAINER_OF(link, struct waiter, link)->cost;
            total += MIN(cost, UINT64_MAX - total);
        }
        weir_time due = token_bucket_due(tokens, total, request->now);
        if (due == NEVER && tokens->reservation) {
            due = request->now + STORE_GRACE;
        }
        latest = MAX(latest, due);
    }
    return latest == NEVER ? WEIR_FOREVER : MAX(latest - request->now, 1);
}

weir_status weir_limiter_try_tagged(weir_limiter *limiter, weir_credit *credits, size_t count,
                                    weir_duration *retry_after, weir_error *error)
{
    struct acquisition request;
    weir_duration wait = WEIR_FOREVER;
    weir_status status = prepare(&request, limiter, credits, count, error);
    if (status == WEIR_OK) {
        begin(&request, clock_now());
        bool fits = fits_bursts(&request);
        bool met = fits && await(&request, request.now);
        if (met) {
            take(&request);
            wait = 0;
        } else if (fits && !limiter->closed) {
            wait = expected_wait(&request);
        }
        status = finish(&request, met, error);
    }
    if (retry_after) {
        *retry_after = wait;
    }
    return status;
}

weir_status weir_limiter_try(weir_limiter *limiter, uint64_t wanted, weir_duration *retry_after,
                             weir_error *error)
{
    weir_credit credit = {.wanted = wanted};
    return weir_limiter_try_tagged(limiter, &credit, 1, retry_after, error);
}
