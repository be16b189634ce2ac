/* The limiter's calls for threads: acquire, which waits, and try. */
#include "base/error.h"
#include "io/thread.h"
#include "ratelimit/limiter_state.h"

/* How long past its time-out a call waits for a limit store to answer. */
#define STORE_GRACE WEIR_SECONDS(1)
#define TRAY_LOWEST_RATE 1e5
#define TRAY_SPAN (WEIR_MILLIS(1) / 10)

/* A request joins all its queues in one step, so any two requests stand in the same order wherever
 * they meet, and none waits for another in a circle. */
struct request {
    weir_limiter *limiter;
    weir_time now;
    pthread_cond_t woken;
    size_t count;
    struct need {
        struct tag_limit *tag;
        weir_credit *credit;
        struct turn turn;
    } needs[LIMIT_MOST_TAGS];
};

static void wake(void *waiter)
{
    pthread_cond_signal(waiter);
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
static weir_status prepare(struct request *request, weir_limiter *limiter, weir_credit *credits,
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
        if (seen >> index & 1) {
            return error_set(error, WEIR_INVALID,
                             "the tag \"%.*s\" is asked for twice; add them up",
                             BYTES_ARG(bytes_of(credits[i].tag)));
        }
        seen |= (uint64_t)1 << index;
        if (credits[i].wanted > 0) {
            request->needs[request->count++] = (struct need){
                &limiter->tags[index], &credits[i], {.wake = wake, .waiter = &request->woken}};
        }
    }
    return WEIR_OK;
}

static bool is_met(const struct need *need, weir_time now)
{
    return allowance_serves(&need->tag->allowance, &need->turn) &&
           allowance_holds(&need->tag->allowance, need->credit->wanted, now);
}

static bool all_met(struct request *request)
{
    bool met = true;
    for (size_t i = 0; i < request->count; i++) {
        allowance_fill(&request->needs[i].tag->allowance, request->now);
        met = met && is_met(&request->needs[i], request->now);
    }
    return met;
}

/* Each tag gives what it has, if it is this request's turn there. */
static void take(struct request *request)
{
    for (size_t i = 0; i < request->count; i++) {
        struct need *need = &request->needs[i];
        struct allowance *allowance = &need->tag->allowance;
        if (is_met(need, request->now)) {
            need->credit->granted = need->credit->wanted;
        } else if (allowance_serves(allowance, &need->turn)) {
            need->credit->granted = allowance_credits(allowance, request->now);
        }
        allowance_take(allowance, need->credit->granted);
    }
}

/* Returns when to look again. */
static weir_time queue(struct request *request, bool *awaits_store)
{
    weir_time soonest = NEVER;
    *awaits_store = false;
    for (size_t i = 0; i < request->count; i++) {
        struct need *need = &request->needs[i];
        bool met = is_met(need, request->now);
        weir_time due = limiter_queue(request->limiter, need->tag, &need->turn,
                                      need->credit->wanted, request->now);
        soonest = met ? soonest : MIN(soonest, due);
        const struct stock *stock = need->tag->allowance.stock;
        *awaits_store |= stock && stock->order > 0 && !request->limiter->down;
    }
    return soonest;
}

/* Whether all is met. It returns still in the queues, with what has gathered there. */
static bool await(struct request *request, weir_time deadline)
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
        request->now = limiter->latest = MAX(limiter->latest, now);
    }
    return !limiter->closed;
}

static void begin(struct request *request, weir_time now)
{
    request->woken = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    request->now = limiter_lock(request->limiter, now);
}

static weir_status finish(struct request *request, bool met, weir_error *error)
{
    for (size_t i = 0; i < request->count; i++) {
        allowance_leave(&request->needs[i].tag->allowance, &request->needs[i].turn);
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
    struct request request;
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

void limiter_put_tray_away(weir_limiter *limiter)
{
    struct tray *tray = &limiter->tray;
    uint64_t taken = tray->laid - atomic_exchange(&tray->left, 0);
    weir_time now = clock_now();
    weir_time until = tray->until;
    limiter->latest = MAX(limiter->latest, MIN(now, until));
    allowance_fill(&limiter->tags[0].allowance, limiter->latest);
    allowance_take(&limiter->tags[0].allowance, taken);
    tray->laid = 0;
}

static void lay_tray(weir_limiter *limiter, weir_time now)
{
    double rate = limiter->rate;
    if (!limiter->courier && (rate < 0 || rate >= TRAY_LOWEST_RATE)) {
        limiter->tray.laid = allowance_credits(&limiter->tags[0].allowance, now);
        limiter->tray.until = now + TRAY_SPAN;
        limiter->tray.left = limiter->tray.laid;
    }
}

static bool take_from_tray(struct tray *tray, uint64_t wanted, weir_time now)
{
    uint64_t left = atomic_load(&tray->left);
    while (wanted > 0 && left >= wanted && now < atomic_load(&tray->until)) {
        if (atomic_compare_exchange_weak(&tray->left, &left, left - wanted)) {
            return true;
        }
    }
    return false;
}

/* The usual case, in few instructions: no tags, no queue, and enough credits. */
static bool take_at_once(weir_limiter *limiter, uint64_t wanted)
{
    weir_time now = clock_now();
    if (take_from_tray(&limiter->tray, wanted, now)) {
        return true;
    }
    struct allowance *allowance = &limiter->tags[0].allowance;
    now = limiter_lock(limiter, now);
    allowance_fill(allowance, now);
    bool met = !limiter->names[0] && allowance_serves(allowance, NULL) &&
               allowance_holds(allowance, wanted, now);
    if (met) {
        allowance_take(allowance, wanted);
        lay_tray(limiter, now);
    }
    limiter_unlock(limiter);
    return met;
}

weir_status weir_limiter_acquire(weir_limiter *limiter, uint64_t wanted, weir_duration timeout,
                                 uint64_t *granted, weir_error *error)
{
    weir_credit credit = {NULL, wanted, wanted};
    weir_status status = take_at_once(limiter, wanted)
                             ? WEIR_OK
                             : weir_limiter_acquire_tagged(limiter, &credit, 1, timeout, error);
    if (granted) {
        *granted = credit.granted;
    }
    return status;
}

static bool fits_bursts(const struct request *request)
{
    for (size_t i = 0; i < request->count; i++) {
        const struct gcra *gcra = &request->needs[i].tag->allowance.gcra;
        if (gcra_units(gcra, request->needs[i].credit->wanted) > gcra->burst) {
            return false;
        }
    }
    return true;
}

/* How long until this request, which is in its queues, and all ahead of it can have been served. */
static weir_duration expected_wait(const struct request *request)
{
    weir_time latest = request->now;
    for (size_t i = 0; i < request->count; i++) {
        const struct need *need = &request->needs[i];
        const struct allowance *allowance = &need->tag->allowance;
        uint64_t total = 0;
        for (struct link *link = (struct link *)&need->turn.link; link; link = link->previous) {
            uint64_t cost = CONTAINER_OF(link, struct turn, link)->cost;
            total += MIN(cost, UINT64_MAX - total);
        }
        weir_time due = allowance_due(allowance, total, request->now);
        if (due == NEVER && allowance->stock) {
            due = request->now + STORE_GRACE;
        }
        latest = MAX(latest, due);
    }
    return latest == NEVER ? WEIR_FOREVER : MAX(latest - request->now, 1);
}

weir_status weir_limiter_try_tagged(weir_limiter *limiter, weir_credit *credits, size_t count,
                                    weir_duration *retry_after, weir_error *error)
{
    struct request request;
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
    weir_credit credit = {NULL, wanted, 0};
    return weir_limiter_try_tagged(limiter, &credit, 1, retry_after, error);
}
